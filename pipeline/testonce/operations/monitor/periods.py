"""Divide the monitored rows into periods, by the calendar or by a number of rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from testonce.config.operations import Span
from testonce.core.errors import InputError
from testonce.core.types import Array, Ints

MAX_PERIODS = 1000
_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


@dataclass(frozen=True)
class Period:
    """The rows of one period."""

    name: str
    rows: Ints
    """Positions among the monitored rows."""
    start: pd.Timestamp | None = None
    """When it began, if the rows have dates."""


def split_into_periods(
    positions: Ints, times: Array | None, span: Span | int | None
) -> list[Period]:
    """Return the periods in order, leaving out those without rows.

    `positions` are the rows' places in their table. Without a `span`, dated rows are divided by
    month, and others make one period.
    """
    dated = times is not None and times.dtype.kind == "M"
    order = np.arange(len(positions)) if times is None else np.argsort(times, kind="stable")
    if span is None and not dated:
        return [Period("all rows", order)]
    if isinstance(span, int):
        _check_period_count(-(-len(order) // span), span)
        ranks = positions if times is None else np.arange(len(order))
        return [
            Period(
                f"rows {ranks[at] + 1:,} to {ranks[at : at + span][-1] + 1:,}",
                order[at : at + span],
                pd.Timestamp(times[order[at]]) if times is not None and dated else None,
            )
            for at in range(0, len(order), span)
        ]
    if times is None or not dated:
        raise InputError(
            f"monitor.period={span} needs dates in data.time. Name their column, or give a "
            "number of rows, as in monitor.period=5000."
        )
    codes, spans = (
        pd.DatetimeIndex(times[order]).to_period(_FREQUENCIES[span or "month"]).factorize()
    )
    _check_period_count(len(spans), span or "month")
    parts = np.split(order, np.flatnonzero(np.diff(codes)) + 1)
    return [
        Period(f"{each.start_time:%G-W%V}" if span == "week" else str(each), rows, each.start_time)
        for each, rows in zip(spans, parts, strict=True)
    ]


def _check_period_count(count: int, span: Span | int) -> None:
    if count > MAX_PERIODS:
        raise InputError(
            f"monitor.period={span} makes {count:,} periods, and {MAX_PERIODS:,} is the most. "
            "Choose a longer one, or set monitor.since."
        )


def keep_lists_whole(periods: list[Period], lists: Ints) -> list[Period]:
    """Move each row to the first period that holds a row of its list, and drop empty periods."""
    numbers = np.empty(len(lists), dtype=np.intp)
    for number, period in enumerate(periods):
        numbers[period.rows] = number
    first = pd.Series(numbers).groupby(lists).transform("min").to_numpy()
    return [replace(periods[n], rows=np.flatnonzero(first == n)) for n in np.unique(first)]
