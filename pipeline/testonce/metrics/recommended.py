"""The payload of recommendation: ranks, with each user's list and its traits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Ints
from testonce.metrics.ranked import Ranked, Rules, list_codes, list_values, on_leading_rows
from testonce.runtime.history import TRAITS

_FACTS = ("known_user", "catalogue")


@dataclass(frozen=True)
class Recommended(Ranked):
    """Without the training interactions, all values that need them are NaN."""

    popular_rank: Ints
    """The rank that popularity alone gives the item: 0 if it is new, -1 if that is unknown."""
    top: Array
    """In a leading row, the list's first items. None fills the rest."""

    @classmethod
    def of(cls, table: pd.DataFrame, rounds: Array | None, rules: Rules) -> Self:
        """From its own `columns`. What describes a list may stand in any or all of its rows."""
        lists, users = list_codes(table["query"], rounds)
        target, score = (table[name].to_numpy(np.float64) for name in ("target", "score"))
        rank, popular_rank = (table[name].to_numpy(np.intp) for name in ("rank", "popular_rank"))
        places = [name for name in table.columns if name.startswith("top_")]
        described = [*_FACTS, *(f"{trait}_at_{k}" for k in rules.cutoffs for trait in TRAITS)]
        by_list = table.reindex(columns=[*places, *described]).groupby(lists).first()

        lengths = by_list[places].notna().sum(axis=1).to_numpy(np.float64)
        values = list_values(lists, target, rank, rules, lengths)
        values |= {name: by_list[name].to_numpy(np.float64) for name in described}
        left_out = np.isnan(values["map"]) | np.isnan(values["catalogue"])
        for k in rules.cutoffs:
            is_expected = (popular_rank > 0) & (popular_rank <= k)
            finds = rules.is_relevant(target) & (rank > 0) & (rank <= k) & ~is_expected
            values[f"serendipity_at_{k}"] = np.where(
                left_out, np.nan, np.bincount(lists, finds) / k
            )

        leads, numbers, names = on_leading_rows(lists, values)
        top = np.full((len(table), len(places)), None, dtype=object)
        top[leads] = by_list[places].astype(object).where(by_list[places].notna(), None)
        items = table["item"].to_numpy(dtype=object)
        return cls(users, items, target, score, rank, leads, numbers, names, popular_rank, top)

    def columns(self) -> dict[str, Array]:
        described = {
            name: np.where(self.leads, self.values[:, column], np.nan)
            for column, name in enumerate(self.names)
            if name in _FACTS or name.partition("_at_")[0] in TRAITS
        }
        top = {f"top_{place}": items for place, items in enumerate(self.top.T, start=1)}
        return super().columns() | {"popular_rank": self.popular_rank} | described | top
