"""Compute a measurement's confidence interval, by the method that its metric declares.

The widenings for folds, rare errors and bias, and the interval of a norm, are testonce's own.
`benchmarks/coverage_of_intervals.py` measures their coverage.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaincinv, logit, ndtr, ndtri, stdtrit

from testonce.core.outputs import P
from testonce.core.types import Floats
from testonce.metrics.base import (
    HalfSampling,
    Logit,
    NoInterval,
    Norm,
    Percentile,
    Student,
    Studentized,
    Wilson,
)
from testonce.metrics.tallies import Draws, Sums
from testonce.stats.measurement import Measurement
from testonce.stats.resampling import SEED

ALPHA = 0.05
TOLERANCE = 1e-12
"""A relative spread this small is rounding."""
MAX_STRAY_SHARE = 0.02
"""Errors up to this share may be strays, which say nothing of groups that fail throughout."""
FOLD_WIDENING = 1.25
"""Folds share training rows, so their errors are correlated. The variance grows little for a
stable model, and about doubles for one that fits noise; this factor on the width lies between."""
BIAS_MARGIN = 1.5
"""Resampling understates a bias where the rows are few, so a lower limit takes off more."""
UNSEEN_SKEW = 3.0
"""A sample that lacks the rare large values understates their skew, so this much is added."""
_HANDFUL = 8  # with more units, under 0.2% of the resamples hold only one


@dataclass(frozen=True)
class ConfidenceInterval:
    """The limits of an interval, and the name of the method that gave them."""

    low: float
    high: float
    method: str
    undefined: int = 0
    """The number of resamples that were left out, since the metric is undefined in them."""


class NoIntervalError(Exception):
    """Raised where there can be no interval or test. The message is the reason."""


def t_quantile(units: Floats | float, alpha: float = ALPHA) -> Floats:
    """Return the two-sided critical value of Student's (1908) t, in the shape of `units`."""
    return np.asarray(stdtrit(np.maximum(units - 1, 1), 1 - alpha / 2))


def wilson(share: Floats | float, trials: Floats | float, alpha: float = ALPHA) -> Floats:
    """Compute Wilson's (1927) score interval for a share of `trials`.

    The result has the shape (2, ...): the lower limits, and then the upper ones.

    >>> wilson(1.0, 20).round(2).tolist()
    [0.84, 1.0]
    """
    z2_per_trial = ndtri(1 - alpha / 2) ** 2 / trials
    margin = np.sqrt(z2_per_trial * share * (1 - share) + z2_per_trial**2 / 4)
    return np.asarray((share + z2_per_trial / 2 + np.array([-margin, margin])) / (1 + z2_per_trial))


def effective_trials(
    share: Floats | float,
    variance: Floats | float,
    trials: Floats | float,
    units: Floats | float,
    alpha: float = ALPHA,
) -> Floats:
    """Compute how many independent trials would give a share this variance.

    This follows Korn and Graubard (1998). The trials are cut for a variance that rests on few
    units. Where the resamples show no variance at all, as for 20 right out of 20, each unit counts
    as one trial. The arguments broadcast to one shape, such as (points,), which the result has.
    """
    spread = share * (1 - share)
    with np.errstate(all="ignore"):
        implied = (
            np.divide(spread, variance) * (ndtri(1 - alpha / 2) / t_quantile(units, alpha)) ** 2
        )
    informative = (variance > TOLERANCE**2) & (spread > TOLERANCE) & (units > 1 + TOLERANCE)
    return np.minimum(trials, np.where(informative, np.maximum(implied, 1), units))


