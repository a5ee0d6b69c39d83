"""Comparing the systems of one Outputs."""

from itertools import combinations

from testonce.config.metrics import MetricSettings
from testonce.core.estimate import Comparison
from testonce.core.outputs import Outputs, P
from testonce.metrics.metric import Metric
from testonce.stats.paired import compare, holm


def compare_all(
    metric: Metric[P], outputs: Outputs[P], settings: MetricSettings, *, every_pair: bool
) -> list[Comparison]:
    """The first system against each other one, or every pair, with Holm's correction."""
    seeds = {name: list(payloads.values()) for name, payloads in outputs.systems.items()}
    return holm(
        [
            compare(metric, seeds[a], seeds[b], outputs.sample, settings, names=(a, b))
            for a, b in combinations(seeds, 2)
            if every_pair or a == outputs.name
        ]
    )
