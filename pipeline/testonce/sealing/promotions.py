"""Record in the ledger which version became the champion of a registered model.

MLflow moves an alias whatever it pointed to, so the right to move it is claimed here first.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from testonce.core.record import PromotionDecision
from testonce.sealing.entries import (
    LedgerEntry,
    LedgerStorage,
    LookEntry,
    PromotionEntry,
    read_entries,
)


@dataclass(frozen=True)
class PromotionHistory:
    """The promotion decisions on one registered model, as the ledger stood at one moment."""

    storage: LedgerStorage
    name: str
    entries: list[LedgerEntry]

    @classmethod
    def read(cls, storage: LedgerStorage, name: str) -> Self:
        """Read the current history of the registered model with this name."""
        return cls(storage, name, read_entries(storage))

    @property
    def decisions(self) -> list[PromotionEntry]:
        """All decisions on this model, oldest first."""
        return [
            entry
            for entry in self.entries
            if isinstance(entry, PromotionEntry) and entry.ruling.name == self.name
        ]

    @property
    def promotions(self) -> list[PromotionEntry]:
        """The decisions that changed the champion."""
        return [entry for entry in self.decisions if entry.ruling.champion != entry.ruling.previous]

    @property
    def unfinished(self) -> list[LookEntry]:
        """The looks of challengers that opened their test rows, and have no decision."""
        return [
            entry
            for entry in self.entries
            if isinstance(entry, LookEntry) and entry.challenges == self.name
            if self.find_decision(entry.look.run_id) is None
        ]

    @property
    def last_look(self) -> str | None:
        """The time at which a challenger's test rows were last opened."""
        looks = (e for e in reversed(self.entries) if isinstance(e, LookEntry))
        return next((entry.look.when for entry in looks if entry.challenges == self.name), None)

    def list_withdrawn(self, champion: str | None) -> list[str]:
        """Return the versions that were rolled back: champions that came in after this one did.

        That covers an alias which was moved back by hand. A later promotion ends a rollback.
        """
        order = list(dict.fromkeys(entry.ruling.champion for entry in self.promotions))
        if champion not in order:
            return []
        return [version for version in order[order.index(champion) + 1 :] if version is not None]

    def find_decision(self, run_id: str) -> PromotionDecision | None:
        """Return the decision on the challenger of this run, or None."""
        return next((entry.ruling for entry in self.decisions if entry.run_id == run_id), None)

    def claim(self, entry: PromotionEntry) -> bool:
        """Record `entry`, unless its run has a decision or it would replace a newer champion.

        Return whether it was recorded.
        """
        entry = entry.model_copy(update={"when": datetime.now(UTC).isoformat(timespec="seconds")})
        replaces = entry.ruling.champion != entry.ruling.previous
        while True:
            now = self.read(self.storage, self.name)
            if entry.run_id is not None and now.find_decision(entry.run_id) is not None:
                return False
            if replaces and len(now.promotions) > len(self.promotions):
                return False
            if self.storage.claim(len(now.entries), entry.model_dump_json()):
                return True
