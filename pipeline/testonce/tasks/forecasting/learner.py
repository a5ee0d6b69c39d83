"""Fit forecasters at each origin, calibrate their intervals, and give frozen ones a history."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.types import Array, Floats, Ints
from testonce.data.column_types import infer_column
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.columns import Column
from testonce.runtime.forecasting.history import SeriesLayout
from testonce.runtime.forecasting.system import Forecaster, Response, StepIntervalHead, surround
from testonce.runtime.system import Fitted, Head, Model
from testonce.sealing.table import MaskedTable
from testonce.tasks.adapter import ModelAdapter, ReferencePredictions
from testonce.tasks.forecasting.conformal import fit_radii, number_windows
from testonce.tasks.forecasting.io import SeriesTable
from testonce.tasks.forecasting.models import build_specs
from testonce.tasks.forecasting.origins import SeriesSteps
from testonce.tasks.forecasting.problem import ForecastProblem
from testonce.tasks.learner import BaseLearner
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel

_EXAMPLE_SEASONS = 3
_MIN_EXAMPLE_STEPS = 40


@dataclass(frozen=True)
class ForecastLearner(BaseLearner[Forecasts]):
    """The learner for forecasting, whose heads add an interval for each step ahead."""

    problem: ForecastProblem
    table: MaskedTable

    def is_prefit(self, user_model: Any) -> bool:
        """Return False, since a function too is handed only the history of each origin."""
        return False

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        layout, metric = self._describe_layout(train), self.primary_metric.name
        return {**build_specs(self.task.config, layout, metric, user_model)}

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        layout = self._describe_layout(train)
        columns = tuple(column for column in layout.columns if column.name in features)
        return partial(_wrap, replace(layout, columns=columns))

    def with_history(self, model: Model) -> Model:
        return _WithHistory(model, self.table)

    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[Forecasts]:
        """Calibrate on the whole backtest. Each origin's own intervals use only earlier errors."""
        problem, response = self.problem, held.response
        payload, coverage = self.quick_payload(model, held), self.task.config.forecast.coverage
        placed = SeriesSteps.of_forecasts(payload, problem.grid, shared=problem.shared)
        ages = placed.ages
        windows = number_windows(ages, placed.codes, problem.horizon)
        scales = response[:, Response.RECENT_SCALE]
        errors = np.abs(payload.errors) / np.where(scales > 0, scales, 1)

        def calibrate(age: int) -> Floats | None:
            known = (ages >= age) & (scales > 0)
            arrays = errors[known], payload.step[known], windows[known]
            return fit_radii(*arrays, problem.horizon, coverage)

        radii, origins = np.full(len(payload), np.nan), ages + payload.step
        for origin in np.unique(origins):
            if (earlier := calibrate(origin)) is not None:
                radii[origins == origin] = earlier[payload.step[origins == origin] - 1]
        lower, upper = surround(response, radii)
        head, level = StepIntervalHead(calibrate(0)), f"{100 * coverage:g}%"
        return FittedHead(
            head,
            replace(payload, lower=lower, upper=upper),
            calibration=f"none: too few backtest errors for {level} intervals"
            if head.radii is None
            else f"{level} conformal intervals for each step ahead",
        )

    def quick_payload(self, model: Model, held: HeldOutScores) -> Forecasts:
        """Return the forecasts without intervals."""
        return self.payload(StepIntervalHead(None), held.response, held.rows.frame)

    def payload(self, head: Head, response: Floats, rows: pd.DataFrame) -> Forecasts:
        return join_forecasts(self.problem, with_scales(head, response), rows)

    def _describe_layout(self, rows: Rows) -> SeriesLayout:
        problem = self.problem
        assert isinstance(self.table, SeriesTable) and self.table.reader is not None
        return SeriesLayout(
            series=problem.series,
            time=self.table.reader,
            target=self._target,
            grid=problem.grid,
            horizon=problem.horizon,
            season=problem.season(self.task.config),
            shared=problem.shared,
            columns=rows.roles.features,
            known=tuple(problem.known),
        )

    @cached_property
    def _target(self) -> Column:
        """How a request's target is read. Cells that are numbers already have no spelling."""
        name, table = self.problem.target, self.table
        if (cells := table.frame[name]).dtype.kind in "iuf":
            table = MaskedTable(Table(cells.dropna().head(1).to_frame(), table.source))
        return infer_column(table, name, self.task.config.data, kind="number")


