"""Test a period's columns for drift from the champion's development rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from testonce.core.errors import quote_names
from testonce.core.format import format_number
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics import drift
from testonce.operations.monitor.signals import Signal, SignalKind
from testonce.recording.distributions import (
    LevelSummary,
    NumberSummary,
    TextSummary,
    WordIndex,
    hash_levels,
)
from testonce.recording.drift_reference import FeatureSummary
from testonce.runtime.columns import CALENDAR_PARTS
from testonce.stats.two_sample import (
    WeightedUnits,
    fisher_exact_test,
    ks_test,
    pool_rare,
    pooled_test,
)
from testonce.utils.pii import mask

_MIN_NOVEL_SHARE = 0.01
"""The share of rows from which something never seen before alerts, such as a new category."""
_MIN_COMMON_WORD_SHARE = 0.01
_MAX_NAMED_LEVELS = 3
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class DriftDetector:
    """Compare new values with a stored summary of old ones, and return signals."""

    min_shift: float
    """The share of rows that must have moved for an alert."""
    quote: bool = True
    """Whether values of the new rows may be named."""

    def compare_feature(
        self,
        old: FeatureSummary,
        n: float,
        cells: pd.Series,
        units: WeightedUnits,
        unreadable: Bools | None,
        *,
        exempt: bool = False,
    ) -> Iterator[Signal]:
        """Yield a feature's signals: for unreadable cells, for missing ones and for its values.

        `n` is the effective number of development rows. The values of an `exempt` feature are
        expected to change, and are not compared.
        """
        if old.column.part in CALENDAR_PARTS:  # the time column moves on by nature
            return
        name, is_missing = old.column.name, np.asarray(pd.isna(cells.array))
        if unreadable is not None and unreadable.any():
            description = f"are no {old.column.kind}, and are read as missing"
            yield build_novelty_signal(
                f"{name}: unreadable", "schema", 0.0, n, unreadable, units, description
            )
        if (missing := units.share(is_missing)) or old.missing:
            yield Signal(
                f"{name}: missing",
                "feature",
                abs(missing - old.missing),
                self.min_shift,
                fisher_exact_test(old.missing, missing, n, units.effective_size),
                detail=f"from {old.missing:.1%} to {missing:.1%} of rows",
            )
        if missing:
            cells, units = cells[~is_missing], units.take(~is_missing)
        if old.missing == 1 or cells.empty:
            side = "this period has" if cells.empty else "the development rows had"
            yield Signal(name, "feature", reason=f"{side} no value")
        elif exempt:
            yield Signal(
                name, "feature", reason="the time, the calendar and groups move on by nature"
            )
        elif isinstance(old.values, NumberSummary):
            yield self.compare_numbers(
                name, "feature", old.values, cells.to_numpy(np.float64), units
            )
        elif isinstance(old.values, LevelSummary):
            yield from self.compare_levels(name, "feature", old.values, cells, units)
        elif isinstance(old.values, TextSummary):
            yield from self._compare_texts(name, old.values, WordIndex(cells, units))
        else:
            reason = (
                "dates move on by nature" if old.column.kind == "date" else "too many categories"
            )
            yield Signal(name, "feature", reason=reason)

    def compare_numbers(
        self, name: str, kind: SignalKind, old: NumberSummary, values: Floats, units: WeightedUnits
    ) -> Signal:
        """Compare numbers by the Kolmogorov-Smirnov test, on the bins of the summary."""
        before, old_means = np.array(old.counts), np.array(old.means)
        after, means = drift.bin_values(values, units.weights, np.array(old.cuts))
        distance = drift.kolmogorov_smirnov(before, after)
        old_mean, new_mean = drift.shares(before) @ old_means, drift.shares(after) @ means
        detail = f"mean from {format_number(float(old_mean))} to {format_number(float(new_mean))}"
        if (outside := float(drift.shares(after)[[0, -1]].sum())) >= _MIN_NOVEL_SHARE:
            detail += f"; {outside:.0%} outside the earlier range"
        distances = _compute_distances(before, after)
        distances["wasserstein"] = drift.wasserstein(before, old_means, after, means)
        p = ks_test(distance, old.n, units.effective_size)
        return Signal(name, kind, distance, self.min_shift, p, detail=detail, distances=distances)

    def compare_levels(
        self, name: str, kind: SignalKind, old: LevelSummary, cells: pd.Series, units: WeightedUnits
    ) -> Iterator[Signal]:
        """Compare categories by their total variation distance, and flag a feature's new ones."""
        codes, values = pd.factorize(cells)
        shares = drift.shares(np.bincount(codes, units.weights).astype(np.float64))
        before, after, names, stored_names = self._align_levels(
            old, np.asarray(values, dtype=object), shares
        )
        order = np.argsort(-np.abs(after - before), kind="stable")
        pooled = pool_rare(before, after, old.n, units.effective_size)
        yield Signal(
            name,
            kind,
            drift.total_variation(*pooled),
            self.min_shift,
            pooled_test(*pooled, old.n, units.effective_size),
            detail=_describe_shifts(before, after, names, order),
            unquoted=_describe_shifts(before, after, stored_names, order),
            distances=_compute_distances(before, after),
        )
        if kind == "feature" and (new := np.flatnonzero(before == 0)).size:
            named = [_mask_name(n) for n in names[new[np.argsort(-after[new], kind="stable")]] if n]
            description = (
                f"hold a new category{': ' if named else ''}{quote_names(named, _MAX_NAMED_LEVELS)}"
            )
            is_new = ~np.isin(hash_levels(np.asarray(values)), np.array(old.hashes, np.uint64))
            title = f"{name}: new categories"
            signal = partial(
                build_novelty_signal, title, kind, old.lone, old.n, is_new[codes], units
            )
            yield replace(signal(description), unquoted=signal("hold a new category").detail)

    def _compare_texts(self, name: str, old: TextSummary, tokens: WordIndex) -> Iterator[Signal]:
        """Compare texts by their lengths, their unknown words and their common words."""
        units, known = tokens.units, np.array(old.words.hashes, dtype=np.uint64)
        unknown = tokens.share_per_text(~np.isin(hash_levels(tokens.words), known))
        yield self.compare_numbers(
            f"{name}: length in words", "text", old.lengths, tokens.lengths, units
        )
        yield self.compare_numbers(f"{name}: unknown words", "text", old.unknown, unknown, units)
        before, after, names, stored_names = self._align_levels(
            old.words, tokens.words, tokens.shares
        )
        if not len(before):
            return
        n, m = old.words.n, units.effective_size
        moved, mean = np.abs(after - before), (before + after) / 2
        # The words that moved enough come first, and among them those least like chance.
        order = np.lexsort((-moved / np.sqrt(mean * (1 - mean) + 1 / m), moved < self.min_shift))
        top = order[0]
        # It is the best of many words. An unknown word may still have been in one unit.
        searched = max(int(np.sum(np.maximum(before, after) >= _MIN_COMMON_WORD_SHARE)), 1)
        p = fisher_exact_test(max(before[top], 1 / n), after[top], n, m)
        yield Signal(
            f"{name}: common words",
            "text",
            float(moved[top]),
            self.min_shift,
            min(p * searched, 1.0),
            detail=_describe_shifts(before, after, names, order),
            unquoted=_describe_shifts(before, after, stored_names, order),
        )

    def _align_levels(
        self, old: LevelSummary, values: Array, shares: Floats
    ) -> tuple[Floats, Floats, Array, Array]:
        """Return both sides' shares of every level, in an order that favours neither, and its name.

        The names come twice, the second time only those that the champion's reference holds.
        """
        known, hashes = np.array(old.hashes, dtype=np.uint64), hash_levels(values)
        all_hashes = np.union1d(known, hashes)
        before, after = np.zeros(len(all_hashes)), np.zeros(len(all_hashes))
        names, new_positions = (
            np.full(len(all_hashes), "", dtype=object),
            np.searchsorted(all_hashes, hashes),
        )
        before[np.searchsorted(all_hashes, known)], after[new_positions] = old.shares, shares
        names[np.searchsorted(all_hashes, np.array([*old.names], np.uint64))] = [
            *old.names.values()
        ]
        stored_names = names.copy()
        if self.quote:
            names[new_positions] = values
        return before, after, names, stored_names


