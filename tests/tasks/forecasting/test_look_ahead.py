"""The check for columns that were made from values after the origin."""

import numpy as np
import pandas as pd
import pytest

from tests.tasks.forecasting.backtests import Backtest, make_series

TABLE = make_series(pd.date_range("2024-01-01", periods=200), count=3, season=7)
NOISE = np.random.default_rng(1).normal(size=len(TABLE))


def check(recipe, *, known, table=TABLE, **settings):
    made = table.assign(x=table.groupby("shop").y.transform(recipe))
    forecast = {"known": ["x"] * known}
    return Backtest.of(made, 7, forecast=forecast, **settings).check()["look_ahead"]


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (lambda y: y.shift(1).fillna(0), "the target 1 step earlier"),
        (lambda y: y.shift(6), "the target 6 steps earlier"),
        (lambda y: np.sqrt(y.shift(2)), "rising function of the target 2 steps earlier"),
        (lambda y: np.log(y).diff().shift(2), "latest is 2 steps earlier"),
        (lambda y: y.diff(), "latest is at the same step"),
        (lambda y: y.rolling(7).max().shift(1), "max over 7 steps, ending 1 step earlier"),
        (lambda y: y.rolling(9).mean().shift(3).round(2), "latest is 3 steps earlier"),
        (lambda y: y.ewm(alpha=0.1, adjust=False).mean().shift(1), "latest is 1 step earlier"),
    ],
)
def test_a_lag_within_the_horizon_fails_only_if_it_is_called_known(recipe, words):
    found = check(recipe, known=True)
    assert (found.status, found.columns) == ("failed", ["x"])
    assert words in found.message
    assert check(recipe, known=False).status == "note"


@pytest.mark.parametrize(
    "recipe",
    [
        lambda y: y.shift(-1),
        lambda y: y.rolling(5, center=True).mean(),
        lambda y: 2 * y.shift(-3) + y.shift(4),
    ],
)
def test_later_values_fail_however_the_column_is_used(recipe):
    found = check(recipe, known=False)
    assert found.status == "failed"
    assert "holds later values" in found.message
    assert check(recipe, known=False, leakage={"allow": ["look_ahead"]}).status == "allowed"


@pytest.mark.parametrize(
    "recipe",
    [
        lambda y: y.shift(7),
        lambda y: y.rolling(10).mean().shift(8).round(1),
        lambda y: y.shift(60),
        lambda y: y + y.std() / 2 * NOISE[y.index],
        lambda y: (y > y.median()) * 1.0,
        lambda y: np.arange(len(y)) % 7,
    ],
)
def test_long_lags_and_columns_that_only_go_with_the_target_pass(recipe):
    assert check(recipe, known=True).status == "passed"


def test_a_lag_is_found_in_short_series():
    table = make_series(range(20), count=2)
    assert check(lambda y: y.shift(1), known=True, table=table).status == "failed"


@pytest.mark.slow
def test_real_weather_passes_and_the_parts_of_the_target_do_not(shared_data):
    table = pd.read_csv(shared_data / "bike_sharing" / "hour.csv")[-3000:]
    columns = {"series": None, "time": "dteday", "target": "cnt"}

    def statuses(*known):
        found = Backtest.of(table, 24, data=columns, forecast={"known": [*known]}).check()
        return found["look_ahead"].status, found["target_proxy"].status

    assert statuses() == ("passed", "not_applicable")
    assert statuses("temp", "hum", "workingday", "holiday", "mnth") == ("passed", "passed")
    assert statuses("casual", "registered")[1] == "failed"
