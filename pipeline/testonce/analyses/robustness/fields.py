"""Changes to the fields of a table. Each takes cells, typical training cells and a generator."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator

from testonce.core.arrays import Floats

Change = Callable[[pd.DataFrame, pd.DataFrame, Generator], pd.DataFrame]

UNSEEN = "(unseen category)"

_NORMAL_IQR = 1.349


def moved(cells: pd.DataFrame, typical: pd.DataFrame, steps: Floats | float) -> pd.DataFrame:
    """Move numbers by `steps` spreads, within the training range, keeping whole numbers whole.

    The spread is a standard deviation taken from the quartiles, so outliers do not widen it. Where
    those coincide it is the cell's distance from them: the zeros of a mostly-zero column stay.
    """
    values, known = cells.to_numpy(np.float64), typical.to_numpy(np.float64)
    gaps = np.isnan(known)
    # Sorting puts the gaps last. np.nanquantile would loop over the columns, and warn.
    last = np.maximum((~gaps).sum(axis=0) - 1, 0)
    places = np.round(np.outer([0, 0.25, 0.75, 1], last)).astype(np.intp)
    low, first, third, high = np.nan_to_num(np.take_along_axis(np.sort(known, axis=0), places, 0))
    spread = np.where(third > first, (third - first) / _NORMAL_IQR, np.abs(values - first))
    step = steps * spread
    whole = (gaps | (known == np.round(known))).all(axis=0)
    result = values + np.where(whole, np.round(step), step)
    result = np.clip(result, np.minimum(low, values), np.maximum(high, values))
    return pd.DataFrame(result, index=cells.index, columns=cells.columns)


def noise(spreads: float) -> Change:
    return lambda cells, typical, rng: moved(cells, typical, rng.normal(0, spreads, cells.shape))


def blanks(share: float) -> Change:
    return lambda cells, typical, rng: cells.mask(rng.random(cells.shape) < share)


def unseen(share: float) -> Change:
    return lambda cells, typical, rng: cells.mask(rng.random(cells.shape) < share, UNSEEN)
