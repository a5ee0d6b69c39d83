"""Comparing the systems of one Outputs."""

from itertools import combinations

from testonce.config.metrics import MetricSettings
from testonce.core.estimate import Comparison
from testonce.core.outputs import Outputs, P
from testonce.metrics.metric import Metric
from testonce.stats.measuring import measure
from testonce.stats.paired import compare_measured, holm
from testonce.stats.resampling import Resampler


def compare_all(
    metric: Metric[P], outputs: Outputs[P], settings: MetricSettings, *, every_pair: bool
) -> list[Comparison]:
    """The first system against each other one, or every pair, with Holm's correction."""
    if len(outputs.systems) < 2:
        return []
    resampler = Resampler(outputs.sample, settings.resamples)
    measured = {
        name: measure([metric], list(seeds.values()), resampler)[0]
        for name, seeds in outputs.systems.items()
    }
    return holm(
        [
            compare_measured(measured[a], measured[b], (a, b))
            for a, b in combinations(measured, 2)
            if every_pair or a == outputs.name
        ]
    )
