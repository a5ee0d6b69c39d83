"""Define the built-in global model: trees on lags and the calendar, on top of smoothers.

The smoothers give each series a level, trend and season, which trees cannot extrapolate and a short
series cannot teach them. The trees learn, from all series at once, what the smoothers miss.
"""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingRegressor

from testonce.runtime.calibrators import Floats
from testonce.runtime.columns import Column
from testonce.runtime.forecasting import smoothing
from testonce.runtime.forecasting.history import (
    ForecastRequest,
    SeriesHistory,
    SeriesLayout,
    carry_forward,
    fill_gaps,
    is_intermittent,
)
from testonce.runtime.forecasting.smoothing import Examples, lag, trailing_mean
from testonce.runtime.forecasting.times import DAY
from testonce.runtime.steps import as_days, as_numbers
from testonce.runtime.vocabulary import as_hashed

_MAX_CELLS = 600_000
"""Of the history that is learnt from, unless the smoothers need more."""
_SERIES_AT_ONCE = 500
_HELD_SHARE = 0.2
_MANY_SERIES = 10
_MIN_VALUES = 300
"""Trees that learn from fewer values only add noise, unless columns are known in advance."""
_MIN_HELD_VALUES = 8
_MIN_GAIN = 0.01
_MAX_LEVELS = 200


