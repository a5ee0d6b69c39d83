"""Keep a run's files in its folder until its store holds them."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from testonce.core.errors import InputError
from testonce.core.types import Value
from testonce.tracking.liveness import is_running
from testonce.utils.files import sync, write_atomically

_PENDING_FOLDER = ".unlogged"


class PendingMarker(Value):
    """The file that says that the results in a folder have yet to be logged."""

    format: Literal[1] = 1
    seeds: list[int]


@dataclass(frozen=True)
class PendingUpload:
    """A run's hidden subfolder for what has yet to be uploaded."""

    folder: Path
    run_id: str

    @property
    def artifacts(self) -> Path:
        """The folder of files that only MLflow keeps, such as the frozen systems."""
        return self._path / "artifacts"

    @property
    def model(self) -> Path:
        """The folder of the MLflow model to deploy."""
        return self._path / "model"

    @property
    def marker(self) -> PendingMarker | None:
        """The marker, or None if no results wait to be logged."""
        try:
            return PendingMarker.model_validate_json(self._marker_path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise InputError(f"{self.folder} was written by a newer testonce. Upgrade.") from error

    def write_marker(self, seeds: list[int]) -> None:
        """Mark the results as not yet logged, and flush the pending files to disk."""
        write_atomically(self._marker_path, PendingMarker(seeds=seeds).model_dump_json())
        sync(self._path, self.folder)

    def discard(self) -> None:
        """Delete the pending files and the marker."""
        shutil.rmtree(self._path, ignore_errors=True)
        with suppress(OSError):  # another run's may be there
            self._path.parent.rmdir()

    @property
    def _path(self) -> Path:
        return self.folder / _PENDING_FOLDER / self.run_id

    @property
    def _marker_path(self) -> Path:
        return self._path / "slip.json"


def find_abandoned_uploads(folder: Path) -> list[PendingUpload]:
    """Return the pending uploads in a folder whose runs are over."""
    return [
        PendingUpload(folder, path.name)
        for path in folder.glob(f"{_PENDING_FOLDER}/*")
        if not is_running(path.name)
    ]
