"""What the terminal shows as a sweep ends."""

from pathlib import Path

from testonce.cli.results import store_argument
from testonce.cli.terminal import say, table
from testonce.core.estimate import Estimate
from testonce.core.section import Cell
from testonce.operations.sweeping import leaderboard
from testonce.operations.sweeping.sweep import Swept
from testonce.report.numbers import estimate_text


def show_sweep(swept: Swept, stated_uri: str | None) -> None:
    """Print the leaderboards, then raise what ended the sweep, if anything did."""
    record, store = swept.record, store_argument(stated_uri)
    folder = Path(record.folder)
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    for board in record.boards:
        say()
        for shown in leaderboard.tables(board):
            rows = [[_text(cell) for cell in row] for row in shown.rows]
            table(f"{board.dataset}: {shown.title.lower()}", shown.columns, rows)
        say(leaderboard.conclusion(board), "result")
        for failure in leaderboard.failures(board):
            say(failure, "warning", "bold yellow")
        if board.winner is not None:
            say(str(folder / str(board.winner.number) / "report.html"), "winner")
    say()
    say(str(folder / "report.html"), "report")
    say(f"sweep {record.run_id}; browse with: testonce ui{store}", "mlflow")
    if swept.error is not None:
        raise swept.error
    if any(b.winner and b.has_test_set and b.winner.test is None for b in record.boards):
        say(f"To test the winner once: testonce test {record.run_id}{store}", "next")
    elif not any(entry.test for entry in record.entries):
        say("No test set was opened.", "next")


def _text(cell: Cell) -> str:
    return estimate_text(cell) if isinstance(cell, Estimate) else str(cell)
