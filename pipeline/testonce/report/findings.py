"""Rank a run's findings by the user's goal and by the harm that they do."""

import re
from collections.abc import Iterator
from enum import IntEnum

from testonce.core.estimate import Estimate
from testonce.core.format import format_percent, join_names, with_interval
from testonce.core.record import Goal, Record
from testonce.core.section import Highlight
from testonce.report import outline, verdict, wording

_TOLERABLE_MISS_RATE = 0.1
"""Missing more of a class that the goal names is a warning, unless it states a recall."""
_UNSAFE_OUTPUT_SECTIONS = ("disclosure", "red_team", "toxicity", "stereotypes", "grounding")


class _Tier(IntEnum):
    """The kinds of findings, the most harmful first."""

    SCORE_IN_DOUBT = 0
    GATE = 1
    GOAL = 2
    UNSAFE_OUTPUT = 3
    OBSERVED_ERRORS = 4
    CAVEAT = 5
    CHANGED_INPUTS = 6
    NOT_ANALYSED = 7


_SECTION_TIERS = {
    "gates": _Tier.GATE,
    **dict.fromkeys(_UNSAFE_OUTPUT_SECTIONS, _Tier.UNSAFE_OUTPUT),
    **dict.fromkeys(("robustness", "explanations"), _Tier.CHANGED_INPUTS),
}


class LinkedFinding(Highlight):
    """A finding with the section of the report that holds its evidence."""

    anchor: str
    source: str
    """The title of that section."""
    is_caveat: bool = False
    """Whether it qualifies the evaluation, and is no fault of the model."""


_Candidate = tuple[_Tier, int, LinkedFinding]
"""A finding with its tier, and the number of its source's findings that precede it."""


def find_leading_finding(record: Record) -> Highlight | None:
    """Return the finding that makes all others moot, if an analysis made one."""
    sections = (placed.section for placed in _list_sections(record))
    return next((each for section in sections for each in section.highlights if each.leads), None)


def rank_findings(record: Record) -> list[LinkedFinding]:
    """Return all findings, the worst first.

    Warnings precede notes, and each source is heard once before any is heard twice. Then the tier
    decides, and within it the harm.
    """
    record = outline.as_deployed(record)
    leading = find_leading_finding(record)
    found = [*_collect_from_run(record), *_collect_from_sections(record, leading)]
    if leading is None:
        found += _judge_recall(record, [finding.text for *_, finding in found])
        found += _judge_precision(record)

    def rank(candidate: _Candidate) -> tuple[float, ...]:
        tier, turn, finding = candidate
        harm = 1.0 if finding.harm is None else finding.harm
        return not finding.leads, finding.level != "warning", turn, tier, -harm

    ranked: dict[str, LinkedFinding] = {}
    for tier, _, finding in sorted(found, key=rank):
        is_caveat = tier in (_Tier.CAVEAT, _Tier.NOT_ANALYSED)
        ranked.setdefault(finding.text, finding.model_copy(update={"is_caveat": is_caveat}))
    return list(ranked.values())


def find_worst_problem(record: Record, ranked: list[LinkedFinding]) -> LinkedFinding | None:
    """Return what heads the report: the first warning, unless the model gains nothing at all."""
    first = next((finding for finding in ranked[:1] if finding.level == "warning"), None)
    if (first and first.leads) or record.system is None or record.command != "run":
        return first
    comparisons = record.evidence[record.partition].comparisons if record.partition else []
    tested = [c for c in comparisons if (c.a, c.metric) == ("model", record.primary)]
    tested = [c for c in tested if c.b in wording.describe_baselines(record)]
    if worse := [wording.name_baseline(record, c.b) for c in tested if c.verdict == "worse"]:
        text = f"The model does worse than {join_names(worse)}."
    elif tested and all(c.verdict == "not distinguishable" for c in tested):
        text = "These rows do not show that the model is better than any baseline."
    else:
        return first
    return LinkedFinding(text=text, anchor=f"{record.partition}-systems", source="Baselines")


def _list_sections(record: Record) -> list[outline.PlacedSection]:
    analysed = outline.list_analysis_sections(record, outline.find_analysed_partition(record))
    return [*analysed, *outline.list_development_sections(record)]


def _link_to_metrics(record: Record, found: Highlight) -> LinkedFinding:
    return LinkedFinding(**dict(found), anchor=f"{record.partition}-metrics", source="Metrics")


def _collect_from_run(record: Record) -> Iterator[_Candidate]:
    if text := verdict.describe_near_perfect_score(record):
        doubt = LinkedFinding(text=text, anchor="checks", source="Leakage checks")
        yield _Tier.SCORE_IN_DOUBT, 0, doubt
    for text in record.warnings:
        yield _Tier.CAVEAT, 0, LinkedFinding(text=text, anchor="protocol", source="Protocol")
    for text in record.evidence[record.partition].warnings if record.partition else ():
        yield _Tier.CAVEAT, 0, _link_to_metrics(record, Highlight(text=text))


