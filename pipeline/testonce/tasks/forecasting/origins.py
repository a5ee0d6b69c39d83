"""Seal the last horizon, and place the origins of the backtest before it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import SplitSettings
from testonce.config.forecast import ForecastSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.types import Bools, Ints
from testonce.data.rows import Rows
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.forecasting.history import find_ends
from testonce.runtime.forecasting.times import TimeGrid
from testonce.splitting.base import TEST, TOO_OLD, TRAIN, VALIDATION, Fold, Split
from testonce.splitting.temporal import Timeline
from testonce.tasks.backtested import Shortage
from testonce.tasks.forecasting.grid import describe_gaps, format_time, infer_grid, infer_season
from testonce.training.validation import ValidationScheme

NO_HISTORY = "no_history"
MIN_ORIGINS, MAX_ORIGINS = 3, 20
_WANTED_WINDOWS = 100
"""The pairs of a series and an origin that calibrate the interval of one step ahead well."""
_MIN_HISTORY = 2
_MIN_SEASONS = 1.5
_MIN_UNITS_TO_RETRAIN = 4
_MAX_CELLS = 200_000_000
_YEARS = (1500, 2200)


@dataclass(frozen=True)
class SeriesSteps:
    """The series and the step of each row."""

    grid: TimeGrid
    shared: bool
    names: pd.Index
    codes: Ints
    steps: Ints

    @classmethod
    def infer(cls, rows: Rows, settings: ForecastSettings) -> Self:
        """Find the grid of these rows, and whether their series share a calendar."""
        assert rows.times is not None and rows.roles.id is not None
        codes, names = pd.factorize(rows.frame[rows.roles.id])
        grid = infer_grid(codes, rows.times)
        found = cls(grid, True, names, codes, grid.locate(rows.times))
        if settings.calendar != "auto":
            return replace(found, shared=settings.calendar == "shared")
        are_years = _YEARS[0] <= rows.times.astype(float).min() <= _YEARS[1]
        counts_from_start = not (grid.is_dated or are_years) and np.ptp(found.starts) == 0
        return replace(found, shared=not (counts_from_start and np.ptp(found.own_ends) > 0))

    @classmethod
    def of(cls, rows: Rows, grid: TimeGrid, *, shared: bool) -> Self:
        """Place rows on a grid that is known."""
        assert rows.times is not None and rows.roles.id is not None
        codes, names = pd.factorize(rows.frame[rows.roles.id])
        return cls(grid, shared, names, codes, grid.locate(rows.times))

    @classmethod
    def of_forecasts(cls, forecasts: Forecasts, grid: TimeGrid, *, shared: bool) -> Self:
        """Place forecasts on a grid, by the time that each is for."""
        codes, names = pd.factorize(forecasts.series)
        return cls(grid, shared, pd.Index(names), codes, grid.locate(forecasts.time))

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions."""
        codes, used = pd.factorize(self.codes[positions])
        return replace(self, names=self.names[used], codes=codes, steps=self.steps[positions])

    @property
    def starts(self) -> Ints:
        """Each series' first step."""
        return -find_ends(self.codes, -self.steps, len(self.names), shared=False)

    @property
    def own_ends(self) -> Ints:
        """Each series' last step."""
        return find_ends(self.codes, self.steps, len(self.names), shared=False)

    @property
    def ages(self) -> Ints:
        """How many steps each row lies before the end: of the calendar, or else of its series."""
        ends = find_ends(self.codes, self.steps, len(self.names), shared=self.shared)
        return np.asarray(ends[self.codes] - self.steps)

    @property
    def spans(self) -> Ints:
        """How many steps each series has from its start to that end."""
        return find_ends(self.codes, self.ages, len(self.names), shared=False) + 1


def require_horizon(settings: ForecastSettings) -> int:
    """Return the horizon, which no default could guess."""
    if settings.horizon is None:
        raise InputError(
            "Say how many steps ahead you need to forecast, as in forecast.horizon=12. The last "
            "horizon becomes the test set."
        )
    return settings.horizon


def draw_split(rows: Rows, config: Config) -> Split:
    """Seal the last horizons, or the given test rows."""
    placed, settings = SeriesSteps.infer(rows, config.forecast), config.forecast
    if rows.given is not None:
        return _build_split(placed, rows.given == TEST, config, is_given=True)
    length = require_horizon(settings) * settings.test_horizons * (config.split.test > 0)
    return _build_split(placed, _find_last_rows(placed, length), config)


