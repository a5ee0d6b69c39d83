"""Bring back earlier work from the store: one run as a result, or all runs as a table."""

import atexit
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from testonce.api.result import Result, RunContents
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError
from testonce.operations.logged import find_runs
from testonce.recording import persistence, private_rows
from testonce.recording.folder import SUMMARY, find_folder, read_summary
from testonce.recording.stored_config import load_config
from testonce.report.summary import summarise
from testonce.tracking import keys
from testonce.tracking.isolation import isolated
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

_SCORED_PARTITIONS = ("validation", "nested", "test")
_TEXTS = ("run_id", "name", "data", "task", "command", "model", "stage", "status", "metric")


@isolated()
def load(run_id: str, *, unpickle: bool = False, **settings: Any) -> Result:
    """Return the result of an earlier run. It changes nothing, and opens no test set.

    Parameters
    ----------
    run_id : str
        The id of the run. A sweep's id stands for its winner.
    unpickle : bool, default False
        Whether `model` and `open_test` may load a system that is stored as a pickle, which can
        run any code.
    **settings
        The keys under `tracking`, where the store is not the project's own.

    Returns
    -------
    Result
        If the run's folder is gone, `folder` is a temporary copy of its files in the store.

    Raises
    ------
    InputError
        If the store has no such run, or the id is that of a sweep with several winners.

    Examples
    --------
    >>> import testonce
    >>> settings = {"experiment": "deliveries", "data.loader.rows": 400, "preset": "quick"}
    >>> _ = testonce.run(settings, model="linear")
    >>> latest = testonce.runs().iloc[0]
    >>> latest["model"], testonce.load(latest["run_id"]).summary["stage"]
    ('linear', 'freeze')
    """
    store = Store.open(_read_tracking(settings, "load"), create=False)
    run, *others = find_runs(store, [str(run_id).strip()])
    if others:
        winners = ", ".join(each.id for each in (run, *others))
        raise InputError(f"Sweep {run_id} has a winner for each dataset. Load one of {winners}.")
    if run.tags().get(keys.COMMAND) == "monitor":
        return Result(json.loads(run.read(SUMMARY)), _download(run), run.id)
    contents = read_contents(run, unpickle=unpickle)
    folder = find_folder(run)
    if folder is None or read_summary(folder).get("stage") != contents.record.stage:
        folder = _download(run)
    return Result(summarise(contents.record), folder.resolve(), run.id, contents)


@isolated()
def runs(**settings: Any) -> pd.DataFrame:
    """List the runs in the store, the latest first.

    Parameters
    ----------
    **settings
        The keys under `tracking`, which name the store and the experiment.

    Returns
    -------
    DataFrame
        A row for each run. `validation`, `nested` and `test` hold its primary `metric`, each with
        its interval in the columns that end in `_ci_low` and `_ci_high`.

    Raises
    ------
    InputError
        If there is no store.
    """
    tracking = _read_tracking(settings, "runs")
    store = Store.open(tracking, create=False)
    experiment = store.client.get_experiment_by_name(tracking.experiment)
    found = []
    if experiment is not None:
        found = store.search_runs([experiment.experiment_id], "tags.`testonce.stage` LIKE '%'")
    scores = [f"{name}{end}" for name in _SCORED_PARTITIONS for end in ("", "_ci_low", "_ci_high")]
    rows = [_describe_run(each) for each in found if each.data.tags.get(keys.COMMAND) != "sweep"]
    table = pd.DataFrame(rows, columns=["created", *_TEXTS, *scores, "looks", "sweep_id"])
    table["created"] = pd.to_datetime(table["created"], unit="ms", utc=True)
    return table.astype(
        dict.fromkeys([*_TEXTS, "sweep_id"], "str")
        | dict.fromkeys(scores, "float64")
        | {"looks": "Int64"}
    )


def read_contents(run: Run, *, unpickle: bool) -> RunContents:
    """Read a stored run, with what its folder holds beyond a shared store's copy."""
    record, tables = private_rows.read_back(run, run.record())
    return RunContents(record, load_config(run), tables, run.store.uri, unpickle)


def _read_tracking(settings: dict[str, Any], function: str) -> TrackingSettings:
    layer = parse_mapping(settings)
    if other := [key for key in layer if key != "tracking"]:
        raise InputError(f"{function} has no use for {other[0]}. It takes the keys of tracking.")
    return compose([layer]).tracking


def _download(run: Run) -> Path:
    """Copy a run's files, without its frozen systems, to a folder that ends with the process."""
    folder = Path(tempfile.mkdtemp(prefix="testonce-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for entry in run.store.client.list_artifacts(run.id):
        if entry.path != persistence.FOLDER:
            run.download(entry.path, folder)
    return folder


def _describe_run(run: Any) -> dict[str, Any]:
    tags, params, metrics = run.data.tags, run.data.params, run.data.metrics
    metric = keys.format_metric_key(params.get("metric", ""))
    looks = tags.get("testonce.looks")
    return {
        "created": run.info.start_time,
        "run_id": run.info.run_id,
        "name": tags.get(keys.NAME),
        "data": tags.get(keys.DATA),
        "command": tags.get(keys.COMMAND),
        "stage": tags["testonce.stage"],
        "status": run.info.status.lower(),
        **{name: params.get(name) for name in ("task", "model", "metric")},
        **{
            partition + end: metrics.get(f"{partition}/{metric}{end}")
            for partition in _SCORED_PARTITIONS
            for end in ("", "_ci_low", "_ci_high")
        },
        "looks": None if looks is None else int(looks),
        "sweep_id": tags.get(keys.SWEEP),
    }
