"""Forecast with many simple smoothers at once, and combine them by their past errors.

Each smoother has a level, a damped trend and a season with fixed rates, on the values or on their
logarithms. All are filters along time, so one pass gives their forecasts from every origin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from testonce.runtime.calibrators import Floats
from testonce.runtime.forecasting.history import Codes, by_season

_TRENDS = {"none": (1.0, 0.0), "slow": (0.03, 0.98), "fast": (0.3, 0.85)}
"""The rate at which each trend follows the series, and its damping."""
_LEVELS = {
    1.0: ("none", "slow", "fast"),
    0.3: ("none", "slow"),
    0.08: ("none", "slow"),
    0.01: ("none",),
}
"""The rates of the levels, each with the trends that go with it."""
_SEASON_RATES = (0.7, 0.15)
_LONG_SEASON_RATE = 0.4
_MAX_LOG_TREND = 1.0
_SCORED_FORECASTS = 256
_MIN_SEASONAL_FORECASTS = 12
_PRIOR_WINDOWS = 4.0
"""The errors of all series count as this many horizons of a series' own."""
_BASELINES = 2
"""The first smoothers are the seasonal naive and the naive forecast."""
_BASELINE_WINDOWS = 20.0
"""A baseline that no smoother beats over this many horizons makes half of the forecast."""
_BASELINE_MARGIN = 0.01
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Examples:
    """Places in an array of shape (series, steps) from which to forecast, and how far ahead."""

    series: Codes
    origins: Codes
    ahead: Codes

    def __len__(self) -> int:
        return len(self.series)

    def take(self, chosen: np.ndarray) -> "Examples":
        """Return the chosen examples."""
        return Examples(self.series[chosen], self.origins[chosen], self.ahead[chosen])

    def read(self, values: Floats, offsets: Codes | int = 0) -> Floats:
        """Return the values at these offsets from the origins, or NaN before the first step."""
        places = self.origins + offsets
        found = values.ravel()[self.series * values.shape[1] + np.maximum(places, 0)]
        return np.where(places >= 0, found, np.nan)

    def same_phase(self, season: int) -> Codes:
        """Return the offset of the last step that lies whole seasons before the target."""
        return -(-self.ahead % season)


def smooth(values: Floats, rate: float) -> Floats:
    """Return the exponentially weighted mean along the second axis, skipping NaN."""
    if rate == 1:
        return values
    seen = ~np.isnan(values)
    sums, weights = (
        lfilter([1], [1, rate - 1], each, axis=1) for each in (np.where(seen, values, 0), seen)
    )
    return np.asarray(np.divide(sums, weights, out=np.full(sums.shape, np.nan), where=weights > 0))


def lag(values: Floats, steps: int) -> Floats:
    """Move an array of shape (series, steps) later by some steps."""
    return np.pad(values, ((0, 0), (steps, 0)), constant_values=np.nan)[:, : values.shape[1]]


def trailing_mean(values: Floats, width: int, *, whole: bool = False) -> Floats:
    """Return the mean of the last `width` values. If `whole`, it is NaN unless all are there."""
    seen = ~np.isnan(values)
    sums, counts = np.where(seen, values, 0).cumsum(axis=1), seen.cumsum(axis=1)
    sums[:, width:] = sums[:, width:] - sums[:, :-width]
    counts[:, width:] = counts[:, width:] - counts[:, :-width]
    enough = counts >= (width if whole else 1)
    return np.asarray(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=enough))


def run_smoothers(values: Floats, seasons: Sequence[int], examples: Examples) -> Floats:
    """Return every smoother's forecasts, shape (smoothers, examples).

    `values` has no gaps. The first smoother is the seasonal naive one, which stands in for any
    other that lacks the history. The second is the naive one.
    """
    naive = examples.read(values, examples.same_phase(seasons[0] if seasons else 1))
    naive = np.where(np.isnan(naive), examples.read(values), naive)
    plain = list(_smooth_each_way(values, seasons, examples, np.inf))
    is_positive = np.asarray(~(values <= 0).any(axis=1))
    logs = np.log(np.where(is_positive[:, None], values, 1))
    logged = np.exp(list(_smooth_each_way(logs, seasons, examples, _MAX_LOG_TREND)))
    forecasts = np.vstack([naive, *plain, np.where(is_positive[examples.series], logged, plain)])
    return np.where(np.isfinite(forecasts), forecasts, naive)


