"""Record every look at test rows: by opening a sealed test set, or by scoring predictions on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.record import Look, Record, SealFacts
from testonce.core.types import Bools, Hashes, Ints
from testonce.data.dataset import Dataset
from testonce.data.hashing import digest
from testonce.data.rows import Rows
from testonce.sealing.dataset_matching import DatasetMatcher, Lineage
from testonce.sealing.entries import LedgerStorage, LookEntry, PinEntry, read_entries
from testonce.sealing.ledger import Ledger, LookRequest, Pin, describe_new_look
from testonce.sealing.sketch import Sketch
from testonce.splitting.base import TEST, TRAIN, VALIDATION

_REPEAT_REASON = "testonce score measured these test rows"


class SealedTestSet:
    """The test rows, whose labels are out of reach until the ledger has recorded the look."""

    def __init__(self, dataset: Dataset, pin: Pin, ledger: Ledger) -> None:
        is_test: Bools = pin.split.partition == TEST
        self.__rows = dataset.rows.take(np.flatnonzero(is_test))
        self._pin, self._ledger = pin, ledger
        self.fingerprint = digest(dataset.identity.rows[is_test])
        self.positions: Ints = self.__rows.positions
        self.content: Hashes = self.__rows.content

    def __len__(self) -> int:
        return len(self.__rows)

    def looks(self) -> list[Look]:
        """Return every recorded look that may have used these rows."""
        return self._ledger.looks(self._pin)

    def facts(self) -> SealFacts:
        """Return what a run records of the seal: its fingerprint, looks and prior development."""
        developed = self._ledger.developments(self._pin)
        return SealFacts(fingerprint=self.fingerprint, looks=self.looks(), developed=developed)

    def record_development(self, run_id: str) -> None:
        """Record that a system is developed on the split's other rows, which others may seal."""
        self._ledger.record_development(self._pin, run_id)

    def match_run(self, record: Record) -> pd.DataFrame | None:
        """Return what part each row of the table had in another run's split. It shows no label."""
        return self._ledger.match_run(record)

    def refusal(self, system: str) -> str | None:
        """Return why `open` would refuse the system with this fingerprint, or None."""
        return self._ledger.refusal(LookRequest(self._pin, self.fingerprint, system, run_id=""))

    def dry_run(self, predict: Callable[[pd.DataFrame], object], stand_in: Any) -> None:
        """Run a system on the rows with `stand_in` for every label, and discard its answer."""
        predict(self.__rows.frame.assign(**{self.__rows.roles.target: stand_in}))

    def open(self, system: str, run_id: str, reason: str | None) -> Rows:
        """Record the look for a frozen system, and only then return the test rows.

        Parameters
        ----------
        system : str
            The fingerprint of the frozen system.
        run_id : str
            The run that takes the look.
        reason : str or None
            The reason for opening a test set that another system has spent.

        Returns
        -------
        Rows
            The test rows, with their labels.

        Raises
        ------
        SpentTestSetError
            If the ledger refuses the look.
        """
        self._ledger.admit(LookRequest(self._pin, self.fingerprint, system, run_id, reason))
        return self.__rows


@dataclass(frozen=True)
class ScoringLook:
    """The look that was taken by scoring external predictions on a split's test rows."""

    source: str
    rows: int
    """How many of the scored rows are test rows."""
    facts: SealFacts


def record_scoring(
    storage: LedgerStorage, scored: Dataset, system: str, run_id: str
) -> ScoringLook | None:
    """Record a look if the scored rows are a pinned split's test rows, and else return None.

    It is never refused, since the labels are out already.
    """
    matcher = DatasetMatcher(Sketch(scored), None, storage.get)
    test_set = digest(scored.identity.rows)
    while True:
        entries = read_entries(storage)
        if (found := _find_scored_test_set(Lineage(entries, matcher), matcher)) is None:
            return None
        pins = {n: entry for n, entry in enumerate(entries) if isinstance(entry, PinEntry)}
        version = pins[found.pin]
        looks = [
            entry.look
            for entry in entries
            if isinstance(entry, LookEntry) and pins[entry.pin].dataset == version.dataset
        ]
        if any(look.system == system for look in looks):
            return ScoringLook(
                version.source, found.rows, SealFacts(fingerprint=test_set, looks=looks)
            )
        look = describe_new_look(run_id, system, _REPEAT_REASON if looks else None)
        entry = LookEntry(pin=found.pin, test_set=test_set, look=look)
        storage.claim(len(entries), entry.model_dump_json())


@dataclass(frozen=True, order=True)
class _ScoredTestSet:
    share: float
    """The share of the pin's test rows that were scored."""
    pin: int
    rows: int


def _find_scored_test_set(lineage: Lineage, matcher: DatasetMatcher) -> _ScoredTestSet | None:
    """Return the test set of which the largest share was scored."""
    count = len(matcher.sketch)
    everything = np.ones(count, dtype=bool)
    found, is_development = [], False
    for each in lineage.versions:
        # A look cannot be undone, so only proof records one.
        if not each.match.certain:
            continue
        if rows := each.match.count(everything, (TEST,)):
            share = rows / matcher.snapshot(each.entry).in_partitions(TEST).sum()
            found.append(_ScoredTestSet(min(share, 1.0), each.number, rows))
        else:
            is_development |= each.match.count(everything, (TRAIN, VALIDATION)) > count / 2
    # A table of labels and predictions alone shows its rows only by the order of its labels.
    found += [
        _ScoredTestSet(1.0, number, count)
        for number, entry in enumerate(lineage.entries)
        if isinstance(entry, PinEntry) and (pattern := matcher.profile(entry).test_labels)
        if pattern == matcher.sketch.pattern_of_all_labels
    ]
    best = max(found, default=None)
    # One split's validation rows hold some test rows of every other. That is development.
    return None if best is None or (is_development and best.share < 0.5) else best
