"""Analyse multilabel predictions: the weakest labels, their calibration, and the errors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from testonce.core.errors import quote_names
from testonce.core.estimate import Estimate
from testonce.core.format import (
    format_count,
    format_number,
    format_percent,
    join_sentences,
    with_interval,
)
from testonce.core.section import Cell, Highlight, IntervalChart, ResultTable, Section
from testonce.core.types import Floats
from testonce.inspection.context import MAX_CURVE_ROWS, Context, subsample
from testonce.inspection.rates import clearly_differs, estimate_rate, to_binary
from testonce.inspection.slices import analyse_slices
from testonce.inspection.tables import list_row_ids, summarise_inputs, to_rows
from testonce.metrics.base import row_weights
from testonce.metrics.multilabel import MultilabelPredictions, from_mask
from testonce.stats.estimates import estimate, estimate_by_group
from testonce.tasks.multilabel.reader import format_sets

_MAX_DRAWN = 30
_MAX_NAMED = 3
_MAX_PAIRS = 10
_MAX_EXAMPLES = 20
_MAX_CALIBRATED = 100
_MAX_SET_SIZE = 4
_MIN_JUDGED_ROWS = 10
_MIN_CALIBRATION_RATIO = 1.25  # between a label's mean probability and its rate

LabelContext = Context[MultilabelPredictions]


def analyse_labels(context: LabelContext) -> Section:
    """List the labels from the weakest up, and name those that are clearly behind."""
    title, outputs = "Labels, the weakest first", context.outputs
    deployed = outputs.seeds[0]
    by_label = {name: metric for name, metric in context.metrics.items() if "/" in name}
    found = estimate(by_label, [deployed], outputs.sample, context.metric_settings)
    true_rows = dict(zip(deployed.all_labels, deployed.truth.sum(axis=0).tolist(), strict=True))
    flagged = dict(zip(deployed.all_labels, deployed.predicted.sum(axis=0).tolist(), strict=True))
    f1 = {label: found[f"f1/{label}"] for label in deployed.labels}
    order = sorted(f1, key=lambda x: (not true_rows[x], f1[x].value or 0, -true_rows[x]))
    if not (present := [label for label in order if true_rows[label]]):
        return Section.not_applicable(title, "None of these rows has a label.")
    overall = context.metrics["f1_micro"].value(deployed, outputs.sample.weights) or 0.0

    def describe(label: str) -> str:
        rows = format_count(true_rows[label], "row")
        return f"The label {label!r} has an F1 of {with_interval(f1[label])} on {rows}"

    text = [f"{describe(present[0])}, the lowest of {format_count(len(present), 'label')}."]
    highlights = []
    if behind := [x for x in present if (ci := f1[x].ci) is not None and ci[1] < overall / 2]:
        finding = (
            f"{len(behind):,} of {len(present):,} labels clearly reach less than half of the "
            f"overall F1 of {format_number(overall)}: {quote_names(behind, limit=_MAX_NAMED)}. "
            f"{describe(behind[0])}."
        )
        text, highlights = [finding], [Highlight(text=finding)]
    if never := [label for label in present if not flagged[label]]:
        rows = format_count(sum(true_rows[label] for label in never), "row")
        text.append(f"Never predicted: {quote_names(never)}, true for {rows}.")
    if few := sum(true_rows[label] < _MIN_JUDGED_ROWS for label in order):
        text.append(
            f"These rows say little of {format_count(few, 'label')} with fewer than "
            f"{_MIN_JUDGED_ROWS} true rows."
        )
    table = ResultTable(
        name="labels",
        title=title,
        columns=["Label", "True rows", "Predicted rows", "Precision", "Recall", "F1"],
        rows=[
            [x, true_rows[x], flagged[x], found[f"precision/{x}"], found[f"recall/{x}"], f1[x]]
            for x in order
        ],
    )
    drawn = present[:_MAX_DRAWN]
    chart = IntervalChart(
        name="f1_by_label",
        title="F1 by label",
        x_label="F1",
        labels=drawn,
        estimates=[f1[label] for label in drawn],
        reference=overall,
        note=join_sentences(
            "The reference line is F1 (micro).",
            f"The {len(drawn)} weakest are drawn." if len(drawn) < len(present) else None,
        ),
    )
    return Section(title=title, text=text, highlights=highlights, charts=[chart], tables=[table])


def analyse_label_calibration(context: LabelContext) -> Section:
    """Compare each label's mean probability with its rate, in all rows and the predicted ones."""
    context, sampling_note = subsample(context, MAX_CURVE_ROWS)
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    if deployed.scores is None or not deployed.probabilistic:
        return Section.not_applicable("Calibration", "The system gives no probabilities.")
    weights, count = row_weights(len(sample), sample.weights), len(deployed.labels)
    commonest = np.argsort(-deployed.truth[:, :count].sum(axis=0), kind="stable")[:_MAX_CALIBRATED]
    rows: list[list[Cell]] = []
    off: list[tuple[float, str]] = []
    for index in commonest:
        label, scores, truth = deployed.labels[index], deployed.scores[:, index], deployed.truth
        rows.append([label])
        for where, inside in (
            ("over all rows", np.arange(len(sample))),
            ("where it is predicted", np.flatnonzero(deployed.predicted[:, index])),
        ):
            if not inside.size:
                rows[-1] += [None, None]
                continue
            promised = float(np.average(scores[inside], weights=weights[inside]))
            rate = estimate_rate(
                [truth[inside, index]], sample.take(inside), context.metric_settings
            )
            rows[-1] += [promised, rate]
            if _is_miscalibrated(promised, rate, 2 * len(commonest)):
                sentence = (
                    f"{label!r} gets a mean probability of {format_percent(promised)} {where}, and "
                    f"is true in {with_interval(rate, format_percent, 'of those rows')}."
                )
                off.append((abs(promised - (rate.value or 0)), sentence))
    text = ["No label's mean probability is clearly off its rate, allowing for their number."]
    if off:
        text = [f"Some probabilities are clearly off. {max(off)[1]}"]
    columns = ["Label", "Mean probability", "Rate", "Mean probability if predicted", "Precision"]
    table = ResultTable(
        name="labels",
        title="Probabilities by label, the commonest first",
        columns=columns,
        rows=rows,
        note=sampling_note,
    )
    highlights = [Highlight(text=max(off)[1], level="note")] if off else []
    return Section(title="Calibration", text=text, highlights=highlights, tables=[table])


