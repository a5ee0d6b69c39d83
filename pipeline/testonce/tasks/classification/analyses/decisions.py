"""Report what the decision rule does to 1,000 cases, and what other rules would do."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from testonce.config.evaluation import DecisionSettings
from testonce.core.estimate import DeployedEstimate, Estimate
from testonce.core.format import format_percent, join_names, join_sentences, with_interval
from testonce.core.section import Cell, Chart, Highlight, Line, LineChart, ResultTable, Section
from testonce.core.types import Bools, Floats
from testonce.inspection.context import MAX_CURVE_ROWS, Context, filter_points, subsample
from testonce.inspection.rates import clearly_differs, estimate_rate, estimate_rate_within
from testonce.metrics.base import row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions, confusion_matrix
from testonce.splitting.base import VALIDATION
from testonce.stats.classification import estimate_curve
from testonce.tasks.classification.analyses.threshold_curves import trace_threshold_curves

_CASES = 1000
_MAX_CLASSES = 15
_MAX_OTHER_SHARE = 0.1
_MAX_SHARE_OF_DUE = 0.25
"""A share of the rows that belong to other classes, as rare flags for a rare class are sound."""
_MIN_COVERAGE = 0.1
"""The first few cases have a band of nearly 0 to 1, which would flatten the curve."""
_NO_EXPLORER = (
    "Other thresholds are tried on validation rows only, since one that is picked on these rows "
    "would flatter their score. Mark validation rows in data.partition to get the explorer."
)


def analyse_decisions(
    context: Context[ClassificationPredictions], costs: Floats | None = None
) -> Section:
    """Report expected outcomes, the effect of human review, and what other rules would do.

    `costs` are those that the user stated, by true and predicted class.
    """
    deployed = context.outputs.seeds[0]
    counts = {
        name: _estimate_per_thousand(context, rows)
        for name, rows in _flag_outcomes(deployed).items()
    }
    table = ResultTable(
        name="per_thousand",
        title="Expected outcomes per 1,000 cases",
        columns=["Outcome", "Per 1,000 cases"],
        rows=[[name, count] for name, count in counts.items()],
        note=join_sentences(
            "For the model to deploy, on cases like these rows.",
            None if context.outputs.sample.weights is None else "Rows count by their weights.",
        ),
    )
    text, tables = [_describe_expected(deployed, counts)], [table]
    weights = context.outputs.sample.weights
    remedy = None
    if not context.decisions_given:
        remedy = suggest_constant_remedy(deployed, context.decision_settings, context.metrics)
    highlights = warn_if_constant(deployed, weights, context.decision_settings, "rows", remedy)
    if deployed.positive is None:
        tables.append(_tabulate_classes(context))
    if deployed.referred is not None:
        sentence, review_highlights, review = _measure_review(context, deployed.referred)
        highlights += review_highlights
        text.append(sentence)
        tables += [review, _tabulate_review_by_class(context, deployed.referred)]
    if deployed.scores is None:
        text.append("Decision and risk-coverage curves need scores, and there are only decisions.")
    elif deployed.positive is not None and not deployed.probabilistic:
        text.append("A decision curve needs probabilities, and these scores only rank.")
    charts = [*_plot_decision_curve(context), *_plot_risk_coverage(context)]
    if context.outputs.partition == VALIDATION:
        settings = context.decision_settings
        stated = [
            each for each in (settings.threshold, settings.min_recall) if isinstance(each, dict)
        ]
        named = {label for each in stated for label in each}
        thresholds = trace_threshold_curves(deployed, weights, costs, named)
    elif context.validation is not None:
        thresholds = context.validation.thresholds
    else:
        thresholds = []
        if deployed.scores is not None:
            text.append(_NO_EXPLORER)
    return Section(
        title="Decisions",
        text=text,
        highlights=highlights,
        charts=charts,
        tables=tables,
        thresholds=thresholds,
    )


def is_nearly_constant(deployed: ClassificationPredictions, weights: Floats | None) -> bool:
    """Return whether nearly every row gets the same prediction, though their labels differ."""
    predicted_shares, true_shares = _class_shares(deployed, weights)
    majority = int(predicted_shares.argmax())
    others = np.delete(predicted_shares, majority).sum()
    return bool(
        others <= _MAX_OTHER_SHARE and others < (1 - true_shares[majority]) * _MAX_SHARE_OF_DUE
    )


def _class_shares(
    deployed: ClassificationPredictions, weights: Floats | None
) -> tuple[Floats, Floats]:
    """Return each class's share of the predictions, and of the labels."""
    counts = confusion_matrix(deployed, weights)
    return counts.sum(axis=0) / counts.sum(), counts.sum(axis=1) / counts.sum()


