"""Fit a classifier's calibration and decision rule on held-out rows.

The head that is frozen sees all held rows. The predictions that are reported for those rows are
cross-fitted: each comes from a head that was fitted on the other four fifths.
All seeds share one decision rule. Each has its own calibrator, except for a binary isotonic curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from testonce.config.evaluation import DecisionSettings
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.outputs import Sample
from testonce.core.section import Highlight, ResultTable, Section
from testonce.metrics.base import Metric, row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.row_columns import attach_columns
from testonce.runtime.decisions import ClassHead, ScoreKind, with_reject_class
from testonce.stats.estimates import estimate
from testonce.tasks.base import Task
from testonce.tasks.classification.analyses.decisions import (
    is_nearly_constant,
    suggest_constant_remedy,
    warn_if_constant,
)
from testonce.tasks.classification.heads import HeadFitter, apply_head, describe_rule
from testonce.tasks.classification.objective import (
    build_cost_matrix,
    build_decision_policy,
    choose_decision_metric,
    require_probability,
)
from testonce.tasks.classification.problem import ClassificationProblem
from testonce.tasks.classification.rejection import RejectionPolicy
from testonce.tasks.classification.thresholds import MIN_ROWS, MIN_ROWS_PER_CLASS, DecisionPolicy
from testonce.training.calibrators import (
    CalibrationMethod,
)
from testonce.training.learner import FittedHead, HeldOutScores

_CALIBRATION_METRICS = ("log_loss", "brier", "ece")


@dataclass(frozen=True)
class PostprocessorFitter:
    """The choice of a calibration and a decision rule under a task's settings, and its report."""

    task: Task[ClassificationPredictions]
    problem: ClassificationProblem
    policy: DecisionPolicy
    rejection: RejectionPolicy | None = None

    @classmethod
    def for_task(
        cls, task: Task[ClassificationPredictions], problem: ClassificationProblem
    ) -> Self:
        """Derive the decision policy from a task's costs, constraints and primary metric."""
        config = task.config
        rejection = RejectionPolicy.for_task(task, problem.classes)
        policy = build_decision_policy(
            # With a reject class, decision.metric chooses its cut-off.
            config.decision.model_copy(update={"metric": None} if rejection else {}),
            problem.classes,
            build_cost_matrix(config, problem.classes),
            task.metrics[task.primary.name],
            task.directed_metric,
            choose_decision_metric(problem.class_shares(config.metrics.prevalence)),
        )
        return cls(task, problem, policy, rejection)

    @property
    def primary(self) -> Metric[ClassificationPredictions]:
        """The task's primary metric."""
        return self.task.metrics[self.task.primary.name]

    def fit(
        self, kind: ScoreKind, held: Sequence[HeldOutScores]
    ) -> list[FittedHead[ClassificationPredictions]]:
        """Calibrate each seed, by the method that suits the first, and give them one rule."""
        fitter = self._head_fitter(kind, held)
        stated = self._stated_method(fitter)
        if fitter.kind == "labels":
            method: CalibrationMethod = "none"
        else:
            method = fitter.choose_method() if stated == "auto" else stated
        if fitter.kind == "margins" and method == "none" and self.policy.costs is not None:
            raise InputError("A cost matrix needs probabilities. Set calibration.method=auto.")
        policy = self._policy(fitter, method)
        heads, meets_constraints = fitter.fit(method, policy)
        if policy.fallback is not None and _head_predicts_one_class(fitter, heads[0]):
            other = self._policy(fitter, method, fall_back=True)
            other_heads, _ = fitter.fit(method, other)
            if not _head_predicts_one_class(fitter, other_heads[0]):
                policy, heads = other, other_heads
        payloads = fitter.cross_fit(method, policy)
        rejection = self.rejection and self.rejection.for_counts(fitter.class_counts)
        scores = heads[0].scores(fitter.response)
        decision, rule = describe_rule(heads[0], policy, rejection, scores), heads[0].rule
        section = partial(
            self._section, fitter, heads[0], payloads[0], method, decision, meets_constraints
        )
        return [
            FittedHead(
                head,
                payload,
                calibration=method,
                decision=decision,
                threshold=rule.thresholds.get(1) if len(head.classes) == 2 else None,
                review_below=rule.review_below,
                reject_below=rule.reject_below,
                section=section,
            )
            for head, payload in zip(heads, payloads, strict=True)
        ]

    def quick_payload(self, kind: ScoreKind, held: HeldOutScores) -> ClassificationPredictions:
        """Cross-fit only as much of a head as the primary metric needs."""
        fitter = self._head_fitter(kind, [held])
        stated = self._stated_method(fitter)
        method: CalibrationMethod = "none" if stated == "auto" else stated
        if stated == "auto" and fitter.kind == "margins":
            method = "sigmoid" if len(fitter.classes) == 2 else "temperature"
        if self.primary.needs == {"scores"} and len(fitter.classes) == 2:
            method = "none"  # every method keeps the order of the rows
        needs_rule = "decisions" in self.primary.needs
        policy = self._policy(fitter, method) if needs_rule else DecisionPolicy("")
        return fitter.cross_fit(method, policy)[0]

    def _head_fitter(self, kind: ScoreKind, held: Sequence[HeldOutScores]) -> HeadFitter:
        first, classes = held[0], self.problem.classes
        reject = None if self.rejection is None else self.rejection.code
        response, *others = (
            with_reject_class(h.response, reject, len(classes), kind) for h in held
        )
        target, truth = self.problem.encode(first.rows.target), None
        if (metric := (self.rejection or self.policy).metric) is not None:
            truth = ClassificationPredictions(
                classes, target, target, positive=1 if reject is None else None
            )
            truth = attach_columns(truth, [metric], first.rows.frame)
        return HeadFitter(
            classes,
            kind,
            response,
            target,
            row_weights(len(first.rows), self.task.sampling(first.rows).weights),
            first.components,
            other_seeds=others,
            rows=first.rows.positions,
            truth=truth,
            rejection=self.rejection,
        )

    def _stated_method(self, fitter: HeadFitter) -> CalibrationMethod | Literal["auto"]:
        """Return `calibration.method`, or "none" where the threshold is on the margins' scale."""
        stated, threshold = self.task.config.calibration.method, self.task.config.decision.threshold
        on_own_scale = isinstance(threshold, float) and not 0 < threshold < 1
        return "none" if stated == "auto" and fitter.kind == "margins" and on_own_scale else stated

    def _policy(
        self, fitter: HeadFitter, method: CalibrationMethod, *, fall_back: bool = False
    ) -> DecisionPolicy:
        """Return the policy, with the threshold that the costs imply where rows are too few."""
        policy, few = self.policy, _describe_too_few_rows(fitter)
        if probabilistic := fitter.kind == "probabilities" or method != "none":
            if self.rejection is not None:
                self.rejection.require_probability()
            require_probability(
                self.task.config.decision.threshold, "it is applied to probabilities"
            )
        if policy.metric is None or policy.constrained:
            return policy
        source, semicolon, review = policy.description.partition(";")
        reasons = []
        if fall_back and policy.fallback is not None:
            reasons.append(f"{policy.metric.name} would give nearly every row one answer")
            source = source.replace(policy.metric.name, policy.fallback.name)
            policy = replace(policy, metric=policy.fallback)
        if few is not None:
            reasons.insert(0, f"{few} are too few to tune it")
            shares = np.bincount(fitter.target, fitter.weights, 2) / fitter.weights.sum()
            source = _describe_untuned_threshold(policy, probabilistic=probabilistic)
            policy = policy.untuned(shares, fitter.truth, probabilistic=probabilistic)
        since = f", since {' and '.join(reasons)}" if reasons else ""
        return replace(policy, description=f"{source}{since}{semicolon}{review}")

    def _section(
        self,
        fitter: HeadFitter,
        head: ClassHead,
        after: ClassificationPredictions,
        method: CalibrationMethod,
        decision: str,
        meets_constraints: bool,
        sample: Sample,
    ) -> Section:
        """Build the section on the rule, and on the scores before and after calibration."""
        text = [
            f"Decision rule: {decision}.",
            "Validation scores are cross-fitted: no row is judged by a calibration or threshold "
            "that was fitted on it.",
        ]
        if fitter.other_seeds and head.rule.thresholds:
            text.append("All seeds share this rule.")
        tables = []
        if method != "none":
            before = apply_head(
                ClassHead(fitter.classes, fitter.kind), fitter.response, fitter.target
            )
            metrics = {name: self.task.metrics[name] for name in _CALIBRATION_METRICS}
            sides = [
                estimate(metrics, [p], sample, self.task.config.metrics) for p in (before, after)
            ]
            tables.append(
                ResultTable(
                    name="calibration",
                    title=f"Before and after {method} calibration, first seed, on validation",
                    columns=["Metric", "Before", "After"],
                    rows=[[m.title, *(side[n] for side in sides)] for n, m in metrics.items()],
                )
            )
        elif self._stated_method(fitter) == "auto" and fitter.kind != "labels":
            text.append("No calibration clearly lowered the log loss, so none is applied.")
        warnings = []
        if not meets_constraints:
            warnings.append("No threshold meets the decision constraints; the nearest was taken.")
        if self.policy.constrained and (few := _describe_too_few_rows(fitter)):
            warnings.append(
                f"The threshold for the decision constraints rests on {few}, so new rows may "
                "miss them by far."
            )
        stated = self.task.config.decision.model_copy(update={"reject_label": None})
        if fitter.kind == "labels" and stated != DecisionSettings():
            warnings.append("This model gives labels only, so the decision keys have no effect.")
        # The cross-fitted rules can give both answers where the frozen one does not.
        frozen = apply_head(head, fitter.response, fitter.target)
        remedy = suggest_constant_remedy(frozen, self.task.config.decision, self.task.metrics)
        return Section(
            title="Calibration and decision rule",
            text=text,
            tables=tables,
            highlights=[
                *warn_if_constant(
                    frozen, sample.weights, self.task.config.decision, "validation rows", remedy
                ),
                *(Highlight(text=warning) for warning in warnings),
            ],
        )


def _head_predicts_one_class(fitter: HeadFitter, head: ClassHead) -> bool:
    return is_nearly_constant(apply_head(head, fitter.response, fitter.target), fitter.weights)


def _describe_untuned_threshold(policy: DecisionPolicy, *, probabilistic: bool) -> str:
    assert policy.metric is not None
    if not probabilistic:
        return "the model's own boundary"
    if policy.metric.name == "expected_cost":
        return "implied by the costs"
    return f"implied by the costs that {policy.metric.name} gives errors"


def _describe_too_few_rows(fitter: HeadFitter) -> str | None:
    """Describe the rows, if they are too few to tune a binary threshold on."""
    if len(fitter.classes) != 2 or fitter.kind == "labels":
        return None
    counts = fitter.class_counts
    if counts.sum() < MIN_ROWS:
        return format_count(int(counts.sum()), "validation row")
    if counts.min() < MIN_ROWS_PER_CLASS:
        rows = format_count(int(counts.min()), "validation row")
        return f"{rows} of {fitter.classes[counts.argmin()]!r}"
    return None
