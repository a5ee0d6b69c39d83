"""Offer a split's folds to scikit-learn. An estimator may keep its `cv`, so it lies here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Positions = NDArray[np.intp]
FoldList = list[tuple[Positions, Positions]]


@dataclass(frozen=True, eq=False, repr=False)
class SplitFolds:
    """A cross-validator that follows the split's rule: its classes, groups, time and duplicates.

    It divides the train rows, or the train and validation rows together. The rows of a DataFrame
    are found by their index, so they may be reordered or fewer. Those of an array must be all of
    them, in their order.
    """

    keys: NDArray[np.uint64]
    """The hash of each row's index label: the train rows, and then the validation rows."""
    train_rows: int
    train_folds: FoldList | str
    """The rows to fit on and to hold out, as positions in `keys`; or why there are no folds."""
    development_folds: FoldList | str

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """Yield the positions in `X` of each fold's rows to fit on, and of those to score."""
        places = self._locate(X)
        folds = self.train_folds if places.max() < self.train_rows else self.development_folds
        if isinstance(folds, str):
            raise ValueError(folds)
        for fold in folds:
            fit, held = (np.flatnonzero(np.isin(places, part)) for part in fold)
            if len(fit) and len(held):  # an outer fold may have taken all of them
                yield fit, held

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds of `X`, or else of the train rows."""
        return sum(1 for _ in self.split(np.empty(self.train_rows) if X is None else X))

    def __repr__(self) -> str:
        return f"SplitFolds(train_rows={self.train_rows})"

    def _locate(self, rows: Any) -> Positions:
        count = rows.shape[0] if hasattr(rows, "shape") else len(rows)
        is_whole = count in (self.train_rows, len(self.keys))
        if isinstance(rows, pd.DataFrame | pd.Series):
            places = pd.Index(self.keys).get_indexer(pd.Index(hash_index(rows.index)))
            # An index that was reset holds labels of other rows.
            was_reset = rows.index.equals(pd.RangeIndex(count))
            if places.min() >= 0 and (not was_reset or places.max() < count):
                return places
            is_whole &= was_reset
        if not is_whole:
            raise ValueError(
                f"split.cv cannot tell which rows these {count:,} are. Give it split.train, or "
                "that and split.validation: with their index, or whole and in their order."
            )
        return np.arange(count)


def hash_index(index: pd.Index) -> NDArray[np.uint64]:
    """Hash each label of an index, since a label may name a person."""
    return np.asarray(pd.util.hash_pandas_object(index), dtype=np.uint64)
