"""Infer the frequency and the season of series from their times, and name their gaps."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.types import Array, Ints
from testonce.runtime.forecasting.history import ONLY_SERIES
from testonce.runtime.forecasting.times import (
    BUSINESS_DAYS,
    DAY,
    TimeGrid,
    day_in_month,
    day_of_month,
)

HOUR = DAY // 24
_MAX_JITTER = 0.3
"""How far a time may lie from the grid, in steps, as when a week's figure comes a day early."""
_REGULAR_SHARE = 0.8
_BUSINESS_SHARE = 0.75
_MAX_TYPICAL_GAP = 30
_MIN_WEEKS = 2
_MIN_HALF_MONTH = 12 * DAY
_MONTHS = {1: "monthly", 3: "quarterly", 12: "yearly"}
_LENGTHS = {HOUR: "hourly", DAY: "daily", 7 * DAY: "weekly"}
_UNITS = {"day": DAY, "hour": HOUR, "minute": HOUR // 60, "second": 10**6, "microsecond": 1}


def infer_grid(codes: Ints, times: Array) -> TimeGrid:
    """Find the grid on which the times of all series lie.

    Raises InputError if there is none. `codes` tells the series apart.
    """
    is_dated = times.dtype.kind == "M"
    if not is_dated and (broken := times[times % 1 != 0]).size:
        raise InputError(
            f"data.time holds {broken[0]:g}, but must hold dates or whole-number steps."
        )
    ticks = (times.astype("datetime64[us]") if is_dated else times).astype(np.int64)
    order = np.lexsort([ticks, codes])
    earlier, later = ticks[order][:-1], ticks[order][1:]
    follows = (np.diff(codes[order]) == 0) & (earlier < later)
    earlier, later = earlier[follows], later[follows]
    if not len(later):
        raise InputError(
            "No series has two times, so there is nothing to forecast from. Check data.time and "
            "data.series."
        )
    gaps, anchor = later - earlier, int(ticks.min())
    if not is_dated:
        return TimeGrid("number", int(np.gcd.reduce(gaps)), anchor)
    usual = _find_mode(gaps)
    if gaps.min() >= 25 * DAY and not (usual % (7 * DAY) == 0 and _is_regular(gaps, usual, 0.9)):
        months = _count_months(later) - _count_months(earlier)
        if months.min() > 0:
            return _choose_monthly_grid(ticks, int(np.gcd.reduce(months)))
    if gaps.min() >= _MIN_HALF_MONTH and (gaps % (7 * DAY)).any() and (days := _find_days(ticks)):
        return TimeGrid("half_month", 1, anchor, first_day=days[0], second_day=days[1])
    if abs(usual - DAY) <= HOUR:  # across a change of the clocks too
        return _choose_daily_grid(ticks, gaps, later)
    off_grid = np.abs(gaps / usual - np.maximum(np.round(gaps / usual), 1)) > _MAX_JITTER
    if not off_grid.any():
        return TimeGrid("microsecond", usual, _find_anchor(ticks, usual))
    finest = int(np.gcd.reduce(gaps))
    if _is_regular(gaps, usual, _REGULAR_SHARE) or np.median(gaps) > _MAX_TYPICAL_GAP * finest:
        raise _irregular(later[off_grid], usual)
    if finest == DAY:
        return _choose_daily_grid(ticks, gaps, later)
    return TimeGrid("microsecond", finest, anchor)


def _find_mode(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _is_regular(gaps: Ints, usual: int, share: float) -> bool:
    return bool(np.mean(gaps == usual) >= share)


def _count_months(ticks: Ints) -> Ints:
    return ticks.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _find_anchor(ticks: Ints, size: int) -> int:
    """Return the first time that has the usual place within a step."""
    return int(ticks[ticks % size == _find_mode(ticks % size)].min())


def _choose_monthly_grid(ticks: Ints, size: int) -> TimeGrid:
    """Return the grid of months, on their last day or their first or last business day if need be.

    A few dates may differ from the business days, which know of no holidays.
    """
    grid = TimeGrid("month", size, int(ticks.min()))
    times = np.unique(ticks).astype("datetime64[us]")

    def share_on(candidate: TimeGrid) -> float:
        return float(np.mean(candidate.shift(times, np.zeros(len(times), np.int64)) == times))

    if share_on(month_end := replace(grid, month_end=True)) == 1:
        return month_end
    if np.ptp(day_of_month(times)) > 0:
        for candidate in (grid, month_end):
            if share_on(business := replace(candidate, weekmask=BUSINESS_DAYS)) >= _BUSINESS_SHARE:
                return business
    return grid


def _find_days(ticks: Ints) -> tuple[int, int] | None:
    """Return the two days of the month on which all times lie, if there are such."""
    dates = np.unique(ticks // DAY).astype("datetime64[D]")
    days = day_of_month(dates)
    first, second = int(days.min()), int(days.max())
    is_second = dates == day_in_month(dates.astype("datetime64[M]"), second)
    are_apart = (second - first) * DAY >= _MIN_HALF_MONTH
    return (first, second) if are_apart and ((days == first) | is_second).all() else None


def _choose_daily_grid(ticks: Ints, gaps: Ints, later: Ints) -> TimeGrid:
    """Return the grid of all days, or of the weekdays that have values, such as business days."""
    if (early := gaps < (1 - _MAX_JITTER) * DAY).any():
        raise _irregular(later[early], DAY)
    grid = TimeGrid("microsecond", DAY, _find_anchor(ticks, DAY))
    days = np.unique(ticks // DAY)
    weekdays = set((days + 3) % 7)
    if len(weekdays) == 7 or len(days) < _MIN_WEEKS * len(weekdays):
        return grid
    weekmask = "".join("01"[day in weekdays] for day in range(7))
    return replace(grid, unit="weekday", size=1, weekmask=weekmask)


def _irregular(ticks: Ints, usual: int) -> InputError:
    first = format_time(ticks.min().astype("datetime64[us]"))
    return InputError(
        f"The times are not evenly spaced: they are most often {_describe_length(usual)} apart, "
        f"but not at {first}. Correct that time, or sum or average the rows by period."
    )


def infer_season(grid: TimeGrid) -> int:
    """Return the steps in a day, a week or a year, whichever is the frequency's usual season."""
    if grid.unit == "weekday":
        return grid.weekmask.count("1")
    if grid.unit == "month":
        return 12 // grid.size if 12 % grid.size == 0 else 1
    if grid.unit == "half_month":
        return 24
    if grid.unit == "number":
        return 1
    cycles = (HOUR if grid.size < HOUR // 60 else DAY, 7 * DAY, 364 * DAY)
    return next((c // grid.size for c in cycles if c > grid.size and c % grid.size == 0), 1)


def describe_grid(grid: TimeGrid) -> str:
    """Name the frequency, such as "hourly" or "every 15 minutes"."""
    if grid.unit == "number":
        return "whole-number steps" + f" of {grid.size}" * (grid.size > 1)
    if grid.unit == "month":
        return _MONTHS.get(grid.size, f"every {grid.size} months")
    if grid.unit == "half_month":
        return "twice a month"
    if grid.unit == "weekday":
        days = grid.weekmask.count("1")
        return "business days" if grid.weekmask == BUSINESS_DAYS else f"{days} days a week"
    return _LENGTHS.get(grid.size, f"every {_describe_length(grid.size)}")


def _describe_length(ticks: int) -> str:
    name, size = next((name, size) for name, size in _UNITS.items() if ticks % size == 0)
    return format_count(ticks // size, name)


def format_time(time: Any) -> str:
    """Write a date or a step for a message."""
    if isinstance(time, float | np.floating):
        return f"{time:.15g}"
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00")


def name_series(name: object) -> str:
    """Return the words " of 'NAME'", or nothing where there is only one series."""
    return "" if name == ONLY_SERIES else f" of {str(name)!r}"


def describe_gaps(grid: TimeGrid, names: pd.Index, codes: Ints, steps: Ints) -> list[str]:
    """Say how many steps within the series have no value, and which is the first."""
    order = np.lexsort([steps, codes])
    codes, steps = codes[order], steps[order]
    missing = np.where(np.diff(codes) == 0, np.diff(steps) - 1, 0)
    if not (places := np.flatnonzero(missing > 0)).size:
        return []
    first = places[steps[places].argmin()]
    when = format_time(grid.time_of(steps[first : first + 1] + 1)[0])
    among = f" in {len(np.unique(codes[places])):,} series" * (len(names) > 1)
    return [
        f"Gaps: no value for {format_count(int(missing[places].sum()), 'step')}{among}, the first "
        f"at {when}{name_series(names[codes[first]])}. They count as unknown and are not scored. "
        "If a missing row means 0, add it."
    ]
