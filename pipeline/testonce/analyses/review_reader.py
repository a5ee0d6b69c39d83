"""Reading filled review sheets back, as a spreadsheet saved them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testonce.analyses.review_sheet import AT_RANDOM, plain
from testonce.config.reading import ReadSettings
from testonce.config.slicing import ErrorSettings
from testonce.core.errors import InputError, did_you_mean
from testonce.data.kinds import as_written
from testonce.data.readers import read_table, without_credentials
from testonce.data.table import Table, folded
from testonce.runtime.paths import expanded
from testonce.splitting.split import TEST, VALIDATION

_KEY = "analyses.errors.reviewed"
_REQUIRED = ("row", "partition", "category")
_OPTIONAL = ("cause", "remedy", "sampled")
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")
_ROW_NUMBER = re.compile(r"'?(\d{1,18}|\d{1,3}(?:[,.'’\s]\d{3}){1,4})(?:[.,]00?)?")


@dataclass(frozen=True)
class Entry:
    row: int
    partition: str
    category: str
    """As the scheme spells it, where it is in the scheme. Empty if none was given."""
    cause: str
    remedy: str
    at_random: bool


@dataclass(frozen=True)
class FilledSheet:
    name: str
    entries: dict[int, Entry]
    """By row number."""

    def category(self, row: int) -> str:
        return self.entries[row].category if row in self.entries else ""


def read_sheets(settings: ErrorSettings) -> list[FilledSheet]:
    """It needs no model, so a bad sheet can be refused before anything is fitted."""
    paths = settings.reviewed
    places = [expanded(path).resolve() for path in paths]
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise InputError(
                f"{_KEY} lists {without_credentials(path)} twice. Name each sheet once."
            )
    shown = [without_credentials(path) for path in paths]
    short = [Path(path).name for path in shown]
    names = short if len(set(short)) == len(short) else shown
    return [
        FilledSheet(name, _entries(_read(path), settings.categories))
        for name, path in zip(names, paths, strict=True)
    ]


def _read(path: str) -> Table:
    try:
        return read_table(ReadSettings(path=path))
    except InputError as error:
        # The reader's advice names keys under `data`, which do not apply to a sheet.
        cause = re.split(r"(?<=[.?]) ", str(error).removeprefix("data.path: "))
        kept = [cause[0], *(sentence for sentence in cause[1:] if "data." not in sentence)]
        raise InputError(
            f"{_KEY}: {' '.join(kept)} Give a review sheet saved as CSV (UTF-8) or Excel."
        ) from None


def _entries(table: Table, scheme: Sequence[str]) -> dict[int, Entry]:
    known = {plain(name): name for name in scheme}
    columns = [_cells(table, name) for name in (*_REQUIRED, *_OPTIONAL)]
    entries: dict[int, Entry] = {}
    for position, cells in enumerate(zip(*columns, strict=True)):
        number, partition, category, cause, remedy, sampled = cells
        if not (partition or category or cause or remedy):
            continue  # a total or a remark under the table
        where = f"{_KEY}: {table.where(position)}"
        if (match := _ROW_NUMBER.fullmatch(number)) is None:
            raise InputError(f"{where}: {number!r} is no row number. Leave that column as it was.")
        row = int(re.sub(r"\D", "", match[1]))
        if row in entries:
            raise InputError(
                f"{where}: row {row} is listed twice. Give each person their own file."
            )
        if plain(partition) not in (VALIDATION, TEST):
            raise InputError(
                f"{where}: the partition is {partition!r}, not validation or test. Leave that "
                "column as it was."
            )
        category = known.get(plain(category), folded(category))
        at_random = plain(sampled) == AT_RANDOM
        entries[row] = Entry(row, plain(partition), category, cause, remedy, at_random)
    return entries


def _cells(table: Table, name: str) -> list[str]:
    found = [column for column in table.frame.columns if plain(column) == name]
    if len(found) > 1:
        raise InputError(f"{_KEY}: {table.source} has several {name!r} columns. Keep one.")
    if not found and name in _REQUIRED:
        advice = did_you_mean(name, table.frame.columns)
        hint = advice if advice.startswith("Did") else "Keep the headings of the review sheet."
        raise InputError(f"{_KEY}: {table.source} has no column {name!r}. {hint}")
    if not found:
        return [""] * len(table.frame)
    return [_FORMULA_GUARD.sub("", cell) for cell in as_written(table, found[0]).fillna("")]
