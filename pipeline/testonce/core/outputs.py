"""Define `Outputs`, the predictions that every metric, analysis and comparison reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar, cast

import numpy as np

from testonce.core.types import Array, Floats, Ints

MISSING = "(missing)"
"""The subgroup of rows that have no value."""


@dataclass(frozen=True, init=False, eq=False, repr=False, match_args=False)
class Payload(Protocol):
    """One system's predictions beside the truth, in the task's own terms."""

    row_columns: Array | None = field(default=None, kw_only=True, repr=False)
    """A record for each row, with the other columns that the user's metrics read."""

    derived_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that follow from the others and the settings, and stay out of fingerprints."""

    def __len__(self) -> int: ...

    def take(self, positions: Ints) -> Self:
        """Return the payload of the rows at these positions."""

    def columns(self) -> dict[str, Array]:
        """Return the payload's columns in predictions.parquet, by name."""


P = TypeVar("P", bound=Payload)


def stack(parts: Sequence[P]) -> P:
    """Concatenate payloads, each of which is a dataclass whose arrays run along its rows."""
    return _with_arrays(parts[0], lambda name: np.concatenate([getattr(p, name) for p in parts]))


def take_rows(payload: P, positions: Ints) -> P:
    """Select rows of a payload that is a dataclass whose arrays run along its rows."""
    return _with_arrays(payload, lambda name: getattr(payload, name)[positions])


def _with_arrays(payload: P, array: Callable[[str], Array]) -> P:
    old: Any = payload
    names = [each.name for each in fields(old) if isinstance(getattr(old, each.name), np.ndarray)]
    return cast(P, replace(old, **{name: array(name) for name in names}))


@dataclass(frozen=True)
class Sample:
    """The rows that were measured, and which of them are independent of each other."""

    rows: Ints
    """Each row's position among all rows read. Repeated k-fold lists a row once a repeat."""
    units: Ints
    """Rows with the same code are resampled together. Codes need not be consecutive."""
    unit_kind: Literal["row", "group", "item", "block"] = "row"
    weights: Floats | None = None
    folds: Ints | None = None
    """Under cross-validation, the fold that held each row out, numbered on across repeats."""

    @classmethod
    def of_rows(cls, count: int) -> Self:
        """Return a sample of `count` independent rows without weights."""
        return cls(rows=np.arange(count), units=np.arange(count))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_count(self) -> int:
        """The number of rows, each counted once."""
        return len(np.unique(self.rows))

    def take(self, positions: Ints) -> Self:
        """Return the sample of the rows at these positions."""
        return replace(
            self,
            rows=self.rows[positions],
            units=self.units[positions],
            weights=None if self.weights is None else self.weights[positions],
            folds=None if self.folds is None else self.folds[positions],
        )


@dataclass(frozen=True)
class Outputs(Generic[P]):
    """Every system's payloads on one partition. All arrays line up with `sample`."""

    partition: str
    sample: Sample
    systems: Mapping[str, Mapping[int, P]]
    """Payloads by system and seed. The first system is the one under evaluation."""
    subgroups: Mapping[str, Array] = field(default_factory=dict)
    """For each audited column, the name of each row's group."""
    ids: Array | None = None

    @property
    def name(self) -> str:
        """The name of the system under evaluation."""
        return next(iter(self.systems))

    @property
    def seeds(self) -> list[P]:
        """The evaluated system's payloads. The first is that of the model to deploy."""
        return list(self.systems[self.name].values())

    def first_seeds(self) -> Self:
        """Return the outputs of each system's first seed, which is the one to deploy."""
        firsts = {name: dict(islice(seeds.items(), 1)) for name, seeds in self.systems.items()}
        return replace(self, systems=firsts)

    def first_repeat(self) -> Ints:
        """Return where each row first occurs, since repeated k-fold lists it once a repeat.

        Without folds, a row that comes again is another prediction, as from a later origin.
        """
        if self.sample.folds is None:
            return np.arange(len(self.sample))
        return np.sort(np.unique(self.sample.rows, return_index=True)[1])

    def take(self, positions: Ints) -> Self:
        """Return the outputs of the rows at these positions."""
        return replace(
            self,
            sample=self.sample.take(positions),
            systems={
                name: {seed: payload.take(positions) for seed, payload in seeds.items()}
                for name, seeds in self.systems.items()
            },
            subgroups={name: groups[positions] for name, groups in self.subgroups.items()},
            ids=None if self.ids is None else self.ids[positions],
        )
