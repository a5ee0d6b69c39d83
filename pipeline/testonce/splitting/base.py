"""Define the result of a split, and choose the method that divides the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from testonce.config.data import SplitSettings
from testonce.core.errors import InputError
from testonce.core.finding import Finding
from testonce.core.types import Array, Bools, Ints
from testonce.data.rows import Rows

TRAIN, VALIDATION, TEST = PARTITIONS = ("train", "validation", "test")

# The reasons for which a row is set aside.
BRIDGING = "bridging"
GAP = "gap"
HELD_OUT_GROUP = "held_out_group"
IMMATURE = "immature"
RETURNING_GROUP = "returning_group"
THINNED = "thinned"
TOO_OLD = "too_old"

SplitKind = Literal["random", "stratified", "group", "time", "group_time", "given"]


@dataclass(frozen=True)
class Split:
    """The partition of each row, and what is known of how it came about.

    Arrays have the shape (rows,), and line up with the rows that were split.
    """

    kind: SplitKind
    partition: Array
    """One of PARTITIONS, or the reason for which the row was set aside."""
    components: Ints
    """Rows with the same code are a group or duplicates, and stay together in any random cut."""
    near_pairs: Ints | None
    """Pairs of positions, shape (n, 2), whose texts are nearly the same. None without text."""
    description: str
    duplicates_apart: str | None = None
    """Why duplicates could not be kept together, if so."""
    returning: Bools | None = None
    """Where returning groups are kept: the rows whose group is in an earlier partition too."""
    notes: list[str] = field(default_factory=list)
    structure_checks: Mapping[str, Finding] = field(default_factory=dict)
    """What the search for undeclared groups and time concluded, by the name of the check."""
    problem: Mapping[str, object] = field(default_factory=dict)
    """Fields of the task's problem that follow from the times of all rows, such as a frequency."""


@dataclass(frozen=True)
class Fold:
    """The rows to fit on and the rows held out, as positions among the development rows."""

    fit: Ints
    held: Ints
    repeat: int = 0


def count_held_rows(folds: Sequence[Fold]) -> int:
    """Count the rows that some fold holds out."""
    return len(np.unique(np.concatenate([fold.held for fold in folds])))


SplitMethod = Literal["random", "stratified", "group", "time", "group_time"]

BY_TIME = ("time", "group_time")
BY_GROUP = ("group", "group_time")


def choose_method(rows: Rows, settings: SplitSettings, *, has_classes: bool) -> SplitMethod:
    """Return the method that the settings name, or else the one that the columns' roles imply."""
    grouped, timed = rows.roles.group is not None, rows.times is not None
    method: SplitMethod
    if settings.kind != "auto":
        method = settings.kind
    elif timed:
        method = "group_time" if grouped else "time"
    elif grouped:
        method = "group"
    else:
        method = "stratified" if has_classes else "random"

    if method in BY_GROUP and not grouped:
        raise InputError(f"split={method} needs groups. Name their column with data.group.")
    if method in BY_TIME and not timed:
        raise InputError(f"split={method} needs times. Name their column with data.time.")
    if method == "stratified" and not has_classes:
        raise InputError(
            "split=stratified needs classes, and this task has none. Use split=random."
        )
    return method


def choose_method_for_kind(
    kind: SplitKind, rows: Rows, settings: SplitSettings, *, has_classes: bool
) -> SplitMethod:
    """Return the method for further cuts, such as folds, within a split of this kind."""
    return choose_method(rows, settings, has_classes=has_classes) if kind == "given" else kind


def refuse_unused_keys(rows: Rows, settings: SplitSettings, method: SplitMethod) -> None:
    """Raise `InputError` for a setting that has no effect under this method.

    Ignoring it would leave the user believing in a guard that is off.
    """
    if method not in BY_TIME:
        for key in ("validation_from", "test_from", "gap"):
            if getattr(settings, key) is not None:
                raise InputError(
                    f"split.{key} needs a split by time, and this one is {method!r}. "
                    "Set data.time or split=time, or remove the key."
                )
    if settings.label_delay is not None and rows.times is None:
        raise InputError("split.label_delay needs times. Name their column with data.time.")
    if settings.keep_returning_groups and method != "group_time":
        raise InputError(
            f"split.keep_returning_groups needs split=group_time, and this one is {method!r}. "
            "Set data.group and data.time, or remove the key."
        )
    if rows.given is not None:
        for part, start in (("validation", settings.validation_from), ("test", settings.test_from)):
            if start is not None and (part == "test" or (rows.given == part).any()):
                raise InputError(f"split.{part}_from cannot move the given {part} rows. Remove it.")
