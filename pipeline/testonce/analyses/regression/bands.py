"""Cutting rows into bands of size or of time, and measuring each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.grouping import group_names, in_reading_order, readable_edges, written
from testonce.core.arrays import Array, Floats, Ints
from testonce.core.estimate import Estimate
from testonce.core.section import Table
from testonce.metrics.regression import Regressed
from testonce.stats.estimates import estimate, rows_by_group

Bands = dict[str, Ints]
"""Each band's positions, in reading order."""
Measured = dict[str, dict[str, Estimate]]
"""By band and metric."""

_PERIODS = (0.25, 0.5, 0.75)


def by_name(names: Array) -> Bands:
    found = dict(rows_by_group(names))
    return {name: found[name] for name in in_reading_order(found)}


def by_size(values: Floats) -> Bands:
    return by_name(group_names(pd.Series(values), pd.Series(values)))


def by_period(times: Array) -> Bands:
    starts = np.concatenate([[times.min()], readable_edges(times, _PERIODS)])
    period = np.searchsorted(starts, times, side="right") - 1
    return {f"from {written(starts[at])}": np.flatnonzero(period == at) for at in np.unique(period)}


def equal_parts(values: Array, count: int) -> list[Ints]:
    """Up to `count` runs of the sorted values, of about equally many rows. Ties stay together."""
    _, level, sizes = np.unique(values, return_inverse=True, return_counts=True)
    part = ((np.cumsum(sizes) - sizes / 2) * count / len(values)).astype(np.intp)[level]
    return [np.flatnonzero(part == number) for number in np.unique(part)]


def measure(context: Context[Regressed], bands: Bands, names: Sequence[str]) -> Measured:
    metrics, outputs = {name: context.metrics[name] for name in names}, context.outputs
    return {
        band: estimate(
            metrics,
            [seed.take(rows) for seed in outputs.seeds],
            outputs.sample.take(rows),
            context.measuring,
        )
        for band, rows in bands.items()
    }


def as_table(
    context: Context[Regressed],
    measured: Measured,
    *,
    name: str,
    title: str,
    heading: str,
    note: str | None = None,
) -> Table:
    names = list(next(iter(measured.values())))
    return Table(
        name=name,
        title=title,
        columns=[heading, "Rows", *(context.metrics[each].title for each in names)],
        rows=[[band, found[names[0]].n, *found.values()] for band, found in measured.items()],
        note=note,
    )
