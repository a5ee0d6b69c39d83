"""Generate synthetic daily sales of a few shops, with planned promotions."""

import numpy as np
import pandas as pd


def generate(seed: int = 0, shops: int = 30, days: int = 280) -> pd.DataFrame:
    """Generate counts with a weekly season and a drifting level.

    A promotion is planned ahead, and raises sales. The visitors are counted only afterwards.
    """
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2025-01-06", periods=days)
    weekly = np.array([0.8, 0.85, 0.9, 1.0, 1.25, 1.5, 0.7])[dates.day_of_week]
    levels = rng.lognormal(3.4, 0.7, (shops, 1)) * np.exp(
        rng.normal(0, 0.012, (shops, days)).cumsum(axis=1)
    )
    promotion = rng.random((shops, days)) < 0.12
    expected = levels * weekly ** rng.uniform(0.5, 1.5, (shops, 1)) * (1 + 0.5 * promotion)
    return pd.DataFrame(
        {
            "shop": np.repeat([f"shop {number + 1}" for number in range(shops)], days),
            "date": np.tile(dates, shops),
            "location": rng.choice(["centre", "suburb", "station"], shops).repeat(days),
            "promotion": promotion.ravel(),
            "visitors": rng.poisson(4 * expected * rng.lognormal(0, 0.2, expected.shape)).ravel(),
            "sold": rng.poisson(expected).ravel(),
        }
    )
