"""A run's folder: its files, whose they are, and making room for another run's."""

import json
import shlex
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from testonce.core.errors import InputError
from testonce.stages.outbox import left_behind
from testonce.stages.stored_config import CONFIG
from testonce.tracking.runs import RECORD

SUMMARY, SPLITS, PREDICTIONS = "summary.json", "splits.parquet", "predictions.parquet"


def new_folder(run_id: str) -> Path:
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H%M%S}_{run_id[:8]}")


def owner(folder: Path, field: str = "run_id") -> str | None:
    """The id of the run that wrote this folder."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / SUMMARY).read_bytes())[field])
    return None


def is_unlogged(folder: Path) -> bool:
    """Whether the folder holds results that are not in their store."""
    return any(box.run_id == owner(folder) and box.slip for box in left_behind(folder))


def log_command(folder: Path) -> str:
    return f"testonce log {shlex.quote(str(folder))}"


def make_room(folder: Path) -> None:
    """Clear an earlier run's results, which MLflow still holds. Replace no other file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"out={folder} cannot be created: {error.strerror}.") from error
    if is_unlogged(folder):
        raise InputError(
            f"out={folder} holds results that are not in MLflow yet. Run {log_command(folder)} "
            "first, or choose another folder."
        )
    unfinished = left_behind(folder)
    if owner(folder) is not None or any(box.slip for box in unfinished):
        _remove_results(folder)
    elif taken := [
        name for name in (CONFIG, SUMMARY, PREDICTIONS, SPLITS) if (folder / name).exists()
    ]:
        raise InputError(
            f"out={folder} holds a {taken[0]} that no run wrote. Choose another folder."
        )
    for box in unfinished:
        box.empty()


def _remove_results(folder: Path) -> None:
    """If the next run fails, none of these may be taken for its result."""
    shutil.rmtree(folder / "figures", ignore_errors=True)
    for name in (CONFIG, RECORD, SPLITS, PREDICTIONS, "report.html", "model_card.md", SUMMARY):
        (folder / name).unlink(missing_ok=True)
