"""Fit split conformal prediction intervals to the errors on held-out rows.

The method is that of Lei et al. (2018). Its handling of row weights and repeated rows is testonce's
own.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from testonce.core.format import format_number
from testonce.core.types import Bools, Floats, Ints
from testonce.data.rows import Rows
from testonce.metrics.base import row_weights
from testonce.metrics.regression import RegressionPredictions
from testonce.runtime.regression import IntervalHead
from testonce.runtime.system import Head
from testonce.training.learner import FittedHead

_CROSS_FIT_FOLDS = 5
_TOLERANCE = 1e-12
_MIN_ROWS_FOR_FLOOR = 100


@dataclass(frozen=True)
class ConformalCalibration:
    """The held-out errors from which the radius of an interval is read."""

    errors: Floats
    """The absolute errors."""
    weights: Floats
    rows: Ints
    """Which row each error is of. A row that repeated k-fold lists several times counts once."""
    coverage: float

    def radius(self, among: Bools | None = None) -> float | None:
        """Return the ⌈(n + 1) × coverage⌉-th smallest of n errors, or None if they are too few.

        `among` restricts it to some of the rows.
        """
        order = self._order if among is None else self._order[among[self._order]]
        if not len(order):
            return None
        shares = self._shares[order]
        running = shares.cumsum()
        next_weight = shares @ self.weights[order] / running[-1]
        rank = running.searchsorted(self.coverage * (running[-1] + next_weight) * (1 - _TOLERANCE))
        return float(self.errors[order[rank]]) if rank < len(order) else None

    def cross_fitted_radii(self, components: Ints) -> Floats:
        """Return each row's radius from the other four fifths of the components, or NaN."""
        first, codes = np.unique(components, return_index=True, return_inverse=True)[1:]
        parts = (np.argsort(np.argsort(first)) % _CROSS_FIT_FOLDS)[codes]
        radii = [self.radius(parts != part) for part in range(_CROSS_FIT_FOLDS)]
        return np.array(radii, np.float64)[parts]

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.errors, kind="stable")

    @cached_property
    def _shares(self) -> Floats:
        _, row, repeats = np.unique(self.rows, return_inverse=True, return_counts=True)
        return self.weights / repeats[row]


def fit_intervals(
    payload: RegressionPredictions, rows: Rows, components: Ints, coverage: float
) -> FittedHead[RegressionPredictions]:
    """Fit intervals to the errors on held-out rows, whose own intervals are cross-fitted."""
    weights = row_weights(len(rows), rows.weights)
    conformal = ConformalCalibration(np.abs(payload.errors), weights, rows.positions, coverage)
    radius, level = conformal.radius(), format_level(coverage)
    head = IntervalHead(radius, payload.predictors, _find_floor(payload.target))
    return FittedHead(
        head,
        _with_interval(payload, head, conformal.cross_fitted_radii(components)),
        calibration=f"none: too few validation rows for {level} intervals"
        if radius is None
        else f"{level} conformal intervals of ±{format_number(radius)}"
        + ", never below 0" * (head.floor is not None),
    )


def _find_floor(targets: Floats) -> float | None:
    """Return 0 if the targets are counts, or are many and never negative."""
    is_telling = len(targets) >= _MIN_ROWS_FOR_FLOOR or not (targets % 1).any()
    return 0.0 if is_telling and targets.min() >= 0 else None


def apply_intervals(payload: RegressionPredictions, head: Head) -> RegressionPredictions:
    """Add a fitted head's intervals to predictions. They are NaN where none could be fitted."""
    assert isinstance(head, IntervalHead)
    radius = np.nan if head.radius is None else head.radius
    return _with_interval(replace(payload, predictors=head.predictors), head, radius)


def format_level(coverage: float) -> str:
    """Write a coverage as a percentage, such as "90%"."""
    return f"{100 * coverage:g}%"


def _with_interval(
    payload: RegressionPredictions, head: IntervalHead, radius: Floats | float
) -> RegressionPredictions:
    lower, upper = head.surround(payload.prediction, radius)
    return replace(payload, lower=lower, upper=upper)
