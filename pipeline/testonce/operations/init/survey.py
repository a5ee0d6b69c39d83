"""Find out what `init` writes about a table: its likely target, its columns and its structure.

The target is guessed from the columns' names, kinds and counts of values, never from how they
relate. The structure comes from a run's own search, which sees no test row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from testonce.config.compose import apply_overrides
from testonce.config.schema import Config, TrackingSettings
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Progress
from testonce.data.column_types import infer_column
from testonce.data.identifiers import is_identifier, is_key_name, split_name
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.leakage.structure.candidates import InferredStructure
from testonce.recording.values import RunRequest
from testonce.runtime.columns import convert
from testonce.sealing.ledger import Ledger
from testonce.stages.read import read_data
from testonce.stages.split import infer_structure
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store, locate_database_file, resolve_store_uri

_TARGET_NAMES = {"target", "label", "class", "y", "outcome", "response"}
_OUTCOME_WORDS = _TARGET_NAMES - {"y"} | {
    "attrition", "category", "churn", "churned", "count", "default", "diagnosis", "exited", "fraud",
    "intent", "price", "quality", "rating", "sales", "sentiment", "spam", "species", "survived",
}  # fmt: skip
_MAX_NUMBERED_CLASSES = 20


@dataclass(frozen=True)
class TargetCandidate:
    """A column that could be predicted."""

    name: str
    task: str
    rank: int
    """Lower for a likelier target."""
    reason: str


@dataclass(frozen=True)
class TableSurvey:
    """What was found out about a table."""

    config: Config
    """The settings, with the target, the task and any structure that the split would follow."""
    guess: TargetCandidate | None
    """The reason for the target, or None if the user named it."""
    alternatives: Sequence[str]
    rows: int
    columns: dict[str, str]
    """Each column's kind or role, in the table's order."""
    structure: InferredStructure | None


def survey_table(config: Config, *, guess_task: bool, progress: Progress) -> TableSurvey:
    """Read the table and search it for a group or a time. Nothing is written to the store."""
    guess, alternatives = None, []
    if config.data.target is None and config.task != "clustering":
        table = Source.read(config.data, None).table
        tasks = ("classification", "regression") if guess_task else (config.task,)
        guess, *others = _require_candidates(list_target_candidates(table, config), tasks, table)
        alternatives = [each.name for each in others if each.reason]
        config = _with_target(config, guess.name, guess.task)
    elif guess_task and isinstance(name := config.data.target, str):
        table = Source.read(config.data, None).table
        name = table.find(name, "data.target")
        config = _with_target(config, name, _infer_task(table, name, config) or config.task)
    request = RunRequest("run", config, progress=progress)
    loaded = read_data(request)
    ledger = Ledger(_ReadOnlyLedger.open(config.tracking), loaded.dataset, config.data.name)
    request, loaded = infer_structure(request, loaded, ledger)
    frame, kinds = loaded.dataset.table.frame, loaded.facts.columns
    columns = {name: kinds[name] for name in [*frame.columns, *kinds] if name in kinds}
    return TableSurvey(request.config, guess, alternatives, len(frame), columns, loaded.structure)


def list_target_candidates(table: Table, config: Config) -> list[TargetCandidate]:
    """Return the columns that could be predicted, the likeliest first."""
    data = config.data
    declared = [data.id, data.group, data.time, data.weight, data.partition, data.file_column]
    taken = {table.find(name, "data") for name in [*declared, *data.drop] if name is not None}
    tasks = {
        name: task
        for name in table.frame.columns
        if name not in taken
        and not is_key_name(name)
        and (task := _infer_task(table, name, config))
    }
    candidates = []
    for position, (name, task) in enumerate(reversed(tasks.items())):
        words = split_name(name)
        if name.casefold() in _TARGET_NAMES:
            rank, reason = 0, "its name says so"
        elif _OUTCOME_WORDS.intersection(words[-1:]):
            rank, reason = 1, "it is named like an outcome"
        elif position == 0:
            rank, reason = 2, "it is the last column that can be predicted"
        elif position == len(tasks) - 1:
            rank, reason = 3, "it is the first column that can be predicted"
        else:
            rank, reason = 4, ""
        candidates.append(TargetCandidate(name, task, rank, reason))
    return sorted(candidates, key=lambda each: each.rank)


def _infer_task(table: Table, name: str, config: Config) -> str | None:
    """Return the task that predicts a column, or None for a text, date, key or constant."""
    column = infer_column(table, name, config.data)
    cells = convert(table.frame[name], column).dropna()
    count = cells.nunique()
    if count < 2 or column.kind in ("date", "text") or is_identifier(name, cells, column.kind):
        return None
    if column.kind != "number" or count == 2:
        return "classification"
    is_whole = not (pd.to_numeric(cells) % 1).any()
    return "classification" if is_whole and count <= _MAX_NUMBERED_CLASSES else "regression"


def _require_candidates(
    candidates: list[TargetCandidate], tasks: Sequence[str], table: Table
) -> list[TargetCandidate]:
    if suitable := [each for each in candidates if each.task in tasks]:
        return suitable
    raise InputError(
        f"No column of {Path(table.source).name} looks like a target. Add data.target=COLUMN, with "
        f"one of {quote_names(table.frame.columns)}."
    )


def _with_target(config: Config, name: str, task: str) -> Config:
    data = config.data.model_copy(update={"target": name})  # a name is no interpolation
    return apply_overrides(config.model_copy(update={"data": data}), {"task": task})


class _ReadOnlyLedger:
    """The project's ledger if it has one, so that the search keeps clear of pinned test rows."""

    def __init__(self, stored: MlflowLedger | None) -> None:
        self._stored = stored

    @classmethod
    def open(cls, settings: TrackingSettings) -> "_ReadOnlyLedger":
        database = locate_database_file(resolve_store_uri(settings))
        exists = database is None or database.exists()
        return cls(MlflowLedger(Store.open(settings)) if exists else None)

    def entries(self) -> list[str]:
        return [] if self._stored is None else self._stored.entries()

    def get(self, name: str) -> bytes:
        assert self._stored is not None, "only an entry names a blob"
        return self._stored.get(name)

    def claim(self, number: int, entry: str) -> bool:
        raise RuntimeError("init writes nothing to the ledger")

    def put(self, name: str, data: bytes) -> None:
        raise RuntimeError("init writes nothing to the ledger")
