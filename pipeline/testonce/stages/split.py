"""Split the rows into development rows and a sealed test set."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.problem import Problem
from testonce.core.record import DataFacts, Record, SealFacts, SplitRule
from testonce.core.types import Array, Ints, Progress
from testonce.data.features import replace_features
from testonce.data.hashing import digest, hash_cells, mix
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.table import Table, normalise_name
from testonce.leakage.base import CheckInput
from testonce.leakage.structure import times
from testonce.leakage.structure.candidates import CHECK_BY_ROLE, InferredStructure
from testonce.leakage.structure.search import find_structure, find_timestamp
from testonce.recording.values import RunRequest
from testonce.sealing.entries import LedgerStorage
from testonce.sealing.ledger import Ledger, Pin
from testonce.sealing.seal import SealedTestSet
from testonce.sealing.table import MaskedTable, SealedTable
from testonce.splitting.base import (
    BY_GROUP,
    BY_TIME,
    PARTITIONS,
    TEST,
    TRAIN,
    VALIDATION,
    Split,
    SplitKind,
)
from testonce.splitting.derived import derive_group_column
from testonce.splitting.describe import describe_population, list_time_columns
from testonce.splitting.draw import WITHOUT_TRAIN, draw_split, hash_split_settings
from testonce.splitting.without_train import draw_without_train
from testonce.stages.gates import check_gate_settings
from testonce.stages.read import LoadedData, read_data
from testonce.tasks.backtested import Backtested
from testonce.tasks.base import Task
from testonce.tasks.learner import uses_builtin_encoding
from testonce.tasks.protocols import Fittable
from testonce.training.fitted_models import FittedModels
from testonce.utils.pii import remove_quoted_values

_SMALL_DATA_ROWS = 1000


@dataclass(frozen=True)
class SplitData:
    """The result of the split stage, and all that later stages may use.

    The test rows are in `sealed`. `table` shows their labels only to a caller who has opened that.
    """

    config: Config
    """The request's, with any group or time that was found declared in it."""
    task: Task[Any]
    development: Rows
    partition: Array
    """Train or validation, for each development row."""
    components: Ints
    kind: SplitKind
    sealed: SealedTestSet
    check_input: CheckInput
    """What the leakage checks may see."""
    table: SealedTable
    """The cells as they were read."""
    external: PredictionTable | None
    """The predictions that `score` reads, in a table without test labels. None in a run."""
    assignment: pd.DataFrame
    """Each row's partition, as in splits.parquet."""
    returning: Ints | None
    """The rows whose group is in an earlier partition too, where such rows are kept."""
    facts: DataFacts
    warnings: list[str]

    @cached_property
    def development_table(self) -> MaskedTable:
        """The table for a learner, in which only the development rows have their labels."""
        return self.table.with_labels_of(self.development)

    @property
    def is_small(self) -> bool:
        """Whether there are so few rows that a holdout and a test interval are unreliable."""
        return len(self.development) + len(self.sealed) < _SMALL_DATA_ROWS

    def has_same_development(self, record: Record) -> bool:
        """Return whether the development rows and their partitions are those of that run."""
        return self.facts.fingerprints["development"] == record.data.fingerprints["development"]

    def seal_facts(self) -> SealFacts | None:
        """Return what the ledger knows of the test set, or None if there is no test set."""
        return self.sealed.facts() if len(self.sealed) else None


def split_data(
    request: RunRequest,
    loaded: LoadedData,
    storage: LedgerStorage,
    *,
    search: bool = True,
    may_skip_train: bool = False,
) -> SplitData:
    """Split the rows, and pin the split in the ledger.

    With `search`, the split follows any group or time that the user did not declare. With
    `may_skip_train`, a model that comes fitted gets all rows for validation and test.
    """
    dataset = loaded.dataset
    ledger = Ledger(storage, dataset, request.config.data.name)
    if search:
        request, loaded = infer_structure(request, loaded, ledger)
    if loaded.dataset is not dataset:
        ledger = Ledger(storage, loaded.dataset, request.config.data.name)
    if may_skip_train and _skips_train(request, loaded, ledger):
        request = replace(request, config=with_settings(request.config, "split", keep_train=False))
    return seal_split(request, loaded, pin_split(request, loaded, ledger), ledger)


