"""The metrics of recommendation: those of ranking, and five that look beyond accuracy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.core.arrays import Floats, Ints
from testonce.metrics.list_means import ListMeans
from testonce.metrics.metric import About, Metric, NoInterval, UndefinedError
from testonce.metrics.ranked import Rules
from testonce.metrics.ranking import USER, ranking_metrics
from testonce.metrics.recommended import Recommended
from testonce.metrics.tallies import Draws

BEYOND_ACCURACY = ("coverage", "diversity", "novelty", "serendipity", "gini")
NO_HISTORY = "it needs the training interactions, which recommendation.history names"

_BIASED = NoInterval("a resample repeats users, so it always reaches fewer items")
_MEANS = {
    "diversity": (
        "fewer than two items",
        About(
            "1 minus the mean cosine of the pairs among a user's first k items. An item's vector "
            "says which users had it in training.",
            "A list should not be more of the same.",
            "Obscure items share no users, so random lists score highest.",
        ),
    ),
    "novelty": (
        "no items",
        About(
            "The mean of −log2 of the share of training users who had each of the first k items, "
            "in bits. An item that nobody had counts as had by one.",
            "Users should find what they would not have come across.",
            "It rewards obscure items, whether or not anyone wants them.",
        ),
    ),
    "serendipity": (
        "nothing to find",
        About(
            "The relevant items among the first k that are not among the k most popular items "
            "which the user has not seen, over k.",
            "A model should earn its keep over a list of best sellers.",
            "It is 0 for popularity by definition, and an unexpected hit may still be obvious.",
        ),
    ),
}
_COVERAGE = About(
    "The share of the training catalogue that is among some user's first k items.",
    "The whole catalogue should get a chance.",
    "It grows with the number of users, so compare it on the same users only.",
)
_GINI = About(
    "The Gini index of how often each item of the training catalogue is among the first k: 0 if "
    "all equally often, near 1 if a few take every place.",
    "Exposure should be spread over items or their sellers.",
    "With fewer places than items it is high for any system.",
)


@dataclass(frozen=True)
class _Exposures:
    rows: Ints
    """For each place in each list, its leading row."""
    items: Ints
    catalogue: int

    def totals(self, draws: Draws) -> Floats:
        """Coverage and Gini. Neither has an interval, so resamples are not worked out."""
        if draws.size > 1:
            return np.full((2, draws.size), np.nan)
        weights = draws.weights[self.rows] * draws.counts[draws.units[self.rows], 0]
        shown = np.sort(np.bincount(self.items, weights, self.catalogue))
        size = len(shown)
        gini = (2 * np.arange(1, size + 1) - size - 1) @ shown / (size * shown.sum())
        return np.array([[np.count_nonzero(shown) / size], [gini]])


@dataclass(frozen=True)
class _Spread:
    """Tallies how the first k places are spread over the catalogue."""

    k: int

    def __call__(self, payload: Recommended, weights: Floats) -> _Exposures:
        rows = np.flatnonzero(payload.leads & (weights > 0))
        catalogues = payload.values[rows, payload.names.index("catalogue")]
        if np.isnan(catalogues).any():
            raise UndefinedError(NO_HISTORY)
        if self.k > payload.top.shape[1]:
            raise UndefinedError(f"only the first {payload.top.shape[1]} items were kept")
        items = pd.factorize(payload.top[rows, : self.k].ravel())[0]
        if not (filled := items >= 0).any():
            raise UndefinedError("nothing was recommended")
        return _Exposures(np.repeat(rows, self.k)[filled], items[filled], int(catalogues.max()))


def recommendation_metrics(rules: Rules, *, has_history: bool) -> dict[str, Metric[Recommended]]:
    accuracy: dict[str, Metric[Recommended]] = ranking_metrics(rules, USER)
    beyond = [*_of_all_lists(rules), *_of_each_list(rules, has_history)]
    beyond.sort(key=lambda metric: BEYOND_ACCURACY.index(metric.name.partition("_at_")[0]))
    return accuracy | {metric.name: metric for metric in beyond}


def _of_each_list(rules: Rules, has_history: bool) -> Iterator[Metric[Recommended]]:
    for family, (lack, about) in _MEANS.items():
        names = tuple(f"{family}_at_{k}" for k in rules.cutoffs)
        undefined = f"every user has {lack}, or no list was kept to this cut-off"
        means = ListMeans(
            names,
            undefined if has_history else NO_HISTORY,
            f"users with {lack} are left out ({{:,}})",
        )
        for name, k in zip(names, rules.cutoffs, strict=True):
            most = math.inf if family == "novelty" else 1.0
            yield means.metric(name, f"{family.capitalize()}@{k}", about, most=most)


def _of_all_lists(rules: Rules) -> Iterator[Metric[Recommended]]:
    for k in rules.cutoffs:
        yield Metric(
            name=f"coverage_at_{k}",
            title=f"Catalogue coverage@{k}",
            higher_is_better=True,
            needs=frozenset({"scores"}),
            tally=_Spread(k),
            formula=lambda totals: totals[0],
            interval=_BIASED,
            about=_COVERAGE,
        )
        yield Metric(
            name=f"gini_at_{k}",
            title=f"Gini@{k}",
            higher_is_better=False,
            needs=frozenset({"scores"}),
            tally=_Spread(k),
            formula=lambda totals: totals[1],
            interval=_BIASED,
            about=_GINI,
        )
