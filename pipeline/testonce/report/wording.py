"""Provide the titles and sentences that the report, the card and the terminal share."""

import statistics
from collections.abc import Iterable
from datetime import datetime

from testonce.core.errors import quote_names
from testonce.core.estimate import Correction, Estimate, PowerForecast
from testonce.core.finding import Finding
from testonce.core.format import format_count, format_estimate, format_number
from testonce.core.record import Evaluation, Record, SystemFacts
from testonce.data.source import NO_TARGET
from testonce.stats.paired import POWER

STATUS_LABELS = {
    "passed": "passed",
    "note": "note",
    "warning": "warning",
    "failed": "failed",
    "allowed": "allowed by the user",
    "not_applicable": "not applicable",
    "error": "could not run",
    "off": "switched off",
}
_USED_ROW_KINDS = ("read", "train", "validation", "test", "further_seeds")
_BASELINES = {
    "majority": "the commonest answer",
    "small_model": "a depth-3 tree, or naive Bayes where there is text",
    "keywords": "keyword rules",
    "best_feature": "the best single feature",
    "copy": "a copy of the input",
    "last_value": "the last value",
}
"""The baselines in words, for the records of the first release, which do not hold them."""
_NEGLIGIBLE_SD = 1e-3
"""The sd over seeds that counts as none, as a share of the interval's width."""


def capitalise(text: str) -> str:
    """Capitalise the first letter, and leave the others as they are."""
    return text[:1].upper() + text[1:]


def format_heading(key: str) -> str:
    """Turn a key such as `learning_curve` into a heading."""
    return capitalise(key.replace("_", " "))


def end_sentence(text: str) -> str:
    """Add a full stop, unless the text ends a sentence already."""
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."


def format_time(written: str) -> str:
    """Format an ISO time to the minute, and return any other text as it is."""
    try:
        time = datetime.fromisoformat(written)
    except ValueError:
        return written
    return f"{time:%Y-%m-%d %H:%M %Z}".rstrip() if "T" in written else written


def get_metric_title(record: Record, name: str) -> str:
    """Return the title that the record gives a metric, or one made from its name."""
    if name in record.metrics:
        return record.metrics[name].title
    metric, slash, label = name.partition("/")
    return f"{get_metric_title(record, metric)} of {label}" if slash else format_heading(name)


def is_unsplit(record: Record) -> bool:
    """Return whether the run scored predictions that came with no split."""
    return record.command == "score" and record.data.split is None


def has_model(record: Record) -> bool:
    """Return whether the run measured a model. Splits and looks do not apply to human ratings."""
    return record.problem.has_model


def has_target(record: Record) -> bool:
    """Return whether the run measured a model against a target column."""
    return has_model(record) and record.data.target != NO_TARGET


def has_classes(record: Record) -> bool:
    """Return whether the run's target has classes."""
    return record.problem.classes is not None


def list_scored_systems(record: Record) -> list[str]:
    """Return the systems whose predictions were made elsewhere. The metrics are the first's."""
    if record.command != "score" or record.partition is None or not has_model(record):
        return []
    return list(record.evidence[record.partition].systems)


def describe_baselines(record: Record) -> dict[str, str]:
    """Return each baseline in plain words, by name."""
    if record.system is None or record.command != "run" or record.partition is None:
        return {}
    words = record.system.baselines or _BASELINES
    names = record.evidence[record.partition].systems
    return {name: words[name] for name in names if name in words}


def name_baseline(record: Record, name: str) -> str:
    """Return a baseline's name with what it is, or the words alone if they hold the name."""
    if (words := describe_baselines(record).get(name)) is None:
        return name
    return words if set(name.split("_")) <= set(words.split()) else f"{name} ({words})"


def get_partition_title(record: Record, partition: str) -> str:
    """Return the heading under which a partition's scores appear."""
    if is_unsplit(record):
        return "Scored rows" if has_model(record) else "All rows"
    titles = {"validation": "Validation (used for selection)", "nested": "Nested cross-validation"}
    return titles.get(partition, format_heading(partition))


