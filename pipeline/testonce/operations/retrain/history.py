"""Write one page on a registered model: its versions, challengers, rollbacks and alerts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from testonce.config.schema import Config
from testonce.core.errors import InputError, suggest_name
from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import format_count
from testonce.core.record import Record
from testonce.core.section import Cell, Chart, Line, LineChart, ResultTable, Section
from testonce.core.types import Value
from testonce.operations.logged import write_result
from testonce.operations.monitor.history import list_monitoring_calls
from testonce.operations.retrain.reference_models import CHAMPION
from testonce.recording.folder import read_summary
from testonce.report.html import render_comparison
from testonce.report.summary import FORMAT
from testonce.sealing.entries import PromotionEntry
from testonce.sealing.promotions import PromotionHistory
from testonce.splitting.base import TEST
from testonce.tracking import registry
from testonce.tracking.isolation import isolated
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


class Decision(Value):
    """One decision on the champion, with the scores behind it. Its fields are in summary.json."""

    number: int
    when: str | None
    decision: Literal["promoted", "kept", "appointed", "rolled_back"]
    champion: str | None
    previous: str | None
    run_id: str | None = None
    metric: str | None = None
    split: str | None = None
    challenger_score: Estimate | None = None
    champion_score: Estimate | None = None
    comparison: Comparison | None = None
    reasons: list[str] = []


class VersionFacts(Value):
    """One registered version. Its fields are in summary.json."""

    version: str
    status: Literal["champion", "replaced", "rolled_back", "never_served"]
    run_id: str | None
    model: str | None = None
    data: str | None = None
    metric: str | None = None
    score: Estimate | None = None


class AlertedPeriod(Value):
    """The alerts on one version in one period. Its fields are in summary.json."""

    period: str | None
    """None for the alerts on the table's columns, which belong to no period."""
    version: str
    when: str
    """The time of the first call that raised one of them."""
    run_id: str
    signals: list[str]
    sentence: str | None


@dataclass(frozen=True)
class HistoryResult:
    """A registered model's history, as the sections of its page and as a summary."""

    sections: dict[str, Section]
    summary: dict[str, Any]
    folder: Path


@isolated()
def write_history(config: Config) -> HistoryResult:
    """Read the history of `registry.name` from the store, and write its page."""
    if (name := config.registry.name) is None:
        raise InputError("Name the registered model: testonce history registry.name=churn.")
    store = Store.open(config.tracking, create=False)
    history = PromotionHistory.read(MlflowLedger(store), name)
    champion, decisions = (
        registry.find_champion_version(store, name),
        _list_decisions(store, history),
    )
    versions = _list_versions(store, name, champion, decisions)
    if not (decisions or versions):
        known = registry.list_champion_versions(store)
        hint = suggest_name(name, known) if known else "testonce retrain promotes the first."
        raise InputError(f"This store has no registered model {name!r}. {hint}")
    calls, alerts = _list_alerts(store, name)
    sections = {
        "decisions": _build_decisions_section(champion, decisions),
        "versions": _build_versions_section(versions),
        "alerts": _build_alerts_section(calls, alerts),
    }
    summary: dict[str, Any] = {"format": FORMAT, "run_id": None, "name": name, "champion": champion}
    summary["decisions"] = [each.model_dump(mode="json") for each in decisions]
    summary["versions"] = [each.model_dump(mode="json") for each in versions]
    summary["alerts"] = [each.model_dump(mode="json") for each in alerts]
    report = render_comparison(name, sections, eyebrow="History")
    # The config of a schedule may name the folder of its retrainings, whose results must stay.
    if config.out is not None and read_summary(Path(config.out)).keys() & {"stage", "periods"}:
        raise InputError(f"out={config.out} holds another command's results. Name a new folder.")
    return HistoryResult(
        sections, summary, write_result(config.out, "history", summary, report, [])
    )


def _read_tested_record(store: Store, run_id: str | None) -> Record | None:
    """Return a run's record, or None if it is gone or holds no test scores."""
    with suppress(InputError):
        if run_id is not None and TEST in (record := Run.find(store, run_id).record()).evidence:
            return record
    return None


def _list_decisions(store: Store, history: PromotionHistory) -> list[Decision]:
    decisions: list[Decision] = []
    champions: list[str | None] = []
    for number, entry in enumerate(history.decisions, start=1):
        now, before = entry.ruling.champion, entry.ruling.previous
        is_rollback = now in champions and before in champions[champions.index(now) + 1 :]
        champions += [now] * (now not in champions)
        decisions.append(_describe_decision(store, number, entry, is_rollback))
    return decisions