def _smooth_each_way(
    values: Floats, seasons: Sequence[int], examples: Examples, max_trend: float
) -> Iterator[Floats]:
    slopes = values - lag(values, 1)
    if seasons:  # a change over one season holds none of the season itself
        slopes = (values - lag(values, seasons[0])) / seasons[0]
    trends, seen = {}, examples.read((~np.isnan(values)).cumsum(axis=1))
    for name, (rate, damping) in _TRENDS.items():
        slope = np.nan_to_num(examples.read(smooth(slopes, rate))) * (damping > 0)
        trends[name] = slope, damping * (1 - damping**examples.ahead) / (1 - damping)
    for adjusted, seasonal in _remove_seasons(values, seasons, examples):
        for rate, names in _LEVELS.items():
            level = examples.read(smooth(adjusted, rate)) + seasonal
            # A smoothed level trails a trend by the mean age of the values in it.
            age = np.minimum((1 - rate) / rate, seen / 2)
            for slope, reach in map(trends.__getitem__, names):
                yield level + np.clip(slope * (age + reach), -max_trend, max_trend)


def _remove_seasons(
    values: Floats, seasons: Sequence[int], examples: Examples
) -> Iterator[tuple[Floats, Floats | float]]:
    """Yield the values without each estimate of the season, and that season at the targets."""
    yield values, 0.0
    for season in seasons:
        folded = by_season(values - trailing_mean(values, season, whole=True), season)
        for rate in _SEASON_RATES if season == seasons[0] else (_LONG_SEASON_RATE,):
            index = smooth(folded, rate).reshape(len(values), -1)[:, -values.shape[1] :]
            earlier = lag(index, season)  # the newest index holds this very value's noise
            adjusted = values - np.where(np.isnan(earlier), index, earlier)
            yield adjusted, examples.read(index, examples.same_phase(season))


def list_scored_examples(values: Floats, span: int, horizon: int) -> Examples:
    """Spread past forecasts evenly over the last `span` steps and the steps ahead of each series.

    The result has `_SCORED_FORECASTS` for each series, of which some may lie before its start.
    """
    numbers = np.arange(_SCORED_FORECASTS)
    ahead = 1 + (numbers * _GOLDEN_RATIO % 1 * horizon).astype(np.intp)
    targets = values.shape[1] - 1 - numbers * span // _SCORED_FORECASTS
    origins = np.maximum(targets - ahead, -horizon - 1)
    series = np.arange(len(values)).repeat(_SCORED_FORECASTS)
    return Examples(series, np.tile(origins, len(values)), np.tile(ahead, len(values)))


def read_scored_targets(values: Floats, examples: Examples, season: int) -> Floats:
    """Return the targets of `list_scored_examples`, or NaN for those that are not to count.

    Where a series has forecasts with a season behind them, those without say nothing of it.
    """
    targets = examples.read(values, examples.ahead).reshape(len(values), -1)
    earlier = examples.read(values, examples.same_phase(season)).reshape(targets.shape)
    is_fair = ~np.isnan(targets + earlier)
    has_enough = is_fair.sum(axis=1, keepdims=True) >= _MIN_SEASONAL_FORECASTS
    return np.where(is_fair | ~has_enough, targets, np.nan).ravel()


def score_smoothers(errors: Floats, series: int, *, squared: bool) -> tuple[Floats, Floats]:
    """Return each smoother's log error by series, less the series' best, and the share scored.

    `errors` are those of `list_scored_examples`, shape (smoothers, examples), NaN where unknown.
    The results have the shapes (series, smoothers) and (series,).
    """
    sizes = np.abs(errors).reshape(len(errors), series, -1)
    share = (~np.isnan(sizes[0])).mean(axis=1)
    totals = np.sqrt(np.nansum(sizes**2, axis=2)) if squared else np.nansum(sizes, axis=2)
    floor = 1e-6 * totals.mean(axis=0) + np.finfo(float).tiny
    logs = np.log(totals + floor).T
    return logs - logs.min(axis=1, keepdims=True), share


def weigh_smoothers(scores: Floats, windows: Floats, prior: Floats) -> Floats:
    """Turn scores into weights, shape (series, smoothers).

    `windows` is the number of independent horizons behind each series' scores. The more there are,
    the less the `prior` of all series counts, and the more the best smoothers dominate.
    """
    own = windows[:, None]
    pooled = (own * scores + _PRIOR_WINDOWS * prior) / (own + _PRIOR_WINDOWS)
    sharpness = 4 + 4 * np.sqrt(own)
    weights = np.exp(-sharpness * (pooled - pooled.min(axis=1, keepdims=True)))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def weigh_baseline(scores: Floats, windows: Floats, prior: Floats, all_windows: float) -> Floats:
    """Return the share of each series' forecast that goes to a baseline, shape as `scores`.

    It is 0 unless no smoother beats that baseline over `all_windows`, as on random walks. What one
    series then shows of a trend or a season is taken for chance, unless it is clear.
    """
    shares, best = np.zeros(scores.shape), int(prior[:_BASELINES].argmin())
    if prior[best] <= prior.min() + _BASELINE_MARGIN:
        by_chance = np.exp(-((windows * scores[:, best] ** 2) ** 2))
        shares[:, best] = by_chance * all_windows / (all_windows + _BASELINE_WINDOWS)
    return shares
