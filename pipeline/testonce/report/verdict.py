"""Sum up what a reader must know first: the score, the gain and the protocol."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from testonce.core.errors import quote_names
from testonce.core.estimate import Comparison, Estimate
from testonce.core.finding import NEAR_PERFECT, Finding
from testonce.core.format import format_count, format_number
from testonce.core.record import Record
from testonce.report import wording
from testonce.report.leaderboard import Standings, rank_run_systems
from testonce.report.tables import format_difference

Tone = Literal["good", "caution", "bad", "neutral"]
MAX_COMPARISONS = 3
_STATUS_ORDER = ("failed", "error", "warning", "allowed", "note", "passed", "not_applicable")
_RELATIONS: dict[str, tuple[Tone, str]] = {
    "better": ("good", "better than"),
    "worse": ("bad", "worse than"),
    "not distinguishable": ("caution", "not distinguishable from"),
    "undefined": ("neutral", "not comparable with"),
}


@dataclass(frozen=True)
class Conclusion:
    """A statement beside the headline score, with a tone that sets its sign and colour."""

    tone: Tone
    headline: str
    details: list[str]
    anchor: str | None = None
    """The id of the report's section that holds the evidence."""


@dataclass(frozen=True)
class HeadlineScore:
    """The primary metric, with its rows and the sentences that qualify it."""

    metric: str
    estimate: Estimate
    rows: str
    details: list[str]


def build_headline_score(record: Record) -> HeadlineScore | None:
    """Return the primary metric on the most trustworthy partition, if it was measured."""
    partition, primary = record.partition, record.primary
    if partition is None or primary is None or primary not in record.evidence[partition].metrics:
        return None
    estimate = record.evidence[partition].metrics[primary]
    systems = wording.list_scored_systems(record)
    title = wording.get_metric_title(record, primary)
    seeds = [
        wording.describe_seed_spread(record, estimate),
        wording.describe_first_seed(record, estimate),
    ]
    details = [
        *wording.describe_population(record),
        f"This is the score of {systems[0]}, the first of the {len(systems)} systems given."
        if systems[1:]
        else None,
        estimate.reason and wording.end_sentence(f"Note: {estimate.reason}"),
        *(reversed(seeds) if wording.shows_deployed(record, estimate) else seeds),
        wording.describe_selection_bias(record) if partition == "validation" else None,
        wording.describe_corrected_score(record, title),
    ]
    rows = wording.describe_rows(record, partition)
    return HeadlineScore(title, estimate, rows, [d for d in details if d])


def list_conclusions(record: Record) -> list[Conclusion]:
    """Return the statements beside the score: comparisons, the protocol and the forecast."""
    if not wording.has_model(record):
        facts = record.context.items()
        return [
            Conclusion("neutral", title, [wording.end_sentence(wording.capitalise(text))])
            for title, text in facts
        ]
    return [
        *(replace(c, anchor=f"{record.partition}-systems") for c in describe_comparisons(record)),
        replace(assess_protocol(record), anchor="protocol"),
        *describe_test_forecast(record),
    ]


def describe_test_forecast(record: Record) -> list[Conclusion]:
    """Say what the test set will be able to show, for as long as it is not opened."""
    found = record.evidence["validation"].forecast if "validation" in record.evidence else None
    if found is None or record.primary is None or suggest_next_command(record) is None:
        return []
    sentences = wording.describe_forecast(found, wording.get_metric_title(record, record.primary))
    return [Conclusion("neutral", "Before the look", sentences)]


def describe_comparisons(record: Record) -> list[Conclusion]:
    """Describe the comparisons on the primary metric, first those that the model did not win."""
    if record.partition is None:
        return []
    found = [c for c in record.evidence[record.partition].comparisons if c.metric == record.primary]
    if record.system is not None:
        found.sort(key=lambda c: (c.verdict == "better", abs(c.difference or 0)))
    if len(found) > MAX_COMPARISONS and (standings := rank_run_systems(record)):
        return _describe_standings(standings, next(iter(record.evidence[record.partition].systems)))
    return [_describe_comparison(record, comparison) for comparison in found[:MAX_COMPARISONS]]


