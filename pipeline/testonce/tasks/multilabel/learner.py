"""Train multilabel models: a classifier for each label, unless the estimator takes several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from testonce.core.errors import InputError
from testonce.core.types import Array, Floats
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.base import row_weights
from testonce.metrics.multilabel import MultilabelPredictions
from testonce.runtime.multilabel import (
    BinaryRelevance,
    ForeignLabelScorer,
    LabelHead,
    LabelScorer,
    find_score_kind,
    highest_f_statistic,
)
from testonce.runtime.steps import as_texts
from testonce.runtime.system import Constant, Fitted, Head, Model
from testonce.runtime.vocabulary import TermCounts
from testonce.tasks.learner import BaseLearner, get_score_kind, resolve_model
from testonce.tasks.multilabel.postprocessing import LabelHeadFitter, choose_common_threshold
from testonce.tasks.multilabel.problem import MultilabelProblem, apply_head
from testonce.training.encoding import Encoding
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import (
    Params,
    PipelineSpec,
    PrefitModel,
    Steps,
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

_MIN_ROWS_FOR_BOOSTING = 2000


@dataclass(frozen=True, eq=False)
class _PerLabelSpec(PipelineSpec):
    """A pipeline whose last step is fitted once for each label, unless it takes them all.

    The wrapper is added last, so that `model.params` and `model.search` name the estimator's own
    parameters.
    """

    def configured(self, params: Params, seed: int) -> tuple[Steps, Any]:
        steps, final = super().configured(params, seed)
        return steps, final if _takes_several_labels(final) else BinaryRelevance(final)


def _takes_several_labels(estimator: Any) -> bool:
    estimator = estimator.estimator if hasattr(estimator, "refit") else estimator  # a search
    if hasattr(estimator, "steps"):
        return _takes_several_labels(estimator.steps[-1][1])
    if not hasattr(estimator, "__sklearn_tags__"):
        return False
    tags = get_tags(estimator)
    return bool(
        tags.target_tags.multi_output or getattr(tags.classifier_tags, "multi_label", False)
    )


@dataclass(frozen=True)
class MultilabelLearner(BaseLearner[MultilabelPredictions]):
    """The learner for multilabel problems. Estimators see a 0/1 column for each label."""

    problem: MultilabelProblem
    table: Table
    fitter: LabelHeadFitter

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the model, the baseline of the commonest labels, and a small model."""
        if not train.roles.features:
            raise InputError("No column is left to learn from. Check data.drop and data.keep.")
        model, metric = self._build_model(train, user_model), self.primary_metric
        kind = get_score_kind(model.model) if model.is_prefit else find_score_kind(model.estimator)
        if kind == "labels" and "decisions" not in metric.needs:
            raise InputError(
                f"The model gives labels only; {metric.name} needs scores. Set metric=f1_micro."
            )
        specs = {"model": model, "commonest": self._build_constant(train)}
        if self.task.config.baselines.small_model:
            specs["small_model"] = _build_small_model(train)
        return specs

    def _build_model(self, train: Rows, user_model: Any) -> PipelineSpec | PrefitModel:
        config = self.task.config
        if (predictor := find_prefit_predictor(config.model, user_model)) is not None:
            arguments = build_prefit_arguments(predictor, train, self.table)
            prefit = ForeignLabelScorer(**arguments, classes=self.problem.labels)
            with wrap_prefit_errors(predictor) as description:
                kind = prefit.ask(train.frame.iloc[:SMOKE_TEST_ROWS])[1]
            return PrefitModel(description, replace(prefit, kind=kind))
        if train.roles.named("text"):
            default = "linear", "picked for data with free text"
        elif len(train) < _MIN_ROWS_FOR_BOOSTING:
            default = "linear", "picked for a table with few rows"
        else:
            default = "boosting", "picked for a table of this size"
        settings, description = resolve_model(config, user_model, *default)
        spec = build_pipeline_spec(
            settings,
            config.preprocess,
            list_features_in_file_order(train, self.table),
            description=description,
            selection_score=highest_f_statistic,
            estimator=user_model,
        )
        if user_model is not None or settings.kind == "custom":
            spec = replace(spec, description=type(spec.estimator).__name__)
        spec = with_native_columns(spec, train, self.table)
        return _PerLabelSpec(**{each.name: getattr(spec, each.name) for each in fields(spec)})

    def _build_constant(self, train: Rows) -> PrefitModel:
        """Return the model that gives every row as many of the commonest labels as suits F1."""
        truth, weights = self.problem.encode(train), row_weights(len(train), train.weights)
        shares = np.average(truth, axis=0, weights=weights)
        threshold = 0.5
        if self.fitter.goal != "hamming_loss":
            threshold = choose_common_threshold(np.tile(shares, (len(truth), 1)), truth, weights)[0]
        head = LabelHead(self.problem.labels, "probabilities", np.full(len(shares), threshold))
        return PrefitModel("the commonest labels", Constant(shares), head)

    def fit_target(self, rows: Rows, train: Rows) -> Array:
        """Return a 0/1 column for each label."""
        return self.problem.encode(rows).astype(np.intp)

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        """Return the function that makes a model of a fitted Pipeline."""
        return partial(LabelScorer, features=features)

    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[MultilabelPredictions]:
        return self.fit_heads([model], [held])[0]

    def fit_heads(
        self, models: Sequence[Model], held: Sequence[HeldOutScores]
    ) -> list[FittedHead[MultilabelPredictions]]:
        """Fit each seed's calibrators and thresholds."""
        return self.fitter.fit(get_score_kind(models[0]), held)

    def quick_payload(self, model: Model, held: HeldOutScores) -> MultilabelPredictions:
        """Skip the calibration, unless the metric or a fixed threshold reads probabilities."""
        calibrate = "probabilities" in self.primary_metric.needs
        calibrate |= self.task.config.decision.threshold is not None
        return self.fitter.fit(get_score_kind(model), [held], calibrate=calibrate)[0].payload

    def payload(self, head: Head, response: Floats, rows: pd.DataFrame) -> MultilabelPredictions:
        """Apply the head, and join the true labels."""
        assert isinstance(head, LabelHead)
        return apply_head(head, response, rows[self.problem.target])

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Return probabilities, or else 0/1 decisions, and the 0/1 truth."""
        predicted = response >= 0 if get_score_kind(model) == "margins" else response
        return predicted.astype(np.float64), self.problem.encode(rows).astype(np.float64)


def _build_small_model(train: Rows) -> PipelineSpec:
    if texts := train.roles.named("text"):
        bayes = make_pipeline(FunctionTransformer(as_texts), TermCounts(), MultinomialNB())
        return _PerLabelSpec("naive Bayes on words", bayes, texts)
    trees = BinaryRelevance(DecisionTreeClassifier(max_depth=3))
    features, encoding = train.roles.named(), Encoding("scaled", 1, 0)
    return PipelineSpec("a depth-3 tree for each label", trees, features, encoding=encoding)
