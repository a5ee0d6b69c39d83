"""Check whether predicted probabilities match observed rates: overall, by class and by subgroup."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.core.binning import select_largest_groups, sort_group_names
from testonce.core.estimate import Estimate
from testonce.core.format import (
    format_count,
    format_percent,
    format_points,
    join_sentences,
    with_interval,
)
from testonce.core.section import (
    RELIABILITY,
    Cell,
    Highlight,
    Line,
    LineChart,
    ResultTable,
    Section,
)
from testonce.core.types import Array, Bools, Floats
from testonce.inspection.context import MAX_CURVE_ROWS, Context, filter_points, subsample
from testonce.inspection.rates import clearly_differs, estimate_rates_by_group
from testonce.metrics.base import row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.stats.classification import estimate_curve

_TITLE = "Calibration"
_QUANTILE_BINS = 5
_MAX_CLASSES = 100
_MAX_GROUPS = 30
_MIN_GAP = 0.02
_MIN_WARNING_GAP = 0.05
_MAX_INTERVAL_WIDTH = 0.55


@dataclass(frozen=True)
class _GroupCalibration:
    """The mean predicted probability of some rows, and the rate that was observed among them."""

    name: str
    predicted: float
    observed: Estimate

    @property
    def excess(self) -> float:
        return 0.0 if self.observed.value is None else self.predicted - self.observed.value

    def highlights(self, text: str, rows: int) -> list[Highlight]:
        """Highlight a large gap, as a warning only if the whole interval is that far off.

        `rows` is the number of all rows, of which these are some.
        """
        if abs(self.excess) < _MIN_WARNING_GAP:
            return []
        smallest_gap = min(
            abs(end - self.predicted) for end in self.observed.ci or (self.predicted,)
        )
        is_clear, harm = smallest_gap >= _MIN_WARNING_GAP, abs(self.excess) * self.observed.n / rows
        return [Highlight(text=text, level="warning" if is_clear else "note", harm=harm)]

    def is_miscalibrated(self, n_comparisons: int) -> bool:
        # For a rare class, two points would be more than its whole rate.
        min_gap = min(_MIN_GAP, max(self.predicted, self.predicted - self.excess) / 4)
        return abs(self.excess) >= min_gap and clearly_differs(
            self.observed, self.predicted, n_comparisons
        )

    def to_cells(self) -> list[Cell]:
        return [self.name, self.observed.n, self.predicted, self.observed]


def analyse_calibration(context: Context[ClassificationPredictions]) -> Section:
    """Report the reliability curve, and where the probabilities are clearly too high or too low."""
    context, sampling_note = subsample(context, MAX_CURVE_ROWS)
    deployed = context.outputs.seeds[0]
    if deployed.scores is None or not deployed.probabilistic:
        reason = (
            "There are only decisions, and calibration needs probabilities."
            if deployed.scores is None
            else "The scores rank rows but are not probabilities, so they make no claim to check."
        )
        return Section.not_applicable(_TITLE, reason)

    if deployed.positive is None:
        probability, outcome = (
            deployed.scores.max(axis=1),
            deployed.scores.argmax(1) == deployed.target,
        )
        event, headings = "the likeliest class", ["Mean confidence", "Share correct"]
    else:
        probability = deployed.scores[:, deployed.positive]
        outcome = deployed.target == deployed.positive
        event = f"'{deployed.classes[deployed.positive]}'"
        headings = ["Mean probability", "Observed rate"]

    audited = {
        column: _measure_groups(context, probability, outcome, groups, _MAX_GROUPS)
        for column, groups in context.outputs.subgroups.items()
    }
    table, by_class = _judge_classes(context, deployed.scores)
    tables, by_group, group_highlights = [table], None, list[Highlight]()
    if audited:
        table, by_group, group_highlights = _judge_subgroups(context, audited, headings, event)
        tables.append(table)
    parts = [name for name, found in (("classes", by_class), ("subgroups", by_group)) if found]
    verdict, highlights = _judge_overall(context, probability, outcome, event, parts)
    if audited and by_group is None:
        by_group = "No subgroup by itself shows a clear gap in its mean probability."
    text = [paragraph for paragraph in (verdict, by_group, by_class) if paragraph]
    highlights = highlights or group_highlights
    if sampling_note:
        text.append(sampling_note)
    return Section(
        title=_TITLE,
        text=text,
        highlights=highlights,
        charts=[*_plot_reliability(context, event)],
        tables=tables,
    )


def _measure_groups(
    context: Context[ClassificationPredictions],
    probability: Floats,
    outcome: Bools,
    groups: Array,
    limit: int,
) -> list[_GroupCalibration]:
    kept = select_largest_groups(groups, limit)
    sample, groups = context.outputs.sample.take(kept), groups[kept]
    observed = estimate_rates_by_group([outcome[kept]], sample, groups, context.metric_settings)
    weights = row_weights(len(kept), sample.weights)
    sums = (
        pd.DataFrame({"stated": probability[kept] * weights, "size": weights}).groupby(groups).sum()
    )
    means = (sums["stated"] / sums["size"]).dropna().to_dict()
    return [
        _GroupCalibration(name, means[name], observed[name])
        for name in sort_group_names(map(str, means))
    ]


def _judge_overall(
    context: Context[ClassificationPredictions],
    probability: Floats,
    outcome: Bools,
    event: str,
    parts_off: list[str],
) -> tuple[str, list[Highlight]]:
    """Test quantile bins of the probability, and all rows together.

    `parts_off` names the kinds of parts, such as classes, in which a gap was found.
    """
    edges = np.unique(np.quantile(probability, np.arange(1, _QUANTILE_BINS) / _QUANTILE_BINS))
    band = np.searchsorted(edges, probability).astype(str).astype(object)
    bands = _measure_groups(context, probability, outcome, band, _QUANTILE_BINS)
    (whole,) = _measure_groups(
        context, probability, outcome, np.full(len(probability), "all", dtype=object), 1
    )
    n_comparisons = len(bands) + 1
    failed = [result for result in bands if result.is_miscalibrated(n_comparisons)]
    on_average = (
        f"Over all rows the mean probability of {event} is {format_percent(whole.predicted)}, "
        f"against an observed {with_interval(whole.observed, format_percent)}."
    )
    is_off_on_average = whole.is_miscalibrated(n_comparisons)
    if not failed and not is_off_on_average and parts_off:
        parts = " and ".join(parts_off)
        return f"The probabilities hold on average, but not within all {parts}. {on_average}", []
    if not failed and not is_off_on_average:
        ends = [
            abs(end - result.predicted) for result in bands for end in result.observed.ci or (0, 1)
        ]
        return (
            f"No miscalibration shows on these rows. {on_average} With the rows in "
            f"{format_count(len(bands), 'band')} by probability, the intervals leave room for a "
            f"gap of up to {format_points(max(ends))} points."
        ), []

    worst = max(failed or [whole], key=lambda result: abs(result.excess))
    binary = context.outputs.seeds[0].positive is not None
    directions = {result.excess > 0 for result in failed}
    if len(directions) == 1 and not (is_off_on_average and (whole.excess > 0) in directions):
        # Bands that err one way, where all rows together do not, say nothing of the whole model.
        fault = (
            f"too {'high' if worst.excess > 0 else 'low'} in {len(failed)} of {len(bands)} bands, "
            "though not over all rows"
        )
    else:
        fault = _name_miscalibration(failed or [whole], whole.predicted, binary)
    verdict = (
        f"The probabilities are {fault}: where the model gives {event} "
        f"{format_percent(worst.predicted)} on average, it comes true in "
        f"{with_interval(worst.observed, format_percent)} of rows."
    )
    highlights = worst.highlights(verdict, len(probability))
    return (f"{verdict} {on_average}" if len(bands) > 1 and failed else verdict), highlights


def _name_miscalibration(failed: list[_GroupCalibration], mean: float, binary: bool) -> str:
    if all(result.excess > 0 for result in failed):
        return "too high" if binary else "overconfident"
    if all(result.excess < 0 for result in failed):
        return "too low" if binary else "underconfident"
    too_extreme = [(result.excess > 0) == (result.predicted > mean) for result in failed]
    if binary and all(too_extreme):
        return "overconfident"
    return "underconfident" if binary and not any(too_extreme) else "miscalibrated"


def _judge_classes(
    context: Context[ClassificationPredictions], scores: Floats
) -> tuple[ResultTable, str | None]:
    """Tabulate the predicted classes, and describe the clearest gap if there is one."""
    deployed = context.outputs.seeds[0]
    predicted = np.array(deployed.classes, dtype=object)[deployed.prediction]
    confidence = scores[np.arange(len(deployed)), deployed.prediction]
    right = deployed.prediction == deployed.target
    results = _measure_groups(context, confidence, right, predicted, _MAX_CLASSES)
    results.sort(key=lambda result: -abs(result.excess) * result.observed.n**0.5)
    cut = len(set(predicted)) > _MAX_CLASSES
    table = ResultTable(
        name="calibration_by_class",
        title="Calibration by predicted class",
        columns=["Predicted class", "Rows", "Mean confidence", "Share correct", "Verdict"],
        rows=[[*result.to_cells(), _judge_group(result, len(results))] for result in results],
        note=join_sentences(
            "The clearest gaps come first. A verdict allows for the number of classes.",
            f"Only the {_MAX_CLASSES} most predicted classes are shown." if cut else None,
        ),
    )
    worst = next((result for result in results if result.is_miscalibrated(len(results))), None)
    if worst is None:
        return table, None
    return table, (
        f"Where the model predicts '{worst.name}', its confidence is "
        f"{_judge_group(worst, len(results))}: {format_percent(worst.predicted)} on average, and "
        f"it is right in {with_interval(worst.observed, format_percent)} of rows."
    )


def _judge_subgroups(
    context: Context[ClassificationPredictions],
    audited: dict[str, list[_GroupCalibration]],
    headings: list[str],
    event: str,
) -> tuple[ResultTable, str | None, list[Highlight]]:
    results = [(column, result) for column, found in audited.items() for result in found]
    small = context.settings.subgroups.small
    verdict_cells = [
        _judge_group(c, len(results)) if c.observed.n >= small else "small group"
        for _, c in results
    ]
    cut = any(len(set(groups)) > _MAX_GROUPS for groups in context.outputs.subgroups.values())
    table = ResultTable(
        name="calibration_by_subgroup",
        title="Calibration by subgroup",
        columns=["Column", "Group", "Rows", *headings, "Verdict"],
        rows=[
            [c, *result.to_cells(), verdict_cell]
            for (c, result), verdict_cell in zip(results, verdict_cells, strict=True)
        ],
        note=join_sentences(
            "A verdict allows for the number of groups.",
            f"Only the {_MAX_GROUPS} largest groups of a column are shown." if cut else None,
        ),
    )
    failed = [(c, result) for c, result in results if result.observed.n >= small]
    failed = [(c, result) for c, result in failed if result.is_miscalibrated(len(results))]
    if not failed:
        return table, None, []
    column, worst = max(failed, key=lambda pair: abs(pair[1].excess))
    finding = (
        f"For {column} = {worst.name} the probabilities are {_judge_group(worst, len(results))}: "
        f"the model gives {event} {format_percent(worst.predicted)} on average, and it comes true "
        f"in {with_interval(worst.observed, format_percent)} of rows."
    )
    return table, finding, worst.highlights(finding, len(context.outputs.sample))


def _judge_group(result: _GroupCalibration, n_comparisons: int) -> str:
    if not result.is_miscalibrated(n_comparisons):
        return "no clear gap"
    return "too high" if result.excess > 0 else "too low"


def _plot_reliability(context: Context[ClassificationPredictions], event: str) -> list[LineChart]:
    outputs = context.outputs
    line = estimate_curve(
        "reliability", outputs.seeds[0], outputs.sample, context.metric_settings, "Model"
    )
    if line is None:
        return []
    shown = _drop_sparse_bins(line)
    return [
        LineChart(
            name=RELIABILITY,
            title="Reliability curve",
            x_label=f"Probability given to {event}",
            y_label="Share of rows where it is true",
            lines=[shown, Line(label="Calibrated", x=[0, 1], y=[0, 1], style="reference")],
            y_range=(0, 1),
            note=join_sentences(
                "Below the diagonal the probabilities are too high; above it, too low.",
                "Bins of only a few rows are left out." if len(shown.x) < len(line.x) else None,
            ),
        )
    ]


def _drop_sparse_bins(line: Line) -> Line:
    """Drop bins with wide intervals, since two or three rows would pull the curve to 0 or 1."""
    if line.low is None or line.high is None:
        return line
    kept = np.subtract(line.high, line.low) <= _MAX_INTERVAL_WIDTH
    return filter_points(line, kept) if kept.sum() > 1 else line
