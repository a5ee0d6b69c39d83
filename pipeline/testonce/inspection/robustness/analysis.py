"""Run the paired tests and the adversarial search, and report what they show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError, suggest_name
from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import format_number, format_percent, join_names, with_interval
from testonce.core.outputs import P, Sample
from testonce.core.section import Cell, Chart, Highlight, IntervalChart, ResultTable, Section
from testonce.data.rows import Roles
from testonce.inspection.context import Context
from testonce.inspection.decision_reader import PredictionReader
from testonce.inspection.edits import format_change
from testonce.inspection.probing import (
    MIN_PROBED_ROWS,
    ProbedModel,
    ReadableModel,
    flag_changed_cells,
    skip_without_model,
)
from testonce.inspection.rates import estimate_share
from testonce.inspection.robustness import adversarial
from testonce.inspection.robustness.custom import build_custom_trials, build_pairs_trial
from testonce.inspection.robustness.paired_test import (
    PairedTrial,
    TrialFailure,
    TrialResult,
    describe_missed_harm,
    run_trials,
)
from testonce.inspection.robustness.paraphrasing import build_paraphraser_trial
from testonce.inspection.robustness.perturbations import BUILT_IN, Perturbation
from testonce.inspection.tables import to_estimate
from testonce.metrics.base import Metric
from testonce.stats.paired import adjust_comparisons

_TITLE = "Robustness"
_SECONDS, _MAX_ROWS = 6.0, 20_000
_SLOW_SECONDS, _MAX_SLOW_ROWS = 1.8, 2000
_MAX_EXAMPLES = 10
_MIN_WARNING_FLIP_RATE = 0.1
"""The share of changed decisions from which a harmless change earns a warning."""

_ComparedTrial = tuple[TrialResult[P], Comparison]


def analyse_robustness(context: Context[P], reader: PredictionReader[P]) -> Section:
    """Report how the decisions and the primary metric change when the input is perturbed."""
    if context.probe is None:
        return skip_without_model(_TITLE)
    model, settings = ReadableModel(context, context.probe, reader), context.settings.robustness
    perturbations = select_perturbations(settings.skip, model.roles)
    count = count_rows_to_perturb(model)
    if count < MIN_PROBED_ROWS:
        reason = "The rows are too long for the default budget. Set analyses.robustness.rows."
        return Section.not_applicable(_TITLE, reason)

    frame, sample = model.sample_rows(count)
    trials = build_trials(model, perturbations, frame, sample)
    pairs, notes = build_pairs_trial(model, count)
    generated, generated_notes = build_paraphraser_trial(model, count)
    unchanged = [trial.label for trial in [*trials, *pairs] if not len(trial.changed)]
    results = [
        result
        for group in (trials, pairs, generated)
        for result in run_trials(model, reader, [trial for trial in group if len(trial.changed)])
    ]
    outcomes = [result for result in results if isinstance(result, TrialResult)]
    failures = [result for result in results if isinstance(result, TrialFailure)]
    comparisons = adjust_comparisons([outcome.compare_metric(model) for outcome in outcomes])
    measured = list(zip(outcomes, comparisons, strict=True))
    attacks = (
        [] if adversarial.NAME in settings.skip else [adversarial.run_attack(model, settings.rows)]
    )

    metric = model.metric.title
    text = [*_describe_failures(failures), *_conclude(measured, model.metric, reader.noun)]
    text += (
        [paragraph for section in attacks for paragraph in section.text] + notes + generated_notes
    )
    if unchanged:
        text.append(f"Not tested, as they changed none of the rows: {join_names(unchanged)}.")
    if not results and all(section.status != "done" for section in attacks):
        return Section(title=_TITLE, status="not_applicable", text=["No test applies.", *text])
    text.append(_describe_limits(model, len(frame)))
    return Section(
        title=_TITLE,
        text=text,
        highlights=[
            *(Highlight(text=t) for t in _describe_failures(failures)),
            *_warn_of_flips(measured, metric, reader.noun),
        ],
        charts=_plot(measured, metric),
        tables=[
            *([_tabulate(measured, failures, metric, reader)] if results else []),
            *_tabulate_examples(outcomes, reader),
            *(table for section in attacks for table in section.tables),
        ],
    )


def count_rows_to_perturb(model: ProbedModel[Any]) -> int:
    """Return the number of rows that the settings name, or else as many as are cheap to change.

    The cost is reckoned from the rows' size and never timed, so that a run can be repeated.
    """
    settings = model.context.settings.robustness
    if settings.rows:
        return settings.rows
    perturbations = select_perturbations(settings.skip, model.roles)
    variants = 1 + len(settings.custom) + sum(len(p.strengths) for p in perturbations)
    slow_count = model.count_affordable(_SLOW_SECONDS, variants=variants, limit=_MAX_SLOW_ROWS)
    if model.context.slow_model:
        return slow_count
    # A feature is charged above its time, since all copies of the rows are held at once.
    microseconds = 15 + 0.3 * len(model.roles.features) + model.mean_text_length
    return max(slow_count, min(int(_SECONDS * 1e6 / (microseconds * variants)), _MAX_ROWS))


def build_trials(
    model: ProbedModel[Any],
    perturbations: Sequence[Perturbation],
    frame: pd.DataFrame,
    sample: Sample,
) -> list[PairedTrial]:
    """Build a trial for each strength of each perturbation, and then for the user's own."""
    return [
        PairedTrial(
            perturbation.title,
            strength,
            frame,
            perturbation.apply(strength, frame, model.roles, model.background),
            sample,
            harmless=perturbation.keeps_meaning or place == 0,
        )
        for perturbation in perturbations
        for place, strength in enumerate(perturbation.strengths)
    ] + build_custom_trials(model, frame, sample)