class LagBoosting(BaseEstimator):  # type: ignore[misc]
    """One model for all series and steps ahead.

    Parameters
    ----------
    loss : {"absolute_error", "squared_error", "auto"}
        Whether to forecast the median or the mean. "auto" takes the mean if most values of the
        history are 0.
    learning_rate, max_iter, max_leaf_nodes, min_samples_leaf
        As for scikit-learn's `HistGradientBoostingRegressor`.
    max_examples : int
        The most pairs of an origin and a step ahead to learn from. Fewer than ten series get a
        third of that, since they are fitted at more origins.
    regressor : estimator, optional
        Any regressor, in place of the trees.
    random_state : int, optional
        The seed that draws the examples.
    """

    def __init__(
        self,
        loss: Literal["absolute_error", "squared_error", "auto"] = "absolute_error",
        learning_rate: float = 0.1,
        max_iter: int = 150,
        max_leaf_nodes: int = 24,
        min_samples_leaf: int = 40,
        max_examples: int = 60_000,
        regressor: Any = None,
        random_state: int | None = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_examples = max_examples
        self.regressor = regressor
        self.random_state = random_state

    def fit(self, history: SeriesHistory, target: object = None) -> Self:
        """Score the smoothers, and fit the trees to their errors from origins in the history."""
        layout = history.layout
        self.squared_ = self.loss == "squared_error" or (
            self.loss == "auto" and is_intermittent(history.target)
        )
        self.seasons_ = _list_seasons(layout, history.values.shape[1])
        longest = max(self.seasons_, default=1)
        self.span_ = max(60, 6 * layout.horizon, 8 * layout.season, 2 * longest)
        self.length_ = max(self.span_ + 3 * longest, _MAX_CELLS // len(history.names))
        self.levels_ = {
            column.name: [*map(as_hashed, history.rows[column.name].value_counts().index)][
                :_MAX_LEVELS
            ]
            for column in layout.columns
            if column.kind in ("category", "text")
        }
        self.prior_: Floats | None = None
        self.trees_: Any = None
        self.share_ = 0.0
        values = history.values[:, -self.length_ :]
        examples = self._draw_examples(values, layout.horizon)
        base, scale, inputs = self._describe(history, examples, None)
        usable = scale > 0
        errors = (examples.read(values, examples.ahead) - base)[usable] / scale[usable]
        if usable.any():
            self._fit_trees(layout, examples.take(usable), inputs[usable], errors)
        return self

    def predict(self, request: ForecastRequest) -> Floats:
        """Return a forecast for each future row."""
        last = min(request.history.values.shape[1], self.length_) - 1
        examples = Examples(request.codes, np.full(len(request.codes), last), request.ahead)
        base, scale, inputs = self._describe(request.history, examples, request.future)
        if not self.share_:
            return base
        return np.asarray(base + self.share_ * scale * self.trees_.predict(self._suit(inputs)))

    def _draw_examples(self, values: Floats, horizon: int) -> Examples:
        """Draw targets and steps ahead, so that the target and the origin both have a value."""
        rng = np.random.default_rng(self.random_state)
        series, targets = np.nonzero(~np.isnan(values))
        budget = self.max_examples // (1 if len(values) >= _MANY_SERIES else 3)
        count = min(budget, len(series) * min(horizon, 6))
        drawn = rng.permutation(max(count, len(series)))[:count] % len(series)
        ahead = rng.integers(1, horizon + 1, count)
        examples = Examples(series[drawn], targets[drawn] - ahead, ahead)
        return examples.take(~np.isnan(examples.read(values)))

    def _fit_trees(
        self, layout: SeriesLayout, examples: Examples, inputs: Floats, errors: Floats
    ) -> None:
        """Fit the trees, and keep as much of their correction as helps on the latest targets."""
        errors = np.clip(errors, *np.quantile(errors, [0.001, 0.999]))
        if self.regressor is not None:
            self.informative_ = _find_varied(inputs)
            self.trees_, self.share_ = clone(self.regressor).fit(self._suit(inputs), errors), 1.0
            return
        targets = examples.origins + examples.ahead
        held = targets > (cut := np.quantile(targets, 1 - _HELD_SHARE))
        self.informative_ = _find_varied(inputs[~held])
        cells = examples.series * (targets.max() + 1) + targets
        values = len(np.unique(cells))
        if len(np.unique(cells[held])) < _MIN_HELD_VALUES or not self.informative_.any():
            return
        if values < _MIN_VALUES and not layout.known:
            return
        inputs = self._suit(inputs)
        trees = HistGradientBoostingRegressor(
            loss="squared_error" if self.squared_ else "absolute_error",
            learning_rate=self.learning_rate,
            max_iter=self.max_iter,
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_leaf=min(self.min_samples_leaf, max(5, len(errors) // 30)),
            max_features=0.5,
            max_bins=63,
            early_stopping=True,
            n_iter_no_change=8,
            random_state=self.random_state,
        ).fit(inputs[~held], errors[~held], X_val=inputs[held], y_val=errors[held])
        # From an origin before the cut, an error repeats those that the trees have learnt.
        if np.count_nonzero(unseen := examples.origins >= np.floor(cut)) >= _MIN_HELD_VALUES:
            held = unseen
        corrections, power = trees.predict(inputs[held]), 1 + self.squared_
        losses = {
            share: np.mean(np.abs(errors[held] - share * corrections) ** power)
            for share in (0.0, 0.5, 1.0)
        }
        losses[0.0] *= 1 - _MIN_GAIN
        self.share_ = min(losses, key=losses.__getitem__)
        self.trees_ = trees if self.share_ else None

    def _suit(self, inputs: Floats) -> Floats:
        """Keep the inputs that varied. A user's regressor gets 0 for a missing one."""
        kept = inputs[:, self.informative_]
        return kept if self.regressor is None else np.nan_to_num(kept)

    def _describe(
        self, history: SeriesHistory, examples: Examples, future: pd.DataFrame | None
    ) -> tuple[Floats, Floats, Floats]:
        """Return each example's smoothed forecast, its scale, and its inputs for the trees."""
        observed = history.values[:, -self.length_ :]
        values, season = fill_gaps(observed, history.layout.season), history.layout.season
        base, spread = self._combine_smoothers(observed, values, examples, history.layout)
        changes = np.abs(values - lag(values, season))
        changes = np.where(np.isnan(changes), np.abs(values - lag(values, 1)), changes)
        scale = np.nan_to_num(examples.read(smoothing.smooth(changes, 2 / self.span_)))
        scale[scale < 1e-9 * np.abs(base)] = 0
        unit = np.where(scale > 0, scale, np.nan)
        inputs = [
            examples.ahead,
            examples.read(trailing_mean(np.where(np.isnan(values), np.nan, values == 0), 30)),
            *(each / unit for each in (base, spread, *self._list_lags(values, examples, base))),
            *_list_calendar(history, examples, values.shape[1]),
            *self._list_other_columns(history, examples, future),
        ]
        return base, scale, np.column_stack(inputs)

    def _combine_smoothers(
        self, observed: Floats, values: Floats, examples: Examples, layout: SeriesLayout
    ) -> tuple[Floats, Floats]:
        """Return the weighted mean of the smoothers' forecasts, and how far they lie from it."""
        parts, horizon = [], layout.horizon
        for start in range(0, len(values), _SERIES_AT_ONCE):
            rows = slice(start, start + _SERIES_AT_ONCE)
            chosen = np.flatnonzero(examples.series // _SERIES_AT_ONCE == start // _SERIES_AT_ONCE)
            scored = smoothing.list_scored_examples(values[rows], self.span_, horizon)
            both = Examples(
                np.r_[scored.series, examples.series[chosen] - start],
                np.r_[scored.origins, examples.origins[chosen]],
                np.r_[scored.ahead, examples.ahead[chosen]],
            )
            forecasts = smoothing.run_smoothers(values[rows], self.seasons_, both)
            targets = smoothing.read_scored_targets(observed[rows], scored, layout.season)
            errors = forecasts[:, : len(scored)] - targets
            scores, share = smoothing.score_smoothers(
                errors, len(values[rows]), squared=self.squared_
            )
            parts.append((chosen, forecasts[:, len(scored) :].T.copy(), scores, share))
        scores = np.concatenate([part[2] for part in parts])
        share = np.concatenate([part[3] for part in parts])
        windows = share * self.span_ / horizon**0.75
        if self.prior_ is None:
            self.prior_ = np.asarray(share @ scores / max(share.sum(), 1e-9))
            self.windows_ = float(windows.sum())
        weights = smoothing.weigh_smoothers(scores, windows, self.prior_)
        baseline = smoothing.weigh_baseline(scores, windows, self.prior_, self.windows_)
        weights = baseline + weights * (1 - baseline.sum(axis=1, keepdims=True))
        base, spread = np.empty(len(examples)), np.empty(len(examples))
        for chosen, forecasts, _, _ in parts:
            own = weights[examples.series[chosen]]
            base[chosen] = (own * forecasts).sum(axis=1)
            spread[chosen] = (own * np.abs(forecasts - base[chosen, None])).sum(axis=1)
        return base, spread

    def _list_lags(self, values: Floats, examples: Examples, base: Floats) -> Iterator[Floats]:
        """Yield earlier values as distances from the smoothed forecast, and recent changes."""
        season = self.seasons_[0] if self.seasons_ else 1
        for back in range(3):
            yield examples.read(values, -back) - base
            yield examples.read(values, -back) - examples.read(values, -back - season)
        for width in (max(season, 4), 4 * max(season, 4)):
            means = trailing_mean(values, width)
            yield examples.read(means) - base
            yield examples.read(means) - examples.read(means, -width)
        for each in self.seasons_:
            phase = examples.same_phase(each)
            earlier = np.array([examples.read(values, phase - back * each) for back in range(3)])
            yield from earlier - base
            yield np.median(earlier, axis=0) - base
            yield earlier[0] + examples.read(values) - examples.read(values, -each) - base

    def _list_other_columns(
        self, history: SeriesHistory, examples: Examples, future: pd.DataFrame | None
    ) -> Iterator[Floats]:
        """Yield each other column at the origin, or at the target if it is known in advance."""
        layout = history.layout
        for column in layout.columns:
            cells = history.arrange(self._encode(history.rows[column.name], column))
            cells = carry_forward(cells)[:, -self.length_ :]
            if column.name not in layout.known:
                value = examples.read(cells)
            elif future is None:
                value = examples.read(cells, examples.ahead)
            else:
                value = self._encode(future[column.name], column)
            yield value
            if column.name not in self.levels_:
                usual = examples.read(trailing_mean(cells, max(8, 2 * layout.season)))
                yield np.where(np.isclose(value, usual), 0, value - usual)
            if column.name in layout.known:  # the smoothers took these steps for the usual ones
                for offset in (0, examples.same_phase(layout.season)):
                    yield value - examples.read(cells, offset)

    def _encode(self, cells: pd.Series, column: Column) -> Floats:
        """Return a column as numbers. A category is its rank among the commonest."""
        if column.name not in self.levels_:
            return as_numbers((as_days(cells) if column.kind == "date" else cells).to_frame())[:, 0]
        codes, levels = pd.factorize(cells)
        ranks = pd.Index(self.levels_[column.name]).get_indexer(pd.Index(levels.map(as_hashed)))
        return np.asarray(np.append(np.where(ranks < 0, np.nan, ranks), np.nan)[codes])


def _find_varied(inputs: Floats) -> NDArray[np.bool_]:
    """Tell which columns have two different values."""
    return np.asarray(np.fmin.reduce(inputs) < np.fmax.reduce(inputs))


def _list_seasons(layout: SeriesLayout, length: int) -> list[int]:
    """Return the season, and a week or a year of it too where the history holds three."""
    seasons, grid = [layout.season] * (layout.season > 1), layout.grid
    if grid.unit == "weekday" or (grid.unit == "microsecond" and grid.size == DAY):
        longer = 52 * grid.weekmask.count("1")
    else:
        longer = 7 * layout.season * (layout.season == 24 or layout.season * grid.size == DAY)
    return [*seasons, longer] if seasons and seasons[0] < longer <= length / 3 else seasons


def _list_calendar(history: SeriesHistory, examples: Examples, width: int) -> Iterator[Floats]:
    """Yield the place of each target in the season, and in the day, week, month and year."""
    layout = history.layout
    steps = history.origins[examples.series] - (width - 1 - examples.origins) + examples.ahead
    if not layout.grid.is_dated:
        yield (steps % layout.season).astype(np.float64)
        return
    times = pd.DatetimeIndex(layout.grid.time_of(steps))
    if (zone := layout.time.column.zone) and not layout.time.local:
        times = times.tz_localize("UTC").tz_convert(zone)
    parts: list[Any] = [times.month]
    if layout.grid.unit == "half_month":
        parts.append(steps % 2)
    elif layout.grid.unit != "month":
        parts = [times.hour + times.minute / 60, times.day_of_week, times.day, times.day_of_year]
    yield from (np.asarray(part, dtype=np.float64) for part in parts)