def pin_split(request: RunRequest, loaded: LoadedData, ledger: Ledger) -> Pin:
    """Draw the split and pin it in the ledger. Rows pinned earlier keep their partition."""
    config, dataset = request.config, loaded.dataset
    rows, strata = dataset.rows, loaded.task_type.traits.strata(dataset.rows)

    def draw(pinned: Array | None) -> Split:
        if loaded.external is not None:
            return _predefined_split(rows, config)
        if issubclass(loaded.task_type, Backtested):
            return loaded.task_type.draw_split(rows, config)
        if config.split.keep_train is False:
            return draw_without_train(rows, config.split, strata, pinned)
        if loaded.provisional_split is not None and _respects_pins(
            loaded.provisional_split, pinned
        ):
            return loaded.provisional_split
        return draw_split(
            rows,
            config.split,
            strata,
            pinned if rows.given is None else None,
            reject_label=config.decision.reject_label,
        )

    structure = None if loaded.structure is None else loaded.structure.model_dump(mode="json")
    return ledger.pin(draw, hash_split_settings(config.split, rows), structure)


def seal_split(request: RunRequest, loaded: LoadedData, pin: Pin, ledger: Ledger) -> SplitData:
    """Seal the test rows of a pinned split, and bind the task to the development rows."""
    config, dataset = request.config, loaded.dataset
    rows = replace_features(dataset.rows, dataset.table, loaded.raw_text_columns)
    drawn, sealed = pin.split, SealedTestSet(replace(dataset, rows=rows), pin, ledger)
    if (structure := loaded.structure) is not None:
        plain = "stratified" if loaded.task_type.traits.has_classes else "random"
        undo = plain if structure.declared is None else "group"
        notes = [*structure.notes(undo), *drawn.notes]
        drawn = replace(drawn, notes=notes, structure_checks=structure.findings(undo))
    if config.stop_after == "test" and not len(sealed):
        raise InputError("stop_after=test needs test rows, and this split has none.")
    positions = np.flatnonzero(np.isin(drawn.partition, (TRAIN, VALIDATION)))
    development, partition = rows.take(positions), drawn.partition[positions]

    table, external = SealedTable(dataset.table, rows.roles.target), loaded.external
    if external is not None:
        external = replace(external, table=table.with_labels_of(development))
    # Predictions may be missing on training rows, and classes on test rows are sealed.
    problem = loaded.task_type.problem_type.from_rows(development, config, external)
    task = loaded.task_type(config, problem.model_copy(update=drawn.problem))
    _require_known_labels(
        task.problem, rows.take(np.flatnonzero(drawn.partition == TEST)), dataset.table
    )
    check_gate_settings(task, rows.roles, has_model=loaded.external is None)

    counts = dict.fromkeys(PARTITIONS, 0) | pd.Series(drawn.partition).value_counts().to_dict()
    notes = [*loaded.facts.notes, *drawn.notes]
    if 0 < pin.inherited < len(rows) and rows.times is None and rows.given is None:
        notes.append(f"{pin.inherited:,} rows keep the partition that the ledger pinned for them.")
    placed = mix(dataset.identity.rows[positions], hash_cells(partition))
    facts = loaded.facts.model_copy(
        update={
            "rows": loaded.facts.rows | counts,
            "notes": notes,
            "split": drawn.description,
            "rule": _describe_rule(loaded, drawn, config),
            "fingerprints": {"dataset": pin.dataset, "development": digest(placed)},
        }
    )
    sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    request.progress.stage("split", f"{drawn.description}: {sizes}")
    for note in [*drawn.notes, *(f"{k.lower()}: {v}" for k, v in task.context.items())]:
        request.progress.note(note)
    return SplitData(
        config=config,
        task=task,
        development=development,
        partition=partition,
        components=drawn.components[positions],
        kind=drawn.kind,
        sealed=sealed,
        check_input=CheckInput.from_split(dataset.rows, drawn, has_classes=task.traits.has_classes),
        table=table,
        external=external,
        assignment=_assignment_table(loaded, drawn),
        returning=None if drawn.returning is None else rows.positions[drawn.returning],
        facts=facts,
        warnings=dataset.warnings,
    )


def _skips_train(request: RunRequest, loaded: LoadedData, ledger: Ledger) -> bool:
    """Return whether the split needs no train rows. Refuse `split.keep_train` where it cannot hold.

    Once a table was split with train rows, a model that comes fitted may well have seen those.
    """
    config, rows, task = request.config, loaded.dataset.rows, loaded.task_type
    settings = config.split
    is_possible = (
        rows.given is None
        and (settings.validation_from, settings.thin_templates) == (None, None)
        and issubclass(task, Fittable)
        and not isinstance(request.model, FittedModels)
        and not task.needs_train_rows(config, request.model)
    )
    if settings.keep_train is False and not is_possible:
        raise InputError(
            "split.keep_train=false is for a model that comes fitted, and a split that names no "
            "train rows. Remove it."
        )
    if settings.keep_train is not None or not is_possible:
        return settings.keep_train is False
    if config.stop_after == "split":  # that is how users get the rows to fit a model on
        return False
    return ledger.pinned(hash_split_settings(settings, rows)) is None and all(
        entry.settings.startswith(WITHOUT_TRAIN) for entry, _ in ledger.versions()
    )


