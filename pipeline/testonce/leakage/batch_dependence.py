"""A model whose prediction for a row depends on the other rows in its batch."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from testonce.core.arrays import Floats, Ints
from testonce.core.finding import Finding
from testonce.data.hashing import hash_rows
from testonce.leakage.sample import hash_order
from testonce.leakage.suspicion import allow, crashed, not_applicable, passed

BATCH_ROWS = 256
TOLERANCE = 1e-4
"""Of the largest score. Single-precision sums differ by less between batch sizes."""


def batch_dependence(score: Callable[[pd.DataFrame], Floats], features: pd.DataFrame) -> Finding:
    """Score the same rows in different company, in at most six calls."""
    if len(features) < 2:
        return not_applicable("It takes two rows to make a batch.")
    try:
        with warnings.catch_warnings(action="ignore"):
            order = hash_order(hash_rows(features, features.columns))
            return _compare(score, features.iloc[order[:BATCH_ROWS]])
    except Exception as error:  # the user's model may raise anything
        return crashed(error)


def _compare(score: Callable[[pd.DataFrame], Floats], batch: pd.DataFrame) -> Finding:
    def scored(rows: Ints) -> Floats:
        return np.asarray(score(batch.iloc[rows]), dtype=np.float64).reshape(len(rows), -1)

    everyone = np.arange(len(batch))
    together = scored(everyone)
    if not np.isfinite(together).all():
        return not_applicable("The model gave scores that are not finite.")
    tolerance = TOLERANCE * np.abs(together).max()
    if not np.abs(scored(everyone) - together).max() <= tolerance:
        return Finding(
            status="warning",
            message="The model gives other scores each time it is called on the same rows.",
            remedy="Make prediction deterministic and free of state, or accept it: "
            f"{allow(['batch_dependence'])}.",
        )
    ranked = np.argsort(together[:, -1], kind="stable")
    companies = {
        "alone": ranked[-1:],
        "with one other row": ranked[:2],
        "among the rows that score highest": ranked[len(ranked) // 2 :],
        "in the reverse order": everyone[::-1],
    }
    for company, rows in companies.items():
        change = np.abs(scored(rows) - together[rows]).max()
        if not change <= tolerance:
            moves = f"moves by {change:.2g}" if np.isfinite(change) else "becomes undefined"
            return Finding(
                status="warning",
                message=f"A row's score {moves} when it is scored {company} instead of in a "
                f"batch of {len(batch)}, so the measured score depends on how rows are batched.",
                remedy="Learn means, ranks and counts in fit, never in transform or predict. If "
                f"the model always gets such batches: {allow(['batch_dependence'])}.",
            )
    return passed(f"Scores stay the same when {len(batch)} rows are batched in other ways.")
