"""The gate against a stored run. The rows are synthetic."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import testonce
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.core.errors import GateError, InputError
from testonce.core.format import format_number
from testonce.core.types import Progress
from testonce.operations.sweep.jobs import JobPlanner
from testonce.recording.persistence import load_deployed
from testonce.sealing.entries import LookEntry, read_entries
from testonce.tracking import registry
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.runs import Run
from tests.conftest import missing
from tests.operations.monitor.champions import Workspace
from tests.projects import QUICK, churn, skip_drawing

pytestmark = pytest.mark.slow

WORKFLOWS = Path(__file__).parents[2] / "docs/operations/schedules"
TABLE, CHAMPION = churn(1500), "models:/churn@champion"
ROLES = {"data.target": "churned", "metric": "roc_auc"}
WEAKER = {"data.drop": ["tenure", "spend"]}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("gates")
    shutil.copy(empty_store, folder / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch:
        skip_drawing(patch)
        yield Workspace(folder)


@pytest.fixture(scope="module")
def champion(workspace):
    return workspace.register_champion("churn", ROLES, {"data.path": TABLE, "stop_after": "test"})


def gated(workspace, *sources):
    """Return the baseline gate of a run that may fail it, and the run's folder."""
    try:
        workspace.run(ROLES, {"data.path": TABLE, "gates.baseline": CHAMPION}, *sources)
        has_raised = False
    except GateError:
        has_raised = True
    folder = workspace.folder / str(workspace.calls)
    (gate,) = json.loads((folder / "summary.json").read_text(encoding="utf-8"))["gates"]
    assert gate["passed"] != has_raised
    return gate, folder


def count_looks(workspace):
    return sum(isinstance(e, LookEntry) for e in read_entries(MlflowLedger(workspace.store)))


def test_gated_runs_in_a_row_spend_no_look_and_stop_a_worse_model(workspace, champion):
    shuffled = {"data.path": TABLE.sample(frac=1, random_state=0)}
    same, _ = gated(workspace, shuffled, {"gates.baseline": champion.run_id, "gates.margin": 1e-6})
    assert same["passed"]
    assert "difference +0," in same["message"]

    worse, folder = gated(workspace, WEAKER)
    score = champion.summary["metrics"]["validation"]["roc_auc"]["value"]
    assert not worse["passed"]
    assert f"against {format_number(score)} for churn version 1" in worse["message"]
    verdict = (folder / "gates.md").read_text(encoding="utf-8")
    assert "1 of 1 gate failed" in verdict
    assert "It spent no look." in verdict

    unproven, _ = gated(workspace, {"data.drop": "plan", "gates.margin": 0.001})
    assert "A loss of 0.001 is not ruled out" in unproven["message"]
    assert not unproven["passed"]
    assert count_looks(workspace) == 1


def test_a_job_is_not_reused_once_its_baseline_is_another_model(workspace, champion):
    path, client = workspace.folder / "churn.csv", workspace.store.client
    TABLE.to_csv(path, index=False)
    config = compose(
        [parse_mapping(ROLES | {"data.path": str(path), "gates.baseline": "models:/churn@gate"})]
    )
    planner = JobPlanner(workspace.store, Progress())
    assert "no model 'churn' with the alias 'gate'" in planner.plan(0, {}, config).failure.error

    other = workspace.run(ROLES, {"data.path": TABLE}, WEAKER)
    second = registry.register(
        workspace.store, "churn", Run.find(workspace.store, other.run_id).record()
    )
    digests = []
    for version in ("1", "1", second):
        client.set_registered_model_alias("churn", "gate", version)
        digests.append(planner.plan(0, {}, config).inputs)
    assert digests[0] == digests[1] != digests[2]


def test_on_a_grown_table_no_row_counts_that_the_baseline_was_fitted_on(workspace, champion):
    grown = pd.concat([churn(400, seed=1), TABLE], ignore_index=True).assign(extra=1.0)
    gate, folder = gated(workspace, {"data.path": grown, "validation": "kfold"})
    before = pd.read_parquet(champion.folder / "splits.parquet")["partition"]
    before = np.concatenate([["new"] * 400, before])
    held = pd.read_parquet(folder / "predictions.parquet")["row"].unique()
    rows = grown.iloc[held[before[held] != "train"]]
    system = load_deployed(Run.find(workspace.store, champion.run_id), unpickle=False)
    score = roc_auc_score(rows.churned == "yes", system.predict(rows).score)
    assert (before[held] == "new").sum() > 200
    assert f"On {len(rows)} validation rows" in gate["message"]
    assert f"against {format_number(score)} for" in gate["message"]


