"""Read the rows to monitor as the champion read its own, and join labels that came later."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types

from testonce.config.analyses import AnalysesSettings
from testonce.config.base import Mark
from testonce.config.data import DataSettings, ReadSettings
from testonce.config.keys import get_value, keys_marked
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.config.tasks import RuleSettings
from testonce.core.errors import InputError
from testonce.core.outputs import MISSING
from testonce.core.types import Bools, Floats
from testonce.data.column_types import infer_column, read_as_text
from testonce.data.hashing import hash_cells, hash_rows, mix
from testonce.data.metric_columns import restore_words
from testonce.data.readers import read_table
from testonce.data.table import Table
from testonce.metrics.row_columns import AS_WRITTEN
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.empty_targets import EmptyTargets, read_like_champion
from testonce.runtime.columns import Column, Kind, convert, convert_all, parse, to_text
from testonce.splitting.derived import combine_times, join_parts, split_ids
from testonce.tasks.monitoring import ObservedLabels, find_column

_INHERITED_KEYS = ("date_format", "decimal", "missing", "unlabelled")
_STATED_ONLY_KEYS = (
    *ReadSettings.model_fields,
    *("prediction", "score", "seed", "references", "systems", "partition", "test_path"),
)
"""The keys of `data` that describe the new table, and never come from the champion's."""


