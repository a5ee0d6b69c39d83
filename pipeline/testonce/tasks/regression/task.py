"""Define the regression task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.types import Ints
from testonce.data.labels import Target, read_numeric_target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.inspection.explanations.analysis import explain_model
from testonce.inspection.robustness.analysis import analyse_robustness
from testonce.inspection.shift import analyse_shift
from testonce.metrics.base import Metric
from testonce.metrics.regression import ErrorCosts, RegressionPredictions, regression_metrics
from testonce.runtime.columns import Column
from testonce.runtime.regression import PredictionColumn
from testonce.runtime.system import System
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, Predictor, TaskTraits, prediction_column
from testonce.tasks.learner import uses_builtin_encoding
from testonce.tasks.protocols import Fittable, Postprocessable, PostprocessedSystem
from testonce.tasks.regression import objective
from testonce.tasks.regression.analyses.bias import analyse_bias
from testonce.tasks.regression.analyses.coverage import analyse_coverage
from testonce.tasks.regression.analyses.largest_errors import (
    analyse_error_slices,
    analyse_largest_errors,
)
from testonce.tasks.regression.analyses.reader import RegressionReader
from testonce.tasks.regression.analyses.residuals import analyse_residuals
from testonce.tasks.regression.conformal import apply_intervals, fit_intervals, format_level
from testonce.tasks.regression.learner import RegressionLearner
from testonce.tasks.regression.monitoring import RegressionMonitoring
from testonce.tasks.regression.problem import RegressionProblem, point_to_forecasting
from testonce.training.learner import Learner
from testonce.training.pipeline_spec import find_prefit_predictor

_READER = RegressionReader()
_NO_PROXIES = "The predictions were made elsewhere, so the other columns need not be features."


def _list_metric_families() -> MetricFamilies:
    return {"Regression": regression_metrics(costs=ErrorCosts(1, 1), intervals=True).values()}


class Regression(
    Fittable[RegressionPredictions],
    Postprocessable[RegressionPredictions],
):
    """Prediction of a number, judged by its errors and by the coverage of its intervals."""

    traits = TaskTraits(
        trivial_baselines=("mean", "median", "quantile"),
        decision_reader=_READER,
        structure_search="measured",
        metric_families=_list_metric_families,
    )
    keys_fixed_by_run = ("regression.predictors",)
    problem_type = RegressionProblem
    problem: RegressionProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.costs = objective.read_costs(config)
        # The keys are stored and name the settings under `analyses`, so they are the ones that
        # classification has for the same questions.
        self.analyses = {
            "performance": partial(analyse_residuals, with_rows=config.report.examples),
            "decisions": partial(
                analyse_bias, self.costs, objective.choose_pinball_quantile(config)
            ),
            "calibration": partial(analyse_coverage, config.regression.coverage),
            "slices": analyse_error_slices,
            "errors": analyse_largest_errors,
            "robustness": partial(analyse_robustness, reader=_READER),
            "shift": partial(analyse_shift, reader=_READER),
            "explanations": partial(explain_model, reader=_READER),
        }
        if self.problem.scale is None:
            self.traits = replace(self.traits, skipped_checks={"target_proxy": _NO_PROXIES})

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        return read_numeric_target(table, name, settings)

    @classmethod
    def uses_calendar(cls, config: Config, user_model: Any) -> bool:
        return uses_builtin_encoding(config, user_model)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[RegressionPredictions]]:
        quantile = objective.choose_pinball_quantile(self.config)
        return regression_metrics(quantile, self.costs, intervals=self.problem.has_intervals)

    def default_primary(self) -> tuple[str, str]:
        return objective.choose_primary_metric(self.config)

    @property
    def context(self) -> dict[str, str]:
        context = {}
        if self.costs is not None:
            context["Costs"] = f"{self.costs.over:g} a unit too high, {self.costs.under:g} too low"
        if self.problem.has_intervals:
            level = format_level(self.config.regression.coverage)
            context["Prediction intervals"] = f"{level}, split conformal"
        return context

    @property
    def subgroup_metrics(self) -> list[str]:
        names = ("mae", "mse", "rmse", "mean_error", "interval_coverage")
        return [name for name in names if name in self.metrics]

    def warnings(self, payload: RegressionPredictions, sample: Sample) -> list[str]:
        """Warn of a series in disguise, and of settings for classes, which have no effect."""
        time = self.problem.lone_time
        return ([point_to_forecasting(time)] if time else []) + [
            f"{objective.explain_classification_key(key)} It has no effect."
            for key in objective.find_classification_keys(self.config)
        ]

    @classmethod
    def needs_train_rows(cls, config: Config, user_model: Any) -> bool:
        """Return whether the model is still to be fitted."""
        return find_prefit_predictor(config.model, user_model) is None

    def learner(self, table: MaskedTable) -> Learner[RegressionPredictions]:
        return RegressionLearner(self, self.problem, table)

    def monitoring_adapter(self) -> RegressionMonitoring:
        """Return the adapter that monitors predicted numbers."""
        return RegressionMonitoring(self)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[RegressionPredictions]:
        prediction = external.numbers(prediction_column(system), positions)
        return lambda rows: self.problem.payload(
            prediction, rows, self.config.regression.predictors
        )

    def restore(self, stored: pd.DataFrame) -> RegressionPredictions:
        def column(name: str, dtype: type = np.float64) -> Any:
            whole = name in stored and len(stored) and stored[name].notna().all()
            return stored[name].to_numpy(dtype) if whole else None

        counts = column("predictors")
        return RegressionPredictions(
            stored["target"].to_numpy(),
            stored["prediction"].to_numpy(),
            column("lower"),
            column("upper"),
            self.config.regression.predictors if counts is None else int(counts[0]),
            column("row", np.intp),
        )

    def fit_postprocessor(
        self,
        system: SystemColumns,
        payloads: Sequence[RegressionPredictions],
        rows: Rows,
        components: Ints,
    ) -> list[PostprocessedSystem[RegressionPredictions]]:
        """Fit conformal intervals to each seed's validation errors."""
        name = prediction_column(system)
        columns, model = (Column(name, "number"),), PredictionColumn(name)
        coverage = self.config.regression.coverage
        heads = (fit_intervals(payload, rows, components, coverage) for payload in payloads)
        return [PostprocessedSystem(System(columns, model, each.head), each) for each in heads]

    def apply_postprocessor(
        self, system: System, payload: RegressionPredictions
    ) -> RegressionPredictions:
        return apply_intervals(payload, system.head)
