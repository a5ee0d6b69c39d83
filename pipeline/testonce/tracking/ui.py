"""The command that starts MLflow's UI."""

import os
import sys

from testonce.tracking.store import QUIET_ENVIRONMENT, Store, database_file


def ui_command(store: Store, port: int) -> tuple[list[str], dict[str, str]]:
    """Its arguments and environment. The URI may hold a password, so it is no argument."""
    arguments = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1"]
    arguments += ["--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    if (database := database_file(store.uri)) is not None:
        arguments += ["--artifacts-destination", str(database.parent / "mlartifacts")]
    own = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return arguments, QUIET_ENVIRONMENT | dict(os.environ) | own
