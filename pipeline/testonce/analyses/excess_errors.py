"""Whether some rows are wrong more often than the others."""

import numpy as np
from scipy import stats

from testonce.core.arrays import Bools, Floats, Ints
from testonce.core.outputs import Sample
from testonce.metrics.metric import row_weights


def excess_p(inside: Bools, wrong: Bools, sample: Sample) -> float | None:
    """The one-sided p-value, or None where either side has too little to compare.

    It is Fisher's exact test. Where rows share units or have weights, a t test over the units
    must agree, and the larger p counts.
    """
    weights = row_weights(len(wrong), sample.weights)
    units = np.unique(sample.units, return_inverse=True)[1]
    sides = [weights * inside, weights * ~inside]
    fewest = min(len(np.unique(units[side > 0])) for side in sides)
    if fewest < 2:
        return None
    table = [_effective_counts(side, wrong) for side in sides]
    p = float(stats.fisher_exact(table, alternative="greater").pvalue)
    if sample.weights is None and units.max() + 1 == len(units):
        return p

    contrast = sides[0] / sides[0].sum() - sides[1] / sides[1].sum()
    # A few units that happen to have no errors look certain to a jackknife, so it has a floor.
    variance = max(_jackknife(sides, wrong, units), _if_units_are_alike(contrast, wrong, units))
    if variance == 0:
        return p
    return max(p, float(stats.t.sf(contrast @ wrong / np.sqrt(variance), fewest - 1)))


def _jackknife(sides: list[Floats], wrong: Bools, units: Ints) -> float:
    rates = []
    for side in sides:
        errors, size = np.bincount(units, side * wrong), np.bincount(units, side)
        rates.append((errors.sum() - errors) / (size.sum() - size))
    return float(units.max() * np.var(rates[0] - rates[1]))


def _if_units_are_alike(contrast: Floats, wrong: Bools, units: Ints) -> float:
    shared = error_correlation(wrong, units)
    by_row, by_unit = contrast @ contrast, (np.bincount(units, contrast) ** 2).sum()
    return float(wrong.var() * ((1 - shared) * by_row + shared * by_unit))


def error_correlation(wrong: Bools, units: Ints) -> float:
    """Between the errors of two rows of one unit, from 0 to 1. Units are numbered from 0."""
    residuals, sizes = wrong - wrong.mean(), np.bincount(units)
    if sizes.max() == 1 or not residuals.any():
        return 0.0
    products = (np.bincount(units, residuals) ** 2).sum() - residuals @ residuals
    return float(np.clip(products / (sizes @ (sizes - 1)) / wrong.var(), 0, 1))


def _effective_counts(weights: Floats, wrong: Bools) -> list[int]:
    """Wrong and right, among as many equal rows as would be as precise."""
    size = weights.sum() ** 2 / (weights**2).sum()
    errors = round(size * float(np.average(wrong, weights=weights)))
    return [errors, round(size) - errors]
