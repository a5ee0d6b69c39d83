"""Say in one sentence what changed in a period, what it probably costs, and what to do."""

from testonce.core.format import format_count, format_number, join_names
from testonce.operations.monitor.findings import MonitoringFindings, PeriodFindings

_MAX_NAMED_COLUMNS = 3
_MIN_IMPACT = 0.05
"""Drift that changes a smaller share of the predictions is taken to cost little."""


def describe_period(findings: MonitoringFindings, period: PeriodFindings) -> str:
    """Return the period's sentence. It names columns and metrics, and no value of any row."""
    if not findings.is_scored:
        return (
            "The table lacks columns that the champion needs; no row can be scored, so restore "
            "them, or retrain without them."
        )
    cost, action = _assess(findings, period)
    if any(signal.kind == "schema" for signal in period.alerts):
        action = "check how the data is produced before you retrain"
    return f"{_describe_change(period)}; {cost}, so {action}."


def _describe_change(period: PeriodFindings) -> str:
    alerts = [signal for signal in period.alerts if not signal.is_harm]
    since = "" if period.reference == "champion" else f" since {period.reference}"
    changes = []
    if columns := list(dict.fromkeys(repr(s.column) for s in alerts if s.column is not None)):
        if len(rest := columns[_MAX_NAMED_COLUMNS:]) > 1:
            columns = [*columns[:_MAX_NAMED_COLUMNS], f"{len(rest)} more columns"]
        effect = (
            ""
            if period.impact is None
            else f", which changes {period.impact:.0%} of the predictions"
        )
        changes.append(f"{join_names(columns)} moved{since}{effect}")
    else:  # beside columns that moved, a relation would only lengthen the sentence
        changes += [signal.detail for signal in alerts if signal.kind == "relation"]
    if any(signal.kind == "schema" and signal.column is None for signal in alerts):
        changes.append("labels of a new class came in")
    if not changes:
        changes = [
            f"the predictions moved{since}" if alerts else f"no watched input has moved{since}"
        ]
    text = ", and ".join(changes)
    return text[0].upper() + text[1:]


def _assess(findings: MonitoringFindings, period: PeriodFindings) -> tuple[str, str]:
    """Return the cost and the action: from the labels if they are in, and else from the drift."""
    # The primary metric's signal comes first, and those of subgroups last.
    if harm := next((signal for signal in period.signals if signal.alert and signal.is_harm), None):
        action = "retrain" if harm.kind == "performance" else "look at that group's errors"
        return f"{harm.name} got worse, {harm.detail}", action
    primary = next((signal for signal in period.signals if signal.kind == "performance"), None)
    if primary is not None and primary.effect is not None:
        cost = f"{primary.name} went {primary.detail}"
        if primary.effect < primary.min_effect:
            return cost, "no action is needed"
        labels = format_count(round(period.labelled * len(period.rows)), "label")
        action = "wait for more labels" if period.labelled < 1 else "watch the next periods"
        return f"{cost}, which {labels} cannot tell from chance", action
    if not period.alerts:
        if primary is not None:
            return f"{primary.name} is not compared, as {primary.reason}", "watch the next periods"
        return "nothing points to a loss", "no action is needed"
    if period.impact is not None and period.impact < _MIN_IMPACT:
        return "that probably costs little", "name it in monitor.ignore if it is expected"
    before, after = findings.estimated.get("accuracy"), period.estimated.get("accuracy")
    cost = "its cost cannot be measured yet"
    if before is not None and after is not None:
        change = f"from {format_number(before)} to {format_number(after)}"
        cost = f"going by confidence, accuracy went {change}"
    return cost, "label a sample of these rows"
