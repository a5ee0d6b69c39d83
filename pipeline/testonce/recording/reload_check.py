"""Make synthetic rows on which to check that a reloaded model is unchanged.

A test checks it on development rows. Those are never stored, so retraining and monitoring need
rows of their own, which are kept beside the model with its predictions for them.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, TypeAdapter

from testonce.data.rows import Rows
from testonce.recording.distributions import WordIndex, count_levels, subsample
from testonce.runtime.columns import Column
from testonce.runtime.vocabulary import as_hashed
from testonce.stats.two_sample import WeightedUnits
from testonce.tasks.adapter import ModelAdapter, ReferencePredictions

_SYNTHETIC_ROWS = 30
_SAMPLED_ROWS = 2000
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_WORDS_PER_TEXT = 12
_NEUTRAL_WORDS = "a the and of to in is it i you for not no de la en que die und 1 2 的 是 の и में"
_STORABLE = TypeAdapter(ReferencePredictions, config=ConfigDict(allow_inf_nan=False))


def store_synthetic_reference(
    adapter: ModelAdapter,
    columns: Sequence[Column],
    development: Rows,
    path: Path,
    with_names: bool,
) -> ReferencePredictions:
    """Write synthetic rows to `path`, and return the model's predictions for them.

    If the model cannot predict such rows, nothing is written and the result is empty.
    """
    if not all(column.name in development.frame for column in columns):
        return []  # it reads scores that were made elsewhere
    rows = make_synthetic_rows(development, columns, with_names=with_names)
    try:
        with ignore_synthetic_row_warnings():
            predictions = _STORABLE.validate_python(adapter.reference_predictions(rows))
    except Exception:  # a user's model may refuse synthetic rows, or score them NaN
        return []
    rows.to_parquet(path)
    return predictions


@contextmanager
def ignore_synthetic_row_warnings() -> Iterator[None]:
    """Ignore what a model says of hashed categories, and of values that never occur together."""
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.filterwarnings("ignore", "Found unknown categories", UserWarning)
        yield


def make_synthetic_rows(
    rows: Rows, columns: Sequence[Column], *, with_names: bool = True
) -> pd.DataFrame:
    """Return rows of typical values that belong to nobody, and so can be stored.

    Unless `with_names`, they hold none of the data's categories or words, however common.
    """
    rows, rng = rows.take(subsample(len(rows), _SAMPLED_ROWS)), np.random.default_rng(0)
    codes = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
    units, cells_by_name = WeightedUnits.of(codes), {}
    for column in columns:
        cells = rows.frame[column.name]
        known = cells.notna().to_numpy()
        typical = (
            _typical_values(cells[known], column, units.take(known), with_names)
            if known.any()
            else [None]
        )
        drawn = [typical[i] for i in rng.integers(len(typical), size=_SYNTHETIC_ROWS)]
        cells_by_name[column.name] = pd.Series(drawn, dtype=cells.dtype)
    return pd.DataFrame(cells_by_name)


def _typical_values(
    cells: pd.Series, column: Column, units: WeightedUnits, with_names: bool
) -> list[Any]:
    if column.kind == "category":
        levels = cells.value_counts().index
        common = [name for name in count_levels(cells, units).names.values() if name in levels]
        return common if common and with_names else [*map(as_hashed, levels[:_SYNTHETIC_ROWS])]
    if column.kind == "text":
        words = [*WordIndex(cells, units).summary().words.names.values()] if with_names else []
        words = words or _NEUTRAL_WORDS.split()
        texts = np.random.default_rng(0).choice(words, (_SYNTHETIC_ROWS, _WORDS_PER_TEXT))
        return [" ".join(text) for text in texts]
    return list(np.sort(cells.to_numpy())[[int(q * len(cells)) for q in _QUANTILES]])
