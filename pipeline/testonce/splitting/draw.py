"""Divide rows into train, validation and test."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from testonce.config.data import SplitSettings
from testonce.core.errors import InputError
from testonce.core.types import Array, Bools, Ints
from testonce.data.rows import Rows
from testonce.splitting.base import (
    BRIDGING,
    BY_GROUP,
    BY_TIME,
    IMMATURE,
    PARTITIONS,
    TEST,
    THINNED,
    TRAIN,
    VALIDATION,
    Split,
    SplitKind,
    SplitMethod,
    choose_method,
    refuse_unused_keys,
)
from testonce.splitting.codes import ClassCodes, compute_row_keys, hash_groups, sort_components
from testonce.splitting.describe import describe_missed_shares, describe_set_aside, describe_split
from testonce.splitting.duplicate_groups import (
    CONFLICTING,
    UNASSIGNED,
    RowLinks,
    cap_templates,
    propagate_fixed_parts,
    relax_links,
)
from testonce.splitting.feasibility import (
    check_class_coverage,
    require_class_spread,
    require_components,
)
from testonce.splitting.near_duplicates import NearDuplicates
from testonce.splitting.stratify import assign_parts
from testonce.splitting.temporal import (
    Timeline,
    flag_returning_rows,
    keep_unseen_groups,
    split_by_time,
)

WITHOUT_TRAIN = "no train rows: "
"""The start of the settings' hash of a split that has only validation and test rows."""

_HINTS = {
    "random": "Try split=stratified.",
    "time": "Try other cuts with split.validation_from and split.test_from.",
    "group_time": "Try other cuts with split.validation_from and split.test_from.",
    "given": "Check the given partitions and the spelling of their labels.",
}


def draw_split(
    rows: Rows,
    settings: SplitSettings,
    strata: Array | None,
    pinned: Array | None = None,
    *,
    reject_label: str | None = None,
) -> Split:
    """Split `rows`, with the same result whatever their order.

    `strata` are the class labels, if the task has classes. `pinned` holds the partition that each
    row got earlier, or "" for a new row; a split by time ignores it. Train need not have
    `reject_label`.
    """
    method = choose_method(rows, settings, has_classes=strata is not None)
    refuse_unused_keys(rows, settings, method)
    kind: SplitKind = method if rows.given is None else "given"

    if not len(rows):
        raise InputError("There are no labelled rows to split.")
    if rows.given is not None and not (rows.given == TRAIN).any():
        raise InputError("The given split has no train rows. Check data.partition.")
    if pinned is None or method in BY_TIME:
        pinned = np.full(len(rows), "", dtype=object)

    # Nothing about given test rows may shape the rest, so they are left out of the draw.
    sealed = np.zeros(len(rows), dtype=bool) if rows.given is None else rows.given == TEST
    immature = _find_immature(rows, settings, sealed)
    pool = np.flatnonzero(~sealed & ~immature)
    draw = _Splitter(rows.take(pool), settings, method, None if strata is None else strata[pool])
    drawn = draw.run(pinned[pool])

    partition = np.full(len(rows), TEST, dtype=object)
    partition[immature], partition[pool] = IMMATURE, drawn.partition
    near = drawn.near if len(pool) == len(rows) else _near_duplicates(rows, settings)
    components = _label_all_components(rows, method, near, pool, drawn.components)

    notes = check_class_coverage(
        ClassCodes.of(strata, len(rows)),
        partition,
        strict=kind in ("stratified", "group") and bool((pinned == "").all()),
        hint=_HINTS.get(kind, "Try another split.seed."),
        reject_label=reject_label,
    )
    if rows.given is None:
        notes += describe_missed_shares(drawn.partition, settings)
    if drawn.apart is not None:
        notes.append(f"Duplicates may be in several partitions: {drawn.apart}.")
    groups = hash_groups(rows)
    return Split(
        kind=kind,
        partition=partition,
        components=components,
        near_pairs=None
        if near is None
        else near.row_pairs(_partition_codes(partition) - UNASSIGNED),
        description=describe_split(rows, settings, method, partition),
        duplicates_apart=drawn.apart,
        returning=flag_returning_rows(groups, [partition == name for name in PARTITIONS])
        if groups is not None and settings.keep_returning_groups
        else None,
        notes=[*describe_set_aside(partition), *notes],
    )


def hash_split_settings(settings: SplitSettings, rows: Rows) -> str:
    """Hash the settings that shape the split.

    Defaults are left out, so that a new key moves no old row.
    """
    roles, stated = rows.roles, settings.model_dump(mode="json", exclude_defaults=True)
    if stated.get("kind") == ("stratified" if roles.group is None else "group") and not roles.time:
        del stated["kind"]  # what `auto` does anyway
    prefix = "" if stated.pop("keep_train", True) else WITHOUT_TRAIN
    shape = [stated, roles.group, roles.time, rows.given is not None]
    return prefix + hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class _DrawResult:
    """The split of the rows that `_Splitter` was given. `apart` says why duplicates were parted."""

    partition: Array
    components: Ints
    near: NearDuplicates | None
    apart: str | None


