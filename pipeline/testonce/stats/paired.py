"""Compare two systems on the same rows, and say what the comparison shows."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from testonce.config.metrics import MetricSettings
from testonce.core.arrays import Floats
from testonce.core.estimate import Comparison
from testonce.core.outputs import P, Sample
from testonce.metrics.metric import Metric, NoInterval, Norm, RowTest
from testonce.stats.differences import (
    Difference,
    delong_error,
    mcnemar,
    nadeau_bengio_error,
    t_test,
)
from testonce.stats.intervals import ALPHA, NOISE, NoIntervalError, interval
from testonce.stats.measuring import Measurement, measure
from testonce.stats.resampling import Resampler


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
    """`compare`, for two measurements of one metric on the same resamples."""
    metric = first.metric
    untested = Comparison(a=names[0], b=names[1], metric=metric.name, difference=None)
    for name, measured in zip(names, (first, second), strict=True):
        if not measured.readings:
            reason = f"{name} has no value, as {measured.by_seed[0]}"
            return untested.model_copy(update={"reason": reason})
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            found = _test(first, second)
        if not np.isfinite([found.p, found.detectable or 0, *(found.ci or ())]).all():
            raise NoIntervalError("the values are too large for a test")
    except NoIntervalError as reason:
        update = {"difference": first.value - second.value, "reason": str(reason)}
        return untested.model_copy(update=update)
    span = metric.bounds[1] - metric.bounds[0]
    tested = {
        "difference": found.value,
        "ci": found.ci and (max(found.ci[0], -span), min(found.ci[1], span)),
        "p": found.p,
        "p_adjusted": found.p,
        "method": found.method,
        "detectable": found.detectable,
    }
    return Comparison.model_validate(untested.model_dump() | tested | _verdict(metric, found))


def _verdict(metric: Metric[P], found: Difference) -> dict[str, str]:
    if found.p >= ALPHA:
        return {"verdict": "not distinguishable"}
    if metric.higher_is_better is None:
        return {"reason": "neither direction of this metric is better"}
    return {"verdict": "better" if (found.value > 0) == metric.higher_is_better else "worse"}


def _test(a: Measurement[P], b: Measurement[P]) -> Difference:
    metric, resampler = a.metric, a.resampler
    if isinstance(metric.interval, NoInterval):
        raise NoIntervalError(metric.interval.reason)
    value, noise = a.value - b.value, NOISE * max(abs(a.value), abs(b.value))
    replicates = a.replicates - b.replicates
    if abs(value) <= noise and not (np.abs(replicates) > noise).any():
        return Difference(0.0, (0.0, 0.0), 1.0, None, "no difference in any resample")
    if resampler.unit_count < 2:
        raise NoIntervalError(f"one {resampler.sample.unit_kind} is too few for a test")
    if found := _across_folds(a, b, noise):
        return found
    if metric.row_test and resampler.independent and (found := _by_row(metric.row_test, a, b)):
        return found
    error = math.sqrt(a.resamples.variance(replicates))
    if isinstance(metric.interval, Norm):
        # Noise lengthens the two vectors unequally, by up to its own length.
        error = max(error, *(math.sqrt(np.nanmean(side.deviations**2)) for side in (a, b)))
    units = min(a.trials()[1], b.trials()[1])
    if error > noise and units >= 2:
        return t_test(value, error, units - 1, f"paired t, {a.resamples.name}")
    return _unanimous(a, b, units)


def _across_folds(a: Measurement[P], b: Measurement[P], noise: float) -> Difference | None:
    """None without folds, or where they are too small to have a value each or to differ."""
    sample, weights = a.resampler.sample, a.resampler.weights
    if sample.folds is None or len(folds := np.unique(sample.folds)) < 2:
        return None
    differences = []
    for fold in folds:
        rows = np.flatnonzero(sample.folds == fold)
        means = []
        for side in (a, b):
            values = [a.metric.value(r.payload.take(rows), weights[rows]) for r in side.readings]
            if None in values:
                return None
            means.append(statistics.mean(value for value in values if value is not None))
        differences.append(means[0] - means[1])
    held = len(sample) / len(folds)
    fitted = a.resampler.row_count - held
    if fitted <= 0 or (error := nadeau_bengio_error(np.array(differences), held / fitted)) <= noise:
        return None
    method = f"Nadeau-Bengio corrected t, mean of {len(folds)} folds"
    return t_test(statistics.mean(differences), error, len(folds) - 1, method)


def _by_row(test: RowTest[P], a: Measurement[P], b: Measurement[P]) -> Difference | None:
    def parts(side: Measurement[P]) -> list[Floats]:
        by_seed = [test.parts(reading.payload) for reading in side.readings]
        return [np.mean(part, axis=0) for part in zip(*by_seed, strict=True)]

    differences = [ours - theirs for ours, theirs in zip(parts(a), parts(b), strict=True)]
    if test.name == "McNemar":
        # Seeds that disagree on a row make it neither a whole win nor a whole loss.
        return mcnemar(differences[0]) if np.isin(differences[0], (-1, 0, 1)).all() else None
    if min(map(len, differences)) < 2:
        return None
    error, freedom = delong_error(differences)
    return t_test(a.value - b.value, error, freedom, "DeLong") if error > NOISE else None


def _unanimous(a: Measurement[P], b: Measurement[P], units: float) -> Difference:
    """Every unit shows the same difference, so there is no spread to test it against."""
    value, p = a.value - b.value, min(1.0, max(2 ** (1 - units), np.finfo(float).tiny))
    try:
        ours, theirs = interval(a), interval(b)
    except NoIntervalError:
        return Difference(value, None, p, None, "sign test")
    low = value - math.hypot(a.value - ours.low, theirs.high - b.value)
    high = value + math.hypot(ours.high - a.value, b.value - theirs.low)
    return Difference(value, (low, high), p, None, "sign test")


def holm_adjust(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.minimum(1.0, np.maximum.accumulate(scaled))
    return [float(p) for p in adjusted[np.argsort(order)]]


def holm(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Adjust a family of comparisons together, and withdraw the verdicts that do not survive."""
    adjusted = iter(holm_adjust([each.p for each in comparisons if each.p is not None]))

    def judged(comparison: Comparison, p: float) -> Comparison:
        withdrawn = {"verdict": "not distinguishable", "reason": None} if p >= ALPHA else {}
        return comparison.model_copy(update={"p_adjusted": p, **withdrawn})

    return [each if each.p is None else judged(each, next(adjusted)) for each in comparisons]


def in_words(comparison: Comparison, n: int) -> str:
    """The verdict as a sentence or two, for a comparison on `n` rows."""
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
    words = f"{a} and {b} are not distinguishable on {metric} with {n:,} rows ({evidence})."
    if comparison.detectable is None:
        return words
    return f"{words} These rows would detect a difference of about {comparison.detectable:.2g}."
