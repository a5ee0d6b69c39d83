"""Choose a challenger's rows: test rows that no look has used, and recent ones to learn from."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from testonce.config.data import SplitSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Array, Bools
from testonce.data.hashing import mix
from testonce.data.rows import Rows
from testonce.operations.retrain.waiting import MIN_TEST_ROWS, TooFewRowsError, measure_arrivals
from testonce.sealing.ledger import RowHistory
from testonce.splitting.base import (
    BY_TIME,
    GAP,
    PARTITIONS,
    TEST,
    TOO_OLD,
    TRAIN,
    VALIDATION,
    Split,
    choose_method,
    refuse_unused_keys,
)
from testonce.splitting.codes import compute_row_keys
from testonce.splitting.describe import describe_set_aside
from testonce.splitting.draw import draw_split
from testonce.splitting.stratify import assign_parts
from testonce.splitting.temporal import Timeline
from testonce.tasks.backtested import Backtested

_MIN_SPAN_IN_GAPS = 4  # two gaps, and as much again for the three partitions


def draw_fresh_split(
    rows: Rows,
    strata: Array | None,
    seen: Bools,
    config: Config,
    needed: int,
    since: str | None = None,
) -> Split:
    """Split `rows` so that no test row is among the `seen`.

    Raises TooFewRowsError if that gives fewer than `needed` test rows, or once `retrain.max_wait`
    is over, fewer than the least. `since` is the time of the last look.
    """
    settings, share = config.split, config.retrain.share
    method = choose_method(rows, settings, has_classes=strata is not None)
    fresh = ~seen
    if rows.times is not None:
        timeline = Timeline.of(rows, settings)
        fresh &= ~timeline.immature(settings.as_of)
        if method in BY_TIME and seen.any():
            fresh &= timeline.times > timeline.times[seen].max()
    arrivals, available = measure_arrivals(rows, fresh, config, since), int(fresh.sum())
    least = min(needed, MIN_TEST_ROWS)
    needed = least if arrivals.days_left <= 0 else needed

    def require(count: int, per_fresh_row: float, condition: str = "") -> None:
        if count < needed:
            matured = "" if settings.label_delay is None else " with matured labels"
            missing = (math.ceil(each / per_fresh_row) - available for each in (needed, least))
            raise TooFewRowsError(
                f"{available:,} fresh rows{matured} would give {count:,} test rows{condition}, "
                f"and {needed:,} are needed.",
                arrivals.forecast(*(max(each, 1) for each in missing)),
            )

    require(round(share * available), share)
    split = (_split_by_time if method in BY_TIME else _split_at_random)(
        rows, strata, fresh, settings, share
    )
    count = int(np.sum(split.partition == TEST))
    require(count, max(count, 1) / available, " that share no group or copy with earlier rows")
    return split


@contextmanager
def waiting_while_young(rows: Rows, config: Config) -> Iterator[None]:
    """Turn a failed split into TooFewRowsError, while the table is short beside its label delay."""
    try:
        yield
    except InputError as error:
        if rows.times is None or config.split.label_delay is None:
            raise
        timeline = Timeline.of(rows, config.split)
        mature = timeline.times[~timeline.immature(config.split.as_of)]
        span, needed = np.ptp(mature) if mature.size else 0, _MIN_SPAN_IN_GAPS * timeline.gap
        if span >= needed:
            raise
        pace = len(rows) / (np.ptp(timeline.times) or timeline.gap)
        missing = max(math.ceil(pace * (needed - span)), 1)
        arrivals = measure_arrivals(rows, np.ones(len(rows), dtype=bool), config, None)
        raise TooFewRowsError(
            f"The {len(mature):,} rows with matured labels span too short a time for train, "
            f"validation and test with gaps of {timeline.format_gap()}.",
            arrivals.forecast(missing, missing),
        ) from error


def draw_fresh_backtest(
    task: type[Backtested[Any]], rows: Rows, seen: Bools, config: Config, since: str | None
) -> Split:
    """Do as `draw_fresh_split` for a task that cuts its own test set."""
    if isinstance(drawn := task.draw_fresh_split(rows, config, seen), Split):
        return drawn
    wait = measure_arrivals(rows, ~seen, config, since).forecast(drawn.rows, drawn.rows)
    raise TooFewRowsError(drawn.reason, wait)


def check_split_settings(rows: Rows, strata: Array | None, config: Config) -> None:
    """Raise InputError if a key of the split, or `retrain.window`, does not suit such rows."""
    method = choose_method(rows, config.split, has_classes=strata is not None)
    refuse_unused_keys(rows, config.split, method)
    if (window := config.retrain.window) is None:
        return
    if method not in BY_TIME:
        raise InputError(
            "retrain.window needs a split by time. Set data.time, or split=time if the file is in "
            "the order of time."
        )
    if isinstance(window, str) and not Timeline.of(rows, config.split).dated:
        raise InputError(
            f"retrain.window is {window!r}, but the times are not dates. Give a plain number, in "
            "the units of data.time, or in rows if the row order is the time."
        )


def limit_to_window(rows: Rows, strata: Array | None, split: Split, config: Config) -> Split:
    """Set aside the development rows that are older than `retrain.window`, and divide the rest."""
    settings, window = config.split, config.retrain.window
    if window is None:
        return split
    timeline = Timeline.of(rows, settings)
    times, length = timeline.times, Timeline.of(rows, SplitSettings(gap=window)).gap
    newest = times[np.isin(split.partition, (TRAIN, VALIDATION))].max()
    if not (is_old := times <= newest - length).any():
        return split
    recent = ~is_old & (times <= newest)
    cut = timeline.find_cut(recent, recent.sum() * settings.validation / (1 - settings.test))
    if cut is None:
        raise InputError(
            f"retrain.window={window} is too short for train and validation rows, with any gap "
            "between them. Lengthen it."
        )
    starts = {"validation_from": cut, "test_from": times[times > newest + timeline.gap].min()}
    changes = {key: _to_setting(timeline, time) for key, time in starts.items()}
    drawn = draw_split(rows, settings.model_copy(update=changes), strata)
    partition = np.where(is_old, TOO_OLD, drawn.partition)
    partition[(partition == TEST) & (split.partition != TEST)] = GAP
    pairs = drawn.near_pairs
    return replace(
        drawn,
        partition=partition,
        near_pairs=None if pairs is None else pairs[~is_old[pairs].any(axis=1)],
        notes=[*describe_set_aside(partition[is_old]), *drawn.notes],
    )


def explain_unknown_rows(history: RowHistory) -> str:
    """Say why rows that match no earlier one are not fresh, and what can be done."""
    assert history.uncertain_look is not None
    run_id, is_certain = history.uncertain_look
    other = "" if is_certain else " If they are other rows, give the table a new data.name."
    return (
        f"{history.unknown.sum():,} rows may be edited rows of run {run_id}, so they are not "
        "fresh. Rows that you append from now on will be, if the table is no smaller than it was "
        "then. Where rows also leave it and its order changes, set data.id, or data.time to a "
        f"column of dates.{other}"
    )


def _split_by_time(
    rows: Rows, strata: Array | None, fresh: Bools, settings: SplitSettings, share: float
) -> Split:
    """Take the latest share of the fresh rows for testing."""
    timeline = Timeline.of(rows, settings)
    cut = np.sort(timeline.times[fresh])[-round(share * fresh.sum())].item()
    start = _to_setting(timeline, cut)
    return draw_split(rows, settings.model_copy(update={"test_from": start}), strata)


def _to_setting(timeline: Timeline, time: float) -> float | str:
    return timeline.format_time(time) if timeline.dated else time


def _split_at_random(
    rows: Rows, strata: Array | None, fresh: Bools, settings: SplitSettings, share: float
) -> Split:
    """Draw test rows in whole components, so that no group or copy is on both sides."""
    drawn = draw_split(rows, settings.model_copy(update={"test": 0.0}), strata)
    placed = np.isin(drawn.partition, PARTITIONS)
    unknown = np.flatnonzero(placed & ~np.isin(drawn.components, drawn.components[~fresh]))
    partition = drawn.partition.copy()
    if len(unknown):
        one_stratum, shares = np.zeros(len(unknown), dtype=np.intp), np.array([1 - share, share])
        # Hashed again: the same lots would take the test rows out of validation first.
        keys = mix(compute_row_keys(rows)[unknown])
        sides = assign_parts(drawn.components[unknown], keys, one_stratum, shares, settings.seed)
        partition[unknown[sides == 1]] = TEST
    description = f"{drawn.description}, with test rows drawn from the fresh ones"
    return replace(drawn, partition=partition, description=description)
