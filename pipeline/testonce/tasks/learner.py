"""Provide what the learners of all tasks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from sklearn.feature_selection import f_regression

from testonce.config.compose import load_built_in_model
from testonce.config.model import ModelSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.core.types import Array, Floats
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.row_columns import attach_columns
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.foreign import Foreign
from testonce.runtime.regression import ForeignRegressor
from testonce.runtime.system import Model
from testonce.tasks.base import Task
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import (
    PipelineSpec,
    PrefitModel,
    build_pipeline_spec,
    find_prefit_predictor,
)
from testonce.training.user_models import (
    SMOKE_TEST_ROWS,
    build_prefit_arguments,
    list_features_in_file_order,
    with_native_columns,
    wrap_prefit_errors,
)


def resolve_model(
    config: Config, user_model: Any, default_kind: str | None, reason: str | None = None
) -> tuple[ModelSettings, str]:
    """Return the settings of the model to fit, and the words that name it.

    Where neither the config nor `user_model` chooses one, it is the task's built-in model
    `default_kind`, and `reason` says why. Without a default, that raises InputError.
    """
    model = config.model
    if user_model is not None or model.kind != "auto":
        return model, model.kind
    if default_kind is None:
        raise InputError(
            f"task={config.task} has no default model. Name an estimator's class in "
            "model._target_, or give an estimator in Python."
        )
    description = default_kind if reason is None else f"{default_kind}, {reason}"
    return model.applied_to(load_built_in_model(config.task, default_kind)), description


def build_prefit_model(
    wrapper: type[Foreign], predictor: Any, train: Rows, table: Table
) -> PrefitModel:
    """Wrap a function or a fitted estimator, and try it on a few rows."""
    prefit = wrapper(**build_prefit_arguments(predictor, train, table))
    with wrap_prefit_errors(predictor) as description:
        prefit.respond(train.frame.iloc[:SMOKE_TEST_ROWS])
    return PrefitModel(description, prefit)


def build_model_spec(
    config: Config,
    train: Rows,
    table: Table,
    user_model: Any,
    *,
    default_kind: str | None = None,
    reason: str | None = None,
    prefit_wrapper: type[Foreign] = ForeignRegressor,
) -> PipelineSpec | PrefitModel:
    """Describe the chosen model, for a task that predicts a number from a table's features.

    It may be a built-in model, a `model._target_`, an estimator given in Python, a function or a
    fitted model.

    Parameters
    ----------
    config : Config
        Its `model` and `preprocess` settings are read.
    train, user_model
        The arguments of `Learner.model_specs`.
    table : Table
        The argument of `Fittable.learner`. A user's code gets its columns in their own types.
    default_kind : str, optional
        The file in `conf/model/TASK/` to use where no model is chosen, without `.yaml`.
    reason : str, optional
        Why that is the default, for the report.
    prefit_wrapper : type, default ForeignRegressor
        The runtime class that wraps a function or a fitted model.

    Returns
    -------
    PipelineSpec or PrefitModel
        The entry "model" of `Learner.model_specs`.
    """
    if not train.roles.features:
        raise InputError("No column is left to learn from. Check data.drop and data.keep.")
    if (predictor := find_prefit_predictor(config.model, user_model)) is not None:
        return build_prefit_model(prefit_wrapper, predictor, train, table)
    model, description = resolve_model(config, user_model, default_kind, reason)
    spec = build_pipeline_spec(
        model,
        config.preprocess,
        list_features_in_file_order(train, table),
        description=description,
        selection_score=f_regression,
        estimator=user_model,
    )
    if user_model is not None or model.kind == "custom":
        spec = replace(spec, description=type(spec.estimator).__name__)
    return with_native_columns(spec, train, table)


def uses_builtin_encoding(config: Config, user_model: Any) -> bool:
    """Return whether the features go straight to the built-in encoding, not to a user's code."""
    model, preprocess = config.model, config.preprocess
    if (
        model.uri is not None
        or preprocess.steps
        or find_prefit_predictor(model, user_model) is not None
    ):
        return False
    if preprocess.enabled is not None:
        return preprocess.enabled
    if user_model is None and model.target is None:  # a stored run does not say what Python gave it
        return model.kind != "custom"
    spec = build_pipeline_spec(
        model, preprocess, [], description="", selection_score=None, estimator=user_model
    )
    return spec.encoding is not None


def user_code_reads_features(config: Config, user_model: Any) -> bool:
    """Return whether a user's steps, Pipeline or fitted model is the first to see the features."""
    model = config.model
    if config.preprocess.steps or model.uri or model.function:
        return True
    is_user_model = user_model is not None or model.kind == "custom"
    try:
        return is_user_model and not uses_builtin_encoding(config, user_model)
    except InputError:  # each task says in its own words why it cannot use a model
        return False


