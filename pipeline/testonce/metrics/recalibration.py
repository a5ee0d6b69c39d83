"""The slope and intercept of the logistic curve that would correct the probabilities.

Each is fitted once. A resample then averages the rows' pseudo-values, which gives the refitted
coefficient to first order.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from testonce.core.arrays import Bools, Floats
from testonce.metrics.calibration import CLIP
from testonce.metrics.classified import Classified
from testonce.metrics.metric import About, Metric, Student, UndefinedError
from testonce.metrics.scores import forecasts_of
from testonce.metrics.tallies import Sums, mean, tally_of_mean

MOST_STEPS = 100
MOST_LEVERAGE = 0.75


def _logits_and_outcomes(payload: Classified, weights: Floats) -> tuple[Floats, Bools]:
    forecasts, came_true = forecasts_of(payload)
    if not (weights[came_true].any() and weights[~came_true].any()):
        raise UndefinedError("every row has the same outcome")
    return logit(np.clip(forecasts, CLIP, 1 - CLIP)), came_true


def _pseudo_values(estimate: float, influence: Floats, leverage: Floats, shares: Floats) -> Sums:
    # A row pulls the fit towards itself and so hides part of its own influence.
    influence = influence / (1 - np.minimum(leverage, MOST_LEVERAGE))
    return tally_of_mean(estimate + influence - (shares * influence).sum())


def _tally_intercept(payload: Classified, weights: Floats) -> Sums:
    logits, outcomes = _logits_and_outcomes(payload, weights)
    shares = weights / weights.sum()
    intercept = brentq(lambda shift: (shares * (outcomes - expit(logits + shift))).sum(), -99, 99)
    fitted = expit(logits + intercept)
    curvature = shares * fitted * expit(-logits - intercept)
    information = curvature.sum()
    return _pseudo_values(
        intercept, (outcomes - fitted) / information, curvature / information, shares
    )


def _tally_slope(payload: Classified, weights: Floats) -> Sums:
    logits, outcomes = _logits_and_outcomes(payload, weights)
    true, false = logits[outcomes & (weights > 0)], logits[~outcomes & (weights > 0)]
    if true.min() == true.max() == false.min() == false.max():
        raise UndefinedError("every row has the same probability")
    if true.min() >= false.max() or false.min() >= true.max():
        raise UndefinedError("the probabilities separate the outcomes, so the slope is infinite")
    del true, false
    shares, signs = weights / weights.sum(), np.where(outcomes, np.int8(-1), np.int8(1))

    def loss(linear: Floats) -> float:
        return float((shares * np.logaddexp(0, signs * linear)).sum())

    slope, linear = 0.0, np.full(len(logits), logit(shares[outcomes].sum()))
    lowest = loss(linear)
    for _ in range(MOST_STEPS):
        fitted = expit(linear)
        residuals, curvature = outcomes - fitted, shares * fitted * (1 - fitted)
        del fitted  # on many rows, this loop is the peak of a command's memory
        # Centred like this, Newton's steps for the two coefficients are independent.
        centred = logits - (curvature * logits).sum() / curvature.sum()
        information = (curvature * centred**2).sum()
        influence = centred * residuals / information
        step = (shares * influence).sum()
        move = step * centred + (shares * residuals).sum() / curvature.sum()
        del residuals
        if np.abs(move).max() < 1e-7:
            del move, linear
            leverage = curvature * (1 / curvature.sum() + centred**2 / information)
            return _pseudo_values(slope + step, influence, leverage, shares)
        del curvature, centred, influence
        while (reached := loss(linear + move)) > lowest + 1e-12:
            step, move = step / 2, move / 2
        slope, linear, lowest = slope + step, linear + move, reached
    raise UndefinedError("the fit of the slope does not converge")


def recalibration_metrics() -> Iterator[Metric[Classified]]:
    yield Metric(
        name="calibration_slope",
        title="Calibration slope",
        higher_is_better=None,
        bounds=(-math.inf, math.inf),
        needs=frozenset({"probabilities"}),
        tally=_tally_slope,
        formula=mean,
        interval=Student(),
        about=About(
            "The slope of a logistic regression of the outcome on the logit of the probability "
            "that `ece` reads. 1 is ideal; below 1, probabilities are too extreme.",
            "To tell overconfidence from underconfidence.",
            "A slope of 1 allows every probability to be too high, or the curve to bend.",
        ),
    )
    yield Metric(
        name="calibration_intercept",
        title="Calibration intercept",
        higher_is_better=None,
        bounds=(-math.inf, math.inf),
        needs=frozenset({"probabilities"}),
        tally=_tally_intercept,
        formula=mean,
        interval=Student(),
        about=About(
            "The intercept of that regression with the slope held at 1. 0 is ideal; below 0, "
            "probabilities are too high on the whole.",
            "To notice a shift in prevalence, or the effect of class weights.",
            "Errors in opposite directions cancel.",
        ),
    )
