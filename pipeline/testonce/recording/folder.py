"""Write results to a folder, replacing only the files in it that testonce wrote."""

import hashlib
import json
import logging
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import ValidationError

from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.core.types import Value
from testonce.recording.pending import find_abandoned_uploads
from testonce.recording.stored_config import CONFIG, from_yaml
from testonce.report.files import CARD, REPORT, collect_csv_tables, collect_figures
from testonce.tracking.runs import RECORD, Run
from testonce.utils.files import find_outputs_folder, write_atomically

SUMMARY, SPLITS, PREDICTIONS = "summary.json", "splits.parquet", "predictions.parquet"
SWEEP = "sweep.json"
RESULTS = (CONFIG, SUMMARY, PREDICTIONS, SPLITS, RECORD, REPORT, CARD)
"""The files of a run that have fixed names."""

_MANIFEST, _LOCK = ".testonce/manifest.json", ".testonce/lock"
_FOLDER_TAG = "testonce.folder"
_MTIME_TOLERANCE_SECONDS = 2
_logger = logging.getLogger(__name__)


class FolderManifest(Value):
    """The list of the files that testonce wrote. A file with other content is the user's."""

    format: Literal[1] = 1
    files: dict[str, list[str]]
    """By path, the SHA-256 before and after the last write, which a crash may have cut short."""


def name_new_folder(run_id: str) -> Path:
    """Return the default folder of a run, named after the time and its id."""
    return find_outputs_folder() / f"{datetime.now():%Y-%m-%d_%H%M%S}_{run_id[:8]}"


