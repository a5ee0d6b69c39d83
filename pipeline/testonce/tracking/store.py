"""Opening the MLflow store, quickly and quietly."""

import contextlib
import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError
from testonce.core.files import write_atomically
from testonce.core.waiting import promptly
from testonce.data.readers import without_credentials
from testonce.runtime.paths import expanded
from testonce.tracking.liveness import close_abandoned

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Otherwise an unreachable server means minutes of silence.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_MIGRATION_LOCK = int.from_bytes(b"testonce")


def store_uri(settings: TrackingSettings) -> str:
    """The store's URI, with a local path made absolute."""
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}outputs/mlflow.db"
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        uri = _SQLITE + uri
    if uri.startswith(_SQLITE):
        return _SQLITE + expanded(uri.removeprefix(_SQLITE)).resolve().as_posix()
    return uri


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


@dataclass(frozen=True)
class Store:
    uri: str
    client: "MlflowClient"

    @classmethod
    def open(cls, settings: TrackingSettings, *, create: bool = True) -> "Store":
        uri = store_uri(settings)
        database = database_file(uri)
        if database is not None and not create and not database.exists():
            raise InputError(
                f"There is no MLflow store at {database}. Run this where you ran testonce, or "
                "set tracking.uri."
            )
        for name, value in QUIET_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        logging.getLogger("alembic").setLevel(logging.ERROR)
        # It logs a traceback with the statement's values for each error that it also raises.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        try:
            client = _connect(uri)
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            way_out = "Check tracking.uri and MLFLOW_TRACKING_URI."
            if isinstance(error, ImportError) and uri.startswith("postgresql://"):
                way_out = 'Install the driver: pip install ".[postgres]" in a clone of testonce.'
            raise InputError(
                f"Cannot open the MLflow store {without_credentials(uri)}: {_cause(error, uri)}. "
                f"{way_out}"
            ) from None  # a traceback of the cause could show the password
        with contextlib.suppress(Exception):  # this user may only have leave to read
            close_abandoned(client)
        return cls(uri, client)

    def explain(self, error: BaseException) -> str:
        """The root of an error of this store in one line, with no password."""
        return _cause(error, self.uri)

    def experiment(self, name: str, tags: dict[str, str] | None = None) -> str:
        """The id of an experiment, which is created or restored as needed."""
        from mlflow.exceptions import MlflowException

        if self.client.get_experiment_by_name(name) is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            try:
                self.client.create_experiment(name, self._artifact_root(), kind | (tags or {}))
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        found = self.client.get_experiment_by_name(name)
        assert found is not None
        if found.lifecycle_stage == "deleted":
            self.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def restore_experiment(self, experiment_id: str) -> None:
        """Make sure that it is not deleted."""
        from mlflow.exceptions import MlflowException

        try:
            self.client.restore_experiment(experiment_id)
        except MlflowException:  # also raised if it is active, as when another process was first
            if self.client.get_experiment(experiment_id).lifecycle_stage == "deleted":
                raise

    def runs(self, experiments: list[str], condition: str) -> list[Any]:
        """All that match, the latest first. MLflow gives a thousand at a time."""
        found: list[Any] = []
        token = None
        while True:
            found += (page := self.client.search_runs(experiments, condition, page_token=token))
            if not (token := page.token):
                return found

    def read_artifact(self, run_id: str, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(run_id, path, folder)).read_bytes()

    def _artifact_root(self) -> str | None:
        database = database_file(self.uri)
        return None if database is None else (database.parent / "mlartifacts").as_uri()


def _connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    if uri.startswith(("http://", "https://")):
        client = MlflowClient(uri, registry_uri=uri)
        promptly(lambda: client.search_experiments(max_results=1))
        return client
    if "://" not in uri and not uri.startswith("databricks"):
        raise ValueError("it is neither a URI nor a .db file, as in sqlite:///store/mlflow.db")
    with _sole_access(uri):
        client = MlflowClient(uri, registry_uri=uri)
        client.search_experiments(max_results=1)
    return client


@contextlib.contextmanager
def _sole_access(uri: str) -> Iterator[None]:
    """Processes that create one store at the same time would collide in its migrations.

    This also tries the database first, since MLflow retries one that it cannot open for minutes.
    """
    if (database := database_file(uri)) is not None:
        database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not database.exists():
                _create(database)
            with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
                connection.execute("PRAGMA schema_version")
            yield
    elif uri.startswith(("postgresql", "mysql", "mssql")):
        import sqlalchemy

        if "@" in (sqlalchemy.make_url(uri).host or ""):
            raise ValueError("an @ in the password must be written as %40")
        engine = sqlalchemy.create_engine(
            uri, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
        )
        with promptly(engine.connect) as session:
            if engine.name == "postgresql":  # held until the connection closes
                session.exec_driver_sql(f"SELECT pg_advisory_lock({_MIGRATION_LOCK})")
            yield
    else:
        yield


def _create(database: Path) -> None:
    """Out of sight, since a database whose migrations were cut short never opens again."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, database.name)
        uri = _SQLITE + draft.as_posix()
        MlflowClient(uri, registry_uri=uri).search_experiments(max_results=1)
        write_atomically(database, draft.read_bytes())


def _cause(error: BaseException, uri: str) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    text = (str(error).strip() or type(error).__name__).splitlines()[0]
    text = text.replace(uri, without_credentials(uri))
    # Libraries also quote a URL in parts, or after they have changed it.
    if login := re.search(r"://[^:/@]*:(.+)@", uri):
        for part in filter(None, re.split("[/?#@]", login[1])):
            text = re.sub(rf"(?<=[:/?#@']){re.escape(part)}(?!\w)", "***", text)
    return text[:200].rstrip(".")
