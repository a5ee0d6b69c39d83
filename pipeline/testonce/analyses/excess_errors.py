"""Whether some rows are wrong more often than the others."""

import numpy as np
from scipy import stats

from testonce.core.arrays import Bools, Floats
from testonce.core.outputs import Sample


def excess_p(inside: Bools, wrong: Bools, sample: Sample) -> float | None:
    """The one-sided p-value, or None where either side has too little to compare.

    It is Fisher's exact test. Where rows share units or have weights, a jackknife over the units
    must agree, and the larger p counts.
    """
    weights = np.ones(len(wrong)) if sample.weights is None else sample.weights
    units = np.unique(sample.units, return_inverse=True)[1]
    sides = [weights * inside, weights * ~inside]
    fewest = min(len(np.unique(units[side > 0])) for side in sides)
    if fewest < 2:
        return None
    table = [_effective_counts(side, wrong) for side in sides]
    p = float(stats.fisher_exact(table, alternative="greater").pvalue)
    if sample.weights is None and units.max() + 1 == len(units):
        return p

    rates, left_out = [], []
    for side in sides:
        errors, size = np.bincount(units, side * wrong), np.bincount(units, side)
        rates.append(errors.sum() / size.sum())
        left_out.append((errors.sum() - errors) / (size.sum() - size))
    error = float(np.sqrt((len(left_out[0]) - 1) * np.var(left_out[0] - left_out[1])))
    if error == 0:
        return p
    return max(p, float(stats.t.sf((rates[0] - rates[1]) / error, fewest - 1)))


def _effective_counts(weights: Floats, wrong: Bools) -> list[int]:
    """Wrong and right, among as many equal rows as would be as precise."""
    size = weights.sum() ** 2 / (weights**2).sum()
    errors = round(size * float(np.average(wrong, weights=weights)))
    return [errors, round(size) - errors]
