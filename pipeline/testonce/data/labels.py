"""Read class labels: merge their spellings, handle rare classes, and choose the positive one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Array, Bools, Ints
from testonce.data.column_types import infer_column, read_as_text
from testonce.data.table import Table
from testonce.runtime.columns import TRUTH_WORDS, convert

RARE = "(rare)"

_MAX_NUMBERED_CLASSES = 20
_LOOKS_MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"}
_TRUTH = {word: value for pair in TRUTH_WORDS for value, word in enumerate(pair)}
_NEGATIVES = {
    "1": {"0", "-1"},
    "+1": {"0", "-1"},
    "true": {"false"},
    "t": {"f"},
    "yes": {"no"},
    "y": {"n"},
    "positive": {"negative"},
    "pos": {"neg"},
}


@dataclass(frozen=True)
class Target:
    """The target column, as its task reads it."""

    values: pd.Series
    set_aside: dict[str, Bools] = field(default_factory=dict)
    """Masks of the rows that cannot be used, by reason."""
    warnings: list[str] = field(default_factory=list)
    holds_sets: bool = False
    """Whether each value is a set of labels, written as a sorted JSON list."""


def read_numeric_target(table: Table, name: str, settings: DataSettings) -> Target:
    """Read the target as numbers, and refuse an infinite one."""
    column = infer_column(table, name, settings, kind="number")
    values = convert(table.frame[name], column)
    unread = table.frame[name][values.isna()]  # features would count these as missing
    numbers = pd.to_numeric(unread.astype("str"), errors="coerce")
    if (infinite := unread.index[np.isinf(numbers.to_numpy(np.float64))]).size:
        raise InputError(
            f"{table.where(infinite[0])}: {name!r} is infinite. Correct it, or remove the row."
        )
    return Target(values)


def normalise_label(label: str) -> str:
    """Normalise a label's case and trailing zeros, so that its spellings compare equal."""
    return re.sub(r"^([+-]?\d+)\.0+$", r"\1", label).casefold()


