"""Rules from one column: its values, or its gaps."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtr

from testonce.core.arrays import Bools
from testonce.leakage.proxies.judge import Judge
from testonce.leakage.proxies.rule import Rule
from testonce.leakage.proxies.screen import most_promising
from testonce.leakage.sample import Sample

MOST_COLUMNS = 100
PURE = 0.05
"""A set of rows is all but pure if other classes are this much rarer in it than overall."""
TELLING_SHARE = 0.05


def value_rules(sample: Sample, judge: Judge) -> Iterator[Rule]:
    columns = sample.numbers | {
        name: codes.astype(np.float64) for name, codes in sample.categories.items()
    }
    for name in most_promising(columns, judge.labels, MOST_COLUMNS):
        values = sample.numbers.get(name)
        skill = judge.by_level(columns[name]) if values is None else judge.by_order(values)
        yield Rule(f"{name!r} alone", [name], judge, skill, len(columns), values)


def find_gaps(sample: Sample) -> dict[str, Bools]:
    """The rows without a value, for each feature that has some."""
    features = sample.rows.features
    return {
        name: gaps
        for name, gaps in zip(features.columns, features.isna().to_numpy().T, strict=True)
        if gaps.any() and not gaps.all()
    }


def gap_rules(gaps: dict[str, Bools], judge: Judge) -> Iterator[Rule]:
    columns = {name: missing.astype(np.float64) for name, missing in gaps.items()}
    for name in most_promising(columns, judge.labels, MOST_COLUMNS):
        skill = judge.by_level(gaps[name])
        yield Rule(f"Whether {name!r} is missing", [name], judge, skill, len(gaps))


def one_sided_gaps(gaps: dict[str, Bools], judge: Judge) -> Iterator[tuple[str, str]]:
    """Columns that are missing, or filled in, in one class only; each with its evidence."""
    for name, missing in gaps.items():
        for state, rows in (("missing", missing), ("filled in", ~missing)):
            counts = np.bincount(judge.labels[rows])
            label, size = counts.argmax(), counts.sum()
            strays, usual = size - counts[label], 1 - judge.sizes[label] / len(judge)
            surprise = -np.log(max(bdtr(strays, size, usual), 1e-300))
            if (
                strays <= PURE * usual * size
                and counts[label] >= TELLING_SHARE * judge.sizes[label]
                and judge.convinces(surprise, 2 * len(gaps))
            ):
                evidence = (
                    f"{name!r} is {state} in {size:,} rows, and {counts[label] / size:.1%} of them "
                    f"have the label {judge.names[label]!r}, against {1 - usual:.1%} of all rows."
                )
                yield name, evidence
                break
