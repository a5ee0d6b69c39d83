"""Render the model card, after Mitchell et al., "Model Cards for Model Reporting" (2019).

The card is about two pages long. It gives conclusions, and leaves their evidence to the report.
"""

from collections.abc import Iterator

from testonce.config.operations import CardSettings
from testonce.core.errors import quote_names
from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_estimate, join_names
from testonce.core.record import Evaluation, Record
from testonce.core.section import Cell, ResultTable
from testonce.report import markdown as md
from testonce.report import monitoring, outline, tables, verdict, wording
from testonce.report.findings import rank_findings
from testonce.report.hub_metadata import render_front_matter
from testonce.report.privacy import LoggedContent

_MAX_FINDINGS = 6
_MAX_METRICS = 7
_MAX_CLASSES = 8
_MAX_GROUPS = 5
_MAX_SUBGROUP_COLUMNS = 2
_USUAL_METRICS = (
    *("accuracy", "precision", "recall", "f1", "precision_macro", "recall_macro", "f1_macro"),
    *("roc_auc", "brier", "ece"),
)
_SUBGROUP_METRICS = ("recall", "fpr", "accuracy", "mae", "mean_error", "interval_coverage")
_OTHER_ROLES = ("target", "id", "identifier", "group", "time", "dropped", "weight")
_ANALYSES = {"decisions": "Decisions", "calibration": "Calibration", "robustness": "Robustness"}

_Blocks = Iterator[str]


def collect_statements(card: CardSettings) -> dict[str, str | None]:
    """Return what a person has stated about the model, by title, with None for the rest."""
    stated = {
        "Intended use": card.intended_use,
        "Deployment population": card.population,
        "Out of scope": card.out_of_scope,
        "Basis for using sensitive attributes": card.sensitive_basis,
        "Owner": card.owner,
        "Licence": card.license,
    }
    return {name: text if text and text.strip() else None for name, text in stated.items()}


def render_card(record: Record, card: CardSettings, logged: LoggedContent) -> str:
    """Render the card in Markdown. A run that measured no model gets a data card."""
    record = outline.as_deployed(record)
    has_model, partition = wording.has_model(record), record.partition
    chapters = {
        "Known problems" if has_model else "Findings": _render_findings(record, card),
        "Intended use": _render_intended_use(record, card),
        "Model and data" if has_model else "Data": _render_model_and_data(record),
    }
    if partition is not None:
        evaluation = record.evidence[partition]
        chapters["Metrics"] = _render_metrics(record, partition)
        chapters["Subgroups"] = _render_subgroups(record, evaluation)
        if has_model:
            chapters["Behaviour"] = _render_behaviour(record)
        if record.system is not None and record.command == "run":  # else nothing can be retrained
            chapters["Monitoring and when to retrain"] = _render_monitoring(record, evaluation)
    chapters["What the logged artifacts contain"] = iter(
        [md.escape(" ".join(logged.describe(record)))]
    )
    blocks = [
        render_front_matter(record, card),
        f"# {'Model' if has_model else 'Data'} card: {md.escape(record.name)}",
        *_render_summary(record),
    ]
    for title, chapter in chapters.items():
        if content := [block for block in chapter if block]:
            blocks += [f"## {title}", *content]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _render_summary(record: Record) -> _Blocks:
    for reason in verdict.list_stop_reasons(record):
        yield f"**Stopped.** {md.escape(reason)}"
    if (score := verdict.build_headline_score(record)) is None:
        yield "Nothing was measured."
    else:
        headline = md.escape(f"{score.metric} {format_estimate(score.estimate)}")
        yield f"**{headline}** {md.escape(' '.join([f'on {score.rows}.', *score.details]))}"
    yield "\n".join(
        f"- **{md.escape(item.headline)}.** {md.escape(' '.join(item.details))}".rstrip()
        for item in verdict.list_conclusions(record)
    )
    if command := verdict.suggest_next_command(record):
        yield f"This system is frozen but not tested. To test it, once: `{command}`"
    if score is not None:
        yield "The plots and the full tables are in `report.html`."


def _render_findings(record: Record, card: CardSettings) -> _Blocks:
    """List the worst findings, every check that did not pass, and the owner's limits."""
    found = rank_findings(record)
    shown = found[:_MAX_FINDINGS]
    problems = [each.text for each in shown if each.leads or each.level == "warning"]
    checks = [
        f"Check {name} ({wording.STATUS_LABELS[finding.status]}): {finding.message}"
        for name, finding in verdict.sort_checks(record)
        if finding.status not in ("passed", "not_applicable")
    ]
    yield md.render_bullets([*problems, *checks])
    if notes := [each.text for each in shown if each.text not in problems]:
        yield "These findings are notes, not warnings:"
        yield md.render_bullets(notes)
    if len(found) > _MAX_FINDINGS:
        yield f"The report has {format_count(len(found) - _MAX_FINDINGS, 'more finding')}."
    elif not found and record.partition is not None:
        yield "The analyses that ran raised no warning."
    if card.limits:
        yield "Limits stated by the owner:"
        yield md.render_bullets(card.limits)


