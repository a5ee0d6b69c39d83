"""Hold what was known of each series at an origin, and what is to be forecast from there."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.calibrators import Floats
from testonce.runtime.columns import Column
from testonce.runtime.forecasting.times import Steps, TimeGrid, TimeReader, Times

Codes = NDArray[np.intp]

ONLY_SERIES = "(series)"
"""The column, and the name in it, that a table with one series is given."""
NEVER = -(2**60)
_MIN_RECENT_STEPS = 24
_RECENT_SHARE = 0.8
_MIN_INTERMITTENT_ZEROS = 0.5


@dataclass(frozen=True)
class SeriesLayout:
    """The columns and the calendar of the series, and how far ahead they are forecast."""

    series: str
    time: TimeReader
    target: Column
    grid: TimeGrid
    horizon: int
    season: int
    shared: bool = True
    """Whether the series share a calendar, so that an origin is one moment for all."""
    columns: tuple[Column, ...] = ()
    """The other columns."""
    known: tuple[str, ...] = ()
    """The names of those that are known in advance."""

    @property
    def keys(self) -> list[str]:
        """The names of the series column and the time column."""
        return [self.series, self.time.column.name]

    def times(self, rows: pd.DataFrame) -> Times:
        """Return the times of typed rows."""
        return rows[self.time.column.name].to_numpy()

    def steps(self, rows: pd.DataFrame) -> Steps:
        """Return the steps of typed rows."""
        return self.grid.locate(self.times(rows))


def find_ends(codes: Codes, steps: Steps, count: int, *, shared: bool) -> Steps:
    """Return the last step of each of `count` series, or of all if they share a calendar."""
    if shared:
        return np.full(count, steps.max(initial=NEVER))
    ends = np.full(count, NEVER)
    np.maximum.at(ends, codes, steps)
    return ends


@dataclass(frozen=True)
class SeriesHistory:
    """The values of each series up to its origin. No later row is reachable from it."""

    layout: SeriesLayout
    rows: pd.DataFrame
    """Typed rows, in the order of time within each series."""
    target: Floats
    names: pd.Index
    codes: Codes
    """Each row's series, as a position in `names`."""
    steps: Steps
    origins: Steps
    """Each series' origin, shape (series,)."""

    @classmethod
    def of(cls, layout: SeriesLayout, rows: pd.DataFrame, target: Floats) -> Self:
        """Build the history that ends with the last of these rows."""
        codes, names = pd.factorize(rows[layout.series], sort=True)
        steps = layout.steps(rows)
        origins = find_ends(codes, steps, len(names), shared=layout.shared)
        return cls(layout, rows, np.asarray(target, np.float64), names, codes, steps, origins)

    @cached_property
    def values(self) -> Floats:
        """The target, shape (series, steps). The last column is the origin, and gaps are NaN."""
        return self.arrange(self.target)

    def arrange(self, cells: Floats) -> Floats:
        """Lay one number a row out as `values`. An hour that the clocks repeat gets its mean."""
        back = self.origins[self.codes] - self.steps
        width = int(back.max()) + 1
        places, size = self.codes * width + (width - 1 - back), len(self.names) * width
        with np.errstate(invalid="ignore"):
            means = np.bincount(places, cells, size) / np.bincount(places, minlength=size)
        return means.reshape(-1, width)

    @cached_property
    def latest(self) -> pd.DataFrame:
        """Each series' last row, in the order of `names`."""
        last = np.zeros(len(self.names), np.intp)
        np.maximum.at(last, self.codes, np.arange(len(self.codes)))
        return self.rows.iloc[last]

    @cached_property
    def scales(self) -> Floats:
        """Each series' typical change, shape (series, 3). It is 0 for a constant series.

        The columns are the mean absolute and the root mean squared change over a season, which
        scale MASE and RMSSE, and a mean absolute change that leans on the recent steps. A series
        that shows no change over a season is compared from step to step.
        """
        layout = self.layout
        recent = max(_MIN_RECENT_STEPS, 4 * layout.season, 2 * layout.horizon)
        scales = _measure_changes(self.values, layout.season, recent)
        if (lacking := scales[:, 0] == 0).any():
            # A series with a value only now and then may have no two in a row.
            packed = np.argsort(~np.isnan(self.values[lacking]), axis=1, kind="stable")
            values = np.take_along_axis(self.values[lacking], packed, axis=1)
            scales[lacking] = _measure_changes(values, 1, recent)
        return scales

    def request(self, future: pd.DataFrame) -> "ForecastRequest":
        """Ask for these rows, which lie within one horizon after the history.

        Only their series, time and known columns are passed on.
        """
        layout = self.layout
        codes, steps = self.names.get_indexer(pd.Index(future[layout.series])), layout.steps(future)
        if (codes < 0).any():
            name = future[layout.series].iloc[int(codes.argmin())]
            raise ValueError(f"The series {name!r} has no value to forecast from.")
        # Where the steps just before them are a gap, the origin lies in that gap.
        ends = find_ends(codes, steps, len(self.names), shared=layout.shared)
        origins = np.maximum(self.origins, ends - layout.horizon)
        if ((ahead := steps - origins[codes]) < 1).any():
            raise ValueError(
                f"The rows to forecast must follow the history, and span at most {layout.horizon} "
                "steps."
            )
        history = self if (origins == self.origins).all() else replace(self, origins=origins)
        return ForecastRequest(history, future[[*layout.keys, *layout.known]], codes, ahead)


