"""Define what `testonce monitor` needs to know of a task.

Every `Fittable` task has a `MonitoringAdapter`, which reads labels and describes predictions. The
default uses only what the task defines for retraining. The drift tests and the rules for alerts are
the same for every task, and are not part of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self

import numpy as np
import pandas as pd
from pandas.api import types

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import MISSING, P
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.data.column_types import infer_column, read_as_text
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.readers import read_table
from testonce.data.rows import Rows
from testonce.data.source import NO_TARGET, Source
from testonce.data.table import Table
from testonce.runtime.columns import Column, parse
from testonce.runtime.system import Head, System
from testonce.tasks.base import Task

Predictions = Any
"""Predictions without their truth, in any type that has `take(positions)`.

By default it is a DataFrame with the columns of the head's output, or of predictions.parquet.
"""

_BATCH_ROWS = 20_000


@dataclass(frozen=True)
class ObservedLabels:
    """The labels that have arrived for the monitored rows. Each array has one entry a row."""

    targets: Array
    """The labels as `build_payload` takes them. They mean nothing unless `measurable`."""
    labelled: Bools
    measurable: Bools
    """Whether the row has a label that the champion could have predicted."""

    def take(self, rows: Array) -> Self:
        """Return the labels of these rows."""
        return type(self)(self.targets[rows], self.labelled[rows], self.measurable[rows])

    def without(self, hidden: Bools) -> Self:
        """Return a copy in which the `hidden` rows count as unlabelled."""
        return replace(self, labelled=self.labelled & ~hidden, measurable=self.measurable & ~hidden)


@dataclass(frozen=True)
class MonitoredOutputs:
    """A model's predictions as plain columns that can be tested for drift, by signal name."""

    categories: Mapping[str, pd.Series] = field(default_factory=dict)
    numbers: Mapping[str, Floats | None] = field(default_factory=dict)
    """None where these predictions lack the column, as a log of labels lacks scores."""
    confidence: Floats | None = None
    """How sure the model is of each row."""
    scale: str = ""
    """What the numbers and the confidence are in. Only those on one scale are compared."""


@dataclass(frozen=True)
class MonitoredMetrics:
    """The names of the metrics that are measured in each period, besides the primary one."""

    alerting: Sequence[str] = ()
    """Those that alert when they get worse."""
    by_group: Sequence[str] = ()
    """Those that are also measured, and alert, in each subgroup."""
    shown: Sequence[str] = ()
    """Those that are reported, and never alert."""
    promised: Mapping[str, float] = field(default_factory=dict)
    """By name, a value that is enough, even if the champion's backtest was above it."""


@dataclass(frozen=True)
class TimeBlocks(Generic[P]):
    """A champion's backtest and a period's predictions, cut into blocks that can be compared."""

    earlier: Sequence[P]
    new: Sequence[P]
    new_size: float
    """How many independent blocks the new ones are worth, since they may overlap."""


class MonitoredTask(Task[P]):
    """A task with the methods that an adapter calls. `Fittable` describes and defines them."""

    @abstractmethod
    def restore(self, stored: pd.DataFrame) -> P:
        """Rebuild a payload from its columns in predictions.parquet."""

    @abstractmethod
    def predict_raw(self, system: System, cells: pd.DataFrame) -> pd.DataFrame:
        """Predict rows from their raw cells, as a served model does."""

    @abstractmethod
    def predict_in_table(self, system: System, table: Table, positions: Ints) -> pd.DataFrame:
        """Predict some rows of a table, for a task that may need the rows before them."""

    @abstractmethod
    def payload_from_output(self, output: pd.DataFrame, rows: Rows, table: Table) -> P:
        """Join what `predict_raw` returned for these rows to their truth."""


