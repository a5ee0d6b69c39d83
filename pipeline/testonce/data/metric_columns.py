"""Read the columns that the user's own metrics take, with the values that pandas would give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api import types

from testonce.config.custom_metrics import CustomMetricSettings
from testonce.core.errors import InputError
from testonce.data.column_types import read_as_text
from testonce.data.dataset import Dataset
from testonce.data.source import Source, is_list_cell
from testonce.data.table import Table
from testonce.metrics.functions import LISTED_TARGET, resolve_function
from testonce.metrics.row_columns import AS_WRITTEN


def add_metric_columns(
    dataset: Dataset, source: Source, custom: Mapping[str, CustomMetricSettings]
) -> Dataset:
    """Return the dataset with the columns that these metrics read, ready for `attach_columns`.

    Raises InputError if a function cannot be called, or names a column that it cannot have.
    """
    table, rows, added = dataset.table, dataset.rows, dict[str, Any]()
    for metric, stated in custom.items():
        key = f"metrics.custom.{metric}.columns"
        for name in resolve_function(metric, stated).columns.values():
            if (found := table.find(name, key)) == rows.roles.target or found not in rows.frame:
                raise InputError(
                    f"{key}: {found!r} is the target, the partition or a prediction. Remove it."
                )
            typed = rows.frame[found]
            if (cells := restore_words(table, found, typed)) is not typed or found != name:
                added[name + AS_WRITTEN] = cells
    target = rows.roles.target
    if custom and (target in source.list_columns or any(map(is_list_cell, table.frame[target]))):
        added[LISTED_TARGET] = True
    if not added:
        return dataset
    return replace(dataset, rows=replace(rows, frame=rows.frame.assign(**added)))


def restore_words(table: Table, name: str, typed: pd.Series) -> pd.Series:
    """Return a typed column, but with its words or booleans where typing made 0 and 1 of them."""
    if not types.is_float_dtype(typed) or not typed.dropna().isin((0, 1)).all():
        return typed
    words = read_as_text(table, name).iloc[typed.index].mask(typed.isna())
    if words.dropna().str.lower().isin(("true", "false")).all():
        return typed if typed.hasnans else typed.astype(bool)
    return words if words.dropna().str.isalpha().all() else typed
