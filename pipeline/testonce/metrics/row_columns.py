"""Attach to a payload the other columns of its rows that the user's metrics read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.outputs import P, Payload
from testonce.core.types import Array
from testonce.metrics.base import Metric
from testonce.metrics.functions import LISTED_TARGET

AS_WRITTEN = " (as written)"
"""The ending of a column that holds another's cells as a function is to get them."""
STORED_PREFIX = "column/"
"""What the name of an attached column starts with in predictions.parquet."""


def attach_columns(payload: P, metrics: Iterable[Metric[P]], rows: pd.DataFrame) -> P:
    """Return the payload with the columns of its `rows` that these metrics read."""
    arrays = {
        name: rows[source].to_numpy()
        for name in [*(name for metric in metrics for name in metric.columns), LISTED_TARGET]
        for source in (name, name + AS_WRITTEN)
        if source in rows
    }
    if not arrays:
        return payload
    records = np.empty(len(rows), [(name, values.dtype) for name, values in arrays.items()])
    for name, values in arrays.items():
        records[name] = values
    old: Any = payload
    attached: P = replace(old, row_columns=records)
    return attached


def list_row_columns(payload: Payload) -> dict[str, Array]:
    """Return a payload's attached columns, by their names in predictions.parquet."""
    if (records := payload.row_columns) is None:
        return {}
    return {STORED_PREFIX + name: records[name] for name in records.dtype.names or ()}


def restore_row_columns(stored: pd.DataFrame) -> pd.DataFrame:
    """Return the attached columns that a table of stored predictions has, by their own names."""
    names = {
        n: n.removeprefix(STORED_PREFIX) for n in stored.columns if n.startswith(STORED_PREFIX)
    }
    return stored[list(names)].rename(columns=names)
