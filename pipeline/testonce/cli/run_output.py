"""Print a run's metrics, findings and files."""

from collections.abc import Sequence

from testonce.cli.terminal import print_line, print_table
from testonce.core.estimate import Estimate
from testonce.core.format import format_estimate, format_interval, format_number
from testonce.core.record import Evaluation, Record
from testonce.core.section import Highlight
from testonce.recording.folder import SPLITS
from testonce.recording.recorder import RunRecorder
from testonce.report import outline, verdict, wording
from testonce.report.findings import find_leading_finding, rank_findings
from testonce.report.ranking import format_store_argument

_USUAL_METRICS = (
    "roc_auc",
    "average_precision",
    "accuracy",
    "f1",
    "f1_macro",
    "precision",
    "recall",
    "brier",
    "in_scope_accuracy",
    "out_of_scope_recall",
    "unparsable_rate",
)
_MAX_FINDINGS = 6


def show_run(recorder: RunRecorder, stated_uri: str | None) -> None:
    """Print a run's metrics and findings, its files, and the next command.

    `stated_uri` is the `tracking.uri` that the user gave, which printed commands must repeat.
    """
    record = outline.as_deployed(recorder.record)
    print_line()
    if record.partition is not None:
        _show_metrics(record, record.partition)
        _show_scope(record, record.evidence[record.partition])
    for claim in verdict.describe_comparisons(record):
        print_line(claim.headline, "result")
    for gate in record.gates:
        if gate.passed:  # a failed one is among the findings
            print_line(gate.message, "passed")
    findings = rank_findings(record)
    first = findings[:1] if find_leading_finding(record) else []
    _show_findings(first)
    for name, check in record.checks.items():
        if check.status in ("warning", "error"):
            print_line(f"{name}: {check.message} {check.remedy or ''}", "warning", "bold yellow")
        elif check.status == "note" and check.columns:
            print_line(f"{name}: {check.message} {check.remedy or ''}", "note")
    _show_findings(findings[len(first) : _MAX_FINDINGS])
    if len(findings) > _MAX_FINDINGS:
        print_line(f"The report has {len(findings) - _MAX_FINDINGS} more findings.", "note")
    store = format_store_argument(stated_uri)
    print_line()
    print_line(str(recorder.folder / "report.html"), "report")
    print_line(f"run {record.run_id}; browse with: testonce ui{store}", "mlflow")
    if record.stage == "split":
        print_line(str(recorder.folder / SPLITS), "splits")
    for claim in verdict.describe_test_forecast(record):
        print_line(" ".join(claim.details), "forecast")
    if command := verdict.suggest_next_command(record):
        print_line(f"When this is the system to keep, test it once: {command}{store}", "next")


def _show_scope(record: Record, evidence: Evaluation) -> None:
    """Print for which rows and which model the scores hold, and what selection added."""
    if sentences := wording.describe_population(record):
        print_line(" ".join(sentences), "scope")
    if (primary := record.primary) is None:
        return
    if text := wording.describe_first_seed(record, evidence.metrics[primary]):
        print_line(text, "model")
    if text := wording.describe_corrected_score(record, primary):
        print_line(text, "result")


def _show_findings(findings: Sequence[Highlight]) -> None:
    for finding in findings:
        print_line(
            finding.text, finding.level, "bold yellow" if finding.level == "warning" else "bold"
        )


def _show_metrics(record: Record, partition: str) -> None:
    evidence: Evaluation = record.evidence[partition]
    usual = [name for name in _USUAL_METRICS if name in evidence.metrics] or [
        name for name in evidence.metrics if not name.endswith(("_precision", "_recall"))
    ]
    with_mean = any(
        wording.shows_deployed(record, e) and e.sd is not None for e in evidence.metrics.values()
    )
    rows = [
        [
            name,
            format_number(e.value),
            format_interval(e.ci) if e.ci else "",
            *[format_number(wording.mean_over_seeds(e))] * with_mean,
            format_sd(e),
        ]
        for name in dict.fromkeys([record.primary or usual[0], *usual])
        if (e := evidence.metrics[name]).value is not None or name == record.primary
    ]
    title = f"{partition.capitalize()}: {evidence.n:,} rows"
    if partition == "validation":
        title += ", used for selection"
    systems = wording.list_scored_systems(record)
    if several := len(systems) > 1:
        title = f"{title}, {systems[0]}"
    columns = ["deployed", "95% interval", "mean"] if with_mean else ["value", "95% interval"]
    print_table_with_sd(title, ["metric", *columns], rows)
    lead = evidence.metrics.get(record.primary or "")
    if lead and lead.value is None and str(lead.reason) not in " ".join(evidence.warnings):
        print_line(f"{record.primary} is undefined: {lead.reason}.", "note")
    if several and (primary := record.primary):
        scores = [[name, format_estimate(evidence.systems[name][primary])] for name in systems]
        print_table("Each system", ["system", f"{primary} (95% interval)"], scores)


def print_table_with_sd(title: str, columns: list[str], rows: list[list[str]]) -> None:
    """Print rows that end in the sd over seeds, without that column if it is empty."""
    if any(row[-1] for row in rows):
        print_table(title, [*columns, "sd over seeds"], rows)
    else:
        print_table(title, columns, [row[:-1] for row in rows])


def format_sd(estimate: Estimate) -> str:
    """Format the sd over seeds, which is empty for a single seed."""
    return "" if estimate.sd is None else f"{estimate.sd:.2g}"
