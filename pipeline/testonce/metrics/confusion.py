"""Counts of right and wrong decisions, and what several families of metrics make of them."""

import numpy as np

from testonce.core.arrays import Floats
from testonce.metrics.classified import Classified
from testonce.metrics.tallies import Sums


def confusion_matrix(payload: Classified, weights: Floats | None = None) -> Floats:
    """True classes in rows and predicted ones in columns, both in the order of `classes`."""
    size = len(payload.classes)
    cells = payload.target.astype(np.intp) * size + payload.prediction
    return np.bincount(cells, weights, size * size).reshape(size, size).astype(np.float64)


def tally_decisions(payload: Classified, weights: Floats) -> Sums:
    """Totals that unpack as `tp, fn, fp`, each with a row a class.

    They grow with the number of classes, where the whole matrix would grow with its square.
    """
    size = len(payload.classes)
    wrong = payload.target != payload.prediction
    cells = np.column_stack([payload.target + size * wrong, payload.prediction + np.intp(2 * size)])
    return Sums(cells, np.column_stack([np.ones(len(wrong)), wrong]), (3, size))


def mean_of_defined(values: Floats, weights: Floats | float = 1.0) -> Floats:
    """The mean over classes, leaving out those without a value."""
    weights = np.where(np.isnan(values), 0.0, weights)
    return np.asarray(np.nansum(values * weights, axis=0) / weights.sum(axis=0))


def trials_of_mean(trials: Floats, weights: Floats | float = 1.0) -> Floats:
    """What a mean of one share a class is worth in trials. Its smallest classes dominate."""
    weights = np.where(trials > 0, weights, 0.0)
    return np.asarray(weights.sum(axis=0) ** 2 / np.nansum(weights**2 / trials, axis=0))


def classes_left_out(values: Floats) -> str | None:
    defined = int(np.isfinite(values).sum())
    if defined == values.size:
        return None
    return f"a mean over the {defined} of {values.size} classes for which it is defined"
