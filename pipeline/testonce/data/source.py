"""Read the table of a task, together with its predefined split if it has one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.errors import InputError
from testonce.core.types import Array, Bools
from testonce.data.column_types import read_as_text
from testonce.data.readers import read_table, read_tables
from testonce.data.table import Table

SET_ASIDE = "set_aside"

_PARTITION_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    # As splits.parquet calls the rows that are in no partition.
    **dict.fromkeys(("no_label", "no_time", "rare_class", "gap", "immature", "thinned"), SET_ASIDE),
    **dict.fromkeys(("returning_group", "held_out_group", "bridging", SET_ASIDE), SET_ASIDE),
    "no_history": SET_ASIDE,
}

NO_TARGET = "(no target)"
"""The name of the constant target column of a task that has no labels."""


class ParsedOutputs(ABC):
    """What a task measures where no column holds predictions, such as a table's ratings."""

    name: ClassVar[str]
    """The name under which they are stored, in place of a system's."""

    @abstractmethod
    def summarise_rows(self) -> Array:
        """Return a value for each row, which the ledger hashes in place of a prediction."""


@dataclass(frozen=True)
class Source:
    """A table as a task reads it, with the settings that name its columns."""

    table: Table
    settings: DataSettings
    """The user's settings, which also name any columns that the task made from its own files."""
    given: Array | None = None
    """Each row's partition, if the split is predefined."""
    parsed: ParsedOutputs | None = None
    """The outputs to measure, if the task has parsed them itself."""
    list_columns: frozenset[str] = frozenset()
    """The columns whose first cell was a list in the file, whatever the task has made of it."""
    empty_targets: Bools | None = None
    """If empty cells were read as labels, such as "no answer": the rows with no other target."""

    @classmethod
    def read(cls, settings: DataSettings, frame: pd.DataFrame | None) -> Self:
        """Read the table that `settings` name, or the DataFrame that stands in for it."""
        table, given = read_with_split(settings, frame)
        firsts = (cell for row in table.frame.head(1).to_dict("records") for cell in row.items())
        lists = frozenset(str(name) for name, cell in firsts if is_list_cell(cell))
        return cls(table, settings, given, list_columns=lists)

    def with_settings(self, **keys: Any) -> Self:
        """Return a copy in which these keys of the `data` settings are replaced."""
        return replace(self, settings=self.settings.model_copy(update=keys))

    def with_column(self, name: str, values: Any) -> Self:
        """Return a copy whose table has this column added or replaced."""
        frame = self.table.frame.assign(**{name: values})
        return replace(self, table=replace(self.table, frame=frame))

    def without_target(self) -> Self:
        """Return a copy with a constant target, so that rows are split and hashed as usual."""
        return self.with_column(NO_TARGET, 1).with_settings(target=NO_TARGET)


def is_list_cell(cell: object) -> bool:
    """Tell whether a cell holds a list, or a list of texts as a CSV file writes one."""
    if isinstance(cell, str):
        return cell[:2] in ("['", '["') and cell.endswith("]")
    return isinstance(cell, list | tuple | np.ndarray)


def read_with_split(
    settings: DataSettings, frame: pd.DataFrame | None
) -> tuple[Table, Array | None]:
    """Read the table, and each row's partition if the split is predefined."""
    if frame is None and settings.path is None and settings.loader is None:
        raise InputError("Name the data: testonce data.path=table.csv data.target=COLUMN.")
    if settings.test_path is not None:
        if settings.partition is not None or frame is not None or settings.path is None:
            raise InputError(
                "data.test_path goes with a file in data.path, and without data.partition."
            )
        table, counts = read_tables(settings, [settings.path, settings.test_path])
        return table, np.repeat(np.array(["train", "test"], dtype=object), counts)
    table = read_table(settings, frame)
    if settings.partition is None:
        return table, None
    column = table.find(settings.partition, "data.partition")
    written = read_as_text(table, column).fillna("")
    partition = written.str.casefold().map(_PARTITION_SPELLINGS)
    if (unknown := np.flatnonzero(partition.isna())).size:
        raise InputError(
            f"{table.where(unknown[0])}: {column!r} is {written.iloc[unknown[0]]!r}, but must be "
            "train, validation or test."
        )
    return table, partition.to_numpy(dtype=object)