def select_perturbations(skip: Sequence[str], roles: Roles) -> list[Perturbation]:
    """Return the built-in perturbations that suit these features and are not skipped."""
    known = [*(perturbation.name for perturbation in BUILT_IN), adversarial.NAME]
    for name in skip:
        if name not in known:
            raise InputError(
                f"analyses.robustness.skip: there is no test {name!r}. {suggest_name(name, known)}"
            )
    return [p for p in BUILT_IN if p.name not in skip and roles.named(*p.kinds)]


def _estimate_change(outcome: TrialResult[P], comparison: Comparison) -> Estimate:
    return to_estimate(comparison, len(outcome.before))


def _absolute_change(measured: _ComparedTrial[P]) -> float:
    return abs(measured[1].difference or 0.0)


def _describe_failures(failures: Sequence[TrialFailure]) -> list[str]:
    errors = {failure.trial.title: failure.error for failure in failures}
    causes = [f"{title} ({error})" for title, error in errors.items()]
    return [f"The model raises an error on {join_names(causes)}."] if causes else []


def _conclude(measured: Sequence[_ComparedTrial[P]], metric: Metric[P], noun: str) -> list[str]:
    if not measured:
        return []
    worse = [pair for pair in measured if pair[1].verdict == "worse"]
    if worse:
        outcome, comparison = max(worse, key=_absolute_change)
        make, which = ("makes", "It") if len(worse) == 1 else ("make", "The costliest")
        return [
            f"{len(worse)} of {len(measured)} tests {make} {metric.title} measurably worse. "
            f"{which} is {outcome.trial.label}: a change of "
            f"{with_interval(_estimate_change(outcome, comparison))}, with another {noun} for "
            f"{format_percent(outcome.flip_rate)} of the changed rows."
        ]
    outcome, _ = max(measured, key=lambda pair: pair[0].flipped.mean())
    moved = f"No test changes a {noun}."
    if outcome.flipped.any():
        moved = (
            f"Single {noun}s move: most under {outcome.trial.label}, in "
            f"{format_percent(outcome.flip_rate)} of the changed rows."
        )
    comparisons = [comparison for _, comparison in measured]
    return [f"{describe_missed_harm(metric, comparisons, outcome.trial.sample)} {moved}"]


def _warn_of_flips(
    measured: Sequence[_ComparedTrial[P]], metric: str, noun: str
) -> list[Highlight]:
    """Warn of the harmless change that surely flips the most decisions, if it flips many."""

    def lower_bound(outcome: TrialResult[P]) -> float:
        changed = outcome.trial.changed
        share = estimate_share(outcome.flipped[changed], outcome.trial.sample.units[changed])
        return share.ci[0] if share.ci else 0.0

    fragile = [
        pair
        for pair in measured
        if pair[0].trial.harmless and lower_bound(pair[0]) > _MIN_WARNING_FLIP_RATE
    ]
    if not fragile:
        return []
    outcome, comparison = max(fragile, key=lambda pair: lower_bound(pair[0]))
    text = (
        f"Under {outcome.trial.label}, {format_percent(outcome.flip_rate)} of the changed rows get "
    )
    text += f"another {noun}"
    if comparison.verdict == "worse":
        text += f", and {metric} changes by {format_number(comparison.difference)}"
    return [Highlight(text=text + ".")]


