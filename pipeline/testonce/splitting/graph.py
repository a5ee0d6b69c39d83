"""Small array tools for codes, pairs and connected components."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from testonce.core.arrays import Array, Ints

NO_PAIRS: Ints = np.empty((0, 2), dtype=np.intp)


def codes_of(values: Array) -> Ints:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def components(pairs: Ints, size: int) -> Ints:
    """Label `size` nodes so that linked ones share a label."""
    links = coo_array((np.ones(len(pairs), dtype=bool), tuple(pairs.T)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.intp)


def distinct_pairs(pairs: Ints) -> Ints:
    """Each pair of different nodes once, sorted, with the lower node first."""
    low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
    packed = np.sort((low.astype(np.int64) << 32 | high)[low != high])
    packed = packed[np.diff(packed, prepend=-1) != 0]
    return np.column_stack([packed >> 32, packed & 0xFFFFFFFF]).astype(np.intp)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges of these lengths from these starts, end to end."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


def rank_within(codes: Array, order: Ints) -> Ints:
    """For each item, how many with its code come before it in `order`."""
    grouped = order[np.argsort(codes[order], kind="stable")]
    counted = np.empty(len(codes), dtype=np.intp)
    counted[grouped] = np.arange(len(codes)) - np.searchsorted(codes[grouped], codes[grouped])
    return counted
