"""The metrics of ranking. Each is a mean over queries, or over users."""

import math
from dataclasses import dataclass

from testonce.metrics.list_means import ListMeans, R
from testonce.metrics.metric import About, Metric
from testonce.metrics.ranked import Rules


@dataclass(frozen=True)
class Noun:
    """What a task calls the owner of a list."""

    one: str
    many: str


QUERY, USER = Noun("query", "queries"), Noun("user", "users")

_FAMILIES = {
    "ndcg": (
        "NDCG",
        About(
            "DCG over that of the best order of all judged items, returned or not.",
            "Relevance has grades, and the first places matter most.",
            "Values under linear and exponential gain do not compare, and short lists of "
            "candidates score high in any order.",
        ),
    ),
    "map": (
        "MAP",
        About(
            "The precision at each relevant item, summed and divided by the number of all "
            "relevant items, also under a cut-off.",
            "Every relevant item should be found, and early.",
            "With more than k relevant items it cannot reach 1. Tools that divide by the smaller "
            "of the two report more.",
        ),
    ),
    "mrr": (
        "MRR",
        About(
            "1 over the rank of the first relevant item, or 0 if there is none.",
            "One good answer is enough.",
            "It ignores all that follows the first hit.",
        ),
    ),
    "precision": (
        "Precision",
        About(
            "The relevant items among the first k, over k, even where the list is shorter.",
            "A page shows k items, in any order.",
            "With fewer than k relevant items it cannot reach 1.",
        ),
    ),
    "recall": (
        "Recall",
        About(
            "The relevant items among the first k, over all relevant items.",
            "A later stage reranks the first k.",
            "It knows only of the relevant items that someone judged.",
        ),
    ),
    "hit_rate": (
        "Hit rate",
        About(
            "The share of lists with a relevant item among the first k.",
            "One good item on the page is a success.",
            "It rises with the number of relevant items, whatever the system.",
        ),
    ),
    "dcg": (
        "DCG",
        About(
            "The sum of the first k gains, each divided by log2(rank + 1).",
            "Queries with more to gain should weigh more.",
            "It has no upper bound, so it does not compare across datasets.",
        ),
    ),
    "cg": (
        "CG",
        About(
            "The sum of the first k gains.",
            "Gains are amounts, such as revenue, and the first k are all seen.",
            "It ignores the order within the first k.",
        ),
    ),
}
_ON_WHOLE_LISTS = ("ndcg", "map", "mrr")


def ranking_metrics(rules: Rules, owner: Noun = QUERY) -> dict[str, Metric[R]]:
    declared: dict[str, tuple[str, str]] = {}
    for family, (title, _) in _FAMILIES.items():
        declared |= {f"{family}_at_{k}": (family, f"{title}@{k}") for k in rules.cutoffs}
        if family in _ON_WHOLE_LISTS:
            declared[family] = family, title
    has, lacks = {
        "answerable": ("a relevant item", "nothing relevant"),
        "trec_eval": ("both judged and returned items", "nothing judged or nothing returned"),
        "trec_eval_c": ("a judged item", "nothing judged"),
    }[rules.settings.mean]
    means = ListMeans(
        tuple(declared),
        undefined=f"no {owner.one} has {has}",
        left_out=f"{owner.many} with {lacks} are left out ({{:,}})",
    )
    return {
        name: means.metric(
            name,
            title,
            _FAMILIES[family][1],
            most=math.inf if family in ("cg", "dcg") else 1.0,
            is_share=family == "hit_rate",
        )
        for name, (family, title) in declared.items()
    }
