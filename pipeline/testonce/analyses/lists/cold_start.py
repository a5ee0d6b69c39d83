"""Users and items that the training interactions do not have."""

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.phrases import counted, percent
from testonce.core.outputs import Outputs
from testonce.core.section import Cell, Highlight, Section, Table
from testonce.metrics.metric import Metric
from testonce.metrics.ranked import Ranked, Rules, list_codes, list_values, on_leading_rows
from testonce.metrics.ranking import USER, ranking_metrics
from testonce.metrics.recommendation import NO_HISTORY
from testonce.metrics.recommended import Recommended
from testonce.stats.estimates import estimate

_TITLE = "Cold users and items"
_MATTERS = 0.2


def cold_start(context: Context[Recommended], rules: Rules, k: int) -> Section:
    outputs = context.outputs
    metric: Metric[Ranked] = ranking_metrics(rules, USER)[f"ndcg_at_{k}"]
    first = outputs.seeds[0]
    if np.isnan(known := first.by_list("known_user")).all():
        return Section(title=_TITLE, status="not_applicable", text=[f"{NO_HISTORY.capitalize()}."])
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
                [_alone(payload, part, rules) for payload in seeds.values()]
                for seeds in part.systems.values()
            ]
            found = [
                estimate({"": metric}, s, part.sample, context.measuring)[""] for s in by_system
            ]
            rows.append([label, len(set(first.query[kept])), int(is_relevant[kept].sum()), *found])

    users, cold_users = len(set(first.query)), len(set(first.query[is_cold_user]))
    missed = float(is_cold_item[is_relevant].mean()) if is_relevant.any() else 0.0
    text = (
        f"Of {counted(users, 'user')}, {cold_users:,} have no training interaction, and "
        f"{percent(missed)} of the relevant interactions are with items that have none."
    )
    table = Table(
        name="cold",
        title=f"{metric.title}, warm and cold apart",
        columns=["Measured on", "Users", "Relevant items", *outputs.systems],
        rows=rows,
        note="For warm or cold items, the lists stay, and only those items count as relevant.",
    )
    how = (
        "The built-in models give a cold user the most popular items, and never recommend a cold "
        "item. Both stay in the headline figures, as they would in service."
    )
    matters = max(cold_users / users, missed) >= _MATTERS
    return Section(
        title=_TITLE,
        text=[text, *([] if context.probe is None else [how])],
        highlights=[Highlight(text=text, level="note")] if matters else [],
        tables=[table],
    )


def _alone(payload: Recommended, part: Outputs[Recommended], rules: Rules) -> Ranked:
    """Some of each list's rows, measured as if no other item were relevant."""
    lists, _ = list_codes(pd.Series(payload.query), part.sample.folds)
    answered = np.ones(lists.max() + 1)
    values = list_values(lists, payload.target, payload.rank, rules, answered)
    pairs = payload.query, payload.item, payload.target, payload.score, payload.rank
    return Ranked(*pairs, *on_leading_rows(lists, values))
