"""Convert the findings of monitoring to plain values, for summary.json and MLflow's series."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from testonce.core.estimate import Estimate
from testonce.operations.monitor.advice import describe_period
from testonce.operations.monitor.findings import MonitoringFindings, PeriodFindings
from testonce.operations.monitor.signals import sort_by_urgency
from testonce.report.summary import FORMAT
from testonce.tracking.keys import sanitise_part

_MIN_PERIODS = 5
_DRIFT_KINDS = ("feature", "text", "relation", "prediction")
_MAX_SERIES = 20


def summarise_monitoring(findings: MonitoringFindings, run_id: str) -> dict[str, Any]:
    """Return the content of summary.json."""
    champion = findings.champion
    return {
        "format": FORMAT,
        "run_id": run_id,
        "task": champion.record.task,
        "primary": champion.adapter.primary,
        "champion": {"name": champion.name, "version": champion.version, "run_id": champion.run.id},
        "partition": champion.partition,
        "rows": findings.rows,
        "alerts": [{"period": period, **asdict(signal)} for period, signal in findings.alerts],
        "last_call": findings.last_call,
        "periods": [_summarise_period(findings, each) for each in findings.periods],
        "correlations": correlate_with_primary(findings),
        "libraries": findings.libraries,
        "warnings": findings.warnings,
    }


def correlate_with_primary(findings: MonitoringFindings) -> dict[str, dict[str, Any]]:
    """Return Spearman's correlation, over periods, of latency and the KPI with the metric."""
    found, primary = {}, findings.champion.adapter.primary
    for key in ("latency_p95", "kpi"):
        if not (periods := [each for each in findings.periods if key in each.tracked]):
            continue
        pairs = np.array(
            [
                (each.tracked[key], measured.value)
                for each in periods
                if (measured := each.measured.metrics.get(primary)) and measured.value is not None
            ]
        )
        value = reason = None
        if len(pairs) < _MIN_PERIODS:
            reason = f"it needs {_MIN_PERIODS} periods with labels"
        elif not np.ptp(pairs, axis=0).all():
            reason = "one of the two never changes"
        else:
            value = float(spearmanr(*pairs.T).statistic)
        found[key] = {"value": value, "n": len(pairs), "reason": reason}
    return found


def find_largest_drifts(
    findings: MonitoringFindings, limit: int, kinds: tuple[str, ...] = _DRIFT_KINDS
) -> list[str]:
    """Return the names of the signals that were most urgent in any period."""
    signals = [s for each in findings.periods for s in each.signals if s.kind in kinds]
    return list(dict.fromkeys(s.name for s in sort_by_urgency(signals) if s.effect is not None))[
        :limit
    ]


def build_series(findings: MonitoringFindings) -> list[dict[str, float]]:
    """Return each period's values by MLflow key. Long lists are whole only in summary.json."""
    plotted = set(find_largest_drifts(findings, _MAX_SERIES))
    steps = []
    for each in findings.periods:
        counts = {"rows": len(each.rows), "alerts": len(each.alerts)}
        totals = {**counts, "labelled": each.labelled, "impact": each.impact, **each.tracked}
        values: dict[str, float | None] = {f"period/{k}": v for k, v in totals.items()}
        values |= _to_mlflow_keys(
            "measured", {k: e.value for k, e in each.measured.metrics.items()}
        )
        values |= _to_mlflow_keys("estimated", each.estimated)
        values |= {
            f"drift/{sanitise_part(s.name.replace(': ', ' - '))}": s.effect
            for s in each.signals
            if s.name in plotted
        }
        for column, groups in each.measured.subgroups.items():
            for group, found in groups.items() if len(groups) <= _MAX_SERIES else ():
                section = f"subgroups/{sanitise_part(column)}/{sanitise_part(group)}"
                values |= _to_mlflow_keys(section, {name: e.value for name, e in found.items()})
        steps.append({key: value for key, value in values.items() if value is not None})
    return steps


def _to_mlflow_keys(section: str, values: Mapping[str, float | None]) -> dict[str, float | None]:
    """Prefix the names with `section`, leaving out per-class values if there are many."""
    keeps_classes = sum("/" in name for name in values) <= _MAX_SERIES
    return {
        "/".join([section, *map(sanitise_part, name.split("/", 1))]): value
        for name, value in values.items()
        if keeps_classes or "/" not in name
    }


def _summarise_period(findings: MonitoringFindings, each: PeriodFindings) -> dict[str, Any]:
    return {
        "name": each.name,
        "sentence": describe_period(findings, each),
        "reference": each.reference,
        "impact": each.impact,
        "rows": len(each.rows),
        "labelled": each.labelled,
        "metrics": _dump_estimates(each.measured.metrics),
        "subgroups": {
            column: {group: _dump_estimates(found) for group, found in groups.items()}
            for column, groups in each.measured.subgroups.items()
        },
        "estimated": each.estimated,
        "tracked": each.tracked,
        "signals": [vars(signal) for signal in sort_by_urgency(each.signals)],
    }


def _dump_estimates(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: estimate.model_dump(mode="json") for name, estimate in estimates.items()}
