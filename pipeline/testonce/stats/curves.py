"""A classifier's curves with their bands."""

import numpy as np

from testonce.config.metrics import MetricSettings
from testonce.core.arrays import Floats
from testonce.core.outputs import Sample
from testonce.core.section import Line
from testonce.metrics.classified import Classified
from testonce.metrics.curves import CURVES, Curve, CurveKind, Points
from testonce.metrics.metric import UndefinedError
from testonce.metrics.tallies import Draws
from testonce.stats.intervals import effective_trials, t_quantile, wilson
from testonce.stats.resampling import Resampler


def curve(
    kind: CurveKind,
    payload: Classified,
    sample: Sample,
    settings: MetricSettings,
    label: str = "model",
) -> Line | None:
    """The curve with a 95% band that holds point by point; None where there is no such curve."""
    if not len(payload):
        return None
    try:
        declared = CURVES[kind](payload, settings)
    except UndefinedError:
        return None
    resampler = Resampler(sample, settings.resamples)
    whole = _points(declared, resampler.whole)
    x, y = whole.x[:, 0], whole.y[:, 0]
    shown = np.isfinite(x) & np.isfinite(y)
    if not shown.any() or (not np.isfinite(x[-1]) and declared.slides):
        return None
    low = high = None
    if resampler.unit_count > 1:
        with np.errstate(all="ignore"):  # for the points that are not shown
            lower, upper = _band(declared, whole, resampler)
        low, high = np.fmin(lower, y)[shown].tolist(), np.fmax(upper, y)[shown].tolist()
    return Line(
        label=label,
        x=x[shown].tolist(),
        y=y[shown].tolist(),
        low=low,
        high=high,
        style=declared.style,
    )


def _points(declared: Curve, draws: Draws) -> Points:
    with np.errstate(all="ignore"):
        return declared.points(declared.tally.totals(draws))


def _band(declared: Curve, whole: Points, resampler: Resampler) -> Floats:
    # A jackknife misjudges a curve that is read off between steps.
    resamples = resampler.bootstrap if declared.slides else resampler.for_variance
    resampled = _points(declared, resamples.draws)
    heights = _read_off(resampled, whole.x[:, 0]) if declared.slides else resampled.y
    y, variance = whole.y[:, 0], resamples.variance(heights)
    counted = _points(declared, resampler.counted).trials
    if whole.trials is None or resampled.trials is None or counted is None:
        reach = t_quantile(resampler.unit_count) * np.sqrt(variance)
        return np.array([y - reach, y + reach])
    trials = counted[:, 0]
    if declared.slides or not resampler.independent:
        units = resamples.effective_units(whole.trials[:, 0], resampled.trials)
        trials = effective_trials(y, variance, trials, units)
    lower, upper = np.clip(wilson(y, trials), 0, 1)
    if declared.never_falls:
        # At the top no spread is left to go by, but the truth is no lower than further left.
        lower = np.where(y == 1, np.maximum.accumulate(lower), lower)
    return np.array([lower, upper])


def _read_off(resampled: Points, at: Floats) -> Floats:
    heights = np.full(resampled.y.shape, np.nan)
    for resample, (x, y) in enumerate(zip(resampled.x.T, resampled.y.T, strict=True)):
        if (defined := np.isfinite(x) & np.isfinite(y)).any():
            heights[:, resample] = np.interp(at, x[defined], y[defined])
    return heights
