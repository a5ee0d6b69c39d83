"""How many rows repeat by coincidence, in a table whose columns take few values.

Coincidences survive when a fine column is shuffled among the rows, since other rows then
coincide instead. Copies do not.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from testonce.core.arrays import Floats, Hashes
from testonce.data.hashing import hash_cells, mix, repeated_share
from testonce.data.rows import Rows
from testonce.leakage.sample import hash_order

FINE = 0.1
"""Columns are fine if two random rows agree on them at most this often."""
TRIES = 4
DEPENDENCE = 2.0
"""A shuffle also breaks real ties between columns, so it undercounts by up to this factor."""


def coincidental_share(rows: Rows) -> float:
    """The part of `repeated_share` that chance can explain."""
    observed = repeated_share(rows.content)
    if rows.roles.texts or observed == 0:
        return 0.0
    order = hash_order(rows.content)
    columns = [
        mix(hash_cells(rows.frame[name])[order], place)
        for place, name in enumerate(rows.roles.content)
    ]
    whole = np.sum(columns, axis=0, dtype=np.uint64)
    shuffle = np.random.default_rng(0).permutation(len(rows))
    shuffled = (
        repeated_share(whole - block + block[shuffle])
        for block in islice(_fine_blocks(columns), TRIES)
    )
    return min(observed, DEPENDENCE * max(shuffled, default=1.0))


def _fine_blocks(columns: list[Hashes]) -> Iterator[Hashes]:
    """Disjoint sets of columns, finest first, each hashed as one."""
    block = np.zeros_like(columns[0])
    for column in sorted(columns, key=_agreement):
        block = block + column
        if _agreement(block) <= FINE:
            yield block
            block = np.zeros_like(block)


def _agreement(column: Hashes) -> float:
    shares: Floats = np.bincount(pd.factorize(column)[0]) / len(column)
    return float(shares @ shares)
