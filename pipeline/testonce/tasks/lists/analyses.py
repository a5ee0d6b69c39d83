"""Analyse ranked lists query by query."""

from itertools import combinations

import numpy as np
import pandas as pd

from testonce.core.format import format_count, format_percent
from testonce.core.section import (
    Cell,
    Chart,
    Highlight,
    Line,
    LineChart,
    ResultTable,
    Section,
)
from testonce.core.types import Floats
from testonce.inspection.context import Context
from testonce.metrics.ranking.predictions import RankingPredictions
from testonce.metrics.ranking.relevance import ListOwner, RankingT

_TIE_TOLERANCE = 1e-9
_MIN_NOTABLE_ZERO_SHARE = 0.25
_MAX_POINTS = 200
_MAX_LINES = 6
_MAX_LISTED_QUERIES = 20_000


def analyse_by_query(context: Context[RankingT], owner: ListOwner) -> Section:
    """Report the queries, or users, on which a system wins, loses and scores 0."""
    title, outputs = f"{owner.one.capitalize()} by {owner.one}", context.outputs
    first = outputs.seeds[0]
    # A metric of all lists together, such as coverage, has no value for one.
    name = context.primary if context.primary in first.names else "ndcg"
    metric = context.metrics[name].title
    values = pd.DataFrame(
        {
            system: next(iter(seeds.values())).by_list(name)
            for system, seeds in outputs.systems.items()
        }
    )
    system_values = values[outputs.name].dropna()
    if system_values.empty:
        reason = f"No {owner.one} has a value of {metric}."
        return Section.not_applicable(title, reason)
    differences = {
        (a, b): (values[a] - values[b]).dropna().to_numpy()
        for a, b in combinations(values.columns, 2)
        if context.probe is None or a == outputs.name
    }
    tallies = {pair: _count_wins(each) for pair, each in differences.items()}
    text = [
        f"By {metric}, {a} beats {b} on {format_count(wins, owner.one, owner.many)}, ties on "
        f"{ties:,} and loses on {losses:,}."
        for (a, b), (wins, ties, losses) in tallies.items()
        if a == outputs.name
    ]
    failures = format_count(len(system_values), owner.one, owner.many)
    text.append(f"{outputs.name} scores 0 on {(system_values == 0).sum():,} of {failures}.")
    share = float((system_values == 0).mean())
    finding = (
        f"{metric} is 0, the worst there is, for {(system_values == 0).sum():,} of {failures}."
    )
    is_notable = context.metrics[name].higher_is_better and share >= _MIN_NOTABLE_ZERO_SHARE
    for system, seeds in outputs.systems.items():
        relevant, returned = map(next(iter(seeds.values())).by_list, ("relevant", "returned"))
        if empty := int(((relevant > 0) & (returned == 0)).sum()):
            text.append(
                f"{system} returns nothing for {format_count(empty, owner.one, owner.many)}."
            )
    wins_table = ResultTable(
        name="wins",
        title=f"Wins and losses by {metric}",
        columns=["System", "Against", "Wins", "Ties", "Losses"],
        rows=[[*pair, *tally] for pair, tally in tallies.items()],
    )
    return Section(
        title=title,
        text=[" ".join(text), *_describe_unjudged(first, context.primary)],
        highlights=[Highlight(text=finding, level="note", harm=share)] if is_notable else [],
        charts=_chart_queries(system_values.to_numpy(), differences, metric, owner),
        tables=[
            *([wins_table] if tallies else []),
            _tabulate_queries(first, values, metric, owner),
        ],
    )


def _count_wins(differences: Floats) -> tuple[int, int, int]:
    """Count the wins, ties and losses."""
    wins, losses = (
        int((differences > _TIE_TOLERANCE).sum()),
        int((differences < -_TIE_TOLERANCE).sum()),
    )
    return wins, len(differences) - wins - losses, losses


def _describe_unjudged(payload: RankingPredictions, primary: str) -> list[str]:
    _, _, depth = primary.partition("_at_")
    shown = (payload.rank > 0) & (payload.rank <= (int(depth) if depth else np.inf))
    if not (unjudged := payload.target[shown] < 0).any():
        return []
    which = f"in the first {depth} places" if depth else "returned"
    return [
        f"{format_percent(unjudged.mean())} of the items {which} are unjudged. They count as not "
        "relevant, which is hard on a system that had no part in choosing what was judged."
    ]


def _build_sorted_line(label: str, values: Floats) -> Line:
    """Draw the values from highest to lowest, against the share of queries."""
    places = np.unique(np.linspace(0, len(values) - 1, _MAX_POINTS).round().astype(int))
    heights = np.sort(values)[::-1][places]
    x, y = [0.0, *((places + 1) / len(values))], [heights[0], *heights]
    return Line(label=label, x=x, y=y, style="step")


def _chart_queries(
    system_values: Floats, differences: dict[tuple[str, str], Floats], metric: str, owner: ListOwner
) -> list[Chart]:
    x_label = f"Share of {owner.many}, from best to worst"
    charts: list[Chart] = [
        LineChart(
            name="spread",
            title=f"{metric} of each {owner.one}",
            x_label=x_label,
            y_label=metric,
            lines=[_build_sorted_line(metric, system_values)],
        )
    ]
    lines = [
        _build_sorted_line(f"{a} − {b}", each) for (a, b), each in differences.items() if len(each)
    ]
    if lines:
        tie = Line(label="a tie", x=[0, 1], y=[0, 0], style="reference")
        charts.append(
            LineChart(
                name="wins_and_losses",
                title="Wins and losses",
                x_label=x_label,
                y_label=f"Difference in {metric}",
                lines=[*lines[:_MAX_LINES], tie],
            )
        )
    return charts


def _tabulate_queries(
    payload: RankingPredictions, values: pd.DataFrame, metric: str, owner: ListOwner
) -> ResultTable:
    queries = payload.query[payload.is_leading]
    relevant, scores = payload.by_list("relevant"), values.to_numpy()
    order = np.lexsort([queries.astype(str), scores[:, 0]])[:_MAX_LISTED_QUERIES]
    rows: list[list[Cell]] = [
        [queries[i], int(relevant[i]), *(None if np.isnan(v) else float(v) for v in scores[i])]
        for i in order
    ]
    cut = f" Only {len(rows):,} of {len(queries):,} are listed." if len(rows) < len(queries) else ""
    return ResultTable(
        name="each",
        title=f"{metric} of each {owner.one}, the worst first",
        columns=[owner.one.capitalize(), "Relevant items", *values.columns],
        rows=rows,
        note=f"A {owner.one} without a value is left out of the mean.{cut}",
        quotes_rows=True,
    )
