"""A recommender beside its rivals on more than accuracy, and how much it leans on popularity."""

from collections.abc import Iterable

import numpy as np

from testonce.analyses.cells import difference
from testonce.analyses.context import Context
from testonce.analyses.phrases import percent
from testonce.core.arrays import Bools
from testonce.core.estimate import Comparison
from testonce.core.section import Cell, Highlight, Section, Table
from testonce.metrics.recommendation import BEYOND_ACCURACY, NO_HISTORY
from testonce.metrics.recommended import Recommended
from testonce.runtime.history import SHORT_HEAD
from testonce.stats.estimates import estimate
from testonce.stats.paired import compare, holm

_TITLE = "Beyond accuracy"
_MOSTLY = 0.5


def beyond_accuracy(context: Context[Recommended], k: int) -> Section:
    outputs = context.outputs
    if np.isnan(outputs.seeds[0].by_list("catalogue")).all():
        return Section(title=_TITLE, status="not_applicable", text=[f"{NO_HISTORY.capitalize()}."])
    shares = {name: _popular_share(seeds.values(), k) for name, seeds in outputs.systems.items()}
    if (own := shares[outputs.name]) is None:
        return Section(title=_TITLE, status="not_applicable", text=["Nothing was recommended."])
    text = f"{percent(own)} of the first {k} places go to popular items."
    is_warm = outputs.seeds[0].by_list("known_user") > 0
    if not is_warm.all() and (warm := _popular_share(outputs.seeds, k, is_warm)) is not None:
        text += f" For users with a history it is {percent(warm)}."
    warning = f"The model mostly recommends what is popular: {text}"
    popular = Table(
        name="popular",
        title=f"Share of the first {k} places that go to popular items",
        columns=["System", "Share"],
        rows=[[name, share] for name, share in shares.items()],
        note=f"Popular are the items that make up {SHORT_HEAD:.0%} of the training interactions, "
        f"and the {k} most popular that the user has not seen.",
    )
    rival = next(iter(list(outputs.systems)[1:]), None)
    return Section(
        title=_TITLE,
        text=[warning if own > _MOSTLY else text],
        highlights=[Highlight(text=warning)] if own > _MOSTLY else [],
        tables=[*([] if rival is None else [_against(context, rival, k)]), popular],
    )


def _popular_share(
    seeds: Iterable[Recommended], k: int, among: Bools | slice = slice(None)
) -> float | None:
    shares = np.concatenate([payload.by_list(f"popular_at_{k}")[among] for payload in seeds])
    return None if np.isnan(shares).all() else float(np.nanmean(shares))


def _against(context: Context[Recommended], rival: str, k: int) -> Table:
    outputs, settings = context.outputs, context.measuring
    names = [f"{family}_at_{k}" for family in ("ndcg", *BEYOND_ACCURACY)]
    metrics = {name: context.metrics[name] for name in names}
    sides = outputs.seeds, list(outputs.systems[rival].values())
    ours, theirs = (estimate(metrics, seeds, outputs.sample, settings) for seeds in sides)
    pair = outputs.name, rival
    found = holm(
        [compare(m, *sides, outputs.sample, settings, names=pair) for m in metrics.values()]
    )
    rows: list[list[Cell]] = [
        [
            metrics[name].title,
            ours[name],
            theirs[name],
            difference(each, ours[name].n),
            _verdict(each),
        ]
        for name, each in zip(names, found, strict=True)
    ]
    return Table(
        name="against",
        title=f"{outputs.name} against {rival}",
        columns=["Metric", *pair, "Difference", "Verdict"],
        rows=rows,
        note="Paired tests resample users, and allow for their number (Holm). Coverage and Gini "
        "describe all lists together, and have no test. A lower Gini is more even. "
        "Popularity has no serendipity, by definition.",
    )


def _verdict(found: Comparison) -> str:
    return "not tested" if found.p is None else found.verdict
