"""Recognise the new rows that the champion has seen, and those of its sealed test set."""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import pandas as pd

from testonce.core.types import Bools, Hashes
from testonce.data.hashing import digest, hash_cells, mix
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.new_data import NewData
from testonce.recording.drift_reference import hash_features_and_roles
from testonce.sealing.entries import LedgerStorage, LookEntry, PinEntry, read_entries
from testonce.sealing.snapshot import SET_ASIDE_CODE, Profile, Snapshot
from testonce.splitting.base import PARTITIONS, TEST

_TEST = PARTITIONS.index(TEST)
_NEGLIGIBLE_CHANCE_RATE = 0.01
_MIN_MATCHED_SHARE = 0.99


@dataclass(frozen=True)
class KnownRows:
    """Flags for the new rows that are in the champion's dataset, one entry a row."""

    trained_on: Bools
    tested_on: Bools
    set_aside: Bools
    """Rows that its split set aside, such as the later rows of a group that it was trained on."""
    sealed: Bools
    """Rows of its own test set, if that is still sealed, whose labels must not be used."""
    unmatchable: bool
    """Whether the rows cannot be matched with that test set, so that all count as sealed."""
    warnings: list[str]


def find_known_rows(
    new_data: NewData, champion: MonitoredModel, storage: LedgerStorage
) -> KnownRows:
    """Match the new rows with the champion's development rows and its own test set.

    Other runs' test sets do not count: measuring the champion is no look at their systems.
    """
    new_hashes = _hash_row_parts(new_data, champion)
    trained, warnings = _find_training_rows(new_hashes, champion.hashes, len(new_data))
    tested, set_aside, sealed, spent = (np.zeros(len(new_data), dtype=bool) for _ in range(4))
    entries, record = read_entries(storage), champion.record
    looks = [entry for entry in entries if isinstance(entry, LookEntry)]
    system = record.system and record.system.fingerprint
    own_looks = {entry.pin for entry in looks if entry.look.system == system}
    opened = {entry.pin for entry in looks}
    test_set = record.test_set and record.test_set.fingerprint
    matcher, unmatchable = _SnapshotMatcher(new_data, champion, new_hashes), False
    for number, entry in enumerate(entries):
        if not isinstance(entry, PinEntry) or entry.dataset != record.data.fingerprints["dataset"]:
            continue
        if own_looks and number not in own_looks:  # a tested champion has nothing sealed
            continue
        snapshot = Snapshot.from_bytes(storage.get(entry.snapshot))
        is_test = snapshot.partition == _TEST
        if number not in opened and digest(snapshot.labelled_keys[is_test]) != test_set:
            continue
        paired = matcher.build_keys(
            snapshot, Profile.model_validate_json(storage.get(entry.profile))
        )
        if paired is None:
            unmatchable |= number not in opened
            continue
        (new, old), in_split = paired, snapshot.partition != SET_ASIDE_CODE
        chance_rate = _estimate_chance_rate(old)
        if number in own_looks:
            tested[~trained] |= _match_rows(new[~trained], old[is_test], chance_rate)
            set_aside |= _match_rows(new, old[~in_split], chance_rate)
        if number in opened:
            spent |= _match_rows(new, old[in_split], chance_rate)
        else:
            sealed[~trained] |= _match_rows(new[~trained], old[is_test], chance_rate)
    # A row that was in the split of a look can never be tested as fresh, so nothing seals it.
    return KnownRows(
        trained, tested, set_aside, (sealed | unmatchable) & ~spent, unmatchable, warnings
    )


def _hash_row_parts(new_data: NewData, champion: MonitoredModel) -> dict[str, Hashes]:
    """Hash the id, group, time and features of the new rows, as far as they have them."""
    time = new_data.find(champion.find_column("time"))
    roles = {
        "id": new_data.read_ids(),
        "group": new_data.read_groups(),
        "time": None if time is None else new_data.read_inferred(time),
    }
    hashes = {role: hash_cells(cells) for role, cells in roles.items() if cells is not None}
    names = [feature.column.name for feature in champion.reference.features]
    if names and all(name in new_data.cells for name in names):
        hashes |= hash_features_and_roles(pd.DataFrame(new_data.cells), names)
    return hashes


