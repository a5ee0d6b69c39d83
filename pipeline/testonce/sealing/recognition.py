"""Deciding whether a table is a dataset that the ledger knows, and which of its rows are old."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

from testonce.core.arrays import Array, Bools, Hashes, Ints
from testonce.data.hashing import among, digest, mix, numbered, repeated_share
from testonce.data.identity import Identity
from testonce.sealing.entries import PinEntry
from testonce.sealing.snapshot import SET_ASIDE, Profile, Snapshot, column_digest, row_views
from testonce.splitting.split import PARTITIONS

_CLEAR_OVERLAP = 0.5
# Above this share of repeats, a table's content cannot tell an old row from a new one.
_MOST_COINCIDENCE = 0.3
_FEWEST_TO_PAIR, _ROWS_TO_PAIR = 10, 2000
_SAME_LABELS = 0.6  # adjusted mutual information, which leaves room for corrected labels
_NEARLY_AS_MANY = 0.05


@dataclass(frozen=True)
class Match:
    """How a table's rows correspond to an earlier version's."""

    earlier: Array | None
    """Each row's earlier partition code, or SET_ASIDE. None if the rows cannot be paired."""
    certain: bool
    """False where `data.name` may overrule it."""
    coincidence: float = 0.0
    """The share of new rows that would equal an old one by chance."""

    def pinned(self, count: int) -> Array:
        names = np.array([*PARTITIONS, ""], dtype=object)
        return names[np.full(count, SET_ASIDE) if self.earlier is None else self.earlier]

    def stale(self, rows: Ints) -> int:
        """How many of these rows were in a partition before; 0 if chance explains them."""
        if self.earlier is None:
            return len(rows)
        seen = self.earlier[rows] != SET_ASIDE
        return int(seen.sum()) if _beyond_chance(seen, self.coincidence) else 0