def _render_intended_use(record: Record, card: CardSettings) -> _Blocks:
    stated = collect_statements(card)
    goal = {"Goal": record.goal and record.goal.text}
    yield md.render_facts({name: text for name, text in (goal | stated).items() if text})
    missing = [name.lower() for name, text in stated.items() if text is None]
    if missing := missing + ["known limits"] * (not card.limits):
        yield f"*Not stated:* {join_names(missing)}. A person states these under the key `card`."


def _render_model_and_data(record: Record) -> _Blocks:
    facts: dict[str, str | None] = {}
    if (system := record.system) is not None:
        known = wording.describe_system(system)
        shown = ("Model", "Parameters", "Calibration", "Decision rule", "Latency")
        facts = {name: known.get(name) for name in shown}
        if facts["Latency"] and (hardware := record.environment.get("hardware")):
            facts["Latency"] += f", on {hardware}"
    elif wording.has_model(record):
        made_elsewhere = "unknown, since its predictions were made elsewhere"
        facts["Model"] = made_elsewhere if record.command == "score" else "none was fitted"
    if record.command == "run":
        facts |= _describe_features(record)
    facts |= wording.describe_data(record)
    facts["Run"] = f"{record.run_id}, {wording.format_time(record.created)}, task {record.task}"
    yield md.render_facts({name: text for name, text in facts.items() if text})


def _describe_features(record: Record) -> dict[str, str]:
    """Name every input feature, since any one that is left out may be the sensitive one."""
    features = [
        name
        for name, role in record.data.columns.items()
        if role.partition(" ")[0] not in _OTHER_ROLES
    ]
    audited = {column for found in record.evidence.values() for column in found.subgroups}
    return {
        f"Input features ({len(features):,})": ", ".join(features),
        "Features that are also audited subgroups": ", ".join(n for n in features if n in audited),
    }


def _render_metrics(record: Record, partition: str) -> _Blocks:
    evaluation = record.evidence[partition]
    explained = " ".join(outline.explain_metrics(record, partition))
    if record.goal is not None and record.goal.text:  # it stands under the intended use
        explained = explained.replace(f"Goal: {record.goal.text.rstrip('.')}.", "")
    yield md.escape(explained)
    yield md.render_table(_tabulate_metrics(record, partition))
    primary = record.primary or ""
    # The summary gives each baseline's score, as long as there are few.
    if record.system is None or len(evaluation.systems) > verdict.MAX_COMPARISONS:
        scores = [
            f"{name} {format_estimate(found[primary])}"
            for name, found in evaluation.systems.items()
            if primary in found
        ]
        title = wording.get_metric_title(record, primary)
        yield md.escape(f"{title} on the same rows: {'; '.join(scores)}.") if scores[1:] else ""
    if (classes := tables.tabulate_classes(record, evaluation)) is not None:
        if len(classes.rows) <= _MAX_CLASSES:
            yield md.render_table(_without_undefined(classes, columns=4))
        else:
            part = record.problem.metrics_by
            yield f"The report gives the metrics by {part}, for all {len(classes.rows):,}."


def _tabulate_metrics(record: Record, partition: str) -> ResultTable:
    """Tabulate the main metrics that are defined, and none that repeats another."""
    metrics = record.evidence[partition].metrics
    others = [other for other in record.evidence if other != partition]
    defined = [
        name
        for name in tables.select_overall_metrics(record, metrics)
        if metrics[name].value is not None
        and (name == record.primary or not tables.equals_accuracy(name, metrics))
    ]
    distinct: list[str] = []
    for name in sorted(defined, key=lambda n: (n != record.primary, n not in _USUAL_METRICS)):
        if not any(_is_repeat(metrics[name], metrics[earlier]) for earlier in distinct):
            distinct.append(name)
    rows: list[list[Cell]] = [
        [
            tables.get_title_with_direction(record, name),
            metrics[name],
            *(record.evidence[other].metrics.get(name) for other in others),
        ]
        for name in distinct[:_MAX_METRICS]
    ]
    more = " The report has further metrics." if len(distinct) > _MAX_METRICS else ""
    columns = ["Metric", *(wording.get_partition_title(record, p) for p in (partition, *others))]
    note = f"In brackets is the 95% interval.{more}"
    table = ResultTable(name="metrics", title="", columns=columns, rows=rows, note=note)
    return _without_undefined(table)


