"""Present the findings of monitoring in sentences, tables and charts."""

from collections import defaultdict
from collections.abc import Callable

from testonce.core.format import format_count, format_number
from testonce.core.section import Cell, Chart, Highlight, Line, LineChart, ResultTable, Section
from testonce.operations.monitor.advice import describe_period
from testonce.operations.monitor.findings import MonitoringFindings, PeriodFindings
from testonce.operations.monitor.signals import Signal, rank_urgency, sort_by_urgency
from testonce.operations.monitor.summary import correlate_with_primary, find_largest_drifts
from testonce.report.monitoring import get_deployed_value

_MAX_LINES, _MAX_ROWS, _MAX_HIGHLIGHTS = 6, 40, 3
_EXCLUSION_REASONS = {
    "trained_on": "that the champion was developed on",
    "tested_on": "that it was tested on",
    "set_aside": "that its split set aside",
    "no_time": "without a time",
    "earlier": "before monitor.since",
}
_TRACKED_LABELS = {"latency_median": "Median", "latency_p95": "95th percentile", "kpi": "Mean"}
_ESTIMATE_CAVEAT = (
    "The estimate needs no labels, but assumes that the probabilities are still right. It cannot "
    "see a change in what the labels mean, and never alerts or promotes."
)
_EXTRA_PLOTTED_METRICS = ("mean_error", "interval_coverage")


def describe_result(findings: MonitoringFindings) -> str:
    """Say in one sentence whether anything alerted, and when it first did."""
    periods = findings.periods
    if not periods:
        return "No row is new, so nothing was monitored."
    alerting = [period.name for period in periods if period.alerts]
    if alerting:
        total = format_count(len(periods), "period")
        harmed = sum(any(signal.is_harm for signal in period.alerts) for period in periods)
        harm = f" A metric got worse in {harmed}." if harmed else ""
        return f"Alerts in {len(alerting)} of {total}, first in {alerting[0]}.{harm}"
    if findings.schema:
        return "The table's columns have changed."
    return f"No alert in {format_count(len(periods), 'period')}."


def describe_rows(findings: MonitoringFindings) -> str:
    """Say how many rows were monitored, and why the others were not."""
    rows = findings.rows
    text = (
        f"Monitored {rows['monitored']:,} of {format_count(rows['read'], 'row')} of "
        f"{findings.source}."
    )
    if excluded := [
        f"{rows[key]:,} {why}" for key, why in _EXCLUSION_REASONS.items() if rows.get(key)
    ]:
        text += f" Left out: {', '.join(excluded)}."
    if rows["sealed"]:
        text += f" Not used: {format_count(rows['sealed'], 'label')} of a sealed test set."
    return text


def describe_news(findings: MonitoringFindings) -> str | None:
    """Say how many alerts are new since the last call, if there was one and anything alerts."""
    if findings.last_call is None or not (alerts := findings.alerts):
        return None
    new = sum(bool(signal.new) for _, signal in alerts)
    return f"New since the last call: {new or 'none'} of {format_count(len(alerts), 'alert')}."


def describe_alerts(findings: MonitoringFindings, limit: int) -> list[str]:
    """Describe the latest alert of up to `limit` signals: new and recent ones first, by urgency."""
    by_name: dict[str, list[tuple[str | None, Signal]]] = defaultdict(list)
    for period, signal in findings.alerts:
        by_name[signal.name].append((period, signal))
    current = (None, *(period.name for period in findings.periods[-1:]))

    def is_new(alerts: list[tuple[str | None, Signal]]) -> bool:
        return findings.last_call is not None and any(signal.new for _, signal in alerts)

    ordered = sorted(
        by_name.values(),
        key=lambda a: (not is_new(a), a[-1][0] not in current, rank_urgency(a[-1][1])),
    )
    lines = []
    for alerts in ordered[:limit]:
        *earlier, (period, signal) = alerts
        when = "" if period is None else f" in {period}"
        before = f" (and {format_count(len(earlier), 'earlier period')})" if earlier else ""
        impact = (
            "" if signal.impact is None else f" It changes {signal.impact:.0%} of the predictions."
        )
        mark = "New: " if is_new(alerts) else ""
        lines.append(f"{mark}{signal.name}{when}{before}: {signal.detail}.{impact}")
    if len(ordered) > limit:
        lines.append(f"{format_count(len(ordered) - limit, 'further signal')} alerted.")
    return lines


def tabulate_periods(findings: MonitoringFindings) -> ResultTable:
    """Tabulate each period's rows, alerts, labels and primary metric."""
    task = findings.champion.task
    primary = findings.champion.adapter.primary
    estimates = ["accuracy"] if findings.champion.adapter.has_confidence else []
    return ResultTable(
        name="periods",
        title="Periods",
        columns=[
            *("No.", "Period", "Rows", "Alerts", "Labels in"),
            task.metrics[primary].title,
            *(f"{task.metrics[name].title}, estimated" for name in estimates),
        ],
        rows=[
            [
                *(at, period.name, len(period.rows), len(period.alerts)),
                f"{period.labelled:.0%}",
                period.measured.metrics.get(primary),
                *map(period.estimated.get, estimates),
            ]
            for at, period in enumerate(findings.periods, start=1)
        ],
    )


