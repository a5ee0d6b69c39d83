"""Analyse multiple-choice answers: calibration, letter bias, and sensitivity to the prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import format_count, format_percent, join_sentences, with_interval
from testonce.core.section import Cell, Highlight, IntervalChart, ResultTable, Section
from testonce.core.types import Bools, Ints
from testonce.inspection.calibration import analyse_calibration
from testonce.inspection.context import Context, subsample, take_context
from testonce.inspection.rates import clearly_differs, estimate_rate, estimate_rate_within
from testonce.inspection.robustness.paired_test import describe_missed_harm
from testonce.inspection.tables import to_estimate
from testonce.metrics.classification.catalog import classification_metrics
from testonce.metrics.llm import MultipleChoicePredictions
from testonce.runtime.language.questions import OTHER_WORDING, Layout
from testonce.stats.paired import adjust_comparisons, compare

_MIN_LETTER_BIAS = 0.1

_SENSITIVITY_TITLE = "Sensitivity to wording and order"
_DEFAULT_ROWS = 100
_MAX_ROTATIONS = 3
_MIN_UNSTABLE_SHARE = 0.1
"""The share of changed answers that deserves a warning."""


def _keep_answered(
    context: Context[MultipleChoicePredictions],
) -> Context[MultipleChoicePredictions]:
    """Keep the rows that the model chose an option for."""
    return take_context(context, np.flatnonzero(context.outputs.seeds[0].prediction >= 0))


def _skip_without_answers(title: str) -> Section:
    return Section.not_applicable(title, "Every request failed, or gave no readable answer.")


def analyse_answer_calibration(context: Context[MultipleChoicePredictions]) -> Section:
    """Analyse the calibration of the options' probabilities, as for a classifier."""
    outputs = (context := _keep_answered(context)).outputs
    if not len(outputs.sample):
        return _skip_without_answers("Calibration")
    seeds = {seed: each.as_classification() for seed, each in outputs.systems[outputs.name].items()}
    as_classes: dict[str, Any] = {
        "outputs": replace(outputs, systems={outputs.name: seeds}),  # type: ignore[dict-item]
        "metrics": classification_metrics(LETTERS[:2], None, context.metric_settings),
        "probe": None,
        "all_seeds": None,
    }
    return analyse_calibration(replace(context, **as_classes))  # type: ignore[arg-type]


def analyse_letter_bias(context: Context[MultipleChoicePredictions]) -> Section:
    """Compare how often each letter is chosen with how often it is right.

    A model that favours a letter is right by luck wherever that letter is the answer.
    """
    title, outputs = "Answers by letter", _keep_answered(context).outputs
    sample, settings, payload = outputs.sample, context.metric_settings, outputs.seeds[0]
    if not len(sample):
        return _skip_without_answers(title)
    used = np.union1d(payload.target, payload.prediction).tolist()
    rows: list[list[Cell]] = []
    biases = []
    for position in used:
        is_right = payload.target == position
        expected = float(np.average(is_right, weights=sample.weights))
        chosen = estimate_rate([payload.prediction == position], sample, settings)
        accuracy = estimate_rate_within(payload.correct, is_right, sample, settings)
        rows.append([LETTERS[position], expected, chosen, accuracy])
        if (chosen.value or 0) >= expected + _MIN_LETTER_BIAS and clearly_differs(
            chosen, expected, len(used)
        ):
            biases.append(
                f"The model answers {LETTERS[position]} to {format_percent(chosen.value or 0)} of "
                f"the questions, though it is right for {format_percent(expected)}."
            )
    columns = ["Letter", "Right answer", "Chosen", "Accuracy where it is right"]
    return Section(
        title=title,
        text=biases or ["No letter is chosen clearly more often than it is right."],
        highlights=[Highlight(text=text) for text in biases[:1]],
        tables=[
            ResultTable(name="letters", title="Shares of the questions", columns=columns, rows=rows)
        ],
    )


@dataclass(frozen=True)
class _PromptVariant:
    """The answers under another wording, or another order of the options."""

    name: str
    answers: MultipleChoicePredictions
    """The chosen positions refer to the original order of the options."""


