"""Generate synthetic verdicts on two systems' replies, with a judge that favours long ones."""

import numpy as np
import pandas as pd

_SYSTEMS = {"brief": (0.6, 60), "wordy": (0.1, 240)}
"""Each system's quality, and the typical length of its replies."""
_LENGTH_BONUS = 0.6


def generate(rows: int = 2000, rated: float = 0.15, seed: int = 0) -> pd.DataFrame:
    """Generate a judge's verdict on every reply, and a simulated person's on a share of them."""
    rng = np.random.default_rng(seed)
    ease, is_rated = rng.normal(0, 0.8, rows), rng.random(rows) < rated
    table = pd.DataFrame({"id": [f"r{row}" for row in range(rows)]})
    for system, (quality, typical) in _SYSTEMS.items():
        length = np.round(typical * rng.lognormal(0, 0.5, rows)).astype(int)
        merit = ease + quality + rng.normal(0, 0.6, rows)
        seen = merit + _LENGTH_BONUS * np.log(length / 100) + rng.normal(0, 0.3, rows)
        table[system] = np.where(seen > 0, "pass", "fail")
        table[f"{system}_human"] = pd.Series(np.where(merit > 0, "pass", "fail")).where(is_rated)
        table[f"{system}_length"] = length
    return table
