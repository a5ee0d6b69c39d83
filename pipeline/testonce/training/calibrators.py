"""Fit sigmoid (Platt), isotonic and temperature scaling to held-out scores.

They are from Platt (1999), Zadrozny and Elkan (2002) and Guo et al. (2017), in that order.
"""

from typing import Literal

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, logsumexp
from sklearn.isotonic import IsotonicRegression

from testonce.core.types import Bools, Floats, Ints
from testonce.runtime.calibrators import (
    Calibrator,
    Isotonic,
    Sigmoid,
    Temperature,
    class_logits,
    one_vs_rest_logits,
)

CalibrationMethod = Literal["none", "sigmoid", "isotonic", "temperature"]

_MIN_ROWS_FOR_ISOTONIC = 1000
_TIE_BREAK = 1e-6  # the most by which it moves a probability
_MARGIN_REACH = 100  # times the largest margin that was seen


def list_candidate_methods(scores: Floats, are_margins: bool) -> list[CalibrationMethod]:
    """Return the calibration methods that are worth trying on these scores, simplest first."""
    methods: list[CalibrationMethod] = [] if are_margins else ["none"]
    if scores.shape[1] > 2:
        return [*methods, "temperature"]
    methods += ["sigmoid"] if are_margins else ["temperature", "sigmoid"]
    return [*methods, "isotonic"] if len(scores) >= _MIN_ROWS_FOR_ISOTONIC else methods


def fit_calibrator(
    method: CalibrationMethod, scores: Floats, target: Ints, weights: Floats, are_margins: bool
) -> Calibrator | None:
    """Fit a calibrator to scores of shape (n_rows, n_classes). None for the method "none".

    `target` holds the position of each row's class. Sigmoid and isotonic scaling fit one curve for
    two classes, and otherwise one for each class against the rest.
    """
    if method == "none":
        return None
    weights = weights / weights.mean()
    if method == "temperature":
        logits = class_logits(scores, are_margins)
        return Temperature(are_margins, _fit_temperature(logits, target, weights))
    classes = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    if method == "sigmoid":
        logits = one_vs_rest_logits(scores, are_margins)
        lines = np.array([_fit_platt(logits[:, c], target == c, weights) for c in classes])
        return Sigmoid(are_margins, lines[:, 0].copy(), lines[:, 1].copy())
    edge = 0.5 / len(target)  # a level of exactly 0 or 1 would claim certainty
    curves = [
        IsotonicRegression(y_min=edge, y_max=1 - edge).fit(scores[:, c], target == c, weights)
        for c in classes
    ]
    knots, levels = zip(*(_break_ties(curve, are_margins) for curve in curves), strict=True)
    return Isotonic(list(knots), list(levels))


def _break_ties(curve: IsotonicRegression, are_margins: bool) -> tuple[Floats, Floats]:
    """Return the curve's knots and levels, with a slight slope over all possible scores.

    The curve is flat on each step and beyond the scores that it was fitted on. A weak model has
    two or three steps, so without the slope, calibration would erase most of its ranking.
    """
    seen = curve.X_thresholds_
    reach = _MARGIN_REACH * max(float(np.abs(seen).max()), 1.0)
    knots = np.unique([*seen, *((-reach, reach) if are_margins else (0.0, 1.0))])
    levels = np.interp(knots, seen, curve.y_thresholds_)
    slope = (knots - knots[0]) / np.ptp(knots)
    return knots, (1 - _TIE_BREAK) * levels + _TIE_BREAK * slope


def _fit_temperature(logits: Floats, target: Ints, weights: Floats) -> float:
    """Return the temperature that minimises the weighted log loss."""
    # One row's worth of doubt keeps the temperature above zero where no held row is wrong.
    doubt = 1 / (len(target) + 1)
    own = (1 - doubt) * logits[np.arange(len(target)), target] + doubt * logits.mean(axis=1)

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(weights @ (logsumexp(logits * scale, axis=1) - own * scale))

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 6), options={"xatol": 1e-3}).x))


def _fit_platt(logits: Floats, is_class: Bools, weights: Floats) -> tuple[float, float]:
    """Return the slope and intercept of a sigmoid, fitted to Platt's smoothed targets.

    The slope is kept positive, so that the ranking of the rows does not change.
    """
    inside, outside = weights[is_class].sum(), weights[~is_class].sum()
    soft = np.where(is_class, (inside + 1) / (inside + 2), 1 / (outside + 2))
    scale = max(float(np.abs(logits).max()), 1.0)
    scaled, shares = logits / scale, weights / weights.sum()

    def loss(line: Floats) -> tuple[float, Floats]:
        z = line[0] * scaled + line[1]
        slope = shares * (expit(z) - soft)
        return shares @ (np.logaddexp(0, z) - soft * z), np.array([slope @ scaled, slope.sum()])

    line = minimize(loss, [1.0, 0.0], jac=True, bounds=[(1e-3, None), (None, None)], tol=1e-10).x
    return float(line[0] / scale), float(line[1])
