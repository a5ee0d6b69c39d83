"""Describe a table by hashes and statistics that survive everyday edits.

Ledgers store these hashes, so how they are computed may never change: tests pin them.
"""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.stats.contingency import association, crosstab

from testonce.core.types import Array, Bools, Floats, Hashes
from testonce.data.dataset import Dataset
from testonce.data.hashing import digest, hash_cells, hash_text, mix
from testonce.sealing.row_order import PATTERN_ROWS
from testonce.sealing.snapshot import ColumnProfile, Profile, Snapshot, View
from testonce.splitting.base import TEST

MAX_LABELS = 200
MIN_MANY_VALUES = 10
_SAMPLED_VALUES, _SEARCHED_VALUES, _COMMON_VALUES = 16, 1024, 32
_SAMPLED_ROWS = 2000
_LABEL_BINS = 16
_VIEWED_COLUMNS, _LEFT_OUT_SHARES, _SMALL_VIEWS = 24, 8, 4
_RANKED_COLUMNS, _CORRELATED_COLUMNS = 3, 60
_MAX_NARROW_COLUMNS, _VALUE_BINS = 20, 4
_SPARE_BITS = 10
_MIN_REPEATS = 5  # a value that fewer rows hold might point to one person
_MAX_TEXT_CHARACTERS, _MAX_PATH_CHARACTERS = 3000, 500
_WORD = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True)
class ValueCounts:
    """A summary of how the values of one column are distributed."""

    lowest: Hashes
    """The lowest hashes of its distinct values."""
    distinct: int
    entropy: float
    top_shares: tuple[float, float]
    common: dict[int, float]
    """The shares of the commonest values by their hashes. Empty unless nearly all repeat."""

    @classmethod
    def from_cells(cls, cells: Hashes) -> Self:
        """Count the values of a column from the hashes of its cells."""
        values, counts = np.unique(cells, return_counts=True)
        shares, top = counts / len(cells), np.argsort(-counts, kind="stable")[:_COMMON_VALUES]
        common = {}
        if shares[counts == 1].sum() < 0.05:
            common = {int(values[i]): round(shares[i], 4) for i in top if counts[i] >= _MIN_REPEATS}
        first, second = np.append(shares[top], 0)[:2].round(4).tolist()
        entropy = float(-(shares * np.log2(shares)).sum())
        return cls(values[:_SEARCHED_VALUES].copy(), len(values), entropy, (first, second), common)


