"""The share of rows for which something holds, with the same intervals as any metric."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from testonce.config.metrics import MetricSettings
from testonce.core.arrays import Array, Bools
from testonce.core.estimate import Estimate
from testonce.core.outputs import Sample
from testonce.metrics.classification import classification_metrics
from testonce.metrics.classified import Classified
from testonce.metrics.metric import Metric
from testonce.stats.estimates import estimate, estimate_by_group

_CLASSES = ("no", "yes")
_SHARE = "selection_rate"


def as_binary(target: Bools, prediction: Bools) -> Classified:
    return Classified(_CLASSES, target.astype(np.intp), prediction.astype(np.intp), positive=1)


def binary_metrics(measuring: MetricSettings, *names: str) -> dict[str, Metric[Classified]]:
    """These metrics, for payloads made by `as_binary`."""
    declared = classification_metrics(_CLASSES, 1, measuring)
    return {name: declared[name] for name in names}


def rate(flags: Sequence[Bools], sample: Sample, measuring: MetricSettings) -> Estimate:
    """`flags` has an array for each seed."""
    seeds = [as_binary(seed, seed) for seed in flags]
    return estimate(binary_metrics(measuring, _SHARE), seeds, sample, measuring)[_SHARE]


def rates_by_group(
    flags: Sequence[Bools], sample: Sample, groups: Array, measuring: MetricSettings
) -> dict[str, Estimate]:
    seeds = [as_binary(seed, seed) for seed in flags]
    found = estimate_by_group(binary_metrics(measuring, _SHARE), seeds, sample, groups, measuring)
    return {name: estimates[_SHARE] for name, estimates in found.items()}


def rate_within(flags: Bools, inside: Bools, sample: Sample, measuring: MetricSettings) -> Estimate:
    if not inside.any():
        return Estimate(value=None, n=0, reason="no such rows")
    return rate([flags[inside]], sample.take(np.flatnonzero(inside)), measuring)


def clearly_differs(measured: Estimate, expected: float, among: int) -> bool:
    """Whether `expected` is outside the interval once that is widened for `among` such looks."""
    if measured.value is None or measured.ci is None:
        return False
    end = measured.ci[1] if expected > measured.value else measured.ci[0]
    widening = float(ndtri(0.025 / among) / ndtri(0.025))
    return abs(expected - measured.value) > widening * abs(end - measured.value)
