"""Read series in long form: give every row a series and one time, and refuse repeated times."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from testonce.config.data import ReadSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Array, Bools
from testonce.data.column_types import infer_column, infer_duration_or_date, read_as_text
from testonce.data.dataset import find_target
from testonce.data.source import Source
from testonce.data.table import Table, normalise_name
from testonce.runtime.columns import Column, to_text
from testonce.runtime.forecasting.history import ONLY_SERIES
from testonce.runtime.forecasting.times import NOTATIONS, TimeReader
from testonce.tasks.forecasting.grid import format_time, name_series

_HOUR_NAMES = ("hour", "hr", "hours", "hour of day", "hour_of_day")
_MONTHS_OF_CLOCK_CHANGES = (3, 4, 9, 10, 11)
_HOURS_OF_CLOCK_CHANGES = (23, 0, 1, 2, 3)
_MAX_SUGGESTED_COLUMNS = 30


@dataclass
class SeriesTable(Table):
    """A table whose time column has been parsed already, with the way to read raw cells alike."""

    reader: TimeReader | None = None


def read_series(source: Source, config: Config, *, cutoff: str | None = None) -> Source:
    """Return the source with parsed times, and with the series as the id of its rows.

    The ledger then knows a row by its series and time. With `cutoff`, the name of a column, a time
    may come once for each of that column's values.
    """
    table, settings = source.table, source.settings
    if settings.time is None:
        raise InputError("Name the column of dates or steps, as in data.time=date.")
    time, target = table.find(settings.time, "data.time"), find_target(table, settings)
    series = ONLY_SERIES if settings.series is None else table.find(settings.series, "data.series")
    if len({time, target, series}) < 3:
        raise InputError("data.time, data.target and data.series must be different columns.")
    names = read_series_names(table, series)
    others = [read_as_text(table, cutoff)] if cutoff else []
    if settings.seed is not None:
        others.append(read_as_text(table, table.find(settings.seed, "data.seed")))
    reader = infer_time_reader(table, time, settings)
    reader = _add_hour(reader, table, config.forecast.hour, [names, *others])
    times = read_times(table, reader)
    notes = [f"The time is {time!r} plus the hour in {reader.hour!r}."] * bool(reader.hour)
    notes += _check_repeats(table, names, times, others, {time, target, series})
    frame = table.frame.assign(**{time: times}).assign(**{series: names})
    values = {each.name: getattr(table, each.name) for each in fields(Table) if each.init}
    values.update(frame=frame, notes=table.notes + notes)
    parsed = SeriesTable(**values, reader=reader)
    dropped = [*settings.drop, *filter(None, [reader.hour])]
    return replace(source, table=parsed).with_settings(id=series, drop=dropped)


def read_series_names(table: Table, series: str) -> pd.Series:
    """Return the name of each row's series."""
    if series == ONLY_SERIES:
        return pd.Series(ONLY_SERIES, index=table.frame.index, dtype="str")
    return read_as_text(table, series)


def infer_time_reader(table: Table, name: str, settings: ReadSettings) -> TimeReader:
    """Find how a column of dates, periods or steps is written."""
    cells = table.frame[name]
    if cells.dtype.kind != "M":
        written = to_text(cells.drop_duplicates()).dropna()
        for notation, pattern in NOTATIONS.items():
            if len(written) and written.str.fullmatch(pattern).all():
                return TimeReader(Column(name, "date"), notation)
    column = infer_column(table, name, settings, basic=True)
    if column.kind not in ("date", "number"):
        column = infer_duration_or_date(table, name, settings, np.arange(len(cells))) or column
    if column.kind == "boolean":  # only the steps 0 and 1
        column = Column(name, "number")
    if column.kind not in ("date", "number") or column.duration:
        raise InputError(
            f"{table.where(int(cells.notna().argmax()))}: {name!r} holds "
            f"{quote_names(cells.dropna().unique(), limit=3)}, which are neither dates nor "
            "whole-number steps. Set data.date_format."
        )
    reader = TimeReader(column)
    if column.kind == "date":
        local = replace(reader, local=True)
        clock = pd.DatetimeIndex(local.read(table.frame[[name]].drop_duplicates())).dropna()
        if (clock - clock.floor("D")).nunique() == 1:
            return local
    return reader


