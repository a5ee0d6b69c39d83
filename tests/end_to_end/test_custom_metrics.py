"""The user's own metrics and weights, through whole commands."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import f1_score, make_scorer

import testonce
from testonce.cli.main import main
from testonce.config import custom_metrics
from testonce.core.format import format_number
from testonce.core.types import Progress
from testonce.operations.test import open_test_set
from tests.projects import QUICK, churn

pytestmark = pytest.mark.slow

MODULE = """
import numpy as np

def profit(target, prediction, tenure, promoted):
    worth = np.where(promoted == "Yes", 40, 80) + tenure
    return np.mean((prediction == "yes") * ((target == "yes") * worth - 25))
"""


def customers(rows=600, seed=0):
    return churn(rows, seed).assign(promoted=np.resize(["Yes", "No", "No"], rows))


def by_hand(table, predictions, partition):
    first = predictions.query("partition == @partition and system == 'model' and seed == 0")
    rows, flagged = table.iloc[first["row"]], first["prediction"].to_numpy() == "yes"
    worth = rows["promoted"].map({"Yes": 40, "No": 80}) + rows["tenure"]
    return np.mean(flagged * ((rows["churned"] == "yes") * worth - 25))


def test_a_metric_in_a_module_is_treated_as_a_built_in_one(project):
    table = customers()
    (project.folder / "shop_metrics.py").write_text(MODULE)
    sys.path.insert(0, str(project.folder))
    data = {"data.drop": "promoted", "data.subgroups": "region", "model": "linear"}
    own = {"metrics.custom.profit.function": "shop_metrics.profit", "metric": "profit"}
    frozen = project.run(
        project.save(table), data, own, {"gates.metrics.profit": -5, "tune.trials": 2}, out="a"
    )
    plain = project.run("data.csv", data)
    assert "for the best profit" in project.record("a")["system"]["decision"]
    assert frozen.summary["metrics"]["corrected"]["profit"]["value"] is not None

    compared = testonce.compare(plain, frozen, metric="profit").summary["comparisons"][0]
    values = [
        by_hand(table, pd.read_parquet(each.folder / "predictions.parquet"), "validation")
        for each in (plain, frozen)
    ]
    assert compared["difference"] == pytest.approx(values[0] - values[1])

    # Another process, in another place, has only the run's copy of the module.
    (project.folder / "shop_metrics.py").unlink()
    process = project.start("test", frozen.run_id)
    _, errors = process.communicate()
    del sys.modules["shop_metrics"]
    assert process.returncode == 0, errors
    assert project.record("a")["gates"][0]["name"] == "metrics.profit"
    tested = project.summary("a")["metrics"]["test"]["profit"]
    predictions = pd.read_parquet(frozen.folder / "predictions.parquet")
    assert tested["value"] == pytest.approx(by_hand(table, predictions, "test"))
    logged = project.client.get_run(frozen.run_id).data.metrics
    assert logged["test/profit_ci_low"] < logged["test/profit"] < logged["test/profit_ci_high"]
    assert "test_subgroups/region/north/profit" in logged


def test_a_function_from_a_notebook_is_loaded_only_with_leave(project, monkeypatch):
    fee = 3

    def saved(target, prediction, tenure):
        return np.mean((target == prediction) * tenure * fee)

    settings = {
        "model": "linear",
        "seeds": 2,
        "analyses.explanations": True,
        "tracking.rows": False,
    }
    frozen = project.run(project.save(churn()), settings, metric=saved)
    record = project.record(frozen.folder)
    assert "Loss in saved" in str(record["evidence"]["validation"]["sections"]["explanations"])
    stored = project.client.download_artifacts(frozen.run_id, "predictions.parquet")
    assert "column/tenure" not in pd.read_parquet(stored)

    monkeypatch.setattr(custom_metrics, "_HELD", {})
    with pytest.raises(testonce.InputError, match=r"test\.unpickle=true"):
        open_test_set(frozen.run_id, {}, Progress())
    tested = open_test_set(frozen.run_id, {"test": {"unpickle": True}}, Progress()).record
    assert len(tested.test_set.looks) == 1
    assert len(tested.evidence["test"].metrics["saved"].per_seed) == 2


def test_a_scorer_is_the_primary_metric(project):
    scorer = make_scorer(f1_score, average="macro")
    table = churn(200)
    settings = {"data.target": "churned", "data.prediction": "guess", "data.path": table}
    table["guess"] = np.where(table["tenure"] < 30, "yes", "no")
    found = testonce.score(QUICK, settings, metric=scorer).summary["metrics"]["test"]["f1_score"]
    assert found["value"] == pytest.approx(f1_score(table.churned, table.guess, average="macro"))


def test_a_missing_column_stops_before_any_fit(project):
    with pytest.raises(testonce.InputError, match=r"no column 'tenur'\. Did you mean 'tenure'"):
        project.run(metric=lambda target, prediction, tenur: 0)


@pytest.mark.parametrize(
    ("task", "target", "prediction", "first_target"),
    [
        ("generation", "a cat sat", "a dog sat", "a cat sat"),
        ("generation", ["a cat", "the cat"], "a dog", ["a cat", "the cat"]),
        ("question_answering", ["Paris"], "Rome", ["Paris"]),
        ("question_answering", "Paris", "Rome", "Paris"),
        ("transcription", "a cat sat", "a dog sat", "a cat sat"),
        ("tagging", ["B-PER"], ["O"], ["B-PER"]),
        ("multilabel", ["a", "b"], ["a"], ["a", "b"]),
    ],
)
def test_other_tasks_give_their_target_as_the_file_has_it(
    project, task, target, prediction, first_target
):
    seen = []

    def graded(target, prediction, points):
        seen.extend(target)
        return points

    table = pd.DataFrame({"truth": [target] * 20, "output": [prediction] * 20, "points": range(20)})
    data = {"path": table, "target": "truth", "prediction": "output"}
    found = testonce.score(task=task, data=data, metric=graded, preset="quick")
    assert found.summary["metrics"]["test"]["graded"]["value"] == 9.5
    assert seen[0] == first_target


@pytest.mark.parametrize("use", ["fitting", "metrics"])
def test_weights_count_only_where_they_are_meant_to(project, use):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "size": rng.uniform(0.1, 5, 300)})
    table["y"] = table.x * table["size"] + rng.normal(size=300)
    data = {"path": table, "target": "y", "weight": "size", "weight_for": use, "keep": "size"}
    result = testonce.run(QUICK, task="regression", data=data, model=LinearRegression())
    splits = pd.read_parquet(result.folder / "splits.parquet").set_index("row")["partition"]
    train, held = (table[splits.sort_index() == name] for name in ("train", "validation"))
    model = LinearRegression().fit(
        train[["x", "size"]], train.y, train["size"] if use == "fitting" else None
    )
    errors = np.abs(model.predict(held[["x", "size"]]) - held.y)
    expected = np.average(errors, weights=held["size"] if use == "metrics" else None)
    assert result.summary["metrics"]["validation"]["mae"]["value"] == pytest.approx(expected)


def test_retraining_and_monitoring_follow_a_total_over_other_columns(project):
    def earned(target, prediction, tenure, promoted):
        return np.sum((target == prediction) * tenure * np.where(promoted == "Yes", 3, 1))

    def predictable(rows, seed):
        table = customers(rows, seed)
        noisy = table["tenure"] + np.random.default_rng(seed + 9).normal(0, 12, rows)
        return table.assign(churned=np.where(noisy < 36, "yes", "no"))

    name, data = {"registry.name": "shop"}, {"target": "churned", "drop": "promoted"}
    first = testonce.retrain(
        QUICK, name, data={"path": predictable(2000, 0), **data}, model="linear", metric=earned
    )
    assert first.summary["decision"] == "promoted"

    def watch(rows):
        summary = testonce.monitor(name, data={"path": rows}).summary
        alerts = [alert["name"] for alert in summary["alerts"]]
        return summary["periods"][0]["metrics"]["earned"]["value"], alerts

    # Far fewer rows than the champion was tested on earn less in all, which is no harm.
    rows = predictable(120, 1)
    honest, alerts = watch(rows)
    assert "earned" not in alerts
    flipped, alerts = watch(rows.assign(churned=rows["churned"].map({"yes": "no", "no": "yes"})))
    assert "earned" in alerts
    assert honest + flipped == (rows["tenure"] * np.where(rows["promoted"] == "Yes", 3, 1)).sum()

    # A challenger's margin is scaled from the champion's test rows to the fresh ones.
    grown = pd.concat([predictable(2000, 0), predictable(2500, 2)], ignore_index=True)
    gates = {"challenger": "non_inferior", "margin": 1500}
    second = testonce.retrain(
        QUICK, name, data={"path": grown, **data}, model="linear", metric=earned, gates=gates
    )
    old, new = (each.summary["metrics"]["test"]["earned"]["n"] for each in (first, second))
    assert old != new
    gate = project.record(second.folder)["gates"][0]
    assert f"A loss of {1500 * new / old:.3g} is ruled out" in gate["message"]
    assert second.systems.query("system == 'champion' and metric == 'earned'")["value"].item() > 0


def test_a_total_is_scaled_wherever_sets_of_unequal_size_meet(project):
    def served(target, prediction, promoted, bonus):
        assert {*promoted} <= {"Yes", "No"}
        assert {*target, *prediction} <= {"0", "1"}
        return float(bonus.sum())

    table = customers(300).assign(bonus=2.0)
    table["churned"] = table["churned"].map({"yes": "1", "no": "0"})
    away = customers(40, seed=1).assign(bonus=1.0, churned=["0", "1"] * 20)
    settings = {
        "model": "linear",
        "data": {"drop": "bonus", "subgroups": "region"},
        "validation": {"kind": "kfold", "folds": 2, "repeats": 2},
        "metrics.custom.served": {"function": served, "higher_is_better": True},
        "analyses.shift": {"enabled": True, "sets": {"away": project.save(away, "away.csv")}},
        "diagnostics.learning_curve": True,
        "gates": {"metrics": {"served": 1}, "subgroups": {"served": 1}},
    }
    result = project.run(table, settings, metric="served")
    record = project.record(result.folder)
    validation = record["evidence"]["validation"]
    rows = validation["metrics"]["served"]["n"]
    assert [gate["message"].split()[2] for gate in record["gates"]] == [str(2 * rows)] * 2
    assert validation["sections"]["shift"]["text"][0].startswith(f"On away, served is {rows}")
    assert f"Training rows score {2 * rows}.000 and validation rows {2 * rows}.000" in str(record)


def test_a_sweep_ranks_by_a_total_and_its_winner_serves_as_a_baseline(project, monkeypatch):
    (project.folder / "sweep_metrics.py").write_text(MODULE.replace("np.mean", "np.sum"))
    monkeypatch.syspath_prepend(project.folder)
    table = customers(500)
    words = [
        *(f"{key}={value}" for key, value in QUICK.items() if key != "validation"),
        *("validation.kind=kfold", "validation.folds=2", "validation.repeats=1", "model=linear"),
        *(f"data.path={project.save(table)}", "data.target=churned", "data.drop=promoted"),
        *("metrics.custom.profit.function=sweep_metrics.profit", "metric=profit"),
    ]
    assert main(["-m", *words, "model.params.C=0.001,1"]) == 0
    jobs = testonce.runs()
    sweep_id = jobs["sweep_id"].iloc[0]
    winner = testonce.load(sweep_id)
    assert winner.run_id == jobs.loc[jobs["validation"].idxmax(), "run_id"]
    measured = winner.summary["metrics"]["validation"]["profit"]
    mean = by_hand(table, winner.predictions, "validation")
    assert measured["value"] == pytest.approx(mean * measured["n"])

    # Fewer test rows have a smaller total, and so a narrower interval.
    forecast = project.record(winner.folder)["evidence"]["validation"]["forecast"]
    expected = np.ptp(measured["ci"]) / 2 * np.sqrt(forecast["test_rows"] / measured["n"])
    assert forecast["half_width"] == pytest.approx(expected, rel=0.25)

    idle = testonce.run(*words, {"decision.threshold": 0.99, "gates.baseline": winner.run_id})
    (gate,) = project.record(idle.folder)["gates"]
    assert (
        f"profit is {format_number(0.0)}, against {format_number(measured['value'])} "
        in gate["message"]
    )
