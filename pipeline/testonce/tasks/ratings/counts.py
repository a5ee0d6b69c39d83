"""Read a table of vote counts, with a column for each rating and no word of who voted."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core import limits
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Bools, Floats
from testonce.data.column_types import read_as_text
from testonce.data.table import Table
from testonce.tasks.ratings.io import ParsedRatings, RatingColumns, read_ratings

_MIN_ROWS = 8
_MIN_ZEROS = 0.1
_MIN_CLEAN_ROWS = 0.8
_MAX_VARIANCE_RATIO = 0.5
"""Raters who are independent give a row's total the summed variance of their columns. Counts, whose
columns compete for the same votes, give it far less."""
_MIN_STANDARD_ERRORS = 3
"""A smaller shortfall, as where rows have unequal numbers of votes, has to be this clear."""
_COUNT_NAME = re.compile(r"(^|[\W_])(votes?|counts?|num)([\W_]|$)|^n_", re.IGNORECASE)
_TRAILING_NUMBER = re.compile(r"(.*?)(-?\d+)")
_VOTE = "(vote {})"


def holds_counts(table: Table, columns: RatingColumns, stated: bool | None) -> bool:
    """Return whether the rating columns count votes. Raise if they may, and nothing says so."""
    if stated and columns.rater is not None:
        raise InputError("Vote counts have no raters. Remove data.rater or ratings.counts.")
    if stated is not None or columns.rater is not None:
        return bool(stated)
    counts, is_blank = _parse_counts(table, columns.ratings)
    valid = ~np.isnan(counts).any(axis=1)  # a stray cell is named when the counts are read
    counts, is_blank = counts[valid], is_blank[valid]
    if valid.mean() < _MIN_CLEAN_ROWS or len(np.unique(counts[~is_blank])) < 2:
        return False
    totals, is_long = counts.sum(axis=1), len(counts) >= _MIN_ROWS
    has_zeros = (counts == 0).mean() >= _MIN_ZEROS
    others = table.frame[valid].drop(columns=columns.ratings).apply(pd.to_numeric, errors="coerce")
    is_totalled = bool(others.eq(totals, axis=0).all().any())
    # Rankings, too, have one total, but the same numbers in every row.
    are_ranks = len(np.unique(np.sort(counts), axis=0)) == 1 and counts[0].max() < totals[0]
    if is_long and totals.min() >= 2 and np.ptp(totals) == 0 and not are_ranks:
        return True
    # Raters who skip items would seem to compete too, so only whole rows count.
    is_used = ~is_blank.all(axis=0)
    is_whole = ~is_blank[:, is_used].any(axis=1)
    is_dense = is_whole.mean() >= _MIN_CLEAN_ROWS
    compete = is_dense and _columns_compete(counts[is_whole], has_empty=not is_used.all())
    is_named = all(map(_COUNT_NAME.search, columns.ratings))
    # A pivot table leaves a cell empty where there is no vote.
    is_pivoted = not is_dense and counts[~is_blank].min() == 1
    is_suspect = is_dense and (compete or is_totalled)
    is_suspect |= is_pivoted and _agree_less_than_chance(np.where(is_blank, np.nan, counts))
    if is_named or (is_long and has_zeros and is_suspect):
        if is_totalled and (compete or is_named):
            return True
        raise InputError(
            f"{quote_names(columns.ratings)} may count the votes for each rating. If so, set "
            "ratings.counts=true. If each column is one rater, set ratings.counts=false."
        )
    return False


def _columns_compete(counts: Floats, *, has_empty: bool) -> bool:
    """Return whether the rows' totals vary less than those of independent raters would."""
    variances = counts.var(axis=0)
    shortfall = variances.sum() - counts.sum(axis=1).var()
    if has_empty:  # the lost votes make the totals vary, so any shortfall is reason to ask
        return bool(shortfall > 0)
    error = np.sqrt(2 * max(variances.sum() ** 2 - (variances**2).sum(), 0) / len(counts))
    least = min((1 - _MAX_VARIANCE_RATIO) * variances.sum(), _MIN_STANDARD_ERRORS * error)
    return bool(shortfall > least + 1e-9)


