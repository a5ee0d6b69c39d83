"""Find, create and open the MLflow store."""

import contextlib
import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError, TestonceError
from testonce.data.readers import without_credentials
from testonce.runtime.paths import expanded
from testonce.tracking import internals
from testonce.tracking.client import call_with_retry, connect
from testonce.tracking.isolation import isolated, set_environment
from testonce.tracking.liveness import close_abandoned
from testonce.tracking.relocation import ARTIFACTS, locate_artifact_root, relocate
from testonce.utils.files import (
    DEFAULT_STORE,
    find_project_root,
    find_upwards,
    sync,
    write_atomically,
)
from testonce.utils.timeout import call_with_timeout

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_MIGRATION_LOCK = int.from_bytes(b"testonce")
_logger = logging.getLogger(__name__)


def resolve_store_uri(settings: TrackingSettings) -> str:
    """Return the store's URI, from the settings or the environment, with a local path absolute."""
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return build_default_uri()
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        uri = _SQLITE + uri
    if uri.startswith(_SQLITE):
        return _SQLITE + find_upwards(expanded(uri.removeprefix(_SQLITE))).as_posix()
    return uri


def build_default_uri() -> str:
    """Return the URI of the project's own SQLite store."""
    return _SQLITE + (find_project_root() / DEFAULT_STORE).resolve().as_posix()


def locate_database_file(uri: str) -> Path | None:
    """Return the file of a SQLite store, or None for any other kind."""
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


@dataclass(frozen=True)
class Store:
    """An open MLflow store: a local SQLite file, a database or a server."""

    uri: str
    client: "MlflowClient"
    settings: TrackingSettings

    @classmethod
    @isolated()
    def open(cls, settings: TrackingSettings, *, create: bool = True) -> "Store":
        """Connect to the store, and close the runs in it whose process has died.

        A local store that does not exist is created, or unless `create`, is an InputError.
        """
        uri = resolve_store_uri(settings)
        database = locate_database_file(uri)
        if database is not None and not create and not database.exists():
            raise InputError(
                f"There is no MLflow store at {database}. Run this inside the project where you "
                "ran testonce, or set tracking.uri."
            )
        try:
            client = _connect(uri)
        except TestonceError:
            raise
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            remedy = "Check tracking.uri and MLFLOW_TRACKING_URI."
            if isinstance(error, ImportError) and uri.startswith("postgresql://"):
                remedy = 'Install the driver: pip install ".[postgres]" in a clone of testonce.'
            raise InputError(
                f"Cannot open the MLflow store {without_credentials(uri)}: "
                f"{_root_cause(error, uri)}. {remedy}"
            ) from None  # a traceback of the cause could show the password
        with contextlib.suppress(Exception):  # this user may only have leave to read
            close_abandoned(client)
        return cls(uri, client, settings)

    @property
    def folder(self) -> Path | None:
        """The folder of a local store, or None for any other kind."""
        database = locate_database_file(self.uri)
        return None if database is None else database.parent

    @property
    def is_default(self) -> bool:
        """Whether it is the project's own store, which is no more public than a run's folder."""
        return self.uri == build_default_uri()

    def explain(self, error: BaseException) -> str:
        """Return the root cause of an error of this store in one line, with no password."""
        is_ours = isinstance(error, TestonceError)
        return str(error).rstrip(".") if is_ours else _root_cause(error, self.uri)

    def ensure_experiment(
        self, name: str, tags: dict[str, str] | None = None, key: str = "tracking.experiment"
    ) -> str:
        """Return an experiment's id, after creating or restoring it as needed.

        `key` is the config key that holds the name, for the error message.
        """
        from mlflow.exceptions import MlflowException

        tags = internals.EXPERIMENT_KIND | (tags or {})
        try:
            if self.client.get_experiment_by_name(name) is None:
                self.client.create_experiment(name, self._artifact_root(), tags)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE":
                raise InputError(
                    f"The store refuses the experiment name {name[:100]!r}: {self.explain(error)}. "
                    f"Set {key} to another. Databricks needs an absolute path, under /Shared or "
                    "/Users."
                ) from None
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        found = self.client.get_experiment_by_name(name)
        assert found is not None
        if found.lifecycle_stage == "deleted":
            self.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def restore_experiment(self, experiment_id: str) -> None:
        """Restore an experiment if it is deleted."""
        from mlflow.exceptions import MlflowException

        try:
            self.client.restore_experiment(experiment_id)
        except MlflowException:  # also raised if it is active, as when another process was first
            if self.client.get_experiment(experiment_id).lifecycle_stage == "deleted":
                raise

    def search_runs(self, experiments: list[str], condition: str) -> list[Any]:
        """Return all runs that match, the latest first. MLflow gives a thousand at a time."""
        found: list[Any] = []
        token = None
        while True:
            found += (page := self.client.search_runs(experiments, condition, page_token=token))
            if not (token := page.token):
                return found

    def read_artifact(self, run_id: str, path: str) -> bytes:
        """Return the content of a run's file."""
        with tempfile.TemporaryDirectory() as folder:
            return self.download(run_id, path, Path(folder)).read_bytes()

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        """Download a run's file or folder into `folder`, and return its path there.

        Raises OSError if it is not there, or cannot be fetched.
        """

        def fetch() -> str:
            repository = internals.open_run_artifacts(self.client, run_id)
            return str(repository.download_artifacts(path, str(folder)))

        try:
            return Path(call_with_retry(fetch))
        except TestonceError:
            raise
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            raise OSError(self.explain(error)) from None

    def write_artifact(self, run_id: str, path: str, data: bytes) -> None:
        """Log a file. In a local store, it is on the disk when this returns."""
        inside = PurePosixPath(path)
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, inside.name)).write_bytes(data)
            self.upload(run_id, file, inside)

    def upload(self, run_id: str, file: Path, path: PurePosixPath) -> None:
        """Log a local file, whose name `path` has to end in. A local store flushes it to disk."""
        self.client.log_artifact(run_id, str(file), "/".join(path.parts[:-1]) or None)
        self.sync(f"{run_id}/artifacts/{path}")

    def sync(self, path: str) -> None:
        """Flush a file or folder among a local store's artifacts to disk, which MLflow does not."""
        if self.folder is not None and (place := self.folder / ARTIFACTS / path).exists():
            sync(place, self.folder)

    def _artifact_root(self) -> str | None:
        database = locate_database_file(self.uri)
        return None if database is None else locate_artifact_root(database)


