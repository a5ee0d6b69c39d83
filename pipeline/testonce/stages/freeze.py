"""Freeze a candidate: save its systems, and what monitoring needs, before any look."""

from dataclasses import replace
from pathlib import Path

from testonce.recording.drift_reference import store_reference
from testonce.recording.pending import PendingUpload
from testonce.recording.persistence import start_saving_systems
from testonce.recording.values import Candidate, CheckedSplit, FrozenCandidate, RunRequest
from testonce.stages.check import count_statuses
from testonce.stages.evaluate import has_slow_model
from testonce.stages.split import SplitData
from testonce.tasks.protocols import get_adapt


def freeze_candidate(
    request: RunRequest,
    split: SplitData,
    candidate: Candidate,
    checked: CheckedSplit,
    pending: PendingUpload,
    *,
    with_names: bool,
) -> FrozenCandidate:
    """Save the candidate's systems in `pending`, where the recorder finishes and uploads them.

    Unless `with_names`, nothing that is saved beside the systems holds a category or a word of the
    data. External predictions with nothing fitted to them have no system to save.
    """
    facts, progress = candidate.facts, request.progress
    findings = checked.findings | candidate.checks
    if candidate.checks:
        progress.stage("check", f"with those of the fitted model: {count_statuses(findings)}")
    progress.stage("freeze", f"system {facts.fingerprint}")
    if facts.decision is not None:
        progress.note(f"decision: {facts.decision}")
    pending.artifacts.mkdir(parents=True)
    frozen = FrozenCandidate(facts, findings, candidate.sections, candidate.warnings)
    if not candidate.systems:
        return frozen
    finish_systems = start_saving_systems(
        pending,
        candidate.systems,
        candidate.reference_rows,
        split.development,
        split.table.columns,
        get_adapt(type(split.task)),
        deterministic=facts.deterministic,
        with_names=with_names,
        in_worker=not has_slow_model(split.task),
    )

    def finish() -> list[str]:
        return [*finish_systems(), *_save_drift_reference(split, pending.artifacts, with_names)]

    return replace(frozen, finish_saving=finish)


def _save_drift_reference(split: SplitData, folder: Path, with_names: bool) -> list[str]:
    """Save the summaries that monitoring compares new rows with. Return a warning on failure."""
    rows = split.development
    try:
        store_reference(folder, rows, split.task.sampling(rows).weights, with_names=with_names)
    except Exception as error:  # a fitted model is worth more than its reference
        return [
            f"testonce monitor will not work on this model, since its reference could not be "
            f"stored: {type(error).__name__}: {error}"
        ]
    return []
