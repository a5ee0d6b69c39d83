"""Calibrate prediction intervals on a backtest's errors, for each step ahead.

The intervals are split conformal ones (Lei et al., 2018) on errors in units of each series' recent
changes. Pooling neighbouring steps, and allowing for errors from one origin being alike, are
testonce's own.
"""

import numpy as np
from scipy.stats import rankdata

from testonce.core.types import Floats, Ints

_MIN_ERRORS_A_STEP = 200
"""A step with fewer borrows from its neighbours."""
_MAX_ERRORS = 200_000


def number_windows(ages: Ints, codes: Ints, horizon: int) -> Ints:
    """Give one code to the rows of a series within one horizon. `ages` count steps from the end."""
    return np.asarray(ages // horizon * (codes.max() + 1) + codes)


def fit_radii(
    errors: Floats, steps: Ints, windows: Ints, horizon: int, coverage: float
) -> Floats | None:
    """Return the radius of each step ahead, shape (horizon,), or None if the errors are too few.

    The arrays have the shape (rows,). `errors` are absolute and scaled. Rows with the same code in
    `windows` are of one series and one stretch of time, and so are not independent.
    """
    if len(errors) * (1 - coverage) < coverage - 1e-9:
        return None
    if len(errors) > _MAX_ERRORS:
        kept = np.unique(windows, return_inverse=True)[1] % -(-len(errors) // _MAX_ERRORS) == 0
        errors, steps, windows = errors[kept], steps[kept], windows[kept]
    growth = _fit_growth(errors, steps, horizon)
    order = np.argsort(steps, kind="stable")
    scores, steps = (errors / growth[steps - 1])[order], steps[order]
    windows = np.unique(windows[order], return_inverse=True)[1]
    likeness = _correlate_within(rankdata(scores), windows)
    before = np.searchsorted(steps, np.arange(1, horizon + 2))
    reaches, radii = np.arange(horizon), np.empty(horizon)
    for step in range(horizon):
        starts = before[np.maximum(step - reaches, 0)]
        stops = before[np.minimum(step + reaches + 1, horizon)]
        reach = min(int(np.searchsorted(stops - starts, _MIN_ERRORS_A_STEP)), horizon - 1)
        pool = slice(starts[reach], stops[reach])
        sizes = np.bincount(windows[pool])
        count = sizes.sum() / (1 + likeness * (sizes @ sizes / sizes.sum() - 1))
        # Of n independent errors, the k-th smallest holds a new one with the chance k / (n + 1).
        level = np.clip((coverage * (count + 1) - 0.5) / count, 0, 1)
        radii[step] = np.quantile(scores[pool], level, method="hazen")
    return np.asarray(radii * growth)


def _fit_growth(errors: Floats, steps: Ints, horizon: int) -> Floats:
    """Fit a power of the step, between 0 and 1, to the mean error. Return it for each step."""
    counts = np.bincount(steps - 1, minlength=horizon)
    means = np.bincount(steps - 1, errors, horizon) / np.maximum(counts, 1)
    logs, power = np.log(np.arange(1, horizon + 1)), 0.0
    if np.count_nonzero(seen := means > 0) > 1:
        power = np.polyfit(logs[seen], np.log(means[seen]), 1, w=np.sqrt(counts[seen]))[0]
    return np.asarray(np.exp(np.clip(power, 0, 1) * logs))


def _correlate_within(values: Floats, windows: Ints) -> float:
    """Return the intraclass correlation of values in the same window, from 0 to 1."""
    centred, sizes = values - values.mean(), np.bincount(windows)
    pairs, squares = sizes @ (sizes - 1), centred @ centred
    if not pairs or not squares or len(sizes) < 3:
        return 1.0
    products = (np.bincount(windows, centred) ** 2).sum() - squares
    # Centring on the mean of few windows takes a window's worth off the estimate.
    return float(np.clip(products / pairs / (squares / len(values)) + 1 / len(sizes), 0, 1))
