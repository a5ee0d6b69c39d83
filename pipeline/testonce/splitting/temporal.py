"""Split rows in time: train, then validation, then test. Equal times are never parted."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import SplitSettings, parse_duration
from testonce.core.errors import InputError
from testonce.core.types import Array, Bools, Hashes
from testonce.data import hashing
from testonce.data.rows import Rows
from testonce.splitting.base import GAP, HELD_OUT_GROUP, RETURNING_GROUP, TEST, TRAIN, VALIDATION

_MIN_NEW_SHARE = 0.1
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True)
class Timeline:
    """The rows' times as numbers that compare exactly, with the gap and the label delay.

    Dates are in microseconds.
    """

    times: Array
    dated: bool
    gap: float = 0
    delay: float = 0

    @classmethod
    def of(cls, rows: Rows, settings: SplitSettings) -> Self:
        """Build it from rows that have times."""
        assert rows.times is not None
        return cls.of_times(rows.times, settings)

    @classmethod
    def of_times(cls, times: Array, settings: SplitSettings) -> Self:
        """Build it from dates or numbers, none of which is missing."""
        dated = times.dtype.kind == "M"
        times = times.astype("datetime64[us]").view(np.int64) if dated else times
        delay = _parse_span("label_delay", settings.label_delay, dated)
        return cls(times, dated, max(_parse_span("gap", settings.gap, dated), delay), delay)

    def parse_time(self, key: str, value: float | str) -> float:
        """Convert the value of the setting `split.KEY` to a time on this timeline."""
        text = value if isinstance(value, str) else f"{value:.15g}"
        try:
            if not self.dated:
                return float(value)
            stamp = pd.Timestamp(datetime.fromisoformat(text))
        except ValueError:
            form = "a date such as 2024-07-01" if self.dated else "a number, as the times are"
            raise InputError(f"split.{key} is {text!r}, but must be {form}.") from None
        return int(stamp.as_unit("us").to_datetime64().astype(np.int64))

    def format_time(self, time: float) -> str:
        """Write a time for a message."""
        if not self.dated:
            return f"{time:.15g}"
        return str(np.datetime64(int(time), "us").item()).removesuffix(" 00:00:00")

    def format_gap(self) -> str:
        """Write the gap for a message."""
        if not self.dated:
            return f"{self.gap:.15g}"
        return str(timedelta(microseconds=self.gap)).removesuffix(", 0:00:00")

    def describe_span(self, among: Bools) -> str:
        """Say from when to when these rows run."""
        times = self.times[among]
        return f"from {self.format_time(times.min())} to {self.format_time(times.max())}"

    def immature(self, as_of: float | str | None) -> Bools:
        """Tell which rows' labels cannot be known yet."""
        now = self.times.max() if as_of is None else self.parse_time("as_of", as_of)
        return np.asarray(self.times + self.delay > now)

    def before(self, cut: float) -> Bools:
        """Tell which rows a model for the time from `cut` may be fitted on."""
        return np.asarray(self.times + self.gap < cut)

    def possible_cuts(self, among: Bools, after: float | None = None) -> tuple[Array, Array]:
        """Return the cuts that leave a row before the gap, and how many rows come from each on.

        With `after`, the rows before the gap must reach that time.
        """
        times, counts = np.unique(self.times[among], return_counts=True)
        possible = (times[:1] if after is None else after) + self.gap < times
        return times[possible], np.cumsum(counts[::-1])[::-1][possible]

    def find_cut(self, among: Bools, rows: float, after: float | None = None) -> float | None:
        """Return the possible cut from which closest to `rows` rows come, or None."""
        cuts, later = self.possible_cuts(among, after)
        return cuts[np.abs(later - rows).argmin()].item() if len(cuts) else None


def separate_groups(groups: Hashes, earlier: Bools, later: Bools, seed: int) -> tuple[Bools, Bools]:
    """Narrow `earlier` and `later` until they share no group.

    The later rows of known groups are dropped. Where hardly any group is new, as in a fixed panel,
    that would leave nothing to score, so some groups are held out and lose their earlier rows.
    """
    known = hashing.is_among(groups, groups[earlier])
    new = np.count_nonzero(later & ~known)
    if new < _MIN_NEW_SHARE * later.sum():
        draw_keys = hashing.mix(groups, seed % 2**64)
        queue, sizes = np.unique(draw_keys[later & known], return_counts=True)
        count = np.searchsorted(np.cumsum(sizes), _HELD_OUT_SHARE * later.sum() - new) + 1
        held_out = hashing.is_among(draw_keys, queue[:count])
        if (earlier & ~held_out).any():
            earlier, known = earlier & ~held_out, known & ~held_out
    return earlier, later & ~known


