"""Measure a period's labelled rows, and test each metric for a drop from the champion's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from testonce.config.evaluation import MetricSettings
from testonce.core.estimate import Estimate
from testonce.core.format import format_estimate, format_number
from testonce.core.outputs import P, Sample
from testonce.core.record import Evaluation
from testonce.core.types import Array
from testonce.metrics.base import Metric
from testonce.metrics.custom import CustomFunction
from testonce.operations.monitor.signals import Signal, SignalKind
from testonce.report.monitoring import get_deployed_value
from testonce.stats.estimates import estimate, rows_by_group, scale_total
from testonce.stats.two_sample import drop_test
from testonce.tasks.monitoring import MonitoredMetrics

_MIN_LABELS = 10
_MAX_GROUPS = 30


@dataclass
class PeriodMetrics:
    """The metrics of one period, and a signal for each of those that may alert."""

    metrics: dict[str, Estimate] = field(default_factory=dict)
    subgroups: dict[str, dict[str, dict[str, Estimate]]] = field(default_factory=dict)
    """The metrics by column, group and name."""
    signals: list[Signal] = field(default_factory=list)


@dataclass(frozen=True)
class MetricMonitor(Generic[P]):
    """Compare the metrics on new rows with the champion's `reference` evaluation."""

    metrics: Mapping[str, Metric[P]]
    primary: str
    secondary: MonitoredMetrics
    reference: Evaluation
    settings: MetricSettings
    min_drop: float
    """The drop that may alert. For an unbounded metric, it is a share of the champion's value."""
    muted: Collection[str] = ()
    """The columns whose groups are measured, and never alert."""

    def measure(self, payload: P, sample: Sample, groups: Mapping[str, Array]) -> PeriodMetrics:
        """Measure these rows, which all have a label, overall and in the largest subgroups."""
        own = [n for n, metric in self.metrics.items() if isinstance(metric.tally, CustomFunction)]
        names = dict.fromkeys([self.primary, *self.secondary.shown, *self.secondary.alerting, *own])
        result = PeriodMetrics(self._estimate(list(names), payload, sample))
        totals = {n for n in own if self.metrics[n].grows_with_rows(payload, sample.weights)}
        for name in dict.fromkeys([self.primary, *self.secondary.alerting, *own]):
            old, new = self.reference.metrics.get(name), result.metrics[name]
            old = scale_total(old, new.n) if old and name in totals else old
            result.signals.append(self._compare(name, "", "performance", old, new))
        for column, row_groups in groups.items():
            known = self.reference.subgroups.get(column, {})
            largest = sorted(rows_by_group(row_groups), key=lambda g: -len(g[1]))[:_MAX_GROUPS]
            for group, rows in largest:
                group_metrics = list(dict.fromkeys([self.primary, *self.secondary.by_group]))
                estimates = self._estimate(group_metrics, payload.take(rows), sample.take(rows))
                result.subgroups.setdefault(column, {})[group] = estimates
                for name, new in () if column in self.muted else estimates.items():
                    old, where = known.get(group, {}).get(name), f" where {column} is {group}"
                    old = scale_total(old, new.n) if old and name in totals else old
                    result.signals.append(self._compare(name, where, "subgroup", old, new))
        return result

    def _estimate(self, names: list[str], payload: P, sample: Sample) -> dict[str, Estimate]:
        return estimate({n: self.metrics[n] for n in names}, [payload], sample, self.settings)

    def _compare(
        self, name: str, where: str, kind: SignalKind, old: Estimate | None, new: Estimate
    ) -> Signal:
        """Return the signal of a one-sided test that a metric got worse."""
        metric = self.metrics[name]
        title = metric.title + where
        if old is None or old.value is None or old.ci is None:
            return Signal(title, kind, reason="the champion has no such figure to compare with")
        if new.value is None or new.ci is None:
            return Signal(title, kind, reason=new.reason or "it has no interval")
        if min(old.n, new.n) < _MIN_LABELS:
            return Signal(title, kind, reason=f"one side has under {_MIN_LABELS} labels")
        old_value = get_deployed_value(old)
        if metric.higher_is_better is not False:  # coverage alerts only where it falls
            drop, margins = old_value - new.value, (old.value - old.ci[0], new.ci[1] - new.value)
        else:
            drop, margins = new.value - old_value, (old.ci[1] - old.value, new.value - new.ci[0])
        min_effect = self.min_drop * (1 if np.isfinite(metric.bounds[1]) else abs(old_value))
        detail = f"from {format_number(old_value)} to {format_estimate(new)}"
        return Signal(title, kind, drop, min_effect, drop_test(drop, *margins), detail=detail)
