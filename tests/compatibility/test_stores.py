"""What earlier releases stored opens whole. `write_store.py` made each archive."""

import json
import re
import tarfile
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import testonce
from testonce.cli.main import main
from testonce.operations.retrain.challenger import name_rollback_pin
from tests.compatibility.write_store import QUICK, SETTINGS, table, unpack

pytestmark = pytest.mark.slow

# A repeated test gives today's intervals, and these have other methods than in 0.1.0.
REVISED = re.compile(
    r".*\.(balanced_accuracy|fbeta|mcc|(lift|precision)_in_top|mape|hit_rate_at_\d+)\.ci"
    r"|\.systems\.majority\.\w+\.(ci|method)"
)
OF_THE_FIRST_RELEASE = ("classification-only.tar.xz", "five-tasks.tar.xz")
ARCHIVES = sorted(Path(__file__).with_name("stores").glob("*.tar.xz"))


def tasks_in(archive):
    with tarfile.open(archive) as packed:
        return [name.removesuffix(".csv") for name in packed.getnames() if "/" not in name]


def assert_holds(new, old, path="", revised=REVISED):
    """Every field that was there still is, with its value. Later versions may add fields."""
    if revised.fullmatch(path):
        assert (new is None) == (old is None), path
    elif isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{path}.{key}", revised)
    elif path.endswith(".warnings"):  # a new one may come before them
        assert [text for text in new if text in old] == old, path
    elif isinstance(old, list):
        assert len(new) >= len(old), path
        for ours, theirs in zip(new, old, strict=False):
            assert_holds(ours, theirs, path, revised)
    else:
        assert new == (pytest.approx(old, abs=1e-6) if isinstance(old, float) else old), path


def stored_names(project, run_id):
    """Return a run's MLflow keys and file names, and the keys of its problem and its sections."""
    logged = project.client.get_run(run_id).data
    folder = project.folder / "outputs/mlartifacts" / run_id / "artifacts"
    record = json.loads((folder / "record.json").read_text("utf-8"))
    names = {
        "metric": logged.metrics,
        "parameter": logged.params,
        "tag": logged.tags,
        "file": [path.relative_to(folder).as_posix() for path in folder.rglob("*")],
        "problem": record["problem"],
        "check": record["checks"],
        "development section": record["development"],
        **{f"{name} section": each["sections"] for name, each in record["evidence"].items()},
    }
    return {f"{kind}: {name}" for kind in names for name in names[kind]}


@pytest.mark.parametrize(
    ("archive", "task"),
    [pytest.param(a, task, id=f"{a.name}-{task}") for a in ARCHIVES for task in tasks_in(a)],
)
def test_a_frozen_run_repeats_its_test_and_its_ledger_holds(project, archive, task):
    unpack(archive, project.folder)
    stored = project.summary(task)
    names = stored_names(project, stored["run_id"])
    assert main(["test", stored["run_id"], "out=again"]) == 0
    assert_holds(project.summary("again"), stored)

    # The same settings still draw the same test set and make the same system: no new look.
    settings = {"task": task, "data.path": f"{task}.csv", "data.name": task} | SETTINGS[task]
    again = testonce.run(QUICK, settings)
    assert again.summary["test_set"] == stored["test_set"]
    if stored["system"]["threshold"] is None or archive.name not in OF_THE_FIRST_RELEASE:
        assert again.open_test().summary["test_set"] == stored["test_set"]
        assert again.summary["system"]["fingerprint"] == stored["system"]["fingerprint"]
        assert names - stored_names(project, again.run_id) == set()
    else:
        # The stored threshold was tuned on rows that are too few, so this is another system.
        with pytest.raises(testonce.SpentTestSetError, match=stored["run_id"]):
            again.open_test()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_the_champion_is_served_compared_and_monitored(project, archive, monkeypatch, capsys):
    unpack(archive, project.folder)
    stored, rows = project.summary("classification"), pd.read_csv("classification.csv")
    tested = pd.read_parquet(
        project.client.download_artifacts(stored["run_id"], "predictions.parquet", ".")
    ).query("partition == 'test' and system == 'model' and seed == 0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.client.tracking_uri)
    served = mlflow.pyfunc.load_model(stored["system"]["model_uri"]).predict(rows.iloc[tested.row])
    assert served.prediction.tolist() == tested.prediction.tolist()
    assert served.score.tolist() == pytest.approx(tested.score.tolist())

    assert main(["status"]) == 0
    assert stored["run_id"] in capsys.readouterr().out
    settings = {"data.path": "classification.csv", **SETTINGS["classification"], "model": "svm"}
    other = testonce.run(QUICK, settings)
    with pytest.raises(testonce.SpentTestSetError, match=stored["run_id"]):
        other.open_test()
    assert testonce.compare(stored["run_id"], other.run_id).summary["comparisons"]
    watched = testonce.monitor({"registry.name": "buyers", "data.path": "classification.csv"})
    assert watched.summary["rows"]["read"] == len(rows)


def test_dated_promotions_alerts_and_counts_by_pair_are_read(project):
    unpack(Path(__file__).with_name("stores") / "promotions-2-pairs-1.tar.xz", project.folder)
    history = testonce.history({"registry.name": "buyers"}).summary
    assert [bool(each["when"]) for each in history["decisions"]] == [True]
    assert "'age' moved" in json.dumps(history["alerts"])
    tied = table(600, seed=3).sort_values("age")
    tied["visits"] = sorted(tied["visits"])
    watched = testonce.monitor({"registry.name": "buyers", "data.path": tied})
    assert "relation" in {alert["kind"] for alert in watched.summary["alerts"]}


def test_a_rollback_is_found_under_the_name_that_ledgers_hold():
    assert name_rollback_pin("buyers", 3, "1") == "no split, rollback 4b3a068e61ed46bb"