def draw_fresh_split(rows: Rows, config: Config, seen: Bools) -> Split | Shortage:
    """Seal the last horizons that follow every row that was seen, or say why they are too few.

    Few series need several horizons, since a comparison on one origin could show nothing.
    """
    placed, horizon = SeriesSteps.infer(rows, config.forecast), require_horizon(config.forecast)
    ages, count, least = placed.ages, len(placed.names), config.forecast.test_horizons
    if not seen.any():
        return _split_within_window(rows, placed, _find_last_rows(placed, least * horizon), config)
    fresh = -find_ends(placed.codes[seen], -ages[seen], count, shared=placed.shared)
    fresh = np.minimum(fresh, placed.spans - _MIN_HISTORY)
    active = np.unique(placed.codes[ages < horizon])
    if len(active) < _MIN_UNITS_TO_RETRAIN:
        least = max(least, _MIN_UNITS_TO_RETRAIN)
    steps = int(fresh[active].max() if placed.shared else np.median(fresh[active]))
    if steps < least * horizon:
        reason = (
            f"The series have {format_count(max(steps, 0), 'fresh step')}, and {least * horizon:,} "
            f"are needed for a test on {format_count(least, 'horizon')}."
        )
        return Shortage(reason, (least * horizon - steps) * len(active))
    length = horizon * max(least, int(config.retrain.share * steps) // horizon)
    is_test = _find_last_rows(placed, length) & (placed.shared | (fresh >= length)[placed.codes])
    return _split_within_window(rows, placed, is_test, config)


def _split_within_window(rows: Rows, placed: SeriesSteps, is_test: Bools, config: Config) -> Split:
    """Split the rows that `retrain.window` reaches, counted back from the test rows."""
    if (window := config.retrain.window) is None or is_test.all():
        return _build_split(placed, is_test, config)
    timeline = Timeline.of(rows, SplitSettings(gap=window))
    times, count = timeline.times.astype(np.int64), len(placed.names)
    ends = find_ends(placed.codes[~is_test], times[~is_test], count, shared=placed.shared)
    recent = np.flatnonzero(times > ends[placed.codes] - timeline.gap)
    split = _build_split(placed.take(recent), is_test[recent], config)
    partition = np.full(len(rows), TOO_OLD, dtype=object)
    partition[recent] = split.partition
    return replace(split, partition=partition, components=np.arange(len(rows)))


def _find_last_rows(placed: SeriesSteps, length: int) -> Bools:
    """Mark the last steps. On a calendar of its own, a series that has no others is only learnt."""
    return (placed.ages < length) & (placed.shared | (placed.spans > length)[placed.codes])


def _build_split(
    placed: SeriesSteps, is_test: Bools, config: Config, *, is_given: bool = False
) -> Split:
    settings, count = config.forecast, len(placed.names)
    if (cells := count * int(placed.spans.max())) > _MAX_CELLS:
        raise InputError(
            f"The series span {cells:,} steps in all, from {_format_step(placed, placed.steps)}. "
            "If that time is wrong, correct it. Otherwise leave out the oldest rows."
        )
    if not (development := np.flatnonzero(~is_test)).size or (
        config.split.test > 0 and not is_test.any()
    ):
        raise _too_short(int(placed.spans.max()), settings)
    partition = np.where(is_test, TEST, TRAIN).astype(object)
    partition[~np.isin(placed.codes, placed.codes[development])] = NO_HISTORY
    earlier = placed.take(development)
    scheme = plan_backtest(earlier, settings)
    for fold in scheme.folds:
        partition[development[fold.held]] = VALIDATION
    description = "as given" if is_given else "by time"
    description += f", with a backtest over {format_count(len(scheme.folds), 'origin')}"
    if placed.shared:
        for name in (VALIDATION, TEST):
            if (steps := placed.steps[partition == name]).size:
                description += f", {name} from {_format_step(placed, steps)}"
    elif is_test.any():
        description += " before the end of each series"
    notes = describe_gaps(placed.grid, placed.names, placed.codes, placed.steps)
    notes += _describe_short_history(earlier, settings)
    return Split(
        kind="time",
        partition=partition,
        components=np.arange(len(partition)),
        near_pairs=None,
        description=description,
        notes=[*notes, *_describe_untested(placed, partition, settings)],
        problem={"grid": placed.grid, "shared": placed.shared},
    )


def _format_step(placed: SeriesSteps, steps: Ints) -> str:
    return format_time(placed.grid.time_of(steps.min(keepdims=True))[0])


def _describe_short_history(development: SeriesSteps, settings: ForecastSettings) -> list[str]:
    """Say so if a typical series has so few seasons that chance decides the scale of MASE."""
    season = settings.season or infer_season(development.grid)
    if season == 1 or not season < np.median(development.spans) < _MIN_SEASONS * season:
        return []
    return [
        "The series have little more than one season, so MASE and RMSSE are scaled by very few "
        "changes, and can differ between validation and test for that alone. MAE and WAPE do not."
    ]


def _describe_untested(
    placed: SeriesSteps, partition: np.ndarray, settings: ForecastSettings
) -> list[str]:
    """Say which series have no test rows, and how the calendar was read."""
    tested, new = (len(np.unique(placed.codes[partition == name])) for name in (TEST, NO_HISTORY))
    notes, untested = [], (len(placed.names) - tested - new) * (tested > 0)
    if not placed.shared and settings.calendar == "auto":
        notes.append(
            "The series start at the same step and end at different ones, so each is taken to "
            "count its own steps. If a step is one moment for all, set forecast.calendar=shared."
        )
    if new:
        notes.append(f"{new:,} series begin within the test period, and are set aside.")
    if untested and placed.shared:
        notes.append(
            f"{untested:,} series end before the test period, and are only learnt from. If the "
            "series are unrelated, forecast.calendar=separate tests the end of each."
        )
    elif untested:
        notes.append(f"{untested:,} series have no test rows, and are only learnt from.")
    return notes


def plan_backtest(placed: SeriesSteps, settings: ForecastSettings) -> ValidationScheme:
    """Return a fold for each origin, the earliest first. The last ends with the rows."""
    horizon, ages, spans = require_horizon(settings), placed.ages, placed.spans
    count, stride = _space_origins(placed, settings)
    folds = []
    for back in range(horizon + (count - 1) * stride, horizon - 1, -stride):
        is_held = (ages < back) & (ages >= back - horizon) & (spans > back)[placed.codes]
        if is_held.any():
            folds.append(Fold(np.flatnonzero(ages >= back), np.flatnonzero(is_held)))
    apart = f", {format_count(stride, 'step')} apart" * (len(folds) > 1)
    description = (
        f"a backtest of {format_count(horizon, 'step')} from {format_count(len(folds), 'origin')}"
        f"{apart}, then refitted on all {len(ages):,} development rows"
    )
    return ValidationScheme(description, folds, refit=True, is_backtest=True)


def _space_origins(placed: SeriesSteps, settings: ForecastSettings) -> tuple[int, int]:
    """Return the number of origins and the steps between them.

    By default the first origin leaves a typical series half of its steps, and two seasons if it
    can. Where whole horizons do not fit in the rest, they overlap.
    """
    horizon, spans = require_horizon(settings), placed.spans
    active = spans[np.unique(placed.codes[placed.ages < horizon])]
    longest, typical = int(active.max()), int(np.median(active))
    if longest < horizon + _MIN_HISTORY:
        raise _too_short(longest + horizon * settings.test_horizons, settings)
    two_seasons = 2 * (settings.season or infer_season(placed.grid))
    kept = max(typical // 2, two_seasons * (typical >= two_seasons + horizon), _MIN_HISTORY)
    count = settings.origins or int(
        np.clip(_WANTED_WINDOWS // len(active), MIN_ORIGINS, MAX_ORIGINS)
    )
    room = max(typical - kept - horizon, min(MIN_ORIGINS - 1, typical - horizon - _MIN_HISTORY), 0)
    if settings.origins is None:
        stride = settings.stride or int(np.clip(room // (count - 1), 1, horizon))
        return min(count, room // stride + 1), stride
    room = longest - horizon - _MIN_HISTORY
    stride = settings.stride or int(np.clip(room // max(count - 1, 1), 1, horizon))
    if (count - 1) * stride > room:
        raise InputError(
            f"forecast.origins={count} needs {(count - 1) * stride + horizon + _MIN_HISTORY:,} "
            f"steps before the test set, and the longest series has {longest:,}. Set it to "
            f"{room // stride + 1} or less."
        )
    return count, stride


def _too_short(length: int, settings: ForecastSettings) -> InputError:
    needed = require_horizon(settings) * (settings.test_horizons + 1) + _MIN_HISTORY
    return InputError(
        f"The series are too short: forecast.horizon={settings.horizon} needs {needed:,} steps for "
        f"the test set, one backtest and a history, and they have at most {length:,}. Shorten the "
        "horizon."
    )
