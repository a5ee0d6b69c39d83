"""Search for simple rules that predict a class: from one column, a pair, or a lookup table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import bdtr

from testonce.core.errors import quote_names
from testonce.core.types import Bools, Floats, Ints
from testonce.leakage.base import RowSample
from testonce.leakage.proxies.class_scoring import (
    ClassRule,
    RuleScorer,
    measure_label_mixing,
    sample_balanced_rows,
    screen_columns,
)

MAX_SINGLE_COLUMNS = 100
MAX_IMPURITY = 0.05
"""A set of rows is all but pure if other classes are this much rarer in it than overall."""
_MIN_CLASS_COVERAGE = 0.05

MAX_PAIRED_COLUMNS = 50
_MAX_LEVELS = 32
MAX_SCORED_PAIRS = 8
_MAX_MIXING = 0.6

Operation = Callable[[Floats, Floats], Floats]
ARITHMETIC: dict[str, Operation] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
}

_MAX_LOOKUP_CANDIDATES = 40
_MAX_EXHAUSTIVE = 16  # all triples of these are tried, since no part of one need say anything
_MAX_CROSSED = 8
_BEAM_WIDTH = 4
_MAX_DISAGREEMENT = 0.15  # as a share of guessing's, for a set that is worth cross-validating
_MIN_EXPECTED_OVERLAP = 5  # rows that two flags would share by chance, if they were unrelated
_MIN_EXACT_ROW_SHARE = 0.9

Variable = tuple[str, ...]
"""One column, or the one-hot columns of one category."""


def score_value_rules(sample: RowSample, scorer: RuleScorer) -> Iterator[ClassRule]:
    """Yield a scored rule on the values of each promising column."""
    columns = sample.numbers | {
        name: codes.astype(np.float64) for name, codes in sample.categories.items()
    }
    for name in screen_columns(columns, scorer.labels, MAX_SINGLE_COLUMNS):
        values = sample.numbers.get(name)
        score = (
            scorer.score_levels(columns[name]) if values is None else scorer.score_numbers(values)
        )
        yield ClassRule(f"{name!r} alone", [name], scorer, score, len(columns), values)


def score_missing_rules(
    missing_by_column: dict[str, Bools], scorer: RuleScorer
) -> Iterator[ClassRule]:
    """Yield a scored rule on whether each promising column is missing."""
    columns = {name: missing.astype(np.float64) for name, missing in missing_by_column.items()}
    for name in screen_columns(columns, scorer.labels, MAX_SINGLE_COLUMNS):
        score = scorer.score_levels(missing_by_column[name])
        yield ClassRule(
            f"Whether {name!r} is missing", [name], scorer, score, len(missing_by_column)
        )


def score_pair_rules(
    sample: RowSample, scorer: RuleScorer, exclude: set[str]
) -> Iterator[ClassRule]:
    """Yield the best rules on two columns: arithmetic on numbers, or a pair of categories."""
    numbers = {name: values for name, values in sample.numbers.items() if name not in exclude}
    numbers = {
        name: numbers[name] for name in screen_columns(numbers, scorer.labels, MAX_PAIRED_COLUMNS)
    }
    levels = {
        name: pd.factorize(values, use_na_sentinel=False)[0].astype(np.float64)
        for name, values in [*numbers.items(), *sample.categories.items()]
        if name not in exclude and (name not in numbers or len(pd.unique(values)) <= _MAX_LEVELS)
    }
    levels = {
        name: levels[name] for name in screen_columns(levels, scorer.labels, MAX_PAIRED_COLUMNS)
    }

    def cross(first: Floats, second: Floats) -> Floats:
        return first * len(scorer) + second

    pairs = [
        *_screen_pairs(numbers, ARITHMETIC, scorer),
        *_screen_pairs(levels, {"with": cross}, scorer),
    ]
    # The columns were picked for their promise, so all of the table's pairs count as tried.
    tried = len(ARITHMETIC) * len(sample.rows.roles.features) ** 2
    for pair in sorted(pairs, key=lambda pair: pair.mixing)[:MAX_SCORED_PAIRS]:
        columns = [pair.first, pair.second]
        description = f"{pair.first!r} {pair.sign} {pair.second!r}"
        if pair.sign in ARITHMETIC:
            values = apply_finite(ARITHMETIC[pair.sign], numbers[pair.first], numbers[pair.second])
            yield ClassRule(
                description, columns, scorer, scorer.score_numbers(values), tried, values
            )
        else:
            crossed = cross(levels[pair.first], levels[pair.second])
            yield ClassRule(description, columns, scorer, scorer.score_levels(crossed), tried)


def score_lookup_rules(
    sample: RowSample, scorer: RuleScorer, exclude: set[str]
) -> Iterator[ClassRule]:
    """Yield the sets of variables that determine the label, no two with a column in common."""
    variables = _encode_variables(sample, exclude)
    count = len(variables)
    for block in [variable for variable in variables if len(variable) > 1]:
        rule = _score_lookup([block], variables, scorer, count)
        if rule.exact_classes.any():
            del variables[block]
            yield rule
    while len(variables) > 1 and (chosen := _search_best_set(variables, scorer.labels)):
        if not _is_exact_for_most_rows(_score_lookup(chosen, variables, scorer, count)):
            return
        for variable in chosen[::-1]:
            fewer = [other for other in chosen if other != variable]
            if fewer and _is_exact_for_most_rows(_score_lookup(fewer, variables, scorer, count)):
                chosen = fewer
        yield _score_lookup(chosen, variables, scorer, count)
        variables = {name: codes for name, codes in variables.items() if name not in chosen}


def find_missing(sample: RowSample) -> dict[str, Bools]:
    """Return a mask of the missing values of each feature that is missing in some rows."""
    features = sample.rows.features
    return {
        name: missing_by_column
        for name, missing_by_column in zip(
            features.columns, features.isna().to_numpy().T, strict=True
        )
        if missing_by_column.any() and not missing_by_column.all()
    }


def find_class_specific_missing(
    missing_by_column: dict[str, Bools], scorer: RuleScorer
) -> Iterator[tuple[str, str]]:
    """Yield each column that is missing, or filled in, in one class only, with the evidence."""
    for name, missing in missing_by_column.items():
        for state, rows in (("missing", missing), ("filled in", ~missing)):
            counts = np.bincount(scorer.labels[rows])
            label, size = counts.argmax(), counts.sum()
            outsiders, usual = size - counts[label], 1 - scorer.sizes[label] / len(scorer)
            nats = -np.log(max(bdtr(outsiders, size, usual), 1e-300))
            if (
                outsiders <= MAX_IMPURITY * usual * size
                and counts[label] >= _MIN_CLASS_COVERAGE * scorer.sizes[label]
                and scorer.is_significant(nats, 2 * len(missing_by_column))
            ):
                evidence = (
                    f"{name!r} is {state} in {size:,} rows, and {counts[label] / size:.1%} of them "
                    f"have the label {scorer.names[label]!r}, against {1 - usual:.1%} of all rows."
                )
                yield name, evidence
                break


def apply_finite(operation: Operation, first: Floats, second: Floats) -> Floats:
    """Apply the operation, with NaN in place of any result that is not finite."""
    with np.errstate(all="ignore"):
        values = operation(first, second)
    return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class _ColumnPair:
    sign: str
    first: str
    second: str
    mixing: float


def _screen_pairs(
    columns: dict[str, Floats], operations: dict[str, Operation], scorer: RuleScorer
) -> Iterator[_ColumnPair]:
    if len(columns) < 2:
        return
    names, rows = list(columns), sample_balanced_rows(scorer.labels)
    table = np.array([values[rows] for values in columns.values()])
    first, second = np.triu_indices(len(names), k=1)
    for sign, operation in operations.items():
        mixed = measure_label_mixing(
            apply_finite(operation, table[first], table[second]), scorer.labels[rows]
        )
        for index in np.flatnonzero(mixed < _MAX_MIXING):
            yield _ColumnPair(sign, names[first[index]], names[second[index]], mixed[index])


def _is_exact_for_most_rows(rule: ClassRule) -> bool:
    """Return whether the rule is exact for the classes of nearly all rows.

    Several legitimate traits often single out one class of many, so one class is not enough.
    """
    return bool(rule.exact_classes[rule.scorer.labels].mean() > _MIN_EXACT_ROW_SHARE)


def _score_lookup(
    chosen: list[Variable], variables: dict[Variable, Ints], scorer: RuleScorer, candidates: int
) -> ClassRule:
    columns = [name for variable in chosen for name in variable]
    score = scorer.score_levels(_cross_levels([variables[variable] for variable in chosen]))
    return ClassRule(
        f"The combination of {quote_names(columns)}",
        columns,
        scorer,
        score,
        candidates ** len(chosen),
    )


def _cross_levels(levels: list[Ints]) -> Ints:
    cells = levels[0]
    for codes in levels[1:]:
        cells = pd.factorize(cells * (codes.max() + 1) + codes)[0]
    return cells


def _count_peers(levels: list[Ints]) -> Ints:
    """Count for each row the other rows that share all of its levels."""
    cells = levels[0]
    for codes in levels[1:]:
        cells = cells * (codes.max() + 1) + codes
        if cells.max() > 8 * len(cells):  # numbering the cells anew is the slow part
            cells = pd.factorize(cells)[0]
    return np.bincount(cells)[cells] - 1


def _encode_variables(sample: RowSample, exclude: set[str]) -> dict[Variable, Ints]:
    """Return level codes for the categories, the numbers with few values, and one-hot blocks."""
    variables: dict[Variable, Ints] = {}
    flags: dict[str, Bools] = {}
    for name, values in sorted((sample.numbers | sample.categories).items()):
        if name in exclude:
            continue
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if name in sample.numbers and len(levels) == 2 and set(levels) == {0, 1}:
            flags[name] = values == 1
        elif len(levels) > 1 and (name in sample.categories or len(levels) <= _MAX_LEVELS):
            variables[(name,)] = codes
    for block in _find_one_hot_blocks(flags):
        variables[block] = np.sum([n * flags[name] for n, name in enumerate(block, 1)], axis=0)
    return variables


def _find_one_hot_blocks(flags: dict[str, Bools]) -> list[Variable]:
    """Group the flags of which no row has two, where their names or their counts show why."""
    blocks: list[tuple[list[str], Bools]] = []
    for name, flag in flags.items():
        for names, taken in blocks[: -_MAX_LOOKUP_CANDIDATES - 1 : -1]:
            if not (flag & taken).any() and (
                _stem(name) == _stem(names[-1])
                or flag.mean() * taken.sum() >= _MIN_EXPECTED_OVERLAP
            ):
                names.append(name)
                taken |= flag
                break
        else:
            blocks.append(([name], flag.copy()))
    return [tuple(names) for names, _ in blocks]


def _stem(name: str) -> str:
    """Return what comes before the level, as in `colour_red`, `colour=red` and `code7`."""
    return re.split(r"[_=.: -]|\d", name)[0]


def _search_best_set(variables: dict[Variable, Ints], labels: Ints) -> list[Variable]:
    """Find by beam search the variables in whose cells labels agree best. Empty if none is near."""
    rows = sample_balanced_rows(labels)
    sampled = {name: codes[rows] for name, codes in variables.items()}
    labels = labels[rows]
    baseline = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)

    def disagreement(chosen: frozenset[Variable]) -> float:
        """Return how often two rows of one cell differ in label, relative to any two rows."""
        levels = [sampled[name] for name in chosen]
        peers, alike = _count_peers(levels), _count_peers([*levels, labels])
        wrong = np.where(peers > 0, 1 - alike / np.maximum(peers, 1), baseline)
        return float(wrong.mean() / baseline)

    names = sorted(sampled, key=lambda name: disagreement(frozenset([name])))[
        :_MAX_LOOKUP_CANDIDATES
    ]
    tried = [frozenset(each) for n in (2, 3) for each in combinations(names[:_MAX_EXHAUSTIVE], n)]
    best, least = frozenset[Variable](), 1.0
    while tried:
        scores = {each: disagreement(each) for each in dict.fromkeys(tried)}
        beam = sorted(scores, key=scores.__getitem__)[:_BEAM_WIDTH]
        if scores[beam[0]] >= least:
            break
        best, least = beam[0], scores[beam[0]]
        growing = [each for each in beam if len(each) < _MAX_CROSSED]
        tried = [each | {name} for each in growing for name in names if name not in each]
    return sorted(best) if least <= _MAX_DISAGREEMENT else []
