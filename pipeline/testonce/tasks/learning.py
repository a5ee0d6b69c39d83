"""What the learners of most tasks have in common."""

from dataclasses import dataclass
from typing import Any, Generic

from testonce.core.arrays import Array, Floats
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.data.rows import Rows
from testonce.metrics.metric import Metric
from testonce.runtime.system import Model
from testonce.tasks.task import Task
from testonce.training.recipe import fitted_predictor


@dataclass(frozen=True)
class TaskLearner(Generic[P]):
    """The usual answers to `Learner`."""

    task: Task[P]

    @property
    def primary_metric(self) -> Metric[P]:
        return self.task.metrics[self.task.primary[0]]

    def comes_fitted(self, given: Any) -> bool:
        return fitted_predictor(self.task.config.model, given) is not None

    def strata(self, rows: Rows) -> Array | None:
        return self.task.strata(rows)

    def weights(self, rows: Rows) -> Floats | None:
        return self.task.weights(rows)

    def fit_target(self, rows: Rows, train: Rows) -> Array | None:
        return rows.target

    def fit_weights(self, train: Rows) -> Floats | None:
        return train.weights

    def losses(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        raise InputError(f"task={self.task.config.task} has no squared error to split.")
