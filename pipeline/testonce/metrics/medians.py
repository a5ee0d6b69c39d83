"""A weighted median in every resample, without a pass over the rows for each."""

import math
from dataclasses import dataclass

import numpy as np

from testonce.core.arrays import Floats, Ints
from testonce.metrics.tallies import Draws, Sums

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Median:
    """Totals by blocks of the sorted values find the block that holds it, which is then read."""

    values: Floats

    def totals(self, draws: Draws) -> Floats:
        order = np.argsort(self.values, kind="stable")
        size = math.isqrt(len(order)) + 1
        blocks = np.empty(len(order), dtype=np.intp)
        blocks[order] = np.arange(len(order)) // size
        by_block = Sums(blocks[:, None], np.ones(1), (int(blocks.max()) + 1,)).totals(draws)
        running = np.vstack([np.zeros(draws.size), by_block.cumsum(axis=0)])
        half = running[-1] / 2
        # Where exactly half of the weight lies below a gap, the median is in its middle.
        below, above = (
            self.values[_reaching(half * (1 + nudge), running, order, size, draws)]
            for nudge in (-_ROUNDING, _ROUNDING)
        )
        return np.where(half > 0, below / 2 + above / 2, np.nan)[None]


def _reaching(weight: Floats, running: Floats, order: Ints, size: int, draws: Draws) -> Ints:
    """In each resample, the row at which the sorted rows first add up to its `weight`."""
    each = np.arange(draws.size)
    block = (running[1:] < weight).sum(axis=0)
    rows = order[np.minimum(block[:, None] * size + np.arange(size), len(order) - 1)]
    drawn = draws.weights[rows] * draws.counts[draws.units[rows], each[:, None]]
    short = drawn.cumsum(axis=1) < (weight - running[block, each])[:, None]
    return np.asarray(rows[each, np.minimum(short.sum(axis=1), size - 1)])
