"""Encode categories and texts without storing the values that the encoders were fitted on.

A level or a term may be a name or an address, and no pattern can tell. So one that occurs in a
single row is not learnt at all, and the others are stored as 32-bit hashes.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import murmurhash3_32

from testonce.runtime.steps import TOKEN

Codes = NDArray[np.intp]

MIN_ROWS = 2
_TERM_HASHES = 2**31 - 1
_HASHED = "\x01#"


def hash_values(values: Iterable[Any]) -> NDArray[np.uint32]:
    """Return the hash of each value's text. What `as_hashed` wrote has the hash of its original."""
    return np.fromiter(map(_hash, map(str, values)), dtype=np.uint32)


def as_hashed(level: str) -> str:
    """Return a spelling that the encoders here take for `level`, and that does not show it."""
    return f"{_HASHED}{_hash(level)}"


def _hash(text: str) -> int:
    if text.startswith(_HASHED) and text.removeprefix(_HASHED).isdecimal():
        return int(text.removeprefix(_HASHED)) % 2**32
    return int(murmurhash3_32(text.encode(errors="replace"), positive=True))


def repeated_levels(cells: pd.Series) -> list[str]:
    """Return the sorted levels that enough rows hold. A bootstrap's repeats count once."""
    counts = cells[~cells.index.duplicated()].astype("str").fillna("").value_counts()
    return sorted(counts.index[counts >= MIN_ROWS])


