"""Decide how many fresh rows a comparison needs, and forecast when they will be there."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import numpy as np

from testonce.config.data import SplitSettings
from testonce.config.schema import Config
from testonce.core.record import Record
from testonce.core.types import Bools
from testonce.data.rows import Rows
from testonce.metrics.aliases import canonical_name
from testonce.splitting.base import TEST
from testonce.splitting.temporal import Timeline

MIN_TEST_ROWS = 100
_DEFAULT_MARGIN, _RELATIVE_MARGIN = 0.05, 0.1
_CORRELATION = 0.8
"""Assumed between two models' scores over samples of rows, as they fail on much the same ones."""
_Z_ALPHA, _Z_POWER = 1.96, 0.84
_DAY = 86_400_000_000  # on a dated timeline
_RECENT_DAYS, _MAX_DAYS = 90, 36_500


@dataclass(frozen=True)
class Wait:
    """The further rows that a retraining waits for, and the day on which they are expected."""

    rows: int
    until: date | None

    def __str__(self) -> str:
        text = f"That takes about {self.rows:,} more row{'s' * (self.rows != 1)}"
        if self.until is None:
            return f"{text}. Too few have come so far to tell when."
        return f"{text}, which at the recent rate will be there around {self.until}."


class TooFewRowsError(Exception):
    """Too few rows are fresh. The message says how many there are, and how many are needed."""

    def __init__(self, message: str, wait: Wait) -> None:
        super().__init__(message)
        self.wait = wait


def choose_margin(config: Config, champion: Record) -> float:
    """Return the non-inferiority margin: `gates.margin`, or a default for the primary metric.

    A loss or an unbounded gain has no fixed scale, so its default is a share of the champion's.
    """
    if config.gates.margin is not None:
        return config.gates.margin
    name = _get_primary_name(config, champion)
    measured = champion.evidence[TEST].metrics.get(name)
    if measured is None or not measured.value:
        return _DEFAULT_MARGIN
    if champion.metrics[name].higher_is_better and champion.metrics[name].bounds[1] is not None:
        return _DEFAULT_MARGIN
    return _RELATIVE_MARGIN * abs(measured.value)


def count_rows_needed(config: Config, champion: Record | None) -> int:
    """Return the test rows that detect the margin with 80% power, given the champion's interval."""
    if champion is None:
        return MIN_TEST_ROWS
    tested = champion.evidence[TEST]
    measured = tested.metrics.get(_get_primary_name(config, champion))
    if measured is None or measured.ci is None:
        return MIN_TEST_ROWS
    error = (measured.ci[1] - measured.ci[0]) / 2 / _Z_ALPHA
    detectable = (_Z_ALPHA + _Z_POWER) * error * math.sqrt(2 * (1 - _CORRELATION))
    return max(
        MIN_TEST_ROWS, math.ceil(tested.n * (detectable / choose_margin(config, champion)) ** 2)
    )


@dataclass(frozen=True)
class Arrivals:
    """The pace at which usable rows have come."""

    today: date
    rate: float | None
    """Rows a day, or None if it is not known."""
    days_left: float = math.inf
    """The days until `retrain.max_wait` is over."""

    def forecast(self, missing: int, missing_at_least: int) -> Wait:
        """Forecast the wait for `missing` rows, or after `max_wait` for `missing_at_least`."""
        if not self.rate:
            return Wait(missing, None)
        rows = math.ceil(min(missing, max(missing_at_least, self.days_left * self.rate, 1)))
        days = math.ceil(rows / self.rate)
        return Wait(rows, self.today + timedelta(days) if days < _MAX_DAYS else None)


def measure_arrivals(rows: Rows, fresh: Bools, config: Config, since: str | None) -> Arrivals:
    """Measure the pace by the rows' dates, or else by the clock `since` the last look."""
    timeline = None if rows.times is None else Timeline.of(rows, config.split)
    if timeline is None or not timeline.dated:
        now = datetime.now(UTC)
        days = 0 if since is None else (now - datetime.fromisoformat(since)) / timedelta(days=1)
        return Arrivals(now.date(), int(fresh.sum()) / days if days >= 1 else None)

    as_of = config.split.as_of
    latest = timeline.times.max() if as_of is None else timeline.parse_time("as_of", as_of)
    today = date.fromisoformat(timeline.format_time(latest)[:10])
    mature = ~timeline.immature(as_of)
    times = timeline.times[mature if mature.any() else ~mature]
    # From one row's time on, so that rows which come in monthly batches are counted whole.
    start = times[times <= max(times.max() - _RECENT_DAYS * _DAY, times.min())].max()
    span = (times.max() - start) / _DAY
    rate = float(np.sum(times > start) / span) if span else None

    limit, used = config.retrain.max_wait, timeline.times[mature & ~fresh]
    if limit is None or config.gates.challenger == "non_inferior" or not used.size:
        return Arrivals(today, rate)
    if fresh.any():  # under a random split, a few used rows may be among the newest
        used = used[used <= max(timeline.times[fresh].min(), used.min())]
    waited = times.max() - used.max()
    return Arrivals(
        today, rate, float(Timeline.of(rows, SplitSettings(gap=limit)).gap - waited) / _DAY
    )


def _get_primary_name(config: Config, champion: Record) -> str:
    name = config.metric or champion.primary or ""
    if name not in config.metrics.custom:
        return name if name in champion.metrics else canonical_name(name)
    return f"custom_{name}" if f"custom_{name}" in champion.metrics else name
