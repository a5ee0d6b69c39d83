"""Choosing a decision rule from held-out scores."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import isotonic_regression

from testonce.core.arrays import Bools, Floats, Ints
from testonce.metrics.classified import Classified
from testonce.metrics.metric import Metric
from testonce.runtime.decisions import Rule

_SLACK = 1e-12


@dataclass(frozen=True)
class Policy:
    """What a decision rule is to achieve. Classes are given by position."""

    description: str
    metric: Metric[Classified] | None = None
    """What a binary threshold optimises."""
    costs: Floats | None = None
    fixed: dict[int, float] = field(default_factory=dict)
    min_recall: dict[int, float] = field(default_factory=dict)
    min_precision: float | None = None
    max_flagged: float | None = None
    review: float | None = None

    def fit(self, scores: Floats, target: Ints, weights: Floats) -> tuple[Rule, bool]:
        """The rule, and whether it meets the constraints on these rows."""
        if scores.shape[1] > 2:
            reaching = {
                code: _reaching(scores[target == code, code], weights[target == code], recall)
                for code, recall in self.min_recall.items()
            }
            rule = Rule(self.fixed | reaching, self.costs)
            hit = rule.decide(scores) == target
            met = all(
                weights @ (hit & (target == code)) >= recall * weights[target == code].sum() - 1e-9
                for code, recall in self.min_recall.items()
            )
        elif self.fixed or self.metric is None:
            rule, met = Rule(self.fixed), True
        else:
            threshold, met = self._best_threshold(self.metric, scores[:, 1], target == 1, weights)
            rule = Rule({1: threshold})
        if self.review is not None:
            cut = np.quantile(
                rule.confidence(scores), self.review, weights=weights, method="inverted_cdf"
            )
            rule = replace(rule, review_below=float(cut))
        return rule, met

    def _best_threshold(
        self, metric: Metric[Classified], scores: Floats, positive: Bools, weights: Floats
    ) -> tuple[float, bool]:
        # Cut i flags the i highest distinct scores, so tied rows are decided alike.
        levels, rank = np.unique(-scores, return_inverse=True)
        tp = np.concatenate([[0], np.bincount(rank, weights * positive).cumsum()])
        fp = np.concatenate([[0], np.bincount(rank, weights * ~positive).cumsum()])
        shortfall = self._shortfall(tp, fp)
        cuts = _on_roc_hull(np.flatnonzero(shortfall <= shortfall.min() + _SLACK), tp, fp)

        cells = Classified(("", "+"), np.array([1, 0, 1, 0]), np.array([1, 1, 0, 0]), positive=1)
        sign = 1 if metric.higher_is_better else -1

        def merit(cut: int) -> float:
            value = metric.value(
                cells, np.array([tp[cut], fp[cut], tp[-1] - tp[cut], fp[-1] - fp[cut]])
            )
            return -np.inf if value is None else sign * value

        best = max(cuts.tolist(), key=merit)
        return _between(-levels, best), bool(shortfall[best] <= _SLACK)

    def _shortfall(self, tp: Floats, fp: Floats) -> Floats:
        """By how much each cut misses the constraints."""
        flagged, shortfall = tp + fp, np.zeros(len(tp))
        if self.min_recall and tp[-1]:
            shortfall += np.maximum(self.min_recall[1] - tp / tp[-1], 0)
        if self.min_precision is not None:
            shortfall += np.maximum(self.min_precision - tp / np.maximum(flagged, _SLACK), 0)
        if self.max_flagged is not None:
            shortfall += np.maximum(flagged / flagged[-1] - self.max_flagged, 0)
        return shortfall


def _on_roc_hull(cuts: Ints, tp: Floats, fp: Floats) -> Ints:
    """The cuts on the convex hull, where costs, F-scores, accuracies and MCC have their best."""
    if len(cuts) < 3:
        return cuts
    gained, flagged = np.diff(tp[cuts]), np.diff((tp + fp)[cuts])
    corners: Ints = isotonic_regression(gained / flagged, weights=flagged, increasing=False).blocks
    return cuts[corners]


def _between(descending: Floats, cut: int) -> float:
    """A threshold midway between the last flagged score and the next, to survive rounding."""
    if cut == 0:
        return float(descending[0] + 1e-9 * max(1.0, abs(descending[0])))
    if cut == len(descending):
        return float(min(descending[-1], 0.0))
    middle = (descending[cut - 1] + descending[cut]) / 2
    return float(middle if middle > descending[cut] else descending[cut - 1])


def _reaching(scores: Floats, weights: Floats, recall: float) -> float:
    """The highest threshold that `recall` of a class's own rows reach."""
    if not len(scores):
        return 1.0
    order = np.argsort(-scores, kind="stable")
    reached = weights[order].cumsum() >= recall * weights.sum() - 1e-9
    return float(scores[order][reached.argmax()] * (1 - 1e-9))
