"""Measure any task's metrics for each group of the audited columns, and for their intersections."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from testonce.config.evaluation import MetricSettings
from testonce.core.binning import CROSS, select_largest_groups, sort_group_names
from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_number, join_sentences, with_interval
from testonce.core.outputs import Outputs, P
from testonce.core.section import Cell, Chart, Highlight, IntervalChart, ResultTable, Section
from testonce.core.types import Array
from testonce.inspection.context import Context
from testonce.inspection.rates import clearly_differs
from testonce.metrics.base import Metric
from testonce.stats.estimates import estimate_by_group

SubgroupEstimates = dict[str, dict[str, dict[str, Estimate]]]
"""Estimates by column, group and metric."""

NO_SUBGROUPS = "No column is audited. Name some in data.subgroups; they need not be features."
_TITLE = "Subgroups"
_MAX_MEASURED = 500
_MAX_PAIRS = 6
_MAX_CELLS = 50
_MAX_SHOWN = 50
_MAX_DRAWN = 25
_MAX_NAMED = 3
_MIN_WARNING_SHORTFALL = 0.05
"""A shortfall, as a share of the overall value, that earns a warning."""


def estimate_subgroups(
    outputs: Outputs[P], metrics: Mapping[str, Metric[P]], metric_settings: MetricSettings
) -> SubgroupEstimates:
    """Measure each audited column, then each pair of them under a name such as "sex × race"."""
    estimates: SubgroupEstimates = {}
    for column, groups in _add_intersections(outputs).items():
        limit = _MAX_MEASURED if column in outputs.subgroups else _MAX_CELLS
        kept = select_largest_groups(groups, limit)
        seeds = [seed.take(kept) for seed in outputs.seeds]
        found = estimate_by_group(
            metrics, seeds, outputs.sample.take(kept), groups[kept], metric_settings
        )
        estimates[column] = {name: found[name] for name in sort_group_names(found)}
    return estimates


def _add_intersections(outputs: Outputs[P]) -> dict[str, Array]:
    groupings = dict(outputs.subgroups)
    for first, second in islice(combinations(outputs.subgroups, 2), _MAX_PAIRS):
        pairs = list(zip(groupings[first].tolist(), groupings[second].tolist(), strict=True))
        names = {pair: CROSS.join(repr(p) if "×" in p else p for p in pair) for pair in set(pairs)}
        cells = np.array([names[pair] for pair in pairs], dtype=object)
        groupings.setdefault(first + CROSS + second, cells)
    return groupings


@dataclass(frozen=True)
class _Subgroup:
    """One group's size and metrics, for the model to deploy."""

    column: str
    name: str
    rows: int
    small: bool
    estimates: dict[str, Estimate]
    primary: Estimate
    shortfall: float
    """How much worse its primary metric is than that of all rows; 0 where undefined."""

    @property
    def condition(self) -> str:
        columns, names = self.column.split(CROSS), self.name.split(CROSS)
        if len(columns) != len(names):
            return f"{self.column} = {self.name}"
        return " and ".join(map("{} = {}".format, columns, names))


def analyse_subgroups(
    context: Context[P], estimates: SubgroupEstimates, whole_estimate: Estimate | None = None
) -> Section:
    """Report the groups for the model to deploy, and name those that do clearly worse.

    `estimates` comes from `estimate_subgroups`. Where that saw further repeats of the context's
    rows, `whole_estimate` is the primary metric on all of them.
    """
    if not estimates:
        return Section.not_applicable(_TITLE, NO_SUBGROUPS)
    outputs = context.outputs
    measured = list(next(iter(next(iter(estimates.values())).values())))
    lead = context.primary if context.primary in measured else measured[0]
    metric = context.metrics[lead]
    overall = (
        whole_estimate.value
        if whole_estimate
        else metric.value(outputs.seeds[0], outputs.sample.weights)
    )

    if is_total := metric.grows_with_rows(outputs.seeds[0], outputs.sample.weights):
        overall = None

    groupings = _add_intersections(outputs)
    groups = {
        column: _list_groups(context, column, found, groupings[column], lead, overall)
        for column, found in estimates.items()
    }
    all_groups = [group for found in groups.values() for group in found]
    judged = [group for group in all_groups if not group.small and group.primary.ci is not None]
    behind = [
        group
        for group in sorted(judged, key=lambda group: -group.shortfall)
        if overall is not None
        and group.shortfall > 0
        and clearly_differs(group.primary, overall, len(judged))
    ]
    text, highlights = _conclude(context, metric, overall, judged, behind)
    if is_total:
        text = [
            f"{metric.title} is a total over the rows, so groups of unequal size do not compare. "
            "A function that returns a mean has its groups tested."
        ]
    if small := sum(group.small for group in all_groups):
        text.append(
            f"Groups of fewer than {context.settings.subgroups.small} rows ({small:,} of "
            f"{len(all_groups):,}) are marked as small: these rows say little about them."
        )
    if (unpaired := len(list(combinations(outputs.subgroups, 2))) - _MAX_PAIRS) > 0:
        text.append(
            f"Only the first {_MAX_PAIRS} pairs of columns are intersected, which leaves out "
            f"{unpaired}. The order is that of data.subgroups."
        )

    tables, charts = [], list[Chart]()
    for index, (column, found) in enumerate(groups.items(), start=1):
        shown = _shortlist(found, behind, _MAX_SHOWN)
        name = f"subgroups_{index}"
        tables.append(_tabulate(context, name, shown, [lead, *measured], groupings[column]))
        if drawn := _select_drawn(found, behind, column in outputs.subgroups):
            charts.append(_plot(name, metric, drawn, len(set(groupings[column])), overall))
    return Section(title=_TITLE, text=text, highlights=highlights, charts=charts, tables=tables)