def suggest_constant_remedy(
    deployed: ClassificationPredictions, settings: DecisionSettings, metrics: Collection[str]
) -> str | None:
    """Name the key that set a binary threshold, or else the keys that can."""
    if deployed.positive is None or deployed.scores is None:
        return None
    scores = deployed.scores[:, deployed.positive]
    if not np.ptp(scores):
        return "Every row has the same score, so no threshold can tell them apart."
    span = f"run from {scores.min():.3g} to {scores.max():.3g}"
    if settings.threshold is not None:
        return f"That follows from decision.threshold={settings.threshold:g}: the scores {span}."
    if settings.constrained:
        keys = ("min_recall", "min_precision", "capacity")
        stated = [f"decision.{key}" for key in keys if getattr(settings, key) is not None]
        return f"If that is not what you want, loosen {join_names(stated)}."
    if settings.metric is not None:
        return f"If that is not what you want, change decision.metric={settings.metric}."
    if "expected_cost" in metrics:
        return "That follows from the stated costs. If it is not what you want, check their ratio."
    if not deployed.probabilistic:
        return f"The scores {span}, so they are no probabilities. Set decision.threshold for them."
    return (
        "If that is not what you want, state costs.false_positive and costs.false_negative, or a "
        "decision.threshold."
    )


def warn_if_constant(
    deployed: ClassificationPredictions,
    weights: Floats | None,
    settings: DecisionSettings,
    rows: str,
    remedy: str | None,
) -> list[Highlight]:
    """Warn of a rule that predicts one class for nearly every row, though their labels differ."""
    if not is_nearly_constant(deployed, weights):
        return []
    predicted_shares, true_shares = _class_shares(deployed, weights)
    majority = int(predicted_shares.argmax())
    others = np.delete(predicted_shares, majority).sum()
    if others and majority == 0 and (settings.capacity, settings.min_precision) != (None, None):
        return []  # few flags are what these keys ask for
    share = format_percent(predicted_shares[majority]) if others else "all"
    text = (
        f"The model to deploy gives {'nearly ' if others else ''}every row one answer: it predicts "
        f"'{deployed.classes[majority]}' for {share}{' of the' if others else ''} {rows}, and that "
        f"is the class of {format_percent(true_shares[majority])}."
    )
    return [Highlight(text=f"{text} {remedy}" if remedy else text, leads=True)]


def _flag_outcomes(deployed: ClassificationPredictions) -> dict[str, Bools]:
    """Split the cases into outcomes. A case that is sent to review is not the model's error."""
    right = deployed.prediction == deployed.target
    outcomes = {"Errors": ~right, "Correct": right}
    if deployed.positive is not None:
        flagged = deployed.prediction == deployed.positive
        outcomes = {
            "False positives": flagged & ~right,
            "False negatives": ~flagged & ~right,
            "True positives": flagged & right,
            "True negatives": ~flagged & right,
        }
    if deployed.referred is None:
        return outcomes
    decided = {name: rows & ~deployed.referred for name, rows in outcomes.items()}
    return decided | {"Sent to review": deployed.referred}


