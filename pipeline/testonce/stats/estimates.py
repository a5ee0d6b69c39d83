"""Estimate metrics with their intervals: on all rows, by subgroup, and the gap between those."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from testonce.config.evaluation import MetricSettings
from testonce.core.estimate import DeployedEstimate, Estimate
from testonce.core.outputs import P, Sample
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import Metric, row_weights
from testonce.stats.intervals import ALPHA, NoIntervalError, compute_interval
from testonce.stats.measurement import Measurement, SeedMeasurement, measure
from testonce.stats.resampling import Resampler

MIN_UNITS = 15
"""With fewer independent units than this, a run warns that its intervals are rough."""


def estimate(
    metrics: Mapping[str, Metric[P]], seeds: Sequence[P], sample: Sample, settings: MetricSettings
) -> dict[str, Estimate]:
    """Estimate each metric with its 95% interval, by name.

    `seeds` holds one payload for each seed, all on the rows of `sample`. An estimate is the mean
    over the seeds, and its `deployed` is the first seed's value.
    """
    measured = measure(metrics.values(), seeds, Resampler(sample, settings.resamples))
    return dict(zip(metrics, map(_summarise, measured), strict=True))


def estimate_by_group(
    metrics: Mapping[str, Metric[P]],
    seeds: Sequence[P],
    sample: Sample,
    groups: Array,
    settings: MetricSettings,
) -> dict[str, dict[str, Estimate]]:
    """Estimate each metric in each subgroup, by subgroup and then by metric.

    `groups` has the shape (rows,). Each subgroup is resampled on its own, so none is ever lost.
    """
    return {
        name: estimate(metrics, [seed.take(rows) for seed in seeds], sample.take(rows), settings)
        for name, rows in rows_by_group(groups)
    }


def scale_total(total: Estimate, rows: int) -> Estimate:
    """Return what the deployed model's total over some rows comes to for this many."""
    if (found := total.of_deployed()).value is None:
        return total
    factor = rows / total.n
    ci = None if found.ci is None else (found.ci[0] * factor, found.ci[1] * factor)
    return Estimate(value=found.value * factor, ci=ci, method=total.method, n=total.n)


def rows_by_group(groups: Array) -> Iterator[tuple[str, Ints]]:
    """Yield each group's name and row positions, in the order of the names.

    `groups` has the shape (rows,), and each group's positions (rows of the group,).
    """
    labels = list(map(str, groups.tolist()))
    codes = {name: code for code, name in enumerate(sorted(set(labels)))}
    coded = np.fromiter(map(codes.__getitem__, labels), dtype=np.intp, count=len(labels))
    parts = np.split(np.argsort(coded, kind="stable"), np.cumsum(np.bincount(coded)))
    return zip(codes, parts[: len(codes)], strict=True)


def _summarise(measured: Measurement[P]) -> Estimate:
    """Turn a measurement into an estimate, with notes on whatever it leaves out."""
    per_seed = [r.value if isinstance(r, SeedMeasurement) else None for r in measured.by_seed]
    values = [value for value in per_seed if value is not None]
    reasons = [reason for reason in measured.by_seed if isinstance(reason, str)]
    rows = measured.resampler.row_count
    if not values:
        undefined = DeployedEstimate(value=None)
        return Estimate(
            value=None, n=rows, per_seed=per_seed, reason=reasons[0], deployed=undefined
        )
    notes = [result.remark for result in measured.defined if result.remark][:1]
    if reasons:
        notes.append(f"{len(reasons)} of {len(per_seed)} seeds are left out, as {reasons[0]}")
    ci = method = None
    try:
        interval = compute_interval(measured)
    except NoIntervalError as reason:
        notes.append(str(reason))
    else:
        ci, method = (interval.low, interval.high), interval.method
        if interval.undefined:
            size, lost = measured.resamples.draws.size, interval.undefined
            notes.append(f"{lost} of {size} resamples are left out, as it is undefined there")
    return Estimate(
        value=measured.value,
        ci=ci,
        method=method,
        n=rows,
        sd=statistics.stdev(values) if len(values) > 1 else None,
        per_seed=per_seed,
        reason="; ".join(notes) or None,
        deployed=_estimate_deployed(measured, ci),
    )