def describe_seed(context: Context[P]) -> str | None:
    """Say that a table is of the model to deploy, where there are other seeds."""
    several = len(context.across_seeds().outputs.seeds) > 1
    return "These numbers are of the first seed, which is the model to deploy." if several else None


def _list_groups(
    context: Context[P],
    column: str,
    found: dict[str, dict[str, Estimate]],
    names: Array,
    lead: str,
    overall: float | None,
) -> list[_Subgroup]:
    sizes = Counter(names.tolist())
    sign = {True: 1, False: -1, None: 0}[context.metrics[lead].higher_is_better]
    groups = []
    for name, over_seeds in found.items():
        estimates = {metric: each.of_deployed() for metric, each in over_seeds.items()}
        rows, primary = sizes[name], estimates[lead]
        gap = 0.0 if overall is None or primary.value is None else sign * (overall - primary.value)
        small = rows < context.settings.subgroups.small
        groups.append(_Subgroup(column, name, rows, small, estimates, primary, gap))
    return groups


def _conclude(
    context: Context[P],
    metric: Metric[P],
    overall: float | None,
    judged: list[_Subgroup],
    behind: list[_Subgroup],
) -> tuple[list[str], list[Highlight]]:
    if overall is None or not judged:
        reason = f"none is large enough and has an interval for {metric.title}"
        return [f"No group can be judged: {reason}."], []

    def describe(group: _Subgroup) -> str:
        return (
            f"{metric.title} is {with_interval(group.primary)} where {group.condition} "
            f"({format_count(group.rows, 'row')}), against {format_number(overall)} on all rows."
        )

    allowing = f"allowing for the {format_count(len(judged), 'group')} compared"
    if not behind:
        weakest = max(judged, key=lambda group: group.shortfall)
        return [
            f"No group does clearly worse than the whole, {allowing}. At its weakest, "
            f"{describe(weakest)}"
        ], []
    verb = "does" if len(behind) == 1 else "do"
    summary = (
        f"{format_count(len(behind), 'group')} {verb} clearly worse than the whole, {allowing}."
    )
    worst_by_column: dict[str, _Subgroup] = {}
    for group in behind:
        worst_by_column.setdefault(group.column, group)
    others = [
        f"{format_number(group.primary.value)} where {group.condition}"
        for group in islice(worst_by_column.values(), 1, _MAX_NAMED)
        if group.primary.value is not None
    ]
    also = f" It is {', and '.join(others)}." if others else ""
    text = [f"{summary} {describe(behind[0])}{also}"]
    serious = behind[0].shortfall >= _MIN_WARNING_SHORTFALL * abs(overall)
    # A share of the metric's range compares with the rates of other findings.
    span = metric.bounds[1] - metric.bounds[0]
    scale = span if np.isfinite(span) else abs(overall)
    relative = min(behind[0].shortfall / scale, 1.0) if scale else 1.0
    harm = relative * behind[0].rows / len(context.outputs.sample)
    return text, [Highlight(text=describe(behind[0]), harm=harm)] if serious else []


def _shortlist(groups: list[_Subgroup], behind: list[_Subgroup], limit: int) -> list[_Subgroup]:
    """Keep the groups that fall behind and then the largest, in their original order."""
    weak = {(group.column, group.name) for group in behind}
    ranked = sorted(groups, key=lambda group: ((group.column, group.name) not in weak, -group.rows))
    kept = {group.name for group in ranked[:limit]}
    return [group for group in groups if group.name in kept]


def _select_drawn(
    groups: list[_Subgroup], behind: list[_Subgroup], with_small: bool
) -> list[_Subgroup]:
    """Choose the groups to plot. Small intersections are many, with very wide intervals."""
    drawable = [g for g in groups if g.primary.value is not None and (with_small or not g.small)]
    return _shortlist(drawable, behind, _MAX_DRAWN)


def _tabulate(
    context: Context[P], name: str, shown: list[_Subgroup], metrics: list[str], names: Array
) -> ResultTable:
    metrics = list(dict.fromkeys(metrics))
    titles = [context.metrics[m].title if m in context.metrics else m for m in metrics]
    rows: list[list[Cell]] = [
        [_label_group(group), group.rows, *(group.estimates[metric] for metric in metrics)]
        for group in shown
    ]
    hidden = len(set(names)) - len(shown)
    left_out = (
        f"Not shown: {format_count(hidden, 'other group')}, with "
        f"{format_count(len(names) - sum(group.rows for group in shown), 'row')} in all."
    )
    return ResultTable(
        name=name,
        title=f"By {shown[0].column}",
        columns=[shown[0].column, "Rows", *titles],
        rows=rows,
        note=join_sentences(describe_seed(context), left_out if hidden else None),
    )


def _plot(
    name: str, metric: Metric[P], drawn: list[_Subgroup], groups: int, overall: float | None
) -> IntervalChart:
    return IntervalChart(
        name=f"{name}_chart",
        title=f"{metric.title} by {drawn[0].column}",
        x_label=metric.title,
        labels=[_label_group(group) for group in drawn],
        estimates=[group.primary for group in drawn],
        reference=overall,
        note=join_sentences(
            None if overall is None else "The reference line is the value on all rows.",
            f"{len(drawn)} of {groups:,} groups are drawn." if len(drawn) < groups else None,
        ),
    )


def _label_group(group: _Subgroup) -> str:
    return f"{group.name} (small)" if group.small else group.name
