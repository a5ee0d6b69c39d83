"""Measure what the drift of each column does to the champion's predictions.

A column is moved back to its earlier distribution, with as little change to each row as that takes,
and the rows are predicted again. Its impact is the share of predictions that then differ.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.core.types import Bools, Ints
from testonce.metrics.drift import shares
from testonce.recording.distributions import LevelSummary, NumberSummary, hash_levels, subsample
from testonce.recording.drift_reference import FeatureSummary
from testonce.tasks.monitoring import MonitoredOutputs

_MAX_ROWS, _MAX_COLUMNS = 500, 30
_MIN_CHANGE_SD = 0.25
"""A number has changed if it moves by this many standard deviations of the held-out predictions."""


@dataclass(frozen=True)
class Impacts:
    """The shares of a period's predictions that drift changes."""

    by_column: dict[str, float]
    together: float | None = None


@dataclass(frozen=True)
class ImpactMeter:
    """Predict rows with and without their drift."""

    predict: Callable[[pd.DataFrame], MonitoredOutputs]
    frame: pd.DataFrame
    """All typed rows. Their categories are those that a column can be moved back to."""
    spreads: Mapping[str, float]
    """The standard deviation of each numeric output, on the champion's held-out rows."""

    def measure(self, positions: Ints, features: Sequence[FeatureSummary]) -> Impacts:
        """Return the impacts of those features that can be moved back, on these rows."""
        rows = self.frame.iloc[positions[subsample(len(positions), _MAX_ROWS)]]
        restored = {
            name: cells
            for feature in features[:_MAX_COLUMNS]
            for name in [feature.column.name]
            if (cells := undo_drift(feature, rows[name], self.frame[name])) is not None
        }
        if not restored:
            return Impacts({})
        changes = [{}, *({name: cells} for name, cells in restored.items()), restored]
        variants = pd.concat([rows.assign(**each) for each in changes], ignore_index=True)
        outputs, shape = self.predict(variants), (len(changes), len(rows))
        changed: Bools = np.zeros(shape, dtype=bool)
        for cells in outputs.categories.values():
            labels = cells.to_numpy().reshape(shape)
            changed |= labels != labels[0]
        for name, values in outputs.numbers.items():
            if values is not None and name in self.spreads:
                numbers = values.reshape(shape)
                changed |= np.abs(numbers - numbers[0]) > _MIN_CHANGE_SD * self.spreads[name]
        *alone, together = changed[1:].mean(axis=1).tolist()
        return Impacts(dict(zip(restored, alone, strict=True)), together)


def undo_drift(old: FeatureSummary, cells: pd.Series, known: pd.Series) -> pd.Series | None:
    """Return the cells under their earlier distribution, or None if the summary cannot give it.

    A summary holds rare categories as hashes, so they are looked up among the `known` cells.
    """
    rng, gaps = np.random.default_rng(0), cells.isna().to_numpy()
    # The cells that were empty stay so first, and the others become so at random.
    order = np.lexsort([rng.random(len(cells)), ~gaps])
    stays_empty = np.isin(np.arange(len(cells)), order[: round(old.missing * len(cells))])
    if stays_empty.all():
        return cells.mask(stays_empty)
    if isinstance(old.values, NumberSummary):
        return _restore_numbers(old.values, cells, rng).mask(stays_empty)
    if isinstance(old.values, LevelSummary):
        restored = _restore_levels(old.values, cells, known, rng)
        return None if restored is None else restored.mask(stays_empty)
    return None


def _restore_numbers(old: NumberSummary, cells: pd.Series, rng: np.random.Generator) -> pd.Series:
    """Map each number to the earlier bin of the same quantile, and fill gaps at random."""
    values = cells.to_numpy(np.float64)
    present, quantiles = np.flatnonzero(~np.isnan(values)), rng.random(len(values))
    ranked = present[np.lexsort([quantiles[present], values[present]])]
    quantiles[ranked] = (np.arange(len(ranked)) + 0.5) / max(len(ranked), 1)
    bins = np.searchsorted(np.cumsum(shares(np.array(old.counts))), quantiles)
    stays = (np.searchsorted(old.cuts, values) == bins) & ~np.isnan(values)
    return pd.Series(np.where(stays, values, np.array(old.means)[bins]), index=cells.index)


def _restore_levels(
    old: LevelSummary, cells: pd.Series, known: pd.Series, rng: np.random.Generator
) -> pd.Series | None:
    """Move the surplus of each category that grew to those that shrank."""
    names = pd.Index([*known.dropna().unique(), *old.names.values()], dtype=object).unique()
    earlier = pd.Series(old.shares, index=np.array(old.hashes, dtype=np.uint64))
    before = earlier.reindex(hash_levels(names.to_numpy()), fill_value=0).to_numpy()
    if before.sum() < 0.5:  # most of the earlier rows had categories that cannot be named
        return None
    codes = names.get_indexer(pd.Index(cells, dtype=object))
    before, counts = before / before.sum(), np.bincount(codes[codes >= 0], minlength=len(names))
    after = counts / max(counts.sum(), 1)
    moves = (codes < 0) | (rng.random(len(codes)) * after[codes] >= before[codes])
    lacking = np.maximum(before - after, 0).astype(np.float64)
    codes[moves] = rng.choice(
        len(names), moves.sum(), p=shares(lacking if lacking.any() else before.astype(np.float64))
    )
    return pd.Series(names[codes], index=cells.index, dtype=cells.dtype)
