"""Processes that are killed, disks that fill, and servers that go away."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from testonce.config.schema import TrackingSettings
from testonce.tracking import liveness
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from tests.forking import command, signal_self
from tests.projects import churn
from tests.servers import LOOPBACK, relay

WORDS = (
    *("data.path=data.csv", "data.target=churned", "preset=quick", "validation=holdout"),
    *("model=linear", "metrics.resamples=100", "out=run"),
)
BEFORE_THE_LOOK = {
    "read": "testonce.protocol.read_data",
    "split": "testonce.tracking.ledger_storage.MlflowLedger.put",
    "check": "testonce.stages.check.run_checks",
    "fit": "testonce.training.trainer.Trainer.fit",
    "freeze": "testonce.runtime.storage.save",
    "validate": "testonce.stages.validate.evaluate",
    "upload": "testonce.tracking.runs.Run.upload",
    "seed": "testonce.tracking.runs.Run._start_child",
}
AFTER_THE_LOOK = {
    "open": "testonce.sealing.ledger.Ledger.admit",
    "evaluate": "testonce.stages.test.evaluate",
    "report": "testonce.recording.recorder.render_figures",
}


def opened(folder):
    return Store.open(TrackingSettings(uri=str(folder / "outputs/mlflow.db")), create=False)


def looks(store):
    return sum(json.loads(entry)["kind"] == "look" for entry in MlflowLedger(store).entries())


def runs(store):
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    return store.client.search_runs(experiments)


def assert_sound(folder):
    """No run looks alive, a finished one has its results, and every file in sight is whole."""
    store = opened(folder)
    for run in runs(store):
        assert run.info.status != "RUNNING"
        if run.info.status == "FINISHED" and run.info.run_name != "ledger":
            assert "validation/roc_auc" in run.data.metrics
    for path in folder.rglob("*"):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            {".json": lambda p: json.loads(p.read_bytes()), ".parquet": pd.read_parquet}.get(
                path.suffix, str
            )(path)
    return store


def assert_completes(folder):
    ended = command(folder, *WORDS, "stop_after=test")
    assert (ended.code, ended.err) == (0, "")
    summary = json.loads((folder / "run/summary.json").read_bytes())
    assert (summary["stage"], summary["test_set"]["looks"]) == ("test", 1)
    assert looks(assert_sound(folder)) == 1
    assert not list((folder / "run").glob(".unlogged"))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_a_run_that_is_stopped_at_any_stage_leaves_all_sound(project, number, code):
    project.save(churn(300))
    for stage, at in (BEFORE_THE_LOOK | AFTER_THE_LOOK).items():
        stop = partial(signal_self, number)
        ended = command(project.folder, *WORDS, "stop_after=test", at=at, do=stop)
        assert ended.code == code, (stage, ended.err)
        assert "Traceback" not in ended.err
        store = assert_sound(project.folder)
        assert looks(store) == (stage in AFTER_THE_LOOK), stage
        assert not any("test/roc_auc" in run.data.metrics for run in runs(store))
    assert_completes(project.folder)
    assert command(project.folder, *WORDS, "stop_after=test", "model=svm").code == 4


@pytest.mark.slow
def test_a_frozen_run_whose_test_is_terminated_does_not_look_finished(project):
    project.save(churn(300))
    assert command(project.folder, *WORDS).code == 0
    run_id, stop = project.summary("run")["run_id"], partial(signal_self, signal.SIGTERM)
    assert command(project.folder, "test", run_id, at=AFTER_THE_LOOK["open"], do=stop).code == 130
    assert project.client.get_run(run_id).info.status == "KILLED"
    assert command(project.folder, "test", run_id).code == 0
    assert project.client.get_run(run_id).info.status == "FINISHED"
    assert looks(opened(project.folder)) == 1


@pytest.mark.slow
def test_a_store_whose_creation_is_killed_is_created_again(project):
    project.save(churn(300))
    (project.folder / "outputs/mlflow.db").unlink()
    kill = partial(signal_self, signal.SIGKILL)
    at = "alembic.operations.Operations.create_table"
    assert command(project.folder, *WORDS, at=at, do=kill).code == -9
    assert_completes(project.folder)


def test_a_run_from_another_machine_counts_as_dead_after_an_hour_of_silence(project):
    store = opened(project.folder)
    mine = Run.start(store, "testonce", "under way here")
    store.client.set_tag(mine.id, liveness.HEARTBEAT, "0")
    for name, tags in {
        "silent": {liveness.HEARTBEAT: str(time.time() - 4000)},
        "beating": {liveness.HEARTBEAT: str(time.time() - 400)},
        "not ours": {},
    }.items():
        store.client.create_run(mine.experiment, start_time=0, tags=tags, run_name=name)
    dead = [
        run.info.run_name for run in runs(opened(project.folder)) if run.info.status != "RUNNING"
    ]
    mine.end("FINISHED")
    assert dead == ["silent"]


def fill_the_disk():
    with suppress(OSError), Path("filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def run_out_of_space(source, disk):
    """Runs where `disk` is a small file system of its own."""
    shutil.copytree(source, disk, dirs_exist_ok=True)
    stages = BEFORE_THE_LOOK | AFTER_THE_LOOK
    for stage in ("read", "check", "validate", "upload", "evaluate"):
        ended = command(disk, *WORDS, "stop_after=test", at=stages[stage], do=fill_the_disk)
        assert (ended.code, ended.err.count("\n")) == (1, 1), (stage, ended.err)
        assert ended.err.startswith("error: The disk is full")
        (disk / "filler").unlink()
        assert looks(assert_sound(disk)) == (stage in AFTER_THE_LOOK)
    assert_completes(disk)


@pytest.mark.slow
def test_a_full_disk_is_named_and_spoils_nothing(project, tmp_path_factory):
    project.save(churn(300))
    disk = tmp_path_factory.mktemp("disk")
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m tmpfs "$0" && "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs leave to mount a small disk in a namespace of its own")
    script = (
        "import pathlib, sys; from tests.end_to_end.test_faults import run_out_of_space; "
        "run_out_of_space(*map(pathlib.Path, sys.argv[1:]))"
    )
    root = Path(__file__).parents[2]
    subprocess.run(
        [*mounted, sys.executable, "-c", script, project.folder, disk], cwd=root, check=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["fit", "upload", "evaluate"])
def test_results_outlast_a_server_that_goes_away(project, mlflow_server, stage):
    project.save(churn(300))
    at = (BEFORE_THE_LOOK | AFTER_THE_LOOK)[stage]
    impatient = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    with relay(mlflow_server.uri, project.folder) as (port, process):
        words = (*WORDS, "stop_after=test", f"tracking.uri=http://{LOOPBACK}:{port}")
        cut = partial(os.kill, process.pid, signal.SIGKILL)
        ended = command(project.folder, *words, at=at, do=cut, environment=impatient)
    assert ended.code == 1
    assert ended.err.endswith("When it works again: testonce log run\n"), ended.err
    left = project.summary("run")
    partition = "test" if stage in AFTER_THE_LOOK else "validation"
    assert (project.folder / "run/report.html").exists()

    back = f"tracking.uri={mlflow_server.uri}"
    assert command(project.folder, "log", "run", back).code == 0
    store = Store.open(TrackingSettings(uri=mlflow_server.uri))
    logged = store.client.get_run(left["run_id"])
    assert {run.info.status for run in runs(store)} == {"FINISHED"}
    assert (
        logged.data.metrics[f"{partition}/roc_auc"]
        == left["metrics"][partition]["roc_auc"]["value"]
    )
    assert project.summary("run")["system"]["model_uri"].startswith("models:/")
    assert "no results that wait" in command(project.folder, "log", "run", back).err
    assert command(project.folder, "test", left["run_id"], back).code == 0
    assert looks(store) == 1
