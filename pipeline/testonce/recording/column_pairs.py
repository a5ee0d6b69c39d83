"""Count how the coarse levels of each pair of columns go together, to test their relations.

A number becomes one of about five quantile bins, and a category its rank among the five commonest.
Only the counts are kept, so that a shared store gets no row.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.types import Array
from testonce.metrics.drift import shares
from testonce.recording.distributions import LevelSummary, NumberSummary, hash_levels
from testonce.stats.relations import LEVELS, PairCounts
from testonce.stats.two_sample import WeightedUnits

Codebook = Mapping[str, NumberSummary | LevelSummary]
"""By column, the summary from which its levels follow."""

_FORMAT = 1
_MAX_ROWS, _MAX_COLUMNS = 4000, 100
_OTHER, _MISSING = LEVELS - 2, LEVELS - 1


@dataclass(frozen=True)
class ColumnPairs:
    """The counts of a sample's pairs of columns, with the names of those columns."""

    names: list[str]
    pairs: PairCounts

    @classmethod
    def count(cls, codebook: Codebook, frame: pd.DataFrame, units: WeightedUnits) -> Self:
        """Count a sample of the rows, in those columns of the codebook that the frame has."""
        names = [name for name in codebook if name in frame][:_MAX_COLUMNS]
        rows = np.random.default_rng(0).permutation(len(frame))[:_MAX_ROWS]
        codes = np.empty((len(rows), len(names)), dtype=np.uint8)
        for at, name in enumerate(names):
            codes[:, at] = _encode_cells(codebook[name], frame[name].iloc[rows])
        units = units.take(rows)
        renumbered = WeightedUnits(pd.factorize(units.codes)[0], units.weights, units.row_worth)
        return cls(names, PairCounts.of(codes, renumbered))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote."""
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            if arrays["format"] > _FORMAT:
                raise InputError("The champion was written by a newer testonce. Upgrade.")
            return cls(arrays["names"].tolist(), PairCounts(arrays["counts"], arrays["sizes"]))

    def to_bytes(self) -> bytes:
        """Serialise the counts as a NumPy archive."""
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            format=_FORMAT,
            names=np.array(self.names, dtype=str),
            counts=self.pairs.counts,
            sizes=self.pairs.sizes,
        )
        return buffer.getvalue()

    def select(self, names: list[str]) -> PairCounts:
        """Return the counts of these columns."""
        return self.pairs.select([self.names.index(name) for name in names])


def _encode_cells(summary: NumberSummary | LevelSummary, cells: pd.Series) -> Array:
    if isinstance(summary, NumberSummary):
        bins = shares(np.array(summary.counts))
        levels = np.minimum((np.cumsum(bins) - bins / 2) * _OTHER, _OTHER - 1).astype(np.uint8)
        codes = levels[np.searchsorted(summary.cuts, cells.to_numpy(np.float64))]
    else:
        order = np.argsort(-np.array(summary.shares), kind="stable")[:_OTHER]
        commonest = pd.Index(np.array(summary.hashes, dtype=np.uint64)[order])
        found, values = pd.factorize(cells)
        ranks = commonest.get_indexer(pd.Index(hash_levels(np.asarray(values, dtype=object))))
        codes = np.append(np.where(ranks < 0, _OTHER, ranks), _MISSING)[found]
    return np.where(cells.isna(), _MISSING, codes)