@dataclass(frozen=True)
class BaseLearner(ABC, Generic[P]):
    """A `Learner` with defaults that follow from its task.

    A subclass defines `model_specs`, `model_wrapper`, `fit_head` and `payload`. It holds the task
    as a plain `Task`, and anything else that it needs as further fields, so that its module never
    imports the task's. `testonce.training.learner.Learner` describes the methods' parameters.

    Parameters
    ----------
    task : Task
        The task whose metrics, strata and weights the defaults use.

    Examples
    --------
    A learner that fits a straight line, with a head that adds nothing to the predictions:

    >>> from functools import partial
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> from testonce.metrics.regression import RegressionPredictions
    >>> from testonce.runtime.regression import IntervalHead, Regressor
    >>> from testonce.training.pipeline_spec import PipelineSpec
    >>> class LineLearner(BaseLearner[RegressionPredictions]):
    ...     def model_specs(self, train, user_model):
    ...         return {"model": PipelineSpec("a line", LinearRegression(), train.roles.named())}
    ...
    ...     def model_wrapper(self, train, features):
    ...         return partial(Regressor, features=features)
    ...
    ...     def fit_head(self, model, held):
    ...         head = IntervalHead(radius=None)
    ...         return FittedHead(head, self.payload(head, held.response, held.rows.frame))
    ...
    ...     def payload(self, head, response, rows):
    ...         target = rows[self.task.problem.target].to_numpy()
    ...         return RegressionPredictions(target, response[:, 0])

    The defaults supply the rest, such as the target to fit and the score of held-out rows:

    >>> from sklearn.pipeline import make_pipeline
    >>> from testonce.core.problem import Problem
    >>> from testonce.data.rows import Roles
    >>> from testonce.runtime.columns import Column
    >>> from testonce.tasks.registry import get_task_class
    >>> task = get_task_class("regression")(Config(task="regression"), Problem(target="price"))
    >>> learner = LineLearner(task)
    >>> frame = pd.DataFrame({"area": [1.0, 2, 3, 4], "price": [10.0, 20, 30, 43]})
    >>> rows = Rows(frame, Roles("price", (Column("area", "number"),)), np.arange(4, dtype="u8"))
    >>> train, held = rows.take(np.arange(3)), rows.take(np.array([3]))
    >>> spec = learner.model_specs(train, None)["model"]
    >>> fitted = make_pipeline(spec.estimator).fit(train.features, learner.fit_target(train, train))
    >>> model = learner.model_wrapper(train, spec.features)(fitted)
    >>> scores = HeldOutScores(held, np.arange(1), model.respond(held.frame))
    >>> round(learner.primary_score(model, scores), 3)
    3.0
    """

    task: Task[P]

    @property
    def primary_metric(self) -> Metric[P]:
        """The task's primary metric."""
        return self.task.metrics[self.task.primary.name]

    def is_prefit(self, user_model: Any) -> bool:
        """Return whether the model is a function, or an estimator that is fitted already."""
        return find_prefit_predictor(self.task.config.model, user_model) is not None

    def strata(self, rows: Rows) -> Array | None:
        """Return each row's class, or None if the task has no classes."""
        return self.task.traits.strata(rows)

    def weights(self, rows: Rows) -> Floats | None:
        """Return the weights under which the task measures these rows."""
        return self.task.sampling(rows).weights

    def fit_target(self, rows: Rows, train: Rows) -> Array | None:
        """Return the target as it was read."""
        return rows.target

    def fit_weights(self, train: Rows) -> Floats | None:
        """Return the rows' own weights."""
        return train.fit_weights

    def with_history(self, model: Model) -> Model:
        """Return the model as it is, since it scores each row on its own."""
        return model

    @abstractmethod
    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[P]:
        """Fit one model's head on its scores for held-out rows.

        Parameters
        ----------
        model : Model
            The fitted model of one seed.
        held : HeldOutScores
            Rows that it did not see, and its response for them.

        Returns
        -------
        FittedHead
            The head, with a payload for those rows. If the head learns from them, the payload must
            be cross-fitted, so that no row is predicted by a head that saw its target.
        """

    def fit_heads(
        self, models: Sequence[Model], held: Sequence[HeldOutScores]
    ) -> list[FittedHead[P]]:
        """Fit each seed's head on its own."""
        return [self.fit_head(*seed) for seed in zip(models, held, strict=True)]

    def quick_payload(self, model: Model, held: HeldOutScores) -> P:
        """Return the payload of a fully fitted head. Override this where that is slow."""
        return self.fit_head(model, held).payload

    def primary_score(
        self, model: Model, held: HeldOutScores, for_rows: int | None = None
    ) -> float | None:
        """Compute the primary metric of `quick_payload`."""
        metric = self.primary_metric
        payload = attach_columns(self.quick_payload(model, held), [metric], held.rows.frame)
        return metric.value(payload, self.weights(held.rows), for_rows=for_rows)

    def leaves_out_too_many(self, payload: P) -> bool:
        """Return whether any metric that counts unscored rows is above its limit."""
        return any(
            (metric.value(payload) or 0) > metric.max_left_out
            for metric in self.task.metrics.values()
            if metric.max_left_out is not None
        )

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Raise InputError, since a task has no squared error unless its learner defines one."""
        raise InputError(f"task={self.task.config.task} has no squared error to split.")


def get_score_kind(model: Any) -> ScoreKind:
    """Return the kind of scores that a model of classes or labels gives."""
    kind: ScoreKind = model.kind
    return kind