def _describe_decision(
    store: Store, number: int, entry: PromotionEntry, is_rollback: bool
) -> Decision:
    ruling = entry.ruling
    facts = {
        **ruling.model_dump(include={"champion", "previous"}),
        "number": number,
        "when": entry.when,
        "decision": "rolled_back" if is_rollback else ruling.decision,
        "run_id": entry.run_id,
    }
    if (record := _read_tested_record(store, entry.run_id)) is None:
        gone = [] if entry.run_id is None else ["Its run was deleted, or was never finished."]
        return Decision.model_validate(facts | {"reasons": gone})
    tested, metric = record.evidence[TEST], str(record.primary)
    reasons = record.ruling.reasons if record.ruling else []
    scores = {
        "when": entry.when or record.created,
        "metric": metric,
        "split": record.data.split,
        "challenger_score": tested.metrics[metric].of_deployed(),
        "champion_score": tested.systems.get(CHAMPION, {}).get(metric),
        "comparison": next((each for each in tested.comparisons if each.b == CHAMPION), None),
        "reasons": reasons or [gate.message for gate in record.gates[:1]],
    }
    return Decision.model_validate(facts | scores)


def _list_versions(
    store: Store, name: str, champion: str | None, decisions: list[Decision]
) -> list[VersionFacts]:
    statuses = {
        each.previous: "rolled_back" if each.decision == "rolled_back" else "replaced"
        for each in decisions
        if each.previous != each.champion
    }
    if decisions and decisions[-1].champion != champion:  # the alias was moved by hand
        statuses[decisions[-1].champion] = "replaced"
    statuses[champion] = "champion"
    versions = []
    for version in registry.list_versions(store, name):
        status = statuses.get(version.number, "never_served")
        facts: dict[str, Any] = {"version": version.number, "status": status}
        if (record := _read_tested_record(store, version.run_id)) is not None:
            facts |= {
                "model": record.system and record.system.model.split(",")[0],
                "data": f"{record.data.source}, {record.data.rows.get('read', 0):,} rows",
                "metric": record.primary,
                "score": record.evidence[TEST].metrics[str(record.primary)].of_deployed(),
            }
        versions.append(VersionFacts(run_id=version.run_id, **facts))
    return versions


def _list_alerts(store: Store, name: str) -> tuple[int, list[AlertedPeriod]]:
    """Return the number of monitoring calls, and each period that alerted, once for a version."""
    calls = list_monitoring_calls(store, name)
    found: dict[tuple[str, str | None], AlertedPeriod] = {}
    for call in calls:
        sentences = {period["name"]: period.get("sentence") for period in call.periods}
        for alert in call.alerts:
            key = call.version, alert["period"]
            earlier = found.get(key)
            found[key] = AlertedPeriod(
                period=alert["period"],
                version=call.version,
                when=earlier.when if earlier else call.when,
                run_id=call.run_id,
                signals=list(dict.fromkeys([*(earlier.signals if earlier else []), alert["name"]])),
                sentence=sentences.get(alert["period"]),
            )
    return len(calls), list(found.values())


def _build_decisions_section(champion: str | None, decisions: list[Decision]) -> Section:
    challengers = [each for each in decisions if each.run_id is not None]
    promoted = sum(each.decision == "promoted" for each in decisions)
    rollbacks = sum(each.decision == "rolled_back" for each in decisions)
    text = [
        "There is no champion." if champion is None else f"Version {champion} is the champion.",
        f"{format_count(len(challengers), 'challenger')} tested, {promoted} promoted, "
        f"{format_count(rollbacks, 'rollback')}.",
    ]
    if decisions and decisions[-1].champion != champion:
        text.append("The alias was changed in MLflow after the last decision.")
    metrics = list(dict.fromkeys(each.metric for each in decisions if each.metric))
    rows: list[list[Cell]] = [
        [
            str(each.number),
            (each.when or "")[:10],
            _name_decision(each),
            *[each.metric or ""] * (len(metrics) > 1),
            each.challenger_score or "",
            each.champion_score or "",
            " ".join(each.reasons),
        ]
        for each in reversed(decisions)
    ]
    table = ResultTable(
        name="decisions",
        title="Decisions, the latest first" + (f", by {metrics[0]}" if len(metrics) == 1 else ""),
        columns=[
            "No.",
            "Day",
            "Decision",
            *["Metric"] * (len(metrics) > 1),
            "Challenger",
            "Champion",
            "Why",
        ],
        rows=rows,
        note="Both scores of a line are on the same test rows, with 95% intervals. Each line has "
        "rows of its own. A retraining that waited for rows leaves no line.",
    )
    charts = [chart for n, metric in enumerate(metrics) for chart in _draw(decisions, metric, n)]
    return Section(
        title="Decisions", text=[" ".join(text)], charts=charts, tables=[table] * bool(rows)
    )