def read_summary(folder: Path) -> dict[str, Any]:
    """Return the folder's summary, or an empty dict if it has none that testonce wrote."""
    with suppress(OSError, ValueError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(summary, dict) and {"format", "run_id"} <= summary.keys():
            return summary
    return {}


def read_owner_id(folder: Path) -> str | None:
    """Return the id of the run or sweep whose results the folder holds."""
    summary = read_summary(folder)
    return summary.get("sweep_id") or summary.get("run_id")


def is_tested(folder: Path) -> bool:
    """Return whether the folder holds test results, which no later run may be able to repeat."""
    return read_summary(folder).get("stage") == "test"


def build_folder_tag(folder: Path) -> dict[str, str]:
    """Return the MLflow tag by which `find_folder` finds this folder again."""
    return {_FOLDER_TAG: str(folder.resolve())}


def find_folder(run: Run, default: str | None = None) -> Path | None:
    """Return the folder on this machine that still holds the run's results, if there is one."""
    written = run.tags().get(_FOLDER_TAG) or default or from_yaml(run.read(CONFIG)).out
    if written is None:
        return None
    folder = Path(written)
    # A copy of a project must not write into the original's folder, though that is still there.
    folder = next((move.apply(folder) for move in run.moves() if move.covers(folder)), folder)
    return folder if read_owner_id(folder) == run.id else None


def is_unlogged(folder: Path) -> bool:
    """Return whether the folder holds results that are not in their store."""
    return any(
        pending.run_id == read_owner_id(folder) and pending.marker
        for pending in find_abandoned_uploads(folder)
    )


def log_command(folder: Path) -> str:
    """Return the shell command that logs a folder's results."""
    return f"testonce log {shlex.quote(str(folder))}"


def require_writable(
    folder: Path,
    inputs: Sequence[Path] = (),
    names: Sequence[str] = RESULTS,
    *,
    run_id: str | None = None,
) -> None:
    """Raise InputError unless results of these names can be written without a loss.

    No result is removed. `inputs` are resolved paths. `run_id` is that of a run that goes on in its
    own folder.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"out={folder} cannot be created: {error.strerror}.") from error
    if run_id is None and is_unlogged(folder):
        raise InputError(
            f"out={folder} holds results that are not in MLflow yet. Run {log_command(folder)} "
            "first, or choose another folder."
        )
    ours = find_own_files(folder)
    for name in (name for name in names if os.path.lexists(folder / name)):
        if _is_input(folder / name, inputs):
            raise InputError(
                f"{folder / name} is an input, and the results would replace it. Set out to "
                "another folder."
            )
        if name not in ours:
            raise InputError(
                f"out={folder} holds a {name} that no run wrote, or that was edited since, and "
                "the results would replace it. Rename it, or set out to another folder."
            )
    for pending in find_abandoned_uploads(folder) if run_id is None else ():
        pending.discard()


def write_results(
    folder: Path,
    files: Mapping[str, bytes],
    inputs: Sequence[Path] = (),
    *,
    adding: bool = False,
    sheets: Collection[str] = (),
) -> None:
    """Write `files` in place of all earlier results, or if `adding`, of those of the same names.

    The summary comes last, so that a folder that has one is whole. `sheets` are there to be filled
    in, and so are the user's once they are written.
    """
    with FileLock(folder / _LOCK):
        ours = {n: h for n, h in _own_files(folder).items() if not _is_input(folder / n, inputs)}
        free = {n: data for n, data in files.items() if n in ours or _is_free(folder / n, data)}
        hashes = {name: [digest] for name, digest in ours.items()}
        for name in free.keys() - sheets:
            hashes.setdefault(name, []).append(_hash(free[name]))
        write_atomically(folder / _MANIFEST, FolderManifest(files=hashes).model_dump_json())
        if not adding:
            for name in sorted(ours, key=lambda name: name != SUMMARY):
                (folder / name).unlink()
        for name in sorted(free, key=lambda name: name == SUMMARY):
            write_atomically(folder / name, free[name])
    for name in sorted(files.keys() - free.keys() - {*sheets}):
        _logger.warning(
            "%s is your file, so the result of that name was not put there.", folder / name
        )


def find_own_files(folder: Path) -> dict[str, str]:
    """Return the files that are as testonce wrote them, by relative path, with their SHA-256."""
    if not (folder / _MANIFEST).exists():
        return _own_files(folder)
    with FileLock(folder / _LOCK):
        return _own_files(folder)


def _own_files(folder: Path) -> dict[str, str]:
    try:
        listed = FolderManifest.model_validate_json((folder / _MANIFEST).read_bytes()).files
    except FileNotFoundError:
        return {name: _hash((folder / name).read_bytes()) for name in _unlisted_results(folder)}
    except ValidationError as error:
        raise InputError(f"{folder} was written by a newer testonce. Upgrade.") from error
    # A folder may come from anyone, so a listed path has to lead into it.
    there = [n for n in listed if _is_inside(folder / n, folder) and (folder / n).is_file()]
    hashes = {name: _hash((folder / name).read_bytes()) for name in there}
    return {name: digest for name, digest in hashes.items() if digest in listed[name]}


def _unlisted_results(folder: Path) -> list[str]:
    """List the results in a folder that has no manifest.

    They are the files that the summary implies, unless they changed after it.
    """
    if not (summary := read_summary(folder)):
        return []
    names = [SUMMARY, REPORT, *([SWEEP] if "sweep_id" in summary else [])]
    with suppress(OSError, ValidationError):
        record = Record.model_validate_json((folder / RECORD).read_bytes())
        names = [
            *RESULTS,
            *collect_figures(record),
            *(n for n, t in collect_csv_tables(record).items() if not t.sheet),
        ]
    latest = (folder / SUMMARY).stat().st_mtime + _MTIME_TOLERANCE_SECONDS
    return [n for n in names if (folder / n).is_file() and (folder / n).stat().st_mtime <= latest]


def _is_input(file: Path, inputs: Sequence[Path]) -> bool:
    return file.resolve() in inputs or file.parent.resolve() in inputs


def _is_free(path: Path, data: bytes) -> bool:
    """Return whether `data` can be written to `path` without changing a file of the user's."""
    if os.path.lexists(path):
        return path.is_file() and not path.is_symlink() and path.read_bytes() == data
    return not path.parent.is_file()


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