def _tabulate_sentences(findings: MonitoringFindings) -> ResultTable:
    periods = findings.periods[::-1]
    return ResultTable(
        name="advice",
        title="What changed, what it costs, and what to do",
        columns=["Period", "In short"],
        rows=[[period.name, describe_period(findings, period)] for period in periods[:_MAX_ROWS]],
        note="The earlier periods are in summary.json." if periods[_MAX_ROWS:] else None,
    )


def build_sections(findings: MonitoringFindings, min_shift: float) -> dict[str, Section]:
    """Build the sections of the monitoring report, by key."""
    highlights = [
        Highlight(
            text=f"{period.name}: {describe_period(findings, period)}",
            level="warning" if period.alerts or findings.schema else "note",
        )
        for period in findings.periods[-1:]
    ]
    highlights += [Highlight(text=line) for line in describe_alerts(findings, _MAX_HIGHLIGHTS)]
    highlights += [Highlight(text=warning, level="note") for warning in findings.warnings]
    overview = Section(
        title=describe_result(findings).removesuffix("."),
        highlights=highlights,
        text=[describe_rows(findings), *filter(None, [describe_news(findings)])],
        tables=[_tabulate_sentences(findings), tabulate_periods(findings)]
        if findings.periods
        else [],
    )
    if not findings.periods:
        return {"overview": overview}
    found = {
        "overview": overview,
        "performance": _build_performance_section(findings),
        "drift": _build_drift_section(findings, min_shift),
    }
    if tracked := _build_tracked_section(findings):
        found["beside"] = tracked
    return found


def _build_performance_section(findings: MonitoringFindings) -> Section:
    champion, periods = findings.champion, findings.periods
    metrics, primary = champion.task.metrics, champion.adapter.primary
    reference_label, reference = f"{champion.partition} rows", champion.evaluation.metrics[primary]
    primary_line = _build_line(findings, "measured", _get_metric(primary))
    estimates = [periods[int(at) - 1].measured.metrics[primary] for at in primary_line.x]
    if all(ends := [estimate.ci for estimate in estimates]):
        band = {"low": [e[0] for e in ends if e], "high": [e[1] for e in ends if e]}
        primary_line = primary_line.model_copy(update=band)
    level = None if reference.value is None else (reference_label, get_deployed_value(reference))
    worst = {
        name: min(
            e.value
            for period in periods
            if (e := period.measured.metrics.get(name)) and e.value is not None
        )
        for period in periods
        for name, estimate in period.measured.metrics.items()
        if name.startswith(("recall", "specificity")) and estimate.value is not None
    }
    recalls = [
        _build_line(findings, metrics[name].title, _get_metric(name))
        for name in sorted(worst, key=worst.__getitem__)[:_MAX_LINES]
    ]
    accuracy = [
        _build_line(findings, "estimated", lambda period: period.estimated.get("accuracy")),
        _build_line(findings, "measured", _get_metric("accuracy")),
    ]
    low = _build_line(
        findings, "low confidence", lambda period: period.tracked.get("low_confidence")
    )
    usual = None if findings.low_confidence is None else (reference_label, findings.low_confidence)
    others = [
        chart
        for name in _EXTRA_PLOTTED_METRICS
        if name in metrics
        for title in [metrics[name].title]
        for chart in _build_chart(
            findings, name, title, title, [_build_line(findings, title, _get_metric(name))]
        )
    ]
    labelled = [period for period in periods if period.measured.signals]
    if champion.adapter.has_backtest:
        reference_label = "backtest, on the same series and steps ahead"
    return Section(
        title="Performance",
        text=[
            "Where labels are in, each metric is compared with the champion's on its "
            f"{reference_label}."
            if labelled
            else "No metric is measured, since no row has both a label and a prediction.",
            *([_ESTIMATE_CAVEAT] if champion.adapter.has_confidence else []),
        ],
        charts=[
            *_build_chart(
                findings,
                "primary",
                metrics[primary].title,
                metrics[primary].title,
                [primary_line],
                level,
            ),
            *others,
            *_build_chart(findings, "recalls", "The lowest recalls by class", "Recall", recalls),
            *_build_chart(
                findings, "estimate", "Accuracy, estimated from confidence", "Accuracy", accuracy
            ),
            *_build_chart(findings, "low", "Low-confidence rows", "Share of rows", [low], usual),
        ],
        tables=[_tabulate_signals(labelled[-1], "Metrics", "Worse by", ("performance", "subgroup"))]
        if labelled
        else [],
    )


