"""Find out what part a table's rows had in the split of an earlier run."""

import numpy as np
import pandas as pd

from testonce.core.record import Record
from testonce.data.hashing import digest, hash_cells, mix
from testonce.sealing.dataset_matching import DatasetMatcher
from testonce.sealing.entries import LedgerEntry, PinEntry
from testonce.sealing.snapshot import SET_ASIDE_CODE, Snapshot
from testonce.splitting.base import PARTITIONS, TRAIN, VALIDATION


def match_earlier_split(
    matcher: DatasetMatcher, entries: list[LedgerEntry], record: Record
) -> pd.DataFrame | None:
    """Match the table's rows with those of a run, or return None if the ledger lacks its split.

    The result is indexed by each row's position in the file. `order` is the row's `order` in the
    run's splits.parquet, or -1. `is_new` says that the row was certainly in none of its partitions.
    """
    fingerprints, positions = record.data.fingerprints, matcher.sketch.positions
    for entry in reversed(entries):
        if not isinstance(entry, PinEntry) or entry.dataset != fingerprints.get("dataset"):
            continue
        snapshot = matcher.snapshot(entry)
        if not _is_split_of(snapshot, record):
            continue
        order, is_new = np.full(len(positions), -1), np.ones(len(positions), dtype=bool)
        if (match := matcher.match(entry)) is not None:
            in_split = match.earlier != SET_ASIDE_CODE
            is_new = ~in_split & ~match.unknown
            if match.old_index is not None:
                orders = np.cumsum(snapshot.partition != SET_ASIDE_CODE) - 1
                order[in_split] = orders[match.old_index[in_split]]
        return pd.DataFrame({"order": order, "is_new": is_new}, index=positions)
    return None


def _is_split_of(snapshot: Snapshot, record: Record) -> bool:
    """Return whether a snapshot has the development rows and the test rows of this run."""
    developed = snapshot.in_partitions(TRAIN, VALIDATION)
    names = np.array(PARTITIONS, dtype=object)[snapshot.partition[developed]]
    development = digest(mix(snapshot.labelled_keys[developed], hash_cells(names)))
    tested = snapshot.labelled_keys[(snapshot.partition != SET_ASIDE_CODE) & ~developed]
    return development == record.data.fingerprints.get("development") and (
        record.test_set is None or digest(tested) == record.test_set.fingerprint
    )