def _is_miscalibrated(promised: float, rate: Estimate, comparisons: int) -> bool:
    low, high = sorted((promised, rate.value or 0.0))
    return high > _MIN_CALIBRATION_RATIO * low and clearly_differs(rate, promised, comparisons)


def analyse_label_errors(context: LabelContext) -> Section:
    """Count missed and wrong labels, find those that are confused, and list the worst rows."""
    deployed = context.outputs.seeds[0]
    missed, wrong = deployed.truth & ~deployed.predicted, deployed.predicted & ~deployed.truth
    if not (missed.any() or wrong.any()):
        return Section(title="Errors", text=["Every row has exactly its true labels."])
    silent = deployed.truth.any(axis=1) & ~deployed.predicted.any(axis=1)
    text = [
        f"{missed.sum():,} of {deployed.truth.sum():,} true labels are missed, and {wrong.sum():,} "
        f"of {deployed.predicted.sum():,} predicted ones are wrong. "
        f"{format_count(int(silent.sum()), 'row')} with a true label "
        f"({format_percent(silent.mean())} of all) get none."
    ]
    pairs = missed.T.astype(np.float32) @ wrong.astype(np.float32)
    ranked = np.argsort(-pairs, axis=None, kind="stable")[: min(_MAX_PAIRS, (pairs > 0).sum())]
    names, misses = deployed.all_labels, missed.sum(axis=0)
    confused: list[list[Cell]] = [
        [names[a], names[b], int(pairs[a, b]), float(pairs[a, b] / misses[a])]
        for a, b in zip(*np.unravel_index(ranked, pairs.shape), strict=True)
    ]
    tables = [_tabulate_set_sizes(context), _list_worst_rows(context)]
    if confused:
        true, instead, count, _ = confused[0]
        text.append(f"Most often, {instead!r} is predicted in place of {true!r}: {count:,} times.")
        columns = ["Missed label", "Predicted instead", "Rows", "Share of its misses"]
        title = "Labels that are confused"
        tables.insert(0, ResultTable(name="confused", title=title, columns=columns, rows=confused))
    return Section(title="Errors", text=text, tables=tables)


def _tabulate_set_sizes(context: LabelContext) -> ResultTable:
    outputs = context.outputs
    sizes = outputs.seeds[0].truth.sum(axis=1)
    groups = np.where(sizes < _MAX_SET_SIZE, sizes.astype(str), f"{_MAX_SET_SIZE} or more")
    shown = {n: context.metrics[n] for n in ("precision_micro", "recall_micro", "subset_accuracy")}
    found = estimate_by_group(shown, outputs.seeds, outputs.sample, groups, context.metric_settings)
    return ResultTable(
        name="set_sizes",
        title="By the number of true labels",
        columns=["True labels", "Rows", *(metric.title for metric in shown.values())],
        rows=[[size, int((groups == size).sum()), *each.values()] for size, each in found.items()],
    )


def _list_worst_rows(context: LabelContext) -> ResultTable:
    deployed = context.outputs.seeds[0]
    errors = deployed.truth != deployed.predicted
    badness: Floats = errors.sum(axis=1).astype(np.float64)
    title = "The rows with the most errors"
    if deployed.scores is not None and deployed.probabilistic:
        known = len(deployed.labels)
        gaps = np.abs(deployed.scores - deployed.truth[:, :known]) * errors[:, :known]
        badness, title = gaps.sum(axis=1) + errors[:, known:].sum(axis=1), "The worst errors"
    worst = np.argsort(-badness, kind="stable")[: min(_MAX_EXAMPLES, errors.any(axis=1).sum())]

    def list_sets() -> Iterator[tuple[str, list[Cell]]]:
        truth, predicted = deployed.truth[worst], deployed.predicted[worst]
        masks = {"found": truth & predicted, "missed": truth & ~predicted}
        for name, mask in (masks | {"wrong": predicted & ~truth}).items():
            yield name, format_sets(from_mask(mask, deployed.all_labels)).tolist()

    columns = list_row_ids(context.outputs, worst) | dict(list_sets())
    columns |= summarise_inputs(context.rows, worst)
    return ResultTable(
        name="worst_rows",
        title=title,
        columns=[heading.capitalize() for heading in columns],
        rows=to_rows(columns),
        quotes_rows=True,
    )


def analyse_label_slices(context: LabelContext) -> Section:
    """Find weak slices, counting a row as wrong unless its set is exactly right."""
    outputs: Any = context.outputs
    deployed = context.outputs.seeds[0]
    wrong = to_binary(np.zeros(len(deployed), dtype=bool), deployed.target != deployed.prediction)
    as_classes: Any = replace(context, outputs=replace(outputs, systems={outputs.name: {0: wrong}}))
    section = analyse_slices(as_classes)
    if section.status != "done":
        return section
    meaning = "An error here is a row with any missed or wrong label."
    highlights = [h.model_copy(update={"text": f"{h.text} {meaning}"}) for h in section.highlights]
    return section.model_copy(update={"text": [*section.text, meaning], "highlights": highlights})
