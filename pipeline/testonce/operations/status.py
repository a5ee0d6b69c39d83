"""What the ledger knows of each dataset."""

from dataclasses import dataclass, field

from testonce.core.record import Look
from testonce.sealing.entries import LookEntry, PinEntry, read_entries
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store


@dataclass
class DatasetStatus:
    latest: PinEntry
    looks: list[Look] = field(default_factory=list)


def datasets(store: Store) -> list[DatasetStatus]:
    entries = read_entries(MlflowLedger(store))
    known: dict[str, DatasetStatus] = {}
    for entry in entries:
        if isinstance(entry, LookEntry):
            version = entries[entry.pin]
            assert isinstance(version, PinEntry)
            known[version.dataset].looks.append(entry.look)
        else:
            known.setdefault(entry.dataset, DatasetStatus(entry)).latest = entry
    return list(known.values())
