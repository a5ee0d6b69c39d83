"""Compare a table with an earlier one column by column, whatever became of their rows."""

import re
from functools import cached_property

import numpy as np
from pandas.api import types
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from testonce.core.types import Hashes
from testonce.data.hashing import hash_cells, hash_text, is_among
from testonce.data.table import normalise_name
from testonce.sealing.entries import PinEntry
from testonce.sealing.row_order import have_same_pattern
from testonce.sealing.sketch import MAX_LABELS, MIN_MANY_VALUES, Sketch
from testonce.sealing.snapshot import ColumnProfile, Profile

_HALF = 0.5
_MIN_DISTINCTIVE_VALUES = 8
_MAX_RENAMED_COLUMNS = 300
_NO_FILE = "the DataFrame"
_SMALL_NUMBERS = hash_cells(np.append(np.arange(-1.0, 1001), np.nan))
"""Counts and codes, which unrelated tables have in common."""
_USUAL_TARGETS = {"y", "label", "labels", "target", "class", "category", "outcome", "result"}
_USUAL_CLASSES = [
    *map(hash_text, ["yes", "no", "y", "n", "true", "false", "t", "f", "a", "b", "c"]),
    *map(hash_text, ["positive", "negative", "neutral", "pos", "neg"]),
    *(hash_text(str(number)) for number in range(-1, 1001)),
    *_SMALL_NUMBERS.tolist(),
]
_MIN_NUMERIC_COLUMNS = 3


