"""`testonce init`, and runs of what it writes."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from jsonschema import Draft7Validator

from testonce.api import read_sources
from testonce.cli.main import main
from testonce.config.compose import compose
from testonce.config.schema import TrackingSettings
from testonce.stages import split
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store
from tests.operations.sweep.sweeps import looks
from tests.projects import churn, contents


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def init(table, *words, name="churn.csv"):
    table.to_csv(name, index=False)
    return main(["init", name, *words])


def composed(**settings):
    return compose(read_sources([], {"config_dir": "conf", **settings})[0])


def visits():
    """The features give away the patient, and the patient decides the label."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), 10)
    features = rng.normal(size=(60, 4))[patient] + rng.normal(scale=0.05, size=(600, 4))
    table = pd.DataFrame(features.round(3), columns=list("abcd"))
    table.insert(0, "patient", [f"p{number}" for number in patient])
    return table.assign(ill=rng.choice(["yes", "no"], 60)[patient])


@pytest.mark.slow
def test_the_tree_is_valid_and_nothing_else_is_written(folder):
    assert init(churn()) == 0
    assert {path.name for path in folder.iterdir()} == {"churn.csv", "conf"}
    validator = Draft7Validator(json.loads(Path("conf/schema.json").read_text()))
    files = list(Path("conf").rglob("*.yaml"))
    assert len(files) == 4
    for file in files:
        validator.validate(yaml.safe_load(file.read_text()))
    assert "#   category: plan, region\n" in Path("conf/data/churn.yaml").read_text()
    config = composed(experiment="churn")
    assert (config.data.path, config.data.target) == ("churn.csv", "churned")
    assert (config.task, config.model.kind) == ("classification", "boosting")
    assert composed(experiment="churn", preset="quick").tune.trials == 0


@pytest.mark.slow
def test_the_group_is_written_and_the_sweep_runs_without_a_look(project, monkeypatch):
    monkeypatch.setattr("testonce.recording.recorder.render_documents", lambda *_: {})
    assert init(visits(), name="visits.csv") == 0
    assert composed().data.group == "patient"
    assert MlflowLedger(Store.open(TrackingSettings())).entries() == []
    words = ["experiment=visits_sweep", "stop_after=split", "out=sweep"]
    assert main(["--config-dir", "conf", *words]) == 0
    jobs = project.summary("sweep")["jobs"]
    assert [(job["overrides"]["model"], job["status"]) for job in jobs] == [
        (model, "finished") for model in ("boosting", "forest", "linear")
    ]
    assert project.summary("sweep/0")["split"]["group"] == "patient"
    assert looks() == []


@pytest.mark.slow
def test_the_search_sees_no_row_that_the_ledger_pinned_for_the_test(project, monkeypatch):
    table = churn(800)
    project.run(project.save(table[:600], "old.csv"), stop_after="split", out="old")
    placed = pd.read_parquet("old/splits.parquet")
    seen = []
    monkeypatch.setattr(split, "find_structure", lambda rows, *_, **__: seen.append(rows) or [])
    assert init(table) == 0
    [rows] = seen
    assert 0 < len(rows) < 700
    assert set(rows.positions).isdisjoint(placed.row[placed.partition == "test"])


@pytest.mark.parametrize(
    ("columns", "words", "expected"),
    [
        (["label", "plan", "spend"], [], ("label", "classification")),
        (["plan", "sale_price", "spend"], [], ("sale_price", "regression")),
        (["spend", "plan", "customer_id"], [], ("plan", "classification")),
        (["spend", "plan"], ["task=regression"], ("spend", "regression")),
        (["spend", "plan"], ["data.target=SPEND"], ("spend", "regression")),
        (["plan", "spend", "label"], ["data.drop=label"], ("spend", "regression")),
    ],
)
def test_the_target_and_the_task(folder, columns, words, expected):
    table = churn(100).assign(
        label=lambda t: t.churned, sale_price=lambda t: t.tenure * 1.5, customer_id=range(100)
    )
    assert init(table[columns], "split=random", *words) == 0
    config = composed()
    assert (config.data.target, config.task) == expected


@pytest.mark.parametrize(
    "name", ["${oc.env:HOME}", "\\${a}", "a\nb: #c", "'x', \"y\"", "no", "007", "???"]
)
def test_a_columns_name_stays_text(folder, name):
    table = churn(100).rename(columns={"churned": name, "plan": f"{name} 2"})
    table.to_parquet("year=2024 ü.parquet")
    assert main(["init", "year=2024 ü.parquet", "split=random"]) == 0
    data = composed().data
    assert (data.path, data.target) == ("year=2024 ü.parquet", name)


def test_the_folder_can_be_chosen(folder, capsys):
    assert init(churn(100), "split=random", "--config-dir", "my configs") == 0
    assert "testonce --config-dir 'my configs' experiment=churn\n" in capsys.readouterr().out
    assert composed(config_dir="my configs").data.target == "churned"
    assert not Path("conf").exists()


def test_no_file_is_replaced(folder, capsys):
    assert init(churn(100), "split=random") == 0
    for file in Path("conf").rglob("*.*"):
        file.write_text(file.read_text() + "\n# mine\n")
    before = contents(Path("conf"))
    assert init(churn(100), "split=random") == 2
    assert "data.name=NAME" in capsys.readouterr().err
    assert contents(Path("conf")) == before
    assert init(churn(100), "split=random", "data.name=adult", "data.target=spend") == 0
    assert before.items() < contents(Path("conf")).items()
    assert composed(experiment="my_adult").data.target == "spend"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name one table"),
        (["a.csv", "b.csv"], "Name one table"),
        (["missing.csv"], "missing.csv"),
        (["ids.csv"], "Add data.target=COLUMN"),
        (["ids.csv", "data.taget=x"], "Did you mean 'data.target'"),
        (["ids.csv", "model=forest"], "Set model in the files"),
        (["sqlite://me:hunter2@/a.db"], "${oc.env:NAME}"),
    ],
)
def test_bad_input_writes_nothing(folder, capsys, words, message):
    pd.DataFrame({"id": range(50), "constant": 1}).to_csv("ids.csv", index=False)
    assert main(["init", *words]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "hunter2" not in error
    assert not Path("conf").exists()
