"""Agreement between raters, under any weights of the rated items.

Weights have a row an item and a column a resample. An undefined coefficient is NaN.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from testonce.core.arrays import Floats, Ints
from testonce.metrics.rated import Scale

Weighting = Literal["none", "linear", "quadratic"]


@dataclass(frozen=True)
class Panel:
    """The ratings on one criterion, of the items that have two or more."""

    rows: Ints
    """For each item, a row of the payload that rates it."""
    items: Ints
    """For each rating, like the next two."""
    raters: Ints
    levels: Ints
    values: Floats
    """Of each level, rising, and moved to lie from 0 to 1."""

    @classmethod
    def of(cls, ratings: pd.DataFrame) -> Self:
        ratings = ratings[ratings["item"].duplicated(keep=False)]
        _, first, items = np.unique(ratings["item"], return_index=True, return_inverse=True)
        values, levels = np.unique(ratings["value"], return_inverse=True)
        if len(values) > 1:
            values = (values - values[0]) / (values[-1] - values[0])
        rows, raters = ratings["row"].to_numpy()[first], ratings["rater"].to_numpy()
        return cls(rows, items, raters, levels, values)

    def counts_of(self, chosen: Ints) -> sparse.csr_array:
        """How many of the chosen ratings each item has at each level."""
        cells = self.items[chosen], self.levels[chosen]
        return sparse.csr_array((np.ones(len(chosen)), cells), (len(self.rows), len(self.values)))

    @cached_property
    def counts(self) -> sparse.csr_array:
        return self.counts_of(np.arange(len(self.items)))

    @cached_property
    def sizes(self) -> Floats:
        return np.bincount(self.items).astype(np.float64)

    @cached_property
    def agreeing(self) -> Floats:
        """The share of each item's pairs of ratings that are equal."""
        sizes = self.sizes
        return np.asarray((self.counts.power(2).sum(axis=1) - sizes) / (sizes * (sizes - 1)))


def raw_agreement(panel: Panel, weights: Floats) -> Floats:
    return np.asarray(panel.agreeing @ weights / weights.sum(axis=0))


def fleiss_kappa(panel: Panel, weights: Floats) -> Floats:
    """Each item counts once, however many ratings it has."""
    shares = panel.counts.T @ (weights / panel.sizes[:, None]) / weights.sum(axis=0)
    return _corrected(1 - raw_agreement(panel, weights), 1 - (shares**2).sum(axis=0), shares)


def krippendorff_alpha(scale: Scale, panel: Panel, weights: Floats) -> Floats:
    totals, sizes = panel.counts.T @ weights, panel.sizes[:, None]
    count = totals.sum(axis=0)
    if scale == "nominal":
        within = (sizes * (1 - panel.agreeing[:, None]) * weights).sum(axis=0)
        overall = count**2 - (totals**2).sum(axis=0)
    else:
        places = positions(scale, panel, totals)
        sums, squares = panel.counts @ places, panel.counts @ places**2
        within = ((sizes * squares - sums**2) / (sizes - 1) * weights).sum(axis=0)
        centre = (totals * places).sum(axis=0) / count
        overall = count * (totals * (places - centre) ** 2).sum(axis=0)
    return _corrected((count - 1) * within, overall, totals)


def positions(scale: Scale, panel: Panel, totals: Floats) -> Floats:
    """Where the levels lie. Ordinal ones lie at their mean rank among all ratings."""
    if scale == "ordinal":
        return np.asarray((totals.cumsum(axis=0) - totals / 2) / totals.sum(axis=0))
    return panel.values[:, None]


def cohen_kappa(weighting: Weighting, panel: Panel, weights: Floats) -> Floats:
    """For a panel of two raters. Distances are those on the scale, whichever levels were used."""
    is_first = panel.raters == panel.raters[0]
    first, second = (panel.counts_of(np.flatnonzero(side)) for side in (is_first, ~is_first))
    weights = weights / weights.sum(axis=0)
    ours, theirs, values = first.T @ weights, second.T @ weights, panel.values
    gaps = np.abs(first @ values - second @ values)
    if weighting == "none":
        observed, expected = (1 - panel.agreeing) @ weights, 1 - (ours * theirs).sum(axis=0)
    elif weighting == "linear":
        below, under = ours.cumsum(axis=0)[:-1], theirs.cumsum(axis=0)[:-1]
        observed = gaps @ weights
        expected = np.diff(values) @ (below * (1 - under) + under * (1 - below))
    else:
        observed = gaps**2 @ weights
        expected = values**2 @ (ours + theirs) - 2 * (values @ ours) * (values @ theirs)
    return _corrected(observed, expected, ours + theirs)


def _corrected(observed: Floats, expected: Floats, by_level: Floats) -> Floats:
    """With one level in use, both disagreements are 0, up to rounding."""
    return np.where((by_level > 0).sum(axis=0) > 1, 1 - observed / expected, np.nan)
