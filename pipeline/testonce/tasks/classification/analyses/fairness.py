"""Measure the gaps between groups in demographic parity, equal opportunity and equalised odds.

Equal opportunity and equalised odds are from Hardt, Price and Srebro (2016).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.core.binning import select_largest_groups
from testonce.core.estimate import Estimate
from testonce.core.format import format_percent, format_points, join_sentences, with_interval
from testonce.core.section import Cell, Highlight, ResultTable, Section
from testonce.core.types import Array, Ints
from testonce.inspection.context import Context, subsample
from testonce.inspection.rates import get_binary_metrics, to_binary
from testonce.inspection.subgroups import NO_SUBGROUPS, describe_seed
from testonce.metrics.base import row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.stats.estimates import estimate_gap

_TITLE = "Fairness"
_MAX_GROUPS = 50
_MAX_CLASSES = 8
_MIN_WARNING_GAP = 0.05
_RATES = {"selection_rate": "selection rate", "recall": "recall", "fpr": "false positive rate"}
_IMPOSSIBILITY_NOTE = (
    "Where base rates differ between groups, demographic parity, equalised odds and calibration "
    "cannot all hold for a useful but imperfect model. Which one matters is for people to say."
)


@dataclass(frozen=True)
class _FairnessAudit:
    """The gaps for one class against the rest, over some groups of one column."""

    column: str
    label: str
    scope: str
    gaps: dict[str, Estimate]
    rates: pd.DataFrame
    """Each of `_RATES`, the base rate and the share of rows, with a row for each group."""

    def measure_harm(self, name: str) -> float:
        """Return the share of rows that would be right if each group had the best group's rate."""
        rates, base = self.rates[name], self.rates["base"]
        excess = (
            (rates.max() - rates) * base if name == "recall" else (rates - rates.min()) * (1 - base)
        )
        return float((excess * self.rates["share"]).sum())

    def get_lower_bound(self, name: str) -> float:
        ci = self.gaps[name].ci
        return 0.0 if ci is None else ci[0]

    def describe_gap(self, name: str) -> str:
        rates, estimate = self.rates[name].dropna(), self.gaps[name]
        shown = float(format_points(rates.max())) - float(format_points(rates.min()))
        adds_up = format_points(shown / 100) == format_points(estimate.value or 0.0)
        unit = "points" if adds_up else "points before rounding"
        return (
            f"the {_RATES[name]} for '{self.label}' runs from "
            f"{format_percent(rates.min())} ({rates.idxmin()}) to {format_percent(rates.max())} "
            f"({rates.idxmax()}): a gap of {with_interval(estimate, format_points, unit)}."
        )


def analyse_fairness(context: Context[ClassificationPredictions]) -> Section:
    """Report the gaps for each audited column, and warn of a clear gap in error rates."""
    if not context.outputs.subgroups:
        return Section.not_applicable(_TITLE, NO_SUBGROUPS)
    context, sampling_note = subsample(context, context.settings.subgroups.max_rows)
    deployed = context.outputs.seeds[0]
    classes = _select_classes(deployed)
    audits, judged = [], []
    for column, groups in context.outputs.subgroups.items():
        scopes = list(_iter_scopes(groups, context.settings.subgroups.small))
        for index in classes if scopes else []:
            audits += [_audit(context, column, index, scope, kept) for scope, kept in scopes]
            judged.append(audits[-1])
    if not audits:
        reason = "Each audited column has only one group in these rows, so there is no gap."
        return Section.not_applicable(_TITLE, reason)

    text, highlights = _conclude(judged)
    rows: list[list[Cell]] = [
        [
            a.column,
            a.scope,
            a.label,
            *a.gaps.values(),
            _take_larger_gap(a.gaps["recall"], a.gaps["fpr"]),
        ]
        for a in audits
    ]
    cut = deployed.positive is None and len(classes) < len(set(deployed.target))
    table = ResultTable(
        name="fairness_gaps",
        title="Gaps between the highest and the lowest group",
        columns=[
            *("Column", "Groups", "Class", "Demographic parity", "Equal opportunity"),
            *("False positive rate", "Equalised odds"),
        ],
        rows=rows,
        note=join_sentences(
            "Demographic parity is the gap in selection rate, equal opportunity the gap in recall, "
            "and equalised odds the larger of the gaps in recall and false positive rate. "
            "0 is parity. A group whose rate is undefined is left out of that gap.",
            "Each class is taken against the rest." if deployed.positive is None else None,
            f"Only the {len(classes)} most frequent classes are shown." if cut else None,
            describe_seed(context),
            sampling_note,
        ),
    )
    return Section(title=_TITLE, text=text, highlights=highlights, tables=[table])