def _is_repeat(one: Estimate, other: Estimate) -> bool:
    """Return whether two estimates are equal, or one is 1 minus the other, as FNR is of recall.

    At 0 or 1 they can be so by chance, as for a perfect precision and recall.
    """
    assert one.value is not None and other.value is not None
    if one.value in (0, 1) or (one.ci is None) != (other.ci is None):
        return False
    widths = [each.ci[1] - each.ci[0] if each.ci else 0.0 for each in (one, other)]
    gap = min(abs(one.value - other.value), abs(1 - one.value - other.value))
    return gap < 1e-9 and abs(widths[0] - widths[1]) < 1e-9


def _without_undefined(table: ResultTable, columns: int | None = None) -> ResultTable:
    """Return the first `columns` of a table, with its undefined cells left empty."""
    rows = [
        [None if isinstance(c, Estimate) and c.value is None else c for c in row[:columns]]
        for row in table.rows
    ]
    return table.model_copy(update={"columns": table.columns[:columns], "rows": rows})


def _render_behaviour(record: Record) -> _Blocks:
    """Give the conclusion of each main analysis, or say why it has none."""
    sections, facts = outline.get_analysed_sections(record), {}
    said = [finding.text for finding in rank_findings(record)[:_MAX_FINDINGS]]
    for key, title in _ANALYSES.items():
        if (section := sections.get(key)) is None:
            if wording.has_classes(record):
                facts[title] = "Not analysed in this run."
        elif section.status in ("done", "off"):
            text = " ".join(section.text[:1])
            for finding in said:
                text = text.removeprefix(finding).strip()
            facts[section.title] = text or "See the known problems."
        else:
            status = wording.format_heading(wording.STATUS_LABELS[section.status])
            facts[title] = f"{status}. {' '.join(section.text[:1])}"
    if facts and outline.find_analysed_partition(record) != record.partition:
        yield "Analysed on validation rows, which were used for selection."
    yield md.render_facts(facts)


def _render_subgroups(record: Record, evaluation: Evaluation) -> _Blocks:
    section = outline.get_analysed_sections(record).get("subgroups")
    if section is not None and section.status != "not_applicable":
        said = [finding.text for finding in rank_findings(record)[:_MAX_FINDINGS]]
        text = " ".join(section.text[:1])
        yield md.escape(next((text.partition(s)[0] for s in said if s in text), text))
    elif not evaluation.subgroups:
        yield "None were audited, so unequal errors would not show. `data.subgroups` names them."
    for column, groups in list(evaluation.subgroups.items())[:_MAX_SUBGROUP_COLUMNS]:
        if groups := {name: found for name, found in groups.items() if found}:
            yield md.render_table(_without_undefined(_tabulate_groups(record, column, groups)))
    if rest := list(evaluation.subgroups)[_MAX_SUBGROUP_COLUMNS:]:
        yield md.escape(f"The report also covers {quote_names(rest, limit=len(rest))}.")


def _tabulate_groups(
    record: Record, column: str, groups: dict[str, dict[str, Estimate]]
) -> ResultTable:
    """Tabulate the largest groups, and always the one that fares worst."""
    present = dict.fromkeys(name for found in groups.values() for name in found)
    preferred = dict.fromkeys(n for n in (record.primary, *_SUBGROUP_METRICS) if n and n in present)
    names = list(preferred or present)[:3]
    sizes = {group: max(e.n for e in found.values()) for group, found in groups.items()}
    scores = {g: found[record.primary] for g, found in groups.items() if record.primary in found}
    worst = monitoring.find_weakest(record, scores)
    kept = sorted(groups, key=lambda group: (group != worst, -sizes[group]))[:_MAX_GROUPS]
    left_out = len(groups) - len(kept)
    return ResultTable(
        name="groups",
        title=column,
        columns=[column, "Rows", *(wording.get_metric_title(record, name) for name in names)],
        rows=[[g, sizes[g], *map(groups[g].get, names)] for g in groups if g in kept],
        note=f"The report has {format_count(left_out, 'more group')}." if left_out else None,
    )


def _render_monitoring(record: Record, evaluation: Evaluation) -> _Blocks:
    if record.partition == "validation":
        yield "These limits come from validation rows. Testing replaces them with sounder ones."
    if (signals := monitoring.tabulate_signals(record, evaluation)) is not None:
        yield md.render_table(signals.model_copy(update={"note": None}))
    yield md.escape(" ".join(monitoring.list_retraining_rules(record, evaluation)))
