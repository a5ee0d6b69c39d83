"""Means and shares over probed rows, with intervals that respect groups."""

import numpy as np

from testonce.core.arrays import Array, Ints
from testonce.core.estimate import Estimate
from testonce.stats.intervals import t_quantile, wilson


def mean_of(values: Array, units: Ints) -> Estimate:
    """The mean with a t interval, whose standard error treats each unit as one observation."""
    if not len(values):
        return Estimate(value=None, n=0, reason="no rows")
    mean = float(np.mean(values))
    totals = np.bincount(np.unique(units, return_inverse=True)[1], weights=values - mean)
    if len(totals) < 2:
        return Estimate(value=mean, n=len(values), reason="an interval needs two independent rows")
    error = np.sqrt(np.sum(totals**2) * len(totals) / (len(totals) - 1)) / len(values)
    reach = float(t_quantile(len(totals)) * error)
    return Estimate(value=mean, ci=(mean - reach, mean + reach), method="t", n=len(values))


def share_of(hits: Array, units: Ints) -> Estimate:
    """The share with Wilson's interval, cautiously counting each unit as one observation."""
    if not len(hits):
        return Estimate(value=None, n=0, reason="no rows")
    share = float(np.mean(hits))
    low, high = np.clip(wilson(share, len(np.unique(units))), (0, share), (share, 1))
    return Estimate(value=share, ci=(low, high), method="Wilson", n=len(hits))
