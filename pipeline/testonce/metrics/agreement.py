"""Hold ratings, and declare the metrics of agreement between raters.

The coefficients take the weights of the rated items, shape (items, resamples), and return the
shape (resamples,). An undefined coefficient is NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import About, Metric, Student, UndefinedError, Wilson
from testonce.metrics.tallies import Draws, Tally

RatingScale = Literal["nominal", "ordinal", "interval"]


@dataclass(frozen=True)
class RatingLabels:
    """The names that the codes in a `RatingTable` stand for."""

    raters: tuple[str, ...]
    criteria: tuple[str, ...] = ("",)
    systems: tuple[str, ...] = ("",)
    levels: tuple[str, ...] = ()
    """Where ratings are words, the words that the values 1, 2, ... stand for."""
    scores: tuple[str, ...] = ()
    corpus_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """Scores by automatic metric and system, where the metric is no mean over segments."""
    anonymous: bool = False
    """Whether only votes were counted, so that each rating has a rater of its own."""


@dataclass(frozen=True)
class RatingTable(Payload):
    """The payload of ratings, laid out as the rows and the rating columns of the user's table."""

    scale: RatingScale
    names: RatingLabels
    values: Floats
    """The ratings, shape (rows, columns). NaN where there is none."""
    raters: Ints
    """The code of each rating's rater, shape (rows, columns)."""
    criteria: Ints
    """The code of each rating's criterion, shape (rows, columns)."""
    items: Ints | None = None
    """What each row rates, shape (rows,): one system's output for one segment.

    None if each row rates another item.
    """
    systems: Ints | None = None
    """The code of the system that each row rates, shape (rows,)."""
    scores: Floats | None = None
    """The automatic metrics' scores, shape (rows, metrics)."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def ratings(self, criterion: int) -> pd.DataFrame:
        """List one criterion's ratings, one in each row.

        The columns are the payload's `row`, the codes of `item`, `system` and `rater`, and `value`.
        """
        rows, columns = np.nonzero(~np.isnan(self.values) & (self.criteria == criterion))
        return pd.DataFrame(
            {
                "row": rows,
                "item": rows if self.items is None else self.items[rows],
                "system": 0 if self.systems is None else self.systems[rows],
                "rater": self.raters[rows, columns],
                "value": self.values[rows, columns],
            }
        )

    def label(self, value: float) -> str:
        """Return a rating as the user's table spells it."""
        return self.names.levels[int(value) - 1] if self.names.levels else f"{value:.15g}"

    def columns(self) -> dict[str, Array]:
        """Return each row's ratings, raters and criteria as lists, in columns of shape (rows,)."""
        is_rated, names = ~np.isnan(self.values), self.names
        values, codes = np.unique(self.values[is_rated], return_inverse=True)

        def lists(labels: tuple[str, ...], chosen: Ints) -> Array:
            cells = np.array(labels, dtype=object)[chosen]
            parts = np.split(cells, np.cumsum(is_rated.sum(axis=1))[:-1])
            return pd.Series([part.tolist() for part in parts], dtype=object).to_numpy()

        return {
            "target": lists(tuple(map(self.label, values)), codes),
            "rater": lists(names.raters, self.raters[is_rated]),
            "criterion": lists(names.criteria, self.criteria[is_rated]),
        }


Weighting = Literal["none", "linear", "quadratic"]


