"""Describe a regression problem, and join predictions to their targets."""

from typing import Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Floats
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.leakage.base import format_override
from testonce.metrics.regression import RegressionPredictions, TargetScale
from testonce.splitting.base import VALIDATION
from testonce.tasks.base import TaskProblem
from testonce.tasks.regression.objective import explain_classification_key, find_classification_keys


def find_lone_time(rows: Rows) -> str | None:
    """Return the column of dates or times, if every feature is that column or a part of it."""
    roles = rows.roles
    times = {column.name for column in roles.features if column.kind == "date"}
    times |= {roles.time} if roles.time else set()
    is_alone = len(times) == 1 and all(column.source in times for column in roles.features)
    return times.pop() if is_alone else None


def point_to_forecasting(time: str) -> str:
    """Say that a table of nothing but times and values is a series, and how to forecast it."""
    return (
        f"The only input is {time!r}, so this is a time series, and regression never sees its "
        f"earlier values. To forecast it, set task=forecasting "
        f"{format_override('data.time', time)} forecast.horizon=STEPS."
    )


class RegressionProblem(TaskProblem):
    """The scale of a numeric target, and whether its predictions come with intervals."""

    has_intervals: bool = False
    """Whether there are held-out rows to fit conformal intervals on."""
    scale: list[float] | None = None
    """The mean and standard deviation of the target. None for predictions from elsewhere."""
    lone_time: str | None = None
    """The column of dates or times, if the model has nothing else to learn from."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Measure the target's scale. A run also refuses the settings that are for classes."""
        target = rows.roles.target
        if external is not None:
            has_validation = rows.given is not None and VALIDATION in rows.given
            return cls(target=target, has_intervals=has_validation)
        if keys := find_classification_keys(config):
            raise InputError(f"{explain_classification_key(keys[0])} Remove it.")
        scale = [float(rows.target.mean()), float(rows.target.std())]
        problem = cls(target=target, has_intervals=True, scale=scale)
        time = find_lone_time(rows)
        return problem if time is None else problem.model_copy(update={"lone_time": time})

    def payload(
        self, prediction: Floats, rows: pd.DataFrame, predictors: int | None
    ) -> RegressionPredictions:
        """Join predictions to the targets of their rows.

        Parameters
        ----------
        prediction : ndarray of shape (n_rows,)
            The predicted values.
        rows : DataFrame
            The typed rows, with their target.
        predictors : int or None
            The number of features that the model uses, for adjusted R².

        Returns
        -------
        RegressionPredictions
            A payload without intervals.
        """
        return RegressionPredictions(
            rows[self.target].to_numpy(dtype=np.float64),
            prediction,
            predictors=predictors,
            rows=rows.index.to_numpy(),
            scale=None if self.scale is None else TargetScale(*self.scale),
        )
