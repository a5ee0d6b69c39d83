"""Read the times of series, and number them as steps on a regular grid."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.columns import Column, convert, local_times, to_text

Times = NDArray[Any]
"""Naive datetime64[us], or float64 for whole-number steps."""
Steps = NDArray[np.int64]

Notation = Literal["plain", "quarter", "week", "compact"]
NOTATIONS: dict[Notation, str] = {
    "quarter": r"(?P<year>\d{4})[-/ ]?[Qq](?P<part>[1-4])",
    "week": r"(?P<year>\d{4})[- ]?[Ww](?P<part>0?[1-9]|[1-4]\d|5[0-3])",
    "compact": r"(?P<year>(?:19|20)\d\d)M?(?P<part>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])?",
}
"""Periods that are not written as dates: 2024-Q1, 2024-W05, and 202401 or 20240131."""
DAY = 86_400_000_000
"""In microseconds."""
BUSINESS_DAYS = "1111100"
LAST_DAY = 31


@dataclass(frozen=True)
class TimeReader:
    """How the raw cells of a table give each row its time."""

    column: Column
    notation: Notation = "plain"
    local: bool = False
    """Whether times are taken from the local clock, so that every day has the same length."""
    hour: str | None = None
    """The column that holds the hour, where the time column has only the date."""

    def read(self, table: pd.DataFrame) -> Times:
        """Return each row's time. An empty cell gives NaT or NaN."""
        cells = table[self.column.name]
        if self.notation != "plain" and cells.dtype.kind != "M":
            times = _read_periods(cells, self.notation)
        elif self.local:
            times = local_times(cells, self.column)
        else:
            times = convert(cells, self.column)
        if self.hour is not None and self.hour in table:
            times = times + pd.to_timedelta(pd.to_numeric(table[self.hour]), unit="h")
        return times.to_numpy("datetime64[us]" if times.dtype.kind == "M" else np.float64)


def _read_periods(cells: pd.Series, notation: Notation) -> pd.Series:
    """Return the first day of each period."""
    codes, written = pd.factorize(to_text(cells))
    parts = pd.Series(written).str.extract(f"^{NOTATIONS[notation]}$")
    if notation == "week":
        text, form = parts["year"] + "-" + parts["part"] + "-1", "%G-%V-%u"
    elif notation == "quarter":
        months = parts["part"].map({"1": "1", "2": "4", "3": "7", "4": "10"})
        text, form = parts["year"] + "-" + months, "%Y-%m"
    else:
        text, form = parts["year"] + parts["part"] + parts["day"].fillna("01"), "%Y%m%d"
    days = pd.to_datetime(text, format=form, errors="coerce").to_numpy("datetime64[us]")
    if np.isnat(days).any():
        raise ValueError(f"Column {cells.name!r} holds {written[np.isnat(days)][0]!r}: no period.")
    return pd.Series(np.append(days, np.datetime64("NaT"))[codes], index=cells.index)


def day_of_month(times: Times) -> Steps:
    """Return each time's day of the month, from 1."""
    return np.asarray(times.astype("datetime64[D]") - times.astype("datetime64[M]") + 1, np.int64)


def day_in_month(months: Times, day: int | Steps) -> Times:
    """Return the date of that day in each month, or of the last where the month is shorter."""
    last = (months + 1).astype("datetime64[D]") - 1
    return np.asarray(np.minimum(months.astype("datetime64[D]") + (day - 1), last))


@dataclass(frozen=True)
class TimeGrid:
    """The regular times at which the series are observed."""

    unit: Literal["number", "microsecond", "weekday", "half_month", "month"]
    size: int
    """The length of one step, in units."""
    anchor: int
    """The time of step 0: a number, or microseconds since 1970."""
    weekmask: str = "1111111"
    """The days from Monday on that have values. Months then have their first or last such day."""
    month_end: bool = False
    first_day: int = 1
    second_day: int = 15
    """For the unit `half_month`, the two days. A month that lacks the second has its last."""

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates."""
        return self.unit != "number"

    def locate(self, times: Times) -> Steps:
        """Return the step that is nearest to each time."""
        units = self._count_units(times) - self._count_units(self._start)
        return np.asarray((units + self.size // 2) // self.size)

    def time_of(self, steps: Steps) -> Times:
        """Return the time of each step."""
        return self.shift(np.broadcast_to(self._start, np.shape(steps)), steps)

    def shift(self, times: Times, steps: Steps) -> Times:
        """Move each time by a number of steps."""
        units = steps * self.size
        if self.unit == "number":
            return np.asarray(times + units, dtype=np.float64)
        if self.unit == "microsecond":
            return np.asarray(times + units.astype("timedelta64[us]"))
        days = times.astype("datetime64[D]")
        if self.unit == "weekday":
            moved = np.busday_offset(days, units, roll="forward", weekmask=self.weekmask)
        elif self.unit == "half_month":
            months, half = np.divmod(self._count_units(times) + units, 2)
            day = np.where(half, self.second_day, self.first_day)
            moved = day_in_month(months.astype("datetime64[M]"), day)
        else:
            moved = self._choose_day(days.astype("datetime64[M]") + units, day_of_month(days))
        return np.asarray(moved + (times - days))

    def _choose_day(self, months: Times, usual: Steps) -> Times:
        """Return the grid's date in each month: the last, the first business day, or the usual."""
        if self.month_end:
            last = day_in_month(months, LAST_DAY)
            return np.busday_offset(last, 0, roll="backward", weekmask=self.weekmask)
        if self.weekmask == BUSINESS_DAYS:
            return np.busday_offset(day_in_month(months, 1), 0, roll="forward")
        return day_in_month(months, usual)

    @property
    def _start(self) -> Times:
        return np.array([self.anchor]).astype("datetime64[us]" if self.is_dated else np.float64)

    def _count_units(self, times: Times) -> Steps:
        if self.unit == "month":
            return times.astype("datetime64[M]").astype(np.int64)
        if self.unit == "half_month":
            is_second = 2 * day_of_month(times) > self.first_day + self.second_day
            return np.asarray(2 * times.astype("datetime64[M]").astype(np.int64) + is_second)
        if self.unit == "weekday":
            days, early = times.astype("datetime64[D]"), np.datetime64("0001-01-01")
            return np.asarray(np.busday_count(early, days, weekmask=self.weekmask), np.int64)
        return (times.astype("datetime64[us]") if self.is_dated else times).astype(np.int64)
