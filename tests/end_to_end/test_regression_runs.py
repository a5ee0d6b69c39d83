"""Regression through the whole protocol."""

import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import testonce
from testonce.cli.main import main
from testonce.core.errors import InputError
from testonce.data.examples.deliveries import generate
from tests.projects import QUICK

DELIVERIES = generate()
FAST = QUICK | {"task": "regression", "model": "linear", "baselines.small_model": False}


def held_out(result, system="model"):
    stored = pd.read_parquet(result.folder / "predictions.parquet")
    return stored[(stored.partition == "test") & (stored.system == system)]


@pytest.mark.slow
def test_the_example_is_served_as_it_was_tested_and_compared(project):
    small = {"model": "boosting", "model.params.max_iter": 30}
    result = testonce.run(QUICK, small, experiment="deliveries").open_test()
    summary, rows = result.summary, held_out(result)
    assert summary["primary"] == "expected_cost"
    assert {each["b"] for each in summary["comparisons"] if each["verdict"] == "better"} == {
        *("mean", "median", "quantile", "last_value", "small_model")
    }
    metrics = summary["metrics"]["test"]
    assert metrics["r2"]["value"] == pytest.approx(r2_score(rows.target, rows.prediction))
    inside = rows.target.between(rows.lower, rows.upper).mean()
    assert metrics["interval_coverage"]["value"] == pytest.approx(inside)

    mlflow.set_tracking_uri(project.client.tracking_uri)
    try:
        model = mlflow.pyfunc.load_model(summary["system"]["model_uri"])
    finally:
        mlflow.set_tracking_uri(None)
    served = model.predict(DELIVERIES.iloc[rows.row])
    np.testing.assert_allclose(served, rows[["prediction", "lower", "upper"]])

    worse = testonce.run(FAST, {"data.drop": "distance_km"}, experiment="deliveries")
    compared = testonce.compare(result, worse).summary
    assert compared["comparisons"][0]["verdict"] == "better"
    restored = compared["systems"][worse.run_id]
    for name, measured in worse.summary["metrics"]["validation"].items():
        assert restored[name]["value"] == pytest.approx(measured["value"]), name


@pytest.mark.slow
def test_explanations_speak_of_predictions(project, monkeypatch):
    monkeypatch.setenv("TESTONCE_DEBUG", "1")
    rng = np.random.default_rng(0)
    words = rng.choice(["large", "small"], 300), rng.choice(["red", "blue", "green"], 300)
    notes = [
        f"a {size} {colour} parcel {n}" for n, (size, colour) in enumerate(zip(*words, strict=True))
    ]
    table = pd.DataFrame({"note": notes, "km": rng.normal(size=300)})
    table["y"] = table.km + 2 * (words[0] == "large") + rng.normal(size=300)
    data = {"path": table, "target": "y", "text": "note"}
    result = testonce.run(FAST, {"analyses.explanations.enabled": True}, data=data)
    record = json.loads((result.folder / "record.json").read_bytes())
    explained = json.dumps(record["evidence"]["validation"]["sections"]["explanations"])
    assert "Predictions changed" in explained
    assert "Single predictions" in explained
    assert "decision" not in explained.lower()


@pytest.mark.slow
def test_scored_predictions_get_intervals_from_their_validation_rows(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"p": rng.normal(size=8000), "part": ["validation", "test"] * 4000})
    table["y"] = table.p + rng.standard_t(3, size=8000)
    data = {"path": table, "target": "y", "prediction": "p", "partition": "part"}
    result = testonce.score(data=data, task="regression", regression={"predictors": 5}).open_test()
    metrics, rows = result.summary["metrics"]["test"], held_out(result, "p")
    assert 0.88 <= metrics["interval_coverage"]["value"] <= 0.92
    assert metrics["adjusted_r2"]["value"] < metrics["r2"]["value"]
    radius = np.sort(abs(table.y - table.p)[::2])[3600]
    assert (rows.upper - rows.prediction).to_numpy() == pytest.approx(radius)


@pytest.mark.parametrize(
    ("command", "cells", "message"),
    [
        ("run", "many,2", "'many'"),
        ("run", "inf,2", "infinite"),
        ("score", "many,2", "'many'"),
        ("score", "-inf,2", "infinite"),
        ("score", "2,inf", "infinite"),
        ("score", "2,", "empty"),
    ],
)
def test_a_bad_cell_is_named_by_its_line(project, capsys, command, cells, message):
    lines = ["y,p", *(f"{number},{number + 0.5}" for number in range(40))]
    lines[6] = cells
    (project.folder / "data.csv").write_text("\n".join(lines))
    words = [command, "task=regression", "data.path=data.csv", "data.target=y"]
    assert main(words + ["data.prediction=p"] * (command == "score")) == 2
    error = capsys.readouterr().err
    assert "line 7" in error
    assert message in error


@pytest.mark.slow
def test_a_champion_is_replaced_and_monitored(project):
    table = DELIVERIES.assign(order=[f"o{number}" for number in DELIVERIES.index])
    roles = {"data": {"target": "minutes", "time": "ordered_at", "id": "order"}}
    own = {"registry.name": "eta", "metric": "mae", "gates.margin": 3}
    first = {"data.path": table[:1500], "data.drop": ["vehicle", "items", "basket"]}
    summary = testonce.retrain(FAST, roles, own, first, {"gates.robustness": 0.1}).summary
    assert summary["decision"] == "promoted"
    assert "stay on the test rows, and 10.0% must. Numbers within" in str(summary["gates"])
    with pytest.raises(InputError, match=r"champion \(version 1\) is for task=regression"):
        testonce.retrain(QUICK, roles, {"registry.name": "eta"}, first, task="clustering")
    summary = testonce.retrain(FAST, roles, own, {"data.path": table[:3000]}).summary
    assert summary["decision"] == "promoted"
    assert 0.8 < summary["systems"]["champion"]["interval_coverage"]["value"] < 1

    def monitored(rows, **data):
        settings = {"registry.name": "eta", "monitor.period": 1000, "metrics.resamples": 100}
        summary = testonce.monitor(settings, data={"path": rows, **data}).summary
        return summary["periods"], {(a["period"], a["name"]) for a in summary["alerts"]}

    later = table[3000:].copy()
    later.loc[4000:4999, "minutes"] *= 1.5
    later.loc[5000:, "minutes"] = np.nan
    periods, alerts = monitored(later)
    assert [period["labelled"] for period in periods] == [1, 1, 0]
    slow = periods[1]["name"]
    assert alerts == {(slow, "Mean absolute error"), (slow, "Interval coverage")}

    served = table[3000:4000].assign(said=lambda rows: rows.minutes + 8)
    (period,), alerts = monitored(served, prediction="said")
    assert period["metrics"]["mae"]["value"] == pytest.approx(8)
    assert (period["name"], "Prediction") in alerts
