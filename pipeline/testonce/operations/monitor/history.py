"""Read earlier calls of `monitor` from the store, and mark the alerts that are new since."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from testonce.core.errors import InputError
from testonce.operations.monitor.findings import MonitoringFindings
from testonce.operations.monitor.signals import Signal
from testonce.recording.folder import SUMMARY
from testonce.tracking.runs import list_monitoring_runs
from testonce.tracking.store import Store


@dataclass(frozen=True)
class MonitoringCall:
    """One finished call of `monitor`, as the store has it."""

    run_id: str
    version: str
    """The version of the registered model that was the champion."""
    when: str
    """When it began, in ISO 8601."""
    periods: list[dict[str, Any]]
    alerts: list[dict[str, Any]]
    """As in summary.json. Where a summary does not say which are `new`, all are."""


def list_monitoring_calls(store: Store, name: str) -> list[MonitoringCall]:
    """Return the finished calls on any version of a registered model, the oldest first."""
    return list(_read_calls(store, name))[::-1]


def find_last_call(store: Store, name: str, version: str) -> MonitoringCall | None:
    """Return the latest call on this version that had rows to monitor, if there is one."""
    return next((call for call in _read_calls(store, name, version) if call.periods), None)


def mark_new_alerts(findings: MonitoringFindings, last: MonitoringCall | None) -> None:
    """Set `new` on each alert.

    An alert is not new if the last call gave it for the same period, or if it has gone on without
    a break since that call's final period.
    """
    given = {(alert["period"], alert["name"]) for alert in last.alerts} if last else set()
    seen = [period["name"] for period in last.periods] if last else []
    ongoing = {name for period, name in given if [period] == seen[-1:]}

    def mark(period: str | None, signal: Signal, continued: set[str]) -> Signal:
        is_known = (period, signal.name) in given or signal.name in continued
        return replace(signal, new=not is_known) if signal.alert else signal

    findings.last_call = last.run_id if last else None
    findings.schema = [mark(None, signal, set()) for signal in findings.schema]
    for at, period in enumerate(findings.periods):
        continued = set[str]()
        if period.name not in seen:
            continued = ongoing = ongoing & {signal.name for signal in period.alerts}
        signals = [mark(period.name, signal, continued) for signal in period.signals]
        findings.periods[at] = replace(period, signals=signals)


def _read_calls(store: Store, name: str, version: str | None = None) -> Iterator[MonitoringCall]:
    """Yield the calls, the latest first."""
    for run, watched, when in list_monitoring_runs(store, name):
        if version in (None, watched):
            try:
                summary = json.loads(run.read(SUMMARY))
            except InputError:  # its files were cleaned up
                continue
            alerts = [{"new": True, "impact": None} | alert for alert in summary["alerts"]]
            yield MonitoringCall(run.id, watched, when, summary["periods"], alerts)
