"""Provide the commands as functions: run, score, compare, retrain and monitor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import pandas as pd

from testonce import protocol
from testonce.api.history import read_contents
from testonce.api.keywords import ConfigKeys
from testonce.api.progress import report_progress
from testonce.api.result import Result, build_result
from testonce.api.sources import ConfigSource, list_keywords, read_sources
from testonce.config.callbacks import notify_run
from testonce.config.compose import compose, compose_changes
from testonce.config.hydra_adapter import fixed_time
from testonce.config.parse import (
    Layer,
    parse_mapping,
)
from testonce.core.errors import InputError
from testonce.operations.compare import compare_runs
from testonce.operations.monitor.run import run_monitoring
from testonce.operations.retrain import run as retraining
from testonce.operations.retrain.history import write_history
from testonce.operations.retrain.settings import compose_retraining
from testonce.operations.scorecard import make_scorecard, split_scorecard_flag
from testonce.operations.sweep.multirun import MultirunJob, run_in_multirun
from testonce.recording.values import RunRequest
from testonce.tracking.isolation import isolated
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


@list_keywords
@isolated()
@fixed_time()
def run(
    *sources: ConfigSource, progress: bool | None = None, **settings: Unpack[ConfigKeys]
) -> Result:
    """Split and check the data, fit, tune and freeze a model, and report on validation rows.

    The test set stays sealed until `Result.open_test` is called, unless `stop_after="test"`. The
    jobs of the caller's own Hydra multirun form one sweep, and always stop at the freeze.

    Parameters
    ----------
    *sources : str, path or dict
        Each is a YAML file, a `key=value` string, or a dict of nested or dotted keys. Later
        sources override earlier ones.
    progress : bool, optional
        Whether to show progress. By default, only a notebook does.
    **settings
        Further config keys, which override the sources. Here and in a dict, `data.path` may be a
        pandas, Polars or Arrow table, and `model` may be an estimator or a function. `config_dir`
        and `config_name` name a Hydra config tree and its primary config.

    Returns
    -------
    Result
        The frozen run, with its scores in `summary["metrics"]["validation"]`.

    Raises
    ------
    InputError
        If the settings or the data cannot be used.
    LeakageError
        If a leakage check blocks the run.
    SpentTestSetError
        With `stop_after="test"`, if another system was tested on these rows.
    GateError
        If the model misses one of the `gates`, on the last rows that were measured.

    Examples
    --------
    >>> import testonce
    >>> from sklearn.linear_model import Ridge
    >>> from testonce.data.examples.deliveries import generate
    >>> data = {"path": generate(rows=400), "target": "minutes", "time": "ordered_at"}
    >>> result = testonce.run(task="regression", data=data, model=Ridge(), preset="quick")
    >>> result.summary["metrics"]["validation"]["r2"]["value"] > 0.5
    True
    """
    return run_layers("run", *read_sources(sources, settings), progress)


@list_keywords
@isolated()
@fixed_time()
def score(
    *sources: ConfigSource, progress: bool | None = None, **settings: Unpack[ConfigKeys]
) -> Result:
    """Measure predictions that were made outside testonce.

    With `data.partition`, the split is checked and the test rows stay sealed, as in `run`.

    Parameters
    ----------
    *sources : str, path or dict
        Settings, as for `run`. `data.prediction` or `data.score` names the columns to measure.
    progress : bool, optional
        Whether to show progress. By default, only a notebook does.
    **settings
        Further config keys, which override the sources.

    Returns
    -------
    Result
        The run, with its scores in `summary["metrics"]`. Without a split, all rows count as `test`.

    Raises
    ------
    InputError
        If the settings or the data cannot be used.
    LeakageError
        If a leakage check blocks the run.
    SpentTestSetError
        With `stop_after="test"`, if another system was tested on these rows.
    GateError
        If a score misses one of the `gates`.

    Examples
    --------
    >>> import pandas as pd
    >>> import testonce
    >>> table = pd.DataFrame({"price": range(40), "estimate": range(2, 42)})
    >>> data = {"path": table, "target": "price", "prediction": "estimate"}
    >>> result = testonce.score(task="regression", data=data, preset="quick")
    >>> result.summary["metrics"]["test"]["mae"]["value"]
    2.0
    """
    return run_layers("score", *read_sources(sources, settings), progress)


@isolated()
@fixed_time()
def compare(*runs: "str | Result", **settings: Any) -> Result:
    """Compare runs on the same rows by paired tests.

    The test rows are used if every run was tested, and the validation rows otherwise.

    Parameters
    ----------
    *runs : str or Result
        Two or more runs, or their ids. A sweep's id stands for its winner.
    **settings
        `metric`, `metrics`, `costs`, `out` and `tracking`. With `scorecard=True`, runs on any
        rows are set side by side instead, as models by scenarios.

    Returns
    -------
    Result
        The comparison, with its paired tests in `summary["comparisons"]`. It has no `run_id`.

    Raises
    ------
    InputError
        If a run is not in the store, or the runs were measured on different rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import testonce
    >>> table = pd.DataFrame({"price": range(40)}).eval("old = price * 1.5").eval("new = price + 1")
    >>> shared = {"task": "regression", "data.path": table, "data.target": "price"}
    >>> old = testonce.score(shared, "data.prediction=old", preset="quick")
    >>> new = testonce.score(shared, "data.prediction=new", preset="quick")
    >>> testonce.compare(new, old, metric="mae").summary["comparisons"][0]["verdict"]
    'better'
    """
    ids = [str(each.run_id if isinstance(each, Result) else each) for each in runs]
    layers = [parse_mapping(settings)]
    wanted, changes = split_scorecard_flag(compose_changes(layers))
    with notify_run(layers, compare_runs):
        compared = make_scorecard(ids, changes) if wanted else compare_runs(ids, changes)
    return Result(compared.summary, compared.folder.resolve())


@list_keywords
@isolated()
@fixed_time()
def retrain(
    *sources: ConfigSource, progress: bool | None = None, **settings: Unpack[ConfigKeys]
) -> Result:
    """Fit a challenger, test it beside the champion on fresh rows, and promote it if it passes.

    Parameters
    ----------
    *sources : str, path or dict
        Settings, as for `run`. `registry.name` must name the registered model.
    progress : bool, optional
        Whether to show progress. By default, only a notebook does.
    **settings
        Further config keys, which override the sources.

    Returns
    -------
    Result
        `summary["decision"]` is `promoted`, `kept`, `nothing_new` or `appointed`. If nothing was
        fitted, there is no `run_id`.

    Raises
    ------
    InputError
        If the settings or the data cannot be used.
    LeakageError
        If a leakage check blocks the challenger.
    GateError
        With `retrain.fail_if_kept`, if the challenger fails a gate.

    Examples
    --------
    >>> import testonce
    >>> settings = {"experiment": "deliveries", "data.loader.rows": 400, "registry.name": "eta"}
    >>> testonce.retrain(settings, model="linear", preset="quick").summary["decision"]
    'promoted'
    >>> testonce.retrain(settings, model="linear", preset="quick").summary["decision"]
    'nothing_new'
    """
    layers, frame, model = read_sources(sources, settings)
    config = compose_retraining(layers)
    with notify_run(layers, retraining.retrain), report_progress(progress) as listener:
        outcome = retraining.retrain(RunRequest("run", config, frame, model, listener))
    outcome.enforce(config)
    contents = None
    if (run_id := outcome.summary["run_id"]) is not None:
        store = Store.open(config.tracking, create=False)
        contents = read_contents(Run.find(store, run_id), unpickle=True)
    return Result(outcome.summary, outcome.folder.resolve(), run_id, contents)


@list_keywords
@fixed_time()
def monitor(
    *sources: ConfigSource, progress: bool | None = None, **settings: Unpack[ConfigKeys]
) -> Result:
    """Check served predictions or new rows against the champion of `registry.name`.

    Parameters
    ----------
    *sources : str, path or dict
        Settings, as for `run`. `data.path` holds the new rows.
    progress : bool, optional
        Whether to show progress. By default, only a notebook does.
    **settings
        Further config keys, which override the sources.

    Returns
    -------
    Result
        `summary["periods"]` holds the measurements, and `summary["alerts"]` the alerts. An alert
        raises no exception.

    Raises
    ------
    InputError
        If the registered model has no champion, or the settings or the data cannot be used.

    Examples
    --------
    >>> import testonce
    >>> from testonce.data.examples.deliveries import generate
    >>> name = {"registry.name": "delivery_time"}
    >>> data = {"path": generate(rows=400), "target": "minutes", "drop": "ordered_at"}
    >>> first = testonce.retrain(name, task="regression", data=data, model="linear", preset="quick")
    >>> slower = generate(seed=1, rows=200).eval("minutes = minutes * 2")
    >>> result = testonce.monitor(name, data={"path": slower})
    >>> "Interval coverage" in [alert["name"] for alert in result.summary["alerts"]]
    True
    """
    layers, frame, model = read_sources(sources, settings)
    if model is not None:
        raise InputError("monitor takes no model: it watches the champion of registry.name.")
    config = compose(layers)
    with notify_run(layers, run_monitoring) as outcome, report_progress(progress) as listener:
        monitored = run_monitoring(config, frame, listener)
        outcome.summary, outcome.folder = monitored.summary, monitored.folder
    return Result(monitored.summary, monitored.folder.resolve(), monitored.summary["run_id"])


@list_keywords
@fixed_time()
def history(*sources: ConfigSource, **settings: Unpack[ConfigKeys]) -> Result:
    """Write the page of a registered model's versions, decisions, rollbacks and alerts.

    Parameters
    ----------
    *sources : str, path or dict
        Settings, as for `run`. `registry.name` must name the registered model.
    **settings
        Further config keys, which override the sources.

    Returns
    -------
    Result
        Its `summary` lists the `decisions`, `versions` and `alerts`. It has no `run_id`.

    Raises
    ------
    InputError
        If the store knows no such model.

    Examples
    --------
    >>> import testonce
    >>> name = {"registry.name": "arrival"}
    >>> data = {"experiment": "deliveries", "data.loader.rows": 400}
    >>> first = testonce.retrain(name, data, model="linear", preset="quick")
    >>> [each["decision"] for each in testonce.history(name).summary["decisions"]]
    ['promoted']
    """
    written = write_history(compose(read_sources(sources, settings)[0]))
    return Result(written.summary, written.folder.resolve(), None)


def run_layers(
    command: Literal["run", "score"],
    layers: Sequence[Layer],
    frame: pd.DataFrame | None,
    model: Any,
    progress: bool | None,
) -> Result:
    """Carry out `run` or `score` for parsed settings, alone or as a job of a multirun."""
    config = compose(layers)
    with notify_run(layers, protocol.run) as outcome, report_progress(progress) as listener:
        request = RunRequest(command, config, frame, model, listener)
        if command == "run" and (job := MultirunJob.find()) is not None:
            recorder, sweep_id = run_in_multirun(request, job)
        else:
            recorder, sweep_id = protocol.run(request), None
        result = replace(build_result(recorder, frame), sweep_id=sweep_id)
        outcome.summary, outcome.folder = result.summary, result.folder
    return result
