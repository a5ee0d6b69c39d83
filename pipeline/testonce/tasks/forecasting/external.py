"""Read a backtest that was made elsewhere, with its cutoffs and the history before them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.data import ReadSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Array, Floats, Ints
from testonce.data.column_types import infer_column
from testonce.data.dataset import find_target
from testonce.data.predictions import PredictionTable
from testonce.data.readers import read_table
from testonce.data.source import Source
from testonce.data.table import Table, normalise_name
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.columns import Column, convert
from testonce.runtime.forecasting.estimators import Naive
from testonce.runtime.forecasting.history import ONLY_SERIES, SeriesHistory, SeriesLayout, find_ends
from testonce.runtime.forecasting.times import TimeGrid, TimeReader
from testonce.tasks.forecasting.grid import format_time, infer_grid, infer_season
from testonce.tasks.forecasting.io import (
    SeriesTable,
    infer_time_reader,
    read_series,
    read_series_names,
    read_times,
)

_BASELINES = {"naive": Naive(), "seasonal_naive": Naive(seasonal=True)}
_SERIES, _TIME, _TARGET = "series", "time", "target"
_HISTORY = "forecast.history"
_SHARED_SHARE = 0.9


@dataclass(frozen=True)
class ExternalBacktest:
    """What the forecasts of all systems share. Arrays line up with the table's rows."""

    grid: TimeGrid
    cutoffs: Array
    ahead: Ints
    scales: Floats
    """As `Forecasts.build` takes them. They are 0 without a history."""
    intervals: dict[str, tuple[str, str]]
    """By column of forecasts, the columns with the ends of its intervals."""
    has_history: bool
    shared: bool
    """Whether nearly all series have their last cutoff in common."""

    def describe(self) -> dict[str, Any]:
        """Return the fields of the problem that follow from it."""
        return {
            "grid": self.grid,
            "shared": self.shared,
            "horizon": int(self.ahead.max()),
            "has_history": self.has_history,
            "has_intervals": bool(self.intervals),
        }


@dataclass
class BacktestTable(SeriesTable):
    """A table of forecasts from elsewhere."""

    backtest: ExternalBacktest | None = None


def read_backtest(source: Source, config: Config) -> Source:
    """Find each forecast's origin. With a history, add its scale and the two baselines."""
    settings = config.forecast
    cutoff = _find_cutoff_column(source.table, settings.cutoff)
    source = read_series(source, config, cutoff=cutoff)
    table, data = source.table, source.settings
    assert isinstance(table, SeriesTable) and table.reader is not None and data.id is not None
    rows = _read_rows(table, data.id, table.frame[table.reader.column.name].to_numpy(), source)
    if (empty := np.flatnonzero(rows[[_SERIES, _TIME]].isna().any(axis=1))).size:
        raise InputError(f"{table.where(empty[0])}: the series or the time is empty. Fill it in.")
    history = None if settings.history is None else _read_history(settings.history, rows, source)
    cutoffs = None if cutoff is None else _read_cutoffs(table, cutoff, rows, data)
    moments = [rows, history, None if cutoffs is None else rows.assign(**{_TIME: cutoffs})]
    every = pd.concat(moments)
    grid = infer_grid(pd.factorize(every[_SERIES])[0], every[_TIME].to_numpy())
    codes, names = pd.factorize(rows[_SERIES])
    steps = grid.locate(rows[_TIME].to_numpy())
    if cutoffs is None:  # there is one origin, just before each series' first forecast
        cutoffs = grid.time_of(-find_ends(codes, -steps, len(names), shared=False)[codes] - 1)
    ahead = steps - grid.locate(cutoffs)
    if settings.horizon is not None and (far := np.flatnonzero(ahead > settings.horizon)).size:
        raise InputError(
            f"{table.where(far[0])}: this forecast is {ahead[far[0]]} steps ahead, beyond "
            f"forecast.horizon={settings.horizon}. Name the column of origins in forecast.cutoff, "
            "or remove forecast.horizon."
        )
    scales, baselines = np.zeros((len(rows), 2)), dict[str, Floats]()
    if history is not None:
        season = settings.season or infer_season(grid)
        reader, target = TimeReader(Column(_TIME, "date")), Column(_TARGET, "number")
        layout = SeriesLayout(_SERIES, reader, target, grid, int(ahead.max()), season, shared=False)
        scales, baselines = _replay(layout, history, rows, steps - ahead)
        if (lacking := np.flatnonzero(np.isnan(scales[:, 0]))).size:
            raise InputError(
                f"{table.where(lacking[0])}: {_HISTORY} has no value of this series up to its "
                f"cutoff, {format_time(cutoffs[lacking[0]])}. Add its history."
            )
    added = {name: values for name, values in baselines.items() if name not in table.frame}
    systems = [table.find(name, "data.prediction") for name in data.prediction]
    intervals = _find_intervals(table, systems, settings.coverage)
    lasts = find_ends(codes, steps - ahead, len(names), shared=False)
    shared = bool(np.mean(lasts == lasts.max()) > _SHARED_SHARE)
    backtest = ExternalBacktest(
        grid, cutoffs, ahead, scales, intervals, history is not None, shared
    )
    values = {each.name: getattr(table, each.name) for each in fields(table) if each.init}
    values.update(frame=table.frame.assign(**added))
    scored = BacktestTable(**values, backtest=backtest)
    predictions = [*data.prediction, *added] if data.prediction else []
    return replace(source, table=scored).with_settings(prediction=predictions)


def _find_cutoff_column(table: Table, stated: str | None) -> str | None:
    if stated is not None:
        return table.find(stated, "forecast.cutoff")
    return next((name for name in table.frame.columns if normalise_name(name) == "cutoff"), None)


