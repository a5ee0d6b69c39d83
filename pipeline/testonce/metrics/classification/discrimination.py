"""Declare the metrics of how scores order rows and classes, whatever the threshold.

In the metrics of the top of a ranking, a tie across the cut shares the places that are left, so
that no order of rows or classes is favoured.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from testonce.core.types import Bools, Floats, Ints
from testonce.metrics.base import About, Logit, Metric, RowTest, Wilson, apply_formula
from testonce.metrics.classification.predictions import (
    ClassificationPredictions,
    describe_undefined_classes,
    is_constant,
    mean_of_defined,
    require_scores,
    trials_of_mean,
)
from testonce.metrics.tallies import Draws, Sums, mean, tally_of_mean, total_weight


@dataclass(frozen=True)
class _SortedScores:
    """Rows by falling score, down to the last positive: those below it change no total.

    Arrays have the shape (ranks,).
    """

    order: Ints
    is_positive: Bools
    ends_step: Bools

    @classmethod
    def of(cls, scores: Floats, is_positive: Bools) -> Self:
        """Sort the rows by `scores`. Both arguments have the shape (rows,)."""
        rows = np.flatnonzero(scores >= scores[is_positive].min(initial=np.inf))
        order = rows[np.argsort(-scores[rows], kind="stable")]
        ranked, hits = scores[order], is_positive[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True)[: len(order)])
        has_hit = np.diff(np.cumsum(hits)[ends], prepend=0) > 0
        # Ties of negatives alone merge into one step.
        ends_step = np.zeros(len(order), dtype=bool)
        ends_step[ends] = has_hit | np.roll(has_hit, -1)
        return cls(order, hits, ends_step)


@dataclass(frozen=True)
class _RankingTally:
    """A tally whose totals have the shape (4, classes, resamples).

    They unpack as `misordered, precisions, positives, negatives`.
    """

    class_sizes: Sums
    by_class: dict[int, _SortedScores]
    left_out: int | None = None
    """A class that counts as having no positives, so that a mean over the classes leaves it out."""

    def totals(self, draws: Draws) -> Floats:
        """Return the totals, shape (4, classes, resamples)."""
        from testonce.metrics.kernels import scan_ranking

        sizes = self.class_sizes.totals(draws)
        totals = np.zeros((len(self.by_class), 4, draws.size))
        for total, ranking in zip(totals, self.by_class.values(), strict=True):
            steps = ranking.order, ranking.is_positive, ranking.ends_step
            scan_ranking(draws.weights, draws.units, draws.counts, *steps, total)
        totals[:, 2] = sizes[list(self.by_class)]
        totals[:, 3] = sizes.sum(axis=0) - totals[:, 2]
        if self.left_out is not None:
            totals[list(self.by_class).index(self.left_out), :3] = 0
        return totals.swapaxes(0, 1)


def tally_rankings(payload: ClassificationPredictions, weights: Floats) -> _RankingTally:
    """Sort the rows once for each ranked class. `weights`, shape (rows,), plays no part."""
    scores, size = require_scores(payload), len(payload.classes)
    ranked = range(size) if payload.positive is None else [payload.positive]
    return _RankingTally(
        Sums(payload.target[:, None], np.ones(1), (size,)),
        {index: _SortedScores.of(scores[:, index], payload.target == index) for index in ranked},
    )


def without_class(
    metric: Metric[ClassificationPredictions], code: int
) -> Metric[ClassificationPredictions]:
    """Leave a class out of a macro average of rankings. Its rows stay negatives of the others."""
    return replace(
        metric,
        tally=lambda payload, weights: replace(tally_rankings(payload, weights), left_out=code),
    )


def roc_auc_by_class(totals: Floats) -> Floats:
    """Compute ROC-AUC from a `_RankingTally`'s totals, shape (classes, resamples)."""
    misordered, _, positives, negatives = totals
    return np.asarray(1 - misordered / (positives * negatives))


def average_precision_by_class(totals: Floats) -> Floats:
    """Compute average precision from a `_RankingTally`'s totals, shape (classes, resamples)."""
    _, precisions, positives, _ = totals
    return np.asarray(precisions / positives)


def _share_below(scores: Floats, others: Floats) -> Floats:
    """Return the share of `others`, shape (others,), below each of `scores`, shape (scores,)."""
    others = np.sort(others)
    below = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return below / (2 * len(others))


def _placements(payload: ClassificationPredictions) -> list[Floats]:
    """Return DeLong's placements, of shape (positives,) and (negatives,).

    Each is the share of the other class against which that row is ordered rightly.
    """
    scores = require_scores(payload)[:, payload.positive]
    is_positive = payload.target == payload.positive
    positives, negatives = scores[is_positive], scores[~is_positive]
    return [_share_below(positives, negatives), 1 - _share_below(negatives, positives)]