class ColumnMatch:
    """An earlier version's columns, with their counterparts in the table."""

    def __init__(self, sketch: Sketch, entry: PinEntry, profile: Profile) -> None:
        self._sketch, self._entry, self._profile = sketch, entry, profile
        self._varied = [column for column in profile.columns if len(column.sample) > 1]
        self.counterparts = self._match_by_name()
        """The table's name for each earlier column that it seems to have."""
        self.counterparts |= self._match_by_content()

    def map_names(self, names: tuple[str, ...]) -> tuple[str, ...] | None:
        """Return the table's names for these earlier columns, or None if it lacks one."""
        found = tuple(self.counterparts[name] for name in names if name in self.counterparts)
        return found if len(found) == len(names) else None

    def describe_resemblance(self) -> str | None:
        """Describe what suggests that the table was made from the earlier one, or return None."""
        sketch, entry, profile = self._sketch, self._entry, self._profile
        if entry.source == sketch.source != _NO_FILE:
            return "it has the same path"
        if self._has_same_label_pattern:
            return "its labels come in the same order"
        if self._has_same_target():
            return "it has the same target"
        if self._has_other_texts(_HALF):  # the columns' names then say nothing
            return "it has as many rows of each label" if self._has_same_label_counts() else None
        evidence = {
            "it has many of the same columns": self._shares_columns,
            "its target has many of the same values": lambda: (
                len(profile.labels) >= MIN_MANY_VALUES
                and not np.isin(_as_hashes(profile.labels), _SMALL_NUMBERS).all()
                and _containment(profile.labels, sketch.labels.lowest) >= _HALF
            ),
            "it has about as many rows of each label": self._has_similar_size,
            "it has as many columns, and much the same labels": self._has_similar_shape,
            "its numbers are tied and correlated alike": self._has_similar_ranks,
        }
        return next((words for words, holds in evidence.items() if holds()), None)

    def have_same_rows(self) -> bool:
        """Return whether half of the columns hold just what they held, each beside its label."""
        digests = {column.digest for column in self._sketch.columns.values()}
        kept = [c for c in self._profile.columns if c.digest in digests and len(c.sample) > 1]
        min_kept = min(len(self._profile.columns), len(self._sketch.columns)) / 2
        is_distinctive = any(len(column.sample) >= _MIN_DISTINCTIVE_VALUES for column in kept)
        return len(kept) >= min_kept and is_distinctive and len(self._profile.labels) > 1

    def had_target_as_feature(self) -> bool:
        """Return whether the table's target was an ordinary column of the earlier version."""
        return any(column.name == self._sketch.identity.target for column in self._profile.columns)

    def have_same_labels(self) -> bool:
        """Return whether the labels come in the same order, or are just as many of each class."""
        return self._has_same_label_pattern or self._has_same_label_counts()

    def find_same_scale(self) -> set[str]:
        """Return the texts, and the numbers whose level, spread and precision are as they were."""
        found = {column.name for column in self._profile.columns if column.length}
        noise = 4 * np.sqrt(1 / len(self._sketch) + 1 / self._entry.rows)
        for column in self._profile.columns:
            now = self._sketch.columns.get(column.name)
            if column.scale and now and now.scale:
                mean, deviation, places = np.abs(np.subtract(now.scale, column.scale))
                if max(mean, deviation) <= noise * column.scale[1] and places < 1:
                    found.add(column.name)
        return found

    def are_kept(self) -> bool:
        """Return whether every column is there under its name, with the values it often had."""
        for column in self._profile.columns:
            if self.counterparts.get(column.name) != column.name:
                return False
            if column.length is not None:
                now = self._sketch.columns.get(column.name)
                if now is None or abs((now.length or 0) - column.length) > 0.2 * column.length:
                    return False
            # A value that was this common cannot be absent by chance.
            due = [value for value, share in column.common.items() if share * len(self._sketch) > 6]
            if not is_among(
                np.array(due, np.uint64), self._sketch.identity.cells[column.name]
            ).all():
                return False
        return True

    @cached_property
    def _has_same_label_pattern(self) -> bool:
        old, growth = (
            np.array(self._profile.first_labels, int),
            len(self._sketch) / self._entry.rows,
        )
        return have_same_pattern(old, self._sketch.labels_in_order, growth)

    def _has_same_label_counts(self) -> bool:
        sketch, shares = self._sketch, self._profile.label_shares
        is_informative = 1 < sketch.labels.distinct < MAX_LABELS and shares == sketch.label_shares
        return len(sketch) == self._entry.rows and is_informative

    def _has_same_target(self) -> bool:
        """Return whether its name or classes are the same, beyond what many targets share."""
        sketch, profile, name = self._sketch, self._profile, normalise_name(self._entry.target)
        has_same_name = name == normalise_name(sketch.identity.target)
        if has_same_name and name not in _USUAL_TARGETS:
            return True
        classes = set(sketch.labels.lowest[:MAX_LABELS].tolist())
        shared = classes.intersection(profile.labels)
        if len(shared) < max(2, _HALF * max(len(classes), len(profile.labels))):
            return False
        if shared.difference(_USUAL_CLASSES):
            return True
        # A target such as y, of 0 and 1, counts in a table that may have lost a few rows.
        pairs = zip(sketch.label_shares, profile.label_shares, strict=False)
        is_as_balanced = all(abs(new - old) <= 0.03 for new, old in pairs)
        return has_same_name and is_as_balanced and 0.8 <= len(sketch) / self._entry.rows <= 1

    def _match_by_name(self) -> dict[str, str]:
        cells = self._sketch.identity.cells
        by_name = {normalise_name(name): name for name in cells} | {name: name for name in cells}
        return {
            column.name: name
            for column in self._profile.columns
            if (name := by_name.get(column.name) or by_name.get(normalise_name(column.name)))
        }

    def _match_by_content(self) -> dict[str, str]:
        """Find renamed columns by their digests, and the rest by their values."""
        taken = set(self.counterparts.values())
        lost = [c for c in self._profile.columns if c.name not in self.counterparts]
        if not lost:
            return {}
        free = [column for name, column in self._sketch.columns.items() if name not in taken]
        found = {}
        for column in sorted(lost, key=lambda column: column.position):
            if matches := [each for each in free if each.digest == column.digest]:
                match = min(matches, key=lambda each: each.position)
                found[column.name] = match.name
                free.remove(match)
        lost = [column for column in lost if column.name not in found]
        if not lost or not free or len(lost) * len(free) > _MAX_RENAMED_COLUMNS**2:
            return found
        scores = np.array([[self._similarity(old, new) for new in free] for old in lost])
        pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        return found | {lost[i].name: free[j].name for i, j in pairs if scores[i, j] > 0}

    def _similarity(self, old: ColumnProfile, new: ColumnProfile) -> float:
        if old.words and new.words and (shared := self._shared_words(old, new)) >= _HALF:
            return shared
        shared = self._shared_values(old, new)
        if shared < _HALF:  # any two texts are worth a try at pairing their rows
            return 0.1 if old.length and new.length else 0.0
        # Among columns of the same values, shares and then places tell which is which.
        apart = abs((old.top_share or 0) - (new.top_share or 0)) if old.top_share else 0
        moved = min(abs(old.position - new.position), 100) if old.top_share else 0
        return float(shared - apart * 0.4 - moved**2 * 1e-5)

    def _shared_values(self, old: ColumnProfile, new: ColumnProfile) -> float:
        """Return the share of values in common. Either table may be a small sample of the other."""
        return max(
            _containment(old.sample, self._sketch.value_counts[new.name].lowest),
            _containment(new.sample, _as_hashes(old.sample)) if len(new.sample) > 2 else 0.0,
        )

    def _has_other_texts(self, min_share: float = 0) -> bool:
        """Return whether both hold texts, in other words, in that share of the earlier columns."""
        old = [column for column in self._profile.columns if len(column.words) >= MIN_MANY_VALUES]
        new = [
            column
            for column in self._sketch.columns.values()
            if len(column.words) >= MIN_MANY_VALUES
        ]
        if not old or not new or len(old) < min_share * len(self._varied):
            return False
        return not any(self._shared_words(a, b) >= _HALF for a in old for b in new)

    def _shared_words(self, old: ColumnProfile, new: ColumnProfile) -> float:
        return float(
            np.isin(_as_hashes(old.words), _as_hashes(self._sketch.words[new.name])).mean()
        )

    def _shares_columns(self) -> bool:
        sketch, varied = self._sketch, self._varied
        width = sum(sketch.value_counts[name].distinct > 1 for name in sketch.columns)
        if not varied or not width:
            return normalise_name(self._entry.target) == normalise_name(sketch.identity.target)
        stems = " ".join(_stem(name) for name in sketch.value_counts)
        # A name also counts as part of another, such as log_price.
        renamed = [column for column in varied if f" {_stem(column.name)} " not in f" {stems} "]
        found = [self.counterparts[old.name] for old in renamed if self._has_same_values(old)]
        numbers = sum(types.is_numeric_dtype(sketch.frame[name]) for name in found)
        # Any two columns of rounded numbers in one range have values in common.
        shared = (
            len(varied) - len(renamed) + len(found) - numbers * (numbers < _MIN_NUMERIC_COLUMNS)
        )
        return shared >= _HALF * min(len(varied), width)

    def _has_same_values(self, old: ColumnProfile) -> bool:
        new = self._sketch.columns.get(self.counterparts.get(old.name, ""))
        if (
            new is None
            or len(old.sample) <= 2
            or np.isin(_as_hashes(old.sample), _SMALL_NUMBERS).all()
        ):
            return False
        has_same_words = bool(old.words and new.words) and self._shared_words(old, new) >= _HALF
        return has_same_words or self._shared_values(old, new) >= _HALF

    def _has_similar_size(self) -> bool:
        sketch, profile = self._sketch, self._profile
        if abs(len(sketch) - self._entry.rows) > 0.02 * self._entry.rows:
            return False
        if not profile.label_shares:
            return _target_kind(sketch.labels.distinct) == _target_kind(len(profile.labels))
        if len(sketch) % 100 == self._entry.rows % 100 == 0:  # many tables have a round size
            return self._has_same_label_counts()
        pairs = zip(sketch.label_shares, profile.label_shares, strict=False)
        return all(abs(new - old) <= min(0.02, 0.1 * old + 1 / len(sketch)) for new, old in pairs)

    def _has_similar_shape(self) -> bool:
        sketch, profile = self._sketch, self._profile
        width = len(profile.columns)
        if width < 3 or sketch.widths[0] not in (profile.widths or [width]):
            return False
        if _target_kind(sketch.labels.distinct) != _target_kind(len(profile.labels)):
            return False
        if self._has_other_texts():
            return False
        if profile.format == 1:
            return True
        if abs(sketch.label_shares[0] - profile.label_shares[0]) > 0.25:
            return False
        if sketch.widths[0] != width:
            return True
        # An edit can make a column's values more alike, but not less.
        old, new = (
            np.sort([column.top_share or 0 for column in columns])
            for columns in (profile.columns, sketch.columns.values())
        )
        if np.mean(np.maximum(old - new, 0)) > 0.05:
            return False
        # Narrow tables often have one width, so their columns must tell as much about the labels.
        gains = np.subtract(sketch.associations, profile.associations)
        is_coarser = np.max(new - old) > 0.05
        noise = 0.03 + 2 / np.sqrt(min(len(sketch), self._entry.rows))
        return bool(np.all((gains if is_coarser else np.abs(gains)) <= noise))

    def _has_similar_ranks(self) -> bool:
        old, new = np.array(self._profile.ranks), self._sketch.ranks
        if not len(old) or not len(new) or old.max() < 0.2:
            return False
        noise = 1.5 / np.sqrt(min(len(self._sketch), self._entry.rows))
        close = cdist(old, new, "chebyshev") <= 0.08 + noise
        matched = close[linear_sum_assignment(close, maximize=True)].sum()
        return bool(matched >= 0.7 * max(len(old), len(new)))


def _as_hashes(values: list[int]) -> Hashes:
    return np.array(values, dtype=np.uint64)


def _containment(sample: list[int], lowest: Hashes) -> float:
    """Return the share of a sample that is among another column's lowest hashes.

    Hashes above the highest of those cannot be looked up, unless it has no more values.
    """
    values = (
        sample if len(lowest) < _MIN_DISTINCTIVE_VALUES else [v for v in sample if v <= lowest[-1]]
    )
    if len(values) < min(len(sample), 4):
        return 0.0
    return len(set(values).intersection(lowest.tolist())) / len(values)


def _stem(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", normalise_name(name)))


def _target_kind(labels: int) -> int:
    """Return 1 for no target, 2 for two classes, 3 for several, and 4 for many values."""
    return min(labels, 3) + (labels > 2 * MIN_MANY_VALUES)
