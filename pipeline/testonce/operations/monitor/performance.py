"""Measure a period's labelled rows, and test each metric for a drop from the champion's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from testonce.config.evaluation import MetricSettings
from testonce.core.estimate import Estimate
from testonce.core.format import format_estimate, format_number
from testonce.core.outputs import P, Sample
from testonce.core.record import Evaluation
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import Metric
from testonce.metrics.custom import CustomFunction
from testonce.operations.monitor.signals import Signal, SignalKind
from testonce.report.monitoring import get_deployed_value
from testonce.stats.estimates import estimate, rows_by_group, scale_total
from testonce.stats.two_sample import drop_test, rise_test
from testonce.tasks.monitoring import MonitoredMetrics, TimeBlocks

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
    match_backtest: Callable[[P], TimeBlocks[P] | None] | None = None
    """Pairs a payload with the champion's backtest. None for a task without one."""

    def measure(self, payload: P, sample: Sample, groups: Mapping[str, Array]) -> PeriodMetrics:
        """Measure these rows, which all have a label, overall and in the largest subgroups."""
        own = [n for n, metric in self.metrics.items() if isinstance(metric.tally, CustomFunction)]
        names = dict.fromkeys([self.primary, *self.secondary.shown, *self.secondary.alerting, *own])
        result = PeriodMetrics(self._estimate(list(names), payload, sample))
        totals = {n for n in own if self.metrics[n].grows_with_rows(payload, sample.weights)}
        blocks = self.match_backtest(payload) if self.match_backtest else None
        for name in dict.fromkeys([self.primary, *self.secondary.alerting, *own]):
            old, new = self.reference.metrics.get(name), result.metrics[name]
            old = scale_total(old, new.n) if old and name in totals else old
            signal = self._compare(name, "", "performance", old, new)
            matched = self._compare_blocks(name, blocks, old, new)
            replaces = name in (self.primary, *own)
            result.signals.append(matched if matched and replaces else _confirm(signal, matched))
        for column, row_groups in groups.items():
            known = self.reference.subgroups.get(column, {})
            largest = sorted(rows_by_group(row_groups), key=lambda g: -len(g[1]))[:_MAX_GROUPS]
            for group, rows in largest:
                group_metrics = list(dict.fromkeys([self.primary, *self.secondary.by_group]))
                part = payload.take(rows)
                estimates = self._estimate(group_metrics, part, sample.take(rows))
                result.subgroups.setdefault(column, {})[group] = estimates
                if column in self.muted:
                    continue
                blocks = self._match_group(part, sample.units, rows)
                for name, new in estimates.items():
                    old, where = known.get(group, {}).get(name), f" where {column} is {group}"
                    old = scale_total(old, new.n) if old and name in totals else old
                    signal = self._compare(name, where, "subgroup", old, new)
                    matched = self._compare_blocks(name, blocks, old, new)
                    result.signals.append(_confirm(signal, matched))
        return result

    def _estimate(self, names: list[str], payload: P, sample: Sample) -> dict[str, Estimate]:
        return estimate({n: self.metrics[n] for n in names}, [payload], sample, self.settings)

    def _match_group(self, part: P, units: Ints, rows: Ints) -> TimeBlocks[P] | None:
        """Pair a subgroup with the backtest, in which only a group of whole series can be found."""
        if self.match_backtest is None or np.isin(units[rows], np.delete(units, rows)).any():
            return None
        return self.match_backtest(part)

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
        drop, min_effect = self._measure_drop(metric, old_value, new.value)
        detail = f"from {format_number(old_value)} to {format_estimate(new)}"
        p = _test_by_intervals(metric, drop, old, new)
        return Signal(title, kind, drop, min_effect, p, detail=detail)

    def _compare_blocks(
        self, name: str, blocks: TimeBlocks[P] | None, old: Estimate | None, new: Estimate
    ) -> Signal | None:
        """Test whether a metric got worse by more than it varies from block to block.

        Where the blocks are too few to show that, the intervals of `old` and `new` stand in.
        """
        if blocks is None or min(new.n, sum(map(len, blocks.earlier))) < _MIN_LABELS:
            return None
        metric = self.metrics[name]
        earlier, later = (_measure_each(metric, b, new.n) for b in (blocks.earlier, blocks.new))
        if not earlier.size or len(later) < len(blocks.new):
            return None
        earlier -= max(earlier.mean() - self.secondary.promised.get(name, np.inf), 0)
        before, after = float(earlier.mean()), float(later.mean())
        drop, min_effect = self._measure_drop(metric, before, after)
        # The cube root of a mean loss is close to normal (Wilson and Hilferty, 1931).
        transform = np.cbrt if metric.higher_is_better is False else np.negative
        p = rise_test(transform(earlier), transform(later), blocks.new_size)
        if p is None and (p := _test_by_intervals(metric, drop, old, new)) is None:
            return None
        detail = (
            f"from {format_number(before)} in the backtest to {format_number(after)} on the same "
            "series and steps ahead"
        )
        return Signal(metric.title, "performance", drop, min_effect, p, detail=detail)

    def _measure_drop(self, metric: Metric[P], before: float, after: float) -> tuple[float, float]:
        """Return how much worse a metric got, and the least that may alert."""
        # Coverage alerts only where it falls.
        drop = after - before if metric.higher_is_better is False else before - after
        return drop, self.min_drop * (1 if np.isfinite(metric.bounds[1]) else abs(before))


def _test_by_intervals(
    metric: Metric[P], drop: float, old: Estimate | None, new: Estimate
) -> float | None:
    """Return the p of a drop between two estimates, or None if one has no interval."""
    if old is None or old.value is None or new.value is None or not (old.ci and new.ci):
        return None
    if metric.higher_is_better is False:
        return drop_test(drop, old.ci[1] - old.value, new.value - new.ci[0])
    return drop_test(drop, old.value - old.ci[0], new.ci[1] - new.value)


def _measure_each(metric: Metric[P], blocks: Sequence[P], rows: int) -> Floats:
    """Return the metric in each block where it is defined. A total is scaled to `rows` rows."""
    values = (metric.value(block, for_rows=rows) for block in blocks)
    return np.array([value for value in values if value is not None])


def _confirm(signal: Signal, matched: Signal | None) -> Signal:
    """Return a signal that alerts only if the comparison with the backtest agrees."""
    if signal.p is None or matched is None or matched.p is None:
        return signal
    return replace(signal, p=max(signal.p, matched.p))
