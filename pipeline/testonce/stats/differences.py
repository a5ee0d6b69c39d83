"""The tests of a difference between two systems on the same rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from testonce.core.arrays import Floats
from testonce.stats.intervals import ALPHA

POWER = 0.8


@dataclass(frozen=True)
class Difference:
    value: float
    ci: tuple[float, float] | None
    p: float
    detectable: float | None
    method: str


def t_test(value: float, error: float, freedom: float, method: str) -> Difference:
    critical, powered = stdtrit(freedom, [1 - ALPHA / 2, POWER])
    return Difference(
        value=value,
        ci=(value - critical * error, value + critical * error),
        p=float(2 * stdtr(freedom, -abs(value) / error)),
        detectable=float((critical + powered) * error),
        method=method,
    )


def mcnemar(differences: Floats) -> Difference:
    """The exact test on rows scored 1, 0 or -1, with Bonett and Price's interval."""
    wins, losses, rows = (
        int((differences > 0).sum()),
        int((differences < 0).sum()),
        len(differences),
    )
    p = min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
    centre, discordant = (wins - losses) / (rows + 2), (wins + losses + 2) / (rows + 2)
    reach = ndtri(1 - ALPHA / 2) * math.sqrt((discordant - centre**2) / (rows + 2))
    value, low, high = (wins - losses) / rows, centre - reach, centre + reach
    # The interval is approximate, and must not claim a sign that the exact test cannot.
    held = (value, 0.0) if p >= ALPHA else (value,)
    return Difference(
        value=value,
        ci=(max(-1.0, min(low, *held)), min(1.0, max(high, *held))),
        p=p,
        detectable=float((ndtri(1 - ALPHA / 2) + ndtri(POWER)) * math.sqrt(discordant / rows)),
        method="McNemar, exact",
    )


def delong_error(parts: list[Floats]) -> tuple[float, float]:
    """The standard error and Welch's degrees of freedom, from the differences of placements."""
    variances = np.array([part.var(ddof=1) / len(part) for part in parts])
    freedoms = np.array([len(part) - 1 for part in parts])
    if not variances.any():
        return 0.0, 1.0
    return math.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / freedoms).sum()


def nadeau_bengio_error(differences: Floats, held_to_fitted: float) -> float:
    """The standard error of a mean over folds, widened since their training rows overlap."""
    return math.sqrt((1 / len(differences) + held_to_fitted) * differences.var(ddof=1))
