"""Declare the metrics of forecasts.

MASE, sMAPE and MSIS follow the M4 competition, and RMSSE follows M5: each is computed for one
series and origin, and then averaged. The metrics in the target's unit pool all forecasts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import (
    About,
    Metric,
    Student,
    Studentized,
    UndefinedError,
    Wilson,
    mean_loss,
)
from testonce.metrics.tallies import Sums, mean, tally_of_mean, total_weight


@dataclass(frozen=True)
class Forecasts(Payload):
    """One system's forecasts beside the actual values. Arrays have the shape (rows,)."""

    target: Floats
    prediction: Floats
    series: Array
    time: Array
    cutoff: Array
    """The origin: the last time that the forecast knew."""
    step: Ints
    """The distance from the origin, from 1."""
    share: Floats
    """1 over the number of rows that have the same series and origin."""
    scale: Floats
    """The mean absolute change over a season, before the origin. 0 where there is none."""
    root_squared_error: Floats
    """The RMSSE of the row's series and origin. NaN where there is no scale."""
    lower: Floats
    upper: Floats
    """The ends of the prediction interval. NaN for a row that has none."""

    derived_columns: ClassVar[tuple[str, ...]] = (
        *("series", "time", "cutoff", "step", "share", "scale", "rmsse", "lower", "upper"),
    )

    @classmethod
    def build(
        cls,
        target: Floats,
        prediction: Floats,
        keys: tuple[Array, Array, Array, Ints],
        windows: Ints,
        scales: Floats,
    ) -> Self:
        """Join forecasts to their series, time, cutoff and step, which are the `keys`.

        `windows` numbers the pairs of a series and an origin from 0. `scales` has the shape
        (rows, 2): the mean absolute and the root mean squared change before the origin.
        """
        share = 1 / np.bincount(windows)[windows]
        errors = (prediction - target) / np.where(scales[:, 1] > 0, scales[:, 1], np.nan)
        rmsse = np.sqrt(np.bincount(windows, share * errors**2))[windows]
        none = np.full(len(target), np.nan)
        return cls(target, prediction, *keys, share, scales[:, 0], rmsse, none, none)

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        names = ("series", "time", "cutoff", "step", "target", "prediction", "lower", "upper")
        own = {name: getattr(self, name) for name in (*names, "share", "scale")}
        return own | {"rmsse": self.root_squared_error}

    @property
    def errors(self) -> Floats:
        """Forecast minus actual value, shape (rows,): positive where the forecast is too high."""
        return np.subtract(self.prediction, self.target, dtype=np.float64)


Fraction = Callable[[Forecasts], tuple[Floats, Floats]]
"""Gives each row's part in a metric's denominator and in its numerator, each of shape (rows,)."""

_NO_SCALE = "no series has a history that varies; for score, give one in forecast.history"
_NO_INTERVALS = "no forecast has a prediction interval"


def _average(losses: Floats, shares: Floats, reason: str) -> tuple[Floats, Floats]:
    """Return the parts of a weighted mean that leaves out the losses that are not finite."""
    if not (defined := np.isfinite(losses)).any():
        raise UndefinedError(reason)
    return np.where(defined, shares, 0), np.where(defined, shares * losses, 0)


def _divide(numerators: Floats, denominators: Floats, otherwise: float = np.nan) -> Floats:
    result = np.full(len(numerators), otherwise, dtype=np.float64)
    return np.asarray(np.divide(numerators, denominators, out=result, where=denominators > 0))


def _scaled_errors(payload: Forecasts) -> tuple[Floats, Floats]:
    return _average(_divide(np.abs(payload.errors), payload.scale), payload.share, _NO_SCALE)


def _scaled_squares(payload: Forecasts) -> tuple[Floats, Floats]:
    return _average(payload.root_squared_error, payload.share, _NO_SCALE)


def _symmetric_errors(payload: Forecasts) -> tuple[Floats, Floats]:
    sizes = np.abs(payload.target) + np.abs(payload.prediction)
    return payload.share, payload.share * _divide(2 * np.abs(payload.errors), sizes, 0)


