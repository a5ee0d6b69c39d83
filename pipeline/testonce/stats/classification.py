"""Estimate a classifier's curves with their bands, and warn of classes with too few rows.

A share's band is Wilson's (1927) interval at each point, on the effective trials of Korn and
Graubard (1998) where the plain count will not do. Other bands are t intervals on the resampled
standard error (Efron and Tibshirani, 1993). The lower limit at the top of a ROC curve is testonce's
own.
"""

import numpy as np

from testonce.config.evaluation import MetricSettings
from testonce.core.errors import quote_names
from testonce.core.outputs import Sample
from testonce.core.section import Line
from testonce.core.types import Floats
from testonce.metrics.base import UndefinedError
from testonce.metrics.classification.curves import CURVES, Curve, CurveKind, CurvePoints
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.tallies import Draws
from testonce.stats.intervals import effective_trials, t_quantile, wilson
from testonce.stats.resampling import Resampler

MIN_CLASS_UNITS = 10


def estimate_curve(
    kind: CurveKind,
    payload: ClassificationPredictions,
    sample: Sample,
    settings: MetricSettings,
    label: str = "model",
) -> Line | None:
    """Estimate a curve with a pointwise 95% band, or return None where there is no such curve."""
    if not len(payload):
        return None
    try:
        declared = CURVES[kind](payload, settings)
    except UndefinedError:
        return None
    resampler = Resampler(sample, settings.resamples)
    whole = _compute_points(declared, resampler.whole)
    x, y = whole.x[:, 0], whole.y[:, 0]
    shown = np.isfinite(x) & np.isfinite(y)
    if not shown.any() or (not np.isfinite(x[-1]) and declared.x_varies):
        return None
    low = high = None
    if resampler.unit_count > 1:
        with np.errstate(all="ignore"):  # for the points that are not shown
            lower, upper = _compute_band(declared, whole, resampler)
        low, high = np.fmin(lower, y)[shown].tolist(), np.fmax(upper, y)[shown].tolist()
    return Line(
        label=label,
        x=x[shown].tolist(),
        y=y[shown].tolist(),
        low=low,
        high=high,
        style=declared.style,
    )


def _compute_points(declared: Curve, draws: Draws) -> CurvePoints:
    with np.errstate(all="ignore"):
        return declared.points(declared.tally.totals(draws))


def _compute_band(declared: Curve, whole: CurvePoints, resampler: Resampler) -> Floats:
    """Compute the lower and upper limits, shape (2, points): Wilson's for a share, or else t."""
    # A jackknife misjudges a curve that is read off between steps.
    resamples = resampler.bootstrap if declared.x_varies else resampler.for_variance
    resampled = _compute_points(declared, resamples.draws)
    heights = _interpolate(resampled, whole.x[:, 0]) if declared.x_varies else resampled.y
    y, variance = whole.y[:, 0], resamples.variance(heights)
    counted = _compute_points(declared, resampler.counted).trials
    if whole.trials is None or resampled.trials is None or counted is None:
        margin = t_quantile(resampler.unit_count) * np.sqrt(variance)
        return np.array([y - margin, y + margin])
    trials = counted[:, 0]
    if declared.x_varies or not resampler.independent:
        units = resamples.effective_units(whole.trials[:, 0], resampled.trials)
        trials = effective_trials(y, variance, trials, units)
    lower, upper = np.clip(wilson(y, trials), 0, 1)
    if declared.is_monotone:
        # At the top no spread is left to go by, but the truth is no lower than further left.
        lower = np.where(y == 1, np.maximum.accumulate(lower), lower)
    return np.array([lower, upper])


def _interpolate(resampled: CurvePoints, at: Floats) -> Floats:
    """Read each resample's curve at the x values `at`, shape (points, resamples)."""
    heights = np.full(resampled.y.shape, np.nan)
    for resample, (x, y) in enumerate(zip(resampled.x.T, resampled.y.T, strict=True)):
        if (defined := np.isfinite(x) & np.isfinite(y)).any():
            heights[:, resample] = np.interp(at, x[defined], y[defined])
    return heights


def class_warnings(
    payload: ClassificationPredictions, sample: Sample, explained: int | None = None
) -> list[str]:
    """Return a warning if a class has too few rows, or lies in too few units, to measure well.

    The class `explained` is left out if it has no row, since another warning says so.
    """
    size = len(payload.classes)
    _, units = np.unique(sample.units, return_inverse=True)
    counts = np.bincount(np.unique(units * size + payload.target) % size, minlength=size)
    rare = [index for index in np.argsort(counts, kind="stable") if counts[index] < MIN_CLASS_UNITS]
    rare = [index for index in rare if counts[index] or index != explained]
    kind = "time block" if sample.unit_kind == "block" else sample.unit_kind
    if not rare:
        return []
    if len(rare) == 1:
        count, label = counts[rare[0]], payload.classes[rare[0]]
        return [
            f"The class {label!r} occurs in {count} {kind}{'' if count == 1 else 's'}: too few "
            "to say much about how well it is found."
        ]
    labels = quote_names((payload.classes[index] for index in rare), limit=5)
    return [
        f"The classes {labels} each occur in fewer than {MIN_CLASS_UNITS} {kind}s: too few to say "
        "much about how well they are found."
    ]
