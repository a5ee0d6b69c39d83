"""Compare the row order of two files: their pattern of labels, and where rows are missing."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.types import Array, Bools, Ints
from testonce.data.hashing import count_earlier_copies

PATTERN_ROWS = 1000
_MIN_LABEL_CHANGES, _MIN_BLOCK_ROWS, _MIN_REPLACED_ROWS = 20, 20, 10
_MAX_RELATIVE_MISMATCH = 0.65
_MIN_ORDERED_SHARE = 0.5


def have_same_pattern(old: Array, new: Array, growth: float = 1.0) -> bool:
    """Return whether two runs of label codes start alike, but for spelling and dropped rows.

    `growth` is how many rows the new table has for each of the old one's.
    """
    old = old[:PATTERN_ROWS]
    equal = min(len(old), len(new))
    lengths = {(equal, equal), (len(old), min(round(growth * len(old)), 2 * PATTERN_ROWS))}
    return any(
        _is_aligned(recode(old[:old_length]), recode(new[:new_length]))
        for old_length, new_length in lengths
        for recode in (np.asarray, _recode_by_frequency, _recode_by_appearance)
    )


def have_same_runs(old: Array, new: Array) -> bool:
    """Return whether two runs of label codes are equally long, and change at the same places."""
    return np.array_equal(np.diff(old) != 0, np.diff(new) != 0)


def count_overlap(old: Array, new: Array) -> int:
    """Return the length of the longest end of `old` with which `new` begins.

    >>> count_overlap(np.array([1, 2, 3, 2, 3]), np.array([2, 3, 2, 3, 9]))
    4
    """
    for start in np.flatnonzero(old == new[0]) if len(new) else ():
        if np.array_equal(old[start:], new[: len(old) - start]):
            return len(old) - int(start)
    return 0


def are_grouped(codes: Array, everywhere: Array) -> bool:
    """Return whether these labels form no pattern, as the table has them class by class."""
    shares = np.bincount(everywhere) / len(everywhere)
    expected = len(codes) * float(1 - shares @ shares)
    return bool(np.count_nonzero(np.diff(codes)) < min(_MIN_LABEL_CHANGES, expected / 4))


@dataclass(frozen=True)
class RowGaps:
    """The stretches between matched rows, in two files that have those in the same order."""

    replacing: Bools
    """A mask of the unmatched new rows that stand where earlier rows stood."""
    replaced: Bools
    """The earlier rows that stood there."""
    cut: Bools
    """The earlier rows that left as a block with nothing in its place, as from a rolling window."""

    @classmethod
    def between(
        cls, anchors: tuple[Ints, Ints], old: Ints, missing: Bools, new: Ints, unmatched: Bools
    ) -> Self | None:
        """Find the gaps between the matched `anchors`, or return None if the order has changed.

        All numbers are positions in the files.
        """
        old_anchors, new_anchors = (each[np.argsort(anchors[1])] for each in anchors)
        in_order = _longest_increasing(old_anchors)
        if len(in_order) < max(_MIN_ORDERED_SHARE * len(old_anchors), _MIN_REPLACED_ROWS):
            return None
        old_rows, old_gap, old_rank = _locate_in_gaps(
            old_anchors[in_order], old, ~np.isin(old, old_anchors[in_order])
        )
        new_rows, gap, rank = _locate_in_gaps(new_anchors[in_order], new, unmatched)
        lost, found = (np.bincount(each, minlength=len(in_order) + 1) for each in (old_gap, gap))
        # New rows are added at the ends, so those count only if rows were replaced elsewhere too.
        places = np.minimum(lost, found)
        if places[1:-1].sum() < _MIN_REPLACED_ROWS:
            places[[0, -1]] = 0
        # Of many rows in the place of a few, only those beside a matched row are suspect.
        reach = np.where(found <= 4 * places, found, places)[gap]
        follows = (rank < reach) & (gap > 0)
        precedes = (found[gap] - rank <= reach) & (gap < len(in_order))
        replacing, replaced, cut = (np.zeros(len(each), dtype=bool) for each in (new, old, old))
        replacing[new_rows] = follows | precedes
        replaced[old_rows] = old_rank < places[old_gap]
        gone = np.bincount(old_gap, missing[old_rows], len(lost))
        is_cut = (gone >= np.maximum(_MIN_BLOCK_ROWS, lost / 2)) & (found == 0)
        cut[old_rows] = is_cut[old_gap]
        return cls(replacing, replaced, cut)


def _locate_in_gaps(anchors: Ints, positions: Ints, chosen: Bools) -> tuple[Ints, Ints, Ints]:
    """Return the chosen rows in the file's order, the gap that each is in, and its rank there."""
    rows = np.flatnonzero(chosen)[np.argsort(positions[chosen])]
    gaps = np.searchsorted(anchors, positions[rows])
    return rows, gaps, count_earlier_copies(gaps)


def _longest_increasing(values: Ints) -> list[int]:
    """Return the indices of a longest increasing subsequence, by patience sorting."""
    tails: list[int] = []
    lengths = []
    for value in values.tolist():
        length = bisect_left(tails, value)
        tails[length : length + 1] = [value]
        lengths.append(length)
    chosen: list[int] = []
    for index in reversed(range(len(lengths))):
        if lengths[index] == len(tails) - len(chosen) - 1:
            chosen.append(index)
    return chosen[::-1]


def _is_aligned(old: Array, new: Array) -> bool:
    """Return whether far fewer labels fail to line up than when one run is read backwards."""
    if min(np.count_nonzero(np.diff(each)) for each in (old, new)) < _MIN_LABEL_CHANGES:
        return False  # Any two files that are sorted by label line up.
    left, chance = (min(len(old), len(new)) - _lcs_length(old, each) for each in (new, new[::-1]))
    if np.array_equal(old, new):
        return chance > 3
    return bool(left < min(_MAX_RELATIVE_MISMATCH * chance, chance - 2.5 * np.sqrt(chance) - 2))


def _lcs_length(old: Array, new: Array) -> int:
    """Return the length of the longest common subsequence, by Hyyrö's bit-parallel method."""
    masks = {
        code: int.from_bytes(np.packbits(old == code, bitorder="little").tobytes(), "little")
        for code in np.unique(old).tolist()
    }
    row = ones = (1 << len(old)) - 1
    for code in new.tolist():
        matches = row & masks.get(code, 0)
        row = ((row + matches) | (row - matches)) & ones
    return len(old) - row.bit_count()


def _recode_by_frequency(codes: Array) -> Array:
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.asarray(ranks[codes])


def _recode_by_appearance(codes: Array) -> Array:
    return np.asarray(pd.factorize(codes)[0])