def _relative_errors(payload: Forecasts) -> tuple[Floats, Floats]:
    if zeros := np.count_nonzero(payload.target == 0):
        raise UndefinedError(f"the target is 0 in {zeros:,} of {len(payload):,} rows")
    return payload.share, payload.share * np.abs(payload.errors / payload.target)


def _errors_of_total(payload: Forecasts) -> tuple[Floats, Floats]:
    return np.abs(payload.target), np.abs(payload.errors)


def _pinball(errors: Floats, quantile: float) -> Floats:
    return np.maximum((1 - quantile) * errors, -quantile * errors)


def _interval_losses(coverage: float, payload: Forecasts) -> Floats:
    """Add up the pinball losses of the two ends of each interval, shape (rows,)."""
    tail = (1 - coverage) / 2
    lower, upper = payload.lower - payload.target, payload.upper - payload.target
    return _pinball(lower, tail) + _pinball(upper, 1 - tail)


def _quantile_losses(coverage: float, payload: Forecasts) -> tuple[Floats, Floats]:
    losses = (_interval_losses(coverage, payload) + _pinball(payload.errors, 0.5)) / 3
    return _average(losses, np.ones(len(payload)), _NO_INTERVALS)


def _interval_scores(coverage: float, payload: Forecasts) -> tuple[Floats, Floats]:
    scores = _divide(2 / (1 - coverage) * _interval_losses(coverage, payload), payload.scale)
    reason = _NO_INTERVALS if np.isnan(payload.lower).all() else _NO_SCALE
    return _average(scores, payload.share, reason)


def _widths(payload: Forecasts) -> tuple[Floats, Floats]:
    return _average(payload.upper - payload.lower, np.ones(len(payload)), _NO_INTERVALS)


def _hits(payload: Forecasts) -> tuple[Floats, Floats]:
    hits = (payload.lower <= payload.target) & (payload.target <= payload.upper)
    known = np.where(np.isnan(payload.lower), np.nan, hits)
    return _average(known, np.ones(len(payload)), _NO_INTERVALS)


def _tally(fraction: Fraction, payload: Forecasts, weights: Floats) -> Sums:
    """Tally a ratio, for totals of shape (3, resamples). The last counts the rows left out."""
    below, above = fraction(payload)
    return Sums.of_columns(np.column_stack([below, above, below == 0]))


def _linearise(fraction: Fraction, payload: Forecasts) -> Floats:
    """Return a loss for each row whose mean varies as the ratio does, by the delta method."""
    below, above = fraction(payload)
    ratio = above.sum() / below.sum()
    return np.asarray(ratio + (above - ratio * below) / below.mean())


def _remark_on_left_out(cause: str, totals: Floats) -> str | None:
    count = round(float(totals[2, 0]))
    return f"{count:,} forecasts are left out, as {cause}" if count else None


def _ratio(
    fraction: Fraction,
    name: str,
    title: str,
    about: About,
    *,
    upper: float = math.inf,
    left_out: str | None = None,
) -> Metric[Forecasts]:
    """Declare a loss that is a ratio of two sums over the rows."""
    return Metric(
        name=name,
        title=title,
        higher_is_better=False,
        bounds=(0.0, upper),
        tally=partial(_tally, fraction),
        formula=mean,
        undefined="its denominator is 0",
        remark=None if left_out is None else partial(_remark_on_left_out, left_out),
        interval=Studentized(partial(_linearise, fraction)),
        about=about,
    )


def forecast_metrics(coverage: float | None = 0.9) -> dict[str, Metric[Forecasts]]:
    """Declare the metrics of forecasting, by name.

    `coverage` is what the prediction intervals promise. None leaves their metrics out.
    """
    metrics = [*_relative_metrics(), *_absolute_metrics()]
    if coverage is not None:
        metrics += _interval_metrics(coverage)
    return {metric.name: metric for metric in metrics}