def _name_decision(each: Decision) -> str:
    if each.champion is None:
        return "not promoted"
    if each.decision == "rolled_back":
        return f"rolled back from version {each.previous} to {each.champion}"
    return f"{each.decision} version {each.champion}"


def _draw(decisions: list[Decision], metric: str, number: int) -> list[Chart]:
    """Chart the two scores at each decision by this metric, and their paired difference."""
    own = [each for each in decisions if each.metric == metric]
    scores = [
        _build_line("challenger", {e.number: e.challenger_score for e in own}, "marked"),
        _build_line("champion", {e.number: e.champion_score for e in own}, "marked"),
    ]
    gains = [
        _build_line(
            kind,
            {
                each.number: Estimate(value=found.difference, ci=found.ci, n=0)
                for each in own
                if each.decision == kind and (found := each.comparison)
            },
            "points",
        )
        for kind in ("promoted", "kept")
    ]
    charts: list[Chart] = []
    values = [y for line in scores for y in line.y]
    if values:
        rollbacks = [each.number for each in decisions if each.decision == "rolled_back"]
        marks = [
            Line(
                label=f"rollback at {n}", x=[n, n], y=[min(values), max(values)], style="reference"
            )
            for n in rollbacks
        ]
        charts.append(
            LineChart(
                name=f"scores_{number}",
                title="Each challenger and its champion",
                x_label="Decision",
                y_label=metric,
                lines=[*(line for line in scores if line.x), *marks],
            )
        )
    if numbers := [x for line in gains for x in line.x]:
        zero = Line(
            label="no difference",
            x=[min(numbers) - 1, max(numbers) + 1],
            y=[0, 0],
            style="reference",
        )
        charts.append(
            LineChart(
                name=f"differences_{number}",
                title="Challenger minus champion, paired",
                x_label="Decision",
                y_label=f"Difference in {metric}",
                lines=[*(line for line in gains if line.x), zero],
            )
        )
    return charts


def _build_line(
    label: str, estimates: dict[int, Estimate | None], style: Literal["marked", "points"]
) -> Line:
    known = {n: (e.value, e.ci) for n, e in estimates.items() if e and e.value is not None}
    return Line(
        label=label,
        x=list(known),
        y=[value for value, _ in known.values()],
        low=[ci[0] if ci else value for value, ci in known.values()],
        high=[ci[1] if ci else value for value, ci in known.values()],
        style=style,
    )


def _build_versions_section(versions: list[VersionFacts]) -> Section:
    if not versions:
        return Section.not_applicable("Versions", "No challenger has been promoted.")
    rows: list[list[Cell]] = [
        [
            each.version,
            each.status.replace("_", " "),
            *(each.model or "", each.data or "", each.metric or "", each.score or ""),
            each.run_id or "",
        ]
        for each in reversed(versions)
    ]
    columns = ["Version", "Status", "Model", "Data", "Metric", "Test score", "Run"]
    note = "Each version was tested on other rows, so these scores do not rank them."
    table = ResultTable(name="versions", title="Versions", columns=columns, rows=rows, note=note)
    return Section(title="Versions", tables=[table])


def _build_alerts_section(calls: int, alerts: list[AlertedPeriod]) -> Section:
    if not calls:
        return Section.not_applicable("Alerts", "testonce monitor has not been run on this model.")
    periods = format_count(len({each.period for each in alerts} - {None}), "period")
    text = f"{periods} alerted in {format_count(calls, 'call')} of the monitor."
    table = ResultTable(
        name="alerts",
        title="Periods that alerted, the latest first",
        columns=["Period", "Version", "First raised", "What happened"],
        rows=[
            [
                each.period or "the table",
                each.version,
                each.when[:10],
                each.sentence or ", ".join(each.signals),
            ]
            for each in reversed(alerts)
        ],
    )
    return Section(title="Alerts", text=[text], tables=[table] * bool(alerts))
