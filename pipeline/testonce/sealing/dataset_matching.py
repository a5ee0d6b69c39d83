"""Decide whether a table is a dataset that the ledger knows, and which of its rows are old.

Matched rows are proof. Any resemblance short of that is doubt, and no row in doubt is fresh.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from testonce.core.types import Array, Bools
from testonce.data.table import normalise_name
from testonce.sealing.column_matching import ColumnMatch
from testonce.sealing.edited_rows import are_other_rows, find_possibly_edited_rows, has_slid
from testonce.sealing.entries import LedgerEntry, LookEntry, PinEntry
from testonce.sealing.row_matching import MIN_SAME_LABEL_AMI, UNMATCHED, MatchStrength, RowMatch
from testonce.sealing.sketch import Sketch
from testonce.sealing.snapshot import SET_ASIDE_CODE, Profile, Snapshot, name_views_blob
from testonce.splitting.base import PARTITIONS

_MAX_OTHER_LABEL_AMI = 0.05  # adjusted mutual information

_MIN_SUCCESSOR_SIZE = 0.95
_MAX_REVISED_SHARE = 0.1

SLIDING_WINDOW = "no split, sliding window"
"""The settings of a pin whose table had slid on from the version before it."""


@dataclass(frozen=True)
class DatasetMatch:
    """The correspondence between a table's rows and those of an earlier version."""

    earlier: Array
    """Each row's earlier partition code. `SET_ASIDE_CODE` if it had none, or is not matched."""
    matched: Bools
    unknown: Bools
    """A mask of the rows that are not matched, and yet may be old."""
    doubt: str | None = None
    """What makes the tables look related, where `data.name` may overrule that. None is certain."""
    shares_rows: bool = False
    """Whether more rows are matched than chance explains."""
    chance_rate: float = 0.0
    """The share of new rows that would be matched by chance."""
    old_index: Array | None = None
    """Each matched row's index in the earlier version's snapshot."""
    has_slid: bool = False
    """Whether rows may be old only because others left one end of the file, as in a window."""

    @classmethod
    def unmatched(cls, rows: int, doubt: str | None) -> Self:
        """Return a match in which no row is matched, and every row may be old."""
        none = np.zeros(rows, dtype=bool)
        return cls(np.full(rows, SET_ASIDE_CODE), none, ~none, doubt)

    @property
    def certain(self) -> bool:
        """Whether the table is proven to be a version of the same dataset."""
        return self.doubt is None

    def pinned(self) -> Array:
        """Return each row's earlier partition, or ""."""
        return np.array([*PARTITIONS, ""], dtype=object)[self.earlier]

    def count(self, chosen: Bools, partitions: tuple[str, ...] = PARTITIONS) -> int:
        """Return how many chosen rows were in these partitions; 0 if chance explains them."""
        seen = np.isin(self.earlier, [PARTITIONS.index(name) for name in partitions])
        found, expected = int(seen[chosen].sum()), self.chance_rate * chosen.sum()
        if found > expected + 3 * np.sqrt(expected):
            return found
        # Copies in the earlier table overstate chance. But rows that are truly old, and about as
        # common among the chosen as among the rest, were not kept out of them.
        is_mixed = (
            found > 0 and not chosen.all() and seen[chosen].mean() > seen[~chosen].mean() / 1.5
        )
        return found if (self.certain or self.shares_rows) and is_mixed else 0