def match_labels(written: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Map each label from another column or file to the position of its class, or to -1.

    Another spelling of the same value counts: `True` is `1`, and `2.50` is `2.5`. Among numbered
    classes it does not where either side uses both spellings, and so means two things by them.
    """
    labels = list(dict.fromkeys(written))
    exact = {label: code for code, label in enumerate(classes)}
    by_key = {normalise_label(label): code for label, code in reversed(exact.items())}
    codes = {label: exact.get(label, by_key.get(normalise_label(label), -1)) for label in labels}
    values = {_parse_label(label, binary=True) for label in classes}
    binary = all(value in (0, 1) or isinstance(value, str) for value in values)
    by_value: dict[object, list[int]] = {}
    for label, code in exact.items():
        by_value.setdefault(_parse_label(label, binary=binary), []).append(code)
    taken = set(codes.values())
    for label in (label for label in labels if codes[label] < 0):
        equal = by_value.get(_parse_label(label, binary=binary), [])
        if len(equal) == 1 and (binary or equal[0] not in taken):
            codes[label] = equal[0]
    return codes


def _parse_label(label: str, *, binary: bool) -> object:
    key = normalise_label(label)
    if binary and key in _TRUTH:
        return _TRUTH[key]
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d{1,3})?", key, re.ASCII):
        return Decimal(key.replace(",", "."))
    return re.sub(r"(?<=^\d{4}-\d\d-\d\d)[ t]00:00:00(\.0+)?$", "", key)


def read_labels(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
    """Read classes as written. Only the rows in `non_test` decide spellings and rarity."""
    labels = read_as_text(table, name)
    labels = labels.mask(labels.isin(settings.unlabelled))
    warnings = [
        f"{label!r} counts as a class. If it means no label, set data.unlabelled={label}."
        for label in sorted(labels.dropna().unique())
        if label in _LOOKS_MISSING
    ]
    if _are_many_numbers(distinct := labels.dropna().unique()):
        warnings.append(
            f"Column {name!r} has {len(distinct):,} different numbers, and each counts as a class. "
            "If it is a quantity, set task=regression."
        )
    if settings.merge_labels and (respelt := _map_to_commonest_spelling(labels, non_test)):
        labels = labels.replace(respelt)
        pairs = ", ".join(f"{old!r} as {new!r}" for old, new in list(respelt.items())[:5])
        warnings.append(f"Read the labels {pairs}. data.merge_labels=false keeps them apart.")
    counts = labels.iloc[non_test].value_counts().reindex(labels.dropna().unique(), fill_value=0)
    rare = sorted(counts.index[counts < settings.min_class_rows])
    if settings.rare == "keep" or not rare:
        return Target(labels, warnings=warnings)
    is_rare = labels.isin(rare).to_numpy()
    what = f"{is_rare.sum():,} rows of the rare classes {quote_names(rare)}"
    if settings.rare == "drop":
        return Target(labels, {"rare_class": is_rare}, [*warnings, f"Set aside {what}."])
    return Target(labels.mask(is_rare, RARE), {}, [*warnings, f"Merged {what} into {RARE!r}."])


def require_classes(labels: Array, column: str, *, is_split: bool = False) -> None:
    """Raise `InputError` unless the labels are two or more classes, and not a quantity.

    `is_split` says that the rows come in partitions, which may leave a class a single row.
    """
    counts = pd.Series(labels).value_counts()
    if len(counts) < 2:
        raise InputError(
            f"Column {column!r} has one class only, {quote_names(counts.index)}. Classification "
            "needs two: check data.target."
        )
    if _are_many_numbers(counts.index) and (
        counts.median() < 5 or (counts.min() == 1 and not is_split)
    ):
        raise InputError(
            f"Column {column!r} has {len(counts):,} different numbers, so it looks like a "
            "quantity. Set task=regression to predict it. If they are classes, set "
            "data.rare=merge."
        )


def _are_many_numbers(distinct: Any) -> bool:
    return len(distinct) > _MAX_NUMBERED_CLASSES and bool(
        pd.to_numeric(pd.Series(distinct), errors="coerce").notna().all()
    )


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in natural order, with 2 before 10."""
    return sorted(set(labels), key=lambda label: (_natural_key(label), label))


def find_label(label: str, classes: Sequence[str], key: str) -> int:
    """Return the position of a label that config `key` names. It must match as written."""
    wanted = label.strip()
    if wanted in classes:
        return classes.index(wanted)
    # Booleans and whole numbers have no one spelling that survives YAML, Python and Parquet.
    if re.fullmatch(r"true|false|[+-]?\d+", normalise_label(wanted)):
        for position, known in enumerate(classes):
            if normalise_label(known) == normalise_label(wanted):
                return position
    raise InputError(f"{key} names {label!r}, but the labels are {quote_names(classes, limit=12)}.")


def choose_positive_label(
    classes: Sequence[str], labels: Array, stated: str | None
) -> tuple[str, str]:
    """Return the positive one of two classes, and the reason for the choice."""
    if stated is not None:
        return classes[find_label(stated, classes, "data.positive")], "set by data.positive"
    if (evident := find_evident_positive(classes)) is not None:
        return evident, "as the labels say"
    first, second = (np.sum(labels == label) for label in classes)
    if first == second:
        return classes[1], "the later of two equally common labels"
    return classes[0 if first < second else 1], "the rarer label"


def find_evident_positive(classes: Sequence[str]) -> str | None:
    """Return the positive one of two classes if their names tell, as `yes` and `no` do."""
    for positive, negative in (classes, classes[::-1]):
        yes, no = normalise_label(positive), normalise_label(negative)
        if no in _NEGATIVES.get(yes, ()) or re.fullmatch(rf"(not?|non)[ _-]?{re.escape(yes)}", no):
            return positive
    return None


def _map_to_commonest_spelling(labels: pd.Series, non_test: Ints) -> dict[str, str]:
    counts = labels.iloc[non_test].value_counts()
    spellings = sorted(labels.dropna().unique(), key=lambda label: (-counts.get(label, 0), label))
    chosen: dict[str, str] = {}
    for label in spellings:
        chosen.setdefault(normalise_label(label), label)
    return {
        label: chosen[normalise_label(label)]
        for label in spellings
        if chosen[normalise_label(label)] != label
    }


def _natural_key(label: str) -> list[tuple[int, str]]:
    parts = re.split(r"([0-9]+)", label.casefold())
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(parts)]
