"""How much of a numeric target a simple rule explains, on rows that it was not learnt from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Bools, Floats, Ints
from testonce.leakage.proxies.judge import EXACT_OF_CLASS, EXACT_OF_ROWS, FOLDS, SURPRISE
from testonce.leakage.sample import Sample

FEWEST_ROWS = 20
_ROUNDING = 1e-12

Learn = Callable[[Bools], Floats]
"""From the rows to learn on, to predictions for all the others."""


@dataclass(frozen=True)
class Fit:
    unexplained: float
    """1 - R², without the few rows that the rule, and the few that guessing, miss most."""
    rows: int
    independent: int
    """How many of the rows are evidence: they differ from the usual value and from each other."""

    def convinces(self, tried: int) -> bool:
        gain = -self.independent / 2 * np.log(max(self.unexplained, _ROUNDING))
        return bool(gain > np.log(tried) + SURPRISE)


NO_FIT = Fit(1.0, 0, 0)


@dataclass(frozen=True)
class Fitter:
    target: Floats
    clusters: Ints

    @classmethod
    def of(cls, sample: Sample) -> Self:
        target = sample.rows.target.astype(np.float64)
        return cls((target - np.median(target)) / (np.ptp(target) or 1.0), sample.clusters)

    def __len__(self) -> int:
        return len(self.target)

    def where(self, known: Bools) -> "Fitter":
        return self if known.all() else Fitter(self.target[known], self.clusters[known])

    @cached_property
    def _folds(self) -> Ints:
        """Clusters stay whole, or copies of a row would vouch for any column."""
        codes = pd.factorize(self.clusters)[0]
        return (codes if codes.max() + 1 >= FOLDS else np.arange(len(self))) % FOLDS

    @cached_property
    def _guessing(self) -> Floats:
        return np.asarray(self.target - np.median(self.target))

    @cached_property
    def _kept(self) -> int:
        """A few wrong cells must not hide a copy, nor a few huge targets make one."""
        unusual = np.count_nonzero(self._guessing)
        return len(self) - int(min(np.ceil(EXACT_OF_ROWS * len(self)), EXACT_OF_CLASS * unusual))

    @cached_property
    def _independent(self) -> int:
        pairs = pd.DataFrame({"cluster": self.clusters, "target": self.target})
        return len(pairs[self._guessing != 0].drop_duplicates())

    def judge(self, predicted: Floats) -> Fit:
        missed = np.partition((self.target - predicted) ** 2, self._kept - 1)[: self._kept].sum()
        usual = self.target[np.argpartition(np.abs(self._guessing), self._kept - 1)[: self._kept]]
        spread = usual.var() * len(usual)
        return Fit(float(missed / spread), len(self), self._independent) if spread else NO_FIT

    def by_level(self, codes: Array) -> Fit:
        """Looking up the mean target of each value."""
        levels = pd.factorize(codes, use_na_sentinel=False)[0]

        def learn(rows: Bools) -> Floats:
            counts = np.bincount(levels[rows], minlength=levels.max() + 1)
            totals = np.bincount(levels[rows], self.target[rows], minlength=len(counts))
            means = np.where(counts > 0, totals / np.maximum(counts, 1), self.target[rows].mean())
            return means[levels[~rows]]

        return self._cross_validate(learn)

    def by_order(self, values: Floats) -> Fit:
        """A curve of any shape, on the rows that have a value."""
        known = ~np.isnan(values)
        if known.sum() < FEWEST_ROWS:
            return NO_FIT
        fitter, values = self.where(known), values[known]
        level, sizes = np.unique(values, return_inverse=True, return_counts=True)[1:]
        # One point for each value follows an exact relation; fewer average a noisy one.
        coarse = ((np.cumsum(sizes) - sizes) / np.sqrt(len(values))).astype(np.intp)[level]
        fits = [fitter._curve(values, bins) for bins in (level, coarse)]
        return min(*fits, fitter.by_line(values[:, None]), key=lambda fit: fit.unexplained)

    def by_line(self, table: Floats) -> Fit:
        """A weighted sum of the columns, on the rows that have them all."""
        known = np.asarray(~np.isnan(table).any(axis=1))
        if known.sum() < FEWEST_ROWS:
            return NO_FIT
        fitter, design = self.where(known), with_constant(table[known])

        def learn(rows: Bools) -> Floats:
            return design[~rows] @ robust_line(design[rows], fitter.target[rows])[0]

        return fitter._cross_validate(learn)

    def _curve(self, values: Floats, bins: Ints) -> Fit:
        def learn(rows: Bools) -> Floats:
            counts = np.bincount(bins[rows])
            at, means = (
                np.bincount(bins[rows], each[rows])[counts > 0] / counts[counts > 0]
                for each in (values, self.target)
            )
            return np.asarray(np.interp(values[~rows], at, means))

        return self._cross_validate(learn)

    def _cross_validate(self, learn: Learn) -> Fit:
        predicted = np.zeros(len(self))
        for fold in range(FOLDS):
            predicted[self._folds == fold] = learn(self._folds != fold)
        return self.judge(predicted)


def with_constant(table: Floats) -> Floats:
    """The columns standardised, and a last one of ones."""
    centred = table - table.mean(axis=0)
    spread = centred.std(axis=0)
    return np.column_stack([centred / np.where(spread > 0, spread, 1), np.ones(len(table))])


def robust_line(design: Floats, target: Floats) -> tuple[Floats, Bools]:
    """Least squares, again without the rows that it misses most; and the rows that were kept."""
    kept = np.ones(len(target), dtype=bool)
    for _ in range(3):
        used = design[kept]
        weights = np.linalg.lstsq(used.T @ used, used.T @ target[kept], rcond=1e-13)[0]
        misses = np.abs(target - design @ weights)
        kept = misses <= np.quantile(misses, 1 - 2 * EXACT_OF_ROWS, method="higher")
    return np.asarray(weights), kept