def read_times(table: Table, reader: TimeReader) -> Array:
    """Return each row's time."""
    try:
        return reader.read(table.frame)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{table.source}: {error}") from error


def _add_hour(
    reader: TimeReader, table: Table, stated: str | None, keys: Sequence[pd.Series]
) -> TimeReader:
    """Add the column of hours: the stated one, or where dates repeat, one that is named so."""
    if stated is None:
        named = [name for name in table.frame.columns if normalise_name(name) in _HOUR_NAMES]
        if not (reader.local and named and _find_repeats(*keys, read_times(table, reader)).any()):
            return reader
        name = named[0]
    else:
        name = table.find(stated, "forecast.hour")
        if not reader.local and reader.notation == "plain":
            raise InputError("forecast.hour needs dates without a time of day in data.time.")
    hours = pd.to_numeric(table.frame[name], errors="coerce")
    if (broken := np.flatnonzero(~hours.between(0, 24))).size:
        raise InputError(
            f"{table.where(broken[0])}: {name!r} is no hour from 0 to 24. Correct it, or give the "
            "whole time in data.time."
        )
    return replace(reader, hour=name)


def _find_repeats(*keys: pd.Series | Array) -> Bools:
    """Tell which rows have the keys of an earlier row. The last key is the time."""
    frame = pd.DataFrame(dict(enumerate(keys)))
    return np.asarray(frame.duplicated() & pd.notna(keys[-1]))


def _check_repeats(
    table: Table, names: pd.Series, times: Array, others: Sequence[pd.Series], used: set[str]
) -> list[str]:
    """Raise InputError for a time that comes twice in a series, unless the clocks went back."""
    # A row without a series gets its own error later.
    if not (repeats := _find_repeats(names, *others, times) & names.notna().to_numpy()).any():
        return []
    first = int(repeats.argmax())
    when = f"{format_time(times[first])}{name_series(names.iloc[first])}"
    comes_thrice = _find_repeats(*(key[repeats] for key in (names, *others)), times[repeats]).any()
    if _are_clock_changes(names[repeats], times[repeats], times) and not comes_thrice:
        return [
            f"The time {when} comes twice, as when the clocks go back. Both rows get the same "
            "forecast, and their mean enters the history."
        ]
    remedy = "Keep one row for each, or add them up."
    candidates = [name for name in table.frame.columns if name not in used]
    for name in candidates[:_MAX_SUGGESTED_COLUMNS] if ONLY_SERIES in used else ():
        cells = read_as_text(table, name)
        if 2 * cells.nunique() <= len(cells) and not _find_repeats(cells, *others, times).any():
            remedy = f"If {name!r} names the series, set data.series={name}."
            break
    raise InputError(
        f"{table.where(first)}: the time {when} is repeated, and {repeats.sum():,} rows in all "
        f"repeat an earlier time. {remedy}"
    )


def _are_clock_changes(names: pd.Series, repeated: Array, times: Array) -> bool:
    """Return whether each series repeats at most one hour a year, on a night of such changes."""
    if times.dtype.kind != "M":
        return False
    moments = pd.Series(pd.DatetimeIndex(repeated), index=names.index).dt
    hours = moments.floor("h").groupby([names, moments.year]).nunique()
    return bool(
        pd.DatetimeIndex(times).hour.nunique() > len(_HOURS_OF_CLOCK_CHANGES)
        and moments.month.isin(_MONTHS_OF_CLOCK_CHANGES).all()
        and moments.hour.isin(_HOURS_OF_CLOCK_CHANGES).all()
        and (moments.day_of_week >= 5).all()
        and hours.max() == 1
    )