@np.errstate(over="ignore")  # limits that overflow are refused below
def compute_interval(measured: Measurement[P], alpha: float = ALPHA) -> ConfidenceInterval:
    """Compute the interval, which always holds the value and lies within the metric's bounds.

    Raise `NoIntervalError` if there can be none.
    """
    method, resampler = measured.metric.interval, measured.resampler
    if isinstance(method, NoInterval):
        raise NoIntervalError(method.reason)
    is_exact = measured.metric.is_exact
    if is_exact and all(is_exact(result.payload) for result in measured.defined):
        return ConfidenceInterval(measured.value, measured.value, "exact for a constant predictor")
    if resampler.unit_count < 2 and not (isinstance(method, Wilson) and resampler.independent):
        raise NoIntervalError(f"one {resampler.sample.unit_kind} is too few for an interval")
    if resampler.sample.folds is not None:
        alpha = float(2 * ndtr(FOLD_WIDENING * ndtri(alpha / 2)))
    match method:
        case Wilson():
            interval = _wilson_interval(measured, method, alpha)
        case Logit():
            interval = _logit_interval(measured, alpha)
        case Student():
            interval = _student_interval(measured, method, alpha)
        case Percentile():
            interval = _percentile_interval(measured, alpha)
        case Studentized():
            interval = _studentized_interval(measured, method, alpha)
        case Norm():
            interval = _norm_interval(measured, alpha)
        case HalfSampling():
            interval = _half_sample_interval(measured, alpha)
    (lower_bound, upper_bound), value = measured.metric.bounds, measured.value
    if not math.isfinite(interval.high - interval.low):
        raise NoIntervalError("the values are too large for an interval")
    low, high = (
        max(lower_bound, min(interval.low, value)),
        min(upper_bound, max(interval.high, value)),
    )
    return ConfidenceInterval(float(low), float(high), interval.method, interval.undefined)


def _count_undefined(replicates: Floats) -> int:
    """Count the NaN among `replicates`, shape (resamples,)."""
    return int(np.isnan(replicates).sum())


def _wilson_interval(measured: Measurement[P], method: Wilson, alpha: float) -> ConfidenceInterval:
    """Compute Wilson's interval: on the counts for a binomial share, else on effective trials."""
    lower_bound, upper_bound = measured.metric.bounds
    if lower_bound == upper_bound:
        raise NoIntervalError("it can take only one value")

    def as_share(values: Floats) -> Floats:
        return (
            values / (2 - values)
            if method.jaccard
            else (values - lower_bound) / (upper_bound - lower_bound)
        )

    share = as_share(np.asarray(measured.value))
    name, undefined = "Wilson on TP/(TP+FP+FN)" if method.jaccard else "Wilson", 0
    if method.binomial and measured.resampler.independent:
        limits = wilson(share, measured.trials()[0], alpha)
    else:
        limits = _share_limits(measured, float(share), as_share(measured.replicates), alpha)
        name, undefined = (
            f"{name}, {measured.resamples.name}",
            _count_undefined(measured.replicates),
        )
    low, high = (
        2 * limits / (1 + limits)
        if method.jaccard
        else lower_bound + limits * (upper_bound - lower_bound)
    )
    return ConfidenceInterval(low, high, name, undefined)


def _share_limits(
    measured: Measurement[P], share: float, replicates: Floats, alpha: float
) -> Floats:
    """Return Wilson's limits on the effective trials, widened where one of the outcomes is rare.

    `replicates` has the shape (resamples,), and the result (2,).
    """
    resamples, (trials, units) = measured.resamples, measured.trials()
    variance = float(resamples.variance(replicates))
    trials = float(effective_trials(share, variance, trials, units, alpha))
    low, high = wilson(share, trials, alpha)
    rare = min(share, 1 - share)
    if not (rare > TOLERANCE and variance > TOLERANCE**2):
        return np.array([low, high])
    # From here on, the limits are those of the rarer outcome.
    flipped = share > 0.5
    if flipped:
        low, high, replicates = 1 - high, 1 - low, 1 - replicates
    # After a count of one to three, Wilson's limit lies too far from 0. Poisson's takes over.
    low = min(low, gammaincinv(rare * trials, alpha) / trials)
    if measured.resampler.sample.unit_kind in ("group", "block"):
        high = max(high, _grouped_upper_limit(measured, rare, replicates, alpha))
    return np.array([1 - high, 1 - low] if flipped else [low, high]).clip(0, 1)