def test_a_baseline_is_never_measured_on_its_own_sealed_rows(workspace):
    table = {"data.path": churn(700, seed=5).rename(columns={"churned": "y"}), "data.target": "y"}
    baseline = workspace.run(table, {"data.name": "other"})
    other_split = {"gates.baseline": baseline.run_id, "split.seed": 1, "validation": "kfold"}
    gate, folder = gated(workspace, table, other_split, {"data.name": "other"})
    before = pd.read_parquet(baseline.folder / "splits.parquet")["partition"].to_numpy()
    held = before[pd.read_parquet(folder / "predictions.parquet")["row"].unique()]
    assert (held == "test").any()
    assert f"On {np.sum(held == 'validation')} validation rows" in gate["message"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gates.baseline": "f00"}, "gates.baseline=f00: There is no run"),
        ({"gates.baseline": "models:/churn@next"}, "no model 'churn' with the alias 'next'"),
        ({"gates.baseline": "models:/churn"}, "models:/NAME@ALIAS"),
        ({"data.positive": "no"}, "another positive label"),
    ],
)
def test_a_bad_baseline_is_refused_before_the_fit(workspace, champion, settings, message):
    with pytest.raises(InputError, match=message):
        gated(workspace, settings)
    assert not (workspace.folder / str(workspace.calls)).exists()


def test_scored_predictions_are_gated_by_an_earlier_scoring(workspace):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.normal(size=200)})
    table = table.assign(old=table.y + rng.normal(0, 0.3, 200), new=rng.normal(size=200))

    def score(column, rows=table, **gates):
        data = {"path": rows, "target": "y", "prediction": column}
        place = workspace.next_output_settings()
        return testonce.score(place, task="regression", preset="quick", data=data, gates=gates)

    old = score("old").run_id
    with pytest.raises(GateError, match=r"On 200 test rows, .* is worse than the baseline"):
        score("new", baseline=old)
    with pytest.raises(GateError, match="different test rows"):
        score("old", table[:100], baseline=old)


def test_the_workflows_pass_actionlint():
    program = shutil.which("actionlint") or shutil.which(
        "actionlint", path=Path(sys.executable).parent
    )
    if program is None:
        missing("actionlint on PATH")
    files = sorted(WORKFLOWS.glob("*.yml"))
    linted = subprocess.run([program, *files], capture_output=True, text=True, check=False)
    assert (len(files), linted.returncode, linted.stdout) == (2, 0, "")


def test_the_workflows_steps_fail_a_worse_model_and_post_the_verdict(workspace, champion, tmp_path):
    TABLE.to_csv(tmp_path / "churn.csv", index=False)
    settings = QUICK | ROLES | WEAKER | {"data.path": "churn.csv", "model": "linear"}
    (tmp_path / "churn.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    (tools := tmp_path / "bin").mkdir()
    stand_ins = {"pip": "true", "gh": 'echo "$1 $2 $3" > comment; cat "$5" >> comment'}
    for name, script in (stand_ins | {"testonce": f'"{sys.executable}" -m testonce "$@"'}).items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (tools / name).chmod(0o755)
    context = {
        "${{ secrets.MLFLOW_TRACKING_URI }}": f"sqlite:///{workspace.uri}",
        "${{ github.token }}": "none",
        "${{ github.event.pull_request.number }}": "7",
    }
    runner = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "page"}
    job = yaml.safe_load((WORKFLOWS / "pull-request.yml").read_bytes())["jobs"]["gate"]
    codes = []
    for step in (step for step in job["steps"] if "run" in step):
        if not any(codes) or step.get("if") == "${{ !cancelled() }}":
            stated = {k: context[v] for k, v in (job["env"] | step.get("env", {})).items()}
            shell, env = ["bash", "-e", "-c", step["run"]], os.environ | runner | stated
            codes.append(subprocess.run(shell, cwd=tmp_path, env=env, check=False).returncode)
    assert codes == [0, 0, 5, 0]
    verdict = (tmp_path / "page").read_text(encoding="utf-8")
    assert "This model is worse than the baseline" in verdict
    assert (tmp_path / "comment").read_text(encoding="utf-8") == f"pr comment 7\n{verdict}"
    assert count_looks(workspace) == 1