@dataclass(frozen=True)
class CriterionRatings:
    """The ratings on one criterion, of the items that have two or more."""

    rows: Ints
    """A row of the payload that rates each item, shape (items,)."""
    items: Ints
    """The code of each rating's item, shape (ratings,). `raters` and `levels` line up with it."""
    raters: Ints
    levels: Ints
    values: Floats
    """The value of each level, rising and scaled to run from 0 to 1, shape (levels,)."""

    @classmethod
    def of(cls, ratings: pd.DataFrame) -> Self:
        """Build it from the result of `RatingTable.ratings`."""
        ratings = ratings[ratings["item"].duplicated(keep=False)]
        _, first, items = np.unique(ratings["item"], return_index=True, return_inverse=True)
        values, levels = np.unique(ratings["value"], return_inverse=True)
        if len(values) > 1:
            values = (values - values[0]) / (values[-1] - values[0])
        rows, raters = ratings["row"].to_numpy()[first], ratings["rater"].to_numpy()
        return cls(rows, items, raters, levels, values)

    def count_levels(self, chosen: Ints) -> sparse.csr_array:
        """Count the chosen ratings of each item at each level, shape (items, levels).

        `chosen` holds positions among the ratings, shape (chosen,).
        """
        cells = self.items[chosen], self.levels[chosen]
        return sparse.csr_array((np.ones(len(chosen)), cells), (len(self.rows), len(self.values)))

    @cached_property
    def counts(self) -> sparse.csr_array:
        """The number of each item's ratings at each level, shape (items, levels)."""
        return self.count_levels(np.arange(len(self.items)))

    @cached_property
    def sizes(self) -> Floats:
        """The number of each item's ratings, shape (items,)."""
        return np.bincount(self.items).astype(np.float64)

    @cached_property
    def agreeing(self) -> Floats:
        """The share of each item's pairs of ratings that are equal, shape (items,)."""
        sizes = self.sizes
        return np.asarray((self.counts.power(2).sum(axis=1) - sizes) / (sizes * (sizes - 1)))


def raw_agreement(table: CriterionRatings, weights: Floats) -> Floats:
    """Compute the share of an item's pairs of ratings that are equal, averaged over items.

    `weights` has the shape (items, resamples), and the result (resamples,).
    """
    return np.asarray(table.agreeing @ weights / weights.sum(axis=0))


def fleiss_kappa(table: CriterionRatings, weights: Floats) -> Floats:
    """Compute Fleiss' (1971) kappa. Each item counts once, however many ratings it has.

    `weights` has the shape (items, resamples), and the result (resamples,).
    """
    shares = table.counts.T @ (weights / table.sizes[:, None]) / weights.sum(axis=0)
    return _chance_corrected(1 - raw_agreement(table, weights), 1 - (shares**2).sum(axis=0), shares)


def krippendorff_alpha(scale: RatingScale, table: CriterionRatings, weights: Floats) -> Floats:
    """Compute Krippendorff's (2004) alpha, with the distance that suits the scale.

    `weights` has the shape (items, resamples), and the result (resamples,).
    """
    totals, sizes = table.counts.T @ weights, table.sizes[:, None]
    count = totals.sum(axis=0)
    if scale == "nominal":
        within = (sizes * (1 - table.agreeing[:, None]) * weights).sum(axis=0)
        overall = count**2 - (totals**2).sum(axis=0)
    else:
        positions = _level_positions(scale, table, totals)
        sums, squares = table.counts @ positions, table.counts @ positions**2
        within = ((sizes * squares - sums**2) / (sizes - 1) * weights).sum(axis=0)
        centre = (totals * positions).sum(axis=0) / count
        overall = count * (totals * (positions - centre) ** 2).sum(axis=0)
    return _chance_corrected((count - 1) * within, overall, totals)


def _level_positions(scale: RatingScale, table: CriterionRatings, totals: Floats) -> Floats:
    """Return where the levels lie, shape (levels, resamples) or (levels, 1).

    Ordinal levels lie at their mean rank among all ratings.
    """
    if scale == "ordinal":
        return np.asarray((totals.cumsum(axis=0) - totals / 2) / totals.sum(axis=0))
    return table.values[:, None]