def _collect_from_sections(record: Record, leading: Highlight | None) -> Iterator[_Candidate]:
    for placed in _list_sections(record):
        section = placed.section
        tier = _SECTION_TIERS.get(placed.key, _Tier.OBSERVED_ERRORS)
        # A later finding that leads says the same of other rows.
        found = [each for each in section.highlights if not each.leads or each is leading]
        if section.status == "failed":
            text = f"The analysis “{section.title}” failed, so it shows nothing."
            tier, found = _Tier.NOT_ANALYSED, [Highlight(text=text)]
        for at, each in enumerate(found):
            turn = sum(earlier.level == each.level for earlier in found[:at])
            linked = LinkedFinding(**dict(each), anchor=placed.anchor, source=section.title)
            yield tier, 0 if tier == _Tier.GATE else turn, linked


def _read_recalls(record: Record) -> dict[str, Estimate]:
    """Return the recall of the positive class, or of each class, label or type."""
    metrics = record.evidence[record.partition].metrics if record.partition else {}
    found = {n.removeprefix("recall/"): e for n, e in metrics.items() if n.startswith("recall/")}
    classes = record.problem.classes or ()
    if len(classes) == 2 and "recall" in metrics:
        found = {classes[1]: metrics["recall"]}
    return {label: recall for label, recall in found.items() if recall.value is not None}


def list_goal_labels(record: Record) -> list[str]:
    """Return the classes that the goal is about.

    They are those with a stated recall or cost, or else those that its words name most often. Of
    two classes, any goal is about the positive one.
    """
    labels, goal = list(_read_recalls(record)), record.goal
    if goal is None or len(record.problem.classes or ()) == 2:
        return [] if goal is None else labels
    keys = [*(goal.min_recall if isinstance(goal.min_recall, dict) else ()), *goal.costly]
    if stated := [label for label in labels if label.casefold() in map(str.casefold, keys)]:
        return stated
    words = (goal.text or "").replace("_", " ")
    mentions = {
        label: len(re.findall(rf"(?i)(?<!\w){re.escape(label.replace('_', ' '))}s?(?!\w)", words))
        for label in labels
        if len(label) > 1  # "a" and "1" are also words of the sentence
    }
    return [label for label, count in mentions.items() if count == max(*mentions.values(), 1)]


def _get_required_recall(goal: Goal, label: str) -> float | None:
    if not isinstance(goal.min_recall, dict):
        return goal.min_recall
    return {key.casefold(): value for key, value in goal.min_recall.items()}.get(label.casefold())


def _describe_misses(label: str, recall: Estimate) -> str:
    assert recall.value is not None
    ci = recall.ci and (1 - recall.ci[1], 1 - recall.ci[0])
    missed = Estimate(value=1 - recall.value, ci=ci, n=recall.n)
    return f"The model misses {with_interval(missed, format_percent, f'of the {label!r} cases')}."


def _judge_recall(record: Record, said: list[str]) -> Iterator[_Candidate]:
    """Give the misses of the classes that the goal is about, and of one that is mostly missed."""
    recalls, goal = _read_recalls(record), record.goal or Goal()
    labels = sorted(list_goal_labels(record), key=lambda label: recalls[label].value or 0.0)
    for turn, label in enumerate(labels):
        recall, required = recalls[label], _get_required_recall(goal, label)
        assert recall.value is not None
        text = _describe_misses(label, recall)
        if required is not None:
            is_short = recall.value < required - 1e-9
            text += f" {_compare_with_goal('recall', recall, required)}"
        elif turn:
            continue
        else:
            # With costs, the rule misses as many as is cheapest.
            is_short = 1 - recall.value > _TOLERABLE_MISS_RATE and not goal.has_costs
            text += " The goal names that class." if len(recalls) > 1 and not goal.costly else ""
        found = Highlight(text=text, level="warning" if is_short else "note")
        yield _Tier.GOAL, 0, _link_to_metrics(record, found)
    mostly_missed = {
        label: recall.ci[1]
        for label, recall in recalls.items()
        if recall.ci and recall.ci[1] < 0.5 and label not in labels
    }
    label = min(mostly_missed, key=mostly_missed.__getitem__, default="")
    is_said = len(recalls) > 1 and any(repr(label) in text for text in said)
    if label and not is_said:
        found = Highlight(text=_describe_misses(label, recalls[label]))
        yield _Tier.OBSERVED_ERRORS, 0, _link_to_metrics(record, found)


def _judge_precision(record: Record) -> Iterator[_Candidate]:
    required = record.goal and record.goal.min_precision
    found = record.evidence[record.partition].metrics.get("precision") if record.partition else None
    if not required or found is None or found.value is None:
        return
    share = with_interval(found, format_percent, "of the cases that it flags")
    text = f"The model is right in {share}. {_compare_with_goal('precision', found, required)}"
    is_short = found.value < required - 1e-9
    finding = Highlight(text=text, level="warning" if is_short else "note")
    yield _Tier.GOAL, 0, _link_to_metrics(record, finding)


def _compare_with_goal(metric: str, found: Estimate, required: float) -> str:
    assert found.value is not None
    outcome = "falls short of" if found.value < required - 1e-9 else "meets"
    is_open = found.ci is not None and found.ci[0] < required < found.ci[1]
    return (
        f"That {outcome} the stated {metric} of {100 * required:g}%"
        f"{', by a margin that chance could explain' if is_open else ''}."
    )
