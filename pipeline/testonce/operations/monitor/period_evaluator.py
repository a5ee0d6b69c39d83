"""Evaluate one period: its drift, what that does to the predictions, and its metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.types import Array, Floats, Ints
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.columns import ColumnRules
from testonce.operations.monitor.drift import DriftDetector, build_novelty_signal
from testonce.operations.monitor.findings import PeriodFindings
from testonce.operations.monitor.impact import ImpactMeter, Impacts
from testonce.operations.monitor.new_data import NewData
from testonce.operations.monitor.performance import MetricMonitor, PeriodMetrics
from testonce.operations.monitor.periods import Period
from testonce.operations.monitor.predictions import MonitoredPredictions, PredictionMonitor
from testonce.operations.monitor.reference import Reference
from testonce.operations.monitor.signals import Signal, decide_alerts
from testonce.stats.two_sample import WeightedUnits
from testonce.tasks.monitoring import ObservedLabels


@dataclass(frozen=True)
class PeriodEvaluator:
    """Evaluate periods of the monitored rows. Every array lines up with `positions`."""

    config: Config
    champion: MonitoredModel
    new_data: NewData
    positions: Ints
    cells: pd.DataFrame
    """The features, typed."""
    rules: ColumnRules
    units: WeightedUnits
    labels: ObservedLabels
    predictions: MonitoredPredictions | None
    weights: Floats | None
    subgroups: dict[str, Array]
    tracked: dict[str, Floats]
    detector: DriftDetector
    stored: Reference
    """The champion's own."""
    impact_meter: ImpactMeter | None

    def evaluate(self, period: Period, reference: Reference) -> PeriodFindings:
        """Test a period for drift from `reference`, and its metrics against the champion's."""
        rows, adapter = period.rows, self.champion.adapter
        units, labels = self.units.take(rows), self.labels.take(rows)
        signals = [
            *self._compare_inputs(rows, units, reference),
            *self._flag_new_labels(labels, units),
        ]
        measured, estimated, tracked = PeriodMetrics(), {}, self._summarise_tracked(rows)
        if self.predictions is not None:
            assert reference.predictions is not None and self.stored.predictions is not None
            predictions = self.predictions.values.take(rows)
            outputs = adapter.extract_outputs(predictions)
            signals += reference.predictions.compare(outputs, units)
            estimated = adapter.estimate_without_labels(predictions)
            if (low := self.stored.predictions.compute_low_confidence(outputs)) is not None:
                tracked["low_confidence"] = low
            if (usable := rows[labels.measurable]).size:
                measured = self._measure(self.predictions, usable)
        signals = decide_alerts([*signals, *measured.signals], self.config.monitor.alpha)
        impacts = self._measure_impacts(rows, signals, reference)
        return PeriodFindings(
            period.name,
            rows,
            period.start,
            [
                replace(signal, impact=impacts.by_column.get(signal.column or ""))
                for signal in signals
            ],
            float(labels.labelled.mean()),
            measured,
            estimated,
            tracked,
            reference.name,
            impacts.together,
        )

    def summarise(self, period: Period) -> Reference:
        """Return a period as the reference for a later one."""
        units, monitor = self.units.take(period.rows), None
        if self.predictions is not None:
            outputs = self.champion.adapter.extract_outputs(
                self.predictions.values.take(period.rows)
            )
            monitor = PredictionMonitor(outputs, units, self.detector)
        return self.stored.for_period(period.name, self.cells.iloc[period.rows], units, monitor)

    def _compare_inputs(
        self, rows: Ints, units: WeightedUnits, reference: Reference
    ) -> list[Signal]:
        settings, cells, signals = self.config.monitor, self.cells.iloc[rows], []
        skipped = {*self.rules.ignored}
        for feature in reference.features:
            if (name := feature.column.name) not in cells:
                continue
            if name in self.rules.ignored:
                signals.append(
                    Signal(name, "feature", reason="monitor.ignore names it", column=name)
                )
                continue
            unreadable = self.new_data.unreadable.get(name)
            if exempt := self.rules.is_exempt(name, cells[name]):
                skipped.add(name)
            found = self.detector.compare_feature(
                feature,
                reference.n,
                cells[name],
                units,
                None if unreadable is None else unreadable[self.positions[rows]],
                exempt=exempt,
            )
            signals += [replace(signal, column=name) for signal in found]
        # A column that has moved by itself has its own alert, and needs no second one.
        skipped |= {
            s.column for s in decide_alerts(signals, settings.alpha) if s.alert and s.column
        }
        return [*signals, *reference.compare_relations(cells, units, skipped, settings.min_shift)]

    def _flag_new_labels(self, labels: ObservedLabels, units: WeightedUnits) -> Iterator[Signal]:
        if (unknown := ~labels.measurable[labels.labelled]).any():
            text = "with a label are of no class that the champion knows, and are not measured"
            n, labelled_units = self.champion.reference.n, units.take(labels.labelled)
            yield build_novelty_signal("New labels", "schema", 0, n, unknown, labelled_units, text)

    def _measure(self, predictions: MonitoredPredictions, rows: Ints) -> PeriodMetrics:
        adapter, payload = self.champion.adapter, predictions.build_payload(rows)
        monitor = MetricMonitor(
            self.champion.task.metrics,
            adapter.primary,
            adapter.select_metrics(payload),
            self.champion.evaluation,
            self.config.metrics,
            self.config.monitor.min_drop,
            self.rules.ignored,
            self.champion.match_backtest if adapter.has_backtest else None,
        )
        sample = Sample(
            self.positions[rows],
            self.units.codes[rows],
            "group" if "group" in self.new_data.roles else "row",
            None if self.weights is None else self.weights[rows],
        )
        groups = {column: names[rows] for column, names in self.subgroups.items()}
        return monitor.measure(payload, sample, groups)

    def _measure_impacts(self, rows: Ints, signals: list[Signal], reference: Reference) -> Impacts:
        """Measure the impact of the columns that alert, those that moved most first."""
        alerts = sorted((s for s in signals if s.alert), key=lambda s: -(s.effect or 0))
        by_name = {feature.column.name: feature for feature in reference.features}
        features = [by_name[name] for name in dict.fromkeys(s.column for s in alerts) if name]
        if self.impact_meter is None or not features:
            return Impacts({})
        try:
            return self.impact_meter.measure(self.positions[rows], features)
        except InputError:  # a model may refuse rows that were altered, and the alerts still stand
            return Impacts({})

    def _summarise_tracked(self, rows: Ints) -> dict[str, float]:
        known = {key: cells[rows][~np.isnan(cells[rows])] for key, cells in self.tracked.items()}
        tracked: dict[str, float] = {}
        if len(latency := known.get("latency", ())):
            median, slow = np.quantile(latency, [0.5, 0.95]).tolist()
            tracked |= {"latency_median": median, "latency_p95": slow}
        if len(kpi := known.get("kpi", ())):
            tracked["kpi"] = float(np.mean(kpi))
        return tracked
