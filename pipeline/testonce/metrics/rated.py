"""The payload of ratings."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Floats, Ints
from testonce.core.outputs import take_rows

Scale = Literal["nominal", "ordinal", "interval"]


@dataclass(frozen=True)
class Names:
    """What the codes of a payload stand for."""

    raters: tuple[str, ...]
    criteria: tuple[str, ...] = ("",)
    systems: tuple[str, ...] = ("",)
    levels: tuple[str, ...] = ()
    """Where ratings are words: those that the values 1, 2, ... stand for."""
    scores: tuple[str, ...] = ()
    corpus_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By automatic metric and system, where the metric is no mean over segments."""


@dataclass(frozen=True)
class Rated:
    """A table's ratings, a row for each of its rows and a column for each column of ratings."""

    scale: Scale
    names: Names
    values: Floats
    """NaN where there is no rating."""
    raters: Ints
    criteria: Ints
    items: Ints | None = None
    """What each row rates: one system's output for one segment. None if each rates another."""
    systems: Ints | None = None
    scores: Floats | None = None
    """A column for each automatic metric."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, positions: Ints) -> Self:
        return take_rows(self, positions)

    def ratings(self, criterion: int) -> pd.DataFrame:
        """A row a rating: the payload's `row`, and codes for `item`, `system` and `rater`."""
        rows, columns = np.nonzero(~np.isnan(self.values) & (self.criteria == criterion))
        return pd.DataFrame(
            {
                "row": rows,
                "item": rows if self.items is None else self.items[rows],
                "system": 0 if self.systems is None else self.systems[rows],
                "rater": self.raters[rows, columns],
                "value": self.values[rows, columns],
            }
        )

    def label(self, value: float) -> str:
        return self.names.levels[int(value) - 1] if self.names.levels else f"{value:.15g}"

    def columns(self) -> dict[str, Array]:
        """Each row's ratings as lists, with who gave each and on what."""
        given, names = ~np.isnan(self.values), self.names
        values, codes = np.unique(self.values[given], return_inverse=True)

        def lists(labels: tuple[str, ...], chosen: Ints) -> Array:
            cells = np.array(labels, dtype=object)[chosen]
            parts = np.split(cells, np.cumsum(given.sum(axis=1))[:-1])
            return pd.Series([part.tolist() for part in parts], dtype=object).to_numpy()

        return {
            "target": lists(tuple(map(self.label, values)), codes),
            "rater": lists(names.raters, self.raters[given]),
            "criterion": lists(names.criteria, self.criteria[given]),
        }
