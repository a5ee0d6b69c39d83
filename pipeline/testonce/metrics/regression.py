"""The payload and the metrics of regression."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from testonce.core.arrays import Array, Floats, Ints
from testonce.metrics.metric import About, Metric, mean_loss


@dataclass(frozen=True)
class Regressed:
    """One system's numeric predictions."""

    target: Floats
    prediction: Floats

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        return replace(self, target=self.target[positions], prediction=self.prediction[positions])

    def columns(self) -> dict[str, Array]:
        return {"target": self.target, "prediction": self.prediction}


def _absolute_errors(payload: Regressed) -> Floats:
    return np.abs(np.subtract(payload.prediction, payload.target, dtype=np.float64))


def _squared_errors(payload: Regressed) -> Floats:
    return np.square(_absolute_errors(payload))


def regression_metrics() -> dict[str, Metric[Regressed]]:
    metrics = [
        mean_loss(
            _absolute_errors,
            name="mae",
            title="Mean absolute error",
            about=About(
                "The mean of the absolute errors, in the target's unit.",
                "An error costs in proportion to its size.",
                "It rewards the median, so totals of a skewed target come out too low.",
            ),
        ),
        mean_loss(
            _squared_errors,
            name="mse",
            title="Mean squared error",
            about=About(
                "The mean of the squared errors.",
                "Predictions should be right on average.",
                "Its unit is the target's squared, and a few outliers decide it.",
            ),
        ),
        mean_loss(
            _squared_errors,
            link=np.sqrt,
            name="rmse",
            title="Root mean squared error",
            about=About(
                "The square root of `mse`, in the target's unit.",
                "Large errors cost more than their size.",
                "It is not the typical error: a few outliers decide it.",
            ),
        ),
    ]
    return {metric.name: metric for metric in metrics}
