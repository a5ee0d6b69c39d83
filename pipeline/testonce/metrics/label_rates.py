"""Declare precision, recall and F1 where one row can add several hits and errors.

That is so for the labels of a multilabel row, and for the entities of a sentence. The totals are
TP, FN and FP, shape (3, labels, resamples). A row's events depend on each other, so the intervals
rest on the resampled variance, and not on a count of trials alone.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from testonce.core.outputs import P
from testonce.core.types import Array, Floats
from testonce.metrics.base import About, Metric, Wilson, apply_formula
from testonce.metrics.classification.decisions import F1, PRECISION, RECALL, Rate
from testonce.metrics.classification.predictions import mean_of_defined, trials_of_mean
from testonce.metrics.tallies import Sums, Tally

RATES = (PRECISION, RECALL, F1)

CountTally = Callable[[P, Floats], Tally]

_UNDEFINED = {
    "precision": "{} is predicted",
    "recall": "{} is true",
    "f1": "{} is true or predicted",
}


def tally_counts(counts: Array) -> Sums:
    """Tally each row's TP, FN and FP, shape (rows, 3, labels), without the many zeros."""
    flat = counts.reshape(len(counts), -1)
    rows, cells = np.nonzero(flat)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    packed = np.zeros((len(flat), places.max(initial=0) + 1), dtype=np.intp)
    amounts = np.zeros(packed.shape)
    packed[rows, places], amounts[rows, places] = cells, flat[rows, cells]
    return Sums(packed, amounts, counts.shape[1:])


def pooled_rate(
    rate: Rate, tally: CountTally[P], *, name: str, title: str, noun: str, about: About
) -> Metric[P]:
    """Declare a rate of the counts of all labels together, which is its micro average."""
    return Metric(
        name=name,
        title=title,
        higher_is_better=True,
        tally=tally,
        formula=lambda totals: rate.formula(*totals.sum(axis=1)),
        undefined=_UNDEFINED[rate.name].format(f"no {noun}"),
        interval=Wilson(lambda totals: rate.trials(*totals.sum(axis=1)), jaccard=rate.jaccard),
        about=about,
    )


def macro_rate(rate: Rate, tally: CountTally[P], *, noun: str, about: About) -> Metric[P]:
    """Declare a rate's plain mean over the labels for which it is defined."""

    def by_label(totals: Floats) -> Floats:
        return rate.formula(*totals)

    return Metric(
        name=f"{rate.name}_macro",
        title=f"{rate.title} (macro)",
        higher_is_better=True,
        tally=tally,
        formula=lambda totals: mean_of_defined(by_label(totals)),
        undefined=_UNDEFINED[rate.name].format(f"no {noun}"),
        remark=lambda totals: describe_partial_mean(apply_formula(by_label, totals), noun),
        interval=Wilson(lambda totals: trials_of_mean(rate.trials(*totals)), jaccard=rate.jaccard),
        about=about,
    )


def rates_by_label(
    labels: Sequence[str], tally: CountTally[P], *, one_a_row: bool, about: About
) -> Iterator[Metric[P]]:
    """Declare each label's precision, recall and F1, under names such as `recall/LABEL`.

    `one_a_row` says that a row has a label at most once, which makes its counts binomial.
    """

    def declare(rate: Rate, index: int, label: str) -> Metric[P]:
        return Metric(
            name=f"{rate.name}/{label}",
            title=f"{rate.title} of {label}",
            higher_is_better=True,
            tally=tally,
            formula=lambda totals: rate.formula(*totals[:, index]),
            undefined=_UNDEFINED[rate.name].format(f"no {label!r}"),
            interval=Wilson(lambda totals: rate.trials(*totals[:, index]), one_a_row, rate.jaccard),
            about=about,
        )

    return (declare(rate, *pair) for rate in RATES for pair in enumerate(labels))


def describe_partial_mean(values: Floats, noun: str) -> str | None:
    """Say how many labels a mean rests on, if some of `values`, shape (labels, 1), are NaN."""
    defined = int(np.isfinite(values).sum())
    if defined == values.size:
        return None
    return f"a mean over the {defined} of {values.size} {noun}s for which it is defined"