@dataclass
class NewData:
    """The table of new rows, with its columns typed and named as the champion's were."""

    table: Table
    settings: DataSettings
    empty_targets: Bools | None = None
    """The rows whose label was read from an empty cell, if there are any."""
    cells: dict[str, pd.Series] = field(default_factory=dict)
    """The champion's columns that are here, typed, under the champion's names."""
    unreadable: dict[str, Bools] = field(default_factory=dict)
    """By feature, the rows whose cell could not be read."""
    sources: set[str] = field(default_factory=set)
    """The table's columns that `cells` were read from."""
    absent: list[str] = field(default_factory=list)
    """The columns that the champion needs and the table lacks."""
    roles: dict[str, str] = field(default_factory=dict)
    """The table's columns for the target, id, time, group and weight, as far as it has them."""
    group_parts: list[int] | None = None
    """Where the group is derived from its column, as under `split.group_in`, the parts of it."""
    time_parts: list[str] = field(default_factory=list)
    """The champion's names for the year, month and so on, where no one column has the time."""
    _inferred: dict[str, pd.Series] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, config: Config, frame: pd.DataFrame | None, champion: MonitoredModel) -> Self:
        """Read the table. Roles and formats that the config leaves open are the champion's."""
        stated = config.data
        is_named = stated.path or stated.loader or stated.references or stated.systems
        if frame is None and not is_named:
            raise InputError("Name the new rows: testonce monitor data.path=served.csv.")
        source = read_like_champion(
            config, _build_reading_config(config, champion), frame, champion
        )
        if isinstance(source.settings.target, list):
            raise InputError("monitor reads one label column. Give data.target a single name.")
        # The champion's features bring their own kinds, and the ledger hashes the inferred ones.
        kinds = {key: list[str]() for key in ("text", "categorical", "numeric")}
        new_data = cls(source.table, source.settings.model_copy(update=kinds), source.empty_targets)
        for role in ("target", "id", "time", "group", "weight"):
            original, named = champion.find_column(role), getattr(stated, role)
            if role == "target" and isinstance(named, list):  # the task has merged these columns
                named = source.settings.target
            if named not in (None, getattr(champion.config.data, role)):
                # The target's column may be in the table of late labels only.
                if role != "target" or config.monitor.labels is None or new_data.find(named):
                    new_data.roles[role] = new_data.table.find(named, f"data.{role}")
            elif found := new_data.find(original):
                new_data.roles[role] = found
        new_data._follow_split(champion)
        if found := new_data.find(champion.adapter.unit_column):
            new_data.roles.setdefault("group", found)
        new_data.add_columns(feature.column for feature in champion.reference.features)
        return new_data

    def _follow_split(self, champion: MonitoredModel) -> None:
        """Take the group and the time from where the champion's split did, unless named here."""
        split = champion.config.split
        if split.group_in is not None and "group" not in self.roles:
            is_id = split.group_in == champion.find_column("id")
            if found := self.roles.get("id") if is_id else self.find(split.group_in):
                self.roles["group"], self.group_parts = found, split.group_parts
        if len(split.time_in) > 1 and "time" not in self.roles:
            self.time_parts = split.time_in
        elif split.time_in and (found := self.find(split.time_in[0])):
            self.roles.setdefault("time", found)

    def __len__(self) -> int:
        return len(self.table.frame)

    @property
    def is_served(self) -> bool:
        """Whether the table holds the predictions that were served."""
        return bool(self.settings.prediction or self.settings.score)

    @property
    def lacks_all_features(self) -> bool:
        """Whether it is a log of predictions alone. Its time may still give calendar features."""
        keys = {*self.roles.values(), *map(self.find, self.time_parts)}
        return bool(self.absent) and self.sources <= keys

    def find(self, name: str | None) -> str | None:
        """Return the table's name for a column, or None if it has no such column."""
        return find_column(self.table, name)

    def add_columns(self, columns: Iterable[Column]) -> None:
        """Type these columns into `cells`. An unreadable cell is noted, and counts as missing."""
        by_source = defaultdict(list)
        for column in columns:
            if column.name not in self.cells:
                by_source[column.source].append(column)
        for source, features in by_source.items():
            if (name := self.find(source)) is None:
                if source not in self.absent:
                    self.absent.append(source)
                continue
            raw = self.table.frame[name]
            self.sources.add(name)
            try:
                self.cells |= convert_all(raw, features)
            except ValueError:
                self.unreadable[features[0].name] = unreadable = parse(raw, features[0])[1]
                self.cells |= convert_all(raw.mask(unreadable), features)

    def read_inferred(self, name: str) -> pd.Series:
        """Read a column with the type that its cells suggest, or else as text."""
        if name not in self._inferred:
            try:
                self._inferred[name] = _read_typed(self.table, name, self.settings)
            except InputError:
                self._inferred[name] = read_as_text(self.table, name)
        return self._inferred[name]

    def build_frame(self, champion: MonitoredModel) -> pd.DataFrame:
        """Return the champion's columns but the target, as far as they are here, all typed."""
        others = {}
        for name, role in champion.record.data.columns.items():
            found = self.roles.get(role) or self.find(name)
            if found and role != "target" and name not in self.cells:
                is_text = role in ("id", "group")
                others[name] = (
                    read_as_text(self.table, found) if is_text else self.read_inferred(found)
                )
        typed = others | self.cells
        for name in {name for each in champion.task.metrics.values() for name in each.columns}:
            if found := self.find(name):
                cells = typed[found] if found in typed else self.read_inferred(found)
                typed[name + AS_WRITTEN] = restore_words(self.table, found, cells)
        return pd.DataFrame(typed, index=self.table.frame.index)

    def read_ids(self) -> pd.Series | None:
        """Read the rows' ids, if they have any."""
        return read_as_text(self.table, self.roles["id"]) if "id" in self.roles else None

    def read_groups(self) -> pd.Series | None:
        """Read the rows' groups, derived as in the champion's split, if they have any."""
        if (name := self.roles.get("group")) is None:
            return None
        groups = read_as_text(self.table, name)
        if self.group_parts is not None and name != self.roles.get("id"):
            groups = to_text(self.cells[name] if name in self.cells else self.read_inferred(name))
        if self.group_parts:
            # An id that lacks the part is a group of its own.
            groups = join_parts(split_ids(groups), self.group_parts).fillna(to_text(groups))
        return groups.fillna(MISSING)

    def read_times(self, table: Table | None = None) -> pd.Series | None:
        """Read the times of these rows, or of another table with the same time columns."""
        table = self.table if table is None else table
        if self.time_parts:
            names = [found for part in self.time_parts if (found := find_column(table, part))]
            if len(names) < len(self.time_parts):
                return None
            parts = pd.DataFrame({name: _read_typed(table, name, self.settings) for name in names})
            return pd.Series(combine_times(parts), index=parts.index)
        if (name := find_column(table, self.roles.get("time"))) is None:
            return None
        times = _read_typed(table, name, self.settings)
        if not (types.is_datetime64_any_dtype(times) or types.is_numeric_dtype(times)):
            raise InputError(
                f"data.time={name} holds neither dates nor numbers. Set data.date_format."
            )
        return times

    def read_weights(self) -> pd.Series | None:
        """Read the rows' weights, if they have any. Each must be positive."""
        if (name := self.roles.get("weight")) is None:
            return None
        weights = _read_typed(self.table, name, self.settings, "number")
        if (invalid := np.flatnonzero(~(weights > 0))).size:
            raise InputError(
                f"{self.table.where(invalid[0])}: the weight {name!r} is no positive number. Fill "
                "it in, or remove the row."
            )
        return weights


