"""Apply the rules of the ledger: pin a split, and grant or refuse a look.

Every write reads the entries, decides, claims the next number, and starts again on losing it.
"""

import getpass
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pydantic import JsonValue

from testonce.core.errors import InputError, SpentTestSetError
from testonce.core.record import Look, PriorDevelopment, Record
from testonce.core.types import Array, Bools
from testonce.data.dataset import Dataset
from testonce.data.hashing import count_earlier_copies, digest
from testonce.sealing.dataset_matching import (
    SLIDING_WINDOW,
    DatasetMatcher,
    DatasetVersion,
    Lineage,
)
from testonce.sealing.earlier_split import match_earlier_split
from testonce.sealing.entries import (
    DevelopmentEntry,
    LedgerStorage,
    LookEntry,
    PinEntry,
    UpgradeEntry,
    find_developed_pins,
    find_pins_without_views,
    read_entries,
)
from testonce.sealing.sketch import Sketch
from testonce.sealing.snapshot import Snapshot, name_views_blob
from testonce.splitting.base import TEST, TRAIN, VALIDATION, Split

_MAX_REASON_CHARACTERS, _MAX_RESEMBLED = 500, 50  # MLflow cuts an entry at 6,000 characters


@dataclass(frozen=True)
class Pin:
    """A split, as the ledger recorded it."""

    number: int
    dataset: str
    split: Split
    inherited: int
    """How many rows kept the partition that an earlier version of the table gave them."""


@dataclass(frozen=True)
class LookRequest:
    """A request to open a pin's test rows for one system."""

    pin: Pin
    test_set: str
    system: str
    run_id: str
    reason: str | None = None


@dataclass(frozen=True)
class RowHistory:
    """What the earlier looks say about each row of a table."""

    seen: Bools
    """The rows that were in a partition of an earlier look."""
    unknown: Bools
    """The other rows that may have been, before an edit."""
    uncertain_look: tuple[str, bool] | None
    """The last run whose rows those may be, and whether it is certainly of this dataset."""
    is_covered: bool
    """Whether the ledger can tell the rows that are added from now on."""


