"""Find the table in a sheet or a text file: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from testonce.config.data import ReadSettings
from testonce.core import limits
from testonce.core.errors import InputError
from testonce.core.types import Bools
from testonce.data.dates import looks_like_date
from testonce.data.readers.frames import clean_column_names
from testonce.data.table import Origin, Table, normalise_name
from testonce.runtime.columns import MISSING_MARKERS, Column, parse, read_number, to_text

HEAD_ROWS = 100
NumberedRow = tuple[int, list[str]]
"""The line on which a row starts, and its fields."""

_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|totale|totaal|合计|合計", re.IGNORECASE)
_MAX_SAMPLED_COLUMNS = 50


@dataclass(frozen=True)
class TableLayout:
    """The header of a table, and the line on which its data starts."""

    header: list[str]
    """The names as written; an empty one for a column without a name."""
    first_line: int
    """Data rows start on this line or after it."""
    notes: list[str]


def find_usual_width(rows: Iterable[Sequence[str]]) -> int:
    """Return the number of fields of the rows that hold the most cells between them."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: ((width - 1) * counts[width], width), default=0)


def find_layout(
    head: list[NumberedRow], name: str, unit: str, settings: ReadSettings
) -> TableLayout:
    """Tell titles, header and data apart in the first records, none of them blank."""
    if not head:
        raise InputError(f"{name} is empty.")
    limits.COLUMNS.require(max(len(fields) for _, fields in head), name)
    lines = [line for line, _ in head]
    rows = [[cell.strip() for cell in fields] for _, fields in head]
    if settings.header:
        if settings.header not in lines:
            raise InputError(f"data.header: {name} has nothing on {unit} {settings.header}.")
        top = lines.index(settings.header)
        return TableLayout(
            _configured_names(settings, rows[top], name) or rows[top], settings.header + 1, []
        )

    width = find_usual_width(rows)
    top = _skip_titles(lines, rows, width)
    if settings.columns:
        has_header = list(map(normalise_name, rows[top])) == list(
            map(normalise_name, settings.columns)
        )
    else:
        has_header = settings.header is None and not _is_data(rows[top], rows[top + 1 :])
    if not has_header:
        top = next((i for i in range(top) if _is_sparse_data(rows[i], width)), top)

    notes = []
    if titles := [row for row in rows[:top] if not row[0].lower().startswith("sep=")]:
        title = next(filter(None, titles[0]))[:40]
        notes.append(f"{name}: the table starts on {unit} {lines[top]}, below {title!r}.")
    if not has_header:
        first = rows[top] + [""] * (width - len(rows[top]))
        names = _configured_names(settings, first, name)
        if not names:
            names = [f"column_{i + 1}" for i in range(len(first))]
            notes.append(
                f"{name} has no header, so its columns are column_1 to {names[-1]}. "
                f"Name them in data.columns, or set data.header={lines[top]} if it has one."
            )
        return TableLayout(names, lines[top], notes)
    if _is_units(rows[top + 1 :]):
        notes.append(f"{name}: {unit} {lines[top + 1]} holds units, and is left out.")
        return TableLayout(rows[top], lines[top + 1] + 1, notes)
    return TableLayout(rows[top], lines[top] + 1, notes)


def build_table(
    body: pd.DataFrame, origin: Origin, layout: TableLayout, empty: Sequence[int] = ()
) -> Table:
    """Name the columns, and leave out empty rows, repeated headers and a row of totals.

    `empty` numbers the empty rows that `body` lacks already.
    """
    notes = list(layout.notes)
    header = layout.header + [""] * (body.shape[1] - len(layout.header))
    names = clean_column_names(header, origin.name, notes)
    body = body.set_axis(names, axis=1)
    padding = [n for n, h in zip(names, header, strict=True) if not h and _all_blank(body[n])]
    body = body.drop(columns=padding)
    written = dict(zip(names, header, strict=True))

    blank = _rows_equal_to(body, dict.fromkeys(body.columns, ""))
    repeats = _rows_equal_to(body, {name: written[name] for name in body.columns})
    keep = ~blank & ~(repeats & (body.shape[1] > 1))
    notes += describe_empty_rows(origin, [*empty, *origin.numbers[blank]])
    if len(again := origin.numbers[~keep & ~blank]):
        notes.append(
            f"{origin.name}: the header is repeated and left out {len(again)} "
            f"time{'s' * (len(again) > 1)}, first on {origin.unit} {again[0]}."
        )
    if not keep.all():
        body = body[keep]
    numbers = origin.numbers[keep]
    if _ends_in_totals(body):
        notes.append(f"{origin.name}: {origin.unit} {numbers[-1]} holds totals, and is left out.")
        body, numbers = body.iloc[:-1], numbers[:-1]
    origin = replace(origin, numbers=numbers)
    return Table(body.reset_index(drop=True), origin.name, notes, [origin])


