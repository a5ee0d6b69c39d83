"""Test whether columns relate to each other in a new sample as they did in an old one.

It is a classifier two-sample test (Friedman, 2003; Lopez-Paz and Oquab, 2017). A histogram
classifier learns on one half of each sample to tell the samples apart, from the pair of columns
that does so best, and is judged on the other halves. The old sample is first raked to the new one's
margins (Deming and Stephan, 1940), so that a change in a column by itself tells nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from testonce.core.types import Array, Floats, Ints
from testonce.stats.two_sample import WeightedUnits, fisher_exact_test

LEVELS = 7
"""The codes of a column run from 0 to one below this."""
_MIN_UNITS = 20
_FIT, _HELD = 0, 1
_RAKING_ROUNDS = 25
_EMPTY_CELL = 1e-9


@dataclass(frozen=True)
class PairCounts:
    """The cross-tabulations of all pairs of columns, in each half of a sample. It holds no row."""

    counts: Array
    """The weighted counts, shape (2, columns, columns, LEVELS, LEVELS)."""
    sizes: Floats
    """The effective number of rows in each half."""

    @classmethod
    def of(cls, codes: Array, units: WeightedUnits) -> Self:
        """Count levels of shape (rows, columns), in random halves that keep each unit whole."""
        distinct, unit = np.unique(units.codes, return_inverse=True)
        first = (np.random.default_rng(0).permutation(len(distinct)) % 2 == 0)[unit]
        halves = [(codes[side], units.take(side)) for side in (first, ~first)]
        return cls(
            np.stack([_cross_tabulate(rows, each.weights) for rows, each in halves]),
            np.array([each.effective_size for _, each in halves]),
        )

    def select(self, columns: Sequence[int]) -> Self:
        """Return the counts of the columns at these positions."""
        return type(self)(self.counts[:, list(columns)][:, :, list(columns)], self.sizes)

    def compute_shares(self, half: int, left: Ints, right: Ints) -> Floats:
        """Return the shares of each pair of columns, shape (pairs, LEVELS, LEVELS).

        `left` and `right`, shape (pairs,), hold the positions of the columns.
        """
        tables = self.counts[half][left, right].astype(np.float64)
        return np.asarray(tables / tables.sum(axis=(1, 2), keepdims=True))


def _cross_tabulate(codes: Array, weights: Floats) -> Array:
    rows, count = codes.shape
    indicators = np.eye(LEVELS)[codes].reshape(rows, count * LEVELS)
    tables = ((indicators.T * weights) @ indicators).reshape(count, LEVELS, count, LEVELS)
    return np.asarray(tables.swapaxes(1, 2), dtype=np.float32)


@dataclass(frozen=True)
class RelationChange:
    """The pair of columns whose relation changed most, and the test of that change."""

    pair: tuple[int, int]
    effect: float
    """The share of rows that moved, as far as the classifier shows: Youden's index."""
    p: float


def compare_relations(old: PairCounts, new: PairCounts) -> RelationChange | None:
    """Test two samples of the same columns. Return None if they have too few columns or units."""
    count = old.counts.shape[1]
    if count < 2 or min(old.sizes.sum(), new.sizes.sum()) < _MIN_UNITS:
        return None
    left, right = np.triu_indices(count, 1)
    before, after, n = _rake(old, new, _FIT, left, right)
    m = new.sizes[_FIT]
    # One row's worth in the variance keeps a cell that is nearly empty from being chosen.
    variance = (before + after + 1 / m) * (1 / m + 1 / n[:, None, None])
    best = np.argmax(((after - before) ** 2 / variance).sum(axis=(1, 2)))
    looks_new = after[best] > before[best]

    before, after, n = _rake(old, new, _HELD, left[[best]], right[[best]])
    expected, found = (min(float(side[0][looks_new].sum()), 1.0) for side in (before, after))
    p = fisher_exact_test(expected, found, n[0], new.sizes[_HELD], "higher")
    return RelationChange((int(left[best]), int(right[best])), max(found - expected, 0.0), p)


def _rake(
    old: PairCounts, new: PairCounts, half: int, left: Ints, right: Ints
) -> tuple[Floats, Floats, Floats]:
    """Return the old tables under the new margins, the new tables, and the old effective sizes.

    The tables have the shape (pairs, LEVELS, LEVELS), and the sizes (pairs,).
    """
    original = old.compute_shares(half, left, right) + _EMPTY_CELL
    after = new.compute_shares(half, left, right)
    margins = [after.sum(axis=axis, keepdims=True) for axis in (1, 2)]
    before = original
    for _ in range(_RAKING_ROUNDS):
        for axis, margin in enumerate(margins, start=1):
            before = before * margin / np.maximum(before.sum(axis=axis, keepdims=True), 1e-300)
    # Raking weights the old rows unequally, so they count for less (Kish, 1965).
    size = old.sizes[half] / (before**2 / original).sum(axis=(1, 2))
    return before, after, size
