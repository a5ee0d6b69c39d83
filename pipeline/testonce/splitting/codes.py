"""Represent rows, classes and components as the integers that splits are drawn from.

A code numbers a class or a component, a pair links two rows, and a key is a row's hash. None of
them depends on the file's order, and so no split does.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from testonce.core.types import Array, Bools, Hashes, Ints
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.rows import Rows

NO_PAIRS: Ints = np.empty((0, 2), dtype=np.intp)


def encode_sorted(values: Array) -> Ints:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def label_components(pairs: Ints, size: int) -> Ints:
    """Label `size` nodes by their connected component, given links of shape (pairs, 2)."""
    links = coo_array((np.ones(len(pairs), dtype=bool), tuple(pairs.T)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.intp)


def deduplicate_pairs(pairs: Ints) -> Ints:
    """Return each pair of different nodes once, sorted, with the lower node first."""
    low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
    packed = np.sort((low.astype(np.int64) << 32 | high)[low != high])
    packed = packed[np.diff(packed, prepend=-1) != 0]
    return np.column_stack([packed >> 32, packed & 0xFFFFFFFF]).astype(np.intp)


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the ranges of these lengths from these starts, end to end."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


def rank_within(codes: Array, order: Ints) -> Ints:
    """Count, for each item, how many with its code come before it in `order`."""
    grouped = order[np.argsort(codes[order], kind="stable")]
    counted = np.empty(len(codes), dtype=np.intp)
    counted[grouped] = np.arange(len(codes)) - np.searchsorted(codes[grouped], codes[grouped])
    return counted


@dataclass(frozen=True)
class ClassCodes:
    """Labels as codes into their sorted names. A task without classes has a single class."""

    codes: Ints
    names: list[str]
    labels: Bools | None = None
    """Where rows have several labels: which each has, shape (rows, labels). A draw balances them,
    but no label has to reach every part, so the rows count as one class."""

    @classmethod
    def of(cls, strata: Array | None, rows: int) -> Self:
        """Encode the labels in `strata`, or put all `rows` into one class if there are none."""
        if strata is None:
            return cls(np.zeros(rows, dtype=np.intp), [""])
        if strata.ndim == 2:
            return cls(np.zeros(rows, dtype=np.intp), [""], strata)
        codes, labels = pd.factorize(strata, use_na_sentinel=False)
        names, ranks = np.unique([str(label) for label in labels], return_inverse=True)
        return cls(ranks[codes], names.tolist())

    @property
    def strata(self) -> Array:
        """What `assign_parts` is to balance."""
        return self.codes if self.labels is None else self.labels

    def counts(self, rows: Array) -> Ints:
        """Count these rows by class."""
        return np.bincount(self.codes[rows], minlength=len(self.names))

    def count_components(self, components: Ints) -> Ints:
        """Count the components in which each class occurs."""
        cells = pd.unique(components * len(self.names) + self.codes)
        return np.bincount(cells % len(self.names), minlength=len(self.names))


def hash_groups(rows: Rows) -> Hashes | None:
    """Hash each row's group, or return None if there is no group column."""
    return None if rows.roles.group is None else hash_cells(rows.frame[rows.roles.group])


def compute_row_keys(rows: Rows) -> Hashes:
    """Give each row a different hash, from its content and its rank among identical rows."""
    keys = mix(rows.content)
    tied = np.flatnonzero(pd.Series(rows.content).duplicated(keep=False).to_numpy())
    roles, frame = rows.roles, rows.frame.iloc[tied]
    # Identifiers come last: they only order rows that nothing else tells apart.
    described = [roles.target, roles.group, roles.time, roles.weight, *roles.subgroups]
    tie_breaks = [
        hash_rows(frame, [name for name in names if name is not None])
        for names in ([roles.id, *roles.identifiers], described)
    ]
    ranks = rank_within(rows.content[tied], np.lexsort(tie_breaks))
    keys[tied] = mix(rows.content[tied], ranks.astype(np.uint64))
    return keys


def sort_components(components: Ints, keys: Hashes) -> tuple[Ints, Hashes]:
    """Renumber components in the order of their lowest key, and return the codes and those keys."""
    codes = encode_sorted(components)
    least = np.full(codes.max(initial=-1) + 1, ~np.uint64(0))
    np.minimum.at(least, codes, keys)
    order = np.argsort(least, kind="stable")
    return np.argsort(order)[codes], least[order]