class Recogniser:
    """Compares one table with the ledger's entries."""

    def __init__(self, identity: Identity, name: str | None, get: Callable[[str], bytes]) -> None:
        self.identity, self.name, self._get = identity, name, get
        self.labels = digest(identity.labels)
        self._matches: dict[tuple[str, str | None], Match | None] = {}

    def match(self, entry: PinEntry) -> Match | None:
        """None if `entry` is of another dataset."""
        key = (entry.snapshot, entry.name)
        if key not in self._matches:
            self._matches[key] = self._settled_by_name(entry)
        return self._matches[key]

    def _settled_by_name(self, entry: PinEntry) -> Match | None:
        same_target = entry.target.casefold() == self.identity.target.casefold()
        same_name = self.name is not None and self.name == entry.name
        profile = Profile.model_validate_json(self._get(entry.profile))
        if not (same_target or entry.labels == self.labels or self._relabelled(entry, profile)):
            return None
        match, related = self._by_rows(entry, profile, same_target)
        if same_name and (same_target or related):
            return match
        return match if related and (match.certain or self.name is None) else None

    def _relabelled(self, entry: PinEntry, profile: Profile) -> bool:
        """Whether our target is the entry's, under another name and perhaps in other words."""
        if not (columns := self._counterparts(profile)):
            return False
        snapshot = Snapshot.from_bytes(self._get(entry.snapshot))
        keys = self.identity.keys_over(columns)
        shared = snapshot.keys[among(snapshot.keys, keys)]
        paired = np.flatnonzero(among(keys, shared))[:_ROWS_TO_PAIR]
        if len(paired) < _FEWEST_TO_PAIR:
            return False
        guesses = np.array([mix(keys[paired], label) for label in profile.labels])
        theirs = np.isin(guesses, snapshot.labelled_keys).argmax(axis=0)
        return bool(adjusted_mutual_info_score(theirs, self.identity.labels[paired]) > _SAME_LABELS)

    def _by_rows(self, entry: PinEntry, profile: Profile, same_target: bool) -> tuple[Match, bool]:
        columns = self._counterparts(profile)
        by_id = profile.has_ids and self.identity.ids is not None
        match, related = Match(None, certain=False), False
        if columns or by_id:
            snapshot = Snapshot.from_bytes(self._get(entry.snapshot))
            keys = self.identity.keys_over(columns) if columns else None
            if by_id and (paired := self._by_id(snapshot, keys, profile)):
                return paired, True
            if columns and keys is not None:
                match, related = self._by_content(snapshot, columns, keys)
        if related and match.certain:
            return match, True
        if self._same_rows_in_other_columns(profile):
            return Match(None, certain=True), True
        if columns:
            if self._same_rows_but_for_some_columns(entry, profile, columns, match):
                return Match(None, certain=False), True
            return match, related
        if not profile.columns or not self.identity.columns:
            alike = profile.labels == np.unique(self.identity.labels).tolist()
            alike &= abs(len(self.identity) - entry.rows) <= _NEARLY_AS_MANY * entry.rows
            return match, entry.labels == self.labels or (same_target and alike)
        return match, same_target and self._shares_values(profile)

    def _counterparts(self, profile: Profile) -> list[str] | None:
        """Our names for the entry's columns, if we have them all."""
        by_name = {name.casefold(): name for name in self.identity.cells}
        found = [
            column.name
            if column.name in self.identity.cells
            else by_name.get(column.name.casefold()) or self._by_digest.get(column.digest)
            for column in profile.columns
        ]
        names = [name for name in found if name is not None]
        return names if len(names) == len(found) else None

    def _by_content(
        self, snapshot: Snapshot, columns: list[str], keys: Hashes
    ) -> tuple[Match, bool]:
        labelled = mix(keys, self.identity.labels)
        # The share of rows that have a twin estimates how often a new row has one (Good-Turing).
        repeated = repeated_share(snapshot.keys)
        theirs = among(snapshot.keys, keys)
        ours = among(keys, snapshot.keys[theirs])
        # Where twins are too rare to have shown up, the columns' own values tell how rare.
        likely = self._chance_of_a_twin(columns, len(theirs)) if 0 < ours.mean() < 1 else 0.0
        coincidence = min(max(repeated, likely), _MOST_COINCIDENCE)
        identical = theirs.all() and digest(labelled) == digest(snapshot.labelled_keys)
        certain = identical or (
            max(ours.mean(), theirs.mean()) >= _CLEAR_OVERLAP + coincidence
            and repeated <= _MOST_COINCIDENCE
        )
        earlier = _partitions(snapshot, snapshot.keys, snapshot.labelled_keys, keys, labelled)
        match = Match(earlier, bool(certain), coincidence)
        return match, match.certain or _beyond_chance(ours, coincidence)

    def _chance_of_a_twin(self, columns: list[str], others: int) -> float:
        """That a row equals one of so many `others`, if the columns were independent."""
        twins = np.full(len(self.identity), float(others))
        for name in columns:
            codes = pd.factorize(self.identity.cells[name])[0]
            twins *= (np.bincount(codes)[codes] - 1) / len(codes)
        return float(-np.expm1(-twins).mean())

    def _by_id(self, snapshot: Snapshot, keys: Hashes | None, profile: Profile) -> Match | None:
        """Pair rows by id, unless the same ids turn out to name other rows."""
        ids, old_ids, old_labelled = self.identity.ids, snapshot.ids, snapshot.labelled_ids
        assert ids is not None and old_ids is not None and old_labelled is not None
        labelled = mix(ids, self.identity.labels)
        shared = np.isin(ids, old_ids)
        if not shared.any():
            return None
        same_content = keys is not None and (
            np.isin(mix(ids, keys)[shared], mix(old_ids, snapshot.keys)).mean() >= _CLEAR_OVERLAP
        )
        if not same_content:
            chance = (pd.Series(self.identity.labels).value_counts(normalize=True) ** 2).sum()
            agreement = np.isin(labelled[shared], old_labelled).mean()
            comparable = profile.columns and self.identity.columns
            if agreement < (1 + chance) / 2 or (comparable and not self._shares_values(profile, 0)):
                return None
        earlier = _partitions(snapshot, old_ids, old_labelled, ids, labelled)
        return Match(earlier, certain=same_content)

    def _same_rows_in_other_columns(self, profile: Profile) -> bool:
        """Whether columns were removed or recoded, while every row stayed."""
        kept = sum(column.digest in self._by_digest for column in profile.columns)
        return kept > 0 and kept >= min(len(profile.columns), len(self.identity.columns)) / 2

    def _same_rows_but_for_some_columns(
        self, entry: PinEntry, profile: Profile, columns: list[str], match: Match
    ) -> bool:
        """Whether rows that do not match in full do so without a column that was recoded."""
        assert match.earlier is not None
        matched = np.sum(match.earlier != SET_ASIDE) / entry.rows
        for view, hashes in zip(profile.views, row_views(self.identity, columns), strict=True):
            chance = 1 - (1 - view.repeated) ** max(1, len(hashes) / entry.rows)
            found = np.isin(np.array(view.sample, np.uint64), hashes).mean()
            if chance <= _CLEAR_OVERLAP and found > 0.6 + 0.4 * max(chance, matched):
                return True
        return False

    def _shares_values(self, profile: Profile, least: float = _CLEAR_OVERLAP) -> bool:
        """Whether more than the `least` share of columns have the same name and the same values."""
        alike = sum(
            np.isin(np.array(column.sample, np.uint64), self.identity.cells[column.name]).mean()
            >= _CLEAR_OVERLAP
            for column in profile.columns
            if column.name in self.identity.cells
        )
        return bool(alike > least * min(len(profile.columns), len(self.identity.columns)))

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return {column_digest(self.identity, name): name for name in self.identity.columns}


def _beyond_chance(seen: Bools, coincidence: float) -> bool:
    expected = coincidence * len(seen)
    return bool(seen.sum() > expected + 3 * np.sqrt(expected))


def _partitions(
    snapshot: Snapshot, old_keys: Hashes, old_labelled: Hashes, keys: Hashes, labelled: Hashes
) -> Array:
    """Each row's earlier partition: that of its nth twin, or else of any row with its key."""
    if not (shared := among(old_keys, keys)).any():
        return np.full(len(keys), SET_ASIDE, dtype=snapshot.partition.dtype)
    partition = snapshot.partition[shared]
    exact = pd.Index(numbered(old_labelled[shared])).get_indexer(pd.Index(numbered(labelled)))
    by_key = pd.Series(partition).groupby(old_keys[shared]).max()
    loose = by_key.reindex(keys, fill_value=SET_ASIDE).to_numpy()
    return np.where(exact >= 0, partition[exact], loose)
