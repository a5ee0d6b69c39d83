"""Finding the files that a path, a folder or a glob stands for."""

import glob
import os
import re
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

from testonce.core import limits
from testonce.core.errors import InputError, listing
from testonce.data.readers.formats import TABLE_SUFFIXES, suffix
from testonce.runtime.paths import expanded

# In a folder these are more often a description than a table, so they count only when alone.
_DOUBTFUL_SUFFIXES = (".json", ".txt", "")


def local_path(path: str) -> Path:
    place = expanded(path)
    try:
        place.exists()
    except OSError as error:  # every later question about it would raise too
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return place


def find_files(path: str) -> tuple[dict[Path, str], list[str]]:
    """The files in a fixed order, each with its name for display; and notes on the choice."""
    place = local_path(path)
    if place.is_dir():
        return _in_folder(place, path)
    if place.exists() or not glob.has_magic(path):
        return {place: place.name}, []
    matches = map(Path, glob.glob(_literal_folders(place), recursive=True))  # noqa: PTH207
    files = [file for file in matches if file.is_file() and not _is_clutter(file.name)]
    if not files:
        raise InputError(f"No file matches {path}.")
    return _named(files, Path(os.path.commonpath([file.parent for file in files]))), []


def read_bytes(file: Path) -> bytes:
    try:
        limits.FILE_BYTES.require(file.stat().st_size, str(file))
        return file.read_bytes()
    except FileNotFoundError:
        beside = [other.name for other in file.parent.glob("*")]
        close = get_close_matches(file.name, beside, n=1)
        advice = f"Did you mean {file.with_name(close[0])}?" if close else "Check the path."
        raise InputError(f"There is no file {file}. {advice}") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def partition_values(name: str) -> dict[str, str | None]:
    """The columns that Spark, Hive and pandas keep in folder names such as `year=2024`."""
    pairs = (unquote(folder).split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _in_folder(folder: Path, shown: str) -> tuple[dict[Path, str], list[str]]:
    try:
        entries = _entries(folder)
    except OSError as error:
        raise InputError(f"Cannot read {shown}: {error.strerror}.") from None
    candidates = [
        entry
        for entry in entries
        if not entry.is_dir() and not re.match("readme|licen[cs]e", entry.name, re.IGNORECASE)
    ]
    for suffixes in (TABLE_SUFFIXES, *([doubtful] for doubtful in _DOUBTFUL_SUFFIXES)):
        if files := [file for file in candidates if suffix(file.name) in suffixes]:
            break
    else:
        raise InputError(
            f"The folder {shown} holds no table. Name a file, or a glob such as "
            f"{Path(shown) / '**' / '*.csv'}."
        )
    named = _named(files, folder)
    note = f"{shown}: read {listing(named.values(), most=5)}"
    if left := sorted(entry.name for entry in entries if entry not in named):
        note += f"; left out {listing(left, most=5)}"
    return named, [f"{note}."]


def _entries(folder: Path) -> list[Path]:
    entries = []
    for entry in folder.iterdir():
        if not _is_clutter(entry.name):
            entries += _entries(entry) if "=" in entry.name and entry.is_dir() else [entry]
    return entries


def _is_clutter(name: str) -> bool:
    """Hidden files, Excel's locks and the markers that Spark leaves."""
    marker = name.startswith("_") and suffix(name) not in TABLE_SUFFIXES
    return marker or name.startswith((".", "~$"))


def _literal_folders(pattern: Path) -> str:
    """The pattern with the folders that exist escaped, since their names may hold brackets."""
    for folder in pattern.parents:
        if folder.is_dir():
            return str(Path(glob.escape(str(folder))) / pattern.relative_to(folder))
    return str(pattern)


def _named(files: list[Path], root: Path) -> dict[Path, str]:
    def counting_order(file: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))
        ]

    ordered = sorted(sorted(files), key=counting_order)
    return {file: file.relative_to(root).as_posix() for file in ordered}
