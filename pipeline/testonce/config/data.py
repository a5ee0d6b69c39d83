"""Declare the settings that say how data is read, split and checked for leakage."""

import codecs
import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from testonce.config.base import (
    FOR_CLASSES,
    FOR_CLASSIFICATION,
    FOR_LISTS,
    FOR_RATINGS,
    Mark,
    Names,
    OnlyFor,
    Settings,
)

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_DECIMALS = {"point": ".", "comma": ","}
_FOR_LABELS = OnlyFor("classification", "clustering")
_FOR_LABELS_AND_RATINGS = OnlyFor("classification", "clustering", "ratings", "multilabel")


class ReadSettings(Settings):
    """The keys under `data` that say how a file is read."""

    path: Annotated[str | None, Mark.TABLE_PATH, Mark.IDENTIFIES_TABLE, Mark.OPEN_AFTER_FREEZE] = (
        None
    )
    """The table: a file, a folder, a glob, a URL, or a database's SQLAlchemy URL."""
    separator: str | None = None
    """Between fields: `comma`, `semicolon`, `tab`, `pipe`, `space` or a character. Inferred."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1250`. Inferred."""
    header: int | None = Field(None, ge=0, strict=True)
    """The line that holds the column names, counted from 1; 0 if there is none. Inferred."""
    columns: Names = Field(default_factory=list)
    """Names for the columns of a file without a header."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, `point` or `comma`, where numbers such as 1,234 leave it open."""
    date_format: str | None = None
    """How dates are written, such as `%d/%m/%Y`, where dates such as 03/04/2024 leave it open."""
    missing: Names = Field(default_factory=list)
    """Further spellings of a missing value, such as `unknown` or `-999`. Not for labels or ids."""
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    """The name of a workbook's sheet. By default, the first visible one that holds a table."""
    file_column: str | None = None
    """The name of a new column that receives each row's file name."""
    checksum: Names = Field(default_factory=list)
    """The file's SHA-256, and then that of `data.test_path`. A URL that has one is cached."""
    sql: str | None = None
    """The query to run on the database that `data.path` names."""
    loader: Annotated[dict[str, Any] | None, Mark.IDENTIFIES_TABLE, Mark.OPEN_AFTER_FREEZE] = None
    """Your own function that returns a DataFrame: `_target_` and its keyword arguments."""

    @field_validator("separator")
    @classmethod
    def _parse_separator(cls, value: str | None) -> str | None:
        if value is None:
            return None
        value = _SEPARATORS.get(value.lower(), value)
        if len(value) != 1 or value in '"\r\n':
            raise ValueError("give comma, semicolon, tab, pipe, space or one character")
        return value

    @field_validator("encoding")
    @classmethod
    def _normalise_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "".encode(value)
            return codecs.lookup(value).name
        except LookupError:
            raise ValueError(f"{value!r} is no known encoding; try utf-8 or cp1252") from None

    @field_validator("decimal", mode="before")
    @classmethod
    def _parse_decimal_mark(cls, value: object) -> object:
        return _DECIMALS.get(value, value) if isinstance(value, str) else value

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, value: str | None) -> str | None:
        if value is None:
            return None
        codes = re.findall("%(.?)", value.replace("%%", ""))
        known = set("aAbBdfHIjmMpSyYzZ")
        if not {"y", "Y"} & set(codes) or set(codes) - known or len(set(codes)) < len(codes):
            raise ValueError("write it in strptime's codes, with a year, such as %d/%m/%Y")
        return value

    @field_validator("columns", "missing", mode="before")
    @classmethod
    def _convert_numbers_to_text(cls, value: object) -> object:
        items = [value] if isinstance(value, int | float) else value
        if not isinstance(items, list):
            return value
        return [str(item) if type(item) in (int, float) else item for item in items]

    @field_validator("checksum")
    @classmethod
    def _normalise_checksums(cls, values: list[str]) -> list[str]:
        digests = [value.strip().lower().removeprefix("sha256:") for value in values]
        if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in digests):
            raise ValueError("give the 64 hexadecimal digits of a SHA-256")
        return digests

    @field_validator("loader", mode="before")
    @classmethod
    def _require_target(cls, value: object) -> object:
        if isinstance(value, str):
            return {"_target_": value}
        if isinstance(value, dict) and not isinstance(value.get("_target_"), str):
            raise ValueError("name the function in data.loader._target_")
        return value


