"""Analyse recommendations beyond accuracy, and for cold users and items."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from testonce.core.estimate import Comparison
from testonce.core.format import format_count, format_percent
from testonce.core.outputs import Outputs
from testonce.core.section import Cell, Highlight, ResultTable, Section
from testonce.core.types import Bools
from testonce.inspection.context import Context
from testonce.inspection.tables import to_estimate
from testonce.metrics.base import Metric
from testonce.metrics.ranking.predictions import (
    RankingPredictions,
    RankingRules,
    compute_list_values,
    list_codes,
    place_on_leading_rows,
)
from testonce.metrics.ranking.recommendation import (
    BEYOND_ACCURACY,
    NO_HISTORY,
    RecommendationPredictions,
)
from testonce.metrics.ranking.relevance import USER, ranking_metrics
from testonce.runtime.history import SHORT_HEAD
from testonce.stats.estimates import estimate
from testonce.stats.paired import adjust_comparisons, compare

_BEYOND_ACCURACY_TITLE = "Beyond accuracy"
_MAX_POPULAR_SHARE = 0.5

_COLD_START_TITLE = "Cold users and items"
_MIN_NOTABLE_COLD_SHARE = 0.2


def analyse_beyond_accuracy(context: Context[RecommendationPredictions], k: int) -> Section:
    """Compare a recommender with another beyond accuracy, and report its popularity bias."""
    outputs = context.outputs
    if np.isnan(outputs.seeds[0].by_list("catalogue")).all():
        return Section.not_applicable(_BEYOND_ACCURACY_TITLE, f"{NO_HISTORY.capitalize()}.")
    shares = {
        name: _estimate_popular_share(seeds.values(), k) for name, seeds in outputs.systems.items()
    }
    if (model_share := shares[outputs.name]) is None:
        return Section.not_applicable(_BEYOND_ACCURACY_TITLE, "Nothing was recommended.")
    text = f"{format_percent(model_share)} of the first {k} places go to popular items."
    is_warm = outputs.seeds[0].by_list("known_user") > 0
    if (
        not is_warm.all()
        and (warm := _estimate_popular_share(outputs.seeds, k, is_warm)) is not None
    ):
        text += f" For users with a history it is {format_percent(warm)}."
    warning = f"The model mostly recommends what is popular: {text}"
    popular = ResultTable(
        name="popular",
        title=f"Share of the first {k} places that go to popular items",
        columns=["System", "Share"],
        rows=[[name, share] for name, share in shares.items()],
        note=f"Popular are the items that make up {SHORT_HEAD:.0%} of the training interactions, "
        f"and the {k} most popular that the user has not seen.",
    )
    other = next(iter(list(outputs.systems)[1:]), None)
    return Section(
        title=_BEYOND_ACCURACY_TITLE,
        text=[warning if model_share > _MAX_POPULAR_SHARE else text],
        highlights=[Highlight(text=warning)] if model_share > _MAX_POPULAR_SHARE else [],
        tables=[*([] if other is None else [_tabulate_against_other(context, other, k)]), popular],
    )


def _estimate_popular_share(
    seeds: Iterable[RecommendationPredictions], k: int, among: Bools | slice = slice(None)
) -> float | None:
    """Compute the mean share of the first `k` places that go to popular items."""
    shares = np.concatenate([payload.by_list(f"popular_at_{k}")[among] for payload in seeds])
    return None if np.isnan(shares).all() else float(np.nanmean(shares))


def _tabulate_against_other(
    context: Context[RecommendationPredictions], other: str, k: int
) -> ResultTable:
    outputs, settings = context.outputs, context.metric_settings
    names = [f"{family}_at_{k}" for family in ("ndcg", *BEYOND_ACCURACY)]
    metrics = {name: context.metrics[name] for name in names}
    sides = outputs.seeds, list(outputs.systems[other].values())
    model_scores, other_scores = (
        estimate(metrics, seeds, outputs.sample, settings) for seeds in sides
    )
    pair = outputs.name, other
    comparisons = adjust_comparisons(
        [compare(m, *sides, outputs.sample, settings, names=pair) for m in metrics.values()]
    )
    rows: list[list[Cell]] = [
        [
            metrics[name].title,
            model_scores[name],
            other_scores[name],
            to_estimate(each, model_scores[name].n),
            _format_verdict(each),
        ]
        for name, each in zip(names, comparisons, strict=True)
    ]
    return ResultTable(
        name="against",
        title=f"{outputs.name} against {other}",
        columns=["Metric", *pair, "Difference", "Verdict"],
        rows=rows,
        note="Paired tests resample users, and allow for their number (Holm). Coverage and Gini "
        "describe all lists together, and have no test. A lower Gini is more even. "
        "Popularity has no serendipity, by definition.",
    )


def _format_verdict(comparison: Comparison) -> str:
    return "not tested" if comparison.p is None else comparison.outcome


def analyse_cold_start(
    context: Context[RecommendationPredictions], rules: RankingRules, k: int
) -> Section:
    """Measure nDCG apart for users and items with and without training interactions."""
    outputs = context.outputs
    metric: Metric[RankingPredictions] = ranking_metrics(rules, USER)[f"ndcg_at_{k}"]
    first = outputs.seeds[0]
    if np.isnan(known := first.by_list("known_user")).all():
        return Section.not_applicable(_COLD_START_TITLE, f"{NO_HISTORY.capitalize()}.")
    is_cold_user = (known == 0)[list_codes(pd.Series(first.query), outputs.sample.folds)[0]]
    is_cold_item, is_relevant = first.popular_rank == 0, rules.is_relevant(first.target)

    rows: list[list[Cell]] = []
    for label, kept in {
        "warm users": ~is_cold_user,
        "cold users": is_cold_user,
        "warm items": ~is_cold_item,
        "cold items": is_cold_item,
    }.items():
        if kept.any():
            part = outputs.take(np.flatnonzero(kept))
            by_system = [
                [_remeasure_subset(payload, part, rules) for payload in seeds.values()]
                for seeds in part.systems.values()
            ]
            estimates = [
                estimate({"": metric}, s, part.sample, context.metric_settings)[""]
                for s in by_system
            ]
            rows.append(
                [label, len(set(first.query[kept])), int(is_relevant[kept].sum()), *estimates]
            )

    users, cold_users = len(set(first.query)), len(set(first.query[is_cold_user]))
    cold_item_share = float(is_cold_item[is_relevant].mean()) if is_relevant.any() else 0.0
    text = (
        f"Of {format_count(users, 'user')}, {cold_users:,} have no training interaction, and "
        f"{format_percent(cold_item_share)} of the relevant interactions are with items that have "
        "none."
    )
    table = ResultTable(
        name="cold",
        title=f"{metric.title}, warm and cold apart",
        columns=["Measured on", "Users", "Relevant items", *outputs.systems],
        rows=rows,
        note="For warm or cold items, the lists stay, and only those items count as relevant.",
    )
    policy = (
        "The built-in models give a cold user the most popular items, and never recommend a cold "
        "item. Both stay in the headline figures, as they would in service."
    )
    is_notable = max(cold_users / users, cold_item_share) >= _MIN_NOTABLE_COLD_SHARE
    return Section(
        title=_COLD_START_TITLE,
        text=[text, *([] if context.probe is None else [policy])],
        highlights=[Highlight(text=text, level="note")] if is_notable else [],
        tables=[table],
    )


def _remeasure_subset(
    payload: RecommendationPredictions,
    part: Outputs[RecommendationPredictions],
    rules: RankingRules,
) -> RankingPredictions:
    """Measure some of each list's rows as if no other item were relevant."""
    lists, _ = list_codes(pd.Series(payload.query), part.sample.folds)
    answered = np.ones(lists.max() + 1)
    values = compute_list_values(lists, payload.target, payload.rank, rules, answered)
    pairs = payload.query, payload.item, payload.target, payload.score, payload.rank
    return RankingPredictions(*pairs, *place_on_leading_rows(lists, values))
