"""Fit, cross-fit and apply a classifier's heads: its calibrators and its decision rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from testonce.core.outputs import stack
from testonce.core.types import Bools, Floats, Ints
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.calibrators import Calibrator
from testonce.runtime.decisions import ClassHead, Rule, ScoreKind
from testonce.runtime.language.labels import ReplyHead, list_failures
from testonce.tasks.classification.rejection import RejectionPolicy
from testonce.tasks.classification.thresholds import DecisionPolicy
from testonce.training.calibrators import (
    CalibrationMethod,
    fit_calibrator,
    list_candidate_methods,
)

_CROSS_FIT_FOLDS = 5
_MAX_ROUNDED_SHARE = 0.02  # of the rows on a cut's smaller side
_MIN_GAIN_SE = 2.0  # standard errors by which a more flexible calibration must win


def apply_head(head: ClassHead, response: Floats, target: Ints) -> ClassificationPredictions:
    """Calibrate a model's response, decide by the head's rule, and join the true classes."""
    scores = head.scores(response)
    payload = ClassificationPredictions(
        classes=head.classes,
        target=target,
        prediction=head.rule.decide(scores),
        scores=None if head.kind == "labels" else scores,
        probabilistic=head.kind == "probabilities" or head.calibrator is not None,
        positive=1 if len(head.classes) == 2 else None,
        referred=head.rule.refer(scores),
    )
    return (
        payload.with_failures(list_failures(response)) if isinstance(head, ReplyHead) else payload
    )


@dataclass(frozen=True)
class HeadFitter:
    """The held-out scores of all seeds, with the means to fit and cross-fit heads on them."""

    classes: tuple[str, ...]
    kind: ScoreKind
    response: Floats
    """The response of the model to deploy."""
    target: Ints
    weights: Floats
    components: Ints
    other_seeds: Sequence[Floats] = ()
    rows: Ints | None = None
    """Each row's position, where repeated k-fold lists rows more than once."""
    truth: ClassificationPredictions | None = None
    """The perfect decisions, with the columns that a user's metric reads."""
    rejection: RejectionPolicy | None = None

    @property
    def class_counts(self) -> Ints:
        """The number of distinct rows of each class."""
        once = slice(None) if self.rows is None else np.unique(self.rows, return_index=True)[1]
        return np.bincount(self.target[once], minlength=len(self.classes))

    def choose_method(self) -> CalibrationMethod:
        """Return the simplest calibration that no other clearly beats in cross-fitted log loss."""
        best, *others = list_candidate_methods(self.response, self.kind == "margins")
        losses = cache(self._log_losses)
        for method in others:
            gain = self.weights * (losses(best) - losses(method))
            by_component = np.bincount(self._component_codes, gain)
            if by_component.mean() > _MIN_GAIN_SE * by_component.std() / np.sqrt(len(by_component)):
                best = method
        return best

    def fit(
        self, method: CalibrationMethod, policy: DecisionPolicy, rows: Bools | None = None
    ) -> tuple[list[ClassHead], bool]:
        """Fit each seed's head, and say whether the first meets the policy's constraints."""
        reject = None if self.rejection is None else self.rejection.code
        uncalibrated = ClassHead(self.classes, self.kind, rule=Rule(reject=reject))
        chosen = slice(None) if rows is None else rows
        responses = [each[chosen] for each in (self.response, *self.other_seeds)]
        if self.kind == "labels":
            return [uncalibrated] * len(responses), True
        target, weights = self.target[chosen], self.weights[chosen]
        # A threshold on one seed's steps would fall far from the same rows on another's.
        shares_curve = method == "isotonic" and len(self.classes) == 2
        heads = [
            replace(uncalibrated, calibrator=self._calibrate(method, each, target, weights))
            for each in responses[: 1 if shares_curve else None]
        ]
        heads = heads * len(responses) if shares_curve else heads
        first, *others = (head.scores(each) for head, each in zip(heads, responses, strict=True))
        truth = self.truth if rows is None else self.truth and self.truth.take(np.flatnonzero(rows))
        rule, meets_constraints = policy.fit(
            first, target, weights, self.components[chosen], others, truth
        )
        if self.rejection is not None:
            rejection = self.rejection.for_counts(self.class_counts)
            truth = truth or ClassificationPredictions(self.classes, target, target)
            rule = rejection.fit(rule, first, truth, weights)
        return [replace(head, rule=rule) for head in heads], meets_constraints

    def cross_fit(
        self, method: CalibrationMethod, policy: DecisionPolicy
    ) -> list[ClassificationPredictions]:
        """Predict each part of the rows with heads fitted on the others, for each seed."""
        pieces, positions = [], []
        for held in self._folds():
            heads, _ = self.fit(method, policy, None if held.all() else ~held)
            seeds = zip(heads, (self.response, *self.other_seeds), strict=True)
            pieces.append([apply_head(head, each[held], self.target[held]) for head, each in seeds])
            positions.append(np.flatnonzero(held))
        order = np.argsort(np.concatenate(positions))
        return [stack(parts).take(order) for parts in zip(*pieces, strict=True)]

    def _calibrate(
        self, method: CalibrationMethod, response: Floats, target: Ints, weights: Floats
    ) -> Calibrator | None:
        """Fit a calibrator, without the rows of a reject class that the model never learnt."""
        if self.rejection is not None and not np.ptp(self.response[:, self.rejection.code]):
            code = self.rejection.code
            if (kept := target != code).any():
                response, target, weights = response[kept], target[kept], weights[kept]
                if method == "temperature":  # one number for all classes, which it would distort
                    response, target = np.delete(response, code, axis=1), target - (target > code)
        return fit_calibrator(method, response, target, weights, self.kind == "margins")

    def _log_losses(self, method: CalibrationMethod) -> Floats:
        scores = replace(self, other_seeds=()).cross_fit(method, DecisionPolicy(""))[0].scores
        assert scores is not None
        return np.asarray(-np.log(np.maximum(scores[np.arange(len(scores)), self.target], 1e-15)))

    @cached_property
    def _component_codes(self) -> Ints:
        return np.unique(self.components, return_inverse=True)[1]

    def _folds(self) -> Iterator[Bools]:
        """Yield the rows of each fold. Whole components are assigned in turn, class by class."""
        first = np.unique(self.components, return_index=True)[1]
        fold_of_component = np.empty(len(first), dtype=np.intp)
        fold_of_component[np.lexsort((first, self.target[first]))] = (
            np.arange(len(first)) % _CROSS_FIT_FOLDS
        )
        part = fold_of_component[self._component_codes]
        return (part == number for number in np.unique(part))


