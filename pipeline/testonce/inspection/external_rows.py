"""Read rows from another file as the model's own were read, and recognise sealed test rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import ReadSettings
from testonce.core.errors import InputError
from testonce.core.outputs import P, Sample
from testonce.core.types import Bools, Hashes, Ints
from testonce.data.column_types import infer_column, read_as_text
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.metric_columns import restore_words
from testonce.data.readers import read_table
from testonce.data.rows import Roles
from testonce.data.table import Table, normalise_name
from testonce.inspection.probing import ReadableModel
from testonce.runtime.columns import Column, cell_error, convert, parse


@dataclass(frozen=True)
class ExternalRows:
    """Rows from another file, ready to be predicted. Every array lines up with `frame`."""

    frame: pd.DataFrame
    """The features and the target, under a negative index."""
    metric_columns: pd.DataFrame
    """Those of the columns that the primary metric reads which the file has."""
    labelled: Bools
    """Whether a row has a usable label. Where it has none, its target is a placeholder."""
    unknown_label: Bools
    """Whether a row has a label that the model does not know."""
    sealed: Bools
    """Whether a row is a copy of a sealed test row, and so must not be predicted."""
    fitted_on: Bools
    """Whether a row is a copy of a training row."""
    units: Ints
    keys: Hashes
    """Sort keys that are as good as random, and do not depend on the file's order."""

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def sample(self) -> Sample:
        """The rows with their units, for resampling."""
        return Sample(np.arange(len(self)), self.units, "group" if self._is_grouped else "row")

    @property
    def _is_grouped(self) -> bool:
        return len(np.unique(self.units)) < len(self)

    def take(self, positions: Ints) -> Self:
        """Return the rows at `positions`."""
        return replace(self, **{name: each.take(positions) for name, each in vars(self).items()})


def read_external_table(settings: ReadSettings, key: str) -> Table:
    """Read a file, naming the setting `key` in any error."""
    try:
        return read_table(settings)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def convert_features(table: Table, roles: Roles, key: str) -> dict[str, pd.Series]:
    """Convert the model's features in `table` to their types, or raise an InputError."""
    return {column.name: _convert_column(table, column, key) for column in roles.features}


def to_external_rows(model: ReadableModel[P], table: Table, key: str) -> ExternalRows:
    """Type a table as the model expects it, and mark its copies of training and sealed rows."""
    roles = model.roles
    cells = convert_features(table, roles, key)
    hashes = _hash_content(model, table, cells, key)
    labels = _read_optional(table, roles.target, key)
    groups = None if roles.group is None else _read_optional(table, roles.group, key)
    label_cells = (
        pd.Series(np.nan, index=table.frame.index, dtype="str") if labels is None else labels
    )
    targets = model.reader.match_targets(model.context.outputs.seeds[0], label_cells)
    frame = pd.DataFrame(cells | {roles.target: targets.fillna(model.frame[roles.target].iloc[0])})
    keys = mix(hash_rows(frame, roles.named()), hash_cells(label_cells))
    if groups is None:
        units = np.argsort(np.argsort(keys, kind="stable"))
    else:
        keys, units = (
            mix(keys, hash_cells(groups)),
            np.unique(hash_cells(groups), return_inverse=True)[1],
        )
    return ExternalRows(
        frame.set_axis(-1 - np.arange(len(frame))),
        metric_columns=_read_metric_columns(model, table, cells, key),
        labelled=targets.notna().to_numpy(),
        unknown_label=(label_cells.notna() & targets.isna()).to_numpy(),
        sealed=_is_among(hashes, model.probe.sealed),
        fitted_on=_is_among(hashes, model.probe.train.content),
        units=units,
        keys=keys,
    )


def _read_metric_columns(
    model: ReadableModel[P], table: Table, features: dict[str, pd.Series], key: str
) -> pd.DataFrame:
    columns = {}
    for name in model.metric.columns:
        if _has_column(table, name):
            found = table.find(name, key)
            typed = (
                features[name] if name in features else _convert_as_inferred(table, found, model)
            )
            columns[name] = restore_words(table, found, typed)
    return pd.DataFrame(columns, index=table.frame.index)


def _is_among(hashes: Hashes, known: Hashes) -> Bools:
    return np.asarray(np.isin(hashes, known).any(axis=0))


def _has_column(table: Table, name: str) -> bool:
    return normalise_name(name) in map(normalise_name, table.frame.columns)


def _read_optional(table: Table, name: str, key: str) -> pd.Series | None:
    return read_as_text(table, table.find(name, key)) if _has_column(table, name) else None


def _convert_column(table: Table, column: Column, key: str) -> pd.Series:
    cells = table.frame[table.find(column.source, key)]
    try:
        return convert(cells, column)
    except ValueError as error:
        row = int(parse(cells, column)[1].argmax())
        raise InputError(f"{key}: {table.where(row)}: {cell_error(cells, column, row)}") from error


def _hash_content(
    model: ReadableModel[P], table: Table, features: dict[str, pd.Series], key: str
) -> Hashes:
    """Compute each row's `Rows.content` twice: with the model's column types and inferred ones.

    Content is hashed before the config forces a type on any column, which only the second undoes.
    """
    names = model.roles.content
    dropped = [name for name in names if name not in features]
    if missing := [name for name in dropped if not _has_column(table, name)]:
        if len(model.probe.sealed):
            raise InputError(
                f"{key}: {table.source} has no column {missing[0]!r}. The model does not use it, "
                "but rows of the sealed test set are recognised by it. Add the column."
            )
        return np.zeros((1, len(table.frame)), dtype=np.uint64)
    inferred = {name: _convert_as_inferred(table, table.find(name, key), model) for name in names}
    versions = inferred | features, inferred
    return np.array([hash_rows(pd.DataFrame(cells), names) for cells in versions])


def _convert_as_inferred(table: Table, name: str, model: ReadableModel[P]) -> pd.Series:
    try:
        column = infer_column(table, name, model.context.read_settings, basic=True)
    except InputError:
        return read_as_text(table, name)
    return convert(table.frame[name], column)