def _find_training_rows(
    new_hashes: dict[str, Hashes], old_hashes: dict[str, Hashes], count: int
) -> tuple[Bools, list[str]]:
    """Flag the new rows that the champion was developed on, and warn where that is in doubt."""
    shared = [
        part
        for part in ("id", "time", "features", "group")
        if part in new_hashes.keys() & old_hashes
    ]

    def combine(*parts: str) -> tuple[Hashes, Hashes]:
        chosen = [part for part in parts if part in shared]
        return reduce(mix, (new_hashes[p] for p in chosen)), reduce(
            mix, (old_hashes[p] for p in chosen)
        )

    found = np.zeros(count, dtype=bool)
    if "id" in shared:
        found = np.isin(*combine("id", "time"))
        if "time" not in shared and "features" in shared and found.any():
            same = np.isin(*combine("id", "features"))
            # Where most of the old ids name other rows, the table was numbered anew.
            found = found if same[found].mean() >= 0.5 else same
    if "features" not in shared:
        warning = (
            "These rows have neither the champion's id nor all its features, so any that it was "
            "trained on cannot be recognised."
        )
        return found, [] if "id" in shared else [warning]
    new, old = combine("features", "time", "group")
    chance_rate = _estimate_chance_rate(old)
    if "id" in shared:  # the same rows may come under other ids
        return found | (np.isin(new, old) & (chance_rate == 0)), []
    found = _match_rows(new, old, chance_rate)
    if found.any() or not (equal_count := int(np.isin(new, old).sum())):
        return found, []
    return found, [
        f"{equal_count:,} rows equal one that the champion was trained on. Chance explains that "
        "many, so they are monitored. Training with data.id would settle it."
    ]


class _SnapshotMatcher:
    """Hash the new rows as the ledger hashed a version of the dataset."""

    def __init__(
        self, new_data: NewData, champion: MonitoredModel, new_hashes: dict[str, Hashes]
    ) -> None:
        self._new_data, self._ids = new_data, None
        parts = ["id", *(["time"] if champion.find_column("time") else [])]
        if all(part in new_hashes for part in parts):
            self._ids = self._combine([new_hashes[part] for part in parts])
        data = champion.config.data
        self._forced = {new_data.find(n) for n in (*data.text, *data.categorical, *data.numeric)}
        self._cells = cache(self._hash_column)

    def build_keys(self, snapshot: Snapshot, profile: Profile) -> tuple[Hashes, Hashes] | None:
        """Return the new rows' keys and the snapshot's, or None if they cannot be matched."""
        names, content = [column.name for column in profile.columns], None
        if names and all(self._new_data.find(name) for name in names):
            content = self._combine([self._cells(name) for name in names])
        if self._ids is not None and snapshot.ids is not None:
            shared = np.isin(self._ids, snapshot.ids)
            if content is None:
                return self._ids, snapshot.ids
            same = np.isin(mix(self._ids, content), mix(snapshot.ids, snapshot.keys))
            if shared.any() and same[shared].mean() >= 0.5:
                return self._ids, snapshot.ids
            if _estimate_chance_rate(snapshot.keys):
                return mix(self._ids, content), mix(snapshot.ids, snapshot.keys)
        return None if content is None else (content, snapshot.keys)

    def _hash_column(self, name: str) -> Hashes:
        new_data, found = self._new_data, self._new_data.find(name)
        assert found is not None
        as_declared = name in new_data.cells and found not in self._forced
        return hash_cells(new_data.cells[name] if as_declared else new_data.read_inferred(found))

    def _combine(self, hashes: list[Hashes]) -> Hashes:
        return reduce(mix, hashes, np.zeros(len(self._new_data), dtype=np.uint64))


def _estimate_chance_rate(keys: Hashes) -> float:
    """Estimate how often a new row equals an old one by chance, from the old rows' duplicates."""
    return float(pd.Series(keys).duplicated(keep=False).mean())


def _match_rows(new: Hashes, old: Hashes, chance_rate: float) -> Bools:
    """Flag the new rows that are old ones.

    Where rows often repeat, removing every match would remove the commonest kinds of row and fake
    a drift. An old row then accounts for one new row, and only if chance does not explain them.
    """
    equal = np.isin(new, old)
    if chance_rate < _NEGLIGIBLE_CHANCE_RATE:
        return equal
    copies = pd.Series(old).value_counts().reindex(new, fill_value=0).to_numpy()
    paired = np.asarray(pd.Series(new).groupby(new).cumcount().to_numpy() < copies)
    expected = chance_rate * len(new)
    spread = np.sqrt(expected * (1 + 2 * len(new) / max(len(old), 1)))
    evident = equal.sum() > expected + 3 * spread or paired.sum() >= _MIN_MATCHED_SHARE * len(old)
    return paired if evident else np.zeros_like(paired)
