"""Define the classification task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.evaluation import MetricSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.types import Ints
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.inspection.calibration import analyse_calibration
from testonce.inspection.explanations.analysis import explain_model
from testonce.inspection.robustness.analysis import analyse_robustness
from testonce.inspection.shift import analyse_shift
from testonce.inspection.slices import analyse_slices
from testonce.metrics.base import Metric
from testonce.metrics.classification.catalog import classification_metrics, prevalence_weights
from testonce.metrics.classification.discrimination import without_class
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.classification.scope import answer_metrics, scope_metrics
from testonce.metrics.functions import FunctionInputs
from testonce.runtime.columns import Column
from testonce.runtime.decisions import ClassHead, Rule, ScoreKind
from testonce.runtime.system import Model, ScoreColumns, System, with_both_classes
from testonce.sealing.table import MaskedTable
from testonce.stats.classification import class_warnings
from testonce.tasks.adapter import ModelAdapter
from testonce.tasks.base import MetricFamilies, Predictor, Sampling, TaskTraits
from testonce.tasks.classification import objective, targets
from testonce.tasks.classification.analyses.decisions import analyse_decisions
from testonce.tasks.classification.analyses.errors import analyse_errors
from testonce.tasks.classification.analyses.fairness import analyse_fairness
from testonce.tasks.classification.analyses.performance import analyse_performance
from testonce.tasks.classification.analyses.reader import ClassificationReader
from testonce.tasks.classification.analyses.saliency import compute_saliency
from testonce.tasks.classification.external import (
    align_scores,
    describe_thresholds,
    find_score_columns,
    in_unit_range,
    read_decisions,
    read_scores,
    warn_of_scores,
)
from testonce.tasks.classification.heads import apply_head
from testonce.tasks.classification.learner import ClassificationLearner
from testonce.tasks.classification.models import refuse_request_keys
from testonce.tasks.classification.monitoring import ClassificationMonitoring
from testonce.tasks.classification.neural import NEURAL_SPECS, resolve_neural_config
from testonce.tasks.classification.postprocessing import PostprocessorFitter
from testonce.tasks.classification.pretrained import PRETRAINED
from testonce.tasks.classification.problem import (
    PROMPTED_KINDS,
    ClassificationProblem,
    require_learnable_classes,
)
from testonce.tasks.classification.prompting import (
    PromptingLearner,
    analyse_answered,
    resolve_prompt_config,
    warn_of_failures,
)
from testonce.tasks.classification.rejection import (
    RejectionPolicy,
    find_reject_class,
    warn_of_scope,
)
from testonce.tasks.learner import uses_builtin_encoding
from testonce.tasks.llm.adapter import adapt_prompted
from testonce.tasks.llm.base import PRETRAINING_WARNING, read_failures
from testonce.tasks.protocols import Fittable, Postprocessable, PostprocessedSystem
from testonce.training.learner import HeldOutScores, Learner
from testonce.training.pipeline_spec import find_prefit_predictor

_READER = ClassificationReader()
_MACRO_RANKINGS = ("roc_auc", "average_precision")
_NETWORK_KINDS = (*NEURAL_SPECS, *PROMPTED_KINDS, PRETRAINED)
_BINARY_BY_SUBGROUP = ("accuracy", "precision", "recall", "fpr", "fnr", "selection_rate", "f1")
_MULTICLASS_BY_SUBGROUP = ("accuracy", "precision_macro", "recall_macro", "f1_macro")


def _list_metric_families() -> MetricFamilies:
    settings = MetricSettings()
    binary = classification_metrics(("no", "yes"), 1, settings, costs=1 - np.eye(2))
    many = classification_metrics(("LABEL", "b", "c", "d"), None, settings, costs=1 - np.eye(4))
    return {
        "Classification": [metric for name, metric in binary.items() if name in many],
        "Two classes only": [metric for name, metric in binary.items() if name not in many],
        "More than two classes only": [
            metric
            for name, metric in many.items()
            # One class stands for all in the metrics that are by class.
            if name not in binary and name.partition("/")[2] in ("", "LABEL")
        ],
        "With a reject label": scope_metrics(0, "LABEL"),
        "Prompted classifiers": answer_metrics(),
    }


class Classification(
    Fittable[ClassificationPredictions],
    Postprocessable[ClassificationPredictions],
):
    """Binary and multiclass classification, from labels, probabilities or margins."""

    traits = TaskTraits(
        decision_reader=_READER,
        has_classes=True,
        structure_search="measured",
        metric_families=_list_metric_families,
        analysis_switches={"fairness": "subgroups"},
    )
    problem_type = ClassificationProblem
    problem: ClassificationProblem
    analyses = {
        "performance": partial(analyse_answered, analyse_performance),
        "decisions": analyse_decisions,
        "calibration": partial(analyse_answered, analyse_calibration),
        "fairness": analyse_fairness,
        "slices": analyse_slices,
        "errors": partial(analyse_answered, analyse_errors),
        "robustness": partial(analyse_robustness, reader=_READER),
        "shift": partial(analyse_shift, reader=_READER),
        "explanations": partial(explain_model, reader=_READER, saliency=compute_saliency),
    }
    read_target = staticmethod(targets.read_classes)

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.classes = self.problem.classes
        self.positive = 1 if len(self.classes) == 2 else None
        self.reject = find_reject_class(config, self.classes)
        self.is_prompted = config.model.kind in PROMPTED_KINDS
        self.costs = objective.build_cost_matrix(config, self.classes)
        self.shares = self.problem.class_shares(config.metrics.prevalence)
        self.analyses = {**self.analyses, "decisions": partial(analyse_decisions, costs=self.costs)}

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        return resolve_prompt_config(resolve_neural_config(config))

    @classmethod
    def adapt(cls, model: Model) -> ModelAdapter:
        """Return the adapter, which for a prompted model makes as few requests as it can."""
        return adapt_prompted(model)

    @property
    def fits_one_at_a_time(self) -> bool:
        return self.config.model.kind in _NETWORK_KINDS

    @classmethod
    def uses_calendar(cls, config: Config, user_model: Any) -> bool:
        return config.model.kind not in _NETWORK_KINDS and uses_builtin_encoding(config, user_model)

    @classmethod
    def check_target(cls, rows: Rows) -> None:
        require_learnable_classes(rows)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[ClassificationPredictions]]:
        usual = classification_metrics(self.classes, self.positive, self.config.metrics, self.costs)
        further: list[Metric[ClassificationPredictions]] = []
        if self.reject is not None:
            # Rows are rejected by the other classes' scores, and most models give this one none.
            further += [without_class(usual[n], self.reject) for n in _MACRO_RANKINGS]
            further += scope_metrics(self.reject, self.classes[self.reject])
        if self.is_prompted:
            further += answer_metrics()
        return usual | {metric.name: metric for metric in further}

    def function_inputs(self, payload: ClassificationPredictions) -> FunctionInputs:
        return payload.function_inputs(as_text=self.problem.labels_are_text)

    def default_primary(self) -> tuple[str, str]:
        has_costs, has_scores = self.costs is not None, self.problem.has_scores
        return objective.choose_primary_metric(self.config, self.shares, has_costs, has_scores)

    @property
    def context(self) -> dict[str, str]:
        if self.positive is None:
            many = {"Classes": str(len(self.classes)), "Averaging": "macro, unless named otherwise"}
            if self.reject is not None:
                many["Reject label"] = f"{self.classes[self.reject]}, one of the classes"
            return many
        context = {"Positive class": f"{self.classes[1]} ({self.problem.why_positive})"}
        if self.config.metrics.prevalence is not None:
            context["Prevalence"] = f"rows are reweighted to {self.config.metrics.prevalence:g}"
        return context

    @property
    def subgroup_metrics(self) -> list[str]:
        names = _MULTICLASS_BY_SUBGROUP if self.positive is None else _BINARY_BY_SUBGROUP
        return [*names, *(["brier"] if self.problem.has_scores else [])]

    def sampling(self, rows: Rows) -> Sampling:
        """Weight the rows so that positives have the share `metrics.prevalence`, if it is set."""
        if (prevalence := self.config.metrics.prevalence) is None:
            return super().sampling(rows)
        weights = prevalence_weights(self.problem.encode(rows.target), 1, prevalence, rows.weights)
        return Sampling(weights, rows.groups)

    def warnings(self, payload: ClassificationPredictions, sample: Sample) -> list[str]:
        """Warn of a misleading primary metric, of rare classes, and of doubtful scores."""
        misleading = objective.warn_if_metric_misleads(self.primary.name, self.shares)
        found = [*warn_of_failures(payload), *self.problem.warnings]
        found += [
            *warn_of_scope(payload, self.reject),
            *class_warnings(payload, sample, self.reject),
        ]
        found += [PRETRAINING_WARNING] * self.is_prompted
        found += warn_of_scores(payload, self.metrics["roc_auc"].value(payload))
        if thresholds := self.problem.thresholds:
            found.append(
                "Scores above 1 come with no threshold, so a row is "
                f"{describe_thresholds(thresholds)}. That makes precision and recall "
                "about equal. decision.threshold sets yours."
            )
        return found if misleading is None else [misleading, *found]

    @classmethod
    def needs_train_rows(cls, config: Config, user_model: Any) -> bool:
        """Return whether the model is still to be fitted."""
        return (
            config.model.kind != PRETRAINED
            and find_prefit_predictor(config.model, user_model) is None
        )

    def learner(self, table: MaskedTable) -> Learner[ClassificationPredictions]:
        return (PromptingLearner if self.is_prompted else ClassificationLearner)(
            self, self.problem, table
        )

    def monitoring_adapter(self) -> ClassificationMonitoring:
        """Return the adapter for this task's classes and prevalence."""
        return ClassificationMonitoring(self, self.classes, self.config.metrics.prevalence)

    def predict_raw(self, system: System, cells: pd.DataFrame) -> pd.DataFrame:
        """Predict raw rows, and give scores for this task's classes, not the model's."""
        assert isinstance(system.head, ClassHead)
        return align_scores(system.predict(cells), system.head, self.classes)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[ClassificationPredictions]:
        """Read a system's labels, scores or both. Scores alone are cut by the default rule."""
        decisions = None
        if system.prediction is not None:
            decisions = read_decisions(external, system.prediction, self.classes, positions)
        if not (columns := find_score_columns(system, self.classes, self.reject)):
            assert decisions is not None
            return lambda rows: ClassificationPredictions(
                self.classes, self.problem.true_codes(rows), decisions, positive=self.positive
            )
        scores, kind = read_scores(external, columns, positions)
        if decisions is None:
            self._check_scale(columns[0], kind)
            self._check_rejection(len(columns), kind)
        threshold = self.problem.thresholds.get(system.name)
        rule = self._untuned_rule(kind) if threshold is None else Rule({1: threshold})
        head = ClassHead(self.classes, kind, rule=rule)

        def join_truth(rows: pd.DataFrame) -> ClassificationPredictions:
            payload = apply_head(head, scores, self.problem.true_codes(rows))
            return payload if decisions is None else replace(payload, prediction=decisions)

        return join_truth

    def _check_scale(self, column: str, kind: ScoreKind) -> None:
        """Raise if the stated threshold or costs cannot be applied to scores of this kind."""
        threshold = self.config.decision.threshold
        if kind == "probabilities":
            objective.require_probability(threshold, f"{column!r} holds probabilities")
            return
        if self.costs is not None and threshold is None and not self.problem.has_validation:
            cut = "set decision.threshold on their scale, " if self.positive else ""
            raise InputError(
                f"Costs need probabilities to decide by, but the scores in {column!r} are not all "
                f"between 0 and 1. Give probabilities (0.732 or 73.2%), {cut}or mark validation "
                "rows in data.partition, on which the scores are calibrated."
            )

    def _check_rejection(self, columns: int, kind: ScoreKind) -> None:
        """Raise if scores from elsewhere could never be rejected, or always would be."""
        if (rejection := RejectionPolicy.for_task(self, self.classes)) is None:
            return
        if kind == "probabilities":
            rejection.require_probability()
        if (
            columns < len(self.classes)
            and rejection.fixed is None
            and not self.problem.has_validation
        ):
            raise InputError(
                "decision.reject_label needs a cut-off. Set decision.reject_below, or mark "
                "validation rows in data.partition, on which it is chosen."
            )

    def restore(self, stored: pd.DataFrame) -> ClassificationPredictions:
        names = ["score"] if self.positive else [f"score_{label}" for label in self.classes]
        scores, kind = None, "labels"
        if names[0] in stored and stored[names[0]].notna().all():
            scores = stored[names].to_numpy(dtype=np.float64)
            in_range = scores.min() >= 0 and scores.max() <= 1
            scores = with_both_classes(scores, kind := "probabilities" if in_range else "margins")
        target, prediction = (
            self.problem.encode(stored[n].to_numpy()) for n in ("target", "prediction")
        )
        payload = ClassificationPredictions(
            self.classes, target, prediction, scores, kind == "probabilities", self.positive
        )
        if "failure" not in stored:
            return payload
        causes = stored["failure"].mask(stored["failure"] == "")  # as a served model writes none
        return payload.with_failures(read_failures(causes.to_frame()))

    def fit_postprocessor(
        self,
        system: SystemColumns,
        payloads: Sequence[ClassificationPredictions],
        rows: Rows,
        components: Ints,
    ) -> list[PostprocessedSystem[ClassificationPredictions]]:
        """Fit a calibration and a decision rule, unless the system gives its own labels."""
        scores = [payload.scores for payload in payloads if payload.scores is not None]
        if system.prediction is not None or not scores:
            return []
        kind: ScoreKind = "probabilities" if all(p.probabilistic for p in payloads) else "margins"
        names = find_score_columns(system, self.classes, self.reject)
        if len(names) == 1:
            scores = [with_both_classes(each[:, 1], kind) for each in scores]
        held = [HeldOutScores(rows, components, each) for each in scores]
        columns = tuple(Column(name, "number", percent=True) for name in names)
        return [
            PostprocessedSystem(System(columns, ScoreColumns(names, kind), each.head), each)
            for each in PostprocessorFitter.for_task(self, self.problem).fit(kind, held)
        ]

    def check_score_kind(self, system: System, external: PredictionTable, positions: Ints) -> None:
        """Raise InputError if scores that were probabilities on validation leave 0 to 1."""
        assert isinstance(system.head, ClassHead)
        for column in system.columns if system.head.kind == "probabilities" else ():
            scores = external.numbers(column.name, positions)
            fault = f"{column.name!r} is outside 0 to 1, unlike on the validation rows"
            external.require(in_unit_range(scores), positions, fault)

    def apply_postprocessor(
        self, system: System, payload: ClassificationPredictions
    ) -> ClassificationPredictions:
        assert isinstance(system.head, ClassHead) and payload.scores is not None
        scores = payload.scores
        if self.positive is not None and len(system.columns) == 1:
            scores = with_both_classes(scores[:, 1], system.head.kind)
        return apply_head(system.head, scores, payload.target)

    def describe_default_rule(self) -> str | None:
        """Describe the rule without validation rows, and refuse the settings that need some."""
        refuse_request_keys(self.config)
        if (
            self.config.decision.constrained
            or self.config.decision.metric
            or self.config.decision.review
            or self.config.decision.max_rejected is not None
            or self.config.calibration.method not in ("auto", "none")
        ):
            raise InputError(
                "Calibration, and a threshold or review band from a goal, are fitted on validation "
                "scores. Give data.partition and data.score alone, or a fixed decision.threshold."
            )
        if self.config.data.prediction:
            return "as given in data.prediction"
        if self.positive is None:
            best = (
                "the likeliest class" if self.costs is None else "the class of least expected cost"
            )
            if self.reject is None or (cut := self.config.decision.reject_below) is None:
                return best
            label = self.classes[self.reject]
            return f"{label!r} if no other class has a score of {cut:.3g}, otherwise {best}"
        threshold = self._untuned_rule("probabilities").thresholds[1]
        stated = self.config.decision.threshold is not None
        usual = f"positive from a score of {threshold:.3g}" + (
            "" if stated else ", or from 0 if scores are no probabilities"
        )
        if not (found := self.problem.thresholds):
            return usual
        rest = "" if len(found) == len(self.config.data.score) else f"; otherwise {usual}"
        return describe_thresholds(found) + rest

    def _untuned_rule(self, kind: ScoreKind) -> Rule:
        """Return the rule for scores that come with no validation rows to choose one on."""
        fixed = objective.read_values_by_class(
            self.config.decision.threshold, self.classes, "decision.threshold"
        )
        costs = self.costs if kind == "probabilities" else None
        if self.positive is None or fixed:
            return Rule(fixed, costs, None, self.reject, self.config.decision.reject_below)
        if costs is None:
            return Rule({1: 0.5 if kind == "probabilities" else 0.0})
        false_alarm_cost, miss_cost = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
        if false_alarm_cost + miss_cost <= 0:
            raise InputError(
                "Under costs.matrix, errors cost no more than right answers. Check it."
            )
        return Rule({1: float(false_alarm_cost / (false_alarm_cost + miss_cost))})
