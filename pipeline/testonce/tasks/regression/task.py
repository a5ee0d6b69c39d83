"""Scoring numeric predictions."""

from functools import cached_property

import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.arrays import Ints
from testonce.data.kinds import infer_column
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.table import Table
from testonce.metrics.metric import Metric
from testonce.metrics.regression import Regressed, regression_metrics
from testonce.runtime.columns import convert
from testonce.tasks.task import Predictor, Task, only_prediction


class Regression(Task[Regressed]):
    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        column = infer_column(table, name, settings, kind="number")
        return Target(convert(table.frame[name], column))

    @cached_property
    def metrics(self) -> dict[str, Metric[Regressed]]:
        return regression_metrics()

    def default_primary(self) -> tuple[str, str]:
        return "rmse", "It is in the target's unit, and rewards being right on average."

    def read(self, made: Predictions, system: Submission, positions: Ints) -> Predictor[Regressed]:
        prediction = made.numbers(only_prediction(system), positions)
        return lambda rows: Regressed(rows[self.problem["target"]].to_numpy(), prediction)

    def restore(self, stored: pd.DataFrame) -> Regressed:
        return Regressed(stored["target"].to_numpy(), stored["prediction"].to_numpy())