def _agree_less_than_chance(cells: Floats) -> bool:
    """Return whether two filled cells of a row are clearly less often equal than any two are."""
    filled = (~np.isnan(cells)).sum(axis=1)
    cells, filled = cells[filled > 1], filled[filled > 1]
    if len(cells) < _MIN_ROWS:
        return False
    equal = sum((cells == column[:, None]).sum(axis=1) for column in cells.T) - filled
    shares = np.unique(cells[~np.isnan(cells)], return_counts=True)[1] / filled.sum()
    chance = (shares**2).sum()
    error = np.sqrt(chance * (1 - chance) / len(cells))
    return bool((equal / (filled * (filled - 1))).mean() < chance - _MIN_STANDARD_ERRORS * error)


def read_counts(table: Table, columns: RatingColumns, config: Config) -> ParsedRatings:
    """Turn each vote into a rating of its row, by a rater who gave no other."""
    names = columns.ratings
    counts, _ = _parse_counts(table, names)
    if (broken := np.argwhere(np.isnan(counts))).size:
        row, name = broken[0][0], names[broken[0][1]]
        raise InputError(
            f"{table.where(row)}: {name!r} is {read_as_text(table, name).iloc[row]!r}, which is no "
            "count of votes. Give a whole number from 0 up."
        )
    width = max(int(counts.sum(axis=1).max()), 2)
    limits.VOTES.require(width * len(counts), table.source)
    levels = _name_levels(names, config.ratings.levels)
    slots = np.arange(width)
    chosen = (counts.cumsum(axis=1)[:, :, None] <= slots).sum(axis=1)
    votes = pd.DataFrame(np.array([*levels, None], dtype=object)[chosen]).rename(
        columns=_VOTE.format
    )
    data = config.data
    is_ordered = data.scale in ("ordinal", "interval") and levels == names
    parsed = read_ratings(
        replace(table, frame=pd.concat([table.frame, votes], axis=1)),
        replace(columns, ratings=list(votes.columns)),
        data.model_copy(update={"merge_labels": False, "missing": [], "unlabelled": []}),
        config.ratings.levels or (names if is_ordered else []),
    )
    rated = ~np.isnan(parsed.ratings.values)
    ratings = replace(
        parsed.ratings,
        names=replace(parsed.ratings.names, raters=("",) * int(rated.sum()), anonymous=True),
        raters=np.maximum(rated.cumsum() - 1, 0).reshape(rated.shape),
    )
    warnings = list(parsed.warnings)
    if config.ratings.counts is None:
        warnings.append(
            f"{quote_names(names)} are read as counts of votes, since the rows' totals say so. If "
            "each is one rater, set ratings.counts=false."
        )
    return replace(parsed, ratings=ratings, warnings=warnings)


def _parse_counts(table: Table, names: list[str]) -> tuple[Floats, Bools]:
    """Return the counts, with 0 if empty and NaN if no count, and which cells are empty."""
    cells = pd.DataFrame({name: read_as_text(table, name) for name in names})
    counts = cells.fillna("0").apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)
    is_count = np.isfinite(counts) & (counts >= 0) & (np.floor(counts) == counts)
    return np.where(is_count, counts, np.nan), cells.isna().to_numpy()


def _name_levels(names: list[str], stated: Sequence[str]) -> list[str]:
    """Return the rating that each column counts: a stated level, its number, or its name."""
    if stated and len(stated) != len(names):
        raise InputError("ratings.levels needs one rating for each column of counts, in order.")
    if stated:
        return names if {*names} == {*stated} else list(stated)
    parts = [found for name in names if (found := _TRAILING_NUMBER.fullmatch(name))]
    is_numbered = len(parts) == len(names) and len({found[1] for found in parts}) == 1
    if not is_numbered:
        return names
    # In "stars-1" the dash is no sign, and in "stars_-1" it is one.
    return [found[2].lstrip("-") if found[1][-1:].isalpha() else found[2] for found in parts]
