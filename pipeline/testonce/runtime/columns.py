"""Convert a raw column to the type that a model was fitted on.

Every rule here looks at one cell alone, so a row reads the same in any batch.
"""

import contextlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cache
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from testonce.runtime.durations import read_seconds

Kind = Literal["number", "boolean", "date", "category", "text"]

# A caller's `pandas.read_csv` blanks these before a model sees them, so a category must too.
BLANKED_BY_PANDAS = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None", "NaN", "nan"}
    | {"-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
MISSING_MARKERS = frozenset(
    {marker.lower() for marker in BLANKED_BY_PANDAS}
    | {"?", "-", "--", "---", "–", "—", ".", "..", "n.a.", "nat", "nil", "missing", "\\n", "(null)"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
    | {"0000-00-00", "0000-00-00 00:00:00"}
)
"""What stands for no value among numbers, booleans and dates, in lower case."""
TRUTH_WORDS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
ISO_DATE = r"\d{4}-\d\d?-\d\d?(?:[T ]\d[\d:.]* ?(?:Z|UTC|[+-][\d:]+)?)?"
CALENDAR_PARTS = ("hour", "weekday", "day", "month")

_OFFSET = r"((?::|T\d{4})\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_TRUTH = {word: float(value) for pair in TRUTH_WORDS for value, word in enumerate(pair)}
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"
_AS_PANDAS_READS = dict.fromkeys(BLANKED_BY_PANDAS, "") | {
    spelling: word for word in ("True", "False") for spelling in (word.lower(), word.upper())
}
_PLAIN_NUMBER = {mark: re.compile(f"-?[0-9]+(?:[{mark}][0-9]+)?") for mark in ".,"}
_WHOLE_AS_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]*)\.0")
_TEXT = pd.StringDtype(na_value=np.nan)
_Parsed = tuple[NDArray[Any], NDArray[np.bool_]]


@dataclass(frozen=True)
class Column:
    """How one column is read."""

    name: str
    kind: Kind
    decimal: str = "."
    """The other of point and comma, a space or an apostrophe may group thousands."""
    unit: str = ""
    """What may stand beside a number, such as `$` or `kg`; or a duration's `MINUTES_SECONDS`."""
    date_formats: tuple[str, ...] = ()
    """Tried in order, before ISO 8601."""
    width: int = 0
    """The length of zero-padded codes, which restores those that arrive as numbers; or of lists."""
    missing: tuple[str, ...] = ()
    """The user's own spellings of a missing value, in lower case."""
    verbatim: bool = False
    """Text stays exactly as written, since a language model sees every space."""
    percent: bool = False
    """A number with a percent sign is a share of 1, as a probability is."""
    zone: str = ""
    """The time zone that the source states, in which calendar parts are taken."""
    parent: str = ""
    """For a feature that is one part of a column, that column's name."""
    part: str = ""
    """Which part of `parent` it is: one of `CALENDAR_PARTS`, or a position in a list."""
    duration: bool = False
    """The number is a length of time, in seconds."""
    last_year: int = 0
    """The latest year that two digits stand for, if it is not 2068."""
    stated: str = ""
    """`timedelta` or `category`, where the source gave the column that type."""
    needs_text: bool = False
    """Some of its text means something else once pandas has read it as a number, as `45.300`."""
    kept: tuple[str, ...] = ()
    """Levels such as `None` that are no missing value, since the source states them as text."""
    gap: str = ""
    """The kept level that a missing cell stands for, since a CSV request arrives without it."""
    meanings: tuple["Column", ...] = ()
    """For text that a user's code gets as written, the features that it would otherwise give."""

    @property
    def source(self) -> str:
        """The name of the raw column that `convert` takes."""
        return self.parent or self.name


