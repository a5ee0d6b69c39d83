"""Define the forecasting task."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings, SplitSettings
from testonce.config.rules import refuse_unused_keys, with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.core.problem import Problem
from testonce.core.types import Bools, Ints
from testonce.data.labels import Target, read_numeric_target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.leakage.overlap import time_order
from testonce.metrics.base import Metric
from testonce.metrics.forecasting import Forecasts, forecast_metrics
from testonce.runtime.forecasting.system import Forecaster
from testonce.runtime.system import Model, System
from testonce.sealing.table import MaskedTable
from testonce.splitting.base import TEST, Split
from testonce.tasks.adapter import ModelAdapter
from testonce.tasks.backtested import Backtested, Shortage
from testonce.tasks.base import MetricFamilies, Predictor, Sampling, TaskTraits, prediction_column
from testonce.tasks.forecasting import analyses, origins
from testonce.tasks.forecasting.external import read_backtest, read_forecasts
from testonce.tasks.forecasting.grid import describe_grid
from testonce.tasks.forecasting.io import read_series
from testonce.tasks.forecasting.learner import (
    ForecasterAdapter,
    ForecastLearner,
    join_forecasts,
    roll_over_table,
    with_scales,
)
from testonce.tasks.forecasting.look_ahead import known_proxy, look_ahead
from testonce.tasks.forecasting.monitoring import ForecastMonitoring
from testonce.tasks.forecasting.problem import ForecastProblem
from testonce.training.learner import Learner
from testonce.training.validation import ValidationScheme

_BY_HORIZON = "forecast.horizon and forecast.origins say where the series are cut"
_INAPPLICABLE_KEYS = {
    "data.group": "data.series names the series",
    "data.id": "a row is known by its series and its time",
    "data.weight": "each series counts alike, and wape weighs them by their size",
    "model.uri": "a model that was fitted elsewhere may know what follows an origin",
    "resample": "a resample of rows is no series",
    "baselines.small_model": "the baselines are naive and seasonal_naive",
    "diagnostics.validation_curve": "it scores training rows, which are never forecast",
    "diagnostics.bias_variance": "a resample of rows is no series",
    **{f"split.{key}": _BY_HORIZON for key in SplitSettings.model_fields.keys() - {"kind", "test"}},
    **{f"validation.{key}": _BY_HORIZON for key in ("kind", "folds", "repeats", "inner_folds")},
}
_SKIPPED_CHECKS = {
    **dict.fromkeys(
        ("duplicate_overlap", "near_duplicate_overlap", "conflicting_labels"),
        "Each row is one time of one series.",
    ),
    **dict.fromkeys(("group_overlap", "undeclared_group"), "The series go on by design."),
    **dict.fromkeys(
        ("identifier_feature", "prescaled_features", "feature_shift"),
        "The columns of a series move with time. See look_ahead.",
    ),
    "batch_dependence": "A forecast is made from a history, and not from a batch of rows.",
}
_ONLY_FOR_RUNS = ("origins", "stride", "test_horizons", "calendar", "known")
_MIN_SERIES_TO_RESAMPLE = 10
_MIN_OVERLAP = 0.05


def _list_metric_families() -> MetricFamilies:
    return {"Forecasting": forecast_metrics().values()}


class Forecasting(Backtested[Forecasts]):
    """Forecasts of one or many series, each made from what was known at its origin."""

    traits = TaskTraits(
        skipped_checks=_SKIPPED_CHECKS,
        metric_families=_list_metric_families,
        trivial_baselines=("naive", "seasonal_naive"),
    )
    keys_fixed_by_run = ("forecast",)
    problem_type = ForecastProblem
    problem: ForecastProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        own = self.problem
        self.analyses = {
            "performance": partial(analyses.analyse_series, own),
            "decisions": analyses.analyse_bias,
            "calibration": partial(analyses.analyse_intervals, config.forecast.coverage),
            "steps": analyses.analyse_steps,
            "origins": partial(analyses.analyse_origins, own),
        }
        skipped = {} if own.shared else {"time_order": "Each series has a calendar of its own."}
        self.traits = replace(
            self.traits,
            skipped_checks=_SKIPPED_CHECKS | skipped,
            checks={
                # Each origin is fitted on its own past, and rows that none forecasts are train.
                "time_order": partial(time_order, partitions=[TEST]),
                "look_ahead": partial(look_ahead, own, own.season(config)),
                "target_proxy": partial(known_proxy, own),
            },
        )

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Refuse the keys of other splits, skip the fits on shares of rows, and use one seed."""
        refuse_unused_keys(config, _INAPPLICABLE_KEYS)
        if config.split.kind not in ("auto", "time") or config.split.test not in (
            0,
            SplitSettings().test,
        ):
            raise InputError(
                f"task=forecasting has no use for split or split.test: {_BY_HORIZON}. Only "
                "split.test=0 applies, for a backtest without a test set."
            )
        config = with_settings(config, "diagnostics", learning_curve=False, price_of_leakage=False)
        if "seeds" not in config.model_fields_set:  # each seed repeats the fit at every origin
            config = config.model_copy(update={"seeds": config.seeds[:1]})
        return config

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read series in long form, or for `score` a backtest of them."""
        stated = config.forecast.model_dump(exclude_defaults=True)
        for key in stated.keys() & (_ONLY_FOR_RUNS if scoring else ("cutoff", "history")):
            raise InputError(f"forecast.{key} belongs to testonce {'run' if scoring else 'score'}.")
        source = super().read_source(config, frame, scoring=scoring)
        if not scoring:
            return read_series(source, config)
        if source.given is not None:
            raise InputError(
                "A backtest's cutoffs take the place of a split. Remove data.partition and "
                "data.test_path, and give earlier values in forecast.history."
            )
        return read_backtest(source, config)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        return read_numeric_target(table, name, settings)

    @classmethod
    def draw_split(cls, rows: Rows, config: Config) -> Split:
        return origins.draw_split(rows, config)

    @classmethod
    def draw_fresh_split(cls, rows: Rows, config: Config, seen: Bools) -> Split | Shortage:
        return origins.draw_fresh_split(rows, config, seen)

    def plan_backtest(self, development: Rows) -> ValidationScheme:
        placed = origins.SeriesSteps.of(development, self.problem.grid, shared=self.problem.shared)
        return origins.plan_backtest(placed, self.config.forecast)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[Forecasts]]:
        coverage = self.config.forecast.coverage
        return forecast_metrics(coverage if self.problem.has_intervals else None)

    def default_primary(self) -> tuple[str, str]:
        if not self.problem.has_history:
            return "mae", "MASE needs the values before each cutoff, in forecast.history."
        if self.problem.intermittent:
            return "rmsse", "Most values are 0, so MASE would reward forecasting nothing but 0."
        return "mase", "It scales each series by its own history, so that all count alike."

    @property
    def context(self) -> dict[str, str]:
        problem = self.problem
        season = f"a season of {format_count(problem.season(self.config), 'step')}"
        if not problem.grid.is_dated and self.config.forecast.season is None:
            season = "no season (forecast.season sets one)"
        context = {
            "Series": f"{problem.count:,}, {describe_grid(problem.grid)}, with {season}",
            "Horizon": format_count(problem.horizon, "step"),
        }
        columns = {
            "Known in advance": problem.known,
            "Static": problem.static,
            "Used only up to the origin, unless in forecast.known": problem.past,
        }
        return context | {title: quote_names(names) for title, names in columns.items() if names}

    @property
    def subgroup_metrics(self) -> list[str]:
        names = ("mase", "mae", "wape", "mean_error", "interval_coverage")
        return [name for name in names if name in self.metrics]

    def sampling(self, rows: Rows) -> Sampling:
        """Resample whole series, or where they are few, stretches of time as long as a horizon.

        Without overlap those are the origins. With it they are twice as long, so that all forecasts
        of one value stay together, and most of those from one origin.
        """
        placed = origins.SeriesSteps.of(rows, self.problem.grid, shared=self.problem.shared)
        ages, count = placed.ages, len(placed.names)
        length = int(ages.max(initial=0)) + 1
        overlap = bool(pd.Index(ages * count + placed.codes).duplicated().mean() > _MIN_OVERLAP)
        blocks = max(length // (self.problem.horizon * (1 + overlap)), 1)
        if count >= _MIN_SERIES_TO_RESAMPLE or (count > 1 and count >= blocks):
            return Sampling(None, placed.codes)
        return Sampling(None, blocks - 1 - ages * blocks // length, "block")

    def learner(self, table: MaskedTable) -> Learner[Forecasts]:
        return ForecastLearner(self, self.problem, table)

    def monitoring_adapter(self) -> ForecastMonitoring:
        """Return the adapter that rolls the champion over new rows."""
        return ForecastMonitoring(self, self.problem)

    @classmethod
    def adapt(cls, model: Model) -> ModelAdapter:
        assert isinstance(model, Forecaster)
        return ForecasterAdapter(model)

    def predict_in_table(self, system: System, table: Table, positions: Ints) -> pd.DataFrame:
        """Forecast these rows from those before them, if the system has this problem's measure."""
        assert isinstance(system.model, Forecaster)
        own, other = self.problem, system.model.layout
        measure = (own.horizon, own.season(self.config), describe_grid(own.grid))
        if measure != (other.horizon, other.season, describe_grid(other.grid)):
            raise ValueError("It has another horizon, season or frequency.")
        return with_scales(system.head, roll_over_table(system.model, table.frame, positions))

    def payload_from_output(self, output: pd.DataFrame, rows: Rows, table: Table) -> Forecasts:
        return join_forecasts(self.problem, output, rows.frame)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[Forecasts]:
        keys = [self.problem.series, self.problem.time, self.problem.target]
        return partial(read_forecasts, external, prediction_column(system), positions, keys=keys)

    def restore(self, stored: pd.DataFrame) -> Forecasts:
        names = ("target", "prediction", "series", "time", "cutoff", "step", "share", "scale")
        arrays = [np.asarray(stored[name]) for name in (*names, "rmsse", "lower", "upper")]
        return Forecasts(*arrays)