def _describe_standings(standings: Standings, first: str) -> list[Conclusion]:
    """Name the leader and the first system's rank, for when the pairs are too many to list."""
    texts = [standings.describe_leader().removesuffix(".")]
    if first != standings.leader and first in standings.ranked:
        texts.append(f"{first} ranks {standings.format_rank(first)} of {len(standings.scores)}")
    return [Conclusion("neutral", text, []) for text in texts]


def _describe_comparison(record: Record, comparison: Comparison) -> Conclusion:
    tone, relation = _RELATIONS[comparison.verdict]
    if unjudged := comparison.difference is not None and comparison.verdict == "undefined":
        relation = "not tested against" if comparison.p is None else "different from"
    if comparison.is_unconfirmed:
        relation = _describe_lead(record, comparison)
    if record.system is not None and comparison.a in ("model", "challenger"):
        headline = (
            f"{wording.format_heading(relation)} {wording.name_baseline(record, comparison.b)}"
        )
    else:
        # Neither of two scored systems is ours, so neither outcome is bad news.
        tone, headline = "neutral", f"{comparison.a} is {relation} {comparison.b}"
    if comparison.is_unconfirmed:
        headline += ", but that is not confirmed"
    if comparison.difference is None:
        return Conclusion(tone, headline, [comparison.reason] if comparison.reason else [])
    other = _get_baseline_score(record, comparison)
    lead = "Difference" if other is None else f"Baseline {format_number(other)}, difference"
    where = "" if _is_plain_difference(record, comparison) else " on average over the folds"
    details = [f"{lead} {format_difference(comparison)}{where}."]
    if unjudged and comparison.reason:
        details.append(wording.end_sentence(wording.capitalise(comparison.reason)))
    if comparison.is_unconfirmed:
        details.append(_explain_unconfirmed(comparison))
    elif comparison.verdict == "not distinguishable" and comparison.detectable is not None:
        details.append(
            f"These rows could reliably show {format_number(comparison.detectable)} or more."
        )
    return Conclusion(tone, headline, details)


def _describe_lead(record: Record, comparison: Comparison) -> str:
    facts = record.metrics.get(comparison.metric)
    if facts is None or facts.higher_is_better is None:
        return "different from"
    return "ahead of" if ((comparison.difference or 0) > 0) == facts.higher_is_better else "behind"


def _explain_unconfirmed(comparison: Comparison) -> str:
    """Say why a difference is not significant, though its interval excludes zero."""
    p = comparison.p if comparison.p_adjusted is None else comparison.p_adjusted
    result = "chance could explain it" + ("" if p is None else f" (p = {p:.2g})")
    if p == comparison.p:
        return f"The interval is approximate, and by the exact test {result}."
    return f"The interval is of this comparison alone. Allowing for the others, {result}."


def _is_plain_difference(record: Record, comparison: Comparison) -> bool:
    """Return whether the difference is that of the two scores shown, and not a mean over folds."""
    other = _get_baseline_score(record, comparison)
    if other is None or record.partition is None or "folds" not in (comparison.method or ""):
        return True
    own = record.evidence[record.partition].metrics[comparison.metric].value or 0.0
    return format_number(own - other) == format_number(comparison.difference)


def _get_baseline_score(record: Record, comparison: Comparison) -> float | None:
    if record.system is None or record.partition is None:
        return None
    found = record.evidence[record.partition].systems.get(comparison.b, {}).get(comparison.metric)
    return None if found is None else found.value


def assess_protocol(record: Record) -> Conclusion:
    """Say whether the protocol held. Only checks that ran and passed count in its favour."""
    statuses = Counter(finding.status for finding in record.checks.values())
    texts = _describe_checks(record), describe_looks(record), _describe_prior_development(record)
    details = [text for text in texts if text]
    if record.stopped is not None:
        return Conclusion("bad", "The run was stopped", details)
    if statuses["failed"]:
        return Conclusion("bad", "The protocol did not hold", details)
    if wording.is_unsplit(record):
        unknown = "Nothing shows that these rows were kept out of training."
        return Conclusion("neutral", "No split was checked", [unknown, *details])
    if caveat := describe_near_perfect_score(record):
        return Conclusion("caution", "The protocol could not be confirmed", [caveat, *details])
    fitted = record.checks.get("fitted_elsewhere")
    if fitted is not None and fitted.status == "warning":
        return Conclusion(
            "caution", "The protocol could not be confirmed", [fitted.message, *details]
        )
    if statuses["error"] or not statuses.keys() - {"not_applicable"}:
        return Conclusion("caution", "The protocol could not be confirmed", details)
    seal = record.test_set
    is_used = seal is not None and (seal.developed or any(look.reason for look in seal.looks))
    if statuses["warning"] or statuses["allowed"] or (is_used and record.stage == "test"):
        return Conclusion("caution", "The protocol held, with reservations", details)
    return Conclusion(
        "good", "The protocol held" + ("" if record.stage == "test" else " so far"), details
    )


