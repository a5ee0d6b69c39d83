"""Every system's primary metric by subgroup, such as the domain, and by the length of the text."""

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.grouping import group_names, in_reading_order, largest_groups
from testonce.analyses.phrases import counted, joined
from testonce.core.arrays import Array, Ints
from testonce.core.estimate import Estimate
from testonce.core.outputs import P
from testonce.core.section import Cell, Chart, Line, LineChart, Section, Table
from testonce.stats.estimates import estimate_by_group, rows_by_group
from testonce.stats.paired import compare, holm

_LENGTH = "reference length"
_MOST_GROUPS = 20
_MOST_LINES = 6

Grid = dict[str, dict[str, Estimate]]
"""By system and group."""


def breakdown(context: Context[P], lengths: Ints) -> Section:
    """`lengths` are those of the references, in words."""
    outputs, words = context.outputs, pd.Series(lengths)
    # With one system, the section on subgroups says it all.
    groupings = list(outputs.subgroups.items()) if len(outputs.systems) > 1 else []
    by_length = group_names(words, words)
    groupings = [
        (column, groups)
        for column, groups in [*groupings, (_LENGTH, by_length)]
        if len(set(groups)) > 1
    ]
    tables, charts = [], list[Chart]()
    grids = [_measure(context, groups) for _, groups in groupings]
    for index, ((column, groups), grid) in enumerate(zip(groupings, grids, strict=True), 1):
        tables.append(_table(context, f"groups_{index}", column, groups, grid))
        if groups is by_length:
            charts.append(_chart(context, grid, words.groupby(groups).median()))
    text = _upsets(context, groupings, grids) if len(outputs.systems) > 1 and grids else []
    return Section(title="", text=text, charts=charts, tables=tables)


def ranked_systems(context: Context[P]) -> list[str]:
    """The best on all rows first."""
    metric, outputs = context.metrics[context.primary], context.outputs

    def standing(name: str) -> float:
        values = [metric.value(p, outputs.sample.weights) for p in outputs.systems[name].values()]
        defined = [value for value in values if value is not None]
        return _sign(context) * float(np.mean(defined)) if defined else -np.inf

    return sorted(outputs.systems, key=standing, reverse=True)


def _sign(context: Context[P]) -> int:
    return -1 if context.metrics[context.primary].higher_is_better is False else 1


def _measure(context: Context[P], groups: Array) -> Grid:
    kept, metric = largest_groups(groups, _MOST_GROUPS), context.metrics[context.primary]
    outputs, grid = context.outputs.take(kept), {}
    for name in ranked_systems(context):
        seeds = list(outputs.systems[name].values())
        found = estimate_by_group(
            {"": metric}, seeds, outputs.sample, groups[kept], context.measuring
        )
        grid[name] = {group: found[group][""] for group in in_reading_order(found)}
    return grid


def _table(context: Context[P], name: str, column: str, groups: Array, grid: Grid) -> Table:
    first = next(iter(grid.values()))
    labels = [f"{group} ({counted(found.n, 'row')})" for group, found in first.items()]
    # Whichever is shorter goes across the page.
    if len(first) <= max(len(grid), 4):
        columns = ["System", *labels]
        rows: list[list[Cell]] = [[system, *found.values()] for system, found in grid.items()]
    else:
        columns = [column, *grid]
        rows = [
            [label, *(found[group] for found in grid.values())]
            for label, group in zip(labels, first, strict=True)
        ]
    hidden = len(set(groups)) - len(first)
    unit = ", in words" if column == _LENGTH else ""
    return Table(
        name=name,
        title=f"{context.metrics[context.primary].title} by {column}{unit}",
        columns=columns,
        rows=rows,
        note=f"Not shown: the {counted(hidden, 'smallest group')}." if hidden else None,
    )


def _chart(context: Context[P], grid: Grid, medians: "pd.Series[float]") -> LineChart:
    lines = []
    for system, found in list(grid.items())[:_MOST_LINES]:
        points = {float(medians[g]): e.value for g, e in found.items() if e.value is not None}
        lines.append(Line(label=system, x=list(points), y=list(points.values()), style="marked"))
    title = context.metrics[context.primary].title
    return LineChart(
        name="by_length",
        title=f"{title} by {_LENGTH}",
        x_label="Median words in the reference",
        y_label=title,
        lines=lines,
        note=f"The best {len(lines)} systems are drawn." if len(lines) < len(grid) else None,
    )


def _upsets(
    context: Context[P], groupings: list[tuple[str, Array]], grids: list[Grid]
) -> list[str]:
    """Where a system beats the overall leader. Every rival in every group counts as a test."""
    metric, (leader, *rivals) = context.metrics[context.primary], grids[0]
    places, comparisons = [], []
    for (column, groups), grid in zip(groupings, grids, strict=True):
        for group, rows in rows_by_group(groups):
            if group not in grid[leader]:
                continue
            part = context.outputs.take(rows)
            seeds = {name: list(payloads.values()) for name, payloads in part.systems.items()}
            for rival in rivals:
                pair = seeds[rival], seeds[leader]
                names = rival, leader
                places.append(f"{column} is {group}")
                comparisons.append(
                    compare(metric, *pair, part.sample, context.measuring, names=names)
                )
    judged = [(p, c) for p, c in zip(places, holm(comparisons), strict=True) if c.p is not None]
    if not judged:
        return ["The groups are too small to test the systems against each other."]
    winners: dict[str, list[str]] = {}
    for place, comparison in judged:
        if comparison.verdict == "better":
            winners.setdefault(place, []).append(comparison.a)
    lead = f"{leader} has the best {metric.title} on all rows"
    allowing = f"allowing for the {counted(len(judged), 'test')} made"
    if not winners:
        return [f"{lead}, and in no group is another system clearly better, {allowing}."]
    lost = "; ".join(f"than {joined(names)} where {place}" for place, names in winners.items())
    return [f"{lead}. But, {allowing}, it is clearly worse {lost}."]
