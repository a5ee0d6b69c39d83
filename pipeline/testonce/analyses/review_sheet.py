"""Sampling errors into a sheet for people to code."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd

from testonce.analyses.cases import Cases
from testonce.analyses.cells import Columns, as_rows, values
from testonce.core.arrays import Ints
from testonce.core.section import Section, Table
from testonce.data.table import folded

AT_RANDOM = "at random"
_TO_FILL = ("category", "cause", "remedy")
_MOST_FEATURES = 100


def review_sheet(cases: Cases) -> Section:
    context = cases.context
    settings, roles = context.settings.errors, context.rows.roles
    sampled = _sample(cases, settings.sample)
    positions = np.array(list(sampled), dtype=np.intp)
    columns = cases.decisions(positions)
    remarks = remarks_to_fill(context.outputs.partition, list(sampled.values()))
    if cases.tags:
        tags = cases.tags.items()
        remarks["tags"] = ["; ".join(tag for tag, rows in tags if rows[i]) for i in positions]
    taken = {*columns, *remarks}

    def inputs(names: Iterable[str]) -> Columns:
        return {_unique(name, taken): values(context.rows, name, positions) for name in names}

    texts = roles.named("text")
    audited = [name for name in context.outputs.subgroups if name in context.rows.frame]
    others = [name for name in dict.fromkeys([*audited, *roles.named()]) if name not in texts]
    columns |= inputs(texts) | remarks | inputs(others[:_MOST_FEATURES])
    sheet = sheet_of(columns, settings.categories)
    return Section(title=sheet.title, tables=[sheet])


def sample_for_review(
    shuffled: list[int], size: int, quotas: Iterable[tuple[Iterable[tuple[int, str]], int]]
) -> dict[int, str]:
    """Each sampled position with the reason. At least half are a plain random sample.

    A quota is positions on offer, each with its reason, and how many of them to take. Together the
    quotas take at most half of `size`.
    """
    if len(shuffled) <= size:
        return dict.fromkeys(shuffled, AT_RANDOM)
    reasons = dict.fromkeys(shuffled[: (size + 1) // 2], AT_RANDOM)
    for offered, quota in quotas:
        for position, reason in islice((pair for pair in offered if pair[0] not in reasons), quota):
            reasons[position] = reason
    # The random sample takes up what is left, passing over no row, so that it stays random.
    for position in shuffled:
        if len(reasons) == size:
            break
        reasons[position] = AT_RANDOM
    return dict(sorted(reasons.items(), key=lambda pair: pair[1] != AT_RANDOM))


def remarks_to_fill(partition: str, reasons: Sequence[str]) -> Columns:
    """The columns that are read back. `reasons` say why each row was sampled."""
    return {
        **{name: [""] * len(reasons) for name in _TO_FILL},
        "partition": [partition] * len(reasons),
        "sampled": list(reasons),
    }


def sheet_of(columns: Columns, categories: Sequence[str]) -> Table:
    return Table(
        name="review_sheet",
        title="Error review sheet",
        columns=list(columns),
        rows=as_rows(columns),
        note="Fill in category, cause and remedy, in a copy for each person. To read the copies "
        "back, run the same command with analyses.errors.reviewed=[a.csv,b.csv]. Categories: "
        f"{', '.join(categories)}.",
        quotes_rows=True,
        sheet=True,
    )


def plain(text: str) -> str:
    """Without the differences of case, width, spacing and punctuation that typing brings."""
    return folded(re.sub(r"[_\-‐–]", " ", unicodedata.normalize("NFKC", text))).rstrip(".")


def _unique(name: str, taken: set[str]) -> str:
    """A feature may be called `category` too."""
    while plain(name) in taken:
        name = f"{name} (data)"
    taken.add(plain(name))
    return name


def _sample(cases: Cases, size: int) -> dict[int, str]:
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(cases.wrong))
    suspects = [] if cases.suspects is None else cases.suspects.positions.tolist()
    confident = cases.by_confidence(cases.model_errors).tolist()
    quotas = [
        (((position, "by confidence") for position in confident), size // 5),
        (((position, "likely label error") for position in suspects), size // 10),
        (_by_subgroup(cases, shuffled), size // 5),
    ]
    return sample_for_review(shuffled.tolist(), size, quotas)


def _by_subgroup(cases: Cases, shuffled: Ints) -> Iterator[tuple[int, str]]:
    """An error from each group in turn, columns alternating, the highest error rates first."""
    columns = []
    for column, groups in cases.context.outputs.subgroups.items():
        rates = pd.Series(cases.wrong).groupby(groups).mean()
        order = rates.sort_values(ascending=False, kind="stable").index
        errors = pd.DataFrame({"group": groups[shuffled], "position": shuffled})
        errors["turn"] = errors.groupby("group").cumcount()
        errors["rank"] = order.get_indexer(pd.Index(errors["group"]))
        in_turn = errors.sort_values(["turn", "rank"])["position"].tolist()
        columns.append([(i, f"by subgroup: {column} = {groups[i]}") for i in in_turn])
    return chain.from_iterable(zip(*columns, strict=True))