class LevelCodes(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An ordinal encoder of each column's levels. Rare and new ones share the last number.

    pandas reads the code 007 from a CSV file as 7, so a number that is no level itself stands for
    the one level that has its value.
    """

    def fit(self, frame: pd.DataFrame, target: Any = None) -> Self:
        """Store the hashes of each column's repeated levels."""
        hashes, codes, self.counts_ = [], [], []
        for _, cells in frame.items():
            levels = repeated_levels(cells)
            numbers = _as_numbers(levels).drop_duplicates(keep=False).dropna()
            hashes.append(np.concatenate([hash_values(levels), _hash_numbers(numbers)]))
            codes.append(np.concatenate([np.arange(len(levels)), numbers.index]))
            self.counts_.append(len(levels))
        # Flat arrays, since a table may have thousands of columns.
        columns = np.repeat(np.arange(len(hashes)), [len(each) for each in hashes])
        self.keys_, first = np.unique(_keys(columns, np.concatenate(hashes)), return_index=True)
        self.codes_ = np.concatenate(codes).astype(np.intp)[first]
        return self

    def transform(self, frame: pd.DataFrame) -> Codes:
        """Return the number of each cell's level."""
        coded = np.empty(frame.shape, dtype=np.intp, order="F")
        for column, (_, cells) in enumerate(frame.items()):
            count, (places, levels) = self.counts_[column], _factorize_as_text(cells)
            codes = self._look_up(column, hash_values(levels))
            if (new := codes < 0).any():
                codes[new] = self._look_up(column, _hash_numbers(_as_numbers(levels[new])))
            coded[:, column] = np.where(codes < 0, count, codes)[places]
        return coded

    def _look_up(self, column: int, hashes: NDArray[np.uint32]) -> Codes:
        return np.append(self.codes_, -1)[positions_in(self.keys_, _keys(column, hashes))]


class OrdinalLevels(LevelCodes):
    """The level codes as floats. Rare and new levels are missing, unless the fit saw rare ones."""

    def fit(self, frame: pd.DataFrame, target: Any = None) -> Self:
        """Store each column's repeated levels, and whether it has others."""
        super().fit(frame)
        self.has_rare_ = (super().transform(frame) == self.counts_).any(axis=0)
        return self

    def transform(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return the number of each cell's level, or NaN."""
        codes = super().transform(frame)
        return np.where((codes < self.counts_) | self.has_rare_, codes, np.nan)


def _factorize_as_text(cells: pd.Series) -> tuple[Codes, NDArray[Any]]:
    """Return each cell's place among the distinct texts, and those. An empty cell is "" there."""
    texts = cells.array if cells.dtype == "str" else cells.astype("str").array
    places, levels = texts.factorize(use_na_sentinel=False)
    return places, levels.to_numpy(dtype=object, na_value="")


class TargetMeans(BaseEstimator):  # type: ignore[misc]
    """A target encoder, which replaces `columns` by the target's shrunken mean at each level.

    The method is from Micci-Barreca (2001).
    """

    def __init__(self, columns: Sequence[str], has_classes: bool) -> None:
        self.columns = columns
        self.has_classes = has_classes

    def fit_transform(
        self, frame: pd.DataFrame, target: Any, folds: Sequence[tuple[Codes, Codes]]
    ) -> pd.DataFrame:
        """Encode the held rows of each fold from its other rows, so that none sees its own target.

        A row gets the overall mean if those rows lack its level, since their own mean would tell
        the folds apart, and if no fold holds it, as for the earliest rows in time.
        """
        self.levels_ = LevelCodes().fit(frame[list(self.columns)])
        codes = self.levels_.transform(frame[list(self.columns)])
        kind = "continuous"
        if self.has_classes and (count := len(np.unique(target))) > 1:
            kind = "binary" if count == 2 else "multiclass"
        everything, is_held = np.arange(len(frame)), np.zeros(len(frame), dtype=bool)
        is_known = np.zeros(codes.shape, dtype=bool)
        for fit, held in folds:
            is_held[held] = True
            is_known[held] = np.column_stack([np.isin(c[held], c[fit]) for c in codes.T])
        # TargetEncoder insists that the folds hold every row.
        self.encoder_ = TargetEncoder(
            target_type=kind, cv=[*folds, (everything, everything[~is_held])]
        )
        means = self.encoder_.fit_transform(codes, target)
        overall = np.atleast_1d(self.encoder_.target_mean_)
        is_known = np.repeat(is_known, len(overall), axis=1)
        means = np.where(is_known, means, np.tile(overall, len(self.columns)))
        self.encoder_.set_params(cv=len(folds))  # the folds' rows are no part of the model
        return self._with(frame, means)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Encode new rows with the means over all training rows."""
        codes = self.levels_.transform(frame[list(self.columns)])
        return self._with(frame, self.encoder_.transform(codes))

    def _with(self, frame: pd.DataFrame, means: Any) -> pd.DataFrame:
        width = means.shape[1] // len(self.columns)
        names = [f"{name} (target mean {i})" for name in self.columns for i in range(width)]
        encoded = pd.DataFrame(means, index=frame.index, columns=names)
        return pd.concat([frame.drop(columns=list(self.columns)), encoded], axis=1)


class TermCounts(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A counter of the n-grams of words or characters that at least `MIN_ROWS` texts hold.

    It is a `CountVectorizer` whose vocabulary, `terms_`, is a sorted array of hashes.
    """

    def __init__(
        self,
        analyzer: str = "word",
        ngram_range: tuple[int, int] = (1, 1),
        max_features: int | None = None,
        token_pattern: str = TOKEN,
    ) -> None:
        self.analyzer = analyzer
        self.ngram_range = ngram_range
        self.max_features = max_features
        self.token_pattern = token_pattern

    def fit(self, texts: Sequence[str], target: Any = None) -> Self:
        """Learn the vocabulary."""
        self.fit_transform(texts)
        return self

    def fit_transform(self, texts: Sequence[str], target: Any = None) -> Any:
        """Learn the vocabulary, and return the texts' counts."""
        counts = self._count(texts)
        places, terms = pd.factorize(counts.indices)
        totals = np.bincount(places, counts.data, len(terms))
        common = np.flatnonzero(np.bincount(places, minlength=len(terms)) >= MIN_ROWS)
        commonest = common[np.lexsort((terms[common], -totals[common]))[: self.max_features]]
        self.terms_ = np.sort(terms[commonest])
        return self._known(counts)

    def transform(self, texts: Sequence[str]) -> Any:
        """Return a sparse matrix of each text's counts of the known terms."""
        return self._known(self._count(texts))

    def _count(self, texts: Sequence[str]) -> Any:
        counter = HashingVectorizer(
            analyzer=self.analyzer,
            token_pattern=self.token_pattern if self.analyzer == "word" else None,
            ngram_range=self.ngram_range,
            n_features=_TERM_HASHES,
            alternate_sign=False,
            norm=None,
        )
        return counter.transform(texts)

    def _known(self, counts: Any) -> Any:
        columns = positions_in(self.terms_, counts.indices)
        known = columns >= 0
        starts = np.concatenate([[0], np.cumsum(known)])[counts.indptr]
        # Later steps need two columns, even where no term repeats.
        shape = counts.shape[0], max(len(self.terms_), 2)
        return sparse.csr_matrix((counts.data[known], columns[known], starts), shape=shape)


def positions_in(known: NDArray[Any], values: NDArray[Any]) -> Codes:
    """Return each value's position in the sorted array `known`, or -1."""
    if not len(known):
        return np.full(len(values), -1)
    places = np.minimum(np.searchsorted(known, values), len(known) - 1)
    return np.where(known[places] == values, places, -1)


def _keys(columns: Any, hashes: NDArray[np.uint32]) -> NDArray[np.int64]:
    return np.asarray(columns * np.int64(2**32) + hashes)


def _as_numbers(levels: Any) -> pd.Series:
    return pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").astype(np.float64)


def _hash_numbers(numbers: pd.Series) -> NDArray[np.uint32]:
    return hash_values(f"{_HASHED}={number!r}" for number in numbers.tolist())