def _estimate_per_thousand(context: Context[ClassificationPredictions], rows: Bools) -> Estimate:
    share = estimate_rate([rows], context.outputs.sample, context.metric_settings)
    value = None if share.value is None else share.value * _CASES
    ci = None if share.ci is None else (share.ci[0] * _CASES, share.ci[1] * _CASES)
    scaled = {"value": value, "ci": ci, "per_seed": [value]}
    return share.model_copy(update=scaled | {"deployed": DeployedEstimate(value=value, ci=ci)})


def _format_cases(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 or count == 0 else f"{count:.2g}"


def _describe_expected(deployed: ClassificationPredictions, counts: dict[str, Estimate]) -> str:
    lead = "Of 1,000 cases" + ("" if deployed.referred is None else ", besides any sent to review")
    if deployed.positive is None:
        return f"{lead}, expect {with_interval(counts['Errors'], _format_cases, 'errors')}."
    return (
        f"{lead}, expect "
        f"{with_interval(counts['False positives'], _format_cases, 'false positives')} and "
        f"{with_interval(counts['False negatives'], _format_cases, 'false negatives')}, where "
        f"positive means '{deployed.classes[deployed.positive]}'."
    )


def _tabulate_classes(context: Context[ClassificationPredictions]) -> ResultTable:
    context, sampling_note = subsample(context, MAX_CURVE_ROWS)
    deployed = context.outputs.seeds[0]
    wrong, size = _flag_outcomes(deployed)["Errors"], len(deployed.classes)
    involved = np.bincount(deployed.target[wrong], minlength=size)
    involved += np.bincount(deployed.prediction[wrong], minlength=size)
    rows: list[list[Cell]] = [
        [
            deployed.classes[index],
            _estimate_per_thousand(context, wrong & (deployed.prediction == index)),
            _estimate_per_thousand(context, wrong & (deployed.target == index)),
        ]
        for index in np.argsort(-involved, kind="stable")[:_MAX_CLASSES]
    ]
    return ResultTable(
        name="per_thousand_by_class",
        title="Expected errors per 1,000 cases, by class",
        columns=["Class", "False positives", "False negatives"],
        rows=rows,
        note=join_sentences(
            f"The {len(rows)} of {size} classes with most errors." if len(rows) < size else None,
            sampling_note,
        ),
    )


def _measure_review(
    context: Context[ClassificationPredictions], referred: Bools
) -> tuple[str, list[Highlight], ResultTable]:
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    wrong = deployed.prediction != deployed.target
    share = estimate_rate([referred], sample, context.metric_settings)
    rest = estimate_rate_within(wrong, ~referred, sample, context.metric_settings)
    everywhere = estimate_rate([wrong], sample, context.metric_settings)
    table = ResultTable(
        name="human_review",
        title="Human review",
        columns=["Measure", "Value"],
        rows=[
            ["Share of cases sent to review", share],
            ["Error rate on the rest", rest],
            [
                "Error rate on those sent",
                estimate_rate_within(wrong, referred, sample, context.metric_settings),
            ],
            ["Error rate with no review", everywhere],
        ],
        note="The reviewers' own errors are not known, and are not counted.",
    )
    if rest.value is None or everywhere.value is None:
        sentence = "The rule sends every case to human review."
        return sentence, [Highlight(text=sentence)], table
    sentence = (
        f"The rule sends {with_interval(share, format_percent, 'of cases')} to human review. On "
        f"the rest the error rate is {with_interval(rest, format_percent)}, against "
        f"{format_percent(everywhere.value)} with no review."
    )
    planned = context.decision_settings.review
    if planned is None or share.value is None or not clearly_differs(share, planned, 1):
        return sentence, [], table
    is_more = share.value > planned
    drift = (
        f"Human review gets {with_interval(share, format_percent, 'of cases')}, "
        f"{'more' if is_more else 'fewer'} than the {100 * planned:g}% that decision.review plans "
        "for, since the cut-off is a fixed score and not a quota."
    )
    level: Literal["warning", "note"] = "warning" if is_more else "note"
    return sentence, [Highlight(text=drift, level=level, harm=abs(share.value - planned))], table


def _tabulate_review_by_class(
    context: Context[ClassificationPredictions], referred: Bools
) -> ResultTable:
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    right, size = deployed.prediction == deployed.target, len(deployed.classes)
    missed = np.bincount(deployed.target[~right], minlength=size)
    rows: list[list[Cell]] = [
        [
            deployed.classes[index],
            *(
                estimate_rate_within(
                    event, deployed.target == index, sample, context.metric_settings
                )
                for event in (right, referred, right | referred)
            ),
        ]
        for index in np.argsort(-missed, kind="stable")[:_MAX_CLASSES]
    ]
    return ResultTable(
        name="human_review_by_class",
        title="Human review, by true class",
        columns=["Class", "Recall with no review", "Sent to review", "Found or sent to review"],
        rows=rows,
        note=join_sentences(
            "The last column is the recall if reviewers make no error.",
            f"The {len(rows)} of {size} classes missed most often." if len(rows) < size else None,
        ),
    )


def _plot_decision_curve(context: Context[ClassificationPredictions]) -> list[Chart]:
    context, sampling_note = subsample(context, MAX_CURVE_ROWS)
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    if deployed.positive is None or deployed.scores is None or not deployed.probabilistic:
        return []
    line = estimate_curve("decision", deployed, sample, context.metric_settings, "Model")
    prevalence = float(np.average(deployed.target == deployed.positive, weights=sample.weights))
    if line is None or not prevalence:
        return []
    # Beyond the prevalence, acting on all loses without bound.
    thresholds = np.linspace(0, min(prevalence * 1.25, 0.99), 25)
    act_on_all = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
    return [
        LineChart(
            name="decision_curve",
            title="Decision curve",
            x_label="Probability at which acting is worth it",
            y_label="Net benefit per case",
            lines=[
                line,
                Line(
                    label="Act on all",
                    x=thresholds.tolist(),
                    y=act_on_all.tolist(),
                    style="reference",
                ),
                Line(label="Act on none", x=[0, 1], y=[0, 0], style="reference"),
            ],
            y_range=(-0.2 * prevalence, 1.1 * prevalence),
            note=join_sentences(
                "Net benefit is true positives less false positives weighted by the odds "
                "of the threshold. The model is of use where it lies above both guides.",
                sampling_note,
            ),
        )
    ]


def _plot_risk_coverage(context: Context[ClassificationPredictions]) -> list[Chart]:
    context, sampling_note = subsample(context, MAX_CURVE_ROWS)
    deployed, sample = context.outputs.seeds[0], context.outputs.sample
    if deployed.scores is None:
        return []
    line = estimate_curve("risk_coverage", deployed, sample, context.metric_settings, "Model")
    if line is None:
        return []
    line = filter_points(line, np.greater_equal(line.x, _MIN_COVERAGE))
    lines = [line]
    if deployed.referred is not None:
        weights = row_weights(len(sample), sample.weights)
        kept = weights * ~deployed.referred
        if kept.any():
            risk = float(np.average(deployed.prediction != deployed.target, weights=kept))
            coverage = float(kept.sum() / weights.sum())
            lines.append(Line(label="Decision rule", x=[coverage], y=[risk], style="points"))
    top = max(line.high or line.y)
    return [
        LineChart(
            name="risk_coverage",
            title="Risk-coverage curve",
            x_label="Share of cases that the model decides, the surest first",
            y_label="Error rate on those cases",
            lines=lines,
            y_range=(0, min(1.05 * top, 1)),
            note=join_sentences(
                "It shows what sending the least sure cases to a person would buy.", sampling_note
            ),
        )
    ]