def _grouped_upper_limit(
    measured: Measurement[P], rare: float, replicates: Floats, alpha: float
) -> float:
    """Return an upper limit for a rare outcome that may crowd into a few groups or blocks.

    A sample with too few of those is low and also varies too little, so the t limit is moved by the
    first term of the expansion of Cornish and Fisher (1938). Its floor for groups comes from the
    rule of three (Hanley and Lippman-Hand, 1983). `replicates` has the shape (resamples,).
    """
    resamples, units = measured.resamples, measured.trials()[1]
    error, skewness = math.sqrt(resamples.variance(replicates)), resamples.skewness(replicates)
    floor = 0.0
    if measured.metric.bounds != (0, 1):
        # Unequal costs have a long tail that the sample understates, so a lognormal's is assumed.
        skewness = max(skewness, min(1, 3 * error / rare) * (1 - 2 * rare))
    elif measured.resampler.sample.unit_kind == "group":
        # By the rule of three, this share of groups could fail throughout with none of them drawn.
        floor = min(rare, MAX_STRAY_SHARE) + 1 - alpha ** (1 / units)
    shift = skewness * (2 * ndtri(1 - alpha / 2) ** 2 + 1) / 6
    return max(floor, float(rare + (t_quantile(units, alpha) + shift) * error))


def _logit_interval(measured: Measurement[P], alpha: float) -> ConfidenceInterval:
    """Compute a t interval on the logit scale by the delta method, or Wilson's without spread."""
    value, replicates = measured.value, measured.replicates
    trials, units = measured.trials()
    error = float(np.sqrt(measured.resamples.variance(replicates)))
    if not (error > TOLERANCE and TOLERANCE < value < 1 - TOLERANCE and units >= 2):
        low, high = wilson(value, min(trials, units), alpha)
        return ConfidenceInterval(
            low, high, f"Wilson on the {measured.resampler.sample.unit_kind}s"
        )
    margin = t_quantile(units, alpha) * error / (value * (1 - value))
    low, high = expit(logit(value) + np.array([-margin, margin]))
    return ConfidenceInterval(
        low, high, f"logit t, {measured.resamples.name}", _count_undefined(replicates)
    )


def _standard_error(measured: Measurement[P]) -> float:
    error = float(np.sqrt(measured.resamples.variance(measured.replicates)))
    if not error > TOLERANCE * abs(measured.value):
        raise _no_spread_error(measured)
    return error


def _no_spread_error(measured: Measurement[P]) -> NoIntervalError:
    kind = measured.resampler.sample.unit_kind
    return NoIntervalError(f"the {kind}s show no spread from which to make an interval")


def _student_interval(
    measured: Measurement[P], method: Student, alpha: float
) -> ConfidenceInterval:
    """Compute a t interval on the resampled standard error (Efron and Tibshirani, 1993)."""
    margin = float(t_quantile(measured.trials()[1], alpha)) * _standard_error(measured)
    value, name = measured.value, f"t, {measured.resamples.name}"
    bias = max(0.0, measured.resamples.bias(value, measured.replicates)) if method.inflated else 0
    if method.log_shortfall and value < 1:
        shortfall, corrected = 1 - value, 1 - value + bias
        low = 1 - shortfall * np.exp(margin / shortfall)
        high, name = 1 - corrected * np.exp(-margin / corrected), f"log {name}"
    else:
        low, high = value - margin, value - bias + margin
    return ConfidenceInterval(
        low - BIAS_MARGIN * bias, high, name, _count_undefined(measured.replicates)
    )


def _percentile_interval(measured: Measurement[P], alpha: float) -> ConfidenceInterval:
    """Compute Hesterberg's (2014) expanded percentile interval, which is wider for few units."""
    units = measured.resampler.unit_count
    tail = ndtr(-np.sqrt(units / (units - 1)) * t_quantile(units, alpha))
    low, high = np.nanquantile(measured.replicates, [tail, 1 - tail])
    if not high - low > TOLERANCE * abs(measured.value):
        raise _no_spread_error(measured)
    return ConfidenceInterval(
        low, high, f"percentile {measured.resamples.name}", _count_undefined(measured.replicates)
    )


