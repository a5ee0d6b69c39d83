"""Define the entries that the ledger stores, and the storage that it needs.

Stores hold these as JSON, so the fields keep their names.
"""

from typing import Annotated, Literal, Protocol

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from testonce.core.errors import InputError
from testonce.core.record import Look, PromotionDecision
from testonce.core.types import Value


class LedgerStorage(Protocol):
    """An append-only sequence of short texts, beside blobs that they name."""

    def entries(self) -> list[str]:
        """Return the text of every entry, in order."""

    def claim(self, number: int, entry: str) -> bool:
        """Write entry `number` atomically, unless it exists. Return whether this call wrote it."""

    def put(self, name: str, data: bytes) -> None:
        """Store a blob under this name."""

    def get(self, name: str) -> bytes:
        """Return the blob with this name."""


class PinEntry(Value):
    """The record of one version of a dataset, split one way."""

    format: Literal[1, 2] = 2
    """Under format 1, its blobs have no views, and no entry says whether it was developed on."""
    kind: Literal["pin"] = "pin"
    dataset: str
    in_doubt: bool
    """Whether it only looked like that dataset, so that `data.name` can still set it apart."""
    name: str | None
    """The value of `data.name`."""
    source: str
    target: str
    rows: int
    settings: str
    """A digest of the split settings."""
    digest: str
    """The digest of the snapshot."""
    profile: str
    """The blob that holds a `Profile`."""
    snapshot: str
    """The blob that holds a `Snapshot`."""
    structure: dict[str, JsonValue] | None = None
    """What the split inferred about the table, such as its group column. Opaque to the ledger."""
    resembles: list[str] = []
    """Other datasets that it may be an edited version of."""


class UpgradeEntry(Value):
    """The record of blobs in the current format for an earlier pin, made from the same rows."""

    format: Literal[1] = 1
    kind: Literal["upgrade"] = "upgrade"
    pin: int
    profile: str
    snapshot: str


class DevelopmentEntry(Value):
    """The first run that developed a system on a pin's train and validation rows."""

    format: Literal[1] = 1
    kind: Literal["development"] = "development"
    pin: int
    run_id: str


class LookEntry(Value):
    """The record that a pin's test rows were opened for a system."""

    format: Literal[1] = 1
    kind: Literal["look"] = "look"
    pin: int
    """The number of the entry whose test rows were opened."""
    test_set: str
    look: Look
    challenges: str | None = None
    """For a retraining, the registered model. A `PromotionEntry` finishes the look."""


class PromotionEntry(Value):
    """The record of a decision on which version is a registered model's champion."""

    format: Literal[1, 2] = 2
    """Format 1 has no `when`."""
    kind: Literal["ruling"] = "ruling"
    run_id: str | None
    """The challenger's run. None for a champion that was appointed without a comparison."""
    ruling: PromotionDecision
    when: str | None = None


LedgerEntry = PinEntry | UpgradeEntry | DevelopmentEntry | LookEntry | PromotionEntry
_ENTRY: TypeAdapter[LedgerEntry] = TypeAdapter(Annotated[LedgerEntry, Field(discriminator="kind")])


def read_entries(storage: LedgerStorage) -> list[LedgerEntry]:
    """Return the entries in their order, each pin with its newest blobs."""
    try:
        entries = [_ENTRY.validate_json(text) for text in storage.entries()]
    except ValidationError as error:
        raise InputError(
            "The ledger in this MLflow store was written by a newer testonce. Upgrade to use it."
        ) from error
    for entry in entries:
        if isinstance(entry, UpgradeEntry):
            blobs = {"profile": entry.profile, "snapshot": entry.snapshot}
            entries[entry.pin] = entries[entry.pin].model_copy(update=blobs)
    return entries


def find_pins_without_views(entries: list[LedgerEntry]) -> set[int]:
    """Return the numbers of the pins whose blobs are still of format 1."""
    old = {
        n for n, entry in enumerate(entries) if isinstance(entry, PinEntry) and entry.format == 1
    }
    return old - {entry.pin for entry in entries if isinstance(entry, UpgradeEntry)}


def find_developed_pins(entries: list[LedgerEntry]) -> dict[int, str | None]:
    """Return the numbers of the pins that were developed on, each with its first run if known."""
    assumed = [n for n, e in enumerate(entries) if isinstance(e, PinEntry) and e.format == 1]
    recorded = {e.pin: e.run_id for e in entries if isinstance(e, DevelopmentEntry)}
    return dict.fromkeys(assumed) | recorded
