"""The hashes by which the ledger recognises rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Hashes, Ints
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.labels import label_key
from testonce.data.rows import Roles


@dataclass(frozen=True)
class Identity:
    """Hashes that line up with a dataset's rows."""

    target: str
    columns: tuple[str, ...]
    """The columns that tell rows apart: all but the target and identifiers."""
    cells: dict[str, Hashes]
    """For every column, since an earlier file may have been told apart by others."""
    keys: Hashes
    """A hash of `columns`."""
    labels: Hashes
    ids: Hashes | None
    """A hash of `data.id`, with the time if there is one."""

    @classmethod
    def of(cls, natural: pd.DataFrame, frame: pd.DataFrame, roles: Roles) -> Self:
        declared = [name for name in (roles.group, roles.time, roles.weight) if name is not None]
        columns = tuple(sorted({*roles.content, *declared}))
        cells = {name: hash_cells(natural[name]) for name in natural.columns}
        target = frame[roles.target]
        if not pd.api.types.is_numeric_dtype(target):
            target = target.map({label: label_key(label) for label in target.unique()})
        ids = None
        if roles.id is not None:
            ids = hash_rows(frame, [roles.id] if roles.time is None else [roles.id, roles.time])
        keys = _combine(cells, columns, len(frame))
        return cls(roles.target, columns, cells, keys, hash_cells(target), ids)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def rows(self) -> Hashes:
        """A hash of each row with its label."""
        return mix(self.keys, self.labels)

    def keys_over(self, columns: Sequence[str]) -> Hashes:
        if tuple(columns) == self.columns:
            return self.keys
        return _combine(self.cells, columns, len(self))

    def take(self, positions: Ints) -> Self:
        return replace(
            self,
            cells={name: hashes[positions] for name, hashes in self.cells.items()},
            keys=self.keys[positions],
            labels=self.labels[positions],
            ids=None if self.ids is None else self.ids[positions],
        )


def _combine(cells: dict[str, Hashes], columns: Sequence[str], count: int) -> Hashes:
    keys = np.zeros(count, dtype=np.uint64)
    for name in columns:
        keys = mix(keys, cells[name])
    return keys
