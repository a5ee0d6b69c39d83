"""Report the confusion matrix, and the ROC and precision-recall curves."""

import numpy as np
from scipy.special import bdtrc

from testonce.core.errors import quote_names
from testonce.core.format import format_count, format_percent, join_sentences
from testonce.core.section import (
    PRECISION_RECALL,
    ROC,
    Chart,
    Highlight,
    Line,
    LineChart,
    MatrixChart,
    Section,
)
from testonce.core.types import Bools, Floats
from testonce.data.labels import match_labels
from testonce.inspection.context import MAX_CURVE_ROWS, Context, subsample
from testonce.metrics.classification.predictions import ClassificationPredictions, confusion_matrix
from testonce.stats.classification import estimate_curve

_MIN_CLASS_ROWS = 5
"""A class needs this many rows before it is remarkable that none is predicted."""
_MIN_ERRORS = 10
_MIN_ERROR_RATIO = 2.0
"""How many times its due a class must have of the errors, for it to be named."""
_MAX_P = 0.01
_MAX_CURVE_SCORES = 250_000
"""The budget of a pooled curve, which reads a score for each row and class."""


def analyse_performance(context: Context[ClassificationPredictions]) -> Section:
    """Plot the confusion matrix and the curves, and warn of classes that are never predicted."""
    outputs = context.outputs
    deployed = outputs.seeds[0]
    counts = confusion_matrix(deployed, outputs.sample.weights)
    matrix = MatrixChart(
        name="confusion_matrix",
        title="Confusion matrix",
        x_label="Predicted",
        y_label="True",
        labels=list(deployed.classes),
        counts=counts.tolist(),
        note=None if outputs.sample.weights is None else "Rows are counted by their weights.",
    )
    text = [
        _describe_binary(deployed, counts)
        if deployed.positive is not None
        else _describe_multiclass(deployed, counts)
    ]
    curves, absent = _plot_curves(context)
    dominant = describe_dominant_errors(
        deployed, outputs.sample.weights, context.decision_settings.reject_label
    )
    return Section(
        title="Performance",
        text=[*text, *dominant, *absent],
        highlights=[
            *(Highlight(text=each, harm=_measure_largest_error(counts)) for each in dominant),
            *_warn_of_unpredicted(deployed),
        ],
        charts=[matrix, *curves],
    )


def _measure_largest_error(counts: Floats) -> float:
    """Return the largest share of all rows that are one class's misses, or its false alarms."""
    errors = counts - np.diag(counts.diagonal())
    return float(max(errors.sum(axis=0).max(), errors.sum(axis=1).max()) / counts.sum())


def _describe_binary(deployed: ClassificationPredictions, counts: Floats) -> str:
    assert deployed.positive is not None
    index, label = deployed.positive, deployed.classes[deployed.positive]
    hits, actual, flagged = counts[index, index], counts[index].sum(), counts[:, index].sum()
    finds = (
        f"The model finds {format_percent(hits / actual)} of the rows of '{label}', the positive "
        "class."
        if actual
        else f"No row is '{label}', the positive class."
    )
    if not flagged:
        return f"{finds} It never predicts that class."
    return (
        f"{finds} When it predicts '{label}' it is right {format_percent(hits / flagged)} of the "
        f"time, where a guess would be right {format_percent(actual / counts.sum())} of the time."
    )


def _describe_multiclass(deployed: ClassificationPredictions, counts: Floats) -> str:
    present = np.flatnonzero(counts.sum(axis=1))
    recalls = counts.diagonal()[present] / counts.sum(axis=1)[present]
    overall = (
        f"The model is right on {format_percent(counts.trace() / counts.sum())} of rows, "
        f"over {format_count(len(present), 'class', 'classes')}."
    )
    if recalls.min() == recalls.max():
        return overall
    weakest = present[recalls.argmin()]
    rows = format_count(int((deployed.target == weakest).sum()), "row")
    return (
        f"{overall} Its recall is lowest for '{deployed.classes[weakest]}', at "
        f"{format_percent(recalls.min())} of {rows}; the median class has "
        f"{format_percent(float(np.median(recalls)))}."
    )


