"""Assign each column its role: feature, identifier, group, time, weight or dropped."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from testonce.config.data import DataSettings
from testonce.core import limits
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Ints
from testonce.data.column_types import infer_column, read_as_text
from testonce.data.dates import list_calendar_features, list_local_clock_features
from testonce.data.features import infer_features
from testonce.data.identifiers import is_identifier
from testonce.data.rows import Roles
from testonce.data.table import Table
from testonce.runtime.columns import Column, Kind, convert, convert_all

_FORCED_KINDS: dict[str, Kind] = {"text": "text", "categorical": "category", "numeric": "number"}


@dataclass(frozen=True)
class TypedColumns:
    """The typed cells and roles of all columns but the target, partition and predictions."""

    roles: Roles
    cells: dict[str, pd.Series]
    """The cells as the config has them read."""
    basic: dict[str, pd.Series]
    """The cells by their basic kinds, with no role declared, so that no setting changes a hash."""


def assign_roles(
    table: Table,
    settings: DataSettings,
    target: str,
    non_test: Ints,
    outputs: Collection[str],
    *,
    calendar: bool = False,
    frozen_kinds: Mapping[str, str] | None = None,
) -> TypedColumns:
    """Type each column and give it its role. Only the rows in `non_test` sway a guess.

    With `calendar`, the calendar parts of the time column are features. `frozen_kinds` is what
    `describe_roles` gave for a frozen system, which must get its columns as it knows them.
    """
    declared = _find_declared_columns(table, settings, target)
    lists = {
        key: [table.find(name, f"data.{key}") for name in getattr(settings, key)]
        for key in ("drop", "keep", "subgroups", *_FORCED_KINDS)
    }
    forced = {name: kind for key, kind in _FORCED_KINDS.items() for name in lists[key]}
    reserved = {target, declared.get("partition"), *outputs}
    if misused := [name for name in (*forced, *lists["subgroups"]) if name in reserved]:
        raise InputError(f"{quote_names(misused)} cannot be a feature or a subgroup as well.")

    basic, cells, columns, identifiers = {}, {}, {}, []
    parts: dict[str, list[Column]] = {}
    for name in (name for name in table.frame.columns if name not in reserved):
        must_parse = name in (declared.get("time"), declared.get("weight")) or not (
            name in forced
            or name in (*lists["drop"], *declared.values())
            or isinstance(table.frame[name].dtype, pd.CategoricalDtype)
        )
        column, basic[name] = _read_basic_type(table, name, settings, non_test, must_parse)
        cells[name] = basic[name]
        if column.last_year:  # a guess from other rows must not change this row's hash
            basic[name] = convert(table.frame[name], replace(column, last_year=0))
        is_key = name not in declared.values() and is_identifier(
            name, basic[name].iloc[non_test], column.kind
        )
        is_used = name not in (*declared.values(), *lists["drop"]) or (
            name in (declared.get("time"), declared.get("weight")) and column.kind != "number"
        )
        is_fixed = name in forced or (frozen_kinds or {}).get(name) in (column.kind, "identifier")
        found = [column]
        if is_used and not is_fixed:
            found = infer_features(table, column, settings, non_test)
        if found != [column]:
            cells |= convert_all(table.frame[name], found)
            is_key &= found[0].kind in ("category", column.kind)
            if found[0].parent:
                parts[name], column = found, replace(column, kind="category")
            else:
                column = found[0]
        if is_key:
            identifiers.append(name)
        if name in forced:
            column = infer_column(table, name, settings, kind=forced[name], non_test=non_test)
            column = replace(column, verbatim=name in table.verbatim)
            cells[name] = convert(table.frame[name], column)
        columns[name] = column

    for name in lists["subgroups"]:
        if columns[name].kind in ("category", "text"):  # numbers and dates are put in bins
            limits.SUBGROUP_VALUES.require(cells[name].nunique(), f"The column {name!r}")
    # A query or an item looks like a key, but it is what its row is about.
    about = {
        table.find(name, f"data.{key}")
        for key in ("query", "item")
        if (name := getattr(settings, key)) is not None
    }
    identifiers = [n for n in identifiers if forced.get(n) != "text" and n not in about]
    undeclared = sorted(columns.keys() - declared.values())
    content = sorted({*undeclared, *about & columns.keys()} - {*identifiers})
    left_out = {*identifiers} - {*lists["keep"], *forced}
    unused = left_out | {*lists["drop"]}
    features = [
        feature
        for name in undeclared
        if name not in unused
        for feature in parts.get(name, [columns[name]])
    ]
    derived = [
        part
        for column in features
        if calendar and column.kind == "date"
        for part in list_local_clock_features(table.frame[column.name].iloc[non_test], column)
    ]
    if (time := declared.get("time")) in columns and time not in unused:
        if calendar and columns[time].kind == "date":
            derived += list_calendar_features(table.frame[time].iloc[non_test], columns[time])
        elif time in lists["keep"] and time not in (declared.get("id"), declared.get("group")):
            features.append(columns[time])
    if (weight := declared.get("weight")) in lists["keep"] and weight not in unused:
        features += [columns[weight]] if columns[weight] not in features else []
    for part in derived:
        if part.name not in table.frame.columns:
            cells[part.name] = convert(table.frame[part.source], part)
            features.append(part)
    roles = Roles(
        target=target,
        features=tuple(features),
        content=tuple(content),
        texts=tuple(name for name in content if columns[name].kind == "text"),
        identifiers=tuple(name for name in identifiers if name in left_out),
        dropped=tuple(lists["drop"]),
        subgroups=tuple(dict.fromkeys(lists["subgroups"])),
        id=declared.get("id"),
        group=declared.get("group"),
        time=declared.get("time"),
        weight=declared.get("weight"),
        weight_for=settings.weight_for,
        target_is_text=table.states_text(target),
    )
    return TypedColumns(roles, cells, basic)


def describe_roles(roles: Roles) -> dict[str, str]:
    """Map each column to its kind if it is a feature, or else to its role."""
    described: dict[str, str] = {column.name: column.kind for column in roles.features}
    described |= dict.fromkeys(roles.identifiers, "identifier")
    described |= dict.fromkeys(roles.dropped, "dropped")
    for role in ("id", "group", "time", "weight", "target"):
        if (name := getattr(roles, role)) is not None:
            described[name] = role
    if roles.weight is not None and roles.weight_for == "fitting":
        described[roles.weight] = "weight for fitting"
    return described


def _find_declared_columns(table: Table, settings: DataSettings, target: str) -> dict[str, str]:
    declared = {
        role: table.find(name, f"data.{role}")
        for role in ("id", "group", "time", "weight", "partition")
        if (name := getattr(settings, role)) is not None
    }
    if settings.weight_for != "both" and settings.weight is None:
        raise InputError("data.weight_for needs a column of weights. Name it in data.weight.")
    for role, name in declared.items():
        if name == target:
            raise InputError(f"{name!r} is the target, so it cannot be data.{role} too.")
    return declared


def _read_basic_type(
    table: Table, name: str, settings: DataSettings, non_test: Ints, must_parse: bool
) -> tuple[Column, pd.Series]:
    try:
        column = infer_column(table, name, settings, non_test=non_test, basic=True)
    except InputError:
        if must_parse:
            raise
        return Column(name, "category"), read_as_text(table, name)
    return column, convert(table.frame[name], column)
