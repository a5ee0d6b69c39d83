"""The hashes that the ledger keeps of one version of a dataset."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from testonce.core.arrays import Array, Hashes
from testonce.core.value import Value
from testonce.data.hashing import digest, mix, repeated_share
from testonce.data.identity import Identity
from testonce.splitting.split import PARTITIONS

SET_ASIDE = -1
_SAMPLED_VALUES = 8
_SAMPLED_ROWS = 64
_MOST_LABELS = 200
_VIEWS = 8


class ColumnProfile(Value):
    name: str
    digest: str
    """Of its values paired with the labels: the same under any column name and row order."""
    sample: list[int]
    """The lowest hashes of its distinct values."""


class View(Value):
    """A few rows, hashed without some of the columns, to know them again if those are recoded."""

    sample: list[int]
    repeated: float
    """The share of all rows that have a twin in this view."""


class Profile(Value):
    """A small description that tells whether the large `Snapshot` is worth loading."""

    format: Literal[1] = 1
    columns: list[ColumnProfile]
    views: list[View]
    labels: list[int]
    """The lowest hashes of its distinct labels."""
    has_ids: bool

    @classmethod
    def of(cls, identity: Identity) -> Self:
        columns = [
            ColumnProfile(
                name=name,
                digest=column_digest(identity, name),
                sample=np.unique(identity.cells[name])[:_SAMPLED_VALUES].tolist(),
            )
            for name in identity.columns
        ]
        views = [
            View(
                sample=np.unique(hashes)[:_SAMPLED_ROWS].tolist(),
                repeated=repeated_share(hashes),
            )
            for hashes in row_views(identity, identity.columns)
        ]
        labels = np.unique(identity.labels)[:_MOST_LABELS].tolist()
        return cls(columns=columns, views=views, labels=labels, has_ids=identity.ids is not None)


@dataclass(frozen=True)
class Snapshot:
    """A few hashes a row, and the partition that it was in."""

    keys: Hashes
    labelled_keys: Hashes
    partition: Array
    """A position in PARTITIONS, or SET_ASIDE."""
    ids: Hashes | None = None
    labelled_ids: Hashes | None = None

    @classmethod
    def of(cls, identity: Identity, partition: Array) -> Self:
        codes = np.full(len(identity), SET_ASIDE, dtype=np.int8)
        for code, name in enumerate(PARTITIONS):
            codes[partition == name] = code
        ids = identity.ids
        labelled_ids = None if ids is None else mix(ids, identity.labels)
        return cls(identity.keys, identity.rows, codes, ids, labelled_ids)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls(**{name: arrays[name] for name in arrays.files if name != "format"})

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, format=1, **self._arrays())
        return buffer.getvalue()

    def digest(self) -> str:
        rows = np.zeros(len(self.keys), dtype=np.uint64)
        for array in self._arrays().values():
            rows = mix(rows, array.astype(np.uint64))
        return digest(rows)

    def _arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}


def row_views(identity: Identity, columns: Sequence[str]) -> list[Hashes]:
    """Hash the labelled rows several times, each time without another share of the columns."""
    shares = np.zeros((min(_VIEWS, len(columns)), len(identity)), dtype=np.uint64)
    for position, name in enumerate(columns):
        shares[position % _VIEWS] += mix(identity.cells[name], position)
    return [mix(shares.sum(axis=0) - share, identity.labels) for share in shares]


def column_digest(identity: Identity, name: str) -> str:
    return digest(mix(identity.cells[name], identity.labels))
