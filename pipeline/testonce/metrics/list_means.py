"""Metrics that are a mean over lists, of a value that each list has on its own."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from testonce.core.arrays import Floats, Ints
from testonce.metrics.metric import About, Logit, Metric, Student, UndefinedError, Wilson
from testonce.metrics.ranked import Ranked
from testonce.metrics.tallies import Draws, Sums

R = TypeVar("R", bound=Ranked)

_WEIGHT, _TOTAL, _LEFT_OUT = range(3)


@dataclass(frozen=True)
class _ListSums:
    """Sums to which only the leading rows add, so that a resample costs nothing for the others."""

    rows: Ints
    amounts: Floats
    """By leading row, kind of sum and metric."""

    def totals(self, draws: Draws) -> Floats:
        flat = self.amounts.reshape(len(self.rows), -1)
        weights, units = draws.weights[self.rows], draws.units[self.rows]
        if draws.size == 1:
            totals = np.einsum("r,rc->c", weights * draws.counts[units, 0], flat)
        else:
            used = flat.any(axis=0)
            totals = np.zeros((flat.shape[1], draws.size))
            by_list = Draws(weights, units, draws.counts)
            totals[used] = Sums.of_columns(flat[:, used]).totals(by_list)
        return np.asarray(totals.reshape(*self.amounts.shape[1:], draws.size))


@dataclass(frozen=True)
class ListMeans:
    """Declares means that share one tally."""

    names: tuple[str, ...]
    undefined: str
    """Why no list may have a value."""
    left_out: str
    """Which lists have none, with a place for their number."""

    def __call__(self, payload: Ranked, weights: Floats) -> _ListSums:
        rows = np.flatnonzero(payload.leads & (weights > 0))
        if not rows.size or not set(self.names) <= set(payload.names):
            raise UndefinedError(self.undefined)
        values = payload.values[rows][:, [payload.names.index(name) for name in self.names]]
        counted = ~np.isnan(values)
        amounts = np.zeros((len(rows), 3, len(self.names)))
        # A query counts as left out once, whatever its weight and however many lists it has.
        if (lacking := np.flatnonzero(~counted.all(axis=1))).size:
            queries = pd.factorize(payload.query[rows[lacking]])[0]
            once = 1 / np.bincount(queries, weights[rows[lacking]])[queries, None]
            amounts[lacking, _LEFT_OUT] = ~counted[lacking] * once
        amounts[:, _WEIGHT], amounts[:, _TOTAL] = counted, np.where(counted, values, 0)
        return _ListSums(rows, amounts)

    def metric(
        self, name: str, title: str, about: About, *, most: float = 1.0, is_share: bool = False
    ) -> Metric[R]:
        """With `is_share`, each list's value is 0 or 1."""
        column = self.names.index(name)

        def lists(totals: Floats) -> Floats:
            return np.asarray(totals[_WEIGHT, column])

        def remark(totals: Floats) -> str | None:
            count = round(float(totals[_LEFT_OUT, column, 0]))
            return self.left_out.format(count) if count else None

        bounded = Wilson(lists) if is_share else Logit(lists)
        return Metric(
            name=name,
            title=title,
            higher_is_better=True,
            bounds=(0.0, most),
            needs=frozenset({"scores"}),
            tally=self,
            formula=lambda totals: totals[_TOTAL, column] / lists(totals),
            undefined=self.undefined,
            remark=remark,
            interval=bounded if most == 1 else Student(),
            about=about,
        )
