"""Showing cells, rows and edits. What these return belongs in tables that quote rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from testonce.analyses.masking import excerpt, mask
from testonce.analyses.probing.search import Edit
from testonce.core.outputs import MISSING

_LONGEST = 160
_LEAD_IN = 40
_MOST_CELLS = 4


def shown(cell: Any, longest: int = _LONGEST) -> str:
    if pd.isna(cell):
        return MISSING
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.6g}"
    return excerpt(str(cell), longest)


def shown_row(row: "pd.Series[Any]", columns: Iterable[str], longest: int = _LONGEST) -> str:
    return "; ".join(f"{name}: {shown(row[name], longest)}" for name in dict.fromkeys(columns))


def shown_texts(row: "pd.Series[Any]", texts: Iterable[str]) -> list[str]:
    return [shown(row[name]) for name in texts]


def shown_change(before: "pd.Series[Any]", after: "pd.Series[Any]") -> tuple[str, str]:
    """The first few cells, before and after. Long texts start near their first difference."""
    sides: tuple[list[str], list[str]] = [], []
    for name in before.index[:_MOST_CELLS]:
        old, new = before[name], after[name]
        if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _LONGEST:
            old, new = mask(old), mask(new)
            unlike = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
            start = next(unlike, min(len(old), len(new))) - _LEAD_IN
            old, new = ("…" + text[start:] if start > 0 else text for text in (old, new))
        for side, cell in zip(sides, (old, new), strict=True):
            side.append(f"{name}: {shown(cell)}")
    more = f"; {len(before) - _MOST_CELLS} more" if len(before) > _MOST_CELLS else ""
    return "; ".join(sides[0]) + more, "; ".join(sides[1]) + more


def shown_edits(row: "pd.Series[Any]", edits: Sequence[Edit]) -> str:
    def one(edit: Edit) -> str:
        column, word = edit.part
        if word is None:
            return f"{column}: {shown(row[column])} → {shown(edit.value)}"
        if not edit.value:
            return f"delete “{shown(word)}”"
        return f"“{shown(word)}” → “{shown(edit.value)}”"

    return "; ".join(map(one, edits))
