"""Choose a binary threshold for a user's metric, by calling it on the decisions of each cut."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from testonce.core.types import Floats, Ints
from testonce.metrics.base import Metric, UndefinedError
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.custom import CustomFunction, check_functions
from testonce.metrics.tallies import Sums

_GRID_POINTS = 16
_MAX_CHANGED_ROWS = 50  # for each class


def search_best_cut(
    metric: Metric[ClassificationPredictions],
    truth: ClassificationPredictions,
    weights: Floats,
    ranks: Ints,
    allowed: Ints,
) -> int:
    """Find the best of the `allowed` cuts, on a grid and then on a finer one around its best.

    Cut i flags the rows whose rank is below i. `ranks` has the shape (seeds, rows), and `truth`
    holds the perfect decisions. The first grid is also spread over the positives, which may be
    rare.
    """
    score = _make_scorer(metric, truth, weights)

    def best_of(places: Ints) -> tuple[Ints, int]:
        grid = np.unique(np.clip(places, 0, len(allowed) - 1))
        values = np.array(
            [sum(score((seed < cut).astype(np.intp)) for seed in ranks) for cut in allowed[grid]]
        )
        if not np.isfinite(values).any():
            check_functions([metric], truth, weights)
        tied = np.flatnonzero(values == values.max())
        return grid, int(tied[len(tied) // 2])

    places = _spread(0, len(allowed) - 1)
    if len(positives := np.searchsorted(allowed, np.sort(ranks[:, truth.target == 1], None) + 1)):
        places = np.append(places, positives[_spread(0, len(positives) - 1)])
    grid, best = best_of(places)
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    grid, best = best_of(np.append(_spread(low, high), grid[best]))
    return int(allowed[grid[best]])


def measure_error_costs(
    metric: Metric[ClassificationPredictions], truth: ClassificationPredictions
) -> list[float]:
    """Return what one false alarm and one miss take off a perfect score, on average."""
    score, rows = _make_scorer(metric, truth, np.ones(len(truth))), np.arange(len(truth))
    perfect, costs = score(truth.target), []
    for code in (0, 1):
        changed = np.flatnonzero(truth.target == code)[:_MAX_CHANGED_ROWS]
        losses = [perfect - score(truth.target ^ (rows == row)) for row in changed]
        finite = [loss for loss in losses if np.isfinite(loss)]
        costs.append(max(float(np.mean(finite)), 0.0) if finite else np.nan)
    return costs


def _spread(low: int, high: int) -> Ints:
    return np.linspace(low, high, _GRID_POINTS).round().astype(np.intp)


def _make_scorer(
    metric: Metric[ClassificationPredictions], truth: ClassificationPredictions, weights: Floats
) -> Callable[[Ints], float]:
    """Return the metric as a function of decisions, signed so that higher is better, or -inf."""
    function, sign = metric.tally, 1 if metric.higher_is_better else -1
    assert isinstance(function, CustomFunction)
    if np.ptp(weights):
        # A function that takes no weights is called row by row, so that is done only once.
        with suppress(UndefinedError):
            sides = [replace(truth, prediction=np.full(len(truth), code)) for code in (0, 1)]
            no, yes = (function(side, weights) for side in sides)
            if isinstance(no, Sums) and isinstance(yes, Sums):
                by_decision = no.amounts[:, 1], yes.amounts[:, 1]
                return lambda decisions: sign * float(weights @ np.choose(decisions, by_decision))

    def score(decisions: Ints) -> float:
        value = function.evaluate(replace(truth, prediction=decisions), weights)
        return sign * value if np.isfinite(value) else -np.inf

    return score
