"""Keeping an analysis within its row budget."""

from dataclasses import replace

import numpy as np

from testonce.analyses.context import Context
from testonce.core.arrays import Ints
from testonce.core.outputs import P

CURVE_ROWS = 50_000
"""The budget of curves and the tables beside them, which more rows would hardly change."""


def narrowed(context: Context[P], positions: Ints) -> Context[P]:
    return replace(
        context, outputs=context.outputs.take(positions), rows=context.rows.take(positions)
    )


def some_positions(count: int, most: int) -> Ints:
    """The same random positions every time, ascending."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def thinned(context: Context[P], most: int) -> tuple[Context[P], str | None]:
    """At most `most` random rows, and a sentence that says so if any were left out."""
    count = len(context.outputs.sample)
    if count <= most:
        return context, None
    said = f"This rests on a random {most:,} of the {count:,} rows."
    return narrowed(context, some_positions(count, most)), said
