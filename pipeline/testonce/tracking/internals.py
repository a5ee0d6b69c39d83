"""Hold every use of MLflow's code that is not in its public API.

Any release of MLflow may change these, so `tests/tracking/test_internals.py` tries each one.
`relocation` also depends on MLflow's database schema, and has tests of its own.
"""

import re
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT_KIND = {"mlflow.experimentKind": "custom_model_development"}
"""The tag that makes the UI open an experiment on its runs, and not on traces."""
SHARED_VIEW_TAG = "mlflow.sharedViewState.{name}"
"""The experiment's tag in which the UI keeps a view of the runs table, as JSON."""
ACTIVE_MODEL_VARIABLES = ("MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID")
"""The environment variables through which a process inherits an active model."""

# A failed download keeps only the words of urllib3 or requests.
_STATUS_IN_WORDS = re.compile(r"too many (429) error|\b(403|429) Client Error")
_VERSION_CHECK = "warn_dependency_requirement_mismatches"
_version_check_lock = threading.RLock()


def find_http_status(error: Exception) -> int | None:
    """Return the HTTP status behind an error of MLflow's client, if there is one.

    The error drops the status of a response in JSON, but its traceback still holds the response.
    """
    from mlflow.exceptions import ERROR_CODE_TO_HTTP_STATUS
    from requests import Response

    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, Response) and not value.ok:
                return value.status_code
    if quoted := _STATUS_IN_WORDS.search(str(error)):
        return int(quoted[1] or quoted[2])
    return ERROR_CODE_TO_HTTP_STATUS.get(getattr(error, "error_code", ""))


def parse_model_uri(client: "MlflowClient", uri: str) -> tuple[str, ...]:
    """Return the logged model's id that a `models:/` URI names, or else its name and version."""
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    return tuple(get_model_name_and_version(client, uri))  # type: ignore[no-untyped-call]


def open_artifact_repository(location: str, tracking_uri: str) -> Any:
    """Return the repository of the files at `location`. Unlike the client, it can delete them."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, tracking_uri=tracking_uri)


def open_run_artifacts(client: "MlflowClient", run_id: str) -> Any:
    """Return the repository of a run's files, which the client keeps for its uploads.

    The client's own download fetches the run several times, and searches its models, for each file.
    """
    return client._tracking_client._get_artifact_repo(run_id)


def forget_artifact_locations() -> None:
    """Clear MLflow's cache of where each run's files are.

    It is keyed by the run's id alone, which a store shares with its copies.
    """
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()


def no_autologging() -> AbstractContextManager[None]:
    """Switch off the caller's autologging for a block."""
    from mlflow.utils.autologging_utils import disable_autologging

    return disable_autologging()


@contextmanager
def no_active_model() -> Iterator[None]:
    """Hide the caller's active model for a block, as MLflow would link every metric to it.

    The public setter cannot put it back without opening the caller's own store.
    """
    from mlflow.tracking.fluent import _ACTIVE_MODEL_CONTEXT, ActiveModelContext

    context: Any = _ACTIVE_MODEL_CONTEXT
    callers = context.get()
    context.set(ActiveModelContext())
    try:
        yield
    finally:
        context.set(callers)


@contextmanager
def no_version_check() -> Iterator[None]:
    """Keep `save_model` from comparing a model's requirements with the installed packages.

    The requirements were read from those packages, so the check cannot fail. It lists every
    installed file, which takes about a second, and MLflow has no switch for it. Under a release
    that has no such function, the check simply runs.
    """
    from mlflow.utils import environment

    with _version_check_lock:
        if (check := getattr(environment, _VERSION_CHECK, None)) is None:
            yield
            return
        setattr(environment, _VERSION_CHECK, lambda *_, **__: None)
        try:
            yield
        finally:
            setattr(environment, _VERSION_CHECK, check)
