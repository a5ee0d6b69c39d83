"""Recognising row numbers and keys, which must not become features by accident."""

import re

import pandas as pd

from testonce.runtime.columns import Kind

_KEY_WORDS = {"id", "uid", "uuid", "guid", "key", "identifier"}
_ROW_NUMBER = re.compile(r"(unnamed.*|index|idx|row|row ?(number|num|no)|level 0|no|nr|)")
_ENOUGH_TO_JUDGE = 20


def is_identifier(name: str, cells: pd.Series, kind: Kind) -> bool:
    """Whether a column names its rows, or the people behind them, instead of describing them."""
    if kind not in ("number", "category") or (
        kind == "number" and (cells.to_numpy() % 1 > 0).any()
    ):
        return False
    if len(values := cells.dropna()) < 2:
        return False
    distinct = values.nunique()
    share = distinct / len(values)
    words = _words(name)
    if words and words[-1] in _KEY_WORDS:
        # A store_id with twenty values is a category; a customer_id with thousands is not.
        return share >= 0.5 or (distinct > 100 and share >= 0.05)
    if _ROW_NUMBER.fullmatch(" ".join(words)):
        return share >= 0.5
    if len(values) < _ENOUGH_TO_JUDGE:
        return False
    if kind == "category":
        return share >= 0.95
    return share == 1 and values.max() - values.min() < 1.5 * distinct


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())
