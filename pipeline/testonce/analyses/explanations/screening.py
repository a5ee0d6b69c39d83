"""Narrowing a wide table to the features that vary with the model's output, without calling it."""

import numpy as np
import pandas as pd

from testonce.analyses.probing.answers import Answers, signal
from testonce.analyses.probing.asking import Subject
from testonce.core.arrays import Ints

_ROWS = 2000
_BINS = 5  # and one more for missing values


def screened(subject: Subject[Answers], most: int) -> list[str]:
    """At most `most` features: the texts, and those that explain most of the output's variance."""
    names = subject.roles.named()
    if len(names) <= most:
        return names
    positions = subject.positions(_ROWS)
    frame = subject.frame.iloc[positions]
    output = signal(subject.context.outputs.seeds[0].take(positions))
    output = output - output.mean(axis=0)
    ordered = subject.roles.named("number", "boolean")
    others = subject.roles.named("category", "date")
    bins = np.column_stack([_by_size(frame[ordered]), *(_by_rank(frame[n]) for n in others)])
    explained = np.zeros(bins.shape[1])
    for code in range(_BINS + 1):
        inside = bins == code
        explained += ((inside.T @ output) ** 2).sum(axis=1) / np.maximum(inside.sum(axis=0), 1)
    candidates = [*ordered, *others]
    best_first = [candidates[place] for place in np.argsort(-explained, kind="stable")]
    return [*subject.roles.named("text"), *best_first][:most]


def _by_size(numbers: pd.DataFrame) -> Ints:
    """Below, at, between, at or above the two terciles, which suits rare flags too."""
    values = numbers.to_numpy(np.float64)
    gaps, ranked = np.isnan(values), np.sort(values, axis=0)
    bins = np.zeros(values.shape, dtype=np.int8)
    for third in (1, 2):
        edge = ranked[(~gaps).sum(axis=0) * third // 3, np.arange(values.shape[1])]
        bins += values >= edge
        bins += values > edge
    return np.where(gaps, _BINS, bins)


def _by_rank(column: "pd.Series") -> Ints:
    """Dates by quintile; categories by frequency, with the rare ones together."""
    if pd.api.types.is_datetime64_any_dtype(column):
        ranks = column.rank(pct=True) * _BINS
    else:
        ranks = column.map(column.value_counts().rank(method="first", ascending=False) - 1)
    return np.asarray(ranks.astype(float).clip(upper=_BINS - 1).fillna(_BINS), dtype=np.intp)