class _Splitter:
    """Splits the rows that are neither given as test rows nor too recent to have a label."""

    def __init__(
        self, rows: Rows, settings: SplitSettings, method: SplitMethod, strata: Array | None
    ) -> None:
        self.rows, self.settings, self.method = rows, settings, method
        self.classes = ClassCodes.of(strata, len(rows))
        self.groups = hash_groups(rows) if method in BY_GROUP else None
        self.keys = compute_row_keys(rows) if self.groups is None else self.groups
        test = settings.test if rows.given is None else 0
        validation = settings.validation / (1 - settings.test + test)
        self.shares = {TRAIN: 1 - validation - test, VALIDATION: validation, TEST: test}
        self.parts = 3 if test else 2

    def run(self, pinned: Array) -> _DrawResult:
        """Assign each row to a partition, or set it aside."""
        rows, settings = self.rows, self.settings
        fixed_parts = _partition_codes(np.where(pinned == THINNED, TRAIN, pinned))
        if rows.given is not None:
            fixed_parts[pinned == TEST] = UNASSIGNED  # the file says which rows are test rows
        near = _near_duplicates(rows, settings)
        all_links = RowLinks.of(rows, self.groups, near, fixed_parts)
        links, apart = relax_links(all_links, rows, self.classes, self.parts)

        if rows.given is not None and (rows.given == VALIDATION).any():
            partition, components, apart = rows.given.astype(object), links.components(), None
        elif self.method in BY_TIME:
            partition, components = self._assign_by_time(), links.components()
            apart = (
                "time order outranks keeping them together"
                if _duplicates_are_split(all_links, partition)
                else None
            )
        else:
            partition, components = self._assign_at_random(
                links, propagate_fixed_parts(links, fixed_parts)
            )

        if (max_rows := settings.thin_templates) is not None:
            train = partition == TRAIN
            surplus = cap_templates(rows, self.classes, all_links, train, pinned == TRAIN, max_rows)
            partition[surplus] = THINNED
        return _DrawResult(partition, sort_components(components, self.keys)[0], near, apart)

    def _assign_by_time(self) -> Array:
        partition = split_by_time(Timeline.of(self.rows, self.settings), self.settings, self.shares)
        if self.groups is None or self.settings.keep_returning_groups:
            return partition
        return keep_unseen_groups(partition, self.groups, self.settings.seed)

    def _assign_at_random(self, links: RowLinks, fixed_parts: Ints) -> tuple[Array, Ints]:
        kept = fixed_parts != CONFLICTING
        components = links.without(~kept).components()
        if (fixed_parts == UNASSIGNED).all():
            self._require_enough(components)
        strata = (
            np.zeros_like(self.classes.codes) if self.method == "random" else self.classes.strata
        )
        shares = np.array([self.shares[name] for name in PARTITIONS])
        parts = assign_parts(
            components[kept],
            self.keys[kept],
            strata[kept],
            shares,
            self.settings.seed,
            fixed_parts[kept],
        )
        partition = np.full(len(kept), BRIDGING, dtype=object)
        partition[kept] = np.array(PARTITIONS, dtype=object)[parts]
        for name in PARTITIONS[: self.parts]:
            if not (partition == name).any():
                raise InputError(f"No row is left for {name}. Add rows, or groups that are new.")
        return partition, components

    def _require_enough(self, components: Ints) -> None:
        unit = "row" if self.groups is None else "group"
        purpose, remedy = "split into train and validation", "Add more."
        if self.parts == 3:
            purpose = "split into train, validation and test"
            remedy = "Add more, or go without a test set with split.test=0."
        require_components(components, self.parts, f"A {purpose}", remedy, unit)
        if self.rows.given is None:
            require_class_spread(self.classes, components, self.parts, f"a {purpose}", unit)


def _find_immature(rows: Rows, settings: SplitSettings, sealed: Bools) -> Bools:
    """Tell which rows are too recent for their label to be known, by `split.label_delay`."""
    if settings.label_delay is None:
        return np.zeros(len(rows), dtype=bool)
    timeline = Timeline.of(rows, settings)
    immature = timeline.immature(settings.as_of)
    # Not even the times of given test rows have a say in which of the others are kept.
    unsealed = Timeline.of(rows.take(np.flatnonzero(~sealed)), settings)
    immature[~sealed] = unsealed.immature(settings.as_of)
    parts = {"": ~sealed} if rows.given is None else {f"{n} ": rows.given == n for n in PARTITIONS}
    for name, part in parts.items():
        if part.any() and immature[part].all():
            raise InputError(
                f"No {name}row is old enough for split.label_delay={settings.label_delay}: they "
                f"run {timeline.describe_span(part)}. If the labels were collected later, say when "
                "with split.as_of."
            )
    return immature


def _near_duplicates(rows: Rows, settings: SplitSettings) -> NearDuplicates | None:
    threshold = settings.near_duplicate_threshold
    return NearDuplicates(rows, threshold) if rows.roles.texts and threshold is not None else None


def _label_all_components(
    rows: Rows, method: SplitMethod, near: NearDuplicates | None, pool: Ints, pool_components: Ints
) -> Ints:
    """Give the rows outside `pool` components of their own, numbered after those in it."""
    components = np.full(len(rows), -1)
    components[pool] = pool_components
    rest = components < 0
    if rest.any():
        groups = hash_groups(rows) if method in BY_GROUP else None
        found = RowLinks.of(rows, groups, near).without(~rest).components()[rest]
        components[rest] = (
            sort_components(found, compute_row_keys(rows)[rest])[0] + components.max() + 1
        )
    return components


def _duplicates_are_split(links: RowLinks, partition: Array) -> bool:
    """Tell whether any duplicates are in different partitions."""
    parts = _partition_codes(partition)
    flags = np.where(parts == UNASSIGNED, 0, 1 << parts.clip(0))
    return bool((links.without_groups().neighbour_flags(flags) != flags)[parts != UNASSIGNED].any())


def _partition_codes(partition: Array) -> Ints:
    """Return each row's position in PARTITIONS, or UNASSIGNED."""
    return np.select([partition == name for name in PARTITIONS], range(len(PARTITIONS)), UNASSIGNED)