class DatasetMatcher:
    """A cached comparison of one table with the versions that the ledger has pinned."""

    def __init__(self, sketch: Sketch, name: str | None, get: Callable[[str], bytes]) -> None:
        self.sketch, self.name, self._get = sketch, name, get
        self._matches: dict[tuple[str, str | None], DatasetMatch | None] = {}

    def match(self, entry: PinEntry) -> DatasetMatch | None:
        """Return the match, or None if the evidence or `data.name` shows another dataset."""
        match = self.compare(entry)
        return match if match and (match.certain or self.name in (None, entry.name)) else None

    def compare(self, entry: PinEntry) -> DatasetMatch | None:
        """Return the evidence, before another `data.name` has overruled any of it."""
        key = (entry.snapshot, entry.name)
        if key not in self._matches:
            self._matches[key] = self._compare(entry)
        return self._matches[key]

    def profile(self, entry: PinEntry) -> Profile:
        """Load the profile of a pinned version."""
        return Profile.model_validate_json(self._get(entry.profile))

    def snapshot(self, entry: PinEntry) -> Snapshot:
        """Load the snapshot of a pinned version."""
        return Snapshot.from_bytes(self._get(entry.snapshot))

    def _views(self, entry: PinEntry) -> Array:
        return np.asarray(np.load(io.BytesIO(self._get(name_views_blob(entry.snapshot)))))

    def _compare(self, entry: PinEntry) -> DatasetMatch | None:
        sketch, profile = self.sketch, self.profile(entry)
        columns = ColumnMatch(sketch, entry, profile)
        doubt = columns.describe_resemblance()
        if self.name is not None and self.name == entry.name:
            doubt = "it has the same data.name"
        if not (doubt or columns.counterparts or sketch.identifiers is not None):
            return None
        snapshot = self.snapshot(entry)
        row_match = RowMatch(sketch, columns, profile, snapshot, lambda: self._views(entry))
        has_same_target = normalise_name(entry.target) == normalise_name(sketch.identity.target)
        certain = has_same_target and row_match.strength is MatchStrength.SAME
        if not certain:
            agreement = row_match.label_agreement()
            if not has_same_target and self._is_another_target(
                entry, columns, row_match, agreement
            ):
                return None
            certain = (
                agreement or 0
            ) >= MIN_SAME_LABEL_AMI and row_match.strength >= MatchStrength.MOST
            doubt = _describe_row_evidence(row_match, agreement) or doubt
        certain = certain or columns.have_same_rows()
        if certain and _shares_only_times(sketch, snapshot, row_match):
            certain, doubt = False, "it has the same times, with other values"
        if not (certain or doubt):
            return None

        matched = row_match.old_index != UNMATCHED
        match = DatasetMatch(
            earlier=np.where(matched, snapshot.partition[row_match.old_index], SET_ASIDE_CODE),
            matched=matched,
            unknown=np.zeros(len(sketch), dtype=bool),
            doubt=None if certain else doubt,
            shares_rows=row_match.strength > MatchStrength.NONE,
            chance_rate=row_match.chance_rate,
            old_index=row_match.old_index,
        )
        hidden = find_possibly_edited_rows(sketch, snapshot, columns, row_match)
        if not hidden.any() or (
            not certain and are_other_rows(sketch, profile, columns, row_match)
        ):
            return match
        unknown = hidden & ~self._are_later(profile, match)
        return replace(match, unknown=unknown, has_slid=has_slid(sketch, snapshot, row_match))

    def _are_later(self, profile: Profile, match: DatasetMatch) -> Bools:
        """Return which rows are dated after every earlier row."""
        times = self.sketch.times
        if times is not None and profile.latest is not None:
            return np.asarray(times >= np.datetime64(profile.latest) + np.timedelta64(1, "D"))
        if times is not None and match.certain and match.shares_rows:
            return np.asarray(times > times[match.matched].max())
        return np.zeros(len(self.sketch), dtype=bool)

    def _is_another_target(
        self, entry: PinEntry, columns: ColumnMatch, row_match: RowMatch, agreement: float | None
    ) -> bool:
        """Return whether these are its rows, with a target that was not made from its own."""
        is_a_feature, was_a_feature = (
            entry.target in self.sketch.value_counts,
            columns.had_target_as_feature(),
        )
        if agreement is None:
            return is_a_feature and was_a_feature and not columns.have_same_labels()
        if was_a_feature:
            return agreement < MIN_SAME_LABEL_AMI
        return agreement < _MAX_OTHER_LABEL_AMI and (
            is_a_feature or row_match.strength is MatchStrength.SAME
        )


@dataclass(frozen=True)
class DatasetVersion:
    """A pinned version that is related to the table."""

    number: int
    entry: PinEntry
    match: DatasetMatch


