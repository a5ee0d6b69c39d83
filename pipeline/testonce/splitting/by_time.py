"""Train, then validation, then test, in time."""

import numpy as np

from testonce.config.split import SplitSettings
from testonce.core.arrays import Array, Bools, Hashes
from testonce.core.errors import InputError
from testonce.splitting.split import GAP, HELD_OUT_GROUP, RETURNING_GROUP, TEST, TRAIN, VALIDATION
from testonce.splitting.timeline import Timeline, part_groups


def split_by_time(line: Timeline, settings: SplitSettings, shares: dict[str, float]) -> Array:
    """Cut the test set off the end, then validation. Train pays for the gaps."""
    partition = np.full(len(line.times), TRAIN, dtype=object)
    remaining = np.ones(len(partition), dtype=bool)
    for name, start in ((TEST, settings.test_from), (VALIDATION, settings.validation_from)):
        if shares[name] == 0:
            continue
        if start is None:
            after = _earliest_validation(line, settings) if name == TEST else None
            cut = _cut_by_share(line, remaining, shares[name], after)
        else:
            cut = _cut_as_told(line, remaining, name, start)
        partition[remaining & ~line.before(cut)] = GAP
        partition[remaining & (line.times >= cut)] = name
        remaining &= line.before(cut)
    return partition


def keep_unseen_groups(partition: Array, groups: Hashes, seed: int) -> Array:
    """Set rows aside until each partition holds only groups that no earlier one has."""
    partition = partition.copy()
    for name in (TEST, VALIDATION):
        later = partition == name
        if not later.any():
            continue
        earlier = (partition == TRAIN) | ((partition == VALIDATION) & ~later)
        kept_earlier, kept_later = part_groups(groups, earlier, later, seed)
        partition[earlier & ~kept_earlier] = HELD_OUT_GROUP
        partition[later & ~kept_later] = RETURNING_GROUP
        needed = (TRAIN, VALIDATION, name)
        if empty := [part for part in needed if not (partition == part).any()]:
            raise InputError(
                f"With {len(np.unique(groups)):,} groups, {empty[0]} gets none of its own. Keep "
                "returning groups with split.keep_returning_groups=true, or use split=group."
            )
    return partition


def _earliest_validation(line: Timeline, settings: SplitSettings) -> float:
    """The first time that validation can hold, which the test set must leave room for."""
    everything = np.ones(len(line.times), dtype=bool)
    if settings.validation_from is not None:
        start = _cut_as_told(line, everything, VALIDATION, settings.validation_from)
        first: float = line.times[line.times >= start].min().item()
        return first
    return _cut_by_share(line, everything, 1, None)


def _cut_by_share(line: Timeline, among: Bools, share: float, after: float | None) -> float:
    cut = line.cut_off(among, share * len(among), after)
    if cut is None:
        gap = f" with a gap of {line.show_gap()}" if line.gap else ""
        raise InputError(
            f"The rows to divide run {line.extent(among)} and have "
            f"{len(np.unique(line.times[among])):,} distinct times, too few for every "
            f"partition{gap}. Shorten split.gap or split.label_delay, move a cut-off, or name a "
            "finer data.time."
        )
    return cut


def _cut_as_told(line: Timeline, among: Bools, name: str, start: float | str) -> float:
    cut = line.moment(f"{name}_from", start)
    sides = {name: line.times >= cut, TRAIN: line.before(cut)}
    for part, rows in sides.items():
        if not (among & rows).any():
            gap = f", and the gap is {line.show_gap()}" if line.gap else ""
            raise InputError(
                f"split.{name}_from={line.show(cut)} leaves {part} empty: the rows to divide run "
                f"{line.extent(among)}{gap}. Choose a cut-off inside that span."
            )
    return cut