class Ledger:
    """The ledger, as it concerns one table.

    A retraining names the registered model that it `challenges`.
    """

    def __init__(
        self,
        storage: LedgerStorage,
        dataset: Dataset,
        name: str | None,
        challenges: str | None = None,
    ) -> None:
        self._storage, self._name, self._challenges = storage, name, challenges
        self._identity, self._sketch = dataset.identity, Sketch(dataset)
        self._matcher = DatasetMatcher(self._sketch, name, storage.get)

    def pin(
        self,
        draw: Callable[[Array | None], Split],
        settings: str,
        structure: dict[str, JsonValue] | None = None,
    ) -> Pin:
        """Draw the split, keeping what was pinned under the same `settings`, and record it."""
        name = self._name
        while True:
            lineage = self._read_lineage()
            pinned = self._find_pinned(lineage, settings)
            split = draw(pinned)
            inherited = int(np.sum(pinned == split.partition))
            fingerprint = Snapshot.from_hashes(self._identity, split.partition).digest()
            same_dataset = [
                each for each in lineage.same_dataset if name is None or not each.entry.in_doubt
            ]
            for each in same_dataset:
                entry = each.entry
                if (
                    (entry.digest, entry.settings) == (fingerprint, settings)
                    and name in (None, entry.name)
                    and structure in (None, entry.structure)
                ):
                    self.upgrade(each.number)
                    return Pin(each.number, entry.dataset, split, inherited)
            certain = [
                each for each in same_dataset if each.match.certain and not each.entry.in_doubt
            ]
            dataset = (
                (certain or same_dataset)[0].entry.dataset if same_dataset else fingerprint[:12]
            )
            profile, snapshot = self._put_blobs(split.partition)
            entry = PinEntry(
                dataset=dataset,
                in_doubt=name is None and bool(same_dataset) and not certain,
                name=name,
                source=self._sketch.source,
                target=self._identity.target,
                rows=len(self._identity),
                settings=settings,
                digest=fingerprint,
                profile=profile,
                snapshot=snapshot,
                structure=structure,
                resembles=[each for each in lineage.suspected if each != dataset][:_MAX_RESEMBLED],
            )
            if self._storage.claim(len(lineage.entries), entry.model_dump_json()):
                return Pin(len(lineage.entries), dataset, split, inherited)

    def pin_unsplit(self) -> None:
        """Record the rows without a split, so that those which are added later can be told."""
        has_slid = any(each.match.has_slid for each in self._read_lineage().versions[-1:])
        self._pin_rows(SLIDING_WINDOW if has_slid else "no split")

    def flag_rows_as_of(self, event: str) -> Bools:
        """Flag the rows that the table had, or may have had, at the first call for this event."""
        lineage = self._read_lineage()
        for each in lineage.versions:
            if each.entry.settings == event:
                return each.match.matched | lineage.narrow_unknown(each).match.unknown
        is_first = not any(isinstance(e, PinEntry) and e.settings == event for e in lineage.entries)
        if is_first:
            self._pin_rows(event)
        return np.full(len(self._identity), is_first)

    def _pin_rows(self, settings: str) -> None:
        count = len(self._identity)
        partition = np.full(count, "", dtype=object)
        self.pin(lambda _: Split("given", partition, np.arange(count), None, ""), settings)

    def pinned(self, settings: str) -> Array | None:
        """Return each row's partition under these split settings, or "". None if no row has one."""
        return self._find_pinned(self._read_lineage(), settings)

    def upgrade(self, number: int) -> None:
        """Store blobs in the current format for a pin of format 1, if this table has its rows."""
        while number in find_pins_without_views(entries := read_entries(self._storage)):
            version = entries[number]
            assert isinstance(version, PinEntry)
            old, match = self._matcher.snapshot(version), self._matcher.compare(version)
            if match is None or digest(old.labelled_keys) != digest(self._identity.rows):
                return
            profile, snapshot = self._put_blobs(match.pinned())
            entry = UpgradeEntry(pin=number, profile=profile, snapshot=snapshot)
            self._storage.claim(len(entries), entry.model_dump_json())

    def versions(self) -> list[tuple[PinEntry, bool]]:
        """Return this dataset's pin entries, oldest first, each with whether it had a look."""
        lineage, name = self._read_lineage(), self._name
        opened = {entry.pin for entry in lineage.entries if isinstance(entry, LookEntry)}
        return [
            (each.entry, each.number in opened)
            for each in lineage.versions
            if (name is not None and name == each.entry.name)
            or (each.match.certain and (name is None or each.entry.name is None))
        ]

    def looks(self, pin: Pin) -> list[Look]:
        """Return every look at this dataset, or at one that it cannot be told from."""
        return [entry.look for entry, _ in _find_earlier_looks(self._read_lineage(), pin)]

    def history(self) -> RowHistory:
        """Return what is known of each row's part in earlier looks."""
        lineage = self._read_lineage()
        seen, unknown = (np.zeros(len(self._identity), dtype=bool) for _ in range(2))
        uncertain_look, is_covered = None, True
        for entry, version in lineage.looks():
            seen |= version.match.pinned() != ""
            if version.match.unknown.any():
                unknown |= version.match.unknown
                uncertain_look = entry.look.run_id, version.match.certain
                is_covered &= lineage.is_covered(version)
        return RowHistory(seen, unknown & ~seen, uncertain_look, is_covered)

    def partition_at(self, look: LookEntry) -> Array:
        """Return each row's partition in that look, or "" if it had none."""
        identity, version = self._identity, read_entries(self._storage)[look.pin]
        assert isinstance(version, PinEntry)
        if (match := self._matcher.match(version)) is None:
            return np.full(len(identity), "", dtype=object)
        # Without ids, a later copy of a row is matched with it too.
        earlier = self._matcher.snapshot(version)
        copies = pd.Series(identity.rows).map(pd.Series(earlier.labelled_keys).value_counts())
        return np.where(count_earlier_copies(identity.rows) >= copies, "", match.pinned())

    def match_run(self, record: Record) -> pd.DataFrame | None:
        """Return what part each row had in a run's split, as `match_earlier_split` does."""
        return match_earlier_split(self._matcher, read_entries(self._storage), record)

    def record_development(self, pin: Pin, run_id: str) -> None:
        """Record that a system is developed on this split, unless one was before."""
        entry = DevelopmentEntry(pin=pin.number, run_id=run_id)
        while pin.number not in find_developed_pins(entries := read_entries(self._storage)):
            self._storage.claim(len(entries), entry.model_dump_json())

    def developments(self, pin: Pin) -> list[PriorDevelopment]:
        """Return the other splits under which systems were developed on these test rows."""
        lineage, is_test = self._read_lineage(), pin.split.partition == TEST
        # What came after the split's last look cannot have shaped what was measured.
        looks = [
            number
            for number, entry in enumerate(lineage.entries)
            if isinstance(entry, LookEntry) and entry.pin == pin.number
        ]
        runs, found = find_developed_pins(lineage.entries[: looks[-1] if looks else None]), []
        for each in lineage.same_dataset:
            rows = each.match.count(is_test, (TRAIN, VALIDATION))
            if rows and each.number != pin.number and each.number in runs:
                found.append(PriorDevelopment(run_id=runs[each.number], rows=rows))
        return found

    def refusal(self, request: LookRequest) -> str | None:
        """Return why this request would be refused as the ledger stands, or None."""
        return self._find_refusal(_find_earlier_looks(self._read_lineage(), request.pin), request)

    def admit(self, request: LookRequest) -> None:
        """Record the look, unless it is one that was already taken. Raise if it is refused."""
        if len(request.reason or "") > _MAX_REASON_CHARACTERS:
            raise InputError(f"Shorten test.reopen to {_MAX_REASON_CHARACTERS} characters.")
        while True:
            lineage = self._read_lineage()
            earlier = _find_earlier_looks(lineage, request.pin)
            for entry, _ in earlier:
                if (entry.look.system, entry.test_set) != (request.system, request.test_set):
                    continue
                # Two challengers may well be one system, and only one of them may go on.
                if self._challenges is not None and entry.look.run_id != request.run_id:
                    raise SpentTestSetError(f"Run {entry.look.run_id} has opened these rows.")
                return
            if refusal := self._find_refusal(earlier, request):
                raise SpentTestSetError(refusal)
            entry = LookEntry(
                pin=request.pin.number,
                test_set=request.test_set,
                look=describe_new_look(request.run_id, request.system, request.reason),
                challenges=self._challenges,
            )
            if self._storage.claim(len(lineage.entries), entry.model_dump_json()):
                return

    def _read_lineage(self) -> Lineage:
        return Lineage(read_entries(self._storage), self._matcher)

    def _find_pinned(self, lineage: Lineage, settings: str) -> Array | None:
        pinned = np.full(len(self._identity), "", dtype=object)
        for each in lineage.same_dataset:
            if each.entry.settings == settings:
                pinned = np.where(pinned == "", each.match.pinned(), pinned)
        return pinned if (pinned != "").any() else None

    def _put_blobs(self, partition: Array) -> tuple[str, str]:
        # A folder of its own, so that no blob is ever read while another writer replaces it.
        folder = uuid.uuid4().hex
        profile, snapshot = f"{folder}/profile.json", f"{folder}/snapshot.npz"
        self._storage.put(profile, self._sketch.profile(partition).model_dump_json().encode())
        self._storage.put(snapshot, self._sketch.snapshot(partition).to_bytes())
        self._storage.put(name_views_blob(snapshot), self._sketch.views_as_bytes())
        return profile, snapshot

    def _find_refusal(
        self, earlier: list[tuple[LookEntry, DatasetVersion]], request: LookRequest
    ) -> str | None:
        is_known = any(entry.look.system == request.system for entry, _ in earlier)
        if request.reason is not None or (is_known and self._challenges is None):
            return None
        is_test = request.pin.split.partition == TEST
        # Proof comes first, so that no name is suggested that could not help.
        for entry, version in sorted(earlier, key=lambda each: not each[1].match.certain):
            match, look = version.match, entry.look
            if stale := match.count(is_test):
                rows = f"{stale:,} of these {is_test.sum():,} test rows were in its split"
            elif not match.unknown[is_test].any():
                continue
            elif match.certain:
                rows = "this is an edited version of its table, with no rows known to be new"
            else:
                rows = f"this table may be an edited version of that one, since {match.doubt}"
            advice = (
                f"The test set {'is' if match.certain else 'may be'} spent: {look.who} tested "
                f"another system on {look.when[:10]} (run {look.run_id}), and {rows}. Keep that "
                "result, compare on validation, run again with fresh rows in data.test_path, or "
                'record another look with test.reopen="REASON".'
            )
            name = f"rows-{request.test_set[:6]}"
            other = f" If these are other rows, say so with a new name, such as data.name={name}."
            return advice if match.certain else advice + other
        return None


def _find_earlier_looks(lineage: Lineage, pin: Pin) -> list[tuple[LookEntry, DatasetVersion]]:
    """Return the looks at this dataset, and those at others that may have used its test rows."""
    is_test = pin.split.partition == TEST
    return [
        (entry, version)
        for entry, version in lineage.looks()
        if version.entry.dataset == pin.dataset
        or version.match.certain
        or version.match.unknown[is_test].any()
        or version.match.count(is_test)
    ]


def describe_new_look(run_id: str, system: str, reason: str | None) -> Look:
    """Describe a look that the current user takes at this moment."""
    when = datetime.now(UTC).isoformat(timespec="seconds")
    return Look(run_id=run_id, system=system, who=_get_user_name(), when=when, reason=reason)


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
