"""Test the difference between two systems' corrected means."""

import math

import numpy as np

from testonce.core.estimate import Comparison
from testonce.metrics.verdicts import (
    JudgedVerdicts,
    VerdictScale,
    unseen_error_variance,
)
from testonce.stats.intervals import ALPHA
from testonce.stats.measurement import Measurement
from testonce.stats.paired import compare_measured, t_test


def compare_means(
    first: Measurement[JudgedVerdicts],
    second: Measurement[JudgedVerdicts],
    names: tuple[str, str],
    scale: VerdictScale,
) -> Comparison:
    """Test the difference of two corrected means, on the degrees of freedom of the rated rows."""
    plain = compare_measured(first, second, names)
    if plain.difference is None or plain.p is None:
        return plain
    a, b = (side.defined[0].payload for side in (first, second))
    units = first.resampler.sample.units
    if (rated := min(len(np.unique(units[side.rated])) for side in (a, b))) < 3:
        reason = "a test needs people's verdicts on three rows or groups of each system"
        return Comparison(
            a=plain.a, b=plain.b, metric=plain.metric, difference=plain.difference, reason=reason
        )
    variance = float(first.resamples.variance(first.replicates - second.replicates))
    variance += max(unseen_error_variance(scale, side) for side in (a, b))
    if not variance > 0:
        return plain
    method = f"paired t on prediction-powered means, {first.resamples.name}"
    tested = t_test(plain.difference, math.sqrt(variance), rated - 2, method)
    is_better = (plain.difference > 0) == first.metric.higher_is_better
    verdict = "not distinguishable" if tested.p >= ALPHA else "better" if is_better else "worse"
    span = first.metric.bounds[1] - first.metric.bounds[0]
    ci = tested.ci and (max(tested.ci[0], -span), min(tested.ci[1], span))
    fields = {"ci": ci, "p": tested.p, "p_adjusted": tested.p, "detectable": tested.detectable}
    return Comparison.model_validate(
        plain.model_dump() | fields | {"method": method, "verdict": verdict}
    )