def _select_classes(deployed: ClassificationPredictions) -> list[int]:
    if deployed.positive is not None:
        return [deployed.positive]
    counts = np.bincount(deployed.target)
    return [int(i) for i in np.argsort(-counts, kind="stable")[:_MAX_CLASSES] if counts[i]]


def _iter_scopes(groups: Array, small: int) -> Iterator[tuple[str, Ints]]:
    """Yield all groups and then, since a tiny one can make any gap, those that are not small."""
    sizes = pd.Series(groups).value_counts()
    limit = min(len(sizes), _MAX_GROUPS)
    large = int((sizes >= small).sum())
    if limit > 1:
        scope = f"all {limit}" if limit == len(sizes) else f"the {limit} largest of {len(sizes):,}"
        yield scope, select_largest_groups(groups, limit)
    if 1 < large < limit:
        yield f"the {large} that are not small", select_largest_groups(groups, large)


def _audit(
    context: Context[ClassificationPredictions], column: str, index: int, scope: str, kept: Ints
) -> _FairnessAudit:
    outputs = context.outputs
    sample, groups = outputs.sample.take(kept), outputs.subgroups[column][kept]
    deployed = outputs.seeds[0]
    binary = to_binary(deployed.target[kept] == index, deployed.prediction[kept] == index)
    gaps = {
        name: estimate_gap(metric, binary, sample, groups, context.metric_settings)
        for name, metric in get_binary_metrics(context.metric_settings, *_RATES).items()
    }
    weights = row_weights(len(kept), sample.weights)
    rates = _compute_group_rates(binary, weights, groups)
    return _FairnessAudit(column, deployed.classes[index], scope, gaps, rates)


def _compute_group_rates(
    binary: ClassificationPredictions, weights: Array, groups: Array
) -> pd.DataFrame:
    actual, flagged = binary.target, binary.prediction
    parts = {"all": 1, "real": actual, "flagged": flagged, "hits": actual * flagged}
    sums = pd.DataFrame({k: part * weights for k, part in parts.items()}).groupby(groups).sum()
    negatives = sums["all"] - sums["real"]
    return pd.DataFrame(
        {
            "selection_rate": sums["flagged"] / sums["all"],
            "recall": sums["hits"] / sums["real"],
            "fpr": (sums["flagged"] - sums["hits"]) / negatives.where(negatives > 0),
            "base": sums["real"] / sums["all"],
            "share": sums["all"] / sums["all"].sum(),
        }
    )


def _take_larger_gap(a: Estimate, b: Estimate) -> Estimate:
    """Return the larger of two gaps, with the larger ends of their intervals."""
    if a.value is None or b.value is None:
        return a if a.value is None else b
    value, ci = max(a.value, b.value), None
    if a.ci is not None and b.ci is not None:
        ci = (max(a.ci[0], b.ci[0]), max(a.ci[1], b.ci[1], value))
    return Estimate(
        value=value,
        ci=ci,
        method="the larger ends of the two gaps' intervals",
        n=a.n,
        reason=a.reason or b.reason,
    )


def _conclude(audits: list[_FairnessAudit]) -> tuple[list[str], list[Highlight]]:
    """Describe each column's clearest gap in error rates and in selection rate."""
    text = []
    for column in dict.fromkeys(audit.column for audit in audits):
        own = [audit for audit in audits if audit.column == column]
        by_errors, name = _find_clearest_gap(own, "recall", "fpr")
        by_selection, _ = _find_clearest_gap(own, "selection_rate")
        sentences = [by_errors.describe_gap(name)] if by_errors.get_lower_bound(name) > 0 else []
        if by_selection.get_lower_bound("selection_rate") > 0:
            base = by_selection.rates["base"]
            sentences += [
                by_selection.describe_gap("selection_rate"),
                f"the base rate runs from {format_percent(base.min())} to "
                f"{format_percent(base.max())}.",
            ]
        first, *rest = sentences or [
            "no gap is clear of zero; the intervals show what room is left."
        ]
        text.append(" ".join([f"By {column}, {first}", *(s[0].upper() + s[1:] for s in rest)]))

    # A gap in selection may only mirror the base rates, so a warning needs a gap in errors.
    worst, name = _find_clearest_gap(audits, "recall", "fpr")
    serious = worst.get_lower_bound(name) >= _MIN_WARNING_GAP
    if not serious:
        return [*text, _IMPOSSIBILITY_NOTE], []
    finding = f"By {worst.column}, {worst.describe_gap(name)}"
    return [*text, _IMPOSSIBILITY_NOTE], [Highlight(text=finding, harm=worst.measure_harm(name))]


def _find_clearest_gap(audits: list[_FairnessAudit], *names: str) -> tuple[_FairnessAudit, str]:
    pairs = ((audit, name) for audit in audits for name in names)
    return max(pairs, key=lambda pair: pair[0].get_lower_bound(pair[1]))
