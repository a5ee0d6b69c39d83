"""Choose a decision rule from the held-out scores of all seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from testonce.core.outputs import Sample
from testonce.core.types import Floats, Ints
from testonce.metrics.base import Metric
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.custom import CustomFunction
from testonce.metrics.tallies import Draws, Sums
from testonce.runtime.decisions import Rule
from testonce.stats.resampling import Resampler
from testonce.tasks.classification.custom_thresholds import measure_error_costs, search_best_cut
from testonce.training.calibrators import fit_calibrator

MIN_ROWS = 50
MIN_ROWS_PER_CLASS = 10
"""With fewer rows than either of these, a tuned threshold would follow noise."""

_RESAMPLES = 100
_PLAUSIBLE_QUANTILES = (0.2, 0.8)
"""The quantiles of the resamples' best cuts between which a threshold has to lie."""
_MAX_RESAMPLED_CUTS = 200  # for each class
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class DecisionPolicy:
    """What a decision rule must optimise and satisfy. Classes are given by position."""

    description: str
    metric: Metric[ClassificationPredictions] | None = None
    """The metric that a binary threshold optimises."""
    costs: Floats | None = None
    fixed: dict[int, float] = field(default_factory=dict)
    """The thresholds that are not tuned."""
    min_recall: dict[int, float] = field(default_factory=dict)
    min_precision: float | None = None
    max_flagged: float | None = None
    """The largest share of rows that may be predicted positive."""
    review: float | None = None
    """The share of least confident rows that go to human review."""
    fallback: Metric[ClassificationPredictions] | None = None
    """The metric that replaces a default `metric` that gives nearly every row one class."""

    @property
    def constrained(self) -> bool:
        """Whether recall, precision or the share of flagged rows is constrained."""
        return bool(self.min_recall) or (self.min_precision, self.max_flagged) != (None, None)

    def untuned(
        self, shares: Floats, truth: ClassificationPredictions | None = None, *, probabilistic: bool
    ) -> Self:
        """Return the policy with the binary threshold that the costs of its metric imply.

        They are what one false alarm and one miss take off a perfect score, at these class shares.
        A user's metric is asked on `truth`, the perfect decisions for some rows.
        """
        assert self.metric is not None
        step = 1e-6 * shares.min()
        if isinstance(self.metric.tally, CustomFunction):
            assert truth is not None
            false_alarm_cost, miss_cost = measure_error_costs(self.metric, truth)
        else:
            tp, fp = shares[1] - np.array([0, 0, step]), np.array([0, step, 0])
            perfect, *with_error = _signed_metric(self.metric, tp, fp, shares[1], shares[0])
            false_alarm_cost, miss_cost = perfect - np.array(with_error)
        threshold = (
            float(f"{false_alarm_cost / (false_alarm_cost + miss_cost):.4g}")
            if step and false_alarm_cost + miss_cost > 0
            else 0.5
        )
        return replace(self, fixed={1: threshold if probabilistic else 0.0})

    def fit(
        self,
        scores: Floats,
        target: Ints,
        weights: Floats,
        components: Ints | None = None,
        other_seeds: Sequence[Floats] = (),
        truth: ClassificationPredictions | None = None,
    ) -> tuple[Rule, bool]:
        """Choose one rule for all seeds, and say whether it meets the constraints on these rows.

        `scores` are those of the model to deploy, for which the constraints must hold. A user's
        metric needs `truth`, the perfect decisions for these rows.
        """
        seeds = [scores, *other_seeds]
        if scores.shape[1] > 2:
            recall_thresholds = {
                code: min(
                    _threshold_for_recall(
                        each[target == code, code], weights[target == code], recall
                    )
                    for each in seeds
                )
                for code, recall in self.min_recall.items()
            }
            rule = Rule(self.fixed | recall_thresholds, self.costs)
            hit = rule.decide(scores) == target
            meets_constraints = all(
                weights @ (hit & (target == code)) >= recall * weights[target == code].sum() - 1e-9
                for code, recall in self.min_recall.items()
            )
        elif self.fixed or self.metric is None:
            rule, meets_constraints = Rule(self.fixed), True
        else:
            units = np.arange(len(target)) if components is None else components
            threshold, meets_constraints = self._threshold(
                self.metric, _ThresholdCurve(seeds, target, weights, units), truth
            )
            rule = Rule({1: threshold})
        if self.review is not None:
            cut = np.quantile(
                rule.confidence(scores), self.review, weights=weights, method="inverted_cdf"
            )
            rule = replace(rule, review_below=float(cut))
        return rule, meets_constraints

    def _threshold(
        self,
        metric: Metric[ClassificationPredictions],
        cuts: "_ThresholdCurve",
        truth: ClassificationPredictions | None,
    ) -> tuple[float, bool]:
        tp, fp = cuts.counts(cuts.target)
        own = self._shortfall(*cuts.counts(cuts.target, rows=cuts.first_seed))
        pooled = np.where(own <= own.min() + _TOLERANCE, self._shortfall(tp, fp), np.inf)
        allowed = pooled <= pooled.min() + _TOLERANCE
        if isinstance(metric.tally, CustomFunction):
            assert truth is not None
            best = search_best_cut(
                metric,
                truth,
                cuts.weights[cuts.first_seed],
                cuts.rank.reshape(-1, len(truth)),
                np.flatnonzero(allowed),
            )
        elif not allowed[best := cuts.smoothed_best(metric)]:
            values = _signed_metric(metric, tp[allowed], fp[allowed], tp[-1], fp[-1])
            best = int(np.flatnonzero(allowed)[values.argmax()])
        return cuts.threshold(best), bool(own[best] <= _TOLERANCE)

    def _shortfall(self, tp: Floats, fp: Floats) -> Floats:
        """Return by how much each cut misses the constraints."""
        flagged, shortfall = tp + fp, np.zeros(len(tp))
        if self.min_recall and tp[-1]:
            shortfall += np.maximum(self.min_recall[1] - tp / tp[-1], 0)
        if self.min_precision is not None:
            shortfall += np.maximum(self.min_precision - tp / np.maximum(flagged, _TOLERANCE), 0)
        if self.max_flagged is not None:
            shortfall += np.maximum(flagged / flagged[-1] - self.max_flagged, 0)
        return shortfall