def describe_dominant_errors(
    deployed: ClassificationPredictions, weights: Floats | None = None, reject: str | None = None
) -> list[str]:
    """Name the class that most errors are rows of, or else the one that most are taken for.

    A class that is merely large is not named. Of two classes, one always has most errors. Nor is
    the label `reject` named where no row has it, since the cut-off then rejects a set share.
    """
    wrong = deployed.prediction != deployed.target
    if len(deployed.classes) < 3 or wrong.sum() < _MIN_ERRORS:
        return []
    counts = confusion_matrix(deployed, weights)
    errors = counts - np.diag(counts.diagonal())
    total, missed, sizes = errors.sum(), errors.sum(axis=1), counts.sum(axis=1)

    def describe_share(rows: Bools, share: float) -> str:
        if weights is not None:
            return f"{format_percent(share)} of the errors by weight"
        return f"{(wrong & rows).sum():,} of the {wrong.sum():,} errors ({format_percent(share)})"

    worst = int(missed.argmax())
    own, others = deployed.target == worst, sizes.sum() - sizes[worst]
    if missed[worst] > total / 2 and others:
        rate, other_rate = missed[worst] / sizes[worst], (total - missed[worst]) / others
        by_chance = bdtrc((wrong & own).sum() - 1, wrong.sum(), own.mean()) * len(sizes)
        if rate >= _MIN_ERROR_RATIO * other_rate and by_chance < _MAX_P:
            return [
                f"One class makes most of the errors: '{deployed.classes[worst]}' has "
                f"{describe_share(own, missed[worst] / total)}. Its recall is "
                f"{format_percent(1 - rate)}, against {format_percent(1 - other_rate)} on all "
                "other rows."
            ]
    taken, sink = errors.sum(axis=0), int(errors.sum(axis=0).argmax())
    due = max(sizes[sink] / sizes.sum(), 1 / (len(sizes) - 1))
    is_reject = reject is not None and match_labels([reject], deployed.classes)[reject] == sink
    is_by_design = is_reject and not sizes[sink]
    if is_by_design or taken[sink] <= total * max(0.5, _MIN_ERROR_RATIO * due):
        return []
    return [
        f"One class draws most of the errors: "
        f"{describe_share(deployed.prediction == sink, taken[sink] / total)} are rows taken for "
        f"'{deployed.classes[sink]}'. Its precision is "
        f"{format_percent(counts[sink, sink] / counts[:, sink].sum())}."
    ]


def _warn_of_unpredicted(deployed: ClassificationPredictions) -> list[Highlight]:
    size = len(deployed.classes)
    actual = np.bincount(deployed.target, minlength=size)
    missed = (actual >= _MIN_CLASS_ROWS) & (np.bincount(deployed.prediction, minlength=size) == 0)
    if not missed.any() or size == 2:  # of two classes, the analysis of decisions says it
        return []
    names = quote_names((deployed.classes[index] for index in np.flatnonzero(missed)), limit=3)
    rows = format_count(int(actual[missed].sum()), "row")
    text = f"The model never predicts {names}, the true class of {rows}."
    return [Highlight(text=text, harm=actual[missed].sum() / actual.sum())]


def _plot_curves(context: Context[ClassificationPredictions]) -> tuple[list[Chart], list[str]]:
    """Return the curves, or the reason why there are none."""
    classes = len(context.outputs.seeds[0].classes)
    context, sampling_note = subsample(
        context, min(MAX_CURVE_ROWS, max(_MAX_CURVE_SCORES // classes, 500))
    )
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    if deployed.scores is None:
        return [], ["ROC and precision-recall curves need scores, and there are only decisions."]
    roc = estimate_curve("roc", deployed, sample, context.metric_settings, "Model")
    precision_recall = estimate_curve(
        "precision_recall", deployed, sample, context.metric_settings, "Model"
    )
    if roc is None or precision_recall is None:
        return [], ["ROC and precision-recall curves need rows of both classes."]

    counts = confusion_matrix(deployed, sample.weights)
    if deployed.positive is None:
        chosen = list(range(classes))
        remark = join_sentences(
            "Each class against the rest, pooled: the micro average.", sampling_note
        )
    else:
        chosen = [deployed.positive]
        remark = join_sentences(
            f"The positive class is '{deployed.classes[deployed.positive]}'.", sampling_note
        )
    hits, actual = counts.diagonal()[chosen].sum(), counts[chosen].sum()
    flagged, cases = counts[:, chosen].sum(), counts.sum() * len(chosen)
    recall, fpr, prevalence = hits / actual, (flagged - hits) / (cases - actual), actual / cases
    return [
        LineChart(
            name=ROC,
            title="ROC curve",
            x_label="False positive rate",
            y_label="Recall",
            lines=[
                roc,
                Line(label="Chance", x=[0, 1], y=[0, 1], style="reference"),
                _mark_operating_point(fpr, recall),
            ],
            y_range=(0, 1),
            note=remark,
        ),
        LineChart(
            name=PRECISION_RECALL,
            title="Precision-recall curve",
            x_label="Recall",
            y_label="Precision",
            lines=[
                precision_recall,
                Line(
                    label=f"Prevalence ({format_percent(prevalence)})",
                    x=[0, 1],
                    y=[prevalence, prevalence],
                    style="reference",
                ),
                *([_mark_operating_point(recall, hits / flagged)] if flagged else []),
            ],
            y_range=(0, 1),
            note=remark,
        ),
    ], []


def _mark_operating_point(x: float, y: float) -> Line:
    return Line(label="Decision rule", x=[x], y=[y], style="points")