def _studentized_interval(
    measured: Measurement[P], method: Studentized[P], alpha: float
) -> ConfidenceInterval:
    """Compute the bootstrap-t interval of a mean loss (Efron and Tibshirani, 1993)."""
    _standard_error(measured)
    resamples = measured.resampler.bootstrap
    draws, results = resamples.draws, measured.defined
    losses = sum(method.losses(result.payload) for result in results) / len(results)
    centre = np.asarray(np.average(losses, weights=draws.weights))
    # In units of the mean loss and the total weight, so that no square overflows.
    shares = draws.weights / draws.weights.sum()
    size = np.bincount(draws.units, shares)
    excess = np.bincount(draws.units, shares * (losses / centre - 1))
    moments = Sums.of_columns(np.column_stack([size, excess, size**2, size * excess, excess**2]))
    by_unit = Draws(np.ones(len(size)), np.arange(len(size)), draws.counts)
    totals = moments.totals(by_unit)
    sizes, excesses, size_squares, products, excess_squares = totals[:, totals[0] > 0]
    shift = excesses / sizes
    squares = excess_squares - 2 * shift * products + shift**2 * size_squares
    error = np.sqrt((excess**2).sum())
    # A resample that misses the few large losses has next to no spread, and an unbounded t.
    pivots = shift / np.maximum(np.sqrt(np.abs(squares)) / sizes, error / 4)
    lower = np.quantile(pivots, alpha / 2)
    # Of a handful of units, many resamples hold only one. They would drive the lower limit to 0,
    # though it is the upper one that skewed losses put at risk.
    if len(size) <= _HANDFUL:
        pivots = pivots[np.count_nonzero(draws.counts[:, totals[0] > 0], axis=0) > 1]
    upper = np.quantile(pivots, 1 - alpha / 2)
    # The bootstrap of a handful of units has too few outcomes to reach its tails.
    min_pivot = t_quantile(len(size), alpha) * np.sqrt(len(size) / (len(size) - 1))
    error *= np.sqrt(measured.resamples.serial_inflation(measured.replicates))
    below, above = error * max(upper, min_pivot), error * max(-lower, min_pivot)
    # A mean loss is above 0, so from half the value down the limit nears 0 as Poisson's does.
    limits = centre * np.array([1 - below if below < 0.5 else np.exp(1 - 2 * below) / 2, 1 + above])
    offset = measured.value - method.link(centre)  # a mean of roots is not the root of the mean
    low, high = method.link(limits) + offset
    return ConfidenceInterval(low, high, f"studentized {resamples.name}")


def _norm_interval(measured: Measurement[P], alpha: float) -> ConfidenceInterval:
    """Compute the interval of a vector's length.

    By the triangle inequality, noise adds at most its own length. It takes off far less.
    """
    quantile = float(t_quantile(measured.trials()[1], alpha))
    above = quantile * _standard_error(measured)
    below = np.nanquantile(measured.deviations, 1 - alpha / 2) * quantile / ndtri(1 - alpha / 2)
    name = f"bias bound, {measured.resamples.name}"
    return ConfidenceInterval(measured.value - below, measured.value + above, name)


def _half_sample_interval(measured: Measurement[P], alpha: float) -> ConfidenceInterval:
    """Compute a bootstrap-t interval from the units' influences, never narrower than Student's.

    The half-samples give the standard error, and the influences its skew. The longer tail gets
    more room, by the first term of the expansion of Cornish and Fisher (1938).
    """
    error, resamples = _standard_error(measured), measured.resampler.half_samples
    influences = resamples.influences(measured.replicates) / error
    units, centred = len(influences), influences - influences.mean()
    drawn = np.random.default_rng(SEED).choice(centred, (1000, units))
    # A resample that misses the few large values has next to no spread, and an unbounded t.
    spread = np.maximum(drawn.std(axis=1, ddof=1), influences.std() / 4 + TOLERANCE)
    pivots = drawn.mean(axis=1) * math.sqrt(units) / spread
    upper, lower = np.quantile(pivots, [1 - alpha / 2, alpha / 2])
    min_pivot = float(t_quantile(units, alpha))
    skewness = np.clip((centred**3).mean() / (centred.std() + TOLERANCE) ** 3, -1, 1)
    shift = UNSEEN_SKEW * skewness * (2 * ndtri(1 - alpha / 2) ** 2 + 1) / 6 / math.sqrt(units)
    return ConfidenceInterval(
        measured.value - error * (max(upper, min_pivot) + max(-shift, 0)),
        measured.value + error * (max(-lower, min_pivot) + max(shift, 0)),
        f"studentized, {resamples.name}",
        _count_undefined(measured.replicates[resamples.draws.counts.any(axis=0)]),
    )
