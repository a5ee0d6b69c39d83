"""Check for rows, groups and times that partitions share, and for duplicates with other labels."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from testonce.core.finding import Finding
from testonce.core.types import Bools, Floats, Hashes, Ints
from testonce.data.hashing import hash_cells, is_among, measure_repeated_share, mix
from testonce.data.rows import Rows
from testonce.leakage.base import (
    NO_FEATURES,
    NOTHING_HELD_OUT,
    CheckInput,
    SplitOutline,
    format_allow,
    not_applicable,
    order_by_hash,
    passed,
)
from testonce.splitting.base import PARTITIONS, TEST, TRAIN

_MAX_WARNED_ROWS = 2
_MAX_WARNED_SHARE = 0.05
_MAX_NOTED_SHARE = 0.01

_MAX_BLOCK_AGREEMENT = 0.1
"""A set of columns is fine-grained if two random rows agree on it at most this often."""
_MAX_SHUFFLES = 4
_DEPENDENCE_FACTOR = 2.0
"""A shuffle also breaks real ties between columns, so it undercounts by up to this factor."""

_MAX_NOTED_CONFLICT_SHARE = 0.001


def duplicate_overlap(subject: CheckInput) -> Finding:
    """Check for held-out rows that are identical to a row of an earlier partition."""
    outline = subject.outline
    if not subject.roles.content:
        return not_applicable("There are no feature columns on which to compare rows.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    overlap = {
        partition: _mask_exact_duplicates(outline, partition) for partition in outline.held_out
    }
    if not (counts := _format_counts(outline, overlap)):
        return passed("No row is identical to a row of an earlier partition.")

    def chance_rate(partition: str) -> float:
        earlier = np.flatnonzero((subject.partition == TRAIN) | (partition == TEST))
        return estimate_chance_duplicates(subject.development.take(earlier))

    caveat = "" if subject.roles.time is None else ", apart from the time"
    evidence = f"{counts} are identical to a row of an earlier partition{caveat}."
    return _grade_duplicates(subject, "duplicate_overlap", overlap, evidence, chance_rate)


def near_duplicate_overlap(subject: CheckInput) -> Finding:
    """Check for held-out texts that are nearly the same as a text of an earlier partition."""
    outline = subject.outline
    if outline.near_pairs is None:
        return not_applicable("No texts were compared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    overlap = {
        partition: _mask_near_duplicates(outline, partition) for partition in outline.held_out
    }
    if not (counts := _format_counts(outline, overlap)):
        return passed("Identical rows aside, no text nearly repeats one of an earlier partition.")
    evidence = f"{counts} have nearly the same text as a row of an earlier partition."
    return _grade_duplicates(subject, "near_duplicate_overlap", overlap, evidence)


def group_overlap(subject: CheckInput) -> Finding:
    """Check for groups that have rows in more than one partition."""
    outline, column = subject.outline, subject.roles.group
    if outline.groups is None or column is None:
        return not_applicable("No data.group is declared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    overlap = {name: _mask_seen_before(outline, outline.groups, name) for name in outline.held_out}
    if not (counts := _format_counts(outline, overlap)):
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
        f"that it was trained on: {format_allow(['group_overlap'])}.",
    )


def time_order(subject: CheckInput, partitions: Collection[str] = PARTITIONS) -> Finding:
    """Check that the held-out `partitions` are later than all rows of the earlier ones."""
    outline, column = subject.outline, subject.roles.time
    if (times := outline.times) is None:
        return not_applicable("No data.time is declared.")
    if not outline.held_out:
        return NOTHING_HELD_OUT
    if not (held_out := [name for name in outline.held_out if name in partitions]):
        return not_applicable(f"There are no {' or '.join(partitions)} rows.")
    time_name = "the file's row order" if column is None else repr(column)
    early = {
        name: outline.within(name) & (times <= times[outline.before(name)].max())
        for name in held_out
    }
    if not (counts := _format_counts(outline, early)):
        which = "each partition" if held_out == outline.held_out else f"the {held_out[0]} set"
        return passed(f"By {time_name}, {which} is later than the ones before it.")
    redraw = "Split the files at a point in time" if subject.kind == "given" else "Use split=auto"
    return Finding(
        status="failed",
        message=f"By {time_name}, {counts} are no later than the last row of an earlier partition.",
        columns=[] if column is None else [column],
        remedy=f"{redraw}, so that the model cannot learn from the future. If time does not "
        f"matter here: {format_allow(['time_order'])}.",
    )


def conflicting_labels(subject: CheckInput) -> Finding:
    """Check for identical development rows that have different labels."""
    rows = subject.development
    if not len(rows) or not rows.roles.content:
        return NO_FEATURES
    repeated = pd.Index(rows.content).duplicated(keep=False)
    labels = rows.frame[rows.roles.target][repeated].groupby(rows.content[repeated])
    conflicts = rows.content[repeated][labels.transform("nunique").to_numpy() > 1]
    if not len(conflicts):
        return passed("Identical development rows have the same label.")
    evidence = (
        f"{len(conflicts):,} of {len(rows):,} development rows "
        "are identical to a row with another label"
    )
    if estimate_chance_duplicates(rows) >= measure_repeated_share(rows.content):
        return passed(f"{evidence}. Chance explains the repeats, as the columns take few values.")
    example = rows.positions[rows.content == conflicts.min()]
    differing = rows.frame.loc[example, rows.roles.target].drop_duplicates().index
    return Finding(
        status="warning" if len(conflicts) > _MAX_NOTED_CONFLICT_SHARE * len(rows) else "note",
        message=f"{evidence}, such as rows {differing[0]} and {differing[1]}, counting from 0.",
        remedy="Correct the labels, or add the column that tells these rows apart. If labels "
        f"are that noisy in use too: {format_allow(['conflicting_labels'])}.",
    )


def find_overlapping_rows(subject: CheckInput, partition: str) -> Ints:
    """Return the rows of `partition` with an exact or near duplicate in an earlier partition.

    They are given as positions among all data rows read.
    """
    outline = subject.outline
    if not subject.roles.content:
        return outline.positions[:0]
    duplicates = _mask_exact_duplicates(outline, partition) | _mask_near_duplicates(
        outline, partition
    )
    return np.sort(outline.positions[duplicates])


def estimate_chance_duplicates(rows: Rows) -> float:
    """Estimate the share of rows that repeat by coincidence, as the columns take few values.

    Coincidences survive when a fine-grained column is shuffled among the rows, since other rows
    then coincide instead. Copies do not.
    """
    observed = measure_repeated_share(rows.content)
    if rows.roles.texts or observed == 0:
        return 0.0
    order = order_by_hash(rows.content)
    columns = [
        mix(hash_cells(rows.frame[name])[order], place)
        for place, name in enumerate(rows.roles.content)
    ]
    whole = np.sum(columns, axis=0, dtype=np.uint64)
    shuffle = np.random.default_rng(0).permutation(len(rows))
    shuffled = (
        measure_repeated_share(whole - block + block[shuffle])
        for block in islice(_iter_fine_blocks(columns), _MAX_SHUFFLES)
    )
    return min(observed, _DEPENDENCE_FACTOR * max(shuffled, default=1.0))


def _grade_duplicates(
    subject: CheckInput,
    check: str,
    overlap: dict[str, Bools],
    evidence: str,
    chance_rate: Callable[[str], float] = lambda partition: 0.0,
) -> Finding:
    """Fail if many rows are duplicates for no good reason, and otherwise warn.

    A few duplicates across a cut in time are only noted. `chance_rate` gives the share of a
    partition's rows that may repeat by coincidence.
    """

    def are_many(partition: str, expected: float = 0.0, share: float = _MAX_WARNED_SHARE) -> bool:
        size = subject.outline.within(partition).sum()
        noise = 3 * np.sqrt(size * expected * (1 - expected))
        excess = overlap[partition].sum() - size * expected - noise
        return bool(excess > max(_MAX_WARNED_ROWS, share * size))

    if subject.by_time and not any(are_many(p, chance_rate(p), _MAX_NOTED_SHARE) for p in overlap):
        return Finding(status="note", message=f"{evidence} Later rows repeat as often in use.")
    affected = [partition for partition in overlap if are_many(partition)]
    if subject.by_time:
        exemption = "Time order outranks keeping duplicates together."
    elif subject.duplicates_apart is not None and not (
        subject.kind == "given" and TEST in affected
    ):
        exemption = f"They could not be kept together: {subject.duplicates_apart.rstrip('.')}."
    elif not affected:
        exemption = "So few can move the score only a little."
    elif not any(are_many(partition, chance_rate(partition)) for partition in affected):
        exemption = "Chance explains that many, as the columns take few values."
    else:
        return Finding(
            status="failed",
            message=f"{evidence} The score would reward remembering them.",
            remedy="Remove the copies, or let testonce draw the split from one file, without "
            "data.partition or data.test_path. If repeats are as common in use: "
            f"{format_allow([check])}.",
        )
    return Finding(
        status="warning",
        message=f"{evidence} {exemption}",
        remedy="Compare the score with and without these rows, or accept them: "
        f"{format_allow([check])}.",
    )


def _mask_seen_before(outline: SplitOutline, keys: Hashes, partition: str) -> Bools:
    """Mark the rows of `partition` whose key also occurs in an earlier one."""
    return outline.within(partition) & is_among(keys, keys[outline.before(partition)])


def _mask_exact_duplicates(outline: SplitOutline, partition: str) -> Bools:
    return _mask_seen_before(outline, outline.content, partition)


def _mask_near_duplicates(outline: SplitOutline, partition: str) -> Bools:
    """Mark the rows of `partition` with a near duplicate in an earlier one, but no exact one."""
    if outline.near_pairs is None:
        return np.zeros(len(outline.content), dtype=np.bool_)
    # By content, since one pair may stand for all the copies of its two rows.
    pairs = outline.content[np.concatenate([outline.near_pairs, outline.near_pairs[:, ::-1]])]
    linked = pairs[is_among(pairs[:, 0], outline.content[outline.before(partition)]), 1]
    near = outline.within(partition) & is_among(outline.content, linked)
    return near & ~_mask_exact_duplicates(outline, partition)


def _format_counts(outline: SplitOutline, overlap: dict[str, Bools]) -> str:
    """Format counts such as "3 of 150 test rows (2.0%)", for each partition that has any."""
    sizes = {name: outline.within(name).sum() for name in overlap}
    return " and ".join(
        f"{rows.sum():,} of {sizes[name]:,} {name} rows ({rows.sum() / sizes[name]:.1%})"
        for name, rows in overlap.items()
        if rows.any()
    )


def _iter_fine_blocks(columns: list[Hashes]) -> Iterator[Hashes]:
    """Yield disjoint, fine-grained sets of columns, finest first, each hashed as one."""
    block = np.zeros_like(columns[0])
    for column in sorted(columns, key=_collision_probability):
        block = block + column
        if _collision_probability(block) <= _MAX_BLOCK_AGREEMENT:
            yield block
            block = np.zeros_like(block)


def _collision_probability(column: Hashes) -> float:
    shares: Floats = np.bincount(pd.factorize(column)[0]) / len(column)
    return float(shares @ shares)