def _respects_pins(drawn: Split, pinned: Array | None) -> bool:
    """Return whether a split leaves each pinned row in its partition."""
    return pinned is None or bool(((pinned == "") | (pinned == drawn.partition)).all())


def _describe_rule(loaded: LoadedData, drawn: Split, config: Config) -> SplitRule:
    rows, structure = loaded.dataset.rows, loaded.structure
    time = list_time_columns(rows, config.split) if drawn.kind in (*BY_TIME, "given") else []
    return SplitRule(
        kind=drawn.kind,
        group=derive_group_column(rows) if drawn.kind in (*BY_GROUP, "given") else None,
        time=time[0] if len(time) == 1 else time or None,
        inferred=bool(structure and structure.adopted),
        population=describe_population(rows, config.split, drawn.kind),
        remarks=structure.remarks() if structure else [],
    )


def _predefined_split(rows: Rows, config: Config) -> Split:
    """Return the given split of external predictions. It may lack train or validation rows."""
    assert rows.given is not None
    pooled = replace(rows, given=np.where(rows.given == TEST, TEST, TRAIN).astype(object))
    drawn = draw_split(pooled, config.split, None)
    return replace(
        drawn, partition=rows.given, description="as given", notes=[], duplicates_apart=None
    )


def _assignment_table(loaded: LoadedData, drawn: Split) -> pd.DataFrame:
    """Build splits.parquet: each row's partition, or the reason why it was set aside."""
    rows = loaded.dataset.rows
    placed = pd.DataFrame({"row": rows.positions})
    if rows.ids is not None:
        placed["id"] = rows.ids
    placed["partition"] = drawn.partition
    # The one order of the partitions' rows that does not depend on the file's.
    used = pd.Series(np.isin(drawn.partition, PARTITIONS))
    placed["order"] = (used.cumsum() - 1).astype("Int64").where(used)
    unusable = [
        pd.DataFrame({"row": positions, "partition": reason})
        for reason, positions in loaded.dataset.set_aside.items()
    ]
    assignment = pd.concat([placed, *unusable]).sort_values("row", ignore_index=True)
    return assignment.assign(fold=pd.Series(dtype="Int64"))


def infer_structure(
    request: RunRequest, loaded: LoadedData, ledger: Ledger
) -> tuple[RunRequest, LoadedData]:
    """Find an undeclared group or time. Return the request that declares it, and its data.

    The ledger's choice for this dataset comes first, so that all runs on it agree.
    """
    if not _needs_search(request.config, loaded):
        return request, loaded
    allowed = _allowed_names(request.config, loaded)
    history = _StructureHistory(request.config, loaded, ledger, allowed)
    drawn = None
    if (structure := history.structure()) is None:
        drawn = _draw_provisional_split(request.config, loaded, ledger)
        structure = _search_structure(request.config, loaded, drawn, allowed, history.basis)
    if history.is_tested_without:
        structure = structure.replace_verdicts(["adopted", "open"], "tested")
    if structure.adopted:
        try:
            return _declare_structure(request, loaded, structure)
        except InputError as error:
            # The ledger stores this, and may be in a shared store.
            cause = remove_quoted_values(str(error), set(loaded.dataset.rows.frame.columns))
            structure = structure.replace_verdicts(
                ["adopted"], "open", f"But that split fails: {cause}"[:500]
            )
    return request, replace(
        loaded, structure=structure if structure.readings else None, provisional_split=drawn
    )


class _StructureHistory:
    """The choices that earlier runs made for this dataset."""

    def __init__(
        self, config: Config, loaded: LoadedData, ledger: Ledger, allowed: set[str]
    ) -> None:
        rows, identity = loaded.dataset.rows, loaded.dataset.identity
        placed = digest(mix(identity.rows, rows.positions.astype(np.uint64)))
        measured = [placed, rows.roles.named(), sorted(allowed), config.split.seed]
        self.basis = hashlib.sha256(json.dumps(measured).encode()).hexdigest()[:16]
        self._columns, self._allowed = set(rows.frame.columns), allowed
        self._structures: list[InferredStructure] = []
        self._tested: InferredStructure | None = None
        self.is_tested_without = False
        """Whether the last look was at the split that these settings give by themselves."""
        plain = {hash_split_settings(config.split, rows)}
        if rows.roles.group is None and not loaded.task_type.traits.has_classes:
            plain.add(hash_split_settings(config.split.model_copy(update={"kind": "random"}), rows))
        for entry, is_tested in ledger.versions():
            stored = (
                None
                if entry.structure is None
                else InferredStructure.model_validate(entry.structure)
            )
            if stored is not None and stored.declared == rows.roles.group:
                if entry.target == identity.target:
                    self._structures.append(stored)
                if is_tested and self._applies(stored):
                    self._tested, self.is_tested_without = stored, False
            if is_tested and entry.settings in plain:
                self._tested, self.is_tested_without = None, True

    def structure(self) -> InferredStructure | None:
        """Return what was tested or else adopted, or what was measured on these very rows."""
        latest = self._structures[::-1]
        if not self.is_tested_without and (
            adopted := self._tested or next(filter(self._applies, latest), None)
        ):
            return adopted
        return next((each for each in latest if each.basis == self.basis), None)

    def _applies(self, structure: InferredStructure) -> bool:
        return bool(structure.adopted) and all(
            self._columns.issuperset(each.columns)
            and self._allowed.isdisjoint([CHECK_BY_ROLE[each.role], *each.columns])
            for each in structure.adopted
        )


