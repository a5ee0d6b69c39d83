"""Build a scorecard of logged runs, whatever their tasks and datasets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from testonce.config.compose import compose
from testonce.config.parse import Layer
from testonce.core.errors import InputError
from testonce.core.section import Section
from testonce.operations.logged import find_runs, write_result
from testonce.recording.stored_config import CONFIG, from_yaml
from testonce.report.html import render_comparison
from testonce.report.scorecard import ScorecardEntry, build_scorecard_sections
from testonce.report.summary import FORMAT
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

_SCORECARD_KEY = "scorecard"
_ALLOWED_KEYS = ("out", "tracking")


@dataclass(frozen=True)
class ScorecardResult:
    """A scorecard's sections and summary, and the folder of its report."""

    folder: Path
    summary: dict[str, Any]
    sections: dict[str, Section]


def split_scorecard_flag(changes: Layer) -> tuple[bool, Layer]:
    """Return whether `compare` is asked for a scorecard, and its other settings."""
    wanted = changes.get(_SCORECARD_KEY, False)
    if not isinstance(wanted, bool):
        raise InputError(f"{_SCORECARD_KEY} is true or false (got {wanted!r}).")
    return wanted, {key: value for key, value in changes.items() if key != _SCORECARD_KEY}


def make_scorecard(run_ids: Sequence[str], changes: Layer) -> ScorecardResult:
    """Write the scorecard of these runs, from their records alone."""
    current = compose([changes])
    if other := [key for key in changes if key not in _ALLOWED_KEYS]:
        raise InputError(
            f"A scorecard shows what the runs recorded, so it has no use for {other[0]}. It takes "
            f"{' and '.join(_ALLOWED_KEYS)}."
        )
    if not run_ids:
        raise InputError("Name the runs: testonce compare RUN_ID RUN_ID scorecard=true.")
    store = Store.open(current.tracking, create=False)
    runs = find_runs(store, run_ids)
    entries = disambiguate_models([_build_entry(run) for run in runs])
    summary = {"format": FORMAT, "run_id": None, "scorecard": [e.summarise() for e in entries]}
    sections = build_scorecard_sections(entries)
    report = render_comparison("Scorecard", sections)
    folder = write_result(current.out, "scorecard", summary, report, runs)
    return ScorecardResult(folder, summary, sections)


def disambiguate_models(entries: Sequence[ScorecardEntry]) -> list[ScorecardEntry]:
    """Add the run id to each model's name that occurs twice on one scenario, so none is lost."""
    counts = Counter((entry.model, entry.scenario) for entry in entries)
    return [
        entry
        if counts[entry.model, entry.scenario] == 1
        else replace(entry, model=f"{entry.model} ({entry.record.run_id[:8]})")
        for entry in entries
    ]


def _build_entry(run: Run) -> ScorecardEntry:
    """Name a run's model and scenario."""
    record = run.record()
    if record.partition is None:
        raise InputError(f"Run {run.id} stopped before it measured anything.")
    config = from_yaml(run.read(CONFIG))
    if record.command == "score":
        model = next(iter(record.evidence[record.partition].systems), record.name)
    else:
        assert record.system is not None
        model = config.model.name or record.system.model.split(",")[0]
    return ScorecardEntry(model, f"{config.data.name or record.data.source}, {record.task}", record)
