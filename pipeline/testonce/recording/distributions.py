"""Summarise a column so that later rows can be compared with it. A summary holds no row."""

import re
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.types import Array, Floats, Hashes, Ints, Value
from testonce.data.hashing import hash_cells, mix
from testonce.metrics.drift import bin_values, quantile_cuts
from testonce.stats.two_sample import WeightedUnits
from testonce.utils.pii import mask

MAX_LEVELS = 10_000
MAX_TEXTS = 20_000
_MAX_WORDS_PER_TEXT = 300
_MAX_NAMES = 200
_MIN_SHARE_TO_NAME = 0.05  # a rarer value may be one person's name
_MIN_UNITS_TO_NAME = 5
_MIN_UNITS_TO_KNOW = 2
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0dff])+")


class NumberSummary(Value):
    """A histogram over quantile bins, with the mean of each bin."""

    cuts: list[float]
    counts: list[float]
    means: list[float]
    n: float
    """The effective number of rows."""

    @classmethod
    def from_values(cls, values: Floats, units: WeightedUnits) -> Self:
        """Summarise numbers that have no gaps."""
        cuts = quantile_cuts(values)
        counts, means = bin_values(values, units.weights, cuts)
        return cls(
            cuts=cuts.tolist(), counts=counts.tolist(), means=means.tolist(), n=units.effective_size
        )


class LevelSummary(Value):
    """The share of each category or word, by its hash. Only common ones are stored as text."""

    hashes: list[int]
    shares: list[float]
    names: dict[int, str]
    n: float
    lone: float = 0.0
    """The share of rows whose level no other unit has: the Good-Turing estimate of new levels."""


class TextSummary(Value):
    """The lengths and the vocabulary of a text column."""

    lengths: NumberSummary
    unknown: NumberSummary
    """Each text's share of words that the other texts do not know."""
    words: LevelSummary
    """The share of texts that hold each known word."""


def count_levels(cells: pd.Series, units: WeightedUnits) -> LevelSummary:
    """Summarise the categories of cells that have no gaps."""
    codes, values = pd.factorize(cells)
    shares = np.bincount(codes, units.weights, len(values)) / units.weights.sum()
    unit_counts = _units_per_level(codes, units.codes, len(values))
    levels = _summarise_levels(
        np.asarray(values, dtype=object), shares, unit_counts, units.effective_size
    )
    return levels.model_copy(update={"lone": float(shares[unit_counts == 1].sum())})


class WordIndex:
    """The distinct words of each text, for a sample of the texts."""

    def __init__(self, texts: pd.Series, units: WeightedUnits) -> None:
        sample = subsample(len(texts), MAX_TEXTS)
        self.units = units.take(sample)
        split = [_WORD.findall(text.casefold()) for text in texts.iloc[sample].tolist()]
        self.lengths = np.array([len(words) for words in split], dtype=np.float64)
        distinct = [dict.fromkeys(words[:_MAX_WORDS_PER_TEXT]) for words in split]
        self._text = np.repeat(np.arange(len(split)), [len(words) for words in distinct])
        flat = np.array([word for words in distinct for word in words], dtype=object)
        self._word, self.words = pd.factorize(flat)
        weights = self.units.weights
        totals = np.bincount(self._word, weights[self._text], len(self.words))
        self.shares: Floats = totals / weights.sum()

    def share_per_text(self, chosen: Array) -> Floats:
        """Return each text's share of the words that `chosen` marks."""
        count = len(self.lengths)
        marked = np.bincount(self._text, chosen[self._word], count)
        return np.asarray(marked / np.maximum(np.bincount(self._text, minlength=count), 1))

    def summary(self) -> TextSummary:
        """Return the summary of these texts."""
        unit_counts = _units_per_level(self._word, self.units.codes[self._text], len(self.words))
        known = unit_counts >= _MIN_UNITS_TO_KNOW
        # A later text will not have helped to make its words known, so neither may one of these.
        unknown = self.share_per_text(unit_counts - 1 < _MIN_UNITS_TO_KNOW)
        return TextSummary(
            lengths=NumberSummary.from_values(self.lengths, self.units),
            unknown=NumberSummary.from_values(unknown, self.units),
            words=_summarise_levels(
                self.words[known], self.shares[known], unit_counts[known], self.units.effective_size
            ),
        )


def hash_levels(values: Array) -> Hashes:
    """Return the hashes under which a summary stores these categories or words."""
    return hash_cells(pd.Series(values, dtype=object))


def subsample(count: int, maximum: int) -> Ints:
    """Return the positions of a fixed random sample of at most `maximum` of `count` rows."""
    if count <= maximum:
        return np.arange(count)
    return np.sort(np.argpartition(mix(np.arange(count, dtype=np.uint64)), maximum)[:maximum])


def _units_per_level(levels: Ints, units: Ints, count: int) -> Ints:
    """Count the distinct units in which each of `count` levels occurs."""
    pairs = pd.unique(units.astype(np.int64) * count + levels)  # several times as fast as NumPy's
    return np.bincount(pairs % max(count, 1), minlength=count)


def _summarise_levels(values: Array, shares: Floats, unit_counts: Ints, n: float) -> LevelSummary:
    hashes = hash_levels(values)
    order = np.argsort(hashes)
    commonest = np.lexsort((hashes, -shares))[:_MAX_NAMES]
    is_common = (unit_counts >= _MIN_UNITS_TO_NAME) & (shares >= _MIN_SHARE_TO_NAME)
    named = commonest[is_common[commonest]]
    return LevelSummary(
        hashes=hashes[order].tolist(),
        shares=shares[order].tolist(),
        names={int(hashes[i]): mask(str(values[i])) for i in named},
        n=n,
    )
