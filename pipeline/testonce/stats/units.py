"""Resampling units for rows that are ordered in time."""

import numpy as np

from testonce.core.arrays import Array, Ints

BLOCKS = 20
"""Longer blocks hold more of the dependence; below about 20, the t quantile widens intervals."""


def time_blocks(times: Array) -> Ints:
    """Number consecutive blocks of about equally many rows. Equal times share a block."""
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) <= BLOCKS:
        return moment
    middles = np.cumsum(sizes) - sizes / 2
    _, blocks = np.unique((middles * BLOCKS / len(times)).astype(np.intp), return_inverse=True)
    return blocks[moment]
