"""Estimate and compare the systems' mean ratings, treating both items and raters as samples."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import with_interval
from testonce.core.outputs import Outputs
from testonce.core.section import Cell, Chart, Highlight, IntervalChart, ResultTable, Section
from testonce.inspection.context import Context
from testonce.metrics.agreement import RatingTable
from testonce.stats.crossed import crossed_difference, crossed_mean
from testonce.stats.intervals import ALPHA
from testonce.stats.paired import adjust_comparisons, rank_range, rank_tiers

_TITLE = "Ratings"
_ALL_SYSTEMS = "all"
_MAX_CATEGORIES = 10
_MAX_COMPARED_SYSTEMS = 30
_MAX_RATER_IMBALANCE = 0.25
_METHOD = (
    "Intervals treat both the items and the raters as samples, so they hold for other raters too. "
    "They are wide where few raters differ in leniency."
)
_COUNTS_METHOD = "Counts name no raters, so the intervals cannot allow for their leniency."


def split_by_criterion(outputs: Outputs[RatingTable]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each rated criterion with its ratings, and the `unit` that each is resampled in."""
    payload = outputs.seeds[0]
    for code, name in enumerate(payload.names.criteria):
        if len(ratings := payload.ratings(code)):
            yield name, ratings.assign(unit=outputs.sample.units[ratings["row"]])


def format_criterion(criterion: str) -> str:
    """Return " on CRITERION" for a sentence, or nothing if the criterion has no name."""
    return f" on {criterion}" if criterion else ""


def estimate_mean_ratings(outputs: Outputs[RatingTable]) -> dict[str, dict[str, Estimate]]:
    """Estimate the mean ratings, by system and metric. Unordered categories have no mean."""
    payload = outputs.seeds[0]
    means: dict[str, dict[str, Estimate]] = {}
    for criterion, ratings in split_by_criterion(outputs) if _has_means(payload) else ():
        for system, system_ratings in _split_by_system(payload, ratings):
            means.setdefault(system, {})[_name_metric(payload, criterion)] = _estimate_mean(
                system_ratings, system_ratings["value"]
            )
    return means


def compare_mean_ratings(outputs: Outputs[RatingTable]) -> list[Comparison]:
    """Test every pair of systems, the higher mean first, with Holm's correction by criterion.

    Ratings may be merits or penalties, so a clear difference is neither better nor worse.
    """
    payload = outputs.seeds[0]
    return [
        pair for each in split_by_criterion(outputs) for pair in _compare_systems(payload, *each)
    ]


def _compare_systems(
    payload: RatingTable, criterion: str, ratings: pd.DataFrame
) -> list[Comparison]:
    if not _has_means(payload) or len(payload.names.systems) > _MAX_COMPARED_SYSTEMS:
        return []
    family = []
    for (a, ratings_a), (b, ratings_b) in combinations(_rank_systems(payload, ratings), 2):
        values, units, raters = (
            np.concatenate([ratings_a[name], ratings_b[name]])
            for name in ("value", "unit", "rater")
        )
        untested = Comparison(a=a, b=b, metric=_name_metric(payload, criterion), difference=None)
        is_first = np.arange(len(values)) < len(ratings_a)
        family.append(crossed_difference(values, units, raters, is_first, untested))
    return adjust_comparisons(family)


def analyse_system_scores(context: Context[RatingTable]) -> Section:
    """Tabulate each system's mean rating, its rank and the share of each rating."""
    payload = context.outputs.seeds[0]
    text, notes, warnings, tables, shares, charts = [], [], [], [], [], list[Chart]()
    for number, (criterion, ratings) in enumerate(split_by_criterion(context.outputs), start=1):
        if ratings["value"].nunique() <= _MAX_CATEGORIES or not _has_means(payload):
            shares.append(_tabulate_shares(payload, f"shares_{number}", criterion, ratings))
        if not _has_means(payload):
            continue
        table, chart = _tabulate_means(payload, f"means_{number}", criterion, ratings)
        tables.append(table)
        best, worst = ((chart.labels[i], with_interval(chart.estimates[i])) for i in (0, -1))
        if len(chart.labels) == 1:
            text.append(f"The mean rating{format_criterion(criterion)} is {best[1]}.")
            continue
        charts.append(chart)
        text.append(
            f"The mean rating{format_criterion(criterion)} is highest for {best[0]}, at {best[1]}, "
            f"and lowest for {worst[0]}, at {worst[1]}."
        )
        notes.append(Highlight(text=text[-1], level="note"))
        if not payload.names.anonymous and _has_rater_imbalance(ratings):
            warnings = [
                "The systems were not rated by the same mix of raters, so a lenient rater favours "
                "some. Read the means that are standardised by rater too."
            ]
    if payload.names.levels and _has_means(payload):
        text.append(f"The levels count as 1 to {len(payload.names.levels)}, in their order.")
    return Section(
        title=_TITLE,
        text=[
            *(text or ["Categories have no mean, so each is given its share."]),
            *warnings,
            _COUNTS_METHOD if payload.names.anonymous else _METHOD,
        ],
        highlights=[*(Highlight(text=warning) for warning in warnings), *notes],
        charts=charts,
        tables=[*tables, *shares],
    )


