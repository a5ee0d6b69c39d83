"""Judge `gates.baseline`: a paired test against a stored run, which spends no look.

A row counts only if both models predicted it without having been fitted on it. The run brings its
validation predictions. The baseline brings those that it stored, and scores the rows that are new
to it. A test set that is still sealed, of either run, takes no part.
"""

import io
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.format import format_number
from testonce.core.outputs import Outputs
from testonce.core.record import Gate, Record
from testonce.metrics.row_columns import attach_columns, restore_row_columns
from testonce.recording import private_rows
from testonce.recording.folder import PREDICTIONS, SPLITS
from testonce.recording.paired import (
    load_predictions,
    pair_predictions,
    restore_sample,
    split_by_seed,
)
from testonce.recording.persistence import load_deployed
from testonce.recording.predictions import require_comparable
from testonce.recording.recorder import RunRecorder
from testonce.runtime.system import System
from testonce.splitting.base import TEST, VALIDATION
from testonce.stages.split import SplitData
from testonce.stats.paired import describe_comparison
from testonce.tasks.base import Task
from testonce.tasks.protocols import as_comparable, as_fittable
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

_MIN_ROWS = 30
_MODEL, _BASELINE = "this model", "the baseline"
_REGISTERED = re.compile(r"models:/+([^/@]+)(?:@(\w+)|/(\d+))")


@dataclass(frozen=True)
class Baseline:
    """The stored run that `gates.baseline` names."""

    name: str
    """What the verdict calls it."""
    run: Run
    record: Record
    earlier: pd.DataFrame | None = None
    """What part each row of the table had in its split, if the table was split."""
    system: System | None = None
    """Its model to deploy, if some development rows are new to it."""

    @classmethod
    def find(cls, store: Store, task: Task[Any], split: SplitData | None) -> Self | None:
        """Load the baseline, if there is one. A bad one raises InputError before any fit."""
        if (named := task.config.gates.baseline) is None:
            return None
        as_comparable(task)
        try:
            name, run = _find_run(store, named)
            record = run.record()
            _require_same_problem(task, record)
            if split is None:
                return cls(name, run, record)
            if (earlier := split.sealed.match_run(record)) is None:
                raise InputError("It has no split, so its rows are unknown. Name another run.")
            has_new_rows = earlier["is_new"].reindex(split.development.positions).any()
            if not has_new_rows or record.command != "run" or split.external is not None:
                return cls(name, run, record, earlier)
            system = load_deployed(run, unpickle=task.config.test.unpickle)
        except InputError as error:
            raise InputError(f"gates.baseline={named}: {error}") from error
        return cls(name, run, record, earlier, system)

    def judge(self, task: Task[Any], split: SplitData | None, recorder: RunRecorder) -> Gate:
        """Test the model to deploy against the baseline's, on the primary metric."""
        record = recorder.record
        partition = VALIDATION if VALIDATION in record.evidence else TEST
        table = recorder.tables[PREDICTIONS]
        own = split_by_seed(table[table["partition"] == partition])[0]
        try:
            if split is None:
                outputs = self._pair_unsplit(task, own, record)
            else:
                outputs = self._pair_by_ledger(task, split, own, record, partition)
            require_comparable(task, outputs.systems)
        except InputError as error:
            message = f"This model cannot be compared with {self.name}. {error}"
            return Gate(name="baseline", passed=False, message=message, partition=partition)
        return check_against_baseline(task, outputs, self.name)

    def _pair_unsplit(self, task: Task[Any], own: pd.DataFrame, record: Record) -> Outputs[Any]:
        if TEST not in self.record.evidence:
            raise InputError("It was never measured on these rows. Name a run of testonce score.")
        stored = split_by_seed(load_predictions(task, self.run, self.record, TEST))[0]
        # Under a name of its own, since both may be one run.
        records = [record, self.record.model_copy(update={"run_id": _BASELINE})]
        paired = pair_predictions(task, [own, stored], records, TEST)
        systems = dict(zip((_MODEL, _BASELINE), paired.systems.values(), strict=True))
        return Outputs(TEST, paired.sample, systems)

    def _pair_by_ledger(
        self, task: Task[Any], split: SplitData, own: pd.DataFrame, record: Record, partition: str
    ) -> Outputs[Any]:
        assert self.earlier is not None
        own = own.drop_duplicates("row").set_index("row", drop=False).rename_axis(None)
        earlier = self.earlier.loc[own.index]
        theirs = self._load_held_out(task, earlier["order"])
        if self.system is not None and earlier["is_new"].any():
            scored = self._score(self.system, split, earlier.index[earlier["is_new"]])
            theirs = pd.concat([theirs, scored]) if len(theirs) else scored
        if "fold" in theirs and theirs["fold"].notna().any():
            theirs["fold"] = theirs["fold"].fillna(-1)  # its final model is a fit of its own
        own = own[own.index.isin(theirs.index)]
        # A label that was corrected since would judge the two models by different truths.
        own = own[own["target"].astype(str) == theirs["target"].loc[own.index].astype(str)]
        if len(own) < _MIN_ROWS:
            raise InputError(
                f"Only {len(own):,} of its {partition} rows were held out from the baseline too, "
                f"and {_MIN_ROWS} are needed. Give both runs the same split and validation "
                "settings, or make the baseline again with these."
            )
        sides = {_MODEL: own, _BASELINE: theirs.loc[own.index]}
        if private_rows.has_hashed_ids(theirs):
            sides = {name: private_rows.with_hashed_ids(side) for name, side in sides.items()}
        metrics, columns = task.metrics.values(), restore_row_columns(own)
        systems = {
            name: {0: attach_columns(as_comparable(task).restore(side), metrics, columns)}
            for name, side in sides.items()
        }
        return Outputs(partition, restore_sample(own, record.evidence[partition]), systems)

    def _load_held_out(self, task: Task[Any], orders: pd.Series) -> pd.DataFrame:
        """Return its stored predictions for the rows with these `orders`, under their index."""
        stored = pd.concat(
            split_by_seed(load_predictions(task, self.run, self.record, partition))[0]
            for partition in (VALIDATION, TEST)
            if partition in self.record.evidence
        ).drop_duplicates("row")
        splits = pd.read_parquet(io.BytesIO(self.run.read(SPLITS))).set_index("row")
        found = pd.Index(splits["order"].loc[stored["row"]]).get_indexer(pd.Index(orders))
        matched: pd.DataFrame = stored.iloc[found[found >= 0]]
        return matched.set_axis(orders.index[found >= 0])

    @staticmethod
    def _score(system: System, split: SplitData, positions: pd.Index) -> pd.DataFrame:
        """Predict development rows from their raw cells, in the columns of stored predictions."""
        task, table, development = (
            as_fittable(split.task),
            split.development_table,
            split.development,
        )
        rows = development.take(development.frame.index.get_indexer(positions))
        try:
            output = task.predict_in_table(system, table, positions.to_numpy())
        except ValueError as error:
            raise InputError(f"It cannot score the new rows: {error} Name a later run.") from error
        return pd.DataFrame(task.payload_from_output(output, rows, table).columns()).set_axis(
            positions
        )