def _read_rows(table: Table, series: str, times: Array, source: Source) -> pd.DataFrame:
    """Return a table's series, times and target under fixed names."""
    name = find_target(table, source.settings)
    values = convert(table.frame[name], infer_column(table, name, source.settings, kind="number"))
    return pd.DataFrame({_SERIES: read_series_names(table, series), _TIME: times, _TARGET: values})


def _read_history(path: str, rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Read the earlier values, from a table that names its columns as the forecasts' does."""
    settings, own = source.settings, source.table
    assert isinstance(own, SeriesTable) and own.reader is not None and settings.id is not None
    formats = settings.model_dump(include={"decimal", "date_format", "missing"})
    table = read_table(ReadSettings(path=path, **formats))
    reader = infer_time_reader(table, table.find(own.reader.column.name, _HISTORY), settings)
    if own.reader.hour is not None:
        reader = replace(reader, hour=table.find(own.reader.hour, _HISTORY))
    series = settings.id if settings.id == ONLY_SERIES else table.find(settings.id, _HISTORY)
    history = _read_rows(table, series, read_times(table, reader), source).dropna()
    if history[_TIME].dtype != rows[_TIME].dtype:
        raise InputError(f"{_HISTORY}: give both tables dates, or both whole-number steps.")
    return history


def _read_cutoffs(table: SeriesTable, name: str, rows: pd.DataFrame, data: ReadSettings) -> Array:
    """Read the cutoffs, and refuse a forecast that is not for a later time."""
    assert table.reader is not None
    reader, times = table.reader, rows[_TIME].to_numpy()
    try:  # a few cutoffs may not show whether the day comes first, so they are read as the times
        cutoffs = replace(reader, column=replace(reader.column, name=name), hour=None).read(
            table.frame
        )
    except ValueError:
        cutoffs = read_times(table, infer_time_reader(table, name, data))
    if cutoffs.dtype != times.dtype:
        raise InputError(f"{name!r} and data.time must both hold dates, or both steps.")
    if (early := np.flatnonzero(~(cutoffs < times))).size:
        raise InputError(
            f"{table.where(early[0])}: the time {format_time(times[early[0]])} is not after its "
            f"cutoff in {name!r}, so this is no forecast. A cutoff is the last time that the model "
            "knew. Correct it, or remove the row."
        )
    return cutoffs


def _replay(
    layout: SeriesLayout, history: pd.DataFrame, rows: pd.DataFrame, origins: Ints
) -> tuple[Floats, dict[str, Floats]]:
    """Return each row's scales and baselines, from the values up to its origin, or else NaN."""
    known = pd.concat([history, rows.dropna()]).drop_duplicates([_SERIES, _TIME])
    codes, names = pd.factorize(pd.concat([known[_SERIES], rows[_SERIES]]))
    known_codes, codes, steps = codes[: len(known)], codes[len(known) :], layout.steps(known)
    scales = np.full((len(rows), 2), np.nan)
    baselines = {name: np.full(len(rows), np.nan) for name in _BASELINES}
    rounds = pd.Series(origins).groupby(codes).rank(method="dense").to_numpy()
    for number in np.unique(rounds):
        chosen = np.flatnonzero(rounds == number)
        limits = find_ends(codes[chosen], origins[chosen], len(names), shared=False)
        is_known = steps <= limits[known_codes]
        if (chosen := chosen[np.isin(codes[chosen], known_codes[is_known])]).size:
            earlier = known[is_known]
            request = SeriesHistory.of(layout, earlier, earlier[_TARGET].to_numpy()).request(
                rows.iloc[chosen]
            )
            scales[chosen] = request.history.scales[request.codes, :2]
            for name, baseline in _BASELINES.items():
                baselines[name][chosen] = baseline.predict(request)
    return scales, baselines


def _find_intervals(
    table: Table, systems: list[str], coverage: float
) -> dict[str, tuple[str, str]]:
    """Find the ends of each system's intervals, as statsforecast, Prophet or testonce name them."""
    level, found = f"{100 * coverage:g}", dict[str, tuple[str, str]]()
    for name in systems:
        pairs = [(f"{name}-lo-{level}", f"{name}-hi-{level}"), (f"{name}_lower", f"{name}_upper")]
        for pair in [*pairs, ("lower", "upper")] if len(systems) == 1 else pairs:
            if {*pair} <= {*table.frame.columns}:
                found.setdefault(name, pair)
    return found


def read_forecasts(
    external: PredictionTable, column: str, positions: Ints, rows: pd.DataFrame, keys: list[str]
) -> Forecasts:
    """Join one system's forecasts to typed rows. `keys` names their series, time and target."""
    table = external.table
    assert isinstance(table, BacktestTable) and table.backtest is not None
    backtest, (series, times, target) = table.backtest, (rows[name].to_numpy() for name in keys)
    cutoffs = backtest.cutoffs[positions]
    payload = Forecasts.build(
        target.astype(np.float64),
        external.numbers(column, positions),
        (series.astype(object), times, cutoffs, backtest.ahead[positions]),
        pd.MultiIndex.from_arrays([series, cutoffs]).factorize()[0],
        backtest.scales[positions],
    )
    if column not in backtest.intervals:
        return payload
    lower, upper = (
        convert(table.frame[name], infer_column(table, name, external.settings, kind="number"))
        .iloc[positions]
        .to_numpy()
        for name in backtest.intervals[column]
    )
    external.require(
        ~(lower > upper), positions, f"the interval of {column!r} ends before it starts"
    )
    return replace(payload, lower=np.where(np.isnan(upper), np.nan, lower), upper=upper)
