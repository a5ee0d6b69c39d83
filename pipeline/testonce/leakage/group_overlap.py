"""Groups that have rows in more than one partition."""

import numpy as np

from testonce.core.finding import Finding
from testonce.leakage.overlap import count_rows, seen_before
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import NOTHING_HELD_OUT, allow, not_applicable, passed


def group_overlap(subject: Subject) -> Finding:
    outline, column = subject.outline, subject.roles.group
    if outline.groups is None or column is None:
        return not_applicable("No data.group is declared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    overlap = {name: seen_before(outline, outline.groups, name) for name in outline.held_out}
    if not (counts := count_rows(outline, overlap)):
        return passed(f"Each group of {column!r} is in one partition.")
    shared = len(np.unique(outline.groups[np.any(list(overlap.values()), axis=0)]))
    evidence = (
        f"{counts} belong to a group of {column!r} that is in an earlier partition too "
        f"({shared:,} of {len(np.unique(outline.groups)):,} groups)."
    )
    if subject.keeps_returning:
        return passed(f"{evidence} Returning groups are kept on purpose.")
    redraw = "Split the files by group" if subject.kind == "given" else "Use split=auto"
    return Finding(
        status="failed",
        message=evidence,
        columns=[column],
        remedy=f"{redraw}, so that each group stays whole. If the model will only meet groups "
        f"that it was trained on: {allow(['group_overlap'])}.",
    )