def check_against_baseline(task: Task[Any], outputs: Outputs[Any], baseline: str) -> Gate:
    """Return the gate for a paired test of the first system in `outputs` against the second.

    It fails if the first is significantly worse. With `gates.margin` it is a non-inferiority test,
    and fails unless the interval rules out a loss of that size.
    """
    (comparison,) = as_comparable(task).compare(outputs, every_pair=False)
    metric, margin = task.metrics[task.primary.name], task.config.gates.margin
    new, old = (
        format_number(metric.value(next(iter(seeds.values())), outputs.sample.weights))
        for seeds in outputs.systems.values()
    )
    count, verdict = len(outputs.sample), describe_comparison(comparison, len(outputs.sample))
    unseen = " that neither was fitted on" if outputs.partition == VALIDATION else ""
    message = (
        f"On {count:,} {outputs.partition} rows{unseen}, {metric.name} is {new}, against {old} "
        f"for {baseline}. {verdict[0].upper()}{verdict[1:]}"
    )
    passed = comparison.verdict in ("better", "not distinguishable")
    if margin is not None:
        low, high = comparison.ci or (-np.inf, np.inf)
        passed = bool((-low if metric.higher_is_better else high) < margin)
        message += f" A loss of {margin:.3g} is{'' if passed else ' not'} ruled out."
    return Gate(name="baseline", passed=passed, message=message, partition=outputs.partition)


def identify_baseline(store: Store, named: str | None) -> str:
    """Return a text that changes when `gates.baseline` comes to mean other predictions."""
    if named is None:
        return ""
    try:
        run = _find_run(store, named)[1]
        return f"{run.id} {run.record().stage}"
    except InputError as error:
        raise InputError(f"gates.baseline={named}: {error}") from error


def _find_run(store: Store, named: str) -> tuple[str, Run]:
    """Return the words for the run that an id or a model's URI names, and that run."""
    if not named.startswith("models:"):
        run = Run.find(store, named)
        return f"run {run.id[:8]}", run
    if (parts := _REGISTERED.fullmatch(named)) is None:
        raise InputError("Write a run's id, models:/NAME@ALIAS or models:/NAME/VERSION.")
    name, alias, version = parts.groups()
    if (version := version or registry.find_aliased_version(store, name, alias)) is None:
        raise InputError(
            f"This store has no model {name!r} with the alias {alias!r}. testonce status lists "
            "the champions, and testonce retrain promotes the first."
        )
    return f"{name} version {version}", registry.fetch_source_run(store, name, version)


def _require_same_problem(task: Task[Any], record: Record) -> None:
    if not record.evidence:
        raise InputError("That run stopped before it measured anything. Name another.")
    if (record.task, record.problem.classes) != (task.config.task, task.problem.classes):
        raise InputError(
            "That run has another task, other classes or another positive label, so its scores "
            "do not compare. Name another."
        )
