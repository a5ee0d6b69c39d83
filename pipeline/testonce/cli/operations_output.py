"""Print the results of sweeps, comparisons, retraining, monitoring and `status`."""

from collections.abc import Sequence
from pathlib import Path

from testonce.cli.run_output import format_sd, print_table_with_sd, show_run
from testonce.cli.terminal import print_line, print_table
from testonce.core.estimate import Estimate
from testonce.core.format import format_estimate
from testonce.core.section import Cell
from testonce.operations.compare import ComparisonResult
from testonce.operations.monitor import sections
from testonce.operations.monitor.run import MonitoringResult
from testonce.operations.retrain.history import HistoryResult
from testonce.operations.retrain.outcome import RetrainingResult, describe_decision
from testonce.operations.scorecard import ScorecardResult
from testonce.operations.status import ChampionStatus, DatasetStatus
from testonce.operations.sweep import leaderboard
from testonce.operations.sweep.run import SweepResult
from testonce.report.ranking import format_store_argument
from testonce.report.scorecard import list_score_tables
from testonce.report.tables import format_cell

_MAX_PERIODS = 24
_MAX_ALERTS = 6
_MAX_SENTENCES = 3


def show_sweep(result: SweepResult, stated_uri: str | None) -> None:
    """Print the leaderboards, then raise what ended the sweep, if anything did."""
    record, store = result.record, format_store_argument(stated_uri)
    folder = Path(record.folder)
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    for board in record.boards:
        print_line()
        for shown in leaderboard.build_tables(board):
            rows = [[_format_cell(cell) for cell in row] for row in shown.rows]
            print_table(f"{board.dataset}: {shown.title.lower()}", shown.columns, rows)
        print_line(leaderboard.describe_winner(board), "result")
        for failure in leaderboard.describe_failures(board):
            print_line(failure, "warning", "bold yellow")
        if board.winner is not None:
            print_line(str(folder / str(board.winner.number) / "report.html"), "winner")
    print_line()
    print_line(str(folder / "report.html"), "report")
    print_line(f"sweep {record.run_id}; browse with: testonce ui{store}", "mlflow")
    if result.error is not None:
        raise result.error
    if any(b.winner and b.has_test_set and b.winner.test is None for b in record.boards):
        print_line(f"To test the winner once: testonce test {record.run_id}{store}", "next")
    elif not any(entry.test for entry in record.entries):
        print_line("No test set was opened.", "next")


def show_comparison(compared: ComparisonResult) -> None:
    """Print each run's primary metric, and the verdicts of the paired tests."""
    primary, evidence = compared.summary["primary"], compared.evaluation
    print_table_with_sd(
        f"On {evidence.n:,} {compared.summary['partition']} rows",
        ["run", f"{primary} (95% interval)"],
        [
            [
                name,
                format_estimate(evidence.systems[run][primary]),
                format_sd(evidence.systems[run][primary]),
            ]
            for run, name in compared.names.items()
        ],
    )
    for sentence in compared.verdicts:
        print_line(sentence, "result")
    for sentence in compared.warnings:
        print_line(sentence, "warning", "bold yellow")
    print_line(str(compared.folder / "report.html"), "report")


def show_scorecard(scorecard: ScorecardResult) -> None:
    """Print the scores and the text of each section of a scorecard."""
    for section in scorecard.sections.values():
        for table in list_score_tables(section):
            rows = [[format_cell(cell) for cell in row] for row in table.rows]
            print_table(section.title, table.columns, rows)
        for paragraph in section.text:
            print_line(paragraph)
        print_line()
    print_line(str(scorecard.folder / "report.html"), "report")


def show_retraining(outcome: RetrainingResult, stated_uri: str | None) -> None:
    """Print the challenger's run, if there was one, and the decision with its reasons."""
    if outcome.recorder is not None and outcome.promotion.decision != "nothing_new":
        show_run(outcome.recorder, stated_uri)
    print_line()
    print_line(f"{outcome.promotion.decision}: {describe_decision(outcome.promotion)}", "decision")
    for reason in outcome.promotion.reasons:
        print_line(reason, "because")


def show_monitoring(result: MonitoringResult) -> None:
    """Print the latest periods, first in a sentence each, then the alerts and the verdict."""
    findings = result.findings
    for period in result.summary["periods"][::-1][:_MAX_SENTENCES]:
        print_line(f"{period['name']}: {period['sentence']}", "period")
    print_line(sections.describe_rows(findings), "rows")
    if findings.periods:
        table = sections.tabulate_periods(findings)
        rows = [[format_cell(cell) for cell in row] for row in table.rows[-_MAX_PERIODS:]]
        print_line()
        print_table(table.title, table.columns, rows)
    for warning in findings.warnings:
        print_line(warning, "note", "bold yellow")
    for line in sections.describe_alerts(findings, _MAX_ALERTS):
        print_line(line, "alert", "bold red")
    news = sections.describe_news(findings)
    print_line(" ".join(filter(None, [sections.describe_result(findings), news])), "result")
    print_line(str(result.folder / "report.html"), "report")


def show_history(history: HistoryResult) -> None:
    """Print what a registered model's history comes to, and the place of its page."""
    for key, label in (("decisions", "history"), ("alerts", "alerts")):
        print_line(" ".join(history.sections[key].text), label)
    print_line(str(history.folder / "report.html"), "report")


def show_status(datasets: Sequence[DatasetStatus], champions: Sequence[ChampionStatus]) -> None:
    """Print each dataset with its looks, and each champion."""
    if not datasets:
        print_line("The ledger of this store knows no dataset yet.")
    for dataset in datasets:
        latest, count = dataset.latest, len(dataset.looks)
        looks = "test set sealed" if not count else f"{count} look{'s' * (count > 1)}"
        name = latest.name or latest.source
        print_line(
            f"{name} ({latest.dataset}): target {latest.target}, {latest.rows:,} rows, {looks}",
            "dataset",
        )
        for look in dataset.looks:
            reason = f", reason: {look.reason}" if look.reason else ""
            print_line(f"{look.when} by {look.who}, run {look.run_id}{reason}", "  look", style="")
    for champion in champions:
        run = f", run {champion.run_id}" if champion.run_id else ""
        print_line(f"{champion.name}: version {champion.version}{run}", "champion")


def _format_cell(cell: Cell) -> str:
    return format_estimate(cell) if isinstance(cell, Estimate) else str(cell)