def cohen_kappa(weighting: Weighting, table: CriterionRatings, weights: Floats) -> Floats:
    """Compute Cohen's (1960) kappa for two raters.

    The weighted forms (Cohen, 1968) use distances on the scale, whichever of its levels were used.
    `weights` has the shape (items, resamples), and the result (resamples,).
    """
    is_first = table.raters == table.raters[0]
    first, second = (table.count_levels(np.flatnonzero(side)) for side in (is_first, ~is_first))
    weights = weights / weights.sum(axis=0)
    first_shares, second_shares, values = first.T @ weights, second.T @ weights, table.values
    gaps = np.abs(first @ values - second @ values)
    if weighting == "none":
        observed, expected = (
            (1 - table.agreeing) @ weights,
            1 - (first_shares * second_shares).sum(axis=0),
        )
    elif weighting == "linear":
        first_cumulative, second_cumulative = (
            first_shares.cumsum(axis=0)[:-1],
            second_shares.cumsum(axis=0)[:-1],
        )
        observed = gaps @ weights
        expected = np.diff(values) @ (
            first_cumulative * (1 - second_cumulative) + second_cumulative * (1 - first_cumulative)
        )
    else:
        observed = gaps**2 @ weights
        expected = values**2 @ (first_shares + second_shares) - 2 * (values @ first_shares) * (
            values @ second_shares
        )
    return _chance_corrected(observed, expected, first_shares + second_shares)


def _chance_corrected(observed: Floats, expected: Floats, by_level: Floats) -> Floats:
    """Return 1 - observed / expected disagreement, all of shape (resamples,).

    `by_level` has the shape (levels, resamples). With one level in use, both are 0 up to rounding,
    and the result is NaN.
    """
    return np.where((by_level > 0).sum(axis=0) > 1, 1 - observed / expected, np.nan)


Coefficient = Callable[[CriterionRatings, Floats], Floats]

_MAX_CELLS = 2**21
_WEIGHTINGS: tuple[Weighting, ...] = ("linear", "quadratic")
_ONE_LEVEL = "all ratings are the same, so chance would agree as well"


