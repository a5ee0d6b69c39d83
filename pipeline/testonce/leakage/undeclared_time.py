"""A column that looks like the time of each row, where none is declared."""

from typing import Any

import pandas as pd
from pandas.api import types

from testonce.leakage.column_names import words
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import (
    NO_FEATURES,
    Outcome,
    Suspicion,
    allow,
    not_applicable,
    passed,
    setting,
)
from testonce.splitting.split import TRAIN, VALIDATION

FEWEST_TIMES = 3
_BIRTH = {"birth", "birthdate", "birthday", "born", "dob"}
_STAMPS = {"at", "date", "datetime", "epoch", "time", "timestamp", "ts"}
_CLOCKS = {"date", "datetime", "period", "timestamp", "year"}
# Years, YYYYMM, YYYYMMDD, and Unix seconds or milliseconds from 1990 on.
_CALENDARS = [(1900, 2100), (190001, 210012), (19000101, 21001231), (6e8, 4e9), (6e11, 4e12)]


def undeclared_time(subject: Subject) -> Outcome:
    roles = subject.roles
    if subject.outline.times is not None:
        return not_applicable("A time is declared.")
    if not len(subject.development) or not roles.content:
        return NO_FEATURES
    frame, partition = subject.sample.rows.frame, subject.sample.partition
    suspicions = []
    for name, dtype in frame.dtypes.items():
        if name in (roles.target, roles.group, roles.weight):
            continue
        if not _could_be_time(str(name), dtype) or not _holds_times(cells := frame[name]):
            continue
        held = cells[partition == VALIDATION].dropna()
        if len(held) and held.min() > cells[partition == TRAIN].max():
            continue
        first, last = (_spell(instant) for instant in (cells.min(), cells.max()))
        evidence = f"{name!r} looks like a time, from {first} to {last}, but the split ignores it."
        suspicions.append(Suspicion("warning", [str(name)], evidence, _remedy))
    return suspicions or passed("No column looks like a time that the split ignores.")


def _could_be_time(name: str, dtype: Any) -> bool:
    parts = words(name)
    if _BIRTH.intersection(parts):
        return False
    is_named = bool(parts) and (parts[-1] in _STAMPS or "_".join(parts) in _CLOCKS)
    return types.is_datetime64_any_dtype(dtype) or (is_named and types.is_numeric_dtype(dtype))


def _holds_times(cells: "pd.Series") -> bool:
    """A number named `response_time` is a duration unless its values are those of a calendar."""
    if cells.nunique() < FEWEST_TIMES:
        return False
    if types.is_datetime64_any_dtype(cells) or "_".join(words(str(cells.name))) in _CLOCKS:
        return True
    return any(low <= cells.min() and cells.max() <= high for low, high in _CALENDARS)


def _spell(instant: pd.Timestamp | float) -> str:
    return f"{instant:%Y-%m-%d}" if isinstance(instant, pd.Timestamp) else f"{instant:.15g}"


def _remedy(columns: list[str]) -> str:
    return (
        f"If the model will predict later rows: {setting('data.time', columns[0])}. "
        f"Otherwise: {allow(columns)}."
    )