def _relative_metrics() -> list[Metric[Forecasts]]:
    constant = "their series never varied before the origin"
    mase = About(
        "The mean absolute error of a series over the mean absolute change from one season to the "
        "next before the origin, averaged over series and origins.",
        "Series of different sizes should count alike.",
        "It rewards the median, which is 0 for a series that is mostly 0. Seasonal naive can score "
        "far above 1 over a long horizon, so compare with that baseline and not with 1.",
    )
    rmsse = About(
        "As `mase`, with root mean squares in place of mean absolute values.",
        "Forecasts should be right on average, as for demand that is often 0.",
        "One spike decides the score of its series.",
    )
    smape = About(
        "The mean of 2|error| / (|actual| + |forecast|), from 0 to 2, averaged over series and "
        "origins. A forecast of 0 for an actual 0 scores 0.",
        "You compare with the M3 or M4 competition, which give it in percent.",
        "Any forecast but 0 for an actual 0 scores the full 2, and low forecasts cost more.",
    )
    mape = About(
        "The mean of |error| / |actual|, averaged over series and origins; 0.1 is 10%. It is "
        "undefined if any actual value is 0.",
        "The values stay well away from 0.",
        "Small values decide it, and it rewards forecasting too low.",
    )
    wape = About(
        "The sum of the absolute errors over the sum of the absolute actual values.",
        "The series share a unit, and large ones matter more.",
        "The largest series decide it.",
    )
    return [
        _ratio(_scaled_errors, "mase", "MASE", mase, left_out=constant),
        _ratio(_scaled_squares, "rmsse", "RMSSE", rmsse, left_out=constant),
        _ratio(_symmetric_errors, "smape", "sMAPE", smape, upper=2.0),
        _ratio(_relative_errors, "mape", "Mean absolute percentage error", mape),
        _ratio(_errors_of_total, "wape", "WAPE", wape),
    ]


def _absolute_metrics() -> list[Metric[Forecasts]]:
    return [
        mean_loss(
            lambda payload: np.abs(payload.errors),
            name="mae",
            title="Mean absolute error",
            about=About(
                "The mean of the absolute errors of all forecasts, in the target's unit.",
                "There is one series, or an error costs the same in every series.",
                "The largest series decide it.",
            ),
        ),
        mean_loss(
            lambda payload: np.square(payload.errors),
            link=np.sqrt,
            name="rmse",
            title="Root mean squared error",
            about=About(
                "The root of the mean squared error of all forecasts, in the target's unit.",
                "Large errors cost more than their size.",
                "A few spikes in the largest series decide it.",
            ),
        ),
        Metric(
            name="mean_error",
            title="Mean error",
            higher_is_better=None,
            bounds=(-math.inf, math.inf),
            tally=lambda payload, _: tally_of_mean(payload.errors),
            formula=mean,
            interval=Student(),
            about=About(
                "The mean of forecast minus actual value: the bias.",
                "Forecasts are added up, as for stock or a budget.",
                "Errors in opposite directions cancel.",
            ),
        ),
    ]


def _interval_metrics(coverage: float) -> list[Metric[Forecasts]]:
    lacking = "they have no prediction interval"
    quantile = About(
        "The mean pinball loss at three quantiles: the two ends of the prediction interval, and "
        "the forecast as the median.",
        "The range of outcomes matters, as for safety stock.",
        "It is in the target's unit, so the largest series decide it.",
    )
    msis = About(
        "The interval's width, plus 2 / (1 − coverage) times the distance by which it misses, "
        "scaled and averaged as `mase` is.",
        "You compare the intervals of several models.",
        "A few far misses decide it.",
    )
    width = About(
        "The mean width of the prediction intervals, in the target's unit.",
        "You compare intervals that have the same coverage.",
        "Intervals that hold too few values are narrow too.",
    )
    return [
        _ratio(
            partial(_quantile_losses, coverage),
            "quantile_loss",
            "Quantile loss",
            quantile,
            left_out=lacking,
        ),
        _ratio(partial(_interval_scores, coverage), "msis", "MSIS", msis),
        Metric(
            name="interval_coverage",
            title="Interval coverage",
            higher_is_better=True,
            tally=partial(_tally, _hits),
            formula=mean,
            remark=partial(_remark_on_left_out, lacking),
            interval=Wilson(total_weight),
            about=About(
                "The share of actual values within their prediction interval.",
                "You check that the intervals keep their promise.",
                "Very wide intervals hold everything.",
            ),
        ),
        _ratio(_widths, "interval_width", "Interval width", width, left_out=lacking),
    ]
