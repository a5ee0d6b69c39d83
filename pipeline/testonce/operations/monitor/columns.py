"""Decide which of the champion's columns may alert.

A column may be muted by the user, or move on by nature, as the time and the calendar do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, suggest_name
from testonce.data.table import normalise_name
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.new_data import NewData
from testonce.recording.distributions import LevelSummary, NumberSummary, hash_levels
from testonce.recording.drift_reference import FeatureSummary

_TIME_PARTS = ("year", "quarter", "month", "day", "day_of_week", "hour")
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_SEASONS = "Spring Summer Autumn Fall Winter"
_SPELLINGS = [
    [case(word[:length]) for word in words.split()]
    for words, lengths in ((_MONTHS, (None, 3)), (_WEEKDAYS, (None, 3)), (_SEASONS, (None,)))
    for length in lengths
    for case in (str.lower, str.title, str.upper)
]
_HIGHEST_BY_NAME = {
    "season|quarter|qtr": 4,
    "month|mnth|month ?of ?year": 12,
    "week|week ?of ?year|iso ?week": 53,
    "weekday|dow|day ?of ?week": 7,
    "day|day ?of ?month": 31,
    "doy|day ?of ?year": 366,
    "hour|hr|hour ?of ?day": 24,
}
_MAX_YEARS_ON = 50
_FIXED_BY_TRAINING = ("keep", "text", "categorical", "numeric", "subgroups")


@dataclass(frozen=True)
class ColumnRules:
    """The features that do not alert as others do, by the champion's names for them."""

    ignored: set[str]
    """The features and subgroup columns that never alert."""
    moving: set[str]
    """The features whose values are bound to change. Only gaps and unreadable cells alert."""
    calendars: dict[str, FeatureSummary]
    """The features that hold a part of the calendar, with what training saw of each."""

    @classmethod
    def find(cls, config: Config, new_data: NewData, champion: MonitoredModel) -> Self:
        """Apply `monitor.ignore`, and recognise the columns that move on."""
        features = champion.reference.features
        calendars = {each.column.name: each for each in features if is_calendar(each)}
        moving = _find_moving_features(new_data, champion)
        return cls(_find_ignored_columns(config, champion), moving, calendars)

    def is_exempt(self, name: str, cells: pd.Series) -> bool:
        """Return whether these cells of a feature only show time moving on.

        A calendar column whose cells are spelt or numbered in a new way is compared like any other.
        """
        calendar = self.calendars.get(name)
        return name in self.moving or (calendar is not None and is_calendar(calendar, cells))


def is_calendar(feature: FeatureSummary, cells: pd.Series | None = None) -> bool:
    """Return whether a feature is a part of the calendar, and later `cells` go on in its way.

    It is one if it holds the names of months, weekdays or seasons, or if both its name and its
    whole numbers are those of a month, an hour, a year and so on.
    """
    summary = feature.values
    later = pd.Series([] if cells is None else cells.dropna().unique())
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+", feature.column.name)).lower()
    highest = None if " per " in f" {words} " else _find_highest_value(words)
    is_year = words in ("year", "yr")
    if isinstance(summary, LevelSummary):
        numbers = range(1900, 2200) if is_year else range(highest + 1 if highest else 0)
        return any(
            np.isin(np.array(summary.hashes, np.uint64), hash_levels(np.array(names, object))).all()
            and later.isin(names).all()
            for names in (*_SPELLINGS, *_list_numberings(numbers))
        )
    if not isinstance(summary, NumberSummary) or not summary.cuts:
        return False
    # A bin's mean lies within the values, and the outermost ones are near their ends.
    seen = np.array(summary.means)[np.array(summary.counts) > 0]
    values = later.to_numpy(np.float64)
    if (values != values.round()).any():
        return False
    if is_year:
        return bool(((values >= summary.cuts[0]) & (values <= seen[-1] + _MAX_YEARS_ON)).all())
    values = np.concatenate([seen, values])
    return highest is not None and bool(((values >= 0) & (values <= highest + 1e-9)).all())


def refuse_keys_without_effect(config: Config, champion: MonitoredModel) -> None:
    """Raise InputError for keys of `data` that would change the champion's columns.

    What its own run stated passes, so that one file can serve both commands.
    """
    trained, ignored = champion.config.data, _find_ignored_columns(config, champion)
    for feature in champion.reference.features:
        name, source = feature.column.name, feature.column.source
        if _is_among(source, config.data.drop) and name not in ignored:
            raise InputError(
                f"data.drop cannot take {source!r} from the champion, which was fitted on it. To "
                f"keep it from alerting, name it in monitor.ignore."
            )
    for key in _FIXED_BY_TRAINING:
        for name in getattr(config.data, key):
            if not _is_among(name, getattr(trained, key)):
                raise InputError(
                    f"monitor reads the columns as the champion's run did, so {name!r} in "
                    f"data.{key} has no effect. Remove it, or retrain with it first."
                )


def _is_among(name: str, names: list[str]) -> bool:
    return normalise_name(name) in map(normalise_name, names)


def _find_ignored_columns(config: Config, champion: MonitoredModel) -> set[str]:
    """Return the features and subgroup columns that `monitor.ignore` names, or raise InputError."""
    known = {each.column.name: each.column.source for each in champion.reference.features}
    known |= {name: name for name in champion.reference.subgroups}
    # A column that only an earlier champion read stays a valid name while the data has it.
    valid = [*known, *known.values(), *champion.record.data.columns]
    for name in config.monitor.ignore:
        if not _is_among(name, valid):
            hint = suggest_name(name, known.values())
            raise InputError(f"monitor.ignore: the champion has no column {name!r}. {hint}")
    muted = config.monitor.ignore
    return {n for n, source in known.items() if _is_among(n, muted) or _is_among(source, muted)}


def _find_moving_features(new_data: NewData, champion: MonitoredModel) -> set[str]:
    """Return the group and the time that the split followed, and copies of a part of the time."""
    split, times = champion.config.split, new_data.read_times()
    named = (split.group_in, *split.time_in, *champion.adapter.moving_columns)
    moving = {new_data.find(name) for name in named}
    if times is not None and times.dtype.kind == "M":
        moving |= {
            new_data.find(name)
            for name, cells in new_data.cells.items()
            for part in _TIME_PARTS
            if part.split("_")[0] in name.lower()
            and (cells.eq(getattr(times.dt, part)) | cells.isna() | times.isna()).all()
        }
    columns = (feature.column for feature in champion.reference.features)
    return {column.name for column in columns if new_data.find(column.source) in moving - {None}}


def _find_highest_value(words: str) -> int | None:
    """Return the highest value of the calendar part that a name's words end in, if they do."""
    # The longest ending decides, so that "day of week" is no week.
    matches = [
        (len(found[1]), highest)
        for pattern, highest in _HIGHEST_BY_NAME.items()
        if (found := re.search(f"(?:^| )({pattern})(?: num| number| no)?$", words))
    ]
    return max(matches)[1] if matches else None


def _list_numberings(numbers: range) -> Iterator[list[str]]:
    if numbers:
        yield from ([f"{number:0{width}}" for number in numbers] for width in (1, 2))