def convert(cells: pd.Series, column: Column) -> pd.Series:
    """Convert cells to float64, naive UTC datetime64[us] or str, by the column's kind.

    Infinite numbers become missing. A cell that cannot be read raises ValueError.
    """
    if column.part in CALENDAR_PARTS:
        return _calendar_part(cells, column)
    if column.kind in ("category", "text"):
        return _words(cells, column)
    values, unreadable = parse(cells, column)
    if unreadable.any():
        raise _unreadable(cells, column, unreadable)
    if column.kind == "number":
        values = np.where(np.isinf(values), np.nan, values)
    return pd.Series(values, index=cells.index, name=cells.name)


def convert_all(cells: pd.Series, columns: Iterable[Column]) -> dict[str, pd.Series]:
    """Apply `convert` for several features of one raw column, parsing its lists only once."""
    converted, lists = {}, None
    for column in columns:
        if not column.part.isdecimal():
            converted[column.name] = convert(cells, column)
            continue
        if lists is None:
            lists, unreadable = parse_lists(cells, column)
            if unreadable.any():
                raise _unreadable(cells, column, unreadable)
        converted[column.name] = pd.Series(lists[:, int(column.part)], cells.index, name=cells.name)
    return converted


def cell_error(cells: pd.Series, column: Column, row: int) -> str:
    """Say what is wrong with a cell that cannot be read, and how to mend it."""
    wanted: str = "duration" if column.duration else column.kind
    if column.stated == "timedelta":
        wanted = "duration with its unit, such as 90s or what to_json(date_format='iso') writes"
    if column.part:
        wanted = f"list of {column.width} numbers" if column.part.isdecimal() else "date"
    return (
        f"Column {column.source!r} holds {str(cells.iloc[row])[:80]!r}, which is not a {wanted}. "
        "Correct the cell or empty it."
    )


def parse_lists(cells: pd.Series, column: Column) -> _Parsed:
    """Return `column.width` numbers for each cell, and a mask of cells that hold anything else."""
    values = np.full((len(cells), column.width), np.nan)
    unreadable, blank = np.zeros(len(cells), dtype=bool), markers(column)
    for row, cell in enumerate(cells.tolist()):
        if (numbers := read_list(cell)) is None:
            unreadable[row] = (_spell(cell, ".") or "").strip().lower() not in blank
        elif len(numbers) == column.width:
            values[row] = numbers
        else:
            unreadable[row] = len(numbers) > 0  # an empty list is a missing one
    return np.where(np.isinf(values), np.nan, values), unreadable