def describe_empty_rows(origin: Origin, numbers: Sequence[int]) -> list[str]:
    """Return a note on the empty rows that were left out, if there are any.

    Mostly such a row is spacing, but among transcripts it may be a silent segment.
    """
    if not numbers:
        return []
    rows = "1 empty row is" if len(numbers) == 1 else f"{len(numbers):,} empty rows are"
    return [f"{origin.name}: {rows} left out, first on {origin.unit} {min(numbers)}."]


def _configured_names(settings: ReadSettings, row: list[str], name: str) -> list[str]:
    names = [column.strip() for column in settings.columns]
    if names and (len(names) > len(row) or any(row[len(names) :])):
        raise InputError(
            f"data.columns has {len(names)} names, but {name} has {len(row)} columns. "
            "Give one name for each."
        )
    return names


def _count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _skip_titles(lines: list[int], rows: list[list[str]], width: int) -> int:
    """Return the index of the first row that is no title: those are sparse, or set off by a gap."""
    full = max(_count_filled(row) for row in rows if len(row) <= width)
    widest = next(i for i, row in enumerate(rows) if _count_filled(row) >= full)
    # A remark beside the table can make a data row fuller than the header.
    widest_is_data = any(map(_is_value, rows[widest]))
    for i, row in enumerate(rows[:widest]):
        if widest_is_data and _count_filled(row) > 1 and _is_header_of_values(rows[i : i + 2]):
            return i
        over_row_numbers = not row[0] and _count_filled(row) == full - 1
        sparse = _count_filled(row) <= full / 2 or row[0].startswith("# ")
        set_off = any(b - a > 1 for a, b in pairwise(lines[i : widest + 1]))
        heading = set_off and not widest_is_data
        # Names of groups stand over a full row of names, which values follow.
        grouping = i + 1 == widest and len(row) == width and _is_header_of_values(rows[widest:])
        if not grouping and (over_row_numbers or not (sparse or heading)):
            return i
    return widest


def _is_sparse_data(row: list[str], width: int) -> bool:
    return len(row) == width and (_count_filled(row) > 1 or any(map(_is_value, row)))


def _is_value(cell: str) -> bool:
    """Return whether a cell is a number or a date."""
    number = any(not np.isnan(read_number(cell, mark)) for mark in ".,")
    return number or looks_like_date(cell, None)


def _sample_columns(first: list[str], rows: list[list[str]]) -> list[tuple[str, list[str]]]:
    """Pair each cell of the first row with the values below it. Of a wide table, take both ends."""
    rows = [row for row in rows if len(row) >= len(first) and row != first]
    places = range(len(first))
    return [
        (first[i], [row[i] for row in rows if not _is_missing(row[i])])
        for i in sorted({*places[:_MAX_SAMPLED_COLUMNS], *places[-_MAX_SAMPLED_COLUMNS:]})
    ]


def _is_missing(cell: str) -> bool:
    return not cell or cell.lower() in MISSING_MARKERS


def _cells_above_values(first: list[str], rows: list[list[str]]) -> list[str]:
    """Return the first row's cells that stand over a column of numbers or dates."""
    return [
        cell
        for cell, below in _sample_columns(first, rows[:20])
        if below and sum(map(_is_value, below)) >= 0.9 * len(below)
    ]


def _is_header_of_values(rows: list[list[str]]) -> bool:
    cells = _cells_above_values(rows[0], rows[1:])
    return bool(cells) and not any(_is_value(cell) or _is_missing(cell) for cell in cells)


