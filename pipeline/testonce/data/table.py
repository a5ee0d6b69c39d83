"""Hold a table as it was read, before any column has a type or a role."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.types import Ints
from testonce.data.numbers import find_decimal_marks

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}


def normalise_name(name: str) -> str:
    """Normalise the case and the spaces of a column's name."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass(frozen=True)
class Origin:
    """The file or other source of a run of consecutive rows."""

    name: str
    numbers: Ints
    """Each row's number in its source, from 1."""
    unit: str = "row"
    separator: str | None = None
    """The field separator, for a delimited file."""
    encoding: str | None = None
    """The encoding, for a text file."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """Each column's type as a DataFrame, Parquet or a database states it."""


@dataclass
class Table:
    """The raw cells of a table, with where they came from and notes on how they were read."""

    frame: pd.DataFrame
    """The cells as read. The index is the position among all data rows."""
    source: str
    """The name to display, never with credentials."""
    notes: list[str] = field(default_factory=list)
    """What was inferred and is worth a user's notice."""
    origins: Sequence[Origin] = ()
    verbatim: frozenset[str] = frozenset()
    """The columns of `data.text` that are not tidied."""
    comparable: Sequence[str] = ()
    """The columns that hold one quantity: a target and its predictions."""
    last_years: dict[str, int] = field(default_factory=dict)
    """By column, the `Column.last_year` that was guessed, or that a frozen run recorded."""
    _remarks: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False)

    def find(self, name: str, key: str) -> str:
        """Return the column that config `key` means by `name`, whatever its case and padding."""
        if name.strip() in self.frame.columns:
            return name.strip()
        matches = self._by_normalised_name.get(normalise_name(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{key}: {name!r} could be {quote_names(matches)}. Give the exact name."
            )
        advice = suggest_name(name, self.frame.columns)
        is_text = any(origin.separator for origin in self.origins)
        if is_text and len(self.frame.columns) == 1:
            advice += " If the fields were not told apart, set data.separator."
        elif is_text and (advice.startswith("Choose") or self.frame.columns[0] == "column_1"):
            advice += " A file without a header takes its names from data.columns."
            if self.frame.columns[0] == "column_1":
                advice += " If its first line has the names, set data.header=1."
        raise InputError(f"{key}: {self.source} has no column {name!r}. {advice}")

    @property
    def dialect(self) -> str:
        """The encodings and separators that were used, in brackets after a space; or nothing."""
        used = [origin.encoding for origin in self.origins if origin.encoding] + [
            f"separated by {_SEPARATOR_NAMES.get(origin.separator, repr(origin.separator))}"
            for origin in self.origins
            if origin.separator and self.frame.shape[1] > 1
        ]
        return f" ({', '.join(dict.fromkeys(used))})" if used else ""

    def states_text(self, name: str) -> bool:
        """Tell whether a column is text by the types of a DataFrame, Parquet or a database."""
        if not any(origin.dtypes for origin in self.origins) or name not in self.frame:
            return False
        kind = self.frame[name].dtype
        kind = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else kind
        return isinstance(kind, pd.StringDtype) or kind.kind == "U"

    def where(self, position: int) -> str:
        """Describe the place of a row as its author would look for it, such as "a.csv, line 7"."""
        offset = position
        for origin in self.origins:
            if offset < len(origin.numbers):
                return f"{origin.name}, {origin.unit} {origin.numbers[offset]}"
            offset -= len(origin.numbers)
        return f"{self.source}, row {position + 1}"

    def note_column(self, name: str, remarks: Collection[str]) -> None:
        """Replace what is noted of a column. Columns with the same remark share one note."""
        for remark in dict.fromkeys([*self._remarks, *remarks]):
            names = self._remarks.setdefault(remark, [])
            if (name in names) == (remark in remarks):
                continue
            if names:
                self.notes.remove(_format_note(names, remark))
            (names.append if remark in remarks else names.remove)(name)
            if names:
                self.notes.append(_format_note(names, remark))

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some column leaves in no doubt."""
        return find_decimal_marks(self.frame)

    @cached_property
    def _by_normalised_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.frame.columns:
            names.setdefault(normalise_name(name), []).append(name)
        return names


def _format_note(names: list[str], remark: str) -> str:
    return f"Column{'s' * (len(names) > 1)} {quote_names(names, limit=4)}: {remark}."
