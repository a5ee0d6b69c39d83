"""The families of metrics for generated text, and which of them a config asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from testonce.config.schema import Config
from testonce.core.errors import InputError, did_you_mean
from testonce.metrics.bleu import generation_metrics
from testonce.metrics.generated import Generated
from testonce.metrics.metric import Metric
from testonce.metrics.names import canonical


@dataclass(frozen=True)
class Family:
    declare: Callable[[Config], Mapping[str, Metric[Generated]]]
    """It counts nothing and loads nothing: that waits until a metric is measured."""
    on_request: bool = False
    """It is measured only where `metric` or `generation.metrics` names one of its metrics."""
    signature: Callable[[Config], Mapping[str, str]] = lambda _: {}
    """For the report: the settings that its values depend on, by title."""


FAMILIES = [
    Family(lambda config: generation_metrics(config.metrics.tokenize)),
]


def chosen_families(config: Config) -> list[Family]:
    known = [name for family in FAMILIES for name in family.declare(config)]
    for name in config.generation.metrics:
        if canonical(name) not in known:
            hint = did_you_mean(canonical(name), known)
            raise InputError(f"generation.metrics: there is no metric {name!r}. {hint}")
    wanted = set(map(canonical, [*config.generation.metrics, config.metric or ""]))
    return [f for f in FAMILIES if not f.on_request or wanted & f.declare(config).keys()]
