"""Compute metrics over seeds and resamples, with one tally for all the metrics that share it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Generic

import numpy as np

from testonce.core.outputs import P
from testonce.core.types import Floats
from testonce.metrics.base import (
    HalfSampling,
    Logit,
    Metric,
    Norm,
    Percentile,
    UndefinedError,
    Wilson,
    apply_formula,
    tally_rows,
)
from testonce.stats.resampling import Resampler, Resamples


@dataclass(frozen=True)
class SeedMeasurement(Generic[P]):
    """A metric on the payload of one seed, where it is defined."""

    payload: P
    value: float
    remark: str | None
    replicates: Floats
    """The metric in each resample, shape (resamples,)."""
    trials: Floats | None
    """Its trials, shape (2 + resamples,): counted in rows, weighted, and in each resample."""
    deviations: Floats | None
    """For a norm, how far each resample's vector lies from the sample's, shape (resamples,)."""


@dataclass(frozen=True)
class Measurement(Generic[P]):
    """A metric's mean over seeds, on the sample and in each resample."""

    metric: Metric[P]
    resampler: Resampler
    by_seed: list[SeedMeasurement[P] | str]
    """Each seed's measurement or, for a seed without a value, the reason."""

    @cached_property
    def defined(self) -> list[SeedMeasurement[P]]:
        """The measurements of the seeds that have a value."""
        return [result for result in self.by_seed if isinstance(result, SeedMeasurement)]

    @property
    def resamples(self) -> Resamples:
        """The resamples that the metric's interval method uses."""
        return _resamples_for(self.metric, self.resampler)

    @cached_property
    def value(self) -> float:
        """The metric's mean over the seeds that have a value."""
        return statistics.mean(result.value for result in self.defined)

    @cached_property
    def replicates(self) -> Floats:
        """That mean in each resample, shape (resamples,)."""
        return _mean([result.replicates for result in self.defined])

    @property
    def deviations(self) -> Floats:
        """For a norm, the mean of the seeds' deviations, shape (resamples,)."""
        return _mean([r.deviations for r in self.defined if r.deviations is not None])

    def trials(self) -> tuple[float, float]:
        """Return the rows that the value rests on, and their effective number of units."""
        by_seed = [result.trials for result in self.defined if result.trials is not None]
        if isinstance(self.metric.interval, HalfSampling):
            return self.resampler.row_count, len(self.resamples.draws.counts)
        if not by_seed:
            return self.resampler.row_count, self.resampler.unit_count
        trials = _mean(by_seed)
        return float(trials[0]), float(self.resamples.effective_units(trials[1], trials[2:]))


def _mean(arrays: Sequence[Floats]) -> Floats:
    """Average arrays of one shape, element by element."""
    return sum(arrays[1:], arrays[0]) / len(arrays)


def _resamples_for(metric: Metric[P], resampler: Resampler) -> Resamples:
    if isinstance(metric.interval, HalfSampling):
        return resampler.half_samples
    needs_bootstrap = isinstance(metric.interval, Norm | Percentile)
    return resampler.bootstrap if needs_bootstrap else resampler.for_variance


def payloads_equal(a: P, b: P) -> bool:
    """Tell whether two payloads of one kind are equal in every field."""
    names = [each.name for each in fields(a)]  # without what either has cached
    return a is b or all(
        np.array_equal(first_value, second_value)
        if isinstance(first_value, np.ndarray)
        else bool(np.all(first_value == second_value))
        for first_value, second_value in ((getattr(a, name), getattr(b, name)) for name in names)
    )


def measure(
    metrics: Iterable[Metric[P]], seeds: Sequence[P], resampler: Resampler
) -> list[Measurement[P]]:
    """Measure each metric on the payloads of all seeds. Equal payloads are measured once."""
    metrics = list(metrics)
    by_payload: list[list[SeedMeasurement[P] | str]] = []
    for seed, payload in enumerate(seeds):
        equal_seed = next((i for i in range(seed) if payloads_equal(seeds[i], payload)), None)
        by_payload.append(
            _measure_payload(metrics, payload, resampler)
            if equal_seed is None
            else by_payload[equal_seed]
        )
    return [
        Measurement(metric, resampler, [results[position] for results in by_payload])
        for position, metric in enumerate(metrics)
    ]


def _measure_payload(
    metrics: list[Metric[P]], payload: P, resampler: Resampler
) -> list[SeedMeasurement[P] | str]:
    by_tally: dict[object, list[int]] = defaultdict(list)
    for position, metric in enumerate(metrics):
        by_tally[metric.tally, isinstance(metric.interval, Norm)].append(position)
    results: dict[int, SeedMeasurement[P] | str] = {}
    for positions in by_tally.values():
        first = metrics[positions[0]]
        try:
            tally = tally_rows(first.tally, payload, resampler.weights)
        except UndefinedError as reason:
            results |= dict.fromkeys(positions, str(reason))
            continue
        draws = (resampler.counted, resampler.whole, _resamples_for(first, resampler).draws)
        totals = np.concatenate([tally.totals(each) for each in draws], axis=-1)
        del tally  # it is as long as the rows, and so is the next
        for position in positions:
            results[position] = _measure_totals(metrics[position], payload, totals, resampler)
    return [results[position] for position in range(len(metrics))]


def _measure_totals(
    metric: Metric[P], payload: P, totals: Floats, resampler: Resampler
) -> SeedMeasurement[P] | str:
    """Measure a metric from its totals, or return the reason why it has no value.

    `totals` has the shape (..., 2 + resamples): the counted rows, the sample, and each resample.
    """
    whole, resampled = totals[..., 1:2], totals[..., 2:]
    value = float(metric.values(whole)[0])
    if np.isnan(value):
        return metric.undefined
    method, scale = metric.interval, 1.0
    if metric.is_total and metric.is_total(whole)[0]:  # repeated k-fold lists a row several times
        scale = resampler.row_count / len(resampler.sample)
    return SeedMeasurement(
        payload=payload,
        value=value * scale,
        remark=metric.remark(whole) if metric.remark else None,
        replicates=apply_formula(metric.formula, resampled) * scale,
        trials=apply_formula(method.trials, totals) if isinstance(method, Wilson | Logit) else None,
        deviations=apply_formula(metric.formula, resampled - whole)
        if isinstance(method, Norm)
        else None,
    )