def _build_reading_config(config: Config, champion: MonitoredModel) -> Config:
    """Return the champion's config, but with the new rows as its data."""
    stated, trained = config.data, champion.config
    changes = {key: value for key, value in stated if value or key in _STATED_ONLY_KEYS}
    changes |= {key: getattr(stated, key) or getattr(trained.data, key) for key in _INHERITED_KEYS}
    reading = with_settings(trained, "data", **changes | {"partition": None, "test_path": None})
    # A task's own files, such as the sources of translations, go with its references.
    for key in keys_marked(Mark.PATH):
        section, _, name = key.partition(".")
        if section == trained.task and (get_value(config, key) or trained.data.references):
            reading = with_settings(reading, section, **{name: get_value(config, key)})
    return reading


def _without_output_checks(config: Config) -> Config:
    """Return the config without the checks of outputs, whose columns a table of labels lacks."""
    config = with_settings(config, "generation", rules=RuleSettings())
    return config.model_copy(update={"analyses": AnalysesSettings()})


def _read_typed(
    table: Table, name: str, settings: DataSettings, kind: Kind | None = None
) -> pd.Series:
    return convert(table.frame[name], infer_column(table, name, settings, kind=kind))


@dataclass(frozen=True)
class LateLabels:
    """A table of labels that arrived after the rows, to be joined to them by id."""

    table: Table
    keys: pd.Index
    """The join key of each of its rows."""
    row_keys: pd.Index
    """The join key of each monitored row."""
    empty_targets: Bools | None
    """Those of its rows whose label was read from an empty cell, if there are any."""

    @classmethod
    def read(cls, path: str, config: Config, new_data: NewData, champion: MonitoredModel) -> Self:
        """Read the table. Where ids repeat, the time is part of the key."""
        adapter = champion.adapter
        names = [new_data.roles["id"]] if "id" in new_data.roles else adapter.key_columns
        if not names:
            raise InputError("monitor.labels are joined by id. Name its column in data.id.")
        table, empty_targets = read_table(ReadSettings(path=path)), None
        target = config.data.target or champion.config.data.target
        if isinstance(target, list) or find_column(table, target):
            # A task may merge or rename labels as it reads, unless it needs the inputs for that.
            with suppress(InputError):
                stated = Config(data=DataSettings(path=path, target=target))
                reading = _without_output_checks(_build_reading_config(stated, champion))
                source = read_like_champion(config, reading, None, champion)
                table, empty_targets = source.table, source.empty_targets
        ids, written = (
            pd.DataFrame({n: read_as_text(side, side.find(n, "monitor.labels")) for n in names})
            for side in (new_data.table, table)
        )
        if (empty := np.flatnonzero(written.isna().any(axis=1))).size:
            raise InputError(f"{table.where(empty[0])}: the id is empty. Fill it in.")
        row_keys, label_keys = hash_rows(ids, names), hash_rows(written, names)
        times = new_data.read_times() if ids.dropna().duplicated().any() else None
        if times is not None and (late_times := new_data.read_times(table)) is not None:
            # The rows are snapshots of the same ids.
            row_keys, label_keys = (
                mix(row_keys, hash_cells(times)),
                mix(label_keys, hash_cells(late_times)),
            )
        return cls(table, pd.Index(label_keys), pd.Index(row_keys), empty_targets)

    @property
    def unmatched(self) -> int:
        """The number of its rows that match no monitored row."""
        return int(np.sum(~self.keys.isin(self.row_keys)))

    def find_target(self, new_data: NewData, champion: MonitoredModel) -> str:
        """Return the name of its column of labels."""
        name = new_data.settings.target or champion.record.data.target
        return self.table.find(str(name), "monitor.labels")

    def flag_matches(self, among: Bools) -> Bools:
        """Flag the monitored rows that match one of these rows of the table."""
        return self.row_keys.isin(self.keys[among])

    def join(self, cells: pd.Series) -> pd.Series:
        """Line up one of its columns with the monitored rows."""
        pairs = pd.DataFrame({"key": self.keys, "cell": cells.array}).dropna().drop_duplicates()
        if len(conflicts := pairs.index[pairs["key"].duplicated()]):
            raise InputError(
                f"{self.table.where(conflicts[0])}: this id has another {cells.name!r} in an "
                "earlier row. Keep one of them."
            )
        return pairs.set_index("key")["cell"].reindex(self.row_keys).reset_index(drop=True)