def _estimate_deployed(
    measured: Measurement[P], ci_of_mean: tuple[float, float] | None
) -> DeployedEstimate:
    """Estimate the metric of the first seed, which is the model to deploy."""
    first = measured.by_seed[0]
    if not isinstance(first, SeedMeasurement):
        return DeployedEstimate(value=None)
    if all(result is first for result in measured.by_seed):
        return DeployedEstimate(value=first.value, ci=ci_of_mean)
    try:
        interval = compute_interval(replace(measured, by_seed=[first]))
    except NoIntervalError:
        return DeployedEstimate(value=first.value)
    return DeployedEstimate(value=first.value, ci=(interval.low, interval.high))


def sample_warnings(sample: Sample) -> list[str]:
    """Return a warning if the sample has too few independent units for useful intervals."""
    _, units = np.unique(sample.units, return_inverse=True)
    sizes = np.bincount(units, row_weights(len(sample), sample.weights))
    effective_count = round(sizes.sum() ** 2 / (sizes**2).sum()) if sizes.any() else 0
    if effective_count >= MIN_UNITS:
        return []
    kind = "time block" if sample.unit_kind == "block" else sample.unit_kind
    counted = f"{len(sizes):,} {kind}{'' if len(sizes) == 1 else 's'}"
    if len(sizes) < MIN_UNITS:
        return [f"The intervals rest on only {counted}, so they are rough."]
    return [
        f"The {counted} weigh so unevenly that they count as {effective_count}, so intervals are "
        "rough."
    ]


def estimate_gap(
    metric: Metric[P], payload: P, sample: Sample, groups: Array, settings: MetricSettings
) -> Estimate:
    """Estimate the largest minus the smallest subgroup value. `groups` has the shape (rows,).

    Noise alone makes such a gap positive, so a bootstrap of it never reaches 0. The interval is
    built from Newcombe's (1998) for the differences between all pairs of groups instead, with
    Bonferroni's correction (Dunn, 1961) on the lower limit. This combination is testonce's own.
    """
    by_group = [
        measure([metric], [payload.take(rows)], Resampler(sample.take(rows), settings.resamples))[0]
        for _, rows in rows_by_group(groups)
    ]
    defined = [measured for measured in by_group if measured.defined]
    rows = len(np.unique(sample.rows))
    if len(defined) < 2:
        return Estimate(value=None, n=rows, reason="fewer than two groups have a value")
    values = [measured.value for measured in defined]
    value, ci, notes = max(values) - min(values), None, []
    if left_out := len(by_group) - len(defined):
        notes.append(f"{left_out} of {len(by_group)} groups are left out, as they have no value")
    try:
        # Any pair could raise the lower limit by luck, so the pairs share its error rate. The
        # upper limit fails only if that of the truly widest pair does.
        low = _pair_limits(defined, ALPHA / math.comb(len(defined), 2))[0].max()
        high = _pair_limits(defined, ALPHA)[1].max()
    except NoIntervalError as reason:
        notes.append(f"a group has no interval: {reason}")
    else:
        ci = min(max(low, 0.0), value), max(value, min(high, metric.bounds[1] - metric.bounds[0]))
    return Estimate(
        value=value,
        ci=ci,
        method=None if ci is None else "simultaneous intervals of all pairs of groups",
        n=rows,
        reason="; ".join(notes) or None,
    )


def _pair_limits(by_group: Sequence[Measurement[P]], alpha: float) -> tuple[Floats, Floats]:
    """Compute Newcombe's (1998) limits for the difference of every ordered pair of groups.

    They follow from each group's own interval, and have the shape (pairs,).
    """
    values = np.array([measured.value for measured in by_group])
    intervals = [compute_interval(measured, alpha) for measured in by_group]
    below = values - [each.low for each in intervals]
    above = [each.high for each in intervals] - values
    first, second = np.nonzero(~np.eye(len(values), dtype=bool))
    differences = values[first] - values[second]
    return (
        differences - np.hypot(below[first], above[second]),
        differences + np.hypot(above[first], below[second]),
    )
