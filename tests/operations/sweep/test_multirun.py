"""testonce inside a Hydra application of the user's own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import testonce
from testonce.cli.main import main
from tests.forking import in_process
from tests.operations.sweep.sweeps import looks, runs, with_test_metrics
from tests.projects import churn

CONFIG = """\
strength: 1.0
password: none
twice: false
evaluation:
  preset: quick
  validation: holdout
  model: {kind: linear, params: {C: '${strength}'}}
  metrics: {resamples: 100}
  baselines: {small_model: false}
  data: {path: '${hydra:runtime.cwd}/data.csv', target: churned}
"""

APPLICATION = """\
import json
import os
from importlib import import_module

import hydra
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

import testonce


def state(cfg):
    return {
        "hydra": GlobalHydra.instance().hydra,
        "hydra's config": OmegaConf.to_container(HydraConfig.get()),
        "job": JobRuntime().get("name"),
        "version": version.getbase(),
        "store": repr(ConfigStore.instance().repo),
        "resolver": OmegaConf.create({"time": "${now:%Y}"}).time,
        "config": OmegaConf.to_container(cfg),
        "folder": os.getcwd(),
    }


@hydra.main(version_base="1.2", config_path=".", config_name="settings")
def job(cfg):
    ConfigStore.instance().store(group="split", name="auto", node={"theirs": 1})
    OmegaConf.register_new_resolver("now", lambda _: "theirs", replace=True, use_cache=True)
    import_module("testonce.recording.recorder").render_documents = lambda *_: {}  # for speed
    before = state(cfg)
    result = testonce.run(cfg.evaluation)
    if cfg.twice:
        result = testonce.run(cfg.evaluation, "model.params.C=0.5")
    after = state(cfg)
    line = {"changed": [name for name in before if before[name] != after[name]]}
    if result.sweep_id:
        try:
            result.open_test()
        except testonce.InputError as error:
            line["refusal"] = str(error)
    print("RESULT", json.dumps(line | {"sweep": result.sweep_id, "stage": result.summary["stage"]}))


if __name__ == "__main__":
    job()
"""


@pytest.fixture
def application(project):
    project.save(churn())
    Path("settings.yaml").write_text(CONFIG)
    Path("app.py").write_text(APPLICATION)
    return project


def as_script(*words):
    import runpy

    sys.argv[1:] = words
    runpy.run_path(str(Path("app.py").resolve()), run_name="__main__")


def results_in(output):
    lines = (line.partition("RESULT ")[2] for line in output.splitlines())
    return [json.loads(line) for line in lines if line]


def summary_of(project, sweep):
    [folder] = project.folder.glob(f"outputs/*_{sweep[:8]}")
    return project.summary(folder)


@pytest.mark.slow
def test_a_single_run_leaves_their_state_alone_and_forms_no_sweep(application):
    ended = in_process(application.folder, as_script, "+evaluation.stop_after=split")
    assert results_in(ended.out) == [{"changed": [], "sweep": None, "stage": "split"}], ended.err
    assert runs(application, "tags.`testonce.command` = 'sweep'") == []


@pytest.mark.slow
def test_the_jobs_form_a_sweep_whose_winner_alone_is_tested(application):
    words = ["strength=0.00001,-1,1", "+evaluation.stop_after=test", "hydra.job.chdir=true"]
    ended = in_process(application.folder, as_script, "-m", *words)
    first, last = results_in(ended.out)
    sweep = first["sweep"]
    assert first == last
    assert (first["changed"], first["stage"]) == ([], "freeze")
    assert f"testonce test {sweep}" in first["refusal"]
    assert "stop at the freeze" in ended.out
    assert looks() == []

    summary = summary_of(application, sweep)
    assert [(job["overrides"], job["status"]) for job in summary["jobs"]] == [
        ({"strength": "1e-05"}, "finished"),
        ({"strength": "-1"}, "failed"),
        ({"strength": "1"}, "finished"),
    ]
    [winner] = summary["winners"]
    assert winner["job"] == 2
    assert winner["corrected"] is not None
    [tagged] = runs(application, "tags.`testonce.winner` = 'true'")
    assert (tagged.info.run_id, tagged.info.run_name) == (winner["run_id"], "strength=1")
    assert tagged.data.tags["mlflow.parentRunId"] == sweep

    assert main(["test", sweep]) == 0
    assert [look.run_id for look in looks()] == [winner["run_id"]]
    assert with_test_metrics(application) == {winner["run_id"]}


@pytest.mark.slow
def test_each_multirun_in_one_folder_is_a_sweep_of_all_its_calls_without_secrets(application):
    sweeps = []
    for words in (["password=choice(hunter2)"], ["twice=true"]):
        words += ["hydra.sweep.dir=same", "+evaluation.stop_after=split", "-m"]
        ended = in_process(application.folder, as_script, *words)
        [result] = results_in(ended.out)
        sweeps.append(summary_of(application, result["sweep"]))
    first, second = (sweep["jobs"] for sweep in sweeps)
    assert [job["overrides"] for job in first] == [{"password": "***"}]
    assert [job["job"] for job in second] == [0, 1]
    assert b"hunter2" not in Path("outputs/mlflow.db").read_bytes()


@pytest.mark.slow
def test_parallel_jobs_form_one_sweep(application):
    words = ["-m", "strength=0.00001,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    ended = subprocess.run(
        [sys.executable, "app.py", *words],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    [sweep] = runs(application, "tags.`testonce.command` = 'sweep'")
    assert sweep.info.status == "FINISHED"
    reported = [(each["sweep"], each["changed"]) for each in results_in(ended.stdout)]
    assert reported == [(sweep.info.run_id, [])] * 2
    summary = summary_of(application, sweep.info.run_id)
    assert (len(summary["jobs"]), [job["job"] for job in summary["winners"]]) == (2, [1])
    assert looks() == []


@pytest.mark.parametrize("value", ["???", "${nowhere}"])
def test_a_value_that_their_config_lacks_is_bad_input(value):
    config = OmegaConf.create({"evaluation": {"data": {"target": value}}})
    with pytest.raises(testonce.InputError, match=r"^evaluation\.data\.target: "):
        testonce.run(config.evaluation)