class DataSettings(ReadSettings):
    """The keys under `data`: how the table is read, and what its columns mean."""

    target: Annotated[str | list[str] | None, Mark.IDENTIFIES_TABLE] = None
    """The label column. A list names the 0/1 columns of several labels, or several references."""
    name: Annotated[str | None, Mark.IDENTIFIES_TABLE, Mark.OPEN_AFTER_FREEZE] = None
    """Settles whether two tables are one dataset, unless their rows match."""
    positive: Annotated[str | None, FOR_CLASSES, Mark.SHAPES_DECISIONS, Mark.DEFINES_MEASURE] = None
    """The positive label of a binary task. Default: what the labels say, or else the rarer."""
    id: str | None = None
    """The column that identifies a row. It is no feature."""
    group: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """The column whose values stay on one side of the split. It is no feature."""
    time: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """The column that orders the rows for a time split. Only its calendar parts, such as the
    weekday, are features."""
    series: Annotated[str | None, OnlyFor("forecasting"), Mark.DEFINES_MEASURE] = None
    """For forecasting, the column that names each row's series. Without it, there is one."""
    weight: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """A column of row weights. It is no feature, unless `data.keep` lists it."""
    weight_for: Annotated[Literal["both", "fitting", "metrics"], Mark.DEFINES_MEASURE] = "both"
    """Where the weights count. Calibration and the threshold follow the metrics."""
    subgroups: Annotated[Names, Mark.OPEN_AFTER_FREEZE] = []
    """Columns to report by. To audit one without using it, list it in `data.drop` too."""
    drop: Names = []
    """Columns that are no features."""
    keep: Names = []
    """Columns that look like identifiers but are features, `data.weight`, or `data.time` for your
    Pipeline."""
    text: Names = []
    """Columns to read as free text."""
    categorical: Names = []
    """Columns to read as categories."""
    numeric: Names = []
    """Columns to read as numbers."""
    partition: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """A column of train, validation and test: a split made elsewhere."""
    test_path: Annotated[
        str | None, Mark.TABLE_PATH, Mark.DEFINES_MEASURE, Mark.OPEN_AFTER_FREEZE
    ] = None
    """A file of test rows: a split made elsewhere."""
    unlabelled: Annotated[Names, _FOR_LABELS_AND_RATINGS] = []
    """Labels that mean no label, such as `NA`. An empty cell always does."""
    merge_labels: Annotated[bool, _FOR_LABELS_AND_RATINGS] = True
    """Whether labels that differ only in case, or as 1 and 1.0, are one class."""
    single_label: Annotated[bool, FOR_CLASSIFICATION] = False
    """Vouch that each label is one class, even if it looks like a list, as `a/b` and `b/a` do."""
    rare: Annotated[Literal["keep", "merge", "drop"], _FOR_LABELS, Mark.DEFINES_MEASURE] = "keep"
    """What happens to classes under `data.min_class_rows`. `merge` makes them one, "(rare)"."""
    min_class_rows: Annotated[int, _FOR_LABELS] = Field(10, ge=1)
    """The size under which a class is rare."""
    prediction: Names = []
    """For `score`: the column of predictions, or one for each system."""
    score: Names = []
    """For `score`: each system's column for the positive class, or its prefix for many classes."""
    seed: str | None = None
    """For `score`: the column that tells one system's seeds apart."""
    references: Annotated[Names, Mark.PATH] = []
    """In place of `data.path`: files of references, a segment a line, or of TREC judgements."""
    systems: Annotated[Names, Mark.PATH] = []
    """With `data.references`: a file for each system."""
    query: Annotated[str | None, FOR_LISTS, Mark.DEFINES_MEASURE] = None
    """For ranking, the column of queries; for recommendation, that of users."""
    item: Annotated[
        str | None, OnlyFor("ranking", "recommendation", "ratings"), Mark.DEFINES_MEASURE
    ] = None
    """The column of what is ranked, recommended or rated."""
    rater: Annotated[str | None, FOR_RATINGS] = None
    """For ratings: the column that says who rated."""
    scale: Annotated[Literal["nominal", "ordinal", "interval"] | None, FOR_RATINGS] = None
    """For ratings: their level of measurement."""


