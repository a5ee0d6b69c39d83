"""Compare systems on the same rows with paired tests, and rank them by the results."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from testonce.config.evaluation import MetricSettings
from testonce.core.estimate import Comparison
from testonce.core.outputs import Outputs, P, Sample
from testonce.core.types import Floats
from testonce.metrics.base import Metric, NoInterval, Norm, RowTest
from testonce.stats.intervals import ALPHA, TOLERANCE, NoIntervalError, compute_interval
from testonce.stats.measurement import Measurement, measure
from testonce.stats.resampling import Resampler

POWER = 0.8
"""The chance with which a test finds a difference that is reported as detectable."""


@dataclass(frozen=True)
class PairedTestResult:
    """A difference between two systems, with the result of its test."""

    value: float
    ci: tuple[float, float] | None
    p: float
    detectable: float | None
    method: str


def t_test(value: float, error: float, freedom: float, method: str) -> PairedTestResult:
    """Run a two-sided t test of a difference, from its standard error and degrees of freedom.

    The test is Student's (1908). The detectable difference is Bloom's (1995) minimum detectable
    effect.
    """
    critical, power_quantile = stdtrit(freedom, [1 - ALPHA / 2, POWER])
    return PairedTestResult(
        value=value,
        ci=(value - critical * error, value + critical * error),
        p=float(2 * stdtr(freedom, -abs(value) / error)),
        detectable=float((critical + power_quantile) * error),
        method=method,
    )


def mcnemar(differences: Floats) -> PairedTestResult:
    """Run the exact form of McNemar's (1947) test on differences of 1, 0 or -1, shape (rows,).

    The interval is that of Bonett and Price (2012).
    """
    wins, losses, rows = (
        int((differences > 0).sum()),
        int((differences < 0).sum()),
        len(differences),
    )
    p = min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
    centre, discordant = (wins - losses) / (rows + 2), (wins + losses + 2) / (rows + 2)
    margin = ndtri(1 - ALPHA / 2) * math.sqrt((discordant - centre**2) / (rows + 2))
    value, low, high = (wins - losses) / rows, centre - margin, centre + margin
    # The interval is approximate, and must not claim a sign that the exact test cannot.
    held = (value, 0.0) if p >= ALPHA else (value,)
    return PairedTestResult(
        value=value,
        ci=(max(-1.0, min(low, *held)), min(1.0, max(high, *held))),
        p=p,
        detectable=float((ndtri(1 - ALPHA / 2) + ndtri(POWER)) * math.sqrt(discordant / rows)),
        method="McNemar, exact",
    )


def delong_error(parts: list[Floats]) -> tuple[float, float]:
    """Return the standard error of a difference in ROC-AUC, and its degrees of freedom.

    `parts` are the differences of the placements of DeLong, DeLong and Clarke-Pearson (1988), of
    shape (positives,) and (negatives,). The degrees of freedom are Welch's (1947).
    """
    variances = np.array([part.var(ddof=1) / len(part) for part in parts])
    freedoms = np.array([len(part) - 1 for part in parts])
    if not variances.any():
        return 0.0, 1.0
    return math.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / freedoms).sum()


def nadeau_bengio_error(differences: Floats, held_to_fitted: float) -> float:
    """Return the standard error of the mean of `differences`, shape (folds,).

    It is widened after Nadeau and Bengio (2003), since the folds' training rows overlap.
    """
    return math.sqrt((1 / len(differences) + held_to_fitted) * differences.var(ddof=1))


def compare(
    metric: Metric[P],
    a: Sequence[P],
    b: Sequence[P],
    sample: Sample,
    settings: MetricSettings,
    *,
    names: tuple[str, str],
) -> Comparison:
    """Test the difference of the two systems' means over seeds, by the test that suits the rows."""
    resampler = Resampler(sample, settings.resamples)
    first, second = (measure([metric], seeds, resampler)[0] for seeds in (a, b))
    return compare_measured(first, second, names)


def compare_measured(
    first: Measurement[P], second: Measurement[P], names: tuple[str, str]
) -> Comparison:
    """Do as `compare` for two measurements of one metric on the same resamples."""
    metric = first.metric
    untested = Comparison(a=names[0], b=names[1], metric=metric.name, difference=None)
    for name, measured in zip(names, (first, second), strict=True):
        if not measured.defined:
            reason = f"{name} has no value, as {measured.by_seed[0]}"
            return untested.model_copy(update={"reason": reason})
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            result = _run_test(first, second)
        if not np.isfinite([result.p, result.detectable or 0, *(result.ci or ())]).all():
            raise NoIntervalError("the values are too large for a test")
    except NoIntervalError as reason:
        update = {"difference": first.value - second.value, "reason": str(reason)}
        return untested.model_copy(update=update)
    span = metric.bounds[1] - metric.bounds[0]
    tested = {
        "difference": result.value,
        "ci": result.ci and (max(result.ci[0], -span), min(result.ci[1], span)),
        "p": result.p,
        "p_adjusted": result.p,
        "method": result.method,
        "detectable": result.detectable,
    }
    return Comparison.model_validate(untested.model_dump() | tested | _verdict(metric, result))


