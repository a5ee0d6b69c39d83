"""Define the parts of a frozen regression system."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testonce.runtime.calibrators import Floats
from testonce.runtime.foreign import Foreign, suited
from testonce.runtime.system import Piped


@dataclass(frozen=True)
class Regressor(Piped):
    """A fitted pipeline that predicts one number a row."""

    def respond_to_encoded(self, inputs: Any) -> Floats:
        """Return a column of predictions."""
        return as_column(self.pipeline[-1].predict(inputs), inputs)


@dataclass(frozen=True)
class ForeignRegressor(Foreign):
    """A regressor that was fitted elsewhere."""

    classes: tuple[str, ...] = ()

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return a column of predictions."""
        predictor, inputs = suited(self.predictor, self._as_in_the_file(rows))
        answer = getattr(predictor, "predict", predictor)(inputs)
        if isinstance(answer, pd.DataFrame) and "prediction" in answer:
            answer = answer["prediction"]
        return as_column(answer, inputs)


@dataclass(frozen=True)
class PredictionColumn:
    """A stand-in for a model that runs elsewhere, which reads its predictions from a column."""

    name: str

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return the column that holds the predictions."""
        return rows[[self.name]].to_numpy(dtype=np.float64)


@dataclass(frozen=True)
class IntervalHead:
    """The head that puts a conformal interval around each prediction."""

    radius: float | None
    """None where there were too few rows to fit one."""
    predictors: int | None = None
    """How many features the model has."""
    floor: float | None = None
    """The value below which no interval reaches: 0 for counts and the like."""

    def __call__(self, response: Floats) -> pd.DataFrame:
        answers = pd.DataFrame({"prediction": response[:, 0]})
        if self.radius is None:
            return answers
        lower, upper = self.surround(response[:, 0], self.radius)
        return answers.assign(lower=lower, upper=upper)

    def surround(self, predictions: Floats, radius: Floats | float) -> tuple[Floats, Floats]:
        """Return the ends of the intervals that have this radius."""
        floor = -np.inf if self.floor is None else self.floor
        return np.maximum(predictions - radius, floor), np.maximum(predictions + radius, floor)


def as_column(answer: Any, inputs: Any) -> Floats:
    """Return `answer` as a column of finite numbers, one a row of `inputs`, or raise ValueError."""
    count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
    values = np.asarray(answer, dtype=np.float64)
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"it returned shape {values.shape} for {count} rows, not a number each")
    if not np.isfinite(values).all():
        raise ValueError("some of its predictions are NaN or infinite")
    return values.reshape(count, 1)