def _is_data(first: list[str], rows: list[list[str]]) -> bool:
    """Return whether the first row is like those below it, and so no header."""
    over_values = [cell for cell in _cells_above_values(first, rows) if not _is_missing(cell)]
    if not all(map(_is_value, over_values)):
        return False
    if _is_numbered_header(_sample_columns(first, rows)):
        return False
    words = [
        (cell, below)
        for cell, below in _sample_columns(first, rows)
        if cell and not _is_value(cell)
    ]
    repeated = [cell in below for cell, below in words]
    name_like = [len(cell) <= 30 and len(cell.split()) <= 3 for cell, _ in words]
    if over_values:
        has_levels = [len(set(below)) <= len(below) / 3 for _, below in words]
        named = any(levels and not seen for levels, seen in zip(has_levels, repeated, strict=True))
        return any(repeated) or not all(name_like) or not (named or _ascends(over_values))
    # A header may well be "text,spam" over labels that are spam or ham.
    return any(repeated) and (all(repeated) or not all(name_like))


def _is_numbered_header(columns: list[tuple[str, list[str]]]) -> bool:
    """Return whether the first cells are years, or the numbers that pandas gives to columns."""
    whole = [(cell, below) for cell, below in columns if cell.isdecimal()][
        : _MAX_SAMPLED_COLUMNS // 2
    ]
    counted = [int(cell) for cell, _ in whole]
    if len(counted) < 2 or any(b - a != 1 for a, b in pairwise(counted)):
        return False
    usual_start = counted[0] == 0 or 1900 <= counted[0] <= 2100
    return len(counted) > 3 or (usual_start and not all(cell in below for cell, below in whole))


def _ascends(cells: list[str]) -> bool:
    """Return whether numbers rise as the names of wavelengths or periods do."""
    values = [read_number(cell) for cell in cells]
    return len(values) > 7 and all(a < b for a, b in pairwise(values))


def _is_units(rows: list[list[str]]) -> bool:
    """Return whether the first row holds only short words, and only over numbers and dates."""
    if len(rows) < 3 or any(len(cell) > 16 or _is_value(cell) for cell in rows[0]):
        return False
    if len(rows[0]) > 1 and all(not cell.strip("-–—") for cell in rows[0]):
        return any(_cells_above_values(rows[0], rows[1:]))  # a dash stands for no unit
    filled = [cell for cell, _ in _sample_columns(rows[0], []) if not _is_missing(cell)]
    units = [cell for cell in _cells_above_values(rows[0], rows[1:]) if not _is_missing(cell)]
    bracketed = all(re.fullmatch(r"[\[(].*[\])]", cell) for cell in filled)
    return bool(units) and (bracketed or len(units) == len(filled) or len(set(units)) > 2)


def _all_blank(cells: pd.Series) -> bool:
    return bool(to_text(cells.head(10)).isna().all() and to_text(cells).isna().all())


def _rows_equal_to(body: pd.DataFrame, wanted: dict[str, str]) -> Bools:
    rows = np.arange(len(body))
    for name, text in wanted.items():
        if not len(rows):
            break
        cells = body[name].iloc[rows]
        if isinstance(cells.dtype, pd.StringDtype) or cells.dtype == object:
            equal = cells.astype("str").str.strip().fillna("") == text
        else:
            equal = cells.isna() & (not text)
        rows = rows[equal.to_numpy(dtype=bool)]
    found = np.zeros(len(body), dtype=bool)
    found[rows] = True
    return found


def _ends_in_totals(body: pd.DataFrame) -> bool:
    """Return whether the last row calls itself a total, and sums a column or is the emptiest."""
    if len(body) < 3:
        return False
    last = [str(cell).strip() for cell in body.iloc[-1].dropna().tolist()]
    words = [cell for cell in last if cell and not _is_value(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0].rstrip(":")):
        return False
    for name, cells in body.items():
        for mark in ".,":
            values, _ = parse(cells, Column(str(name), "number", decimal=mark))
            if values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3):
                return True
    return _count_filled(last) < int(body.iloc[:-1].notna().sum(axis=1).min())
