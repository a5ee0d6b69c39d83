"""Define `Learner`, the interface through which training fits and scores any task's models.

A system has two parts. Its model turns rows into raw scores, the response. Its head turns a
response into predictions, and is fitted on held-out rows: a calibrator and threshold, say, or the
radius of an interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

import pandas as pd

from testonce.core.outputs import P, Sample
from testonce.core.section import Section
from testonce.core.types import Array, Floats, Ints
from testonce.data.rows import Rows
from testonce.metrics.base import Metric
from testonce.runtime.system import Fitted, Head, Model
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel


@dataclass(frozen=True)
class HeldOutScores:
    """Rows that a model did not see, and its response for them."""

    rows: Rows
    components: Ints
    """Rows with the same code are linked, as duplicates or by a group, and are never separated."""
    response: Floats


@dataclass(frozen=True)
class FittedHead(Generic[P]):
    """A head fitted on held-out rows, with its cross-fitted predictions for those rows."""

    head: Head
    payload: P
    calibration: str | None = None
    """The calibration method, in words."""
    decision: str | None = None
    """The decision rule, in words."""
    threshold: float | None = None
    review_below: float | None = None
    reject_below: float | None = None
    section: Callable[[Sample], Section] | None = field(default=None, repr=False)
    """Builds the report's section on what the head changed."""


class Learner(Protocol[P]):
    """The part of training that depends on the task: what to fit, and how to score it.

    Training owns the folds, the search, the seeds and the workers. For each fit, it takes a spec
    from `model_specs`, fits that on `fit_target`, and wraps the result by `model_wrapper`. It then
    gives the model's response for the held-out rows to `fit_heads`. `P` is the task's payload.

    A task returns its learner from `Fittable.learner`, and `testonce.tasks.learner.BaseLearner`
    implements most of the methods.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from testonce.config.schema import Config
    >>> from testonce.core.problem import Problem
    >>> from testonce.data.rows import Roles
    >>> from testonce.data.table import Table
    >>> from testonce.runtime.columns import Column
    >>> from testonce.tasks.registry import get_task_class
    >>> frame = pd.DataFrame({"area": [1.0, 2, 3, 4], "price": [10.0, 20, 30, 43]})
    >>> rows = Rows(frame, Roles("price", (Column("area", "number"),)), np.arange(4, dtype="u8"))
    >>> train, held = rows.take(np.arange(3)), rows.take(np.array([3]))
    >>> task = get_task_class("regression")(Config(task="regression"), Problem(target="price"))
    >>> learner = task.learner(Table(frame, "houses"))
    >>> list(learner.model_specs(train, LinearRegression()))
    ['model', 'mean', 'median', 'small_model']
    >>> fitted = make_pipeline(LinearRegression())
    >>> _ = fitted.fit(train.features, learner.fit_target(train, train))
    >>> model = learner.model_wrapper(train, ["area"])(fitted)
    >>> scores = HeldOutScores(held, np.arange(1), model.respond(held.frame))
    >>> learner.primary_metric.name, round(learner.primary_score(model, scores), 3)
    ('rmse', 3.0)
    """

    @property
    def primary_metric(self) -> Metric[P]:
        """The metric by which candidates are chosen."""

    def is_prefit(self, user_model: Any) -> bool:
        """Return whether the model was fitted elsewhere, and so may have seen the training rows."""

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Describe the model and its baselines.

        Parameters
        ----------
        train : Rows
            The rows that the frozen system will be fitted on.
        user_model : estimator, callable or None
            A model given in Python, in place of the config's.

        Returns
        -------
        dict of str to PipelineSpec or PrefitModel
            The model first, under the key "model", and then each baseline under its name.
        """

    def strata(self, rows: Rows) -> Array | None:
        """Return each row's class, which folds balance, or None if there are no classes."""

    def weights(self, rows: Rows) -> Floats | None:
        """Return the weights under which these rows are measured, or None for equal weights."""

    def fit_target(self, rows: Rows, train: Rows) -> Array | None:
        """Encode the target as an estimator takes it.

        Parameters
        ----------
        rows : Rows
            The rows whose target is wanted: `train` itself, or the rows for early stopping.
        train : Rows
            The rows that the estimator is fitted on.

        Returns
        -------
        ndarray of shape (n_rows,) or None
            The `y` of the estimator's `fit`. None if it takes none.
        """

    def fit_weights(self, train: Rows) -> Floats | None:
        """Return the `sample_weight` of a fit on these rows, or None for equal weights."""

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        """Return the function that turns a fitted Pipeline into a model.

        Parameters
        ----------
        train : Rows
            The rows that the Pipeline is fitted on.
        features : list of str
            The columns that it takes.

        Returns
        -------
        callable
            It may run in another process, so it must be picklable and should hold little. The
            model that it returns is stored, so that model's class belongs in `testonce.runtime`.
        """

    def with_history(self, model: Model) -> Model:
        """Return a frozen model that can score rows, where that takes the rows before them."""

    def fit_heads(
        self, models: Sequence[Model], held: Sequence[HeldOutScores]
    ) -> list[FittedHead[P]]:
        """Fit the head of each seed's model.

        Parameters
        ----------
        models : sequence of Model
            One for each seed. The first is the one to deploy.
        held : sequence of HeldOutScores
            Each model's response. The rows are the same for all.

        Returns
        -------
        list of FittedHead
            One for each seed.
        """

    def quick_payload(self, model: Model, held: HeldOutScores) -> P:
        """Predict the held-out rows with only as much of a head as the primary metric needs."""

    def primary_score(
        self, model: Model, held: HeldOutScores, for_rows: int | None = None
    ) -> float | None:
        """Compute the primary metric of `quick_payload`. None if it is undefined.

        A metric that is a total is scaled to `for_rows` rows.
        """

    def leaves_out_too_many(self, payload: P) -> bool:
        """Return whether so many rows go unscored that the score of the rest is optimistic.

        Rows go unscored as noise in a clustering, or when their request fails.
        """

    def payload(self, head: Head, response: Floats, rows: pd.DataFrame) -> P:
        """Apply a head to a model's response, and join the result to the truth.

        Parameters
        ----------
        head : Head
            The head of the model's system.
        response : ndarray of shape (n_rows, n_outputs)
            The model's raw scores.
        rows : DataFrame
            The typed rows, with their target.

        Returns
        -------
        P
            The payload, which the task's metrics take.
        """

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Return predictions and truth as vectors whose squared distance is each row's loss.

        Returns
        -------
        predicted, truth : ndarray of shape (n_rows, n_outputs)

        Raises
        ------
        InputError
            If the task has no such loss, and so no bias-variance decomposition.
        """
