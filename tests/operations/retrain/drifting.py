"""A synthetic table whose rule drifts, as a scheduler finds it month after month."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2022-01-01")
DELAY = pd.Timedelta(days=30)


def drifting_orders(months=24, per_month=300, seed=0):
    """At first `price` decides whether an order is returned, and by the end `distance` does."""
    rng, rows = np.random.default_rng(seed), months * per_month
    share = np.arange(rows) / rows
    days = (START + pd.DateOffset(months=months) - START).days
    price, distance, weight = rng.normal(size=(3, rows)).round(4)
    channel = rng.choice(["web", "app", "phone"], rows)
    angle = share * np.pi * 0.75
    risk = 2.5 * (np.cos(angle) * price + np.sin(angle) * distance) + 0.5 * weight
    # Returns also grow more common in the first third.
    risk += 0.5 * (channel == "app") - 4.2 + 3.7 * np.minimum(3 * share, 1)
    return pd.DataFrame(
        {
            "order": [f"o{number:05d}" for number in range(rows)],
            "day": START + pd.to_timedelta((share * days).astype(int), unit="D"),
            "price": price,
            "distance": distance,
            "weight": weight,
            "channel": channel,
            "returned": np.where(rng.random(rows) < 1 / (1 + np.exp(-risk)), "yes", "no"),
        }
    )


def extract(table, today, target="returned"):
    """The rows before `today`. Those of the last 30 days have no label yet."""
    known = table[table["day"] < today]
    return known.assign(**{target: known[target].mask(known["day"] >= today - DELAY)})