def _describe_limits(model: ReadableModel[P], count: int) -> str:
    text = (
        f"The deployed model was asked about {count:,} of {len(model.frame):,} rows. Each test "
        "assumes that a changed row keeps its label, which the stronger ones may not."
    )
    if count < len(model.frame):
        text += " analyses.robustness.rows sets how many are asked about."
    if meaning := model.reader.describe_tolerance(model.context.outputs.seeds[0]):
        text += f" {meaning}"
    if model.roles.named("text"):
        text += (
            " Contractions, spellings, synonyms and irrelevant sentences come from short, "
            "model-written English lists, so they say little about other languages."
        )
    return text


def _tabulate(
    measured: Sequence[_ComparedTrial[P]],
    failures: Sequence[TrialFailure],
    metric: str,
    reader: PredictionReader[P],
) -> ResultTable:
    rows: list[list[Cell]] = [
        [
            outcome.trial.title,
            outcome.trial.strength,
            len(outcome.trial.changed),
            1 - outcome.flip_rate,
            int(outcome.flag_harmful(reader).sum()) if outcome.trial.labelled else None,
            int(outcome.flag_helpful(reader).sum()) if outcome.trial.labelled else None,
            _estimate_change(outcome, comparison),
            comparison.outcome,
        ]
        for outcome, comparison in measured
    ]
    for failure in failures:
        trial, undefined = failure.trial, [None] * 4
        verdict = f"raises {failure.error}"
        rows.append([trial.title, trial.strength, len(trial.changed), *undefined, verdict])
    return ResultTable(
        name="perturbations",
        title="Paired tests",
        columns=[
            "Perturbation",
            "Strength",
            "Rows changed",
            f"Same {reader.noun}",
            "Harmful flips",
            "Helpful flips",
            f"Change in {metric}",
            "Verdict",
        ],
        named_columns={
            "test": "Perturbation",
            "strength": "Strength",
            "change": f"Change in {metric}",
        },
        rows=rows,
        note=(
            f"Same {reader.noun} is a share of the rows changed. A harmful flip leads away from "
            "the truth, and a helpful one towards it. The metric is over all sampled rows, changed "
            "or not. Verdicts allow for the number of tests (Holm)."
        ),
    )


def _plot(measured: Sequence[_ComparedTrial[P]], metric: str) -> list[Chart]:
    defined = [pair for pair in measured if pair[1].difference is not None]
    if not defined:
        return []
    return [
        IntervalChart(
            name="metric_change",
            title=f"What each perturbation does to {metric}",
            x_label=f"Change in {metric}",
            labels=[outcome.trial.label for outcome, _ in defined],
            estimates=[_estimate_change(*pair) for pair in defined],
            reference=0.0,
        )
    ]


def _tabulate_examples(
    outcomes: Sequence[TrialResult[P]], reader: PredictionReader[P]
) -> list[ResultTable]:
    """Show one flip for each perturbation, at its mildest strength and on a row of its own."""
    examples: dict[str, list[Cell]] = {}
    used: list[int] = []
    for outcome in outcomes:
        trial = outcome.trial
        flips = np.flatnonzero(outcome.flag_harmful(reader) if trial.labelled else outcome.flipped)
        if trial.title in examples or not len(flips):
            continue
        row = next((int(flip) for flip in flips if flip not in used), int(flips[0]))
        used.append(row)
        before, after = trial.before.iloc[[row]], trial.after.iloc[[row]]
        columns = before.columns[flag_changed_cells(before, after).iloc[0]]
        position = int(before.index[0])
        old, new = (reader.format_decisions(side)[row] for side in (outcome.before, outcome.after))
        examples[trial.title] = [
            trial.label,
            position if position >= 0 else None,
            *format_change(before.iloc[0][columns], after.iloc[0][columns]),
            f"{old} → {new}",
        ]
    if not examples:
        return []
    noun = reader.noun.capitalize()
    return [
        ResultTable(
            name="perturbation_examples",
            title=f"{noun}s that a perturbation overturned",
            columns=["Perturbation", "Row", "Before", "After", noun],
            rows=list(examples.values())[-_MAX_EXAMPLES:],
            quotes_rows=True,
        )
    ]
