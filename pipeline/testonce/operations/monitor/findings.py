"""Hold what monitoring found, in each period and in the table as a whole."""

from dataclasses import dataclass, field, replace

import pandas as pd

from testonce.core.types import Ints
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.performance import PeriodMetrics
from testonce.operations.monitor.signals import Signal, sort_by_urgency


@dataclass(frozen=True)
class PeriodFindings:
    """The signals and metrics of one period."""

    name: str
    rows: Ints
    """Positions among the monitored rows."""
    start: pd.Timestamp | None
    signals: list[Signal]
    labelled: float
    """The share of its rows whose label is in."""
    measured: PeriodMetrics
    estimated: dict[str, float]
    """The metrics that were estimated from confidence alone."""
    tracked: dict[str, float]
    """The share of low-confidence rows, latency and the KPI, as far as they are known."""
    reference: str
    """What it was tested for drift from: `champion`, or the name of an earlier period."""
    impact: float | None
    """The share of predictions that the drift of all alerting columns together changes."""

    @property
    def alerts(self) -> list[Signal]:
        """The signals that alert, the most urgent first."""
        return sort_by_urgency([signal for signal in self.signals if signal.alert])


@dataclass
class MonitoringFindings:
    """Everything that one call of `monitor` found."""

    champion: MonitoredModel
    source: str
    rows: dict[str, int]
    """`read`, `monitored`, and each reason for which rows or their labels were left out."""
    warnings: list[str]
    periods: list[PeriodFindings] = field(default_factory=list)
    schema: list[Signal] = field(default_factory=list)
    """Alerts about the table as a whole."""
    is_scored: bool = True
    """Whether the rows have predictions. They have none if they lack a column of the champion's."""
    low_confidence: float | None = None
    """The share of the champion's held-out rows with low confidence."""
    estimated: dict[str, float] = field(default_factory=dict)
    """The metrics that confidence alone gives on the champion's held-out rows."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The versions that ran the champion, if it scored the rows."""
    last_call: str | None = None
    """The run of the call with which alerts were compared, to mark the new ones."""

    @property
    def alerts(self) -> list[tuple[str | None, Signal]]:
        """Every alert, with the name of its period or None for the whole table."""
        table_wide: list[tuple[str | None, Signal]] = [(None, signal) for signal in self.schema]
        return table_wide + [(each.name, s) for each in self.periods for s in each.alerts]

    def fails(self, fail_on: str) -> bool:
        """Return whether the alerts fail the command, under this value of `monitor.fail_on`."""
        if fail_on == "harm":
            return not self.is_scored or any(signal.is_harm for _, signal in self.alerts)
        return fail_on == "drift" and bool(self.alerts)

    def without_values(self) -> "MonitoringFindings":
        """Return a copy that names no value from the monitored rows."""
        periods = [
            replace(each, signals=[replace(s, detail=s.unquoted or s.detail) for s in each.signals])
            for each in self.periods
        ]
        return replace(self, periods=periods)
