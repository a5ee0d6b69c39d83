"""Decide which unmatched rows may be old ones that an edit has changed beyond recognition."""

from collections import Counter

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.stats import ks_2samp

from testonce.core.types import Array, Bools
from testonce.data.hashing import is_among, measure_repeated_share
from testonce.sealing.column_matching import ColumnMatch
from testonce.sealing.row_matching import UNMATCHED, MatchStrength, RowMatch
from testonce.sealing.row_order import (
    RowGaps,
    are_grouped,
    count_overlap,
    have_same_pattern,
    have_same_runs,
)
from testonce.sealing.sketch import Sketch, count_decimals, split_words
from testonce.sealing.snapshot import Profile, Snapshot
from testonce.splitting.base import TEST

_NEGLIGIBLE_SHARE = 0.01
_MIN_COMPARED_ROWS, _MAX_COMPARED_ROWS = 30, 2000
_ALPHA = 0.001


def find_possibly_edited_rows(
    sketch: Sketch, old: Snapshot, columns: ColumnMatch, row_match: RowMatch
) -> Bools:
    """Mark the unmatched rows that may be old. The missing old rows were removed or edited."""
    unmatched: Bools = row_match.old_index == UNMATCHED
    missing, hidden = row_match.missing, np.zeros(len(sketch), dtype=bool)
    if row_match.by_id or not unmatched.any():
        return hidden
    if row_match.strength is MatchStrength.NONE:
        return unmatched
    if not missing.any() and not row_match.edited:
        return hidden

    reappear = False
    if old.positions is not None and old.label_codes is not None:
        lost = old.label_codes[missing][np.argsort(old.positions[missing])]
        found = sketch.label_codes[unmatched][np.argsort(sketch.positions[unmatched])]
        reappear = have_same_pattern(lost, found) or have_same_pattern(lost[::-1], found[::-1])
        anchors = old.positions[row_match.old_index[~unmatched]], sketch.positions[~unmatched]
        if gaps := RowGaps.between(anchors, old.positions, missing, sketch.positions, unmatched):
            hidden, missing = gaps.replacing, missing & ~gaps.replaced
            # A block that was edited and moved shows in the labels, unless those are grouped.
            if not reappear and not are_grouped(lost, old.label_codes):
                missing &= ~gaps.cut
    few = _NEGLIGIBLE_SHARE * np.sum(unmatched & ~hidden)
    if reappear:
        return hidden if missing.sum() <= few else unmatched
    # An edit spares no partition, so test rows that alone are missing were exchanged.
    if np.sum(missing & ~old.in_partitions(TEST)) <= few:
        return hidden
    # Where views have found edited rows, they may have missed as many.
    if (
        row_match.edited <= few
        and columns.are_kept()
        and _would_be_matched(sketch, columns, row_match)
    ):
        return hidden
    return unmatched


def has_slid(sketch: Sketch, old: Snapshot, row_match: RowMatch) -> bool:
    """Return whether the file goes on as the earlier one ended, or ends as that one began."""
    if old.positions is None or old.label_codes is None:
        return False
    before, now = np.argsort(old.positions), np.argsort(sketch.positions)
    for step in (1, -1):
        earlier, later = before[::step], now[::step]
        partners = row_match.old_index[later]
        kept = count_overlap(old.keys[earlier], old.keys[partners[partners != UNMATCHED]])
        # Labels that come late add rows among the newest, but none among the oldest.
        if not _MIN_COMPARED_ROWS <= kept < len(earlier) or UNMATCHED in partners[: kept // 2]:
            continue
        lost = old.label_codes[earlier[:-kept]]
        added = sketch.label_codes[later[np.flatnonzero(partners != UNMATCHED)[kept - 1] + 1 :]]
        ends = added[: len(lost)], added[-len(lost) :]
        # A block that was edited and moved to the end still has its runs of labels.
        is_moved = any(
            have_same_pattern(lost, end) or have_same_runs(lost, end) for end in ends if len(end)
        )
        return not is_moved
    return False


def are_other_rows(
    sketch: Sketch, profile: Profile, columns: ColumnMatch, row_match: RowMatch
) -> bool:
    """Return whether no row is matched although the columns are as they were."""
    if (
        row_match.strength > MatchStrength.NONE
        or columns.have_same_labels()
        or not columns.are_kept()
    ):
        return False
    # Texts and values that repeat are seen to be kept. Other numbers may have moved a little,
    # and ids may have been drawn again, so it takes both to be as they were.
    kept = {column.name for column in profile.columns if column.common}
    if profile.id_form in sketch.id_forms and not row_match.shared_ids[0].size:
        kept |= columns.find_same_scale()
    return any(
        view.kind == "words" or (view.kind != "ranks" and kept.issuperset(view.columns))
        for view in row_match.sensitive_views()
    )


def _would_be_matched(sketch: Sketch, columns: ColumnMatch, row_match: RowMatch) -> bool:
    """Return whether, in every column of some view, the unmatched rows are like the matched."""
    matched = row_match.old_index != UNMATCHED
    if matched.sum() < _MIN_COMPARED_ROWS:
        return False
    views = [view.columns for view in row_match.sensitive_views() if view.columns]
    alike = {
        name
        for name in {name for view in views for name in view}
        if _are_alike(sketch, columns.counterparts[name], matched)
    }
    return any(alike.issuperset(view) for view in views)


def _are_alike(sketch: Sketch, name: str, matched: Bools) -> bool:
    """Compare the values: how many are known, and their sizes and precision or their words."""
    cells = sketch.identity.cells[name]
    if not _are_known(cells[matched], cells[~matched]):
        return False
    old, new = (
        sketch.frame[name][rows].dropna()[:_MAX_COMPARED_ROWS] for rows in (matched, ~matched)
    )
    if old.empty or new.empty:
        return old.empty and new.empty
    if types.is_numeric_dtype(old):
        numbers = old.to_numpy(dtype=float), new.to_numpy(dtype=float)
        places = count_decimals(numbers[0]), count_decimals(numbers[1])
        return (
            _are_known(*places)
            and _have_same_distribution(*places)
            and _have_same_distribution(*numbers)
        )
    lengths = (np.array([len(str(cell)) for cell in each]) for each in (old, new))
    return _have_same_distribution(*lengths) and not _has_a_new_word(old, new)


def _are_known(old: Array, new: Array) -> bool:
    """Return whether as many new values are among the old as the repeats of those predict."""
    expected = measure_repeated_share(old)
    noise = _NEGLIGIBLE_SHARE + 4 * np.sqrt(
        expected * (1 - expected) * (1 / len(old) + 1 / len(new))
    )
    return bool(is_among(new, old).mean() >= expected - noise)


def _have_same_distribution(old: Array, new: Array) -> bool:
    return min(len(old), len(new)) > 1 and ks_2samp(old, new, method="asymp").pvalue > _ALPHA


def _has_a_new_word(old: pd.Series, new: pd.Series) -> bool:
    """Return whether a word that no old text has is in more new texts than chance explains."""
    known = {word for text in old for word in split_words(text)}
    counts = Counter(word for text in new for word in set(split_words(text)) - known)
    share = len(new) / (len(old) + len(new))
    return share ** max(counts.values(), default=0) < _ALPHA**2
