"""Test whether two samples come from one distribution.

The sizes `n` of the old sample and `m` of the new one are effective sizes: how many independent
rows a sample is worth at least. Counts and shares of levels have the shape (levels,).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import chdtrc, kolmogorov, ndtr, ndtri, stdtr
from scipy.stats import hypergeom

from testonce.core.types import Array, Floats, Ints
from testonce.metrics.drift import shares

_MAX_EXACT_PAIRS = 2500
_MIN_EXPECTED = 5
_MIN_FREEDOM = 2
_MAX_VARIANCE_RATIO = 4
_Z_95 = float(ndtri(0.975))


@dataclass(frozen=True)
class WeightedUnits:
    """The independent unit and the weight of each row, both of shape (rows,)."""

    codes: Ints
    weights: Floats
    row_worth: float = 1.0
    """What a row counts for, where rows are known to come in groups that are not named."""

    @classmethod
    def of(cls, codes: Ints, weights: Floats | None = None, row_worth: float = 1.0) -> Self:
        """Build it from arrays of shape (rows,), with weights of 1 by default."""
        return cls(codes, np.ones(len(codes)) if weights is None else weights, row_worth)

    def take(self, rows: Array) -> Self:
        """Return the rows that positions, shape (taken,), or a mask, shape (rows,), select."""
        return type(self)(self.codes[rows], self.weights[rows], self.row_worth)

    @cached_property
    def effective_size(self) -> float:
        """Kish's (1965) effective sample size, as if the rows of a unit were all alike.

        It therefore holds for any column.
        """
        if not len(self.codes):
            return 0.0
        totals = np.bincount(np.unique(self.codes, return_inverse=True)[1], self.weights)
        return float(self.row_worth * totals.sum() ** 2 / (totals**2).sum())

    def share(self, mask: Array) -> float:
        """Return the weighted share of the rows that `mask`, shape (rows,), selects."""
        return float(self.weights[mask].sum() / self.weights.sum())


def ks_test(distance: float, n: float, m: float) -> float:
    """Return the two-sided p of a Kolmogorov-Smirnov distance.

    It is exact for small samples, by counting paths as in Hodges (1958), and asymptotic otherwise
    (Smirnov, 1939). Ties and bins make it conservative.
    """
    if n * m > _MAX_EXACT_PAIRS:
        return float(kolmogorov(distance * math.sqrt(n * m / (n + m))))
    rows, columns = _whole_size(n), _whole_size(m)
    # Count the orders of the two samples in which their distributions stay closer than that.
    paths = [1] + [0] * columns
    for i in range(rows + 1):
        for j in range(columns + 1):
            inside = abs(i / rows - j / columns) < distance - 1e-9
            paths[j] = paths[j] + (paths[j - 1] if j else 0) if inside else 0
    orders = math.comb(rows + columns, rows)
    return (orders - paths[-1]) / orders


def pool_rare(old: Floats, new: Floats, n: float, m: float) -> tuple[Floats, Floats]:
    """Return both sides' shares, with rare levels merged until the smaller side expects a few each.

    Rare levels are merged in the order given, which must favour neither side. Sorting them by size
    would: a row weighs differently on each side, so each side's lone levels would end up together.
    The last pool takes what is left, and may fall short.

    `old` and `new` have the shape (levels,), and both results (pools,).
    """
    old, new = shares(old), shares(new)
    expected = (old * n + new * m) / (n + m) * min(n, m)
    order = np.argsort(expected < _MIN_EXPECTED, kind="stable")
    pools = np.empty(len(order), dtype=np.intp)
    pool, filled = 0, 0.0
    for level, amount in zip(order.tolist(), expected[order].tolist(), strict=True):
        pools[level], filled = pool, filled + amount
        if filled >= _MIN_EXPECTED:
            pool, filled = pool + 1, 0.0
    return np.bincount(pools, old).astype(np.float64), np.bincount(pools, new).astype(np.float64)


def chi_square_test(old: Floats, new: Floats, n: float, m: float) -> float:
    """Return the p of Pearson's (1900) chi-square test, of homogeneity.

    `old` and `new` are counts or shares of the same levels, shape (levels,).
    """
    old, new = shares(old), shares(new)
    pooled = (old * n + new * m) / (n + m)
    seen = pooled > 0
    statistic = n * m / (n + m) * np.sum((old - new)[seen] ** 2 / pooled[seen])
    return float(chdtrc(seen.sum() - 1, statistic)) if seen.sum() > 1 else 1.0


def pooled_test(old: Floats, new: Floats, n: float, m: float) -> float:
    """Return the p for the shares from `pool_rare`, each of shape (pools,).

    A last pool that is too small for Pearson's test gets Fisher's, with Bonferroni's correction
    (Dunn, 1961). This combination is testonce's own.
    """
    if (old[-1] * n + new[-1] * m) / (n + m) * min(n, m) >= _MIN_EXPECTED:
        return chi_square_test(old, new, n, m)
    exact = fisher_exact_test(old[-1], new[-1], n, m)
    if len(old) <= 2:
        return exact
    merged = [np.append(side[:-2], side[-2:].sum()) for side in (old, new)]
    return min(1.0, 2 * exact, 2 * chi_square_test(merged[0], merged[1], n, m))


def fisher_exact_test(
    old: float, new: float, n: float, m: float, side: Literal["either", "higher"] = "either"
) -> float:
    """Return the p of Fisher's (1935) exact test of two shares.

    For either side, it is twice the lower of the one-sided ones.
    """
    rows, others = _whole_size(n), _whole_size(m)
    hits = round(new * others)
    table = rows + others, round(old * rows) + hits, others
    higher = float(hypergeom.sf(hits - 1, *table))
    if side == "higher":
        return higher
    return min(1.0, 2 * min(higher, float(hypergeom.cdf(hits, *table))))


def drop_test(drop: float, old_margin: float, new_margin: float) -> float:
    """Return the one-sided p of a drop between two independent estimates.

    Each margin is how far that estimate's 95% interval extends towards the other. They are combined
    as by Newcombe (1998).
    """
    error = math.hypot(old_margin, new_margin) / _Z_95
    return float(ndtr(-drop / error)) if error else float(drop <= 0)


def rise_test(old: Floats, new: Floats, new_size: float) -> float | None:
    """Return the one-sided p that the new values have the higher mean, or None if too few vary.

    `old` has the shape (old values,), and `new` (new values,). The new ones may overlap, and are
    worth `new_size` independent ones. Student's test is run with the pooled variance, and with four
    times that of the old values, and Bonferroni's correction joins the two.
    """
    freedom = len(old) - 1 + len(new) * (1 - 1 / new_size)
    if min(len(old), len(new)) == 0 or freedom < _MIN_FREEDOM or not (np.ptp(old) or np.ptp(new)):
        return None
    variances = [(len(old) * old.var() + len(new) * new.var()) / freedom]
    if len(old) > _MIN_FREEDOM and np.ptp(old):
        # A rise that begins midway spreads the new values, and would hide itself.
        variances.append(_MAX_VARIANCE_RATIO * old.var(ddof=1))
    error = math.sqrt(min(variances) * (1 / len(old) + 1 / new_size))
    return min(len(variances) * float(stdtr(freedom, (old.mean() - new.mean()) / error)), 1.0)


def _whole_size(size: float) -> int:
    return max(int(size + 1e-6), 1)
