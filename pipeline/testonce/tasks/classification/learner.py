"""Train classifiers: encode and weight their classes, and fit their heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.types import Array, Floats, Ints
from testonce.data.labels import find_label
from testonce.data.rows import Rows
from testonce.metrics.base import Metric
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import ClassHead
from testonce.runtime.system import Classifier, Constant, Fitted, Head, Model
from testonce.sealing.table import MaskedTable
from testonce.tasks.classification.heads import apply_head
from testonce.tasks.classification.models import (
    build_baseline_specs,
    build_model_spec,
    gives_scores,
)
from testonce.tasks.classification.neural import without_embedding_cache
from testonce.tasks.classification.postprocessing import PostprocessorFitter
from testonce.tasks.classification.pretrained import PRETRAINED
from testonce.tasks.classification.problem import ClassificationProblem
from testonce.tasks.learner import BaseLearner, get_score_kind
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel


@dataclass(frozen=True)
class ClassificationLearner(BaseLearner[ClassificationPredictions]):
    """The learner for classification. Estimators see each class as its position."""

    problem: ClassificationProblem
    table: MaskedTable

    @cached_property
    def postprocessor(self) -> PostprocessorFitter:
        """The fitter of calibrators and decision rules."""
        return PostprocessorFitter.for_task(self.task, self.problem)

    @property
    def primary_metric(self) -> Metric[ClassificationPredictions]:
        return self.postprocessor.primary  # so a bad decision setting is refused before any fit

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the model, the majority-class baseline and the other baselines."""
        config, classes = self.task.config, self.problem.classes
        counts = np.bincount(self.problem.encode(train.target), self.weights(train), len(classes))
        prior = Constant(counts / counts.sum())
        model = self.model_spec(train, user_model)
        metric = self.primary_metric
        if "decisions" not in metric.needs and not (
            gives_scores(model) and self.problem.has_scores
        ):
            instead = "f1" if len(classes) == 2 else "f1_macro"
            raise InputError(
                f"The model gives labels only; {metric.name} needs scores. Set metric={instead}."
            )
        return {
            "model": model,
            "majority": PrefitModel(
                "the commonest class", prior, ClassHead(classes, "probabilities")
            ),
            **build_baseline_specs(config, train, classes, ranks="decisions" not in metric.needs),
        }

    def model_spec(self, train: Rows, user_model: Any) -> PipelineSpec | PrefitModel:
        """Return the model alone."""
        config = self.task.config
        return build_model_spec(config, train, self.problem.classes, self.table, user_model)

    def is_prefit(self, user_model: Any) -> bool:
        """Return whether the model is a function, a fitted estimator or a pretrained classifier."""
        is_pretrained = user_model is None and self.task.config.model.kind == PRETRAINED
        return is_pretrained or super().is_prefit(user_model)

    def fit_target(self, rows: Rows, train: Rows) -> Array:
        """Number the classes of `train` without gaps, as XGBoost requires."""
        seen = np.unique(self.problem.encode(train.target))
        return pd.Index(seen).get_indexer(pd.Index(self.problem.encode(rows.target)))

    def fit_weights(self, train: Rows) -> Floats | None:
        """Multiply the rows' weights by those of `model.class_weight`."""
        stated, classes = self.task.config.model.class_weight, self.problem.classes
        if stated is None:
            return train.fit_weights
        codes, by_class = self.problem.encode(train.target), np.ones(len(classes))
        weights = np.ones(len(train)) if train.fit_weights is None else train.fit_weights
        if stated == "balanced":
            totals = np.bincount(codes, weights)
            return np.asarray(weights / totals[codes] * totals[totals > 0].mean())
        for label, weight in stated.items():
            by_class[find_label(label, classes, "model.class_weight")] = weight
        return np.asarray(weights * by_class[codes])

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        seen = np.unique(self.problem.encode(train.target))
        return partial(_wrap_classifier, features, seen, len(self.problem.classes))

    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[ClassificationPredictions]:
        return self.fit_heads([model], [held])[0]

    def fit_heads(
        self, models: Sequence[Model], held: Sequence[HeldOutScores]
    ) -> list[FittedHead[ClassificationPredictions]]:
        """Calibrate each seed's model, and give all of them one decision rule."""
        return self.postprocessor.fit(get_score_kind(models[0]), held)

    def quick_payload(self, model: Model, held: HeldOutScores) -> ClassificationPredictions:
        return self.postprocessor.quick_payload(get_score_kind(model), held)

    def payload(
        self, head: Head, response: Floats, rows: pd.DataFrame
    ) -> ClassificationPredictions:
        assert isinstance(head, ClassHead)
        return apply_head(head, response, self.problem.true_codes(rows))

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Return probabilities, or else one-hot predictions, and the one-hot truth."""
        one_hot = np.eye(len(self.problem.classes))
        if get_score_kind(model) != "probabilities":
            response = one_hot[response.argmax(axis=1)]
        return response, one_hot[self.problem.encode(rows.target)]


def _wrap_classifier(
    features: list[str], seen: Ints, class_count: int, pipeline: Any
) -> Classifier:
    return Classifier(without_embedding_cache(pipeline), features, seen, class_count)
