"""Tell monitoring how to roll a forecaster over the new rows of its series."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Ints
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.forecasting.history import find_ends
from testonce.runtime.system import System
from testonce.tasks.forecasting.learner import join_forecasts
from testonce.tasks.forecasting.problem import ForecastProblem
from testonce.tasks.monitoring import (
    MonitoredMetrics,
    MonitoredOutputs,
    MonitoringAdapter,
    ObservedLabels,
    Predictions,
)

_STRETCH = "(horizon)"


@dataclass(frozen=True)
class _PendingForecasts:
    """The rows to forecast. That is done once, when the table with their history is at hand."""

    system: System
    positions: Ints
    made: list[pd.DataFrame] = field(default_factory=list)

    def take(self, positions: Ints) -> Self:
        return self


@dataclass(frozen=True)
class ForecastMonitoring(MonitoringAdapter[Forecasts]):
    """Forecast the new rows a horizon at a time, and watch the errors and the coverage."""

    problem: ForecastProblem
    has_impact: ClassVar[bool] = False

    @property
    def moving_columns(self) -> Sequence[str]:
        """The columns that are observed along with the target, and so move as it does."""
        return self.problem.past

    @property
    def unit_column(self) -> str:
        """The series, or for a single one the stretch of time."""
        return self.problem.series if self.problem.count > 1 else _STRETCH

    def read_source(self, config: Config, frame: pd.DataFrame | None) -> Source:
        """Read the series, with their history."""
        if config.data.prediction or config.data.score:
            raise InputError(
                "A forecaster is monitored on the series themselves. Remove data.prediction, or "
                "measure a log of forecasts with testonce score."
            )
        source = super().read_source(config, frame)
        if self.problem.count > 1:
            return source
        return source.with_column(_STRETCH, self._locate(source.table) // self.problem.horizon)

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Leave each series' first horizon unmeasured, since no forecast could precede it."""
        observed, steps = super().encode_labels(labels, table), self._locate(table)
        codes, names = pd.factorize(self._read(table, self.problem.series), use_na_sentinel=False)
        known = observed.labelled
        starts = -find_ends(codes[known], -steps[known], len(names), shared=False)
        return observed.without(steps < starts[codes] + self.problem.horizon)

    def predict(self, system: System, rows: pd.DataFrame) -> Predictions:
        """Note which rows are new. They say nothing without the rows before them."""
        return _PendingForecasts(system, rows.index.to_numpy())

    def build_payload(
        self, predictions: Predictions, rows: Rows, table: Table, served: PredictionTable | None
    ) -> Forecasts:
        """Join the forecasts to their labelled rows."""
        problem, positions = self.problem, predictions.positions
        if not predictions.made:
            has_value = self._read(table, problem.target).notna()
            if not has_value.drop(index=positions).any() or not has_value[rows.positions].all():
                raise InputError(
                    f"{table.source} lacks the values to forecast from. Give the whole series in "
                    "one table, with the rows that the champion has seen."
                )
            try:
                output = self.task.predict_in_table(predictions.system, table, positions)
            except ValueError as error:
                raise InputError(f"The champion cannot forecast {table.source}: {error}") from error
            predictions.made.append(output.set_axis(positions))
        keys = {name: self._read(table, name) for name in (problem.series, problem.time)}
        frame = rows.frame.assign(**keys)
        return join_forecasts(problem, predictions.made[0].loc[rows.positions], frame)

    def extract_outputs(self, predictions: Predictions) -> MonitoredOutputs:
        """Return nothing, since forecasts follow trends and seasons, which is no drift."""
        return MonitoredOutputs()

    def select_metrics(self, payload: Forecasts) -> MonitoredMetrics:
        """Return the coverage of the intervals, and the bias."""
        return MonitoredMetrics(["interval_coverage"], shown=["mean_error"])

    @staticmethod
    def _read(table: Table, name: str) -> pd.Series:
        return table.frame[table.find(name, "data")]

    def _locate(self, table: Table) -> Ints:
        times = self._read(table, self.problem.time)
        if (times.dtype.kind == "M") != self.problem.grid.is_dated or times.isna().all():
            raise InputError(f"{table.source}: {times.name!r} must be as in the champion's data.")
        return self.problem.grid.locate(np.asarray(times.fillna(times.min())))
