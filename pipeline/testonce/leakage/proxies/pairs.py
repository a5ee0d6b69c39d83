"""Rules from two columns: arithmetic on numbers, or a pair of categories."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.core.arrays import Floats
from testonce.leakage.proxies.judge import Judge
from testonce.leakage.proxies.rule import Rule
from testonce.leakage.proxies.screen import balanced_rows, mixing, most_promising
from testonce.leakage.sample import Sample

MOST_COLUMNS = 50
MOST_LEVELS = 32
FINALISTS = 8
MOST_MIXING = 0.6

Operation = Callable[[Floats, Floats], Floats]
ARITHMETIC: dict[str, Operation] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
}


@dataclass(frozen=True)
class _Pair:
    sign: str
    first: str
    second: str
    mixing: float


def pair_rules(sample: Sample, judge: Judge, leave_out: set[str]) -> Iterator[Rule]:
    numbers = {name: values for name, values in sample.numbers.items() if name not in leave_out}
    numbers = {name: numbers[name] for name in most_promising(numbers, judge.labels, MOST_COLUMNS)}
    levels = {
        name: pd.factorize(values, use_na_sentinel=False)[0].astype(np.float64)
        for name, values in [*numbers.items(), *sample.categories.items()]
        if name not in leave_out and (name not in numbers or len(pd.unique(values)) <= MOST_LEVELS)
    }
    levels = {name: levels[name] for name in most_promising(levels, judge.labels, MOST_COLUMNS)}

    def cross(first: Floats, second: Floats) -> Floats:
        return first * len(judge) + second

    pairs = [*_screen(numbers, ARITHMETIC, judge), *_screen(levels, {"with": cross}, judge)]
    # The columns were picked for their promise, so all of the table's pairs count as tried.
    tried = len(ARITHMETIC) * len(sample.rows.roles.features) ** 2
    for pair in sorted(pairs, key=lambda pair: pair.mixing)[:FINALISTS]:
        columns = [pair.first, pair.second]
        wording = f"{pair.first!r} {pair.sign} {pair.second!r}"
        if pair.sign in ARITHMETIC:
            values = finite(ARITHMETIC[pair.sign], numbers[pair.first], numbers[pair.second])
            yield Rule(wording, columns, judge, judge.by_order(values), tried, values)
        else:
            crossed = cross(levels[pair.first], levels[pair.second])
            yield Rule(wording, columns, judge, judge.by_level(crossed), tried)


def _screen(
    columns: dict[str, Floats], operations: dict[str, Operation], judge: Judge
) -> Iterator[_Pair]:
    if len(columns) < 2:
        return
    names, rows = list(columns), balanced_rows(judge.labels)
    table = np.array([values[rows] for values in columns.values()])
    first, second = np.triu_indices(len(names), k=1)
    for sign, operation in operations.items():
        mixed = mixing(finite(operation, table[first], table[second]), judge.labels[rows])
        for index in np.flatnonzero(mixed < MOST_MIXING):
            yield _Pair(sign, names[first[index]], names[second[index]], mixed[index])


def finite(operation: Operation, first: Floats, second: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = operation(first, second)
    return np.where(np.isfinite(values), values, np.nan)
