"""Held-out rows that are not later than all rows of the earlier partitions."""

from testonce.core.finding import Finding
from testonce.leakage.overlap import count_rows
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import NOTHING_HELD_OUT, allow, not_applicable, passed


def time_order(subject: Subject) -> Finding:
    outline, column = subject.outline, subject.roles.time
    if (times := outline.times) is None:
        return not_applicable("No data.time is declared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    clock = "the file's row order" if column is None else repr(column)
    early = {
        name: outline.within(name) & (times <= times[outline.before(name)].max())
        for name in outline.held_out
    }
    if not (counts := count_rows(outline, early)):
        return passed(f"By {clock}, each partition is later than the ones before it.")
    redraw = "Split the files at a point in time" if subject.kind == "given" else "Use split=auto"
    return Finding(
        status="failed",
        message=f"By {clock}, {counts} are no later than the last row of an earlier partition.",
        columns=[] if column is None else [column],
        remedy=f"{redraw}, so that the model cannot learn from the future. If time does not "
        f"matter here: {allow(['time_order'])}.",
    )
