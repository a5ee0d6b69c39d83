"""The keys under `data` that say how a file is read."""

from testonce.config.base import Settings


class ReadSettings(Settings):
    path: str | None = None
    """The table: a file, a folder, a glob or a URL."""