def describe_size(evaluation: Evaluation, kind: str = "") -> str:
    """Describe a sample's size, as in `7,327 test rows` or `59 test queries (1,662 rows)`."""
    lead = f"{kind} " if kind else ""
    if (lists := evaluation.lists) is None:
        return format_count(evaluation.n, f"{lead}row")
    owners = format_count(lists.count, lead + lists.one, lead + lists.many)
    return f"{owners} ({format_count(evaluation.n, 'row')})"


def describe_rows(record: Record, partition: str) -> str:
    """Describe the rows on which a partition was measured."""
    evaluation = record.evidence[partition]
    if partition == "nested":
        return f"{describe_size(evaluation)}, by nested cross-validation"
    if not has_model(record):
        return describe_size(evaluation)
    return describe_size(evaluation, "scored" if is_unsplit(record) else partition)


def describe_selection_bias(record: Record) -> str:
    """Warn that validation scores may be too high, as they chose the system."""
    tried = (
        f" ({format_count(record.system.systems_tried, 'system')} tried)" if record.system else ""
    )
    return f"Validation rows were used for selection{tried}, so their scores may flatter."


def describe_population(record: Record) -> list[str]:
    """Say for which rows the score holds."""
    rule = record.data.rule
    return [] if rule is None else [f"The score holds for {rule.population}.", *rule.remarks]


def describe_correction(
    correction: Correction | None, metric: str, *, mean: bool = False
) -> str | None:
    """Give the score after the correction for selection, if there was a choice to correct for.

    It is that of the model to deploy, or the `mean` over seeds.
    """
    if correction is None:
        return None
    found, where = correction.in_sweep or correction, " of its sweep" if correction.in_sweep else ""
    if found.candidates == 1:
        return None
    corrected = found.estimate if mean else found.estimate.of_deployed()
    return (
        f"Corrected for having picked the best of {found.candidates:,} candidates{where}, {metric} "
        f"on validation is {format_estimate(corrected)}."
    )


def describe_corrected_score(record: Record, metric: str) -> str | None:
    """Give a run's corrected validation score, whichever partition its headline is from."""
    validation = record.evidence.get("validation")
    return None if validation is None else describe_correction(validation.correction, metric)


def describe_forecast(forecast: PowerForecast, metric: str) -> list[str]:
    """Say how wide the test interval will be, and whether it can show a gain."""
    sentences = [
        f"With {forecast.test_rows:,} test rows, expect a test interval of about "
        f"±{forecast.half_width:.2g} in {metric}."
    ]
    if (best := min(forecast.baselines, key=lambda each: each.gain, default=None)) is None:
        return sentences
    baseline = f"the strongest baseline, {best.baseline}"
    if best.power >= POWER:
        sentences.append(f"They are enough to tell the model from {baseline}.")
    elif best.rows_needed is None:
        sentences.append(f"Expect no gain over {baseline}.")
    else:
        sentences.append(
            f"They are too few to show a gain of {best.gain:.2g} over {baseline}: the chance is "
            f"{best.power:.0%}, and about {float(f'{best.rows_needed:.2g}'):,.0f} rows would make "
            f"it {POWER:.0%}."
        )
    return sentences


def shows_deployed(record: Record, estimate: Estimate) -> bool:
    """Return whether a report gives this estimate as the deployed model's, and not as a mean."""
    return record.system is not None and estimate.deployed is not None


def mean_over_seeds(estimate: Estimate) -> float | None:
    """Return the mean of the seeds' values, or None if none is defined."""
    values = [value for value in estimate.per_seed if value is not None]
    return statistics.mean(values) if values else None


def seeds_matter(metrics: Iterable[Estimate]) -> bool:
    """Return whether the seeds move any score by more than a solver's tolerance would."""
    return any(
        estimate.sd > (_NEGLIGIBLE_SD * (estimate.ci[1] - estimate.ci[0]) if estimate.ci else 0)
        for estimate in metrics
        if estimate.sd is not None
    )


