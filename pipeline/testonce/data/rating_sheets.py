"""Filled rating sheets, joined to the key that says whose output each line is."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from testonce.config.reading import ReadSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, listing
from testonce.core.value import Value
from testonce.data.kinds import as_written
from testonce.data.readers import read_table
from testonce.data.source import Source
from testonce.data.table import Table, folded

FORMAT = 1
PRACTICE = "practice"
KEY_COLUMNS = ("code", "stage", "system", "row", "unit", "format", "about")
"""A key's first columns. Those after them are automatic metrics, and then subgroups."""
_FILE = "(file)"


class About(Value):
    """What a key says once, in its first line."""

    criteria: list[str]
    levels: list[str]
    scores: list[str]
    corpus_scores: dict[str, dict[str, float]]
    """By metric and system."""


@dataclass(frozen=True)
class Sheets:
    """A table of ratings, with the settings that read it."""

    source: Source
    about: About
    practice: int


def read_sheets(config: Config, frame: pd.DataFrame | None) -> Sheets:
    assert config.ratings.key is not None
    for name in ("target", "item", "rater", "group", "score"):
        if getattr(config.data, name):
            raise InputError(f"ratings.key says what the sheets' columns are. Remove data.{name}.")
    key, about = _read_key(config.ratings.key)
    settings = config.data.model_copy(update={"file_column": None if frame is not None else _FILE})
    filled = Source.of_table(settings, frame).table
    criteria = {name: filled.frame[filled.find(name, "ratings.key")] for name in about.criteria}
    written = pd.DataFrame({n: as_written(filled, str(c.name)) for n, c in criteria.items()})
    is_rated = written.notna().any(axis=1)

    codes = as_written(filled, filled.find("code", "ratings.key")).fillna("").str.lower()
    lines = pd.Index(key["code"]).get_indexer(pd.Index(codes))
    if (unknown := np.flatnonzero((lines < 0) & is_rated)).size:
        raise InputError(
            f"{filled.where(unknown[0])}: the code {codes.iloc[unknown[0]]!r} is not in "
            f"{config.ratings.key}. Give the key that was written with this sheet."
        )
    joined = key.iloc[lines].reset_index(drop=True)
    is_practice = (joined["stage"] == PRACTICE) & (lines >= 0)
    ratings = pd.DataFrame(criteria).mask(is_practice, axis=0)
    if clashing := [name for name in about.criteria if name in joined]:
        joined = joined.rename(columns={name: f"{name} (key)" for name in clashing})
    table = pd.concat([joined.assign(rater=_raters(filled, is_rated)), ratings], axis=1)
    source = Source(replace(filled, frame=table), config.data)
    return Sheets(source, about, int((is_practice & is_rated).sum()))


def _read_key(path: str) -> tuple[pd.DataFrame, About]:
    try:
        table = read_table(ReadSettings(path=path))
    except InputError as error:
        raise InputError(f"ratings.key: {error}") from error
    if lacking := [name for name in KEY_COLUMNS if name not in table.frame]:
        raise InputError(
            f"ratings.key: {table.source} lacks {listing(lacking)}. Give the file that ends in "
            "rating_key.csv, from the tables folder of the generation run."
        )
    if set(as_written(table, "format")) != {str(FORMAT)}:
        raise InputError(f"ratings.key: {table.source} was written by a newer testonce. Upgrade.")
    try:
        (text,) = as_written(table, "about").dropna()
        about = About.model_validate_json(text)
        if as_written(table, "code").duplicated().any() or {*about.scores} - {*table.frame}:
            raise ValueError
    except ValueError as error:
        raise InputError(f"ratings.key: {table.source} was edited. Use it as written.") from error
    # The apostrophe that keeps a spreadsheet from running a name as a formula.
    systems = as_written(table, "system").str.replace(r"^'(?=[=+\-@])", "", regex=True)
    return table.frame.assign(system=systems).drop(columns=["format", "about"]), about


def _raters(filled: Table, is_rated: pd.Series) -> pd.Series:
    """The name in a line; else the one name in its file; else the file's own."""
    files = filled.frame.get(_FILE, pd.Series(filled.source, index=filled.frame.index))
    column = next((name for name in filled.frame.columns if folded(name) == "rater"), None)
    if column is None:
        return files
    named = as_written(filled, column)
    by_file = named.groupby(files)
    several = by_file.transform("nunique") > 1
    if (unnamed := np.flatnonzero(several & named.isna() & is_rated)).size:
        raise InputError(
            f"{filled.where(unnamed[0])}: 'rater' is empty, in a file with several. Fill it in."
        )
    return named.fillna(by_file.transform("first")).fillna(files)