def read_list(cell: Any) -> NDArray[np.float64] | None:
    """Parse a list of numbers, or its text as Python, JSON, NumPy or PostgreSQL write it."""
    if isinstance(cell, str):
        if (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}", "()"):
            return None
        text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text[1:-1])
        cell = re.sub("null|NULL|None", "nan", text).replace(",", " ").split()
    elif not isinstance(cell, list | tuple | np.ndarray) or any(
        isinstance(c, str) for c in cell[:1]
    ):
        return None
    elif getattr(cell, "dtype", None) == np.float32:
        cell = np.asarray(cell).astype(str)  # 0.1, as its text has it, and not 0.10000000149
    try:
        numbers = np.array(cell, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if numbers.ndim == 1 else None


def parse(cells: pd.Series, column: Column) -> _Parsed:
    """Return the values of a number, boolean or date column, and a mask of unreadable cells."""
    if column.part in CALENDAR_PARTS:
        column = _whole_date(column)
    if column.part.isdecimal():
        lists, unreadable = parse_lists(cells, column)
        return lists[:, int(column.part)], unreadable
    if column.duration:
        return _durations(cells, column)
    if column.kind == "number":
        return _numbers(cells, column)
    if column.kind == "boolean":
        return _by_spelling(cells, column, _spelt_booleans)
    if types.is_datetime64_any_dtype(cells.dtype):
        instants = pd.to_datetime(cells, utc=True).dt.tz_localize(None)
        return instants.to_numpy(dtype="datetime64[us]"), np.zeros(len(cells), dtype=bool)
    return _by_spelling(cells, column, _spelt_dates)


def local_times(cells: pd.Series, column: Column) -> pd.Series:
    """Return a column's dates as the local clock showed them, whatever their offset from UTC."""
    instants = convert(cells, column)
    if types.is_datetime64_dtype(cells.dtype):
        return instants
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        local, has_offset = cells.dt.tz_localize(None).dt.as_unit("us"), cells.notna()
    else:
        if cells.dtype == object:  # `to_text` would move these to UTC
            cells = cells.map(lambda cell: cell.isoformat() if isinstance(cell, datetime) else cell)
        written = to_text(cells)
        bare = written.str.replace(_OFFSET, r"\1", regex=True)
        has_offset = written.notna() & (bare != written)
        formats = tuple(re.sub(" ?(%z|GMT)", "", spelling) for spelling in column.date_formats)
        local = instants.copy()
        local[has_offset] = parse(bare[has_offset], replace(column, date_formats=formats))[0]
    if column.zone:
        in_zone = instants.dt.tz_localize(UTC).dt.tz_convert(column.zone).dt.tz_localize(None)
        local = local.mask(has_offset, in_zone)
    return pd.Series(local.fillna(instants))


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can hold but no file of results could."""
    return text.encode(errors="replace").decode()


def to_text(cells: pd.Series) -> pd.Series:
    """Convert cells to stripped text, the same whichever type a file format gave them."""
    return _spread(*spellings(cells), like=cells)


def spellings(cells: pd.Series, decimal: str = ".") -> tuple[NDArray[np.intp], list[str]]:
    """Factorise cells: return each one's code, or -1, and the distinct cells as tidied text.

    The texts are a plain list, because each pandas call costs more than a whole column of a wide
    table.
    """
    if cells.dtype == object:
        # Factorising first would merge True with 1, and fail on lists.
        cells = pd.Series([_spell(cell, decimal) for cell in cells.tolist()], dtype="str")
    codes, distinct = cells.array.factorize()
    if isinstance(cells.dtype, pd.StringDtype):
        words = distinct.to_numpy(dtype=object).tolist()
    else:
        values = pd.Series(distinct)
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(values.cat.categories.dtype)
        listed = (_floats(values) if types.is_float_dtype(values.dtype) else values).tolist()
        words = [_spell(value, decimal) for value in listed]
    words = [word.strip(_PADDING) for word in words]
    return codes, [
        word if word.isascii() and "\r" not in word and word[-2:] != ".0" else _tidy(word)
        for word in words
    ]


def markers(column: Column) -> frozenset[str]:
    """Return the lower-case words that stand for a missing number, boolean or date."""
    return MISSING_MARKERS | {"", *column.missing}


def plain_numbers(cells: pd.Series) -> NDArray[np.float64] | None:
    """Return the values if every cell is a number as a program would write it, or else None."""
    if types.is_numeric_dtype(cells.dtype) and not types.is_complex_dtype(cells.dtype):
        return _floats(cells)
    if isinstance(cells.dtype, pd.StringDtype):
        target = "float64[pyarrow]" if cells.dtype.storage == "pyarrow" else "Float64"
        with contextlib.suppress(ValueError):
            if len(cells) > 1000:  # a cast is slow to fail
                cells.array[:100].astype(target)
            return np.asarray(cells.array.astype(target).to_numpy(np.float64, na_value=np.nan))
    return None


def read_number(word: str, decimal: str = ".", unit: str = "") -> float:
    """Parse a number as people write it, such as `1 234,5`, `(12)` or `−3`, or return NaN."""
    if _PLAIN_NUMBER[decimal].fullmatch(word):
        return float(word.replace(",", "."))
    word = word.replace(unit, "", 1).strip() if unit else word
    if not word.isascii():
        word = re.sub("[！-～]", lambda wide: chr(ord(wide[0]) - 0xFEE0), word)
        word = re.sub("[−–]", "-", word).replace("’", "'").replace("∞", "inf")
    if word.startswith("(") and word.endswith(")"):
        word = "-" + word[1:-1].strip()
    elif word.endswith("-"):
        word = "-" + word[:-1].strip()
    if not _written_number(decimal).fullmatch(word):
        return np.nan
    for mark in " '" + ("," if decimal == "." else "."):
        word = word.replace(mark, "")
    return float(word.replace(decimal, "."))


@cache
def _written_number(decimal: str) -> re.Pattern[str]:
    other = "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]? ?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)


def _unreadable(cells: pd.Series, column: Column, unreadable: NDArray[np.bool_]) -> ValueError:
    row = int(unreadable.argmax())
    return ValueError(f"Row {row + 1}: {cell_error(cells, column, row)}")


def _durations(cells: pd.Series, column: Column) -> _Parsed:
    if cells.dtype.kind == "m":
        seconds = cells.dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)
        return seconds, np.zeros(len(cells), dtype=bool)
    return _by_spelling(cells, column, _spelt_durations)


def _spelt_durations(words: list[str], column: Column) -> NDArray[np.float64]:
    seconds = read_seconds(words, column.unit)
    bare = np.array([read_number(word) for word in words], dtype=float)
    if column.stated:  # pandas writes a timedelta as milliseconds, and others as seconds
        bare[bare != 0] = np.nan
    return np.where(np.isnan(seconds), bare, seconds)


def _numbers(cells: pd.Series, column: Column) -> _Parsed:
    as_text = isinstance(cells.dtype, pd.StringDtype)
    values = None if as_text and column.decimal == "," else plain_numbers(cells)
    if values is None and as_text and len(cells) > 1000:
        values = plain_numbers(_made_plain(cells, column))
    if values is None:
        values, unreadable = _by_spelling(cells, column, _spelt_numbers)
    else:
        unreadable = np.zeros(len(cells), dtype=bool)
    if column.missing:
        sentinels = [read_number(word, column.decimal) for word in column.missing]
        values = np.where(np.isin(values, sentinels), np.nan, values)
    return values, unreadable


def _made_plain(cells: pd.Series, column: Column) -> pd.Series:
    """Undo the commonest habits in one sweep, which spares a long column the slow way."""
    cells = cells.str.strip()
    cells = cells.mask(cells.isin([*BLANKED_BY_PANDAS, *markers(column)]))
    if column.decimal == ",":
        # A point that groups thousands must fail the cast, not pass for a decimal mark.
        cells = cells.str.replace(".", "'", regex=False).str.replace(",", ".", regex=False)
    return cells


def _floats(cells: pd.Series) -> NDArray[np.float64]:
    values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    if getattr(cells.dtype, "numpy_dtype", cells.dtype) != np.float32:
        return values
    # A float32 0.1 is written to CSV as 0.1, so it widens to that, not to 0.10000000149.
    shortest = values
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(values))) + 1
        for digits in (9, 8, 7, 6):
            places = digits - magnitude
            up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
            rounded = np.round(values * up / down) * down / up
            shortest = np.where(rounded.astype(np.float32) == values, rounded, shortest)
    return shortest


def _by_spelling(
    cells: pd.Series, column: Column, read: Callable[[list[str], Column], NDArray[Any]]
) -> _Parsed:
    codes, words = spellings(cells, column.decimal)
    blank = markers(column)
    # One more slot at the end takes the code -1 of empty cells.
    filled = [*(word.lower() not in blank for word in words), False]
    found = read(list(compress(words, filled)), column)
    values = np.full(len(filled), None, dtype=found.dtype)
    values[np.array(filled)] = found
    return values[codes], (np.isnan(values) & filled)[codes]


def _spelt_numbers(words: list[str], column: Column) -> NDArray[np.float64]:
    unit = "%" if column.percent else column.unit
    values = np.array([read_number(word, column.decimal, unit) for word in words], dtype=float)
    if column.percent:
        # Rounded, so that 73.2% is exactly the 0.732 that a threshold may name.
        shares = [float(f"{value / 100:.15g}") for value in values]
        return np.where(["%" in word for word in words], shares, values)
    return values


def _spelt_booleans(words: list[str], column: Column) -> NDArray[np.float64]:
    return np.array([_TRUTH.get(word.lower(), np.nan) for word in words], dtype=float)


def _spelt_dates(words: list[str], column: Column) -> NDArray[np.datetime64]:
    text = pd.Series(words, dtype="str").str.removesuffix(" UTC")
    text = text.str.replace(r"Sept\b", "Sep", regex=True)
    # Nanoseconds would narrow the range of years.
    text = text.str.replace(r"(\.\d{6})\d+", r"\1", regex=True)
    values = np.full(len(words), None, dtype="datetime64[us]")
    for spelling in (*column.date_formats, "ISO8601"):
        shape = ISO_DATE if spelling == "ISO8601" else r".*\d.*"  # pandas takes "now" for a date
        left = np.isnat(values) & text.str.fullmatch(shape).to_numpy(dtype=bool)
        if left.any():
            instants = pd.to_datetime(
                text[left], format=spelling, utc=True, errors="coerce", cache=False
            )
            if column.last_year and "%y" in spelling:
                is_late = instants.dt.year > column.last_year
                instants = instants.mask(is_late, instants - pd.DateOffset(years=100))
            values[left] = instants.dt.tz_localize(None).to_numpy(dtype="datetime64[us]")
    return values


def _whole_date(part: Column) -> Column:
    return replace(part, name=part.parent, kind="date", parent="", part="")


def _calendar_part(cells: pd.Series, column: Column) -> pd.Series:
    dates = local_times(cells, _whole_date(column)).dt
    if column.part == "day":
        return pd.Series(dates.day, dtype=np.float64)
    if column.part == "hour":
        return to_text(dates.hour)
    return pd.Series(
        dates.day_name() if column.part == "weekday" else dates.month_name(), dtype=_TEXT
    )


def _words(cells: pd.Series, column: Column) -> pd.Series:
    if column.verbatim:
        written = [_spell(cell, ".") or None for cell in cells.tolist()]
        return pd.Series(written, index=cells.index, name=cells.name, dtype=_TEXT)
    codes, words = spellings(cells)
    if column.missing:
        words = ["" if word.lower() in column.missing else word for word in words]
    if column.kind == "category":
        words = [w if w in column.kept else _AS_PANDAS_READS.get(w, w) for w in words]
        if column.width:
            words = [word.zfill(column.width) if word.isdigit() else word for word in words]
    levels = _spread(codes, words, like=cells)
    return levels.mask(cells.isna(), column.gap) if column.gap else levels


def _spread(codes: NDArray[np.intp], words: list[str], like: pd.Series) -> pd.Series:
    levels = pd.array([*(word or None for word in words), None], dtype=_TEXT)
    cells = levels.take(np.where(codes < 0, len(words), codes))
    return pd.Series(cells, index=like.index, name=like.name, copy=False)


def _tidy(word: str) -> str:
    # pandas writes the whole numbers of a column with gaps as 1.0.
    if _WHOLE_AS_FLOAT.fullmatch(word):
        return word[:-2]
    word = word.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", word.replace("\xa0", " ").replace("\u202f", " "))


def _spell(cell: Any, decimal: str) -> str | None:
    if isinstance(cell, str):  # JSON can hold half an emoji, which is not valid text
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return _spell(json.dumps(cell, ensure_ascii=False, default=_plain), decimal)
    if pd.isna(cell):
        return None
    if isinstance(cell, float | np.floating | Decimal):
        whole = -1e16 < float(cell) < 1e16 or (isinstance(cell, Decimal) and cell.is_finite())
        if whole and cell == int(cell):
            return str(int(cell))
        return str(float(cell) if isinstance(cell, Decimal) else cell).replace(".", decimal)
    if isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)
    if isinstance(cell, datetime):
        instant = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return str(instant.date() if instant.time() == time() else instant)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