def _verdict(metric: Metric[P], result: PairedTestResult) -> dict[str, str]:
    if result.p >= ALPHA:
        return {"verdict": "not distinguishable"}
    if metric.higher_is_better is None:
        return {"reason": "neither direction of this metric is better"}
    return {"verdict": "better" if (result.value > 0) == metric.higher_is_better else "worse"}


def _run_test(a: Measurement[P], b: Measurement[P]) -> PairedTestResult:
    """Run the first paired test that applies, or raise `NoIntervalError`."""
    metric, resampler = a.metric, a.resampler
    if isinstance(metric.interval, NoInterval):
        raise NoIntervalError(metric.interval.reason)
    value, noise = a.value - b.value, TOLERANCE * max(abs(a.value), abs(b.value))
    replicates = a.replicates - b.replicates
    if abs(value) <= noise and not (np.abs(replicates) > noise).any():
        return PairedTestResult(0.0, (0.0, 0.0), 1.0, None, "no difference in any resample")
    if resampler.unit_count < 2:
        raise NoIntervalError(f"one {resampler.sample.unit_kind} is too few for a test")
    if result := _test_across_folds(a, b, noise):
        return result
    if (
        metric.row_test
        and resampler.independent
        and (result := _test_by_row(metric.row_test, a, b))
    ):
        return result
    error = math.sqrt(a.resamples.variance(replicates))
    if isinstance(metric.interval, Norm):
        # Noise lengthens the two vectors unequally, by up to its own length.
        error = max(error, *(math.sqrt(np.nanmean(side.deviations**2)) for side in (a, b)))
    units = min(a.trials()[1], b.trials()[1])
    if error > noise and units >= 2:
        return t_test(value, error, units - 1, f"paired t, {a.resamples.name}")
    return _sign_test(a, b, units)


def _test_across_folds(
    a: Measurement[P], b: Measurement[P], noise: float
) -> PairedTestResult | None:
    """Run the corrected t test on the folds.

    Return None without folds, or where they are too small to have a value each or to differ.
    """
    sample, weights = a.resampler.sample, a.resampler.weights
    if sample.folds is None or len(folds := np.unique(sample.folds)) < 2:
        return None
    differences = []
    for fold in folds:
        rows = np.flatnonzero(sample.folds == fold)
        means = []
        for side in (a, b):
            values = [a.metric.value(r.payload.take(rows), weights[rows]) for r in side.defined]
            if None in values:
                return None
            means.append(statistics.mean(value for value in values if value is not None))
        differences.append(means[0] - means[1])
    held = len(sample) / len(folds)
    fitted = a.resampler.row_count - held
    if a.metric.grows_with_rows(a.defined[0].payload, weights):
        differences = [each * a.resampler.row_count / held for each in differences]
    if fitted <= 0 or (error := nadeau_bengio_error(np.array(differences), held / fitted)) <= noise:
        return None
    method = f"Nadeau-Bengio corrected t, mean of {len(folds)} folds"
    return t_test(statistics.mean(differences), error, len(folds) - 1, method)


def _test_by_row(test: RowTest[P], a: Measurement[P], b: Measurement[P]) -> PairedTestResult | None:
    """Run McNemar's or DeLong's test, or return None where it does not apply."""

    def parts(side: Measurement[P]) -> list[Floats]:
        by_seed = [test.parts(reading.payload) for reading in side.defined]
        return [np.mean(part, axis=0) for part in zip(*by_seed, strict=True)]

    differences = [of_a - of_b for of_a, of_b in zip(parts(a), parts(b), strict=True)]
    if test.name == "McNemar":
        # Seeds that disagree on a row make it neither a whole win nor a whole loss.
        return mcnemar(differences[0]) if np.isin(differences[0], (-1, 0, 1)).all() else None
    if min(map(len, differences)) < 2:
        return None
    error, freedom = delong_error(differences)
    return t_test(a.value - b.value, error, freedom, "DeLong") if error > TOLERANCE else None


