"""Rules that might give a numeric target away: one column, two, or a weighted sum of several."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from testonce.core.arrays import Floats
from testonce.leakage.proxies.columns import MOST_COLUMNS, find_gaps
from testonce.leakage.proxies.fits import FEWEST_ROWS, Fit, Fitter, robust_line, with_constant
from testonce.leakage.proxies.pairs import ARITHMETIC, FINALISTS, finite
from testonce.leakage.proxies.pairs import MOST_COLUMNS as MOST_PAIRED
from testonce.leakage.proxies.screen import ROWS
from testonce.leakage.sample import Sample

_MOST_SUMMED = 200
_MOST_GAPS = 0.1
_ROWS_TO_SUM = 3000
_NEARLY = 0.02
"""A sum that leaves more of the variance than this is not worth taking apart."""
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")

Columns = dict[str, Floats]


@dataclass(frozen=True)
class Formula:
    wording: str
    """The subject of a sentence, such as "'a' + 'b'"."""
    columns: list[str]
    fit: Fit
    tried: int
    is_model: bool = False
    """It gives three or more columns weights of their own, as an honest linear model does."""


def single_formulas(sample: Sample, fitter: Fitter) -> Iterator[Formula]:
    tried = len(sample.rows.roles.features)
    for name, values in _most_promising(sample.numbers, fitter, MOST_COLUMNS).items():
        yield Formula(f"{name!r} alone", [name], fitter.by_order(values), tried)
    for name, codes in sample.categories.items():
        yield Formula(f"{name!r} alone", [name], fitter.by_level(codes), tried)
    gaps = {name: missing.astype(np.float64) for name, missing in find_gaps(sample).items()}
    for name, missing in _most_promising(gaps, fitter, MOST_COLUMNS).items():
        yield Formula(f"Whether {name!r} is missing", [name], fitter.by_level(missing), tried)
    for name in sample.rows.roles.named("text"):
        if (quoted := _quoted_targets(sample, name)) is not None:
            yield Formula(f"A number in {name!r}", [name], fitter.by_line(quoted[:, None]), tried)


def joint_formulas(sample: Sample, fitter: Fitter, leave_out: set[str]) -> Iterator[Formula]:
    numbers = {name: values for name, values in sample.numbers.items() if name not in leave_out}
    tried = len(ARITHMETIC) * len(sample.rows.roles.features) ** 2
    if len(numbers) < 2:
        return
    for sign, first, second in _likely_pairs(_most_promising(numbers, fitter, MOST_PAIRED), fitter):
        values = finite(ARITHMETIC[sign], numbers[first], numbers[second])
        wording = f"{first!r} {sign} {second!r}"
        yield Formula(wording, [first, second], fitter.by_order(values), tried)
    if len(weights := _shortest_sum(numbers, fitter)) > 1:
        names, sizes = list(weights), np.array(list(weights.values()))
        is_plain = np.allclose(np.abs(sizes), np.abs(sizes).max(), rtol=1e-3, atol=0)
        signed = " ".join(f"{'+' if size > 0 else '-'} {n!r}" for n, size in weights.items())
        yield Formula(
            signed.removeprefix("+ ") if is_plain else f"A weighted sum of {_joined(names)}",
            names,
            fitter.by_line(np.column_stack([numbers[name] for name in names])),
            len(numbers) ** min(len(names), 8),
            is_model=len(names) > 2 and not is_plain,
        )


def _joined(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:-1][:5]))
    return f"{shown} and {names[-1]!r}" if len(names) <= 6 else f"{shown} and {len(names) - 5} more"


def _quoted_targets(sample: Sample, name: str) -> Floats | None:
    """Each text's number that is nearest to the target, if most are far nearer than by chance."""
    target = sample.rows.target.astype(np.float64)
    found = [
        [float(number.replace(",", "")) for number in _NUMBER.findall(text)[:200]]
        for text in sample.rows.frame[name].fillna("").tolist()
    ]

    def nearest(wanted: Floats) -> Floats:
        return np.array(
            [
                np.copysign(min(own, key=lambda n: abs(n - abs(value)), default=np.nan), value)
                for own, value in zip(found, wanted.tolist(), strict=True)
            ]
        )

    quoted, strangers = nearest(target), np.roll(target, 1)
    hits, by_chance = np.mean(quoted == target), np.mean(nearest(strangers) == strangers)
    return quoted if hits >= 0.5 and hits >= 2 * by_chance else None


def _closeness(table: Floats, target: Floats) -> Floats:
    """For each row of `table`, how little the target's rank changes between neighbours in it."""
    ranks = rankdata(target)
    return np.asarray((np.diff(ranks[np.argsort(table, axis=1, kind="stable")]) ** 2).mean(axis=1))


def _most_promising(columns: Columns, fitter: Fitter, most: int) -> Columns:
    if len(columns) <= most:
        return columns
    table = np.array([values[:ROWS] for values in columns.values()])
    kept = np.sort(np.argsort(_closeness(table, fitter.target[:ROWS]), kind="stable")[:most])
    names = list(columns)
    return {names[place]: columns[names[place]] for place in kept}


def _likely_pairs(columns: Columns, fitter: Fitter) -> list[tuple[str, str, str]]:
    names, table = list(columns), np.array([values[:ROWS] for values in columns.values()])
    first, second = np.triu_indices(len(names), k=1)
    found = [
        (change, sign, names[a], names[b])
        for sign, operation in ARITHMETIC.items()
        for change, a, b in zip(
            _closeness(finite(operation, table[first], table[second]), fitter.target[:ROWS]),
            first,
            second,
            strict=True,
        )
    ]
    return [pair[1:] for pair in sorted(found)[:FINALISTS]]


def _shortest_sum(numbers: Columns, fitter: Fitter) -> dict[str, float]:
    """The few columns whose weighted sum comes about as near as that of all, with their weights.

    It starts from all and takes away, since neither column of a difference need say anything alone.
    """
    full = {n: v for n, v in numbers.items() if np.isnan(v).mean() <= _MOST_GAPS}
    full = _most_promising(full, fitter, min(_MOST_SUMMED, len(fitter) // 2))
    if len(full) < 2:
        return {}
    names, table = list(full), np.column_stack(list(full.values()))
    rows = np.flatnonzero(~np.isnan(table).any(axis=1))[:_ROWS_TO_SUM]
    if len(rows) < max(FEWEST_ROWS, 2 * len(names)):
        return {}
    design, target = with_constant(table[rows]), fitter.target[rows]
    kept = robust_line(design, target)[1]
    products, moments = design[kept].T @ design[kept], design[kept].T @ target[kept]
    spread, chosen = target[kept].var() * kept.sum(), list(range(len(names)))
    allowed = None
    while True:
        used = [*chosen, len(names)]
        inverse = np.linalg.inv(products[np.ix_(used, used)] + 1e-9 * len(rows) * np.eye(len(used)))
        weights = inverse @ moments[used]
        missed = np.sum((target[kept] - design[kept][:, used] @ weights) ** 2)
        if allowed is None and missed > _NEARLY * spread:
            return {}
        allowed = allowed or 3 * missed + 1e-8 * spread
        costs = (weights**2 / np.diag(inverse))[:-1]
        if len(chosen) == 1 or missed + costs.min() > allowed:
            break
        del chosen[int(costs.argmin())]
    slopes = weights[:-1] / table[rows][:, chosen].std(axis=0)
    return {names[chosen[at]]: float(slopes[at]) for at in np.argsort(slopes < 0, kind="stable")}
