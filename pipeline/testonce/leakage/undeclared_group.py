"""A column that looks like a group, where none is declared."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from testonce.core.arrays import Array, Floats, Ints
from testonce.core.errors import listing
from testonce.leakage.column_names import names_a_key
from testonce.leakage.sample import is_whole
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import (
    NO_FEATURES,
    Outcome,
    Suspicion,
    allow,
    not_applicable,
    passed,
    setting,
)
from testonce.splitting.split import TRAIN, VALIDATION

FEWEST_GROUPS = 10
LARGEST_GROUP = 0.2
REPEATED_ROWS = 0.1
MOST_COLUMNS = 200
# The share of the label's variance that lies between groups, with and without other signs.
SOME_SHARED_LABEL, MUCH_SHARED_LABEL = 0.1, 0.3
MANY_GROUPS = 20


@dataclass(frozen=True)
class _Candidate:
    name: str
    groups: int
    is_named: bool
    constants: list[str]
    """The coarser columns that never change within a group."""
    shared_label: float

    @property
    def is_likely(self) -> bool:
        return (
            self.is_named
            or (len(self.constants) > 1 and self.shared_label >= SOME_SHARED_LABEL)
            or (self.groups >= MANY_GROUPS and self.shared_label >= MUCH_SHARED_LABEL)
        )


def undeclared_group(subject: Subject) -> Outcome:
    roles = subject.roles
    if roles.group is not None:
        return not_applicable(f"{roles.group!r} is declared as the group.")
    if not len(subject.development) or not roles.content:
        return NO_FEATURES
    return [
        Suspicion("warning", [name], evidence, _remedy)
        for name, evidence in likely_groups(subject).items()
    ] or passed("No column looks like a group that spans partitions.")


def likely_groups(subject: Subject) -> dict[str, str]:
    """The evidence for each column that looks like a group, likeliest first."""
    likely = sorted(
        (candidate for candidate in _candidates(subject) if candidate.is_likely),
        key=lambda candidate: (not candidate.is_named, -candidate.shared_label),
    )
    # A person's age repeats with the person. That is one group, not two.
    implied = {name for candidate in likely for name in candidate.constants}
    return {
        candidate.name: _evidence(candidate)
        for candidate in likely
        if candidate.is_named or candidate.name not in implied
    }


def _candidates(subject: Subject) -> list[_Candidate]:
    roles, sample = subject.roles, subject.sample
    # Copies share every column and their label, which says nothing of groups.
    distinct = ~pd.Index(sample.rows.content).duplicated()
    frame, partition = sample.rows.frame[distinct], sample.partition[distinct]
    inputs = {*roles.content, *roles.identifiers, *roles.dropped, *roles.subgroups, roles.id}
    inputs -= {roles.group, roles.time, *roles.texts}
    names = sorted(
        (name for name in frame.columns if name in inputs),
        key=lambda name: not names_a_key(name),
    )
    codes = {name: pd.factorize(frame[name], sort=True)[0] for name in names[:MOST_COLUMNS]}
    label = _centred_label(frame[roles.target], classes=subject.classes)
    return [
        _Candidate(
            name,
            groups=int(groups.max()) + 1,
            is_named=names_a_key(name),
            constants=_constants(groups, codes),
            shared_label=_shared_label(groups, label, types.is_numeric_dtype(frame[name])),
        )
        for name, groups in codes.items()
        if _could_be_group(frame[name], groups) and _spans(groups, partition)
    ]


def _could_be_group(cells: "pd.Series", groups: Ints) -> bool:
    sizes = np.bincount(groups[groups >= 0])
    if len(sizes) < FEWEST_GROUPS or types.is_datetime64_any_dtype(cells):
        return False
    if types.is_numeric_dtype(cells) and not is_whole(cells.to_numpy(dtype=np.float64)):
        return False
    repeated = sizes[sizes > 1].sum()
    return bool(
        repeated >= REPEATED_ROWS * len(groups) and sizes.max() <= LARGEST_GROUP * len(groups)
    )


def _spans(groups: Ints, partition: Array) -> bool:
    """False if the split evidently keeps these groups whole already."""
    held = groups[(partition == VALIDATION) & (groups >= 0)]
    return not len(held) or bool(np.isin(held, groups[partition == TRAIN]).any())


def _constants(groups: Ints, codes: dict[str, Ints]) -> list[str]:
    known = np.flatnonzero(groups >= 0)
    first = known[np.unique(groups[known], return_index=True)[1]][groups[known]]
    return [
        name
        for name, other in codes.items()
        if 0 < other.max() < groups.max() and np.array_equal(other[known], other[first])
    ]


def _centred_label(target: "pd.Series", *, classes: bool) -> Floats:
    """A column for the number, or for each of the ten commonest classes."""
    if classes or not types.is_numeric_dtype(target):
        codes = pd.factorize(target)[0]
        columns = codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:10]
    else:
        columns = target.to_numpy(dtype=np.float64)[:, None]
    centred: Floats = columns - columns.mean(axis=0)
    return centred


def _shared_label(groups: Ints, label: Floats, ordered: bool) -> float:
    """A cautious estimate of the correlation between the labels of two rows in one group.

    For a number, the correlation with the neighbouring values is taken off: a measurement such
    as age moves the label smoothly, a key does not.
    """
    label, groups = label[groups >= 0], groups[groups >= 0]
    sizes = np.bincount(groups)
    sums = np.column_stack([np.bincount(groups, column) for column in label.T])
    paired = sizes[groups] > 1
    label, groups = label[paired], groups[paired]
    peers = (sums[groups] - label) / (sizes[groups, None] - 1)
    if ordered:
        means = sums / sizes[:, None]
        padded = np.vstack([means[1], means, means[-2]])
        peers -= (padded[groups] + padded[groups + 2]) / 2
    if not (variance := np.sum(label**2)):
        return 0.0
    return float(np.sum(label * peers) / variance - 3 / np.sqrt(len(label)))


def _evidence(candidate: _Candidate) -> str:
    signs = []
    if candidate.is_named:
        signs.append("it is named like a key, yet repeats")
    if candidate.constants:
        signs.append(f"it fixes {listing(candidate.constants, most=3)}")
    if candidate.shared_label >= SOME_SHARED_LABEL:
        signs.append("rows with the same value tend to share their label")
    return (
        f"{candidate.name!r} looks like a group ({candidate.groups:,} values) that the split does "
        f"not keep whole: {'; '.join(signs)}."
    )


def _remedy(columns: list[str]) -> str:
    return (
        f"If the model will meet new groups: {setting('data.group', columns[0])}. "
        f"Otherwise: {allow(columns)}."
    )
