"""The cells of tables that list rows, and of those that list paired tests."""

import pandas as pd

from testonce.analyses.grouping import ordered_values, written
from testonce.analyses.masking import excerpt
from testonce.core.arrays import Ints
from testonce.core.estimate import Comparison, Estimate
from testonce.core.outputs import MISSING, Outputs, P
from testonce.core.section import Cell
from testonce.data.rows import Rows

Columns = dict[str, list[Cell]]
_SUMMARY_FEATURES = 20
_SUMMARY_CHARACTERS = 300


def as_rows(columns: Columns) -> list[list[Cell]]:
    return [list(row) for row in zip(*columns.values(), strict=True)]


def identities(outputs: Outputs[P], positions: Ints) -> Columns:
    """Each row's number in the file, and its id if it has one."""
    columns: Columns = {"row": [str(row) for row in outputs.sample.rows[positions]]}
    if outputs.ids is not None:
        columns["id"] = [str(name) for name in outputs.ids[positions]]
    return columns


def values(rows: Rows, column: str, positions: Ints) -> list[Cell]:
    cells = rows.frame[column].iloc[positions]
    ordered = ordered_values(cells)
    if ordered is None:
        return [None if pd.isna(cell) else str(cell) for cell in cells]
    return [None if pd.isna(cell) else written(cell) for cell in ordered]


def summaries(rows: Rows, positions: Ints) -> Columns:
    """The features in one narrow column, texts first."""
    names = list(dict.fromkeys([*rows.roles.named("text"), *rows.roles.named()]))
    if not names:
        return {}
    shown = {name: values(rows, name, positions) for name in names[:_SUMMARY_FEATURES]}
    prefixes = [f"{name}: " if len(names) > 1 else "" for name in shown]
    more = ["…"] if len(shown) < len(names) else []
    return {"input": ["; ".join([*map(_briefly, prefixes, row), *more]) for row in as_rows(shown)]}


def difference(found: Comparison, rows: int) -> Estimate:
    return Estimate(
        value=found.difference, ci=found.ci, method=found.method, n=rows, reason=found.reason
    )


def _briefly(prefix: str, cell: Cell) -> str:
    return prefix + (MISSING if cell is None else excerpt(str(cell), _SUMMARY_CHARACTERS))
