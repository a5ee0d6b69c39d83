"""Tell monitoring how to roll a forecaster over the new rows of its series."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Bools, Floats, Ints
from testonce.data.hashing import anonymise_ids
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.forecasting.history import find_ends
from testonce.runtime.system import System
from testonce.tasks.forecasting.learner import join_forecasts
from testonce.tasks.forecasting.origins import SeriesSteps
from testonce.tasks.forecasting.problem import ForecastProblem
from testonce.tasks.monitoring import (
    MonitoredMetrics,
    MonitoredOutputs,
    MonitoringAdapter,
    ObservedLabels,
    Predictions,
    TimeBlocks,
)

_STRETCH = "(horizon)"
_MIN_PRESENCE = 0.9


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
    has_backtest: ClassVar[bool] = True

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
        promised = {"interval_coverage": self.task.config.forecast.coverage}
        return MonitoredMetrics(list(promised), shown=["mean_error"], promised=promised)

    def match_backtest(
        self, backtest: Forecasts, payload: Forecasts
    ) -> TimeBlocks[Forecasts] | None:
        """Cut both into blocks that hold the same series, and each step ahead once.

        Returns None if the series that both have throughout make up less than half of the period.
        """
        # A shared store has only the hashes of the series' names.
        names = anonymise_ids(pd.Series(np.concatenate([backtest.series, payload.series])))
        old_series, new_series = np.split(pd.factorize(names)[0], [len(backtest)])
        is_matched = np.isin(old_series, new_series) & np.isin(backtest.step, payload.step)
        earlier, new = self._cut_by_origin(backtest, is_matched), self._cut_by_horizon(payload)
        lasting = np.intersect1d(_find_lasting(old_series, earlier), _find_lasting(new_series, new))
        is_old, is_new = np.isin(old_series, lasting), np.isin(new_series, lasting)
        if is_new.mean() < 0.5:
            return None
        later = _take_blocks(payload, [rows & is_new for rows in new])
        return TimeBlocks(
            _take_blocks(backtest, [rows & is_old for rows in earlier]),
            later,
            is_new.sum() / max(map(len, later)),
        )

    def _cut_by_origin(self, backtest: Forecasts, among: Bools) -> list[Bools]:
        """Flag the rows of each origin whose horizon overlaps no later one."""
        ages, kept = self._place(backtest).ages + backtest.step, list[int]()
        for age in np.unique(ages[among]):
            if not kept or age >= kept[-1] + self.problem.horizon:
                kept.append(age)
        return [among & (ages == age) for age in kept]

    def _cut_by_horizon(self, payload: Forecasts) -> list[Bools]:
        """Flag stretches of one horizon, which overlap if the rows span no whole number of them."""
        ages, horizon = self._place(payload).ages, self.problem.horizon
        length = int(ages.max()) + 1
        ends = np.linspace(0, max(length - horizon, 0), -(-length // horizon)).round()
        return [rows for end in ends if (rows := (ages >= end) & (ages < end + horizon)).any()]

    def _place(self, forecasts: Forecasts) -> SeriesSteps:
        return SeriesSteps.of_forecasts(forecasts, self.problem.grid, shared=self.problem.shared)

    @staticmethod
    def _read(table: Table, name: str) -> pd.Series:
        return table.frame[table.find(name, "data")]

    def _locate(self, table: Table) -> Ints:
        times = self._read(table, self.problem.time)
        if (times.dtype.kind == "M") != self.problem.grid.is_dated or times.isna().all():
            raise InputError(f"{table.source}: {times.name!r} must be as in the champion's data.")
        return self.problem.grid.locate(np.asarray(times.fillna(times.min())))


def _find_lasting(series: Ints, blocks: Sequence[Bools]) -> Ints:
    """Return the series that have rows in all blocks, or in nearly all of many."""
    present = np.concatenate([series[:0], *(np.unique(series[rows]) for rows in blocks)])
    codes, counts = np.unique(present, return_counts=True)
    return np.asarray(codes[counts >= _MIN_PRESENCE * len(blocks)])


def _take_blocks(forecasts: Forecasts, blocks: Sequence[Bools]) -> list[Forecasts]:
    scales = _recover_scales(forecasts)
    return [_as_one_origin(forecasts, scales, np.flatnonzero(b)) for b in blocks if b.any()]


def _recover_scales(forecasts: Forecasts) -> Floats:
    """Return the scales that `Forecasts.build` was given. The second is stored within the RMSSE."""
    squares = pd.Series(forecasts.errors**2).groupby([forecasts.series, forecasts.cutoff])
    rmsse = forecasts.root_squared_error
    scale = np.sqrt(squares.transform("mean").to_numpy()) / np.where(rmsse == 0, 1, rmsse)
    return np.column_stack([forecasts.scale, np.where(rmsse == 0, 1, scale)])


def _as_one_origin(forecasts: Forecasts, scales: Floats, rows: Ints) -> Forecasts:
    """Take some rows, and average each series' errors over them, whatever their origins."""
    part = forecasts.take(rows)
    keys, series = (part.series, part.time, part.cutoff, part.step), pd.factorize(part.series)[0]
    joined = Forecasts.build(part.target, part.prediction, keys, series, scales[rows])
    return replace(part, share=joined.share, root_squared_error=joined.root_squared_error)