def analyse_sensitivity(
    context: Context[MultipleChoicePredictions], layout: Layout | None, wordings: Sequence[str]
) -> Section:
    """Test whether answers change with the wording of the prompt or the order of the options."""
    if context.probe is None or layout is None:
        reason = "It needs a model to ask again."
        return Section.not_applicable(_SENSITIVITY_TITLE, reason)
    predict = next(iter(context.probe.predict.values()))
    context, sampled = subsample(
        _keep_answered(context), context.settings.robustness.rows or _DEFAULT_ROWS
    )
    rows, original = context.rows.frame, context.outputs.seeds[0]
    if not len(rows):
        return _skip_without_answers(_SENSITIVITY_TITLE)

    reworded = [
        _PromptVariant(f"Wording {number}", predict(rows.assign(**{OTHER_WORDING: wording})))
        for number, wording in enumerate(wordings, 1)
    ]
    options = [question.options for question in layout.questions(rows)]
    counts = np.array([len(each) for each in options])
    reordered = []
    for shift in range(1, min(counts.max() - 1, _MAX_ROTATIONS) + 1):
        shifts = (shift - 1) % (counts - 1) + 1  # never a whole turn
        moved = predict(_rotate_options(rows, layout, options, shifts))
        unrotated = np.where(
            moved.prediction < 0, moved.prediction, (moved.prediction - shifts) % counts
        )
        reordered.append(
            _PromptVariant(f"Options moved by {shift}", replace(moved, prediction=unrotated))
        )

    text, highlights = [], []
    for cause, variants in (
        ("rewording the prompt", reworded),
        ("reordering the options", reordered),
    ):
        if variants:
            changes = np.any(
                [_find_changed_answers(original, variant.answers) for variant in variants], axis=0
            )
            share = estimate_rate([changes], context.outputs.sample, context.metric_settings)
            text.append(
                f"In {format_count(len(variants), 'try', 'tries')}, {cause} changed the answer to "
                f"{with_interval(share, format_percent)} of the questions."
            )
            if share.ci is not None and share.ci[0] >= _MIN_UNSTABLE_SHARE:
                highlights.append(Highlight(text=text[-1]))
    caveat = (
        "These are the first seed's answers. Options such as 'both A and B' lose their meaning "
        "when moved."
    )
    variants = [*reworded, *reordered]
    tests = adjust_comparisons(
        [_compare_accuracy(context, original, variant) for variant in variants]
    )
    if tests and all(test.verdict != "worse" for test in tests):
        text.append(
            describe_missed_harm(context.metrics["accuracy"], tests, context.outputs.sample)
        )
    table, chart = _tabulate_variants(context, original, variants, tests)
    listed: list[list[Cell]] = [[t.name, w] for t, w in zip(reworded, wordings, strict=True)]
    prompts = ResultTable(
        name="wordings", title="Wordings", columns=["Test", "Prompt"], rows=listed
    )
    return Section(
        title=_SENSITIVITY_TITLE,
        text=[*text, join_sentences(sampled, caveat) or caveat],
        highlights=highlights,
        charts=[chart],
        tables=[table, prompts] if wordings else [table],
    )


def _rotate_options(
    rows: pd.DataFrame, layout: Layout, options: list[tuple[str, ...]], shifts: Ints
) -> pd.DataFrame:
    """Move each row's options down by its shift, so that the last ones come first."""
    moved = [[*each[-shift:], *each[:-shift]] for each, shift in zip(options, shifts, strict=True)]
    if len(layout.options) == 1:
        return rows.assign(**{layout.options[0]: [json.dumps(each) for each in moved]})
    columns = {
        name: pd.Series([each[i] if i < len(each) else None for each in moved], rows.index)
        for i, name in enumerate(layout.options)
    }
    return rows.assign(**columns)


def _find_changed_answers(
    original: MultipleChoicePredictions, repeated: MultipleChoicePredictions
) -> Bools:
    return np.asarray(~repeated.failed & (repeated.prediction != original.prediction))


def _compare_accuracy(
    context: Context[MultipleChoicePredictions],
    original: MultipleChoicePredictions,
    variant: _PromptVariant,
) -> Comparison:
    """Test the change in accuracy, on the rows that were answered again, if any were."""
    kept = np.flatnonzero(~variant.answers.failed | variant.answers.failed.all())
    pair = [variant.answers.take(kept)], [original.take(kept)]
    sample, names = context.outputs.sample.take(kept), (repr(variant.name), "As frozen")
    return compare(context.metrics["accuracy"], *pair, sample, context.metric_settings, names=names)


def _tabulate_variants(
    context: Context[MultipleChoicePredictions],
    original: MultipleChoicePredictions,
    variants: list[_PromptVariant],
    tests: list[Comparison],
) -> tuple[ResultTable, IntervalChart]:
    sample, settings = context.outputs.sample, context.metric_settings

    def accuracy(answers: MultipleChoicePredictions) -> Estimate:
        return estimate_rate_within(answers.correct, ~answers.failed, sample, settings)

    names = ["As frozen", *(variant.name for variant in variants)]
    scores = [accuracy(original), *(accuracy(variant.answers) for variant in variants)]
    rows: list[list[Cell]] = [[names[0], scores[0], "", "", "", 0]]
    for variant, score, test in zip(variants, scores[1:], tests, strict=True):
        answers = variant.answers
        changed = estimate_rate_within(
            _find_changed_answers(original, answers), ~answers.failed, sample, settings
        )
        change = to_estimate(test, score.n)
        rows.append([variant.name, score, change, test.outcome, changed, int(answers.failed.sum())])
    table = ResultTable(
        name="changes",
        title="Each change",
        columns=["Test", "Accuracy", "Change in accuracy", "Verdict", "Other answer", "Failed"],
        named_columns={"test": "Test", "accuracy_change": "Change in accuracy"},
        rows=rows,
        note="Verdicts are from paired tests, with Holm's correction.",
    )
    chart = IntervalChart(
        name="accuracy",
        title="Accuracy after each change",
        x_label="Accuracy",
        labels=names,
        estimates=scores,
        reference=scores[0].value,
    )
    return table, chart