def discrimination_metrics(binary: bool) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare ROC-AUC and average precision. With many classes, they are macro averages.

    ROC-AUC is the rank statistic of Hanley and McNeil (1982). Average precision is not
    interpolated, as in Manning, Raghavan and Schütze (2008).
    """
    average = "" if binary else " (macro)"
    yield Metric(
        name="roc_auc",
        title=f"ROC-AUC{average}",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=tally_rankings,
        formula=lambda totals: mean_of_defined(roc_auc_by_class(totals)),
        undefined="the rows have only one class",
        remark=lambda totals: describe_undefined_classes(apply_formula(roc_auc_by_class, totals)),
        interval=Logit(lambda totals: trials_of_mean(np.minimum(totals[2], totals[3]))),
        is_exact=is_constant,
        row_test=RowTest("DeLong", _placements) if binary else None,
        about=About(
            "The chance that a positive scores above a negative; a tie counts half. With many "
            "classes, the plain mean of each class against the rest.",
            "To compare rankings before a threshold is chosen, or across prevalences.",
            "Where positives are rare, it can be high while most of the top rows are negative.",
        ),
    )
    yield Metric(
        name="average_precision",
        title=f"Average precision{average}",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=tally_rankings,
        formula=lambda totals: mean_of_defined(average_precision_by_class(totals)),
        undefined="no row is truly positive",
        remark=lambda totals: describe_undefined_classes(
            apply_formula(average_precision_by_class, totals)
        ),
        interval=Logit(lambda totals: trials_of_mean(totals[2])),
        about=About(
            "The mean, over the positives, of the precision at each one's score, without "
            "interpolation. With many classes, the plain mean of each class against the rest.",
            "Positives are rare, and the top of the ranking is what gets used.",
            "Chance level is the prevalence, so values from different data do not compare.",
        ),
    )


def top_k_accuracy(k: int) -> Metric[ClassificationPredictions]:
    """Declare the share of rows whose true class is among the `k` with the highest scores."""

    def tally(payload: ClassificationPredictions, weights: Floats) -> Sums:
        scores = require_scores(payload)
        true_scores = np.take_along_axis(scores, payload.target[:, None], axis=1)
        places_left = k - (scores > true_scores).sum(axis=1)
        return tally_of_mean(np.clip(places_left / (scores == true_scores).sum(axis=1), 0, 1))

    return Metric(
        name="top_k_accuracy",
        title=f"Top-{k} accuracy",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=tally,
        formula=mean,
        interval=Wilson(total_weight, binomial=True),
        about=About(
            "The share of rows whose true class is among the `metrics.top_k` best scored. Tied "
            "classes share the places left, where scikit-learn favours the later label.",
            "A person picks from several suggestions.",
            "With few classes it is high for any model.",
        ),
    )


def _tally_top(share: float, payload: ClassificationPredictions, weights: Floats) -> Sums:
    """Tally all rows, the positives and the positives in the top share, shape (3, resamples)."""
    is_positive = payload.target == payload.positive
    _, tie = np.unique(-require_scores(payload)[:, payload.positive], return_inverse=True)
    sizes = np.bincount(tie, weights) / weights.sum()
    starts = np.cumsum(sizes) - sizes

    def part_above(cut: float) -> Floats:
        parts = np.divide(cut - starts, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        return np.asarray(np.clip(parts, 0, 1)[tie])

    inside = part_above(share)
    # A resample moves the cut, and gains or loses rows like those near it. This first-order term
    # stands in for sorting again. It sums to zero on the rows as they are.
    near = weights * (part_above(1.5 * share) - part_above(0.5 * share))
    hits = inside * is_positive + (share - inside) * np.average(is_positive, weights=near)
    return Sums.of_columns(np.column_stack([np.ones(len(hits)), is_positive, hits]))


def top_share_metrics(share: float) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare the precision and the lift among this share of the rows with the highest scores.

    The first-order term that stands in for sorting each resample again is testonce's own.
    """
    tally = partial(_tally_top, share)
    top = f"the top {100 * share:g}%"
    yield Metric(
        name="precision_in_top",
        title=f"Precision in {top}",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=tally,
        formula=lambda totals: totals[2] / (share * totals[0]),
        interval=Wilson(lambda totals: share * totals[0]),
        about=About(
            "The share of positives among the best-scored `metrics.top_share` of the rows. Rows "
            "at the cut count in part.",
            "There is capacity to act on a fixed share of cases.",
            "It cannot reach 1 where positives are rarer than that share.",
        ),
    )
    yield Metric(
        name="lift_in_top",
        title=f"Lift in {top}",
        higher_is_better=True,
        bounds=(0.0, 1 / share),
        needs=frozenset({"scores"}),
        tally=tally,
        formula=lambda totals: totals[2] / (share * totals[1]),
        undefined="no row is truly positive",
        interval=Wilson(lambda totals: totals[1]),
        is_exact=is_constant,
        about=About(
            "`precision_in_top` over the prevalence; 1 is chance, and 1 / `metrics.top_share` "
            "the most.",
            "To say how much better targeting is than picking at random.",
            "It cannot pass 1 / prevalence, so values from different data do not compare.",
        ),
    )
