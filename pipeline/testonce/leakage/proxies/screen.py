"""A quick first look at many columns, to pick the few that are worth cross-validating."""

import numpy as np

from testonce.core.arrays import Floats, Ints
from testonce.data.hashing import occurrence

ROWS = 600
FEWEST_OF_A_CLASS = 20


def balanced_rows(labels: Ints) -> Ints:
    """A few rows of each class, in the sample's order."""
    quota = max(ROWS // (labels.max() + 1), FEWEST_OF_A_CLASS)
    return np.flatnonzero(occurrence(labels) < quota)


def mixing(columns: Floats, labels: Ints) -> Floats:
    """For each row of `columns`, how mixed the least mixed class is once sorted by it.

    It counts changes of label between neighbours: about 1 by chance, near 0 for a giveaway.
    """
    ordered = labels.astype(np.int16)[np.argsort(columns, axis=1)]
    column, place = np.nonzero(ordered[:, 1:] != ordered[:, :-1])
    sizes = np.bincount(labels)
    cells = column * len(sizes) + ordered[column, place]
    changes = np.bincount(cells, minlength=len(columns) * len(sizes)).reshape(-1, len(sizes))
    # The added counts keep a class of a few rows from looking unmixed by luck.
    ratio: Floats = ((changes + 3) / (sizes * (1 - sizes / len(labels)) + 3)).min(axis=1)
    return ratio


def most_promising(columns: dict[str, Floats], labels: Ints, most: int) -> list[str]:
    if len(columns) <= most:
        return list(columns)
    rows = balanced_rows(labels)
    mixed = mixing(np.array([values[rows] for values in columns.values()]), labels[rows])
    names = list(columns)
    return [names[index] for index in np.sort(np.argsort(mixed, kind="stable")[:most])]
