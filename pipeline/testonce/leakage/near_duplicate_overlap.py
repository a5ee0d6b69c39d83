"""Held-out texts that are nearly the same as texts of an earlier partition."""

from testonce.core.finding import Finding
from testonce.leakage.overlap import count_rows, judge_copies, near_copies
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import NOTHING_HELD_OUT, not_applicable, passed


def near_duplicate_overlap(subject: Subject) -> Finding:
    outline = subject.outline
    if outline.near_pairs is None:
        return not_applicable("No texts were compared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    overlap = {partition: near_copies(outline, partition) for partition in outline.held_out}
    if not (counts := count_rows(outline, overlap)):
        return passed("Identical rows aside, no text nearly repeats one of an earlier partition.")
    evidence = f"{counts} have nearly the same text as a row of an earlier partition."
    return judge_copies(subject, "near_duplicate_overlap", overlap, evidence)