@dataclass(frozen=True)
class MonitoringAdapter(Generic[P]):
    """Read one task's labels and predictions for monitoring.

    A subclass most often overrides `extract_outputs`, `select_metrics` or `moving_columns`.
    """

    task: MonitoredTask[P]

    has_confidence: ClassVar[bool] = False
    """Whether predictions say how sure they are, so that accuracy can be estimated from them."""
    has_impact: ClassVar[bool] = True
    """Whether the effect of drift can be measured by predicting rows with altered inputs."""
    has_backtest: ClassVar[bool] = False
    """Whether metrics are compared with the champion's backtest, through `match_backtest`."""
    needs_every_target_column: ClassVar[bool] = False
    """Whether a table that lacks one of several target columns has no labels."""

    @property
    def primary(self) -> str:
        """The metric that is watched most. It must not depend on the size of a period."""
        return self.task.primary.name

    @property
    def moving_columns(self) -> Sequence[str]:
        """The features whose values move on by nature, and so are not tested for drift."""
        return ()

    @property
    def unit_column(self) -> str | None:
        """The column whose rows are not independent of each other, where no group is declared."""
        return None

    @property
    def list_column(self) -> str | None:
        """The column whose rows are measured as a whole, and so stay in one period."""
        return None

    @property
    def key_columns(self) -> Sequence[str]:
        """The columns by which late labels are joined, where the rows have no id."""
        return ()

    def read_source(self, config: Config, frame: pd.DataFrame | None) -> Source:
        """Read the new rows as a run would, under the champion's config with the new `data`.

        Columns that the table lacks are left out of the settings, and a missing target is added
        as an empty column.
        """
        settings = config.data
        if self.has_own_format(settings, frame):
            return self.task.read_source(config, frame, scoring=False)
        table = read_table(settings, frame)
        target = settings.target or self.task.problem.target
        targets = [target] if isinstance(target, str) else target
        absent = [name for name in targets if name != NO_TARGET and not find_column(table, name)]
        if absent or settings.loader is not None or settings.sql is not None:
            frame = table.frame.assign(**dict.fromkeys(absent))
        config = config.model_copy(update={"data": _keep_present_columns(settings, table)})
        source = self.task.read_source(config, frame, scoring=False)
        source.table.source, source.table.origins = table.source, table.origins
        is_unlabelled = absent == targets or (bool(absent) and self.needs_every_target_column)
        if is_unlabelled and isinstance(name := source.settings.target, str):
            # To a task an empty cell may be a label, such as "no answer". Here none has arrived.
            source = source.with_column(source.table.find(name, "data.target"), None)
            source = replace(source, empty_targets=None)
        return source

    def has_own_format(self, settings: DataSettings, frame: pd.DataFrame | None) -> bool:
        """Return whether the settings name files that only the task's `read_source` can read."""
        return bool(settings.references or settings.systems)

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read a column of labels, with missing values where none has arrived."""
        if table.frame[name].isna().all():
            return table.frame[name].astype(object)
        return self.task.read_target(table, name, settings, np.arange(len(table.frame))).values

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Convert what `read_labels` returned, for each row of `table`, for `build_payload`."""
        arrived = labels.notna().to_numpy()
        return ObservedLabels(labels.to_numpy(), labelled=arrived, measurable=arrived)

    def predict(self, system: System, rows: pd.DataFrame) -> Predictions:
        """Predict rows whose features are typed already."""
        typed = tuple(
            Column(each.name, each.kind, verbatim=each.verbatim) for each in system.columns
        )
        return self.task.predict_raw(replace(system, columns=typed), rows)

    def restore_held_out(self, stored: pd.DataFrame) -> Predictions:
        """Return the champion's own predictions, from their rows in predictions.parquet."""
        return stored

    def read_served(
        self,
        external: PredictionTable,
        positions: Ints,
        held_out: Predictions,
        load_head: Callable[[], Head],
    ) -> Predictions:
        """Read the log's one system at these positions, in the types that `held_out` has."""
        table, system, served = external.table, external.systems[0], {}
        for key, name in (("prediction", system.prediction), ("score", system.score)):
            if name is not None and key in held_out and types.is_float_dtype(held_out[key]):
                column = infer_column(table, name, external.settings, kind="number")
                served[key] = parse(table.frame[name].iloc[positions], column)[0]
            elif name is not None:
                served[key] = read_as_text(table, name).to_numpy()[positions]
        return pd.DataFrame(served, index=positions)

    def build_payload(
        self, predictions: Predictions, rows: Rows, table: Table, served: PredictionTable | None
    ) -> P:
        """Join predictions to their labelled rows. `served` is the log that they came from."""
        if served is None:
            return self.task.payload_from_output(
                predictions.set_axis(rows.frame.index), rows, table
            )
        served = replace(served, table=table)
        return self.task.read_predictions(served, served.systems[0], rows.positions)(rows.frame)

    def extract_outputs(self, predictions: Predictions) -> MonitoredOutputs:
        """Return what is tested for drift: by default, the columns `prediction` and `score`."""
        categories: dict[str, pd.Series] = {}
        numbers: dict[str, Floats | None] = {}
        for key in (key for key in ("prediction", "score") if key in predictions):
            cells, name = predictions[key], key.capitalize()
            if cells.isna().all():  # a shared store has no texts
                continue
            if types.is_float_dtype(cells):
                numbers[name] = cells.to_numpy(np.float64)
            elif self.task.traits.predicts_texts or types.is_list_like(cells.dropna().iloc[0]):
                lengths = cells.astype(object).map(len, na_action="ignore").fillna(0)
                numbers[f"{name}: length"] = lengths.to_numpy(np.float64)
            else:
                categories[name] = cells.astype(object).fillna(MISSING).map(str)
        return MonitoredOutputs(categories, numbers)

    def select_metrics(self, payload: P) -> MonitoredMetrics:
        """Return the further metrics to measure: by default, those that count unscored rows."""
        metrics = self.task.metrics.items()
        return MonitoredMetrics([name for name, each in metrics if each.max_left_out is not None])

    def match_backtest(self, backtest: P, payload: P) -> TimeBlocks[P] | None:
        """Cut the champion's backtest and a period's payload into like blocks, if they have any."""
        raise NotImplementedError

    def estimate_without_labels(self, predictions: Predictions) -> dict[str, float]:
        """Return the metrics that can be estimated from the predictions alone, by name."""
        return {}

    def weigh_held_out(self, predictions: Predictions) -> Floats | None:
        """Return weights under which the held-out rows resemble deployment, if they need any."""
        return None


