"""The gap between the best and the worst subgroup."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from testonce.config.metrics import MetricSettings
from testonce.core.arrays import Array, Floats
from testonce.core.estimate import Estimate
from testonce.core.outputs import P, Sample
from testonce.metrics.metric import Metric
from testonce.stats.estimates import rows_by_group
from testonce.stats.intervals import ALPHA, NoIntervalError, interval
from testonce.stats.measuring import Measurement, Reading, measure
from testonce.stats.resampling import Resampler


def gap(
    metric: Metric[P], seeds: Sequence[P], sample: Sample, groups: Array, settings: MetricSettings
) -> Estimate:
    """The largest minus the smallest group value, averaged over seeds.

    Noise alone makes such a gap positive, so a bootstrap of it never reaches 0. The interval is
    built from those of the differences between all pairs of groups instead.
    """
    by_group = [
        measure(
            [metric],
            [seed.take(rows) for seed in seeds],
            Resampler(sample.take(rows), settings.resamples),
        )[0]
        for _, rows in rows_by_group(groups)
    ]
    defined = [measured for measured in by_group if measured.readings]
    per_seed = [_spread(defined, seed) for seed in range(len(seeds))]
    gaps = [value for value in per_seed if value is not None]
    rows = len(np.unique(sample.rows))
    if not gaps:
        reason = "fewer than two groups have a value"
        return Estimate(value=None, n=rows, per_seed=per_seed, reason=reason)
    value, ci, notes = statistics.mean(gaps), None, []
    if left_out := len(by_group) - len(defined):
        notes.append(f"{left_out} of {len(by_group)} groups are left out, as they have no value")
    if left_out := len(seeds) - len(gaps):
        notes.append(f"{left_out} of {len(seeds)} seeds are left out, as they have no gap")
    try:
        # Any pair could raise the lower limit by luck, so the pairs share its error rate. The
        # upper limit fails only if that of the truly widest pair does.
        low = _pair_limits(defined, ALPHA / math.comb(len(defined), 2))[0].max()
        high = _pair_limits(defined, ALPHA)[1].max()
    except NoIntervalError as reason:
        notes.append(f"a group has no interval: {reason}")
    else:
        # Seeds may disagree on the extreme groups; their mean gap is then above that of the means.
        means = [measured.value for measured in defined]
        high += max(0.0, value - (max(means) - min(means)))
        ci = min(max(low, 0.0), value), max(value, min(high, metric.bounds[1] - metric.bounds[0]))
    return Estimate(
        value=value,
        ci=ci,
        method=None if ci is None else "simultaneous intervals of all pairs of groups",
        n=rows,
        sd=statistics.stdev(gaps) if len(gaps) > 1 else None,
        per_seed=per_seed,
        reason="; ".join(notes) or None,
    )


def _spread(by_group: Sequence[Measurement[P]], seed: int) -> float | None:
    readings = [measured.by_seed[seed] for measured in by_group]
    values = [reading.value for reading in readings if isinstance(reading, Reading)]
    return max(values) - min(values) if len(values) > 1 else None


def _pair_limits(by_group: Sequence[Measurement[P]], alpha: float) -> tuple[Floats, Floats]:
    """Newcombe's limits for the difference of every ordered pair, from each group's own."""
    values = np.array([measured.value for measured in by_group])
    intervals = [interval(measured, alpha) for measured in by_group]
    below = values - [each.low for each in intervals]
    above = [each.high for each in intervals] - values
    first, second = np.nonzero(~np.eye(len(values), dtype=bool))
    differences = values[first] - values[second]
    return (
        differences - np.hypot(below[first], above[second]),
        differences + np.hypot(above[first], below[second]),
    )
