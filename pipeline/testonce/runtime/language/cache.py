"""Cache replies on disk, so that a stopped run resumes. Requests are stored as hashes only."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from testonce.runtime.errors import InputError, first_line
from testonce.runtime.language.interface import Reply
from testonce.runtime.paths import expanded

FORMAT = 1
"""Each format has its own file, so that releases can share a folder."""
_DETAILS = ("prompt_tokens", "passages")
"""The fields of a reply that lie in a table of their own, which a reader of the format may skip."""
_TIMEOUT = 60  # seconds to wait for another process's write


def request_key(*parts: object) -> str:
    """Return the hash under which the reply to a request is cached."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    """An open SQLite file of replies, by the hash of their request."""

    connection: sqlite3.Connection

    def get(self, key: str) -> Reply | None:
        """Return the cached reply, or None."""
        query = "SELECT reply, details FROM replies LEFT JOIN details USING (key) WHERE key = ?"
        if (row := self.connection.execute(query, [key]).fetchone()) is None:
            return None
        fields = json.loads(row[0]) | json.loads(row[1] or "{}")
        sequences = {name: tuple(each) for name, each in fields.items() if isinstance(each, list)}
        return Reply(**fields | sequences)

    def put(self, key: str, reply: Reply) -> None:
        """Store a reply, unless the key has one."""
        fields = asdict(reply)
        details = {name: fields.pop(name) for name in _DETAILS}
        for table, values in (("details", details), ("replies", fields)):  # a reply implies both
            row = [key, json.dumps(values)]
            self.connection.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", row)


@contextmanager
def open_cache(folder: str | None) -> Iterator[Cache]:
    """Open the cache in `folder`, or with None one that lasts as long as the block.

    Each `put` is committed on its own.
    """
    path = ":memory:" if folder is None else expanded(folder) / f"replies-v{FORMAT}.sqlite"
    try:
        if isinstance(path, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"inference.cache: cannot make the folder {folder}: {error.strerror}."
        ) from error
    try:
        with closing(sqlite3.connect(path, _TIMEOUT, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("CREATE TABLE IF NOT EXISTS replies (key PRIMARY KEY, reply)")
            connection.execute("CREATE TABLE IF NOT EXISTS details (key PRIMARY KEY, details)")
            yield Cache(connection)
    except sqlite3.Error as error:
        raise InputError(
            f"inference.cache: cannot use {path}: {first_line(error)}. If it is damaged, delete it."
        ) from error
