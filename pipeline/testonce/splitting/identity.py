"""Codes and hashes of rows that do not depend on their order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Hashes, Ints
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.rows import Rows
from testonce.splitting.graph import codes_of, rank_within


@dataclass(frozen=True)
class Classes:
    """Labels as codes into their sorted names. A task without classes has a single one."""

    codes: Ints
    names: list[str]

    @classmethod
    def of(cls, strata: Array | None, rows: int) -> Self:
        if strata is None:
            return cls(np.zeros(rows, dtype=np.intp), [""])
        codes, labels = pd.factorize(strata, use_na_sentinel=False)
        names, ranks = np.unique([str(label) for label in labels], return_inverse=True)
        return cls(ranks[codes], names.tolist())

    def counts(self, rows: Array) -> Ints:
        """How many of these rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.names))

    def clusters_of_each(self, clusters: Ints) -> Ints:
        """In how many clusters each class occurs."""
        cells = pd.unique(clusters * len(self.names) + self.codes)
        return np.bincount(cells % len(self.names), minlength=len(self.names))


def group_hashes(rows: Rows) -> Hashes | None:
    return None if rows.roles.group is None else hash_cells(rows.frame[rows.roles.group])


def row_keys(rows: Rows) -> Hashes:
    """A different hash for each row: its content, and its rank among identical rows."""
    keys = mix(rows.content)
    tied = np.flatnonzero(pd.Series(rows.content).duplicated(keep=False).to_numpy())
    roles, frame = rows.roles, rows.frame.iloc[tied]
    # Identifiers come last: they only order rows that nothing else tells apart.
    described = [roles.target, roles.group, roles.time, roles.weight, *roles.subgroups]
    tie_breaks = [
        hash_rows(frame, [name for name in names if name is not None])
        for names in ([roles.id, *roles.identifiers], described)
    ]
    ranks = rank_within(rows.content[tied], np.lexsort(tie_breaks))
    keys[tied] = mix(rows.content[tied], ranks.astype(np.uint64))
    return keys


def ranked_clusters(clusters: Ints, keys: Hashes) -> tuple[Ints, Hashes]:
    """Renumber clusters in the order of their least key, and give those keys."""
    codes = codes_of(clusters)
    least = np.full(codes.max(initial=-1) + 1, ~np.uint64(0))
    np.minimum.at(least, codes, keys)
    order = np.argsort(least, kind="stable")
    return np.argsort(order)[codes], least[order]
