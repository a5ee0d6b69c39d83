"""Define the baselines, and the adapters for statistical models and a user's own forecasters.

An estimator here is fitted on a `SeriesHistory`, and predicts a `ForecastRequest`.
"""

from copy import deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from testonce.runtime.calibrators import Floats
from testonce.runtime.forecasting.history import (
    ONLY_SERIES,
    ForecastRequest,
    SeriesHistory,
    by_season,
    fill_gaps,
    last_seen,
)

_MIN_STATISTICAL_VALUES = 10


def repeat_season(values: Floats, season: int, horizon: int) -> Floats:
    """Repeat each series' last value at the same point of the season, or else its very last.

    `values` has the shape (series, steps), and the result (series, horizon).
    """
    last = last_seen(by_season(values, season))[:, np.arange(horizon) % season]
    return np.where(np.isnan(last), last_seen(values)[:, None], last)


class Naive(BaseEstimator):  # type: ignore[misc]
    """The forecast that repeats the last value, or if `seasonal`, the last season."""

    def __init__(self, seasonal: bool = False) -> None:
        self.seasonal = seasonal

    def fit(self, history: SeriesHistory, target: object = None) -> Self:
        """Learn nothing."""
        return self

    def predict(self, request: ForecastRequest) -> Floats:
        """Return a forecast for each future row."""
        history, layout = request.history, request.history.layout
        season = layout.season if self.seasonal else 1
        return request.pick(repeat_season(history.values, season, layout.horizon))


class EachSeries(BaseEstimator):  # type: ignore[misc]
    """A model of statsforecast, fitted to each series on its own whenever it is forecast."""

    imports_when_used = ("statsforecast",)

    def __init__(self, model: Any = None) -> None:
        self.model = model

    def fit(self, history: SeriesHistory, target: object = None) -> Self:
        """Learn nothing yet."""
        return self

    def predict(self, request: ForecastRequest) -> Floats:
        """Return a forecast for each future row. A very short series gets the seasonal naive."""
        history, layout = request.history, request.history.layout
        forecasts = repeat_season(history.values, layout.season, layout.horizon)
        filled = fill_gaps(history.values, layout.season)
        for code in np.unique(request.codes):
            if len(values := filled[code][~np.isnan(filled[code])]) >= _MIN_STATISTICAL_VALUES:
                forecasts[code] = self.model.forecast(y=values, h=layout.horizon)["mean"]
        return request.pick(forecasts)


class OwnForecaster(BaseEstimator):  # type: ignore[misc]
    """A user's function `(history, future)`, or object with `predict(history, future)`.

    If the object has `fit(history)`, a fresh copy of it is fitted at each origin.
    """

    def __init__(self, forecaster: Any = None) -> None:
        self.forecaster = forecaster

    def fit(self, history: SeriesHistory, target: object = None) -> Self:
        """Fit the user's object, if it learns anything."""
        self.fitted_ = deepcopy(self.forecaster)
        if hasattr(self.fitted_, "fit"):
            self.fitted_.fit(_show_history(history))
        return self

    def predict(self, request: ForecastRequest) -> Floats:
        """Return a forecast for each future row."""
        order = np.lexsort([request.ahead, request.codes])
        future = _show_future(request).iloc[order].reset_index(drop=True)
        predict = getattr(self.fitted_, "predict", self.fitted_)
        answer = predict(_show_history(request.history), future.copy())
        if isinstance(answer, pd.DataFrame):
            keys = [name for name in request.history.layout.keys if name in future]
            if {*keys} <= {*answer.columns}:
                answer = future[keys].merge(answer.drop_duplicates(keys), how="left", on=keys)
            answer = answer["prediction"]
        forecasts = np.asarray(answer, dtype=np.float64)
        return forecasts[np.argsort(order)] if forecasts.shape[:1] == order.shape else forecasts


def _show_history(history: SeriesHistory) -> pd.DataFrame:
    """Return a copy of the history as a long table, by series and time."""
    rows = history.rows.assign(**{history.layout.target.name: history.target})
    rows = rows.iloc[np.argsort(history.codes, kind="stable")]
    return rows.drop(columns=ONLY_SERIES, errors="ignore").reset_index(drop=True)


def _show_future(request: ForecastRequest) -> pd.DataFrame:
    """Return the rows to forecast, with their `step` and the columns that never changed."""
    history, future = request.history, request.future.reset_index(drop=True)
    others = [column.name for column in history.layout.columns if column.name not in future]
    levels = history.rows[others].groupby(history.codes).nunique(dropna=False).max()
    static = history.latest[levels.index[levels == 1]].iloc[request.codes].reset_index(drop=True)
    future = pd.concat([future.drop(columns=ONLY_SERIES, errors="ignore"), static], axis=1)
    return future if "step" in future else future.assign(step=request.ahead)