class Lineage:
    """The versions and looks that concern one table, as the ledger stood at one moment.

    A look also concerns the table by way of the versions in between.
    """

    def __init__(self, entries: list[LedgerEntry], matcher: DatasetMatcher) -> None:
        self.entries, self._matcher, self._name = entries, matcher, matcher.name

    @cached_property
    def versions(self) -> list[DatasetVersion]:
        """The pinned versions that match the table, oldest first."""
        return [
            DatasetVersion(number, entry, match)
            for number, entry in enumerate(self.entries)
            if isinstance(entry, PinEntry) and (match := self._match(number, entry))
        ]

    def _match(self, number: int, entry: PinEntry) -> DatasetMatch | None:
        """Match a version. Once a dataset has slid, the rows that a further slide adds are new.

        One slide may be an edit that moved a block of rows, but a second shows a sliding window.
        """
        match = self._matcher.match(entry)
        if match is None or not match.has_slid or not self._is_window(number, entry):
            return match
        return replace(match, unknown=np.zeros_like(match.unknown))

    def _is_window(self, number: int, entry: PinEntry) -> bool:
        return any(
            isinstance(each, PinEntry)
            and (each.dataset, each.settings) == (entry.dataset, SLIDING_WINDOW)
            for each in self.entries[: number + 1]
        )

    @cached_property
    def same_dataset(self) -> list[DatasetVersion]:
        """The versions that count as the same dataset: they share its rows or its name."""
        return [
            each
            for each in self.versions
            if each.match.certain or each.match.shares_rows or self._has_same_name(each.entry)
        ]

    @cached_property
    def suspected(self) -> list[str]:
        """The datasets that the table may stem from, if only through an edited version."""
        found: list[str] = []
        for each in self.versions:
            entry, is_same_dataset = each.entry, any(each is other for other in self.same_dataset)
            if self._name is None or self._has_same_name(entry):
                # A doubt about a doubt would soon tie all tables together.
                if is_same_dataset or each.match.unknown.any():
                    found += [entry.dataset, *(entry.resembles if is_same_dataset else [])]
            elif not entry.in_doubt:
                found.append(entry.dataset)
        return list(dict.fromkeys(found))

    def looks(self) -> Iterator[tuple[LookEntry, DatasetVersion]]:
        """Yield each look that may have used rows of the table."""
        for entry in self.entries:
            if isinstance(entry, LookEntry) and (version := self._version(entry.pin)):
                yield entry, self.narrow_unknown(version)

    def is_covered(self, version: DatasetVersion) -> bool:
        """Return whether a later pin already tells the rows that were added after `version`."""
        return any(not later.match.unknown.any() for later in self._successors(version))

    def _version(self, number: int) -> DatasetVersion | None:
        entry = self.entries[number]
        assert isinstance(entry, PinEntry)
        match = self._match(number, entry)
        if match is None and entry.dataset in self.suspected:
            match = self._matcher.compare(entry) or DatasetMatch.unmatched(
                len(self._matcher.sketch), "it looks like an edited version of that table"
            )
        return None if match is None else DatasetVersion(number, entry, match)

    def narrow_unknown(self, version: DatasetVersion) -> DatasetVersion:
        """Count as new the rows that were added since a later version of the whole dataset."""
        unknown = version.match.unknown
        if unknown.any():
            for later in self._successors(version):
                unknown = np.logical_and(unknown, later.match.matched | later.match.unknown)
        return replace(version, match=replace(version.match, unknown=unknown))

    def _successors(self, version: DatasetVersion) -> Iterator[DatasetVersion]:
        granted = {e.pin for e in self.entries if isinstance(e, LookEntry) and not e.look.reason}
        for later in self.versions:
            entry = later.entry
            # Rows that a smaller version lacked may be old ones that a filter had removed.
            is_whole = entry.rows >= _MIN_SUCCESSOR_SIZE * version.entry.rows
            is_window = later.match.has_slid and self._is_window(later.number, entry)
            if (
                later.number > version.number
                and (later.match.certain or is_window)
                and version.entry.dataset in (entry.dataset, *entry.resembles)
                and (is_whole or is_window or later.number in granted)
            ):
                yield later

    def _has_same_name(self, entry: PinEntry) -> bool:
        return self._name is not None and self._name == entry.name


def _shares_only_times(sketch: Sketch, old: Snapshot, row_match: RowMatch) -> bool:
    """Return whether rows are matched by their time alone, as those of any two series would be."""
    identity, matched = sketch.identity, row_match.old_index != UNMATCHED
    if not sketch.has_only_times or not matched.any():
        return False
    earlier = row_match.old_index[matched]
    has_same_time = identity.keys[matched] == old.keys[earlier]
    has_other_value = identity.rows[matched] != old.labelled_keys[earlier]
    return bool(np.mean(has_same_time & has_other_value) > _MAX_REVISED_SHARE)


def _describe_row_evidence(row_match: RowMatch, agreement: float | None) -> str | None:
    """Describe what the rows suggest. Coarse views match unrelated rows too, with other labels."""
    has_other_labels = agreement is not None and agreement < _MAX_OTHER_LABEL_AMI
    if row_match.strength is MatchStrength.SAME or (row_match.strength and not has_other_labels):
        return "it has many of the same rows"
    return "it has many of the same ids" if row_match.shares_ids() else None