def build_novelty_signal(
    name: str,
    kind: SignalKind,
    expected: float,
    n: float,
    is_novel: Bools,
    units: WeightedUnits,
    description: str,
) -> Signal:
    """Test the share of rows of a kind that the champion never saw against that by chance."""
    share = units.share(is_novel)
    p = fisher_exact_test(expected, share, n, units.effective_size, "higher")
    chance = f" (chance would bring {expected:.1%})" if expected >= _MIN_NOVEL_SHARE / 10 else ""
    detail = f"{share:.1%} of rows {description}{chance}"
    return Signal(name, kind, share - expected, _MIN_NOVEL_SHARE, p, detail=detail)


def _mask_name(name: str) -> str:
    return mask(name)[:_MAX_NAME_LENGTH]


def _compute_distances(before: Floats, after: Floats) -> dict[str, float]:
    return {
        "jensen_shannon": drift.jensen_shannon(before, after),
        "psi": drift.population_stability(before, after),
    }


def _describe_shifts(before: Floats, after: Floats, names: Array, order: Ints) -> str:
    """Describe how the shares of the first few levels in `order` have changed."""
    shifts = []
    for i in order[:_MAX_NAMED_LEVELS]:
        name = repr(_mask_name(names[i])) if names[i] else "an unnamed value"
        shifts.append(f"{name} from {before[i]:.1%} to {after[i]:.1%}")
    return ", ".join(shifts)