def _build_drift_section(findings: MonitoringFindings, min_shift: float) -> Section:
    def lines(*kinds: str) -> list[Line]:
        return [
            _build_line(findings, n, _get_effect(n))
            for n in find_largest_drifts(findings, _MAX_LINES, kinds)
        ]

    threshold, y_label = ("monitor.min_shift", min_shift), "Share of rows that moved"
    alerting = [period for period in findings.periods[:-1] if period.alerts][:1]
    kinds = ("schema", "feature", "text", "relation", "prediction")
    compared = (
        "Inputs are compared with the rows that the champion was developed on, and predictions "
        f"with those for its {findings.champion.partition} rows."
        if findings.periods[-1].reference == "champion"
        else "Each period is compared with the one before it, or else with the champion's rows."
    )
    return Section(
        title="Drift",
        text=[
            f"{compared} A signal alerts if it is both large enough and beyond chance, given all "
            "the signals of its period. A column's impact is the share of predictions that would "
            "be different without its drift."
        ],
        charts=[
            *_build_chart(
                findings,
                "inputs",
                "Inputs whose drift matters most",
                y_label,
                lines("feature", "text", "relation"),
                threshold,
            ),
            *_build_chart(
                findings, "outputs", "Predictions", y_label, lines("prediction"), threshold
            ),
        ],
        tables=[
            _tabulate_signals(period, "Drift", "Moved", kinds)
            for period in [findings.periods[-1], *alerting]
        ],
    )


def _build_tracked_section(findings: MonitoringFindings) -> Section | None:
    """Build the section on latency and the KPI, if either is tracked."""

    def lines(*keys: str) -> list[Line]:
        return [_build_line(findings, _TRACKED_LABELS[key], _get_tracked(key)) for key in keys]

    task, text = findings.champion.task, []
    for key, found in correlate_with_primary(findings).items():
        subject = "The KPI" if key == "kpi" else "The 95th percentile of latency"
        pair = f"{subject} and {task.metrics[findings.champion.adapter.primary].title}"
        text.append(
            f"{pair} have no correlation yet: {found['reason']}."
            if found["value"] is None
            else f"{pair} have a rank correlation of {format_number(found['value'])} "
            f"over {found['n']} "
            "periods. Two trends correlate without either causing the other."
        )
    charts = [
        *_build_chart(
            findings, "latency", "Latency", "Latency", lines("latency_median", "latency_p95")
        ),
        *_build_chart(findings, "kpi", "KPI", "KPI", lines("kpi")),
    ]
    return Section(title="Beside the metric", text=text, charts=charts) if text else None


def _tabulate_signals(
    period: PeriodFindings, title: str, effect_heading: str, kinds: tuple[str, ...]
) -> ResultTable:
    signals = sort_by_urgency([signal for signal in period.signals if signal.kind in kinds])
    has_impact = any(signal.impact is not None for signal in signals)
    rows: list[list[Cell]] = [
        [
            s.name,
            ("new alert" if s.new else "alert") if s.alert else "",
            *([s.impact] if has_impact else []),
            s.effect,
            _format_adjusted_p(s),
            s.detail or f"not compared: {s.reason}",
        ]
        for s in signals[:_MAX_ROWS]
    ]
    return ResultTable(
        name=title.lower(),
        title=f"{title} in {period.name}",
        columns=[
            "Signal",
            "",
            *(["Impact"] if has_impact else []),
            effect_heading,
            "Adjusted p",
            "Change",
        ],
        rows=rows,
        note=f"These are the largest of {len(signals):,}. All are in summary.json."
        if len(signals) > len(rows)
        else None,
    )


def _format_adjusted_p(signal: Signal) -> Cell:
    return (
        "< 0.0001"
        if signal.p_adjusted is not None and signal.p_adjusted < 1e-4
        else signal.p_adjusted
    )


_PeriodGetter = Callable[[PeriodFindings], float | None]


def _get_metric(name: str) -> _PeriodGetter:
    return lambda period: found.value if (found := period.measured.metrics.get(name)) else None


def _get_effect(name: str) -> _PeriodGetter:
    return lambda period: next((s.effect for s in period.signals if s.name == name), None)


def _get_tracked(key: str) -> _PeriodGetter:
    return lambda period: period.tracked.get(key)


def _build_line(findings: MonitoringFindings, label: str, read: _PeriodGetter) -> Line:
    points = {
        float(at): value
        for at, period in enumerate(findings.periods, start=1)
        if (value := read(period)) is not None
    }
    return Line(label=label, x=list(points), y=list(points.values()), style="marked")


def _build_chart(
    findings: MonitoringFindings,
    name: str,
    title: str,
    y_label: str,
    lines: list[Line],
    level: tuple[str, float] | None = None,
) -> list[Chart]:
    """Return a list of one chart, or an empty one where there is no series to draw."""
    periods, lines = findings.periods, [line for line in lines if line.x]
    if not lines or len(periods) < 2:
        return []
    if level is not None:
        lines.append(Line(label=level[0], x=[1, len(periods)], y=[level[1]] * 2, style="reference"))
    x_label = f"Period, from 1 ({periods[0].name}) to {len(periods)}"
    return [LineChart(name=name, title=title, x_label=x_label, y_label=y_label, lines=lines)]
