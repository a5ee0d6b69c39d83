"""Hold the typed rows of a dataset, with the role of each column."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from testonce.core.types import Array, Floats, Hashes, Ints
from testonce.runtime.columns import Column, Kind


@dataclass(frozen=True)
class Roles:
    """The names of a dataset's columns, by what they are for."""

    target: str
    features: tuple[Column, ...]
    content: tuple[str, ...] = ()
    """The columns on which two rows count as identical: the features, dropped ones included."""
    texts: tuple[str, ...] = ()
    """The free-text columns among `content`."""
    identifiers: tuple[str, ...] = ()
    """The columns that were left out because they look like row numbers or keys."""
    dropped: tuple[str, ...] = ()
    subgroups: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    target_holds_sets: bool = False
    """Whether each row's target is a set of labels, written as a sorted JSON list."""
    weight_for: Literal["both", "fitting", "metrics"] = "both"
    target_is_text: bool = False
    """Whether the source has types, as CSV has not, and holds the target as text."""

    @property
    def calendar(self) -> list[str]:
        """The names of the features that are parts of the time column, and so shift over time."""
        return [column.name for column in self.features if column.parent == self.time]

    def named(self, *kinds: Kind) -> list[str]:
        """Return the names of the features of these kinds, or of all features."""
        return [column.name for column in self.features if not kinds or column.kind in kinds]


@dataclass(frozen=True)
class Rows:
    """Labelled rows. Every array lines up with `frame`."""

    frame: pd.DataFrame
    """All columns, typed. The index is the position among all data rows read."""
    roles: Roles
    content: Hashes = field(repr=False)
    """A hash of `roles.content`: equal for identical rows, whatever their labels."""
    times: Array | None = None
    """Each row's time, never missing: datetime64 in UTC, or float64 for a number or row order."""
    given: Array | None = None
    """Each row's partition if the split is predefined, which may have only train and test."""

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def positions(self) -> Ints:
        """Each row's position among all data rows read."""
        return self.frame.index.to_numpy(dtype=np.intp)

    @property
    def features(self) -> pd.DataFrame:
        """The feature columns."""
        return self.frame[self.roles.named()]

    @property
    def target(self) -> Array:
        """Each row's label or target value."""
        return self.frame[self.roles.target].to_numpy()

    @property
    def groups(self) -> Array | None:
        """Each row's group as text, never missing. None without a group column."""
        return self._text(self.roles.group)

    @property
    def ids(self) -> Array | None:
        """Each row's id as text. None without an id column."""
        return self._text(self.roles.id)

    @property
    def weights(self) -> Floats | None:
        """Each row's weight in the metrics. None if they count all rows alike."""
        return None if self.roles.weight_for == "fitting" else self._numbers(self.roles.weight)

    @property
    def fit_weights(self) -> Floats | None:
        """Each row's weight in a fit. None if that counts all rows alike."""
        return None if self.roles.weight_for == "metrics" else self._numbers(self.roles.weight)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, which count within these rows."""
        return replace(
            self,
            frame=self.frame.iloc[positions],
            content=self.content[positions],
            times=None if self.times is None else self.times[positions],
            given=None if self.given is None else self.given[positions],
        )

    def _text(self, name: str | None) -> Array | None:
        return None if name is None else self.frame[name].to_numpy(dtype=object)

    def _numbers(self, name: str | None) -> Floats | None:
        return None if name is None else self.frame[name].to_numpy(dtype=np.float64)