_UNITS = {
    spelling: timedelta(**{f"{unit}s": 1})
    for unit, short in {
        "second": "s",
        "minute": "min",
        "hour": "h",
        "day": "d",
        "week": "w",
    }.items()
    for spelling in (short, unit, f"{unit}s")
}


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `30d` or `12 hours`."""
    match = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *([a-z]+)", text.strip().lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"{text!r} is no duration; write one like 30d, in s, min, h, d or w")
    return float(match[1]) * _UNITS[match[2]]


def _check_duration(value: object) -> object:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():.0f}s"
    if isinstance(value, str):
        parse_duration(value)
    elif isinstance(value, bool) or (isinstance(value, int | float) and value < 0):
        raise ValueError(f"{value!r} is no duration; write one like 30d, or a number from 0 up")
    return value


def _date_to_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


Duration = Annotated[float | str, BeforeValidator(_check_duration)]
Moment = Annotated[float | str, BeforeValidator(_date_to_text)]


class SplitSettings(Settings):
    """The keys under `split`, which divide the rows into train, validation and test."""

    kind: Literal["auto", "random", "stratified", "group", "time", "group_time"] = "auto"
    """How rows are divided; `split=KIND` sets it. `auto` follows the declared columns, and finds
    a group or a time that was not declared."""
    group_in: str | None = None
    """In place of `data.group`: a column that holds the group, and stays a feature or an id."""
    group_parts: list[PositiveInt] = []
    """The parts of `split.group_in` that name the group: `[1]` takes `309` from `309_1`."""
    time_in: Names = Field([], max_length=5)
    """In place of `data.time`: one column, or year, month, day and hour. They stay features."""
    seed: int = Field(0, ge=0)
    """The seed of the first draw."""
    validation: float = Field(0.15, gt=0, lt=1)
    """The share of rows for validation."""
    test: float = Field(0.15, ge=0, lt=1)
    """The share of rows for the test set. With 0, nested cross-validation gives the headline."""
    keep_train: bool | None = None
    """For a model that comes fitted: whether train rows are left out, or all rows are divided
    between validation and test. By default they are left out only if the table was split before."""
    validation_from: Moment | None = None
    """In a time split, the first time in validation, such as 2024-07-01, in place of its share."""
    test_from: Moment | None = None
    """In a time split, the first time in the test set, in place of its share."""
    gap: Duration | None = None
    """Time left out before each cut, such as `7d`. A number counts days, or the time's units."""
    label_delay: Duration | None = None
    """How long a label takes to be known. Younger rows are set aside; the gap is at least this."""
    as_of: Moment | None = None
    """When the labels were collected, for `label_delay`. By default the latest time in the data."""
    keep_returning_groups: bool = False
    """Under `group_time`, keep later rows of groups that were seen before; report them apart."""
    near_duplicate_threshold: float | None = Field(0.8, ge=0.5, le=1)
    """The Jaccard similarity of character 5-grams from which texts stay together; null is off."""
    thin_templates: int | None = Field(None, ge=1)
    """Keep at most this many training rows of each label from a cluster of duplicates."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("split.validation and split.test leave no rows for train; lower one")
        if self.test == 0 and self.test_from is not None:
            raise ValueError("split.test=0 asks for no test set, split.test_from for one; drop one")
        if self.as_of is not None and self.label_delay is None:
            raise ValueError("split.as_of does nothing without split.label_delay; set that too")
        if self.group_parts and self.group_in is None:
            raise ValueError("split.group_parts needs the column, in split.group_in")
        return self


class ValidationSettings(Settings):
    """The keys under `validation`, which choose a holdout or cross-validation."""

    kind: Annotated[Literal["auto", "holdout", "kfold", "loo", "nested"], Mark.DEFINES_MEASURE] = (
        "auto"
    )
    """`validation=KIND` sets it. `auto` is a holdout, or repeated k-fold under 1,000 rows."""
    folds: Annotated[int, Mark.DEFINES_MEASURE] = Field(5, ge=2)
    """The number of folds; under `nested`, of the outer ones."""
    repeats: Annotated[int | None, Mark.DEFINES_MEASURE] = Field(None, ge=1)
    """How often k-fold is repeated: 3 times where `auto` chose it, otherwise once."""
    inner_folds: int = Field(3, ge=2)
    """Under `nested`, the folds that tune inside each outer fold."""
    refit: bool = False
    """After a holdout, refit on train and validation together. Cross-validation always does."""


class LeakageSettings(Settings):
    """The keys under `leakage`, which allow findings and add checks."""

    allow: Names = []
    """Columns, checks or tokens of a text that you vouch for. Their findings stop nothing."""
    checks: dict[str, dict[str, Any]] = {}
    """Your own checks by name: each a `_target_` that makes a callable, CheckInput to Finding."""
