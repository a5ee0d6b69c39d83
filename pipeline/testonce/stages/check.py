"""Check the split, and later the fitted model, for leakage."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from importlib import import_module

from testonce.core.errors import LeakageError
from testonce.core.finding import Finding
from testonce.core.types import Ints
from testonce.data.rows import Rows
from testonce.leakage.checks import apply_allow, run_checks
from testonce.leakage.fitted_model import batch_dependence, fitted_elsewhere
from testonce.leakage.overlap import find_overlapping_rows
from testonce.recording.values import CheckedSplit, RunRequest
from testonce.stages.split import SplitData
from testonce.tasks.adapter import ModelAdapter
from testonce.utils.processes import start_in_worker


def check_split(request: RunRequest, split: SplitData) -> CheckedSplit:
    """Run the leakage checks that need no fitted model."""
    traits, settings = split.task.traits, request.config.leakage
    run = partial(run_checks, split.check_input, settings, traits.skipped_checks, traits.checks)
    finish = None if settings.checks else start_in_worker(run)  # the user's may have side effects
    if finish and request.config.stop_after != "split":
        import_module("testonce.metrics.kernels")  # every run needs it, and this process is idle
    findings = (finish or run)()
    request.progress.stage("check", count_statuses(findings))
    return CheckedSplit(findings, split.assignment, split.seal_facts(), split.warnings)


def require_no_leakage(checked: CheckedSplit) -> None:
    """Raise a `LeakageError` that names each failed check and its remedy, if there is one."""
    if failed := {name: f for name, f in checked.findings.items() if f.status == "failed"}:
        raise LeakageError(
            " ".join(f"{name}: {f.message} {f.remedy or ''}".strip() for name, f in failed.items())
        )


def check_model(
    split: SplitData, adapter: ModelAdapter, rows: Rows, *, is_prefit: bool
) -> dict[str, Finding]:
    """Run the leakage checks that need the model to deploy, on its validation `rows`.

    A model that `is_prefit` was fitted elsewhere, and so may have seen these rows.
    """
    if reason := split.task.traits.skipped_checks.get("batch_dependence"):
        return {"batch_dependence": Finding(status="not_applicable", message=reason)}
    if adapter.is_costly:
        reason = "Each prompt is made from one row, and replies come from the cache."
        return {"batch_dependence": Finding(status="not_applicable", message=reason)}
    findings = {"batch_dependence": batch_dependence(adapter.respond_with_numbers, rows.features)}
    if is_prefit:
        findings["fitted_elsewhere"] = fitted_elsewhere(split.check_input)
    return {name: apply_allow(name, each, split.config.leakage) for name, each in findings.items()}


def find_overlap(split: SplitData, partition: str) -> Ints | None:
    """Return the rows of `partition` that have a duplicate in an earlier one.

    Only a predefined split can have such rows, so any other gives None.
    """
    return find_overlapping_rows(split.check_input, partition) if split.kind == "given" else None


def count_statuses(findings: Mapping[str, Finding]) -> str:
    """Return a tally for the terminal, such as `9 passed, 1 warning`."""
    counts = Counter(finding.status for finding in findings.values())
    return ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in counts.most_common())
