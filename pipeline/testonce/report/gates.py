"""Render the verdict of a run's gates as short Markdown, for a comment on a pull request."""

from collections.abc import Sequence

from testonce.core.format import format_count
from testonce.core.record import Gate, Record
from testonce.core.section import Cell, ResultTable
from testonce.report.markdown import escape, render_table


def tabulate_gates(gates: Sequence[Gate], note: str | None = None) -> ResultTable:
    """Tabulate each gate's result with its reason."""
    rows: list[list[Cell]] = [
        [gate.name, "passed" if gate.passed else "failed", gate.message] for gate in gates
    ]
    columns = ["Gate", "Result", "Why"]
    return ResultTable(name="gates", title="Gates", columns=columns, rows=rows, note=note)


def render_verdict(record: Record) -> str:
    """Render the verdict, each gate with its reason, and whether a test set was opened."""
    failed, total = sum(not gate.passed for gate in record.gates), len(record.gates)
    verdict = f"{failed} of {format_count(total, 'gate')} failed" if failed else "all gates passed"
    look = "It was measured on test rows." if record.stage == "test" else "It spent no look."
    parts = [
        f"### testonce: {verdict}",
        render_table(tabulate_gates(record.gates)),
        f"Run `{record.run_id}`, {escape(record.name)}. {look}",
    ]
    return "\n\n".join(parts) + "\n"
