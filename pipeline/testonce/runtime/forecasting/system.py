"""Define the model and the head of a frozen forecasting system.

The model holds no history. It is given one with each request, and hands its estimator only the
part that was known at the origin.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from testonce.runtime.calibrators import Floats
from testonce.runtime.columns import convert_all, to_text
from testonce.runtime.forecasting.history import (
    NEVER,
    ONLY_SERIES,
    ForecastRequest,
    SeriesHistory,
    SeriesLayout,
    find_ends,
)
from testonce.runtime.forecasting.times import DAY
from testonce.runtime.requests import as_read, require_unambiguous
from testonce.runtime.system import Head


class Response(IntEnum):
    """The columns of a forecaster's response."""

    PREDICTION = 0
    STEP = 1
    SCALE = 2
    SQUARED_SCALE = 3
    RECENT_SCALE = 4
    NON_NEGATIVE = 5


@dataclass(frozen=True)
class Forecaster:
    """A fitted estimator, whose `predict` takes a `ForecastRequest`."""

    estimator: Any
    layout: SeriesLayout

    def respond_to_encoded(self, request: ForecastRequest) -> Floats:
        """Return a `Response` for each row to forecast.

        Where no value of the history is negative, no forecast is.
        """
        count, history = len(request.ahead), request.history
        forecasts = np.asarray(self.estimator.predict(request), dtype=np.float64)
        if forecasts.shape not in ((count,), (count, 1)):
            raise ValueError(f"it returned shape {forecasts.shape} for {count} rows to forecast")
        if not np.isfinite(forecasts).all():
            raise ValueError("some of its forecasts are NaN or infinite")
        non_negative = bool(history.target.min() >= 0)
        forecasts = np.maximum(forecasts, 0 if non_negative else -np.inf).ravel()
        scales = history.scales[request.codes]
        return np.column_stack([forecasts, request.ahead, scales, np.full(count, non_negative)])

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Forecast the typed rows that have no target from those that have one."""
        return self.roll(*self._separate(rows))

    def roll(self, earlier: pd.DataFrame, rows: pd.DataFrame) -> Floats:
        """Forecast `rows` a horizon at a time, each from the typed rows before its origin.

        A row whose series has no value by then gets NaN.
        """
        layout = self.layout
        response = np.full((len(rows), len(Response)), np.nan)
        for window, known in self._list_windows(earlier, rows):
            history = SeriesHistory.of(layout, known, known[layout.target.name].to_numpy())
            window = window[rows[layout.series].iloc[window].isin(history.names)]
            if len(window):
                response[window] = self.respond_to_encoded(history.request(rows.iloc[window]))
        return response

    def predict_table(self, raw: pd.DataFrame, head: Head) -> pd.DataFrame:
        """Forecast from a raw history, and return a row for each series and step ahead.

        Rows that follow a series' last value, and have no target, are those to forecast. Without
        any, it is the horizon after each series' last value.
        """
        layout = replace(self.layout, shared=False)
        known, future = self._separate(self.read(raw))
        if known.empty:
            raise ValueError(f"The model needs a history: rows with a {layout.target.name!r}.")
        history = SeriesHistory.of(layout, known, known[layout.target.name].to_numpy())
        _require_one_value_a_step(history)
        if len(future):
            # An empty target within the history is a gap.
            codes = history.names.get_indexer(pd.Index(future[layout.series]))
            future = future[(codes < 0) | (layout.steps(future) > history.origins[codes])]
        if future.empty:
            future = _list_next_rows(history)
        answers = head(self.respond_to_encoded(history.request(future)))
        keys = future[[name for name in layout.keys if name != ONLY_SERIES]].reset_index(drop=True)
        times = keys[layout.time.column.name]
        if not layout.grid.is_dated:
            keys[times.name] = times.astype(np.int64)
        elif zone := layout.time.column.zone:
            placed = times.dt.tz_localize(
                zone if layout.time.local else "UTC", True, "shift_forward"
            )
            keys[times.name] = placed.dt.tz_convert(zone)
        return pd.concat([keys, answers], axis=1)

    def read(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Type the raw columns. The rows are numbered as they come."""
        layout = self.layout
        needed = [*layout.keys, layout.target.name, *(column.source for column in layout.columns)]
        cells = as_read(raw, needed)
        if layout.series == ONLY_SERIES:
            cells[ONLY_SERIES] = ONLY_SERIES
        spelt = {name.casefold(): name for name in cells.columns}
        for name in needed:
            if name not in cells and name.casefold() not in spelt:
                raise ValueError(f"The model needs the column {name!r}.")
            cells[name] = cells[name if name in cells else spelt[name.casefold()]]
        typed = {
            layout.series: to_text(cells[layout.series]),
            layout.time.column.name: pd.Series(layout.time.read(cells)),
        }
        for column in (layout.target, *layout.columns):
            require_unambiguous(cells[column.source], column)
            typed |= convert_all(cells[column.source], [column])
        rows = pd.DataFrame(typed)
        if (empty := np.flatnonzero(rows[layout.keys].isna().any(axis=1))).size:
            raise ValueError(f"Row {empty[0] + 1} has no series or no time. Fill it in.")
        return rows

    def _separate(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the rows with a target in the order of time, and the others as they come."""
        is_known = rows[self.layout.target.name].notna()
        return rows[is_known].sort_values(self.layout.keys[::-1], kind="stable"), rows[~is_known]

    def _list_windows(
        self, earlier: pd.DataFrame, rows: pd.DataFrame
    ) -> Iterator[tuple[Any, pd.DataFrame]]:
        """Yield the positions in `rows` of each horizon, with the rows that precede it."""
        layout = self.layout
        both = pd.concat([earlier, rows], ignore_index=True)
        codes, names = pd.factorize(both[layout.series])
        steps, count, shared = layout.steps(both), len(names), layout.shared
        new = slice(len(earlier), None)
        ends = find_ends(codes[new], steps[new], count, shared=shared)
        starts = -find_ends(codes[new], -steps[new], count, shared=shared)
        whole_horizons = -(-(ends - starts + 1) // layout.horizon) * layout.horizon
        before = np.where(steps < starts[codes], steps, NEVER)
        origins = np.maximum(find_ends(codes, before, count, shared=shared), ends - whole_horizons)
        numbers = np.where(ends[codes] > NEVER, (steps - origins[codes] - 1) // layout.horizon, -1)
        has_value = both[layout.target.name].notna().to_numpy()
        order = np.argsort(steps, kind="stable")
        for number in np.unique(numbers[new][numbers[new] >= 0]):
            if len(known := order[(has_value & (numbers < number))[order]]):
                yield np.flatnonzero(numbers[new] == number), both.iloc[known]


def _require_one_value_a_step(history: SeriesHistory) -> None:
    """Refuse a history with repeated or finer times, except the hour that the clocks repeat."""
    layout = history.layout
    places = pd.DataFrame({"series": history.codes, "step": history.steps})
    repeated = places.duplicated()
    if layout.grid.unit == "microsecond" and layout.grid.size < DAY:
        repeated &= ~places.assign(time=layout.times(history.rows)).duplicated()
    if repeated.any():
        raise ValueError(
            f"Row {history.rows.index[repeated].min() + 1} is a second value for one step of its "
            "series. Give one a step, at the frequency that the model was fitted on."
        )


def _list_next_rows(history: SeriesHistory) -> pd.DataFrame:
    """Return the series and the times of the horizon after each series' last value."""
    layout = history.layout
    if layout.known:
        raise ValueError(
            f"The model needs {', '.join(map(repr, layout.known))} in advance. Add the rows to "
            f"forecast, with an empty {layout.target.name!r}."
        )
    latest = history.latest[layout.keys].iloc[np.arange(len(history.names)).repeat(layout.horizon)]
    ahead = np.tile(np.arange(1, layout.horizon + 1), len(history.names))
    return latest.assign(**{layout.keys[1]: layout.grid.shift(layout.times(latest), ahead)})


@dataclass(frozen=True)
class StepIntervalHead:
    """The head that puts an interval around each forecast, by its step ahead and its series."""

    radii: Floats | None
    """For each step ahead, in units of the series' recent scale. None if none could be fitted."""

    def __call__(self, response: Floats) -> pd.DataFrame:
        steps = np.nan_to_num(response[:, Response.STEP]).astype(np.int64)
        answers = pd.DataFrame({"step": steps, "prediction": response[:, Response.PREDICTION]})
        if self.radii is None:
            return answers
        lower, upper = surround(response, self.radii[steps - 1])
        return answers.assign(lower=lower, upper=upper)


def surround(response: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Return the ends of the intervals with these radii, one for each row of a response."""
    forecasts, margins = (
        response[:, Response.PREDICTION],
        radii * response[:, Response.RECENT_SCALE],
    )
    floors = np.where(response[:, Response.NON_NEGATIVE] == 1, 0, -np.inf)
    return np.maximum(forecasts - margins, floors), forecasts + margins
