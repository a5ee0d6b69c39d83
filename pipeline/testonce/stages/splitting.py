"""Splitting what was read into development rows and a sealed test set."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.arrays import Array, Ints
from testonce.core.errors import InputError
from testonce.core.record import DataFacts, Record, SealFacts
from testonce.data.hashing import digest, hash_cells, mix
from testonce.data.predictions import Predictions
from testonce.data.rows import Roles, Rows
from testonce.data.table import Table
from testonce.leakage.subject import Subject
from testonce.sealing.entries import LedgerStorage
from testonce.sealing.ledger import Ledger, Pin
from testonce.sealing.sealed import SealedTestSet
from testonce.splitting.draw import draw_split
from testonce.splitting.split import PARTITIONS, TEST, TRAIN, VALIDATION, Split, SplitKind
from testonce.stages.gating import check_settings
from testonce.stages.reading import Read
from testonce.stages.request import Request
from testonce.tasks.task import Task

_SMALL_DATA = 1000


@dataclass(frozen=True)
class Prepared:
    """All that later stages may use. The test rows are in `sealed`, and nowhere else."""

    task: Task[Any]
    development: Rows
    partition: Array
    """Of each development row."""
    clusters: Ints
    kind: SplitKind
    sealed: SealedTestSet
    subject: Subject
    table: Table
    """For naming a cell in an error, and for predictions that were made elsewhere."""
    made: Predictions | None
    assignment: pd.DataFrame
    """splits.parquet."""
    returning: Ints | None
    """The rows whose group is in an earlier partition too, where such rows are kept."""
    facts: DataFacts
    warnings: list[str]

    @property
    def is_small(self) -> bool:
        return len(self.development) + len(self.sealed) < _SMALL_DATA

    def develops_as(self, record: Record) -> bool:
        """Whether the development rows and their partitions are those of that run."""
        return self.facts.fingerprints["development"] == record.data.fingerprints["development"]

    def seal_facts(self) -> SealFacts | None:
        sealed = self.sealed
        return (
            SealFacts(fingerprint=sealed.fingerprint, looks=sealed.looks()) if len(sealed) else None
        )


def split(request: Request, found: Read, storage: LedgerStorage) -> Prepared:
    ledger = Ledger(storage, found.dataset.identity, request.config.data.name)
    return prepare(request, found, pin_split(request, found, ledger), ledger)


def pin_split(request: Request, found: Read, ledger: Ledger) -> Pin:
    config, dataset = request.config, found.dataset
    rows, strata = dataset.rows, found.task_type.strata(dataset.rows)

    def draw(pinned: Array | None) -> Split:
        if found.made is not None:
            return _as_given(rows, config)
        return draw_split(rows, config.split, strata, pinned if rows.given is None else None)

    return ledger.pin(draw, _settings_digest(config, rows), dataset.table.source)


def prepare(request: Request, found: Read, pin: Pin, ledger: Ledger) -> Prepared:
    config, dataset, rows = request.config, found.dataset, found.dataset.rows
    drawn, sealed = pin.split, SealedTestSet(dataset, pin, ledger)
    if config.stop_after == "test" and not len(sealed):
        raise InputError("stop_after=test needs test rows, and this split has none.")
    positions = np.flatnonzero(np.isin(drawn.partition, (TRAIN, VALIDATION)))
    development, partition = rows.take(positions), drawn.partition[positions]

    # Predictions may be missing on training rows, and classes on test rows are sealed.
    problem = found.task_type.describe(development, config, found.made)
    task = found.task_type(config, problem)
    task.require_known(rows.take(np.flatnonzero(drawn.partition == TEST)), dataset.table)
    check_settings(task, rows.roles, has_model=found.made is None)

    counts = dict.fromkeys(PARTITIONS, 0) | pd.Series(drawn.partition).value_counts().to_dict()
    notes = [*found.facts.notes, *drawn.notes]
    if 0 < pin.inherited < len(rows) and rows.times is None and rows.given is None:
        notes.append(f"{pin.inherited:,} rows keep the partition that the ledger pinned for them.")
    placed = mix(dataset.identity.rows[positions], hash_cells(partition))
    facts = found.facts.model_copy(
        update={
            "rows": found.facts.rows | counts,
            "notes": notes,
            "split": drawn.description,
            "fingerprints": {"dataset": pin.dataset, "development": digest(placed)},
        }
    )
    sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    request.progress.stage("split", f"{drawn.description}: {sizes}")
    for note in [*drawn.notes, *(f"{k.lower()}: {v}" for k, v in task.context.items())]:
        request.progress.note(note)
    return Prepared(
        task=task,
        development=development,
        partition=partition,
        clusters=drawn.clusters[positions],
        kind=drawn.kind,
        sealed=sealed,
        subject=Subject.of(rows, drawn, classes=task.has_classes),
        table=dataset.table,
        made=found.made,
        assignment=_assignment(found, drawn),
        returning=None if drawn.returning is None else rows.positions[drawn.returning],
        facts=facts,
        warnings=dataset.warnings,
    )


def _as_given(rows: Rows, config: Config) -> Split:
    """A split for predictions made elsewhere: it may lack train or validation, and gets neither."""
    assert rows.given is not None
    pooled = replace(rows, given=np.where(rows.given == TEST, TEST, TRAIN).astype(object))
    drawn = draw_split(pooled, config.split, None)
    return replace(
        drawn, partition=rows.given, description="as given", notes=[], duplicates_apart=None
    )


def _settings_digest(config: Config, rows: Rows) -> str:
    """Of what shapes the draw. Defaults are left out, so that a new key moves no old row."""
    roles: Roles = rows.roles
    settings = config.split.model_dump(mode="json", exclude_defaults=True)
    if (
        settings.get("kind") == ("stratified" if roles.group is None else "group")
        and not roles.time
    ):
        del settings["kind"]  # what `auto` does anyway
    shape = [settings, roles.group, roles.time, rows.given is not None]
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:16]


def _assignment(found: Read, drawn: Split) -> pd.DataFrame:
    rows = found.dataset.rows
    placed = pd.DataFrame({"row": rows.positions})
    if rows.ids is not None:
        placed["id"] = rows.ids
    placed["partition"] = drawn.partition
    # The one order of the partitions' rows that does not depend on the file's.
    used = pd.Series(np.isin(drawn.partition, PARTITIONS))
    placed["order"] = (used.cumsum() - 1).astype("Int64").where(used)
    unusable = [
        pd.DataFrame({"row": positions, "partition": reason})
        for reason, positions in found.dataset.set_aside.items()
    ]
    assignment = pd.concat([placed, *unusable]).sort_values("row", ignore_index=True)
    return assignment.assign(fold=pd.Series(dtype="Int64"))