def _sign_test(a: Measurement[P], b: Measurement[P], units: float) -> PairedTestResult:
    """Run a sign test, for where all units show the same difference and there is no spread.

    For the test, see Dixon and Mood (1946). The interval is Newcombe's (1998), from each system's
    own.
    """
    value, p = a.value - b.value, min(1.0, max(2 ** (1 - units), np.finfo(float).tiny))
    try:
        of_a, of_b = compute_interval(a), compute_interval(b)
    except NoIntervalError:
        return PairedTestResult(value, None, p, None, "sign test")
    low = value - math.hypot(a.value - of_a.low, of_b.high - b.value)
    high = value + math.hypot(of_a.high - a.value, b.value - of_b.low)
    return PairedTestResult(value, (low, high), p, None, "sign test")


def holm_adjust(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's (1979) step-down method, and return them in the order given.

    >>> holm_adjust([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.minimum(1.0, np.maximum.accumulate(scaled))
    return [float(p) for p in adjusted[np.argsort(order)]]


def adjust_comparisons(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Apply Holm's correction to a family of comparisons, and withdraw verdicts that fail it."""
    adjusted = iter(holm_adjust([each.p for each in comparisons if each.p is not None]))

    def adjust(comparison: Comparison, p: float) -> Comparison:
        withdrawn = {"verdict": "not distinguishable", "reason": None} if p >= ALPHA else {}
        return comparison.model_copy(update={"p_adjusted": p, **withdrawn})

    return [each if each.p is None else adjust(each, next(adjusted)) for each in comparisons]


def describe_comparison(comparison: Comparison, n: int) -> str:
    """Put the verdict of a comparison on `n` rows into a sentence or two.

    It always begins with the first system's name, so that a caller can put an article before it.
    """
    a, b, metric = comparison.a, comparison.b, comparison.metric
    if comparison.difference is None or comparison.p is None:
        return f"{a} and {b} cannot be compared on {metric}: {comparison.reason}."
    p = comparison.p if comparison.p_adjusted is None else comparison.p_adjusted
    facts = [f"difference {comparison.difference:+.3g}"]
    if comparison.ci is not None:
        facts.append("95% interval {:+.3g} to {:+.3g}".format(*comparison.ci))
    facts.append("p < 0.001" if p < 0.001 else f"p = {p:.3g}")
    evidence = ", ".join(facts) + ("" if p == comparison.p else " after Holm's correction")
    if comparison.verdict == "undefined":
        return f"{a} differs from {b} on {metric} ({evidence})."
    if comparison.verdict != "not distinguishable":
        return f"{a} is {comparison.verdict} than {b} on {metric} ({evidence})."
    if comparison.is_unconfirmed:
        return (
            f"{a} may differ from {b} on {metric}, but that is not confirmed ({evidence}). The "
            "interval is of this comparison alone, and the test is stricter."
        )
    words = f"{a} and {b} are not distinguishable on {metric} with {n:,} rows ({evidence})."
    if comparison.detectable is None:
        return words
    return f"{words} These rows would detect a difference of about {comparison.detectable:.2g}."


def compare_all(
    metric: Metric[P], outputs: Outputs[P], settings: MetricSettings, *, every_pair: bool
) -> list[Comparison]:
    """Compare the first system with each other one, or every pair, with Holm's correction."""
    if len(outputs.systems) < 2:
        return []
    resampler = Resampler(outputs.sample, settings.resamples)
    measured = {
        name: measure([metric], list(seeds.values()), resampler)[0]
        for name, seeds in outputs.systems.items()
    }
    return adjust_comparisons(
        [
            compare_measured(measured[a], measured[b], (a, b))
            for a, b in combinations(measured, 2)
            if every_pair or a == outputs.name
        ]
    )


Wins = Collection[tuple[str, str]]
"""The winner and the loser of each significant comparison."""


def rank_tiers(ranked: Sequence[str], wins: Wins) -> list[int]:
    """Number the tier of each ranked system, from 1.

    As with WMT's rank clusters, a new tier starts where every system above beats every one below.
    """
    numbers = [1]
    for cut in range(1, len(ranked)):
        apart = all((above, below) in wins for above in ranked[:cut] for below in ranked[cut:])
        numbers.append(numbers[-1] + apart)
    return numbers


def rank_range(name: str, ranked: Sequence[str], wins: Wins) -> str:
    """Return the ranks that a system's wins and losses leave open, such as `2–4`."""
    best = 1 + sum((other, name) in wins for other in ranked)
    worst = len(ranked) - sum((name, other) in wins for other in ranked)
    return str(best) if best == worst else f"{best}–{worst}"
