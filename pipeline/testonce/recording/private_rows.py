"""Keep raw ids and quoted rows out of a shared store, and read them back from the folder."""

import io
import re
from pathlib import Path

import pandas as pd

from testonce.config.schema import Config, TrackingSettings
from testonce.core.record import Record
from testonce.data.hashing import anonymise_ids, is_hashed
from testonce.metrics.row_columns import STORED_PREFIX
from testonce.recording.folder import PREDICTIONS, SPLITS, find_folder, find_own_files
from testonce.report.privacy import LoggedContent
from testonce.tasks.registry import get_task_class
from testonce.tracking.runs import RECORD, Run
from testonce.tracking.store import Store

_TAG = "testonce.rows"
_ID_COLUMN = re.compile(r"id|series|query|item|top_\d+")
_TEXT_COLUMNS = ("target", "prediction", "passages")
_FULLER_IN_FOLDER = ("data", "checks", "development", "evidence", "gates", "warnings")


def sends_rows(settings: TrackingSettings, store: Store) -> bool:
    """Return whether a new run sends quoted rows and raw ids to this store."""
    return store.is_default if settings.rows is None else settings.rows


def build_initial_tag(config: Config, store: Store) -> dict[str, str]:
    """Return the tag that says whether a new run sends rows."""
    return {_TAG: str(sends_rows(config.tracking, store)).lower()}


def build_updated_tag(logged: LoggedContent) -> dict[str, str]:
    """Return the tag for a run that sends rows from here on.

    Rows that were sent once stay in the store, so this is never taken back.
    """
    return {_TAG: "true"} if logged.rows else {}


def holds_rows(run: Run) -> bool:
    """Return whether the store has the run's quoted rows and raw ids, as it has by default."""
    return run.tags().get(_TAG) != "false"


def resolve_logging_policy(run: Run, config: Config) -> LoggedContent:
    """Return what the run sends from here on: as at its start, unless the config says otherwise."""
    earlier = run.tags().get(_TAG)
    follows = earlier is not None and config.tracking.rows is None
    rows = earlier == "true" if follows else sends_rows(config.tracking, run.store)
    return LoggedContent(
        rows=rows,
        examples=config.report.examples,
        texts=get_task_class(config.task).traits.predicts_texts,
        earlier_rows=not rows and earlier != "false",
    )


def anonymise(table: pd.DataFrame, *, texts: bool) -> pd.DataFrame:
    """Return the table with hashes for its ids, and without raters, texts or the data's columns."""
    emptied = [name for name in ("rater", *(_TEXT_COLUMNS if texts else ())) if name in table]
    table = table.drop(columns=[name for name in table.columns if name.startswith(STORED_PREFIX)])
    return with_hashed_ids(table).assign(**dict.fromkeys(emptied))


def with_hashed_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its ids hashed.

    Equal ids get equal hashes in every run, and hashing again changes nothing.
    """
    return table.assign(**{name: anonymise_ids(table[name]) for name in _id_columns(table)})


def has_hashed_ids(table: pd.DataFrame) -> bool:
    """Return whether the table's ids are hashes."""
    firsts = (cell for name in _id_columns(table) for cell in table[name].dropna().head(1))
    return any(map(is_hashed, firsts))


def read_back(run: Run, record: Record) -> tuple[Record, dict[str, pd.DataFrame]]:
    """Return a run's record and tables, with what the store did not get if its folder is here."""
    stored = {SPLITS: record.data.split, PREDICTIONS: record.evidence}
    names = [name for name, exists in stored.items() if exists]
    if (folder := find_local_copy(run, record)) is None:
        return record, {name: pd.read_parquet(io.BytesIO(run.read(name))) for name in names}
    local = Record.model_validate_json((folder / RECORD).read_bytes())
    record = record.model_copy(update={name: getattr(local, name) for name in _FULLER_IN_FOLDER})
    return record, {name: pd.read_parquet(folder / name) for name in names}


def find_local_copy(run: Run, record: Record) -> Path | None:
    """Return the run's folder, if it holds more than the store and is at `record`'s stage."""
    if holds_rows(run) or (folder := find_folder(run)) is None:
        return None
    needed = {RECORD: True, PREDICTIONS: record.evidence, SPLITS: record.data.split}
    if not find_own_files(folder).keys() >= {name for name, exists in needed.items() if exists}:
        return None
    local = Record.model_validate_json((folder / RECORD).read_bytes())
    return folder if local.stage == record.stage else None


def _id_columns(table: pd.DataFrame) -> list[str]:
    return list(filter(_ID_COLUMN.fullmatch, table.columns))