class _ThresholdCurve:
    """The binary scores of all seeds, pooled. Cut i flags the i highest distinct scores."""

    def __init__(self, seeds: list[Floats], target: Ints, weights: Floats, units: Ints) -> None:
        self.scores = np.concatenate(seeds)
        self.target = np.tile(target, len(seeds))
        self.weights = np.tile(weights, len(seeds))
        self.units = np.tile(units, len(seeds))
        self.first_seed = slice(len(target))
        ascending, self.rank = np.unique(-self.scores[:, 1], return_inverse=True)
        self.levels = -ascending

    def counts(self, positive: Floats | Ints, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """Count the true and false positives at each cut, from each row's chance to be positive."""
        tp, fp = (
            np.bincount(self.rank[rows] + 1, (self.weights * share)[rows], len(self.levels) + 1)
            for share in (positive, 1 - positive)
        )
        return tp.cumsum(), fp.cumsum()

    def smoothed_best(self, metric: Metric[ClassificationPredictions]) -> int:
        """Find the best cut of a smoothed curve, among those that the rows make plausible.

        A metric is flat near its best, so noise decides the best cut of the rows themselves. With
        a sigmoid's probabilities in place of the labels it has one clear peak. Where a sigmoid
        fits badly that peak is off, so only the range of the resamples' best cuts is searched.
        """
        are_margins = bool(self.scores.min() < 0)
        sigmoid = fit_calibrator("sigmoid", self.scores, self.target, self.weights, are_margins)
        assert sigmoid is not None
        tp, fp = self.counts(sigmoid(self.scores)[:, 1])
        low, high = np.quantile(
            self._best_in_resamples(metric), _PLAUSIBLE_QUANTILES, method="nearest"
        )
        plausible = slice(low, high + 1)
        return int(
            low + _signed_metric(metric, tp[plausible], fp[plausible], tp[-1], fp[-1]).argmax()
        )

    def _best_in_resamples(self, metric: Metric[ClassificationPredictions]) -> Ints:
        # The best cut lies just after a positive row and just before a negative one.
        ends = [np.sort(self.rank[self.target == code]) + code for code in (0, 1)]
        some = [each[:: len(each) // _MAX_RESAMPLED_CUTS + 1] for each in ends]
        cuts = np.unique(np.concatenate([[0, len(self.levels)], *some, ends[1][-1:]]))
        cells: Ints = self.target * len(cuts) + np.searchsorted(cuts, self.rank, side="right")
        # Numbered as they come, so that the file's order cannot change a resample.
        _, first, codes = np.unique(self.units, return_index=True, return_inverse=True)
        sample = Sample(np.arange(len(cells)), first[codes], weights=self.weights)
        draws = Resampler(sample, _RESAMPLES).bootstrap.draws
        fp, tp = Sums(cells[:, None], np.ones((1, 1)), (2, len(cuts))).totals(draws).cumsum(axis=1)
        best: Ints = cuts[_signed_metric(metric, tp, fp, tp[-1], fp[-1]).argmax(axis=0)]
        return best

    def threshold(self, cut: int) -> float:
        """Return a threshold midway between the last flagged score and the next.

        That survives the rounding of scores.
        """
        levels = self.levels
        if cut == 0:
            return float(levels[0] + 1e-9 * max(1.0, abs(levels[0])))
        if cut == len(levels):
            return float(min(levels[-1], 0.0))
        middle = (levels[cut - 1] + levels[cut]) / 2
        return float(middle if middle > levels[cut] else levels[cut - 1])


def _signed_metric(
    metric: Metric[ClassificationPredictions],
    tp: Floats,
    fp: Floats,
    positives: Floats,
    negatives: Floats,
) -> Floats:
    """Compute the metric of each confusion matrix, signed so that higher is better, or -inf."""
    cells = ClassificationPredictions(
        ("", "+"), np.array([1, 0, 1, 0]), np.array([1, 1, 0, 0]), positive=1
    )
    one_each = Draws(np.ones(4), np.arange(4), np.eye(4, dtype=np.uint8))
    counts = np.stack([tp, fp, positives - tp, negatives - fp]).reshape(4, -1)
    values = metric.values(metric.tally(cells, np.ones(4)).totals(one_each) @ counts)
    signed = values.reshape(tp.shape) * (1 if metric.higher_is_better else -1)
    return np.where(np.isnan(signed), -np.inf, signed)


def _threshold_for_recall(scores: Floats, weights: Floats, recall: float) -> float:
    """Return the highest threshold that `recall` of a class's own rows reach."""
    if not len(scores):
        return 1.0
    order = np.argsort(-scores, kind="stable")
    reached = weights[order].cumsum() >= recall * weights.sum() - 1e-9
    return float(scores[order][reached.argmax()] * (1 - 1e-9))