def _measure_changes(values: Floats, lag: int, recent: int) -> Floats:
    changes = np.abs(values[:, lag:] - values[:, :-lag])
    seen = ~np.isnan(changes)
    changes[~seen] = 0
    counts = np.maximum(seen.sum(axis=1), 1)
    whole, squared = changes.sum(axis=1) / counts, np.einsum("ij,ij->i", changes, changes) / counts
    lately = changes[:, -recent:].sum(axis=1) / np.maximum(seen[:, -recent:].sum(axis=1), 1)
    blend = _RECENT_SHARE * lately + (1 - _RECENT_SHARE) * whole
    return np.column_stack([whole, np.sqrt(squared), blend])


@dataclass(frozen=True)
class ForecastRequest:
    """All that a model is handed: a history, and the rows to forecast from its origin."""

    history: SeriesHistory
    future: pd.DataFrame = field(repr=False)
    """The series, the time and the columns that are known in advance."""
    codes: Codes
    """Each future row's series, as a position in `history.names`."""
    ahead: Steps
    """Each future row's distance from the origin, from 1 to the horizon."""

    def pick(self, forecasts: Floats) -> Floats:
        """Select each future row's value from an array of shape (series, horizon)."""
        return np.asarray(forecasts[self.codes, self.ahead - 1])


def is_intermittent(target: Floats) -> bool:
    """Return whether most values are 0."""
    return bool(np.mean(target == 0) > _MIN_INTERMITTENT_ZEROS)


def by_season(values: Floats, season: int) -> Floats:
    """Fold an array of shape (series, steps) into (series, seasons, season), ending with it."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    return padded.reshape(len(values), -1, season)


def last_seen(values: Floats) -> Floats:
    """Return the last value along the second axis that is not NaN, or NaN."""
    back = (~np.isnan(values[:, ::-1])).argmax(axis=1, keepdims=True)
    return np.asarray(np.take_along_axis(values[:, ::-1], back, axis=1).squeeze(axis=1))


def carry_forward(values: Floats, limit: int | None = None) -> Floats:
    """Fill each NaN along the second axis with the value before it, at most `limit` steps back."""
    shape: list[Any] = [1, -1, *[1] * (values.ndim - 2)]
    places = np.arange(values.shape[1]).reshape(shape)
    sources = np.maximum.accumulate(np.where(np.isnan(values), 0, places), axis=1)
    filled = np.take_along_axis(values, sources, axis=1)
    return filled if limit is None else np.where(places - sources <= limit, filled, np.nan)


def fill_gaps(values: Floats, season: int) -> Floats:
    """Fill gaps from earlier values: short ones with the last, and long ones a season back."""
    if not (np.isnan(values[:, 1:]) & ~np.isnan(values[:, :-1])).any():
        return values
    seasonal = carry_forward(by_season(values, season)).reshape(len(values), -1)
    filled = carry_forward(values, limit=max(1, season // 12))
    return carry_forward(np.where(np.isnan(filled), seasonal[:, -values.shape[1] :], filled))