def describe_near_perfect_score(record: Record) -> str | None:
    """Say that a near-perfect score rests on columns that nobody vouched for, if it does."""
    found = record.checks.get("target_proxy")
    if found is None or found.status not in ("note", "warning") or not found.columns:
        return None
    if not any(
        (estimate.value or 0) >= NEAR_PERFECT[name]
        for evidence in record.evidence.values()
        for name, estimate in evidence.metrics.items()
        if name in NEAR_PERFECT
    ):
        return None
    return (
        f"The score is near perfect, and nobody has vouched for {quote_names(found.columns)}. It "
        "holds only if what they hold is known at the time of prediction."
    )


def _describe_checks(record: Record) -> str | None:
    if not record.checks:
        return None if wording.is_unsplit(record) else "No leakage check ran."
    parts = []
    for status, words in wording.STATUS_LABELS.items():
        names = [name for name, finding in record.checks.items() if finding.status == status]
        if names:
            words = f"with a {words}" if status in ("warning", "note") else words
            named = "" if status in ("passed", "not_applicable") else f" ({', '.join(names)})"
            parts.append(f"{len(names)} {words}{named}")
    return f"Leakage checks: {', '.join(parts)}."


def describe_looks(record: Record) -> str | None:
    """Say how often the test set was opened, and why it was reopened."""
    if record.test_set is None:
        return None
    looks = record.test_set.looks
    if record.stage != "test":
        earlier = (
            f" This dataset has had {format_count(len(looks), 'earlier look')}." if looks else ""
        )
        return f"The test set was not opened for this run.{earlier}"
    if len(looks) <= 1 and not any(look.reason for look in looks):
        return "The test set was opened once." if looks else "No look at the test set is recorded."
    reasons = "; ".join(f"“{look.reason}”" for look in looks if look.reason)
    why = (
        f" Reopened because: {reasons}." if reasons else " None of them reopened a spent test set."
    )
    return f"This dataset has had {format_count(len(looks), 'look')}.{why}"


def _describe_prior_development(record: Record) -> str | None:
    """Say that test rows were developed on under another split, if they were."""
    if record.test_set is None or not (splits := record.test_set.developed):
        return None
    largest = max(splits, key=lambda split: split.rows)
    who = "An earlier run" if largest.run_id is None else f"Run {largest.run_id}"
    more = (
        f" So did runs on {format_count(len(splits) - 1, 'further split')}." if splits[1:] else ""
    )
    return (
        f"{who} developed on {largest.rows:,} of these test rows, under another split.{more} A "
        "choice that rests on such a run can flatter the test score."
    )


def list_stop_reasons(record: Record) -> list[str]:
    """Return why the run was stopped: a paragraph for each failed check, or else the message."""
    if record.stopped is None:
        return []
    failed = [
        f"{name}: {wording.describe_finding(finding)}"
        for name, finding in record.checks.items()
        if finding.status == "failed" and finding.message in record.stopped
    ]
    return failed or [record.stopped]


def sort_checks(record: Record) -> list[tuple[str, Finding]]:
    """Return the leakage checks by name, with those that need attention first."""
    return sorted(record.checks.items(), key=lambda item: _STATUS_ORDER.index(item[1].status))


def suggest_next_command(record: Record) -> str | None:
    """Return the command that tests a frozen run, if it can be tested."""
    testable = record.system is not None and record.data.rows.get("test", 0) > 0
    if record.stage == "freeze" and record.stopped is None and testable and not record.challenges:
        return f"testonce test {record.run_id}"
    return None
