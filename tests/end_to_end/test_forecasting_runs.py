"""Forecasting through the whole protocol."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.core.errors import InputError, SpentTestSetError
from testonce.data.examples.shop_sales import generate
from tests.tasks.forecasting.backtests import make_series

pytestmark = pytest.mark.slow

SALES = generate(shops=12, days=140)
SETTINGS = {"task": "forecasting", "forecast.horizon": 7, "metrics.resamples": 100}
SHOPS = SETTINGS | {"data.series": "shop", "data.time": "date", "data.target": "sold"}
SHOPS |= {"forecast.origins": 2}
ONE = SETTINGS | {"data.time": "ds", "data.target": "y", "forecast.origins": 3}


def until(days, table=SALES):
    return table[table.date < table.date.min() + pd.Timedelta(days=days)]


def stored(result, partition, system="model"):
    rows = pd.read_parquet(result.folder / "predictions.parquet")
    return rows[(rows.partition == partition) & (rows.system == system)]


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr("testonce.recording.recorder.render_documents", lambda *_: {})


def test_the_frozen_model_is_served_as_it_was_tested(project):
    keys = {"data.path": project.save(SALES), "forecast.known": "promotion", "forecast.stride": 3}
    result = testonce.run(SHOPS, keys).open_test()
    assert {each["b"]: each["verdict"] for each in result.summary["comparisons"]} == {
        "naive": "better",
        "seasonal_naive": "better",
    }
    sections = project.record(result.folder)["evidence"]["validation"]["sections"]
    assert [chart["name"] for chart in sections["performance"]["charts"]] == [
        *("best", "typical", "worst")
    ]
    assert len(sections["origins"]["tables"][0]["rows"]) == 2
    assert len(sections["steps"]["tables"][0]["rows"]) == 7

    mlflow.set_tracking_uri(project.client.tracking_uri)
    try:
        model = mlflow.pyfunc.load_model(result.summary["system"]["model_uri"])
    finally:
        mlflow.set_tracking_uri(None)
    table = pd.read_csv(project.folder / "data.csv")
    is_future = table.date > str(until(133).date.max().date())
    request = table.assign(sold=table.sold.mask(is_future), visitors=table.visitors.mask(is_future))
    served = model.predict(request.sample(frac=1, random_state=0)).sort_values(["shop", "date"])
    tested, ends = stored(result, "test").sort_values(["series", "time"]), ["lower", "upper"]
    np.testing.assert_allclose(served[["prediction", *ends]], tested[["prediction", *ends]])
    alone = model.predict(request[request.shop == "shop 3"])
    np.testing.assert_allclose(alone.prediction, served[served.shop == "shop 3"].prediction)
    with pytest.raises(ValueError, match="needs 'promotion' in advance"):
        model.predict(table)

    other = testonce.run(SHOPS, keys, model="naive")
    assert testonce.compare(result, other).summary["comparisons"][0]["verdict"] == "better"


@pytest.mark.usefixtures("no_reports")
def test_a_shared_store_gets_no_chart_of_a_series_values(project):
    keys = {"data.path": until(40), "tracking.rows": False, "preset": "quick"}
    result = testonce.run(SHOPS, keys, model="naive")
    in_store = project.folder / "outputs/mlartifacts" / result.run_id / "artifacts"
    for folder, count in ((result.folder, 3), (in_store, 0)):
        sections = project.record(folder)["evidence"]["validation"]["sections"]
        assert len(sections["performance"]["charts"]) == count
        assert len([*folder.glob("figures/*performance*")]) == count
        assert [*folder.glob("figures/*calibration*")]
    assert "shop 1" not in (in_store / "record.json").read_text("utf-8")


@pytest.mark.usefixtures("project", "no_reports")
def test_a_new_last_horizon_is_fresh_and_a_spent_one_is_not():
    def look(table, model):
        return testonce.run(SHOPS, {"data.path": table}, model=model, stop_after="test")

    look(until(100), "naive")
    with pytest.raises(SpentTestSetError, match="12 of these 84 test rows"):
        look(until(106), "seasonal_naive")
    moved = until(107)[lambda table: table.date > table.date.min() + pd.Timedelta(days=9)]
    assert look(moved, "seasonal_naive").summary["stage"] == "test"


@pytest.mark.usefixtures("project", "no_reports")
def test_another_series_on_the_same_dates_can_be_named_as_such():
    def look(seed, **keys):
        table = make_series(pd.date_range("2024", periods=60), seed=seed).drop(columns="shop")
        return testonce.run(ONE, {"data.path": table} | keys, model="naive", stop_after="test")

    first = look(0).summary["metrics"]
    assert first["validation"]["mase"]["ci"] is not None
    assert first["test"]["mase"]["ci"] is None
    with pytest.raises(SpentTestSetError, match=r"may be spent.*data\.name="):
        look(1)
    assert look(1, **{"data.name": "other"}).summary["stage"] == "test"


def test_a_backtest_from_statsforecast_scores_as_in_utilsforecast(project):
    from statsforecast import StatsForecast
    from statsforecast.models import SeasonalNaive
    from utilsforecast import losses

    table = SALES.rename(columns={"shop": "unique_id", "date": "ds", "sold": "y"})
    table = table[["unique_id", "ds", "y"]].astype({"y": float})
    backtest = StatsForecast([SeasonalNaive(7)], "D").cross_validation(
        7, table, n_windows=3, step_size=4, level=[90]
    )
    keys = {"task": "forecasting", "data.series": "unique_id", "data.time": "ds"}
    keys |= {"data.target": "y", "data.prediction": "SeasonalNaive", "metrics.resamples": 100}
    history = {"forecast.history": project.save(table, "history.csv")}
    summary = testonce.score(keys, history, {"data.path": project.save(backtest)}).summary
    expected = [
        losses.mase(rows.drop(columns="cutoff"), ["SeasonalNaive"], 7, table[table.ds <= cutoff])
        for cutoff, rows in backtest.groupby("cutoff")
    ]
    found = summary["metrics"]["test"]
    assert found["mase"]["value"] == pytest.approx(pd.concat(expected).SeasonalNaive.mean())
    assert summary["systems"]["seasonal_naive"]["mase"]["value"] == found["mase"]["value"]
    inside = backtest.y.between(backtest["SeasonalNaive-lo-90"], backtest["SeasonalNaive-hi-90"])
    assert found["interval_coverage"]["value"] == pytest.approx(inside.mean())

    bare = testonce.score(keys, {"data.path": backtest}).summary
    assert (bare["primary"], bare["metrics"]["test"]["mase"]["value"]) == ("mae", None)
    with pytest.raises(InputError, match=r"row 1: the time .* is not after its cutoff"):
        testonce.score(
            keys,
            {
                "data.path": backtest.assign(cutoff=backtest.cutoff.max()).drop_duplicates(
                    ["unique_id", "ds"]
                )
            },
        )


@pytest.mark.usefixtures("no_reports")
def test_a_champion_is_challenged_on_fresh_horizons_and_monitored(project):
    keys = SHOPS | {"registry.name": "sales", "forecast.known": "promotion"}

    def retrain(days, **more):
        return testonce.retrain(keys, {"data.path": until(days)} | more)

    assert retrain(84).summary["decision"] == "promoted"
    waiting = retrain(89).summary
    assert "5 fresh steps, and 7 are needed" in waiting["reasons"][0]
    result = retrain(112, **{"model": "naive", "retrain.window": "50d"})
    assert result.summary["decision"] == "kept"
    champion, challenger = stored(result, "test", "champion"), stored(result, "test")
    assert champion.cutoff.tolist() == challenger.cutoff.tolist()
    assert (champion.cutoff.nunique(), result.summary["rows"]["too_old"]) == (2, 12 * 48)

    def monitor(table):
        return testonce.monitor({"registry.name": "sales", "data.path": table}).summary

    usual = monitor(until(112))
    assert (usual["rows"]["monitored"], usual["alerts"]) == (12 * 28, [])
    noise = np.random.default_rng(0).choice([0, 3], len(SALES))
    broken = SALES.assign(
        sold=SALES.sold.mask(~SALES.index.isin(until(98).index), SALES.sold * noise)
    )
    assert "MASE" in str(monitor(until(112, broken))["alerts"])
    with pytest.raises(InputError, match="lacks the values to forecast from"):
        monitor(SALES.drop(index=until(84).index))


@pytest.mark.usefixtures("project", "no_reports")
def test_a_single_series_is_monitored_by_stretches_of_time():
    table = make_series(pd.date_range("2024", periods=154), season=7).drop(columns="shop")
    table["y"] += table.y.mean() * table.index / 100
    name = {"registry.name": "one"}
    keys = {"data.path": table[:112], "preset": "quick"}
    keys |= {"forecast.horizon": 2, "forecast.origins": 8}
    assert testonce.retrain(ONE, name, keys).summary["decision"] == "promoted"

    def monitor(rows):
        return testonce.monitor(name, {"data.path": rows}).summary

    usual = monitor(table)
    assert (usual["rows"]["monitored"], usual["alerts"]) == (42, [])
    broken = table.y.mask(table.index >= 112, table.y * np.random.default_rng(0).choice(3, 154))
    assert "MASE" in str(monitor(table.assign(y=broken))["alerts"])


@pytest.mark.usefixtures("project", "no_reports")
def test_a_dask_cluster_gives_the_same_origins_and_trials(dask_cluster):
    keys = {"data.path": until(60), "model.search": {"max_leaf_nodes": [4, 8]}}
    on_cluster = {"compute.kind": "dask", "compute.address": dask_cluster.address}
    local, remote = (testonce.run(SHOPS, keys, where) for where in ({}, on_cluster))
    pd.testing.assert_frame_equal(stored(local, "validation"), stored(remote, "validation"))


@pytest.mark.usefixtures("no_reports")
def test_regression_on_a_date_points_here_and_shows_its_folds_and_no_negative_bound(project):
    counts = np.random.default_rng(0).poisson(0.7, 200)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=200), "sold": counts})
    keys = {"data.path": table, "data.target": "sold", "data.time": "day"}
    result = testonce.run(keys, task="regression", preset="quick")
    evidence = project.record(result.folder)["evidence"]["validation"]
    assert any("task=forecasting data.time=day" in each for each in evidence["warnings"])
    rows = stored(result, "validation")
    assert rows.lower.min() == 0
    errors = ((rows.prediction - rows.target) ** 2).groupby(rows.fold).mean() ** 0.5
    folds = evidence["sections"]["folds"]["tables"][0]["rows"]
    assert [row[2] for row in folds] == pytest.approx(errors.tolist())
