"""A bounded sample of the development rows, as the arrays that checks work on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Floats, Hashes, Ints
from testonce.data.hashing import hash_cells, mix, numbered, occurrence
from testonce.data.rows import Rows

MOST_ROWS = 20_000
FEWEST_ROWS = 2_000
MOST_CELLS = 4_000_000
ROWS_KEPT_OF_A_RARE_CLASS = 200


@dataclass(frozen=True)
class Sample:
    """Rows in the order of a hash, so that any first part of them is a sample too."""

    rows: Rows
    partition: Array
    clusters: Ints
    """Codes from 0, in order of appearance."""

    @classmethod
    def of(cls, rows: Rows, partition: Array, clusters: Ints, *, classes: bool) -> Self:
        labels = hash_cells(rows.frame[rows.roles.target])
        identity = mix(rows.content, labels)
        if rows.roles.group is not None:
            identity = mix(identity, hash_cells(rows.frame[rows.roles.group]))
        order = hash_order(identity)
        budget = np.clip(MOST_CELLS // max(len(rows.roles.features), 1), FEWEST_ROWS, MOST_ROWS)
        kept = np.arange(len(order)) < budget
        if classes and not kept.all():
            floor = min(ROWS_KEPT_OF_A_RARE_CLASS, budget // len(pd.unique(labels)))
            kept |= occurrence(labels[order]) < floor
        chosen = order[kept]
        return cls(rows.take(chosen), partition[chosen], pd.factorize(clusters[chosen])[0])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """The number, boolean and date features. Dates are in days; NaN is a gap."""
        frame, roles = self.rows.frame, self.rows.roles
        plain = roles.named("number", "boolean")
        table = frame[plain].to_numpy(dtype=np.float64).T
        numbers = dict(zip(plain, np.where(np.isfinite(table), table, np.nan), strict=True))
        for name in roles.named("date"):
            instants = frame[name].to_numpy(dtype="datetime64[us]")
            numbers[name] = (instants - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return numbers

    @cached_property
    def categories(self) -> dict[str, Ints]:
        """The category features as codes. -1 is a gap."""
        frame = self.rows.frame
        return {name: pd.factorize(frame[name])[0] for name in self.rows.roles.named("category")}


def hash_order(identity: Hashes) -> Ints:
    """A shuffle that depends on the rows alone, and scatters identical ones."""
    return np.argsort(numbered(identity))


def is_whole(values: Floats) -> bool:
    return bool(np.all((values == np.floor(values)) | np.isnan(values)))