def _connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    internals.forget_artifact_locations()
    if uri.startswith(("http://", "https://")):
        probe = partial(MlflowClient(uri, registry_uri=uri).search_experiments, max_results=1)
        # Waiting as long as a rate limit asks would pass for silence.
        with set_environment({"MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false"}):
            call_with_retry(lambda: call_with_timeout(probe))
        return connect(uri)
    if "://" not in uri and not uri.startswith("databricks"):
        raise ValueError("it is neither a URI nor a .db file, as in sqlite:///store/mlflow.db")
    with _exclusive_access(uri):
        client = connect(uri)
        client.search_experiments(max_results=1)
    return client


@contextlib.contextmanager
def _exclusive_access(uri: str) -> Iterator[None]:
    """Lock the store, since processes that create it at once would collide in its migrations.

    This also tries the database first, since MLflow retries one that it cannot open for minutes.
    """
    if (database := locate_database_file(uri)) is not None:
        database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not database.exists():
                _create_database(database)
                _logger.warning("Created a new store, with an empty ledger, at %s", database)
            with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
                connection.execute("PRAGMA schema_version")
                yield
                relocate(connection, database)
    elif uri.startswith(("postgresql", "mysql", "mssql")):
        import sqlalchemy

        if "@" in (sqlalchemy.make_url(uri).host or ""):
            raise ValueError("an @ in the password must be written as %40")
        engine = sqlalchemy.create_engine(
            uri, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
        )
        with call_with_timeout(engine.connect) as session:
            if engine.name == "postgresql":  # held until the connection closes
                session.exec_driver_sql(f"SELECT pg_advisory_lock({_MIGRATION_LOCK})")
            yield
    else:
        yield


def _create_database(database: Path) -> None:
    """Create a local store under another name, and then move it into place.

    A database whose migrations were cut short never opens again.
    """
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, database.name)
        uri = _SQLITE + draft.as_posix()
        MlflowClient(uri, registry_uri=uri).search_experiments(max_results=1)
        with contextlib.closing(sqlite3.connect(draft)) as connection, connection:
            # MLflow gives its experiment `Default` a folder in the working directory.
            root = locate_artifact_root(database)
            connection.execute("UPDATE experiments SET artifact_location = ?", [root])
        write_atomically(database, draft.read_bytes())


def _root_cause(error: BaseException, uri: str) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    text = (str(error).strip() or type(error).__name__).splitlines()[0]
    text = text.replace(uri, without_credentials(uri))
    # Libraries also quote a URL in parts, or after they have changed it.
    if login := re.search(r"://[^:/@]*:(.+)@", uri):
        for part in filter(None, re.split("[/?#@]", login[1])):
            text = re.sub(rf"(?<=[:/?#@']){re.escape(part)}(?!\w)", "***", text)
    return text[:200].rstrip(".")