class Sketch:
    """The hashes and statistics of one table. Each part is computed when it is first needed."""

    def __init__(self, dataset: Dataset) -> None:
        self.identity, self.source = dataset.identity, dataset.table.source[-_MAX_PATH_CHARACTERS:]
        self._rows, self.positions = dataset.rows, dataset.rows.positions
        self.frame, self._roles = dataset.rows.frame, dataset.rows.roles
        self._views: dict[View, Array] = {}

    def __len__(self) -> int:
        return len(self.identity)

    @property
    def has_only_times(self) -> bool:
        """Whether nothing but the time tells its rows apart, beside any id."""
        return self.identity.columns == (self._roles.time,)

    def profile(self, partition: Array) -> Profile:
        """Build the profile to store for this table under this split."""
        times, forms = self.times, self.id_forms
        return Profile(
            columns=list(self.columns.values()),
            labels=self.labels.lowest[:MAX_LABELS].tolist(),
            has_ids=self.identity.ids is not None,
            row_views=self._chosen_views,
            label_shares=self.label_shares,
            first_labels=self.labels_in_order[:PATTERN_ROWS].tolist(),
            ranks=self.ranks.round(3).tolist(),
            associations=self.associations,
            widths=self.widths,
            id_form=forms[0] if forms else None,
            latest=None if times is None else str(times.max().astype("datetime64[D]")),
            test_labels=self._label_pattern(partition == TEST),
        )

    def snapshot(self, partition: Array) -> Snapshot:
        """Build the snapshot to store for this table under this split."""
        return replace(
            Snapshot.from_hashes(self.identity, partition),
            label_codes=self.label_codes,
            identifiers=self.identifiers,
            positions=self.positions.astype(np.uint32),
        )

    def views_as_bytes(self) -> bytes:
        """Serialise the rows' hashes in each of the profile's views."""
        buffer = io.BytesIO()
        np.save(buffer, np.array([self.view(view) for view in self._chosen_views], np.uint32))
        return buffer.getvalue()

    @cached_property
    def value_counts(self) -> dict[str, ValueCounts]:
        """The value counts of every column but the target, in the file's order."""
        return {name: ValueCounts.from_cells(cells) for name, cells in self.identity.cells.items()}

    @cached_property
    def columns(self) -> dict[str, ColumnProfile]:
        """The profile of each column that tells rows apart."""
        identity, positions = self.identity, {name: i for i, name in enumerate(self.value_counts)}
        return {
            name: ColumnProfile(
                name=name,
                digest=digest(mix(identity.cells[name], identity.labels)),
                sample=self.value_counts[name].lowest[:_SAMPLED_VALUES].tolist(),
                position=positions[name],
                top_share=self.value_counts[name].top_shares[0],
                common=self.value_counts[name].common,
                words=self.words.get(name, [])[:_COMMON_VALUES],
                length=self._median_length(name) if name in self.words else None,
                scale=self._scale(name) if name in self._numbers else None,
            )
            for name in identity.columns
        }

    @cached_property
    def words(self) -> dict[str, list[int]]:
        """For each text column, its commonest long words, cut so that stemming spares them."""
        found = {}
        for name in self._roles.texts:
            counts: Counter[str] = Counter()
            for text in self.frame[name].iloc[:_SAMPLED_ROWS].dropna():
                counts.update(sorted({word[:5] for word in split_words(text) if len(word) >= 5}))
            common = counts.most_common(4 * _COMMON_VALUES)
            found[name] = [hash_text(word) for word, count in common if count >= _MIN_REPEATS]
        return found

    @cached_property
    def labels(self) -> ValueCounts:
        """The value counts of the target."""
        return ValueCounts.from_cells(self.identity.labels)

    @cached_property
    def label_codes(self) -> Array:
        """A small code for each row's label: equal for equal labels, or for nearby numbers."""
        target = self.frame[self._roles.target]
        codes: Array
        if types.is_numeric_dtype(target) and self.labels.distinct > _LABEL_BINS:
            codes = (target.rank().to_numpy() - 1) * _LABEL_BINS // len(target)
        elif self.labels.distinct <= MAX_LABELS:
            codes = np.searchsorted(self.labels.lowest, self.identity.labels)
        else:
            codes = self.identity.labels % np.uint64(_LABEL_BINS)
        return np.asarray(codes, dtype=np.uint8)

    @cached_property
    def labels_in_order(self) -> Array:
        """The label codes in the file's order."""
        return np.asarray(self.label_codes[np.argsort(self.positions)])

    @cached_property
    def label_shares(self) -> list[float]:
        """The shares of the commonest labels, in falling order."""
        shares = pd.Series(self.identity.labels).value_counts(normalize=True)
        return [round(share, 4) for share in shares.iloc[:MIN_MANY_VALUES].tolist()]

    @cached_property
    def pattern_of_all_labels(self) -> str | None:
        """A digest of all labels in the file's order. None where it would not be distinctive."""
        return self._label_pattern(np.ones(len(self), dtype=bool))

    def _label_pattern(self, chosen: Bools) -> str | None:
        """Return a digest of these rows' labels in the file's order, whatever their spelling.

        It is None where other rows could well give the same, as when they are sorted by label.
        """
        order = np.argsort(self.positions[chosen])
        target = self.frame[self._roles.target][chosen].iloc[order]
        is_number = types.is_numeric_dtype(target)
        labels = self.identity.labels[chosen][order]
        codes = target.rank(method="dense").to_numpy(int) if is_number else pd.factorize(labels)[0]
        steps = np.diff(codes)
        if np.count_nonzero(np.diff(steps)) < 20 or np.count_nonzero(steps < 0) < 10:
            return None
        if any(np.array_equal(codes[period:], codes[:-period]) for period in range(1, 21)):
            return None
        return digest(mix(codes.astype(np.uint64), np.arange(len(codes), dtype=np.uint64)))

    @cached_property
    def identifiers(self) -> Hashes | None:
        """Each row's hash of `data.id`, or else of a column that looks like an id."""
        return None if self._identifier is None else self.identity.cells[self._identifier]

    @cached_property
    def has_row_numbers(self) -> bool:
        """Whether its ids may just count rows, as 17 and T0017 do in unrelated tables too."""
        if self._identifier not in self.frame:
            return True
        ids = self.frame[self._identifier].iloc[:_SAMPLED_ROWS].astype(str)
        numbers = ids.str.extract(r"^\D*([0-9]{1,15})(?:\.0)?$")[0].astype(float)
        return bool(numbers.notna().all() and numbers.max() - numbers.min() < 20 * len(self))

    @property
    def _identifier(self) -> str | None:
        return self._roles.id or next(iter(self._roles.identifiers), None)

    @cached_property
    def id_forms(self) -> list[int]:
        """Hashes of the ids with every letter and digit masked, the commonest first."""
        if self._roles.id is None:
            return []
        ids = self.frame[self._roles.id].iloc[:_SAMPLED_ROWS]
        forms = Counter(re.sub(r"\w", "x", str(each)) for each in ids)
        return [hash_text(form) for form, _ in forms.most_common()]

    @property
    def times(self) -> Array | None:
        """The rows' dates. A time in numbers is left out, as an edit may change its unit."""
        times = self._rows.times
        return times if times is not None and times.dtype.kind == "M" else None

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns: as they are, one-hot encoded, and with one level dropped."""
        columns = self.identity.columns
        levels = [
            self.value_counts[name].distinct
            for name in columns
            if self.value_counts[name].common and not types.is_numeric_dtype(self.frame[name])
        ]
        encoded = len(columns) + sum(levels) - len(levels)
        return [len(columns), encoded, encoded - len(levels)]

    @cached_property
    def associations(self) -> list[float]:
        """In a narrow table, Cramér's V of each column with the target, in rising order."""
        if len(self.identity.columns) > _MAX_NARROW_COLUMNS:
            return []
        labels = self._binned(self._roles.target, self.identity.labels)
        tables = (
            crosstab(self._binned(name, self.identity.cells[name]), labels).count
            for name in self.identity.columns
        )
        return sorted(round(association(t), 3) if min(t.shape) > 1 else 0.0 for t in tables)

    @cached_property
    def ranks(self) -> Floats:
        """For each column of many numbers: its ties, and its strongest rank correlations."""
        names = self._numbers[:_CORRELATED_COLUMNS]
        if len(names) < _RANKED_COLUMNS:
            return np.empty((0, 4))
        ranked = self.frame[names].iloc[:_SAMPLED_ROWS].rank(pct=True).fillna(0.5)
        correlations = np.sort(ranked.corr().abs().fillna(0).to_numpy())[:, -3:-1]
        return np.hstack([[self.value_counts[name].top_shares for name in names], correlations])

    def view(self, view: View) -> Array:
        """Return each row's hash in this view."""
        if view not in self._views:
            if view.kind == "values":
                hashes = self.identity.keys_over(view.columns)
            elif view.kind == "ranks":
                hashes = self._rank_hashes()
            else:
                shorten = "".join if view.kind == "letters" else _longest_words
                codes, texts = pd.factorize(self.frame[view.columns[0]], use_na_sentinel=False)
                hashes = hash_cells(pd.Series([shorten(split_words(text)) for text in texts]))[
                    codes
                ]
            self._views[view] = hashes.astype(np.uint32)
        return self._views[view]

    @cached_property
    def _numbers(self) -> list[str]:
        return [
            name
            for name, counts in self.value_counts.items()
            if name in self.identity.columns and counts.distinct >= MIN_MANY_VALUES
            if types.is_numeric_dtype(self.frame[name])
        ]

    def _median_length(self, name: str) -> float:
        return float(self.frame[name].iloc[:_SAMPLED_ROWS].map(lambda t: len(str(t))).median())

    def _scale(self, name: str) -> tuple[float, float, float] | None:
        numbers = self.frame[name].iloc[:_SAMPLED_ROWS].to_numpy(dtype=float, na_value=np.nan)
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) < MIN_MANY_VALUES:
            return None
        numbers = numbers.clip(*np.quantile(numbers, [0.05, 0.95], method="nearest"))
        mean, deviation = (float(f"{each:.4g}") for each in (numbers.mean(), numbers.std()))
        return mean, deviation, float(np.median(count_decimals(numbers)))

    def _binned(self, name: str, cells: Hashes) -> Array:
        """Return the quartile of each of many numbers, or else which common value a cell has."""
        column, counts = self.frame[name], pd.Series(cells).value_counts()
        if types.is_numeric_dtype(column) and len(counts) >= MIN_MANY_VALUES:
            return np.asarray(np.ceil(column.rank(pct=True).fillna(0) * _VALUE_BINS))
        common = counts.index[counts >= _MIN_REPEATS][: _VALUE_BINS - 1]
        return np.asarray(common.get_indexer(pd.Index(cells)))

    def _rank_hashes(self) -> Hashes:
        """Hash the ranks of the finest numbers by a sum, in which their names play no part."""
        hashes = np.zeros(len(self), dtype=np.uint64)
        for name in sorted(self._numbers, key=lambda n: -self.value_counts[n].entropy)[
            :_RANKED_COLUMNS
        ]:
            hashes += hash_cells(self.frame[name].rank())
        return hashes

    @cached_property
    def _chosen_views(self) -> list[View]:
        value_counts, texts = self.value_counts, self._roles.texts
        varied = [
            n for n in self.identity.columns if value_counts[n].distinct > 1 and n not in texts
        ]
        names = sorted(varied, key=lambda name: -value_counts[name].entropy)[:_VIEWED_COLUMNS]
        is_number = {name: types.is_numeric_dtype(self.frame[name]) for name in names}
        subsets = [
            *self._identifying_groups(names)[:_SMALL_VIEWS],
            [name for name in names if is_number[name]],
            [name for name in names if not is_number[name]],
            [name for name in names if value_counts[name].common],
            *(
                [name for i, name in enumerate(names) if i % _LEFT_OUT_SHARES != share]
                for share in range(_LEFT_OUT_SHARES)
            ),
        ]
        views = [View(kind="letters", columns=(name,)) for name in texts[:2]]
        views += [View(kind="words", columns=(name,)) for name in texts[:2]]
        views += [View(kind="ranks")] if len(self._numbers) > 1 else []
        views += [View(kind="values", columns=tuple(subset)) for subset in subsets if subset]
        return list(dict.fromkeys(views))

    def _identifying_groups(self, names: Sequence[str]) -> list[list[str]]:
        """Divide columns into groups that should each tell all rows apart."""
        groups: list[list[str]] = [[]]
        for name in names:
            groups[-1].append(name)
            if (
                sum(self.value_counts[n].entropy for n in groups[-1])
                > np.log2(len(self)) + _SPARE_BITS
            ):
                groups.append([])
        return groups[:-1]


def count_decimals(numbers: Floats) -> Array:
    """Return how many decimal places each number has, up to ten."""
    return np.asarray(sum(numbers.round(places) != numbers for places in range(10)))


def split_words(text: object) -> list[str]:
    """Split the start of a text into its words, in lower case and without digits."""
    return _WORD.findall(str(text)[:_MAX_TEXT_CHARACTERS].casefold())


def _longest_words(words: Sequence[str]) -> str:
    """Return the starts of three long words, which cleaning a text seldom removes."""
    longest = sorted(set(words), key=lambda word: (-len(word), word))[:3]
    return " ".join(sorted(word[:4] for word in longest))