@dataclass(frozen=True)
class _AgreementTally:
    """A tally whose totals have the shape (6, resamples).

    They are the coefficient's mean over the criteria, the items' mean weight, the number of
    criteria for which it is undefined, and `sizes`.
    """

    coefficient: Coefficient
    tables: list[CriterionRatings]
    sizes: tuple[int, int, int]
    """The numbers of items and ratings that count, and of items that have one rating only."""

    def totals(self, draws: Draws) -> Floats:
        """Return the totals, shape (6, resamples)."""
        by_criterion = np.array([self._compute_coefficient(table, draws) for table in self.tables])
        values, defined = by_criterion[:, 0], np.isfinite(by_criterion[:, 0])
        with np.errstate(invalid="ignore"):
            mean = np.where(defined, values, 0).sum(axis=0) / defined.sum(axis=0)
        sizes = np.repeat(np.array(self.sizes)[:, None], draws.size, axis=1)
        return np.vstack([mean, by_criterion[:, 1].mean(axis=0), (~defined).sum(axis=0), sizes])

    def _compute_coefficient(self, table: CriterionRatings, draws: Draws) -> Floats:
        """Compute the coefficient and the items' total weight, shape (2, resamples)."""
        step, parts = max(_MAX_CELLS // len(table.items), 1), []
        for start in range(0, draws.size, step):
            counts = draws.counts[draws.units[table.rows], start : start + step]
            weights = draws.weights[table.rows, None] * counts
            with np.errstate(all="ignore"):
                parts.append([self.coefficient(table, weights), weights.sum(axis=0)])
        return np.hstack(parts)


def _tally_agreement(
    coefficient: Coefficient,
    criteria: Sequence[int],
    needs_two_raters: bool,
    payload: RatingTable,
    _: Floats,
) -> Tally:
    """Tally a coefficient over these criteria. The weights, shape (rows,), play no part."""
    ratings = [payload.ratings(criterion) for criterion in criteria]
    tables = [table for table in map(CriterionRatings.of, ratings) if len(table.rows)]
    if not tables:
        raise UndefinedError("no item has two ratings")
    if (
        needs_two_raters
        and (rater_count := max(len(np.unique(table.raters)) for table in tables)) > 2
    ):
        raise UndefinedError(f"it is for two raters, and there are {rater_count:,}")
    paired = sum(len(table.items) for table in tables)
    sizes = sum(len(table.rows) for table in tables), paired, sum(map(len, ratings)) - paired
    return _AgreementTally(coefficient, tables, sizes)


def _describe_left_out(totals: Floats) -> str | None:
    """Say what the coefficient leaves out, from totals of shape (6, 1)."""
    undefined, items, ratings, single = totals[2:, 0].astype(int)
    remarks = []
    if single:
        remarks.append(
            f"it rests on {items:,} items and {ratings:,} ratings, and leaves out the {single:,} "
            "with one rating"
        )
    if undefined:
        remarks.append(f"it leaves out {undefined} of the criteria, where all ratings are the same")
    return "; ".join(remarks) or None


_ABOUT_COHEN = About(
    "How much less two raters disagree than they would if each rated at random with their own "
    "frequencies. The weighted forms count a disagreement by its size on the scale, or its square.",
    "The same two raters rate every item.",
    "It is low wherever one rating is far commoner than the others, however often they agree.",
)
_ABOUT = {
    "krippendorff_alpha": About(
        "One minus the disagreement within items over that between all ratings, with the "
        "distance that suits `data.scale`.",
        "Any number of raters, with or without missing ratings.",
        "It is low where the items differ little, even if the raters are close.",
    ),
    "raw_agreement": About(
        "The share of an item's pairs of ratings that are equal, averaged over the items.",
        "Beside a coefficient that allows for chance.",
        "It is high by chance where one rating is common, and takes near misses for misses.",
    ),
    "fleiss_kappa": About(
        "Raw agreement beyond that of raters who all draw from the pooled frequencies.",
        "The ratings are unordered categories, and the raters vary from item to item.",
        "It takes near misses for misses, so it understates agreement on a fine scale.",
    ),
}


def rating_metrics(
    scale: RatingScale = "ordinal", criteria: Sequence[str] = ("",)
) -> dict[str, Metric[RatingTable]]:
    """Declare the metrics of agreement, by name.

    With several criteria, each is a mean over them, and `NAME/CRITERION` gives one criterion's.
    """
    coefficients: dict[str, tuple[str, Coefficient]] = {
        "krippendorff_alpha": (
            "Krippendorff's alpha",
            partial(krippendorff_alpha, scale),
        ),
        "raw_agreement": ("Raw agreement", raw_agreement),
        "fleiss_kappa": ("Fleiss' kappa", fleiss_kappa),
        "cohen_kappa": ("Cohen's kappa", partial(cohen_kappa, "none")),
    }
    if scale != "nominal":
        coefficients |= {
            f"cohen_kappa_{how}": (f"Cohen's kappa, {how}", partial(cohen_kappa, how))
            for how in _WEIGHTINGS
        }
    scopes = {"": list(range(len(criteria)))}
    if len(criteria) > 1:
        scopes |= {name: [code] for code, name in enumerate(criteria)}
    metrics = [
        Metric(
            name=f"{name}/{scope}" if scope else name,
            title=f"{title} of {scope}" if scope else title,
            higher_is_better=True,
            bounds=(0.0 if name == "raw_agreement" else -1.0, 1.0),
            tally=partial(_tally_agreement, coefficient, codes, name.startswith("cohen")),
            formula=lambda totals: totals[0],
            undefined=_ONE_LEVEL,
            remark=_describe_left_out,
            interval=Wilson(lambda totals: totals[1]) if name == "raw_agreement" else Student(),
            about=_ABOUT.get(name, _ABOUT_COHEN),
        )
        for scope, codes in scopes.items()
        for name, (title, coefficient) in coefficients.items()
    ]
    return {metric.name: metric for metric in metrics}