def _wrap(layout: SeriesLayout, pipeline: Any) -> Forecaster:
    """Keep only the estimator, so that no history is stored with the model."""
    return Forecaster(pipeline[-1], layout)


def with_scales(head: Head, response: Floats) -> pd.DataFrame:
    """Return a head's output, with the scales that the metrics need."""
    return head(response).assign(
        scale=response[:, Response.SCALE], squared_scale=response[:, Response.SQUARED_SCALE]
    )


def join_forecasts(problem: ForecastProblem, output: pd.DataFrame, rows: pd.DataFrame) -> Forecasts:
    """Join what `with_scales` returned to the typed rows that it is for."""
    times, ahead = rows[problem.time].to_numpy(), output["step"].to_numpy()
    codes, names = pd.factorize(rows[problem.series])
    origins = problem.grid.locate(times) - ahead
    payload = Forecasts.build(
        rows[problem.target].to_numpy(np.float64),
        output["prediction"].to_numpy(),
        (names.to_numpy(object)[codes], times, problem.grid.time_of(origins), ahead),
        pd.factorize(origins * len(names) + codes)[0],
        output[["scale", "squared_scale"]].to_numpy(),
    )
    if "lower" not in output:
        return payload
    return replace(payload, lower=output["lower"].to_numpy(), upper=output["upper"].to_numpy())


def roll_over_table(model: Forecaster, cells: pd.DataFrame, positions: Ints) -> Floats:
    """Forecast some rows of a `SeriesTable`, each from the labels before its origin."""
    layout = model.layout
    placed = cells.dropna(subset=[name for name in layout.keys if name in cells])
    # The table's times hold their hour already.
    reading = replace(model, layout=replace(layout, time=replace(layout.time, hour=None)))
    typed = reading.read(placed).set_axis(placed.index)
    return model.roll(typed.drop(index=pd.Index(positions)), typed.loc[positions])


@dataclass(frozen=True)
class _WithHistory:
    """A frozen model that forecasts rows from those before them in a table."""

    model: Model
    table: Table

    def respond(self, rows: pd.DataFrame) -> Floats:
        assert isinstance(self.model, Forecaster)
        return roll_over_table(self.model, self.table.frame, rows.index.to_numpy())


class ForecasterAdapter(ModelAdapter):
    """Check and time a forecaster on a made-up history, since a few rows are none."""

    model: Forecaster

    def example_response(self, rows: pd.DataFrame) -> Array:
        """Forecast a horizon of a synthetic series, with the other columns of the first row."""
        layout = self.model.layout
        length = max(_EXAMPLE_SEASONS * layout.season, 2 * layout.horizon, _MIN_EXAMPLE_STEPS)
        steps = np.arange(length + layout.horizon)
        values = 20 + steps % layout.season % 7 + np.random.default_rng(0).poisson(3, len(steps))
        cells = {layout.series: "example", **(rows.iloc[0].to_dict() if len(rows) else {})}
        cells[layout.keys[1]] = layout.grid.time_of(steps)
        cells[layout.target.name] = np.where(steps < length, values, np.nan)
        names = [*layout.keys, layout.target.name, *(column.name for column in layout.columns)]
        try:
            return self.model.respond(pd.DataFrame(cells)[names])
        except Exception as error:  # it runs the user's code
            raise InputError(
                f"The model cannot forecast a synthetic series of {length} steps, by which it is "
                f"recognised when it is loaded. {type(error).__name__}: {error}."
            ) from error

    def predictions_match(self, rows: pd.DataFrame, earlier: ReferencePredictions) -> bool:
        return bool(np.allclose(self.example_response(rows), np.array(earlier, float), atol=1e-6))

    def measure_latency(self, head: Head, rows: pd.DataFrame) -> dict[str, float]:
        """Return nothing, since the time depends on the history and not on the rows."""
        return {}
