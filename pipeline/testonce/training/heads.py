"""Fitting calibration and the decision rule on held-out rows, without flattering their score.

The head that is frozen sees all held rows. The predictions that are reported for those rows are
cross-fitted: each comes from a head that was fitted on the other four fifths.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from testonce.core.arrays import Bools, Floats, Ints
from testonce.core.outputs import stack
from testonce.metrics.classified import Classified
from testonce.runtime.decisions import ClassHead, ScoreKind
from testonce.training.calibration import Method, candidates, fit_calibrator
from testonce.training.thresholds import Policy

_PARTS = 5
_CLEAR_GAIN = 2.0  # standard errors


def classify(head: ClassHead, response: Floats, target: Ints) -> Classified:
    scores = head.scores(response)
    return Classified(
        classes=head.classes,
        target=target,
        prediction=head.rule.decide(scores),
        scores=None if head.kind == "labels" else scores,
        probabilistic=head.kind == "probabilities" or head.calibrator is not None,
        positive=1 if len(head.classes) == 2 else None,
        referred=head.rule.refer(scores),
    )


@dataclass(frozen=True)
class HeadFitter:
    classes: tuple[str, ...]
    kind: ScoreKind
    response: Floats
    target: Ints
    weights: Floats
    clusters: Ints

    def choose_method(self) -> Method:
        """The simplest calibration that no other clearly beats in cross-fitted log loss."""
        best, *others = candidates(self.response, self.kind == "margins")
        losses = cache(self._log_losses)
        for method in others:
            gain = self.weights * (losses(best) - losses(method))
            by_cluster = np.bincount(self._cluster_codes, gain)
            if by_cluster.mean() > _CLEAR_GAIN * by_cluster.std() / np.sqrt(len(by_cluster)):
                best = method
        return best

    def fit(
        self, method: Method, policy: Policy, rows: Bools | None = None
    ) -> tuple[ClassHead, bool]:
        """The head, and whether it meets the policy's constraints."""
        head = ClassHead(self.classes, self.kind)
        if self.kind == "labels":
            return head, True
        chosen = slice(None) if rows is None else rows
        response, target, weights = self.response[chosen], self.target[chosen], self.weights[chosen]
        calibrator = fit_calibrator(method, response, target, weights, self.kind == "margins")
        head = replace(head, calibrator=calibrator)
        rule, met = policy.fit(head.scores(response), target, weights)
        return replace(head, rule=rule), met

    def cross_fit(self, method: Method, policy: Policy) -> Classified:
        pieces, positions = [], []
        for held in self._parts():
            head, _ = self.fit(method, policy, None if held.all() else ~held)
            pieces.append(classify(head, self.response[held], self.target[held]))
            positions.append(np.flatnonzero(held))
        return stack(pieces).take(np.argsort(np.concatenate(positions)))

    def _log_losses(self, method: Method) -> Floats:
        scores = self.cross_fit(method, Policy("")).scores
        assert scores is not None
        return np.asarray(-np.log(np.maximum(scores[np.arange(len(scores)), self.target], 1e-15)))

    @cached_property
    def _cluster_codes(self) -> Ints:
        return np.unique(self.clusters, return_inverse=True)[1]

    def _parts(self) -> Iterator[Bools]:
        """Deal whole clusters out in turn, class by class."""
        first = np.unique(self.clusters, return_index=True)[1]
        turn = np.empty(len(first), dtype=np.intp)
        turn[np.lexsort((first, self.target[first]))] = np.arange(len(first)) % _PARTS
        part = turn[self._cluster_codes]
        return (part == number for number in np.unique(part))
