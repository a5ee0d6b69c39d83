"""What a retraining came to."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from testonce.config.schema import Config
from testonce.core.errors import GateError
from testonce.core.files import write_atomically
from testonce.core.record import Ruling
from testonce.core.section import Section
from testonce.report.html import render_comparison
from testonce.report.summary import summarise, summarise_alone
from testonce.stages.folder import SUMMARY, make_room
from testonce.stages.journal import Journal


@dataclass(frozen=True)
class Outcome:
    ruling: Ruling
    summary: dict[str, Any]
    folder: Path
    journal: Journal | None = None
    """None where no challenger was fitted."""

    @classmethod
    def of(cls, journal: Journal) -> Self:
        assert journal.record.ruling is not None
        return cls(journal.record.ruling, summarise(journal.record), journal.folder, journal)

    @classmethod
    def without_run(cls, config: Config, ruling: Ruling, rows: dict[str, int]) -> Self:
        """Idle nights share one folder, and leave nothing in MLflow."""
        folder = Path(config.out or Path("outputs", "retrain"))
        make_room(folder)
        summary = summarise_alone(ruling, config.task, rows)
        section = Section(title="Decision", text=[in_words(ruling), *ruling.reasons])
        page = render_comparison(f"Retraining {ruling.name}", {"decision": section})
        write_atomically(folder / "report.html", page)
        write_atomically(folder / SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        return cls(ruling, summary, folder)

    def enforce(self, config: Config) -> None:
        if config.retrain.fail_if_kept and self.ruling.decision == "kept":
            raise GateError(" ".join([in_words(self.ruling), *self.ruling.reasons]))


def in_words(ruling: Ruling) -> str:
    if ruling.champion is None:
        return f"{ruling.name!r} has no champion yet."
    if ruling.champion == ruling.previous:
        return f"Version {ruling.champion} stays the champion of {ruling.name!r}."
    instead = "" if ruling.previous is None else f", in place of version {ruling.previous}"
    return f"Version {ruling.champion} is now the champion of {ruling.name!r}{instead}."