def flag_returning_rows(groups: Hashes, parts: list[Bools]) -> Bools:
    """Tell which rows have a group that is in an earlier part too."""
    returning, earlier = np.zeros(len(groups), dtype=bool), parts[0]
    for part in parts[1:]:
        returning |= part & hashing.is_among(groups, groups[earlier])
        earlier = earlier | part
    return returning


def _parse_span(key: str, value: float | str | None, dated: bool) -> float:
    """Convert the value of the setting `split.KEY` to a length of time on the timeline."""
    if value is None:
        return 0
    if isinstance(value, str) and not dated:
        raise InputError(
            f"split.{key} is {value!r}, but the times are not dates. Give a plain number, "
            "in the units of data.time, or in rows if the row order is the time."
        )
    if not dated:
        return float(value)
    days = parse_duration(value) / timedelta(days=1) if isinstance(value, str) else value
    if days > 1_000_000:
        raise InputError(f"split.{key} is {days:,.0f} days. Give a unit, as in 3600s or 30d.")
    return round(days * 86_400_000_000)


def split_by_time(timeline: Timeline, settings: SplitSettings, shares: dict[str, float]) -> Array:
    """Return each row's partition: test is cut off the end first, and then validation.

    The gaps are taken out of train's share.
    """
    partition = np.full(len(timeline.times), TRAIN, dtype=object)
    remaining = np.ones(len(partition), dtype=bool)
    for name, start in ((TEST, settings.test_from), (VALIDATION, settings.validation_from)):
        if shares[name] == 0:
            continue
        if start is None:
            after = _earliest_validation(timeline, settings) if name == TEST else None
            cut = _cut_by_share(timeline, remaining, shares[name], after)
        else:
            cut = _cut_at_setting(timeline, remaining, name, start)
        partition[remaining & ~timeline.before(cut)] = GAP
        partition[remaining & (timeline.times >= cut)] = name
        remaining &= timeline.before(cut)
    return partition


def keep_unseen_groups(partition: Array, groups: Hashes, seed: int) -> Array:
    """Set rows aside until each partition holds only groups that no earlier one has."""
    partition = partition.copy()
    for name in (TEST, VALIDATION):
        later = partition == name
        if not later.any():
            continue
        earlier = (partition == TRAIN) | ((partition == VALIDATION) & ~later)
        kept_earlier, kept_later = separate_groups(groups, earlier, later, seed)
        partition[earlier & ~kept_earlier] = HELD_OUT_GROUP
        partition[later & ~kept_later] = RETURNING_GROUP
        needed = (TRAIN, VALIDATION, name)
        if empty := [part for part in needed if not (partition == part).any()]:
            raise InputError(
                f"With {len(np.unique(groups)):,} groups, {empty[0]} gets none of its own. Keep "
                "returning groups with split.keep_returning_groups=true, or use split=group."
            )
    return partition


def _earliest_validation(timeline: Timeline, settings: SplitSettings) -> float:
    """Return the first time that validation can hold, which the test set must leave room for."""
    everything = np.ones(len(timeline.times), dtype=bool)
    if settings.validation_from is not None:
        start = _cut_at_setting(timeline, everything, VALIDATION, settings.validation_from)
        first: float = timeline.times[timeline.times >= start].min().item()
        return first
    return _cut_by_share(timeline, everything, 1, None)


def _cut_by_share(timeline: Timeline, among: Bools, share: float, after: float | None) -> float:
    cut = timeline.find_cut(among, share * len(among), after)
    if cut is None:
        gap = f" with a gap of {timeline.format_gap()}" if timeline.gap else ""
        raise InputError(
            f"The rows to divide run {timeline.describe_span(among)} and have "
            f"{len(np.unique(timeline.times[among])):,} distinct times, too few for every "
            f"partition{gap}. Shorten split.gap or split.label_delay, move a cut-off, or name a "
            "finer data.time."
        )
    return cut


def _cut_at_setting(timeline: Timeline, among: Bools, name: str, start: float | str) -> float:
    cut = timeline.parse_time(f"{name}_from", start)
    sides = {name: timeline.times >= cut, TRAIN: timeline.before(cut)}
    for part, rows in sides.items():
        if not (among & rows).any():
            gap = f", and the gap is {timeline.format_gap()}" if timeline.gap else ""
            raise InputError(
                f"split.{name}_from={timeline.format_time(cut)} leaves {part} empty: the rows to "
                f"divide run {timeline.describe_span(among)}{gap}. Choose a cut-off inside that "
                "span."
            )
    return cut