def describe_rule(
    head: ClassHead, policy: DecisionPolicy, rejection: RejectionPolicy | None, scores: Floats
) -> str:
    """Put a head's rule into words, with each threshold and cut-off.

    Each has the digits that it needs to divide these calibrated `scores` as the rule does.
    """
    rule, description = head.rule, policy.description
    if head.kind == "labels":
        return "the model's own labels"
    if (cut := rule.review_below) is not None and len(head.classes) == 2 and rule.thresholds:
        low, high = rule.thresholds[1] - cut, rule.thresholds[1] + cut
        if head.kind == "probabilities" or head.calibrator is not None:
            low, high = max(low, 0), min(high, 1)
        ends = (_format_cut(end, scores[:, 1]) for end in (low, high))
        description += f": those with a score between {' and '.join(ends)}"
    elif cut is not None:
        description += (
            f": those whose highest score is below {_format_cut(cut, scores.max(axis=1))}"
        )
    if rejection is not None and rule.reject_below is not None:
        lowest = _format_cut(rule.reject_below, rule.best_in_scope(scores))
        description = (
            f"{head.classes[rejection.code]!r} if no other class has a score of "
            f"{lowest} ({rejection.describe()}), otherwise {description}"
        )
    reached = [
        f"{head.classes[c]!r} from a score of {_format_cut(t, scores[:, c])}"
        for c, t in rule.thresholds.items()
    ]
    if len(head.classes) == 2:
        return f"{reached[0]}, {description}"
    return f"{', '.join(reached)}, otherwise {description}" if reached else description


def _format_cut(cut: float, scores: Floats) -> str:
    """Write a cut with three digits, or more if rounding would move many scores across it.

    Scores crowd together on a step of an isotonic curve, and near 0 and 1.
    """
    above = int((scores >= cut).sum())
    tolerance = max(_MAX_ROUNDED_SHARE * min(above, len(scores) - above), 1)
    written = (f"{cut:.{digits}g}" for digits in range(3, 18))
    return next(text for text in written if abs((scores >= float(text)).sum() - above) <= tolerance)
