"""Build labelled, typed and hashed rows from a table, in an order independent of the file's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types

from testonce.config.data import DataSettings
from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.outputs import MISSING
from testonce.core.types import Array, Bools, Hashes, Ints
from testonce.data.column_types import read_as_text
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.labels import Target, normalise_label
from testonce.data.roles import assign_roles
from testonce.data.rows import Roles, Rows
from testonce.data.source import SET_ASIDE
from testonce.data.table import Table

TargetReader = Callable[[Table, str, DataSettings, Ints], Target]
"""A task's reader of the target, given the table, the name, settings and non-test positions."""


@dataclass(frozen=True)
class RowHashes:
    """The hashes by which the ledger recognises a dataset's rows. They line up with the rows."""

    target: str
    columns: tuple[str, ...]
    """The columns that tell rows apart: all but the target and identifiers."""
    cells: dict[str, Hashes]
    """The cell hashes of every column, since an earlier file may have had other `columns`."""
    keys: Hashes
    """Each row's hash over `columns`."""
    labels: Hashes
    ids: Hashes | None
    """Each row's hash of `data.id`, with the time if there is one."""

    @classmethod
    def compute(cls, basic: pd.DataFrame, frame: pd.DataFrame, roles: Roles) -> Self:
        """Hash the rows. The cells come from `basic`, so that no setting changes their hashes."""
        declared = [name for name in (roles.group, roles.time, roles.weight) if name is not None]
        columns = tuple(sorted({*roles.content, *declared}))
        cells = {name: hash_cells(basic[name]) for name in basic.columns}
        target = frame[roles.target]
        if not pd.api.types.is_numeric_dtype(target):
            target = target.map({label: normalise_label(label) for label in target.unique()})
        ids = None
        if roles.id is not None:
            ids = hash_rows(frame, [roles.id] if roles.time is None else [roles.id, roles.time])
        keys = _combine_hashes(cells, columns, len(frame))
        return cls(roles.target, columns, cells, keys, hash_cells(target), ids)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def rows(self) -> Hashes:
        """Each row's hash together with its label."""
        return mix(self.keys, self.labels)

    def keys_over(self, columns: Sequence[str]) -> Hashes:
        """Hash each row over these columns, in the order given."""
        if tuple(columns) == self.columns:
            return self.keys
        return _combine_hashes(self.cells, columns, len(self))

    def take(self, positions: Ints) -> Self:
        """Return the hashes of the rows at these positions."""
        return replace(
            self,
            cells={name: hashes[positions] for name, hashes in self.cells.items()},
            keys=self.keys[positions],
            labels=self.labels[positions],
            ids=None if self.ids is None else self.ids[positions],
        )


@dataclass(frozen=True)
class Dataset:
    """A table's usable rows, typed and hashed, with an account of those that were left out."""

    table: Table
    rows: Rows
    identity: RowHashes
    set_aside: dict[str, Ints]
    """The positions of the rows that cannot be used, by reason."""
    notes: list[str]
    warnings: list[str]
    unlabelled_times: Array | None = None
    """The times of the rows that have no label, if the table has times."""


def find_target(table: Table, settings: DataSettings) -> str:
    """Return the name of the one column that `data.target` means."""
    if settings.target is None:
        raise InputError(
            f"Set data.target to the label column. {suggest_name('label', table.frame.columns)}"
        )
    names = [settings.target] if isinstance(settings.target, str) else settings.target
    if len(names) != 1:
        raise InputError(
            "This task has one label column. For a 0/1 column of each of several labels, set "
            "task=multilabel. Otherwise give data.target a single name."
        )
    return table.find(names[0], "data.target")


