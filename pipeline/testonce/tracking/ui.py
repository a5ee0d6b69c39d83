"""Start MLflow's UI, and open it on a table that shows the runs' scores."""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testonce.tracking import internals, ui_app
from testonce.tracking.client import ForbiddenError
from testonce.tracking.isolation import QUIET_ENVIRONMENT
from testonce.tracking.keys import COMMAND, format_metric_key
from testonce.tracking.relocation import ARTIFACTS
from testonce.tracking.store import Store
from testonce.tracking.sweeps import WINNER

_NAME = "testonce"
_RECENT_RUNS = 200
_MAX_METRICS, _MAX_PARAMS = 2, 4
_NAME_COLUMN, _WINNER_COLUMN = "attributes.`Run Name`", f"tags.`{WINNER}`"
_NAME_WIDTHS = (360, 560)  # pixels
_LETTER_WIDTH = 7.5
# The search box takes a text without a comparison for part of a name, hence the second term.
_WITHOUT_SEEDS = "params.seed IS NULL and attributes.run_name != ''"


@dataclass(frozen=True)
class RunsView:
    """The columns, widths and filter of an experiment's table of runs."""

    experiment_id: str
    state: dict[str, Any]
    """The view, under the names that MLflow's UI gives its parts."""

    @property
    def path(self) -> str:
        """The path of the table's address."""
        return f"/#/experiments/{self.experiment_id}/runs?workflowType=machine_learning"


def build_view(store: Store, experiment: str) -> RunsView | None:
    """Choose a view for an experiment's recent runs. Return None if there is no such experiment.

    By itself the table shows no metric or parameter, cuts names short, and sorts seeds among runs.
    """
    from mlflow.exceptions import MlflowException

    found = store.client.get_experiment_by_name(experiment)
    if found is None or found.lifecycle_stage == "deleted":
        return None
    own = f"tags.`{COMMAND}` != ''"
    recent = store.client.search_runs([found.experiment_id], own, max_results=_RECENT_RUNS)
    sweeps = [run for run in recent if run.data.tags[COMMAND] == "sweep"]
    runs = [run.data for run in recent if "testonce.stage" in run.data.tags]
    columns = _choose_columns(runs, has_sweeps=bool(sweeps))
    longest = max((len(run.info.run_name) for run in recent), default=0)
    narrowest, widest = _NAME_WIDTHS
    widths = {_NAME_COLUMN: min(max(_fit(longest, margin=90), narrowest), widest)}
    widths |= {column: _fit(len(column.split("`")[1]), margin=45) for column in columns}
    if sweeps:
        named = max(len(run.data.tags.get(WINNER, "")) for run in sweeps)
        widths[_WINNER_COLUMN] = max(min(_fit(named, margin=20), widest), widths[_WINNER_COLUMN])
    state = {
        "selectedColumns": columns,
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsExpanded": {run.info.run_id: True for run in sweeps[:1]},
    }
    with suppress(MlflowException):  # an older server does not know IS NULL
        store.client.search_runs([found.experiment_id], _WITHOUT_SEEDS, max_results=1)
        state["searchFilter"] = _WITHOUT_SEEDS
    return RunsView(found.experiment_id, state)


def share_view(store: Store, view: RunsView) -> str:
    """Save a view with its experiment, and return the path that opens it on any server."""
    from mlflow.exceptions import MlflowException

    saved = {"name": _NAME, "createdAt": int(time.time() * 1000), "state": json.dumps(view.state)}
    try:
        store.client.set_experiment_tag(
            view.experiment_id, internals.SHARED_VIEW_TAG.format(name=_NAME), json.dumps(saved)
        )
    except (MlflowException, ForbiddenError):  # a store may be open for reading only
        return view.path
    return f"{view.path}&viewStateShareKey={_NAME}"


@contextmanager
def prepare_server(
    store: Store, port: int, view: RunsView | None
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the arguments and the environment of the UI's server, which hold within the block.

    The store's URI may hold a password, so it is not among the arguments.
    """
    arguments = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1"]
    arguments += ["--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    if store.folder is not None:
        arguments += ["--artifacts-destination", str(store.folder / ARTIFACTS)]
    own = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # The server is a process of its own, and shares the terminal.
    quiet = QUIET_ENVIRONMENT | {"MLFLOW_LOGGING_LEVEL": "ERROR", "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory() as folder:
        if view is not None:
            _declare_app(Path(folder))
            arguments += ["--app-name", _NAME]
            own["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
            own[ui_app.VIEW_VARIABLE] = json.dumps(
                {"experiment": view.experiment_id, "path": view.path, "state": view.state}
            )
        yield arguments, quiet | dict(os.environ) | own


def _declare_app(folder: Path) -> None:
    """Declare the app as an MLflow plugin, for only the server that has `folder` on its path."""
    declared = folder / "testonce_ui-0.dist-info"
    declared.mkdir()
    (declared / "METADATA").write_text("Name: testonce-ui\nVersion: 0\n", encoding="utf-8")
    entry_point = f"[mlflow.app]\n{_NAME} = {ui_app.__name__}:create_app\n"
    (declared / "entry_points.txt").write_text(entry_point, encoding="utf-8")


def _choose_columns(runs: list[Any], *, has_sweeps: bool) -> list[str]:
    """List the columns of the scores, the winner, and the parameters that differ."""
    primaries = Counter(run.params["metric"] for run in runs if "metric" in run.params)
    partitions = ["validation", "nested", "test"]
    if not any(key.startswith("nested/") for run in runs for key in run.metrics):
        partitions.remove("nested")
    scores = []
    for metric, _ in primaries.most_common(_MAX_METRICS):
        for key in (f"{partition}/{format_metric_key(metric)}" for partition in partitions):
            has_sd = any(f"{key}_sd" in run.metrics for run in runs)
            scores += [key, f"{key}_sd"] if has_sd else [key]
    shared = [key for key in (runs[0].params if runs else ()) if all(key in r.params for r in runs)]
    differing = [key for key in shared if len({run.params[key] for run in runs}) > 1]
    differing.sort(key=lambda key: key != "model")
    return [
        *([_WINNER_COLUMN] if has_sweeps else []),
        *(f"metrics.`{key}`" for key in scores),
        *(f"params.`{key}`" for key in differing[:_MAX_PARAMS]),
        "tags.`testonce.stage`",
        "attributes.`Dataset`",
    ]


def _fit(letters: int, *, margin: int) -> int:
    """Estimate the width in pixels of a column for a text of this length."""
    return max(round(letters * _LETTER_WIDTH) + margin, 140)
