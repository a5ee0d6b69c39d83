"""Check that there are enough rows to split, and that every class reaches every partition."""

import numpy as np

from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.core.types import Array, Ints
from testonce.data.labels import match_labels
from testonce.splitting.base import PARTITIONS, TEST, TRAIN, VALIDATION
from testonce.splitting.codes import ClassCodes

_REJECT_HINT = " If it marks rows that belong to no class, name it in decision.reject_label."


def require_components(components: Ints, needed: int, purpose: str, remedy: str, unit: str) -> None:
    """Raise `InputError` unless there are at least `needed` components."""
    found = len(np.unique(components))
    if found < needed:
        raise InputError(
            f"{purpose} needs at least {format_count(needed, unit)}, and the data has "
            f"{_describe_size(len(components), found, unit)}. {remedy}"
        )


def require_class_spread(
    classes: ClassCodes, components: Ints, needed: int, purpose: str, unit: str, min_rows: int = 0
) -> None:
    """Raise `InputError` unless each class is in at least `needed` components."""
    spread = classes.count_components(components)
    rare = np.flatnonzero(spread < needed)
    if not len(rare):
        return
    rows, first = np.bincount(classes.codes), rare[0]
    others = [classes.names[label] for label in rare[1:]]
    likewise = f" (likewise {quote_names(others, limit=5)})" if others else ""
    raise InputError(
        f"Class {classes.names[first]!r} has {_describe_size(rows[first], spread[first], unit)}, "
        f"and {purpose} needs {needed}{likewise}. "
        + _suggest_remedy(rows, max(needed, min_rows, rows[rare].max() + 1))
        + (" Or name finer groups with data.group." if unit == "group" else "")
    )


def check_class_coverage(
    classes: ClassCodes,
    partition: Array,
    *,
    strict: bool,
    hint: str,
    reject_label: str | None = None,
) -> list[str]:
    """Return notes on the classes that a partition lacks; with `strict`, raise `InputError`.

    A class that train lacks is always an error, as is train or validation with one class only.
    `reject_label` is no class, and may be anywhere.
    """
    if len(classes.names) < 2:
        return []
    counts = {name: classes.counts(partition == name) for name in PARTITIONS}
    is_class = np.ones(len(classes.names), dtype=bool)
    if reject_label is not None:
        names = [str(name) for name in classes.names]
        is_class = np.arange(len(names)) != match_labels([reject_label], names)[reject_label]
    counts = {name: rows * is_class for name, rows in counts.items()}
    totals = counts[TRAIN] + counts[VALIDATION] + counts[TEST]
    not_in_train = np.flatnonzero((counts[TRAIN] == 0) & (totals > 0))
    if len(not_in_train):
        places = [name for name in (VALIDATION, TEST) if counts[name][not_in_train].any()]
        raise InputError(
            f"Train has no row of {_name_classes(classes, not_in_train)}, with "
            f"{format_count(totals[not_in_train].sum(), 'row')} only in {' and '.join(places)}, "
            "and a model needs 1 to learn a class. "
            f"{_suggest_remedy(totals, totals[not_in_train].max() + 1)} {hint}"
            + (_REJECT_HINT if len(not_in_train) == 1 and reject_label is None else "")
        )

    notes = []
    for name, rows in counts.items():
        lacking = np.flatnonzero((rows == 0) & (totals > 0))
        if name != TEST and np.count_nonzero(rows) == 1:
            raise InputError(
                f"All of {name} is {_name_classes(classes, np.flatnonzero(rows))} "
                f"({format_count(rows.sum(), 'row')}), and it needs two classes. {hint}"
            )
        if rows.any() and len(lacking):
            if strict:
                raise InputError(
                    "No division of the groups was found that brings "
                    f"{_name_classes(classes, lacking)} "
                    f"({format_count(totals[lacking].sum(), 'row')}) to {name}, which needs 1 of "
                    "each. " + _suggest_remedy(totals, totals[lacking].max() + 1)
                )
            notes.append(f"{name.capitalize()} has no row of {_name_classes(classes, lacking)}.")
    if len(set_aside := np.flatnonzero((totals == 0) & is_class)):
        notes.append(f"Every row of {_name_classes(classes, set_aside)} was set aside.")
    return notes


def _name_classes(classes: ClassCodes, labels: Ints) -> str:
    names = quote_names(classes.names[label] for label in labels)
    return f"class {names}" if len(labels) == 1 else f"classes {names}"


def _describe_size(rows: int, components: int, unit: str) -> str:
    if unit == "group":
        return f"{format_count(rows, 'row')} in {format_count(components, unit)}"
    distinct = "" if rows == components else f", or {components:,} without duplicates"
    return format_count(rows, "row") + distinct


def _suggest_remedy(rows: Ints, min_rows: int) -> str:
    """Suggest only the remedies that leave two classes, each with enough of the `rows`."""
    kept, merged = np.count_nonzero(rows >= min_rows), rows[rows < min_rows].sum()
    works = {"data.rare=merge": kept >= 1 and merged >= min_rows, "data.rare=drop": kept >= 2}
    if remedies := [remedy for remedy, holds in works.items() if holds]:
        return f"Set {' or '.join(remedies)}, with data.min_class_rows={min_rows}."
    return "Add labelled rows of it: without it, no two classes are left to tell apart."