def _needs_search(config: Config, loaded: LoadedData) -> bool:
    """Return whether the config leaves the split's structure open.

    A declared time settles the question: groups that come again later are then as in service.
    """
    rows = loaded.dataset.rows
    return (
        config.split.kind == "auto"
        and loaded.task_type.traits.structure_search is not None
        and loaded.external is None
        and rows.given is None
        and rows.times is None
    )


def _allowed_names(config: Config, loaded: LoadedData) -> set[str]:
    """Return the columns and checks that `leakage.allow` names."""
    vouched = {normalise_name(name) for name in config.leakage.allow}
    known = [*loaded.dataset.rows.frame.columns, *CHECK_BY_ROLE.values()]
    return {name for name in known if normalise_name(name) in vouched}


def _draw_provisional_split(config: Config, loaded: LoadedData, ledger: Ledger) -> Split:
    """Draw the split that the settings give by themselves. Pinned test rows stay test rows."""
    rows = loaded.dataset.rows
    pinned = ledger.pinned(hash_split_settings(config.split, rows))
    return draw_split(
        rows,
        config.split,
        loaded.task_type.traits.strata(rows),
        pinned,
        reject_label=config.decision.reject_label,
    )


def _search_structure(
    config: Config, loaded: LoadedData, drawn: Split, allowed: set[str], basis: str
) -> InferredStructure:
    rows, task = loaded.dataset.rows, loaded.task_type
    positions = np.flatnonzero(np.isin(drawn.partition, (TRAIN, VALIDATION)))
    development = rows.take(positions)
    if task.traits.structure_search == "timestamp":
        readings = find_timestamp(development, allowed)
    else:
        readings = find_structure(
            development,
            drawn.components[positions],
            has_classes=task.traits.has_classes,
            allowed=allowed,
            timed_groups=rows.roles.group is not None and config.data.group is None,
        )
    return InferredStructure(declared=rows.roles.group, basis=basis, readings=tuple(readings))


def _declare_structure(
    request: RunRequest, loaded: LoadedData, structure: InferredStructure
) -> tuple[RunRequest, LoadedData]:
    """Declare the adopted structure in the config, and read the data again.

    Raises InputError if the rows cannot be split that way.
    """
    config, rows = request.config, loaded.dataset.rows
    # A user's own code may ask for any feature by name, so it loses none.
    is_own = not uses_builtin_encoding(config, request.model)
    for reading in structure.adopted:
        keep = is_own and not set(reading.columns).isdisjoint(rows.roles.named())
        for key, value in reading.settings(keep_features=keep).items():
            section, name = key.split(".")
            config = with_settings(config, section, **{name: value})
        if not reading.columns:
            if not times.depends_on_order(rows, has_classes=loaded.task_type.traits.has_classes):
                raise InputError("The file is no longer in the order that it had. Restore it.")
            grouped = rows.roles.group is not None or len(structure.adopted) > 1
            config = with_settings(config, "split", kind="group_time" if grouped else "time")
    request = replace(request, config=config)
    again = read_data(replace(request, progress=Progress()))
    rows = again.dataset.rows
    strata = again.task_type.traits.strata(rows)
    drawn = draw_split(
        rows, request.config.split, strata, reject_label=request.config.decision.reject_label
    )
    if strata is not None and len(set(rows.target[drawn.partition == TEST])) == 1:
        raise InputError("Its test rows would all be of one class.")
    return request, replace(again, structure=structure)


def _require_known_labels(problem: Problem, test_rows: Rows, table: Table) -> None:
    """Raise InputError if a test row has a class that the problem lacks, and so cannot measure."""
    if problem.classes is None:
        return
    codes = pd.Index(problem.classes).get_indexer(pd.Index(test_rows.target))
    if (unknown := np.flatnonzero(codes < 0)).size:
        first = unknown[test_rows.positions[unknown].argmin()]
        raise InputError(
            f"{table.where(test_rows.positions[first])}: the label {test_rows.target[first]!r} "
            "occurs only in test rows. Correct it, or give the class validation rows too."
        )