def _seeds_agree(record: Record, estimate: Estimate) -> bool:
    if record.partition is None or estimate.sd is None:
        return False
    return not seeds_matter(record.evidence[record.partition].metrics.values())


def describe_seed_spread(record: Record, estimate: Estimate) -> str | None:
    """Say how much the seeds matter, which the interval does not show."""
    if record.system is not None and record.system.deterministic:
        return "The model is deterministic: no seed changes it."
    if _seeds_agree(record, estimate):
        return "The model is in effect deterministic: its seeds give the same scores."
    if estimate.sd is not None:
        seeds = format_count(len(estimate.per_seed), "seed") if estimate.per_seed else "the seeds"
        if shows_deployed(record, estimate):
            mean = format_number(mean_over_seeds(estimate))
            return f"The mean of {seeds} is {mean}, sd {format_number(estimate.sd)}."
        return f"Mean of {seeds}, sd {format_number(estimate.sd)}."
    if record.system is not None and len(record.system.seeds) == 1:
        return "One seed, so the spread over seeds is unknown."
    return None


def describe_first_seed(record: Record, estimate: Estimate) -> str | None:
    """Say which seed the numbers describe, if the seeds differ."""
    system = record.system
    if len(estimate.per_seed) < 2 or _seeds_agree(record, estimate):
        return None
    first_score = format_number(estimate.per_seed[0])
    if system is None:
        text = f"Findings and gates describe the first seed, which scores {first_score}."
        return text if estimate.deployed else None
    if system.deterministic:
        return None
    if shows_deployed(record, estimate):
        return f"Scores, findings and gates describe the model to deploy, seed {system.seeds[0]}."
    return f"The model to deploy is that of seed {system.seeds[0]}, which scores {first_score}."


def describe_finding(finding: Finding) -> str:
    """Join a check's message, its columns and its remedy into a paragraph."""
    unnamed = [column for column in finding.columns if column not in finding.message]
    texts = [
        finding.message,
        f"Columns: {quote_names(unnamed)}" if unnamed else None,
        finding.remedy,
    ]
    return " ".join(end_sentence(text) for text in texts if text)


def describe_data(record: Record) -> dict[str, str]:
    """Return the facts about the data and its split, by title."""
    data = record.data
    if not has_model(record):
        return {"Source": data.source, "Rows": format_number(data.rows["read"])}
    return {
        "Source": data.source,
        "Target": data.target,
        "Rows": _describe_row_counts(data.rows),
        "Split": data.split or "none was given, so none was checked",
    }


def _describe_row_counts(rows: dict[str, int]) -> str:
    counts = {kind: f"{n:,} {kind.replace('_', ' ')}" for kind, n in rows.items()}
    used = ", ".join(text for kind, text in counts.items() if kind in _USED_ROW_KINDS)
    aside = ", ".join(text for kind, text in counts.items() if kind not in _USED_ROW_KINDS)
    return f"{used}; set aside: {aside}" if aside else used


def describe_system(system: SystemFacts) -> dict[str, str]:
    """Return the facts about a frozen system that are known, by title."""
    seeds = ", ".join(map(str, system.seeds))
    speeds = {"single": "for one row alone", "batched": "a row in a large batch"}
    facts = {
        "Model": system.model,
        "Parameters": ", ".join(f"{k}={_format_parameter(v)}" for k, v in system.params.items()),
        "Seeds": f"{seeds} (deterministic: no seed changes it)" if system.deterministic else seeds,
        "Validation": system.validation,
        "Systems tried": format_number(system.systems_tried),
        "Calibration": system.calibration,
        "Decision rule": system.decision,
        "Latency": "; ".join(
            f"{format_number(ms)} ms {speeds.get(kind, kind)}"
            for kind, ms in system.latency_ms.items()
        ),
        "Usage on validation": system.usage and system.usage.describe(),
        "Fingerprint": system.fingerprint,
        "Stored at": system.model_uri,
    }
    return {name: text for name, text in facts.items() if text}


def _format_parameter(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
