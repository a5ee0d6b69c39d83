"""Opening the MLflow store, quickly and quietly."""

import contextlib
import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError
from testonce.data.readers import without_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # Otherwise an unreachable server means minutes of silence.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_SECONDS_TO_ANSWER = 8


def store_uri(settings: TrackingSettings) -> str:
    """The store's URI, with a local path made absolute."""
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}outputs/mlflow.db"
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        uri = _SQLITE + uri
    if uri.startswith(_SQLITE):
        return _SQLITE + Path(uri.removeprefix(_SQLITE)).expanduser().resolve().as_posix()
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
        from mlflow import MlflowClient

        logging.getLogger("alembic").setLevel(logging.ERROR)
        try:
            with _first_contact(uri, database):
                client = MlflowClient(uri, registry_uri=uri)
                client.search_experiments(max_results=1)
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            raise InputError(
                f"Cannot open the MLflow store {without_credentials(uri)}: {_cause(error, uri)}. "
                "Check tracking.uri and MLFLOW_TRACKING_URI."
            ) from error
        return cls(uri, client)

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
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def read_artifact(self, run_id: str, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(run_id, path, folder)).read_bytes()

    def _artifact_root(self) -> str | None:
        database = database_file(self.uri)
        return None if database is None else (database.parent / "mlartifacts").as_uri()


@contextlib.contextmanager
def _first_contact(uri: str, database: Path | None) -> Iterator[None]:
    if database is not None:
        database.parent.mkdir(parents=True, exist_ok=True)
        # Processes that create one store at the same time would collide in its migrations.
        with FileLock(f"{database}.lock"):
            # MLflow retries a database that it cannot open for minutes, so ask first.
            with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
                connection.execute("PRAGMA schema_version")
            yield
        return
    if uri.startswith(("http://", "https://")):
        import requests

        # Any answer will do, so certificates and credentials are left to MLflow.
        with contextlib.suppress(requests.exceptions.SSLError):
            requests.get(f"{uri.rstrip('/')}/health", timeout=_SECONDS_TO_ANSWER)
    elif uri.startswith(("postgresql", "mysql", "mssql")):
        import sqlalchemy

        engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
        engine.connect().close()
    elif "://" not in uri and not uri.startswith("databricks"):
        raise ValueError("it is neither a URI nor a .db file, as in sqlite:///store/mlflow.db")
    yield


def _cause(error: BaseException, uri: str) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    text = (str(error).strip() or type(error).__name__).splitlines()[0]
    return text.replace(uri, without_credentials(uri))[:200].rstrip(".")