class TabularMonitoring(MonitoringAdapter[P], ABC):
    """The adapter of a task that reads a plain table, and whose payload has a `target` array.

    Its `Predictions` are payloads whose targets are filled in later.
    """

    @abstractmethod
    def apply_head(self, head: Head, response: Floats) -> P:
        """Apply the champion's head to its model's response. The targets may be anything."""

    @abstractmethod
    def complete_served(self, served: P, system: SystemColumns, load_head: Callable[[], Head]) -> P:
        """Add what a log of served predictions lacks, loading the head only if that needs it."""

    def read_source(self, config: Config, frame: pd.DataFrame | None) -> Source:
        """Read the table as it is."""
        return Source(read_table(config.data, frame), config.data)

    def predict(self, system: System, rows: pd.DataFrame) -> P:
        """Predict the rows in batches."""
        batches = np.array_split(np.arange(len(rows)), len(rows) // _BATCH_ROWS + 1)
        response = np.concatenate([system.model.respond(rows.iloc[each]) for each in batches])
        return self.apply_head(system.head, response)

    def restore_held_out(self, stored: pd.DataFrame) -> P:
        """Restore the payload."""
        return self.task.restore(stored)

    def read_served(
        self, external: PredictionTable, positions: Ints, held_out: P, load_head: Callable[[], Head]
    ) -> P:
        """Read the log as `testonce score` would, and complete it with the champion's head."""
        system = external.systems[0]
        unlabelled = pd.DataFrame({self.task.problem.target: [None] * len(positions)})
        served = self.task.read_predictions(external, system, positions)(unlabelled)
        return self.complete_served(served, system, load_head)

    def build_payload(
        self, predictions: Predictions, rows: Rows, table: Table, served: PredictionTable | None
    ) -> P:
        """Fill in the targets."""
        payload: P = replace(predictions, target=rows.target)
        return payload


def find_column(table: Table, name: str | None) -> str | None:
    """Return the table's name for a column, or None if it has no such column."""
    try:
        return None if name is None else table.find(name, name)
    except InputError:
        return None


def _keep_present_columns(settings: DataSettings, table: Table) -> DataSettings:
    """Remove from the settings the optional columns that the table lacks."""
    kept: dict[str, Any] = {
        key: find_column(table, getattr(settings, key)) for key in ("id", "group", "time", "weight")
    }
    for key in ("subgroups", "drop", "keep", "categorical", "numeric"):
        kept[key] = [name for name in getattr(settings, key) if find_column(table, name)]
    return settings.model_copy(update=kept)