def _has_means(payload: RatingTable) -> bool:
    return payload.scale != "nominal"


def _name_metric(payload: RatingTable, criterion: str) -> str:
    return f"mean_rating/{criterion}" if len(payload.names.criteria) > 1 else "mean_rating"


def _split_by_system(
    payload: RatingTable, ratings: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame]]:
    for code in np.unique(ratings["system"]):
        yield payload.names.systems[code] or _ALL_SYSTEMS, ratings[ratings["system"] == code]


def _rank_systems(payload: RatingTable, ratings: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return sorted(_split_by_system(payload, ratings), key=lambda pair: -pair[1]["value"].mean())


def _estimate_mean(ratings: pd.DataFrame, values: pd.Series) -> Estimate:
    units, raters = ratings["unit"].to_numpy(), ratings["rater"].to_numpy()
    return crossed_mean(values.to_numpy(dtype=np.float64), units, raters)


def _tabulate_means(
    payload: RatingTable, name: str, criterion: str, ratings: pd.DataFrame
) -> tuple[ResultTable, IntervalChart]:
    by_rater = ratings.groupby("rater")["value"]
    spread = by_rater.transform("std").where(by_rater.transform("nunique") > 1)
    standardised = (ratings["value"] - by_rater.transform("mean")) / spread
    systems = _rank_systems(payload, ratings)
    estimates = [
        _estimate_mean(system_ratings, system_ratings["value"]) for _, system_ratings in systems
    ]
    rows: list[list[Cell]] = []
    for (system, system_ratings), mean in zip(systems, estimates, strict=True):
        rows.append(
            [
                system,
                system_ratings["item"].nunique(),
                system_ratings["rater"].nunique(),
                len(system_ratings),
                mean,
            ]
        )
        if payload.names.anonymous:
            rows[-1][2] = None
        elif len(systems) > 1:
            scores = standardised[system_ratings.index].dropna()
            rows[-1].append(_estimate_mean(system_ratings.loc[scores.index], scores))
    title = f"Mean rating{format_criterion(criterion)}"
    columns = ["System", "Items", "Raters", "Ratings", "Mean", "Standardised by rater"]
    chart = IntervalChart(
        name=f"{name}_chart",
        title=title,
        x_label="Mean rating",
        labels=[system for system, _ in systems],
        estimates=estimates,
    )
    table = ResultTable(name=name, title=title, columns=columns[: len(rows[0])], rows=rows)
    return _add_ranks(table, chart.labels, _compare_systems(payload, criterion, ratings)), chart


def _add_ranks(table: ResultTable, ranked: list[str], comparisons: list[Comparison]) -> ResultTable:
    """Prepend each system's significance cluster and range of ranks, if any pair was tested."""
    tested = {(c.a, c.b): c.p_adjusted for c in comparisons if c.p_adjusted is not None}
    if not tested:
        return table
    wins = {pair for pair, p in tested.items() if p < ALPHA}
    rows = [
        [cluster, rank_range(system, ranked, wins), *row]
        for cluster, system, row in zip(rank_tiers(ranked, wins), ranked, table.rows, strict=True)
    ]
    note = (
        "The highest mean comes first. Each system of a cluster is rated significantly higher than "
        "each of the clusters below, by paired tests with Holm's correction."
    )
    columns = ["Cluster", "Rank", *table.columns]
    return table.model_copy(update={"columns": columns, "rows": rows, "note": note})


def _tabulate_shares(
    payload: RatingTable, name: str, criterion: str, ratings: pd.DataFrame
) -> ResultTable:
    counts = ratings["value"].value_counts().sort_index()
    values = sorted(counts.nlargest(_MAX_CATEGORIES).index)

    def share(system_ratings: pd.DataFrame, value: float) -> Cell:
        estimate = _estimate_mean(system_ratings, system_ratings["value"] == value)
        if _has_means(payload) or estimate.ci is None:
            return estimate.value
        return estimate.model_copy(
            update={"ci": (max(estimate.ci[0], 0.0), min(estimate.ci[1], 1.0))}
        )

    return ResultTable(
        name=name,
        title=f"The share of each rating{format_criterion(criterion)}",
        columns=["System", "Ratings", *map(payload.label, values)],
        rows=[
            [system, len(system_ratings), *(share(system_ratings, value) for value in values)]
            for system, system_ratings in _split_by_system(payload, ratings)
        ],
        note=f"These are the {len(values)} commonest." if len(values) < len(counts) else None,
    )


def _has_rater_imbalance(ratings: pd.DataFrame) -> bool:
    """Return whether some system was rated by a very different mix of raters than the others."""
    shares = pd.crosstab(ratings["system"], ratings["rater"], normalize="index")
    return bool((shares - shares.mean()).abs().sum(axis=1).max() / 2 > _MAX_RATER_IMBALANCE)