def read_labels(
    new_data: NewData, late: LateLabels | None, champion: MonitoredModel
) -> ObservedLabels:
    """Read each row's label. A late label replaces the row's own, in the table too."""
    adapter, settings = champion.adapter, new_data.settings
    labels = pd.Series([None] * len(new_data), dtype=object)
    if "target" in new_data.roles:
        labels = adapter.read_labels(new_data.table, new_data.roles["target"], settings)
    if late is not None:
        name = late.find_target(new_data, champion)
        joined = late.join(adapter.read_labels(late.table, name, settings))
        labels = joined.fillna(labels) if "target" in new_data.roles else joined
        # A payload may take its truth from the table, as generation takes its references.
        target, table = (
            new_data.roles.setdefault("target", champion.record.data.target),
            new_data.table,
        )
        own = table.frame[target].astype(object) if target in table.frame else None
        merged = joined.astype(object).where(joined.notna(), own)
        new_data.table = replace(table, frame=table.frame.assign(**{target: merged}))
    return adapter.encode_labels(labels, new_data.table)


def find_empty_targets(
    new_data: NewData, late: LateLabels | None, champion: MonitoredModel
) -> EmptyTargets:
    """Flag the rows whose label was read from an empty cell."""
    none = np.zeros(len(new_data), dtype=bool)
    own = none if new_data.empty_targets is None else new_data.empty_targets
    if late is None:
        return EmptyTargets(own, none, None)
    given = late.table.frame[late.find_target(new_data, champion)].notna().to_numpy()
    empty = none if late.empty_targets is None else late.flag_matches(late.empty_targets)
    return EmptyTargets(own & ~late.flag_matches(given), empty, late.row_keys.isin(late.keys))


def read_tracked_column(name: str, key: str, new_data: NewData, late: LateLabels | None) -> Floats:
    """Read a column of numbers or booleans, such as a KPI, from whichever table has it."""
    joined = late if late and not new_data.find(name) and find_column(late.table, name) else None
    table = new_data.table if joined is None else joined.table
    column = table.find(name, key)
    cells = _read_typed(table, column, new_data.settings)
    if not pd.api.types.is_numeric_dtype(cells):
        cells = _read_typed(table, column, new_data.settings, "number")
    return (cells if joined is None else joined.join(cells)).to_numpy(dtype=np.float64)