def build_dataset(
    table: Table,
    given: Array | None,
    settings: DataSettings,
    read_target: TargetReader,
    *,
    outputs: Collection[str] = (),
    repeats: Bools | None = None,
    in_row_order: bool = False,
    calendar: bool = False,
    frozen_kinds: Mapping[str, str] | None = None,
) -> Dataset:
    """Type the columns, set unusable rows aside, and sort the others by time and hash.

    Parameters
    ----------
    table : Table
        The cells as they were read.
    given : ndarray of shape (n_rows,) or None
        Each row's partition, if the split is predefined. Its test rows sway no inference.
    settings : DataSettings
        The config's `data` section.
    read_target : TargetReader
        The task's reader of the target column.
    outputs : collection of str
        The columns of predictions, which get no role.
    repeats : ndarray of shape (n_rows,) or None
        A mask of the rows that only list further seeds.
    in_row_order : bool
        Whether the file's order stands in for a time column.
    calendar : bool
        Whether the calendar parts of the time column are features.
    frozen_kinds : mapping or None
        The kinds of the columns as an earlier run recorded them.

    Returns
    -------
    Dataset
        The usable rows and their hashes.
    """
    name = find_target(table, settings)
    counted = np.ones(len(table.frame), dtype=bool) if repeats is None else ~repeats
    non_test = np.flatnonzero(counted if given is None else counted & (given != "test"))
    if not non_test.size and given is not None:
        raise InputError(f"Every row of {table.source} is a test row. Check data.partition.")
    target = read_target(table, name, settings, non_test)
    typed = assign_roles(
        table, settings, name, non_test, outputs, calendar=calendar, frozen_kinds=frozen_kinds
    )
    roles = replace(typed.roles, target_holds_sets=target.holds_sets)
    warnings = list(target.warnings)

    cells = typed.cells | {name: target.values}
    unusable = {} if given is None else {SET_ASIDE: given == SET_ASIDE}
    unusable |= {"no_label": target.values.isna().to_numpy()} | target.set_aside
    # Kept apart, since the same column may be the id or the group, which become text.
    times = np.arange(len(table.frame), dtype=np.float64) if in_row_order else None
    if roles.time is not None:
        times = _validate_times(table, cells[roles.time], roles.time).to_numpy()
        unusable["no_time"] = pd.isna(times)
    set_aside, usable = _split_off_unusable(unusable, counted)
    for reason, column in (("no_label", name), ("no_time", roles.time)):
        if reason in set_aside:
            warnings.append(
                f"Set aside {len(set_aside[reason]):,} rows with no {column!r}, the first at "
                f"{table.where(set_aside[reason][0])}."
            )
    if not usable.size:
        raise InputError(f"No row of {table.source} is left to use. {' '.join(warnings)}")
    if roles.id is not None:
        cells[roles.id] = read_as_text(table, roles.id)
        _require(table, cells[roles.id].notna(), usable, f"the id {roles.id!r} is empty")
    if roles.weight is not None:
        weights = pd.to_numeric(cells[roles.weight], errors="coerce")
        _require(table, weights > 0, usable, f"the weight {roles.weight!r} is no positive number")
    if roles.group is not None:
        groups = read_as_text(table, roles.group)
        if lacking := groups.iloc[usable].isna().sum():
            warnings.append(f"{lacking:,} rows have no {roles.group!r}, and count as one group.")
        cells[roles.group] = groups.fillna(MISSING)

    unlabelled = None if times is None else times[set_aside.get("no_label", usable[:0])]
    frame = pd.DataFrame(cells).iloc[usable]
    basic = pd.DataFrame(typed.basic, index=table.frame.index).iloc[usable]
    identity = RowHashes.compute(basic, frame, roles)
    times = None if times is None else times[usable]
    keys = [identity.rows, *([] if times is None else [times])]
    ties = [] if roles.id is None else [hash_cells(frame[roles.id])]
    ties += [] if given is None else [hash_cells(given[usable])]
    order = np.lexsort([*ties, *keys])
    # With no columns to compare, no row is a duplicate of another.
    content = identity.keys_over(roles.content) if roles.content else mix(usable.astype(np.uint64))
    rows = Rows(frame, roles, content, times, None if given is None else given[usable])
    notes = [f"Read {table.source}{table.dialect}."] if table.dialect else []
    notes += table.notes
    if roles.identifiers:
        notes.append(
            f"Left out as identifiers: {quote_names(roles.identifiers)}. data.keep makes one a "
            "feature."
        )
    if parts := [column.part for column in roles.features if column.parent == roles.time]:
        notes.append(
            f"The calendar parts of {roles.time!r} are features ({', '.join(parts)}), so the "
            "model needs that column. Listing it in data.drop leaves them out."
        )
    return Dataset(
        table, rows.take(order), identity.take(order), set_aside, notes, warnings, unlabelled
    )


def _combine_hashes(cells: dict[str, Hashes], columns: Sequence[str], count: int) -> Hashes:
    keys = np.zeros(count, dtype=np.uint64)
    for name in columns:
        keys = mix(keys, cells[name])
    return keys


def _split_off_unusable(unusable: dict[str, Bools], counted: Bools) -> tuple[dict[str, Ints], Ints]:
    """Return the unusable rows by their first reason, and the usable ones, as positions."""
    set_aside, left = {}, counted
    for reason, mask in unusable.items():
        if (mask & left).any():
            set_aside[reason] = np.flatnonzero(mask & left)
            left = left & ~mask
    return set_aside, np.flatnonzero(left)


def _require(table: Table, is_valid: pd.Series, usable: Ints, problem: str) -> None:
    if (broken := usable[~is_valid.to_numpy()[usable]]).size:
        raise InputError(f"{table.where(broken[0])}: {problem}. Fill it in, or remove the row.")


def _validate_times(table: Table, cells: pd.Series, name: str) -> pd.Series:
    if not (types.is_datetime64_any_dtype(cells) or types.is_numeric_dtype(cells)):
        raise InputError(
            f"{table.where(int(cells.notna().argmax()))}: data.time={name} holds "
            f"{quote_names(cells.dropna().unique(), limit=3)}, which are neither dates nor "
            "numbers. Set data.date_format, or use split=time alone for the file's order."
        )
    return cells
