"""A forecaster's errors are compared with its backtest. The series are synthetic."""

import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.tracking import registry
from testonce.tracking.runs import Run
from tests.operations.monitor.champions import Workspace

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2022-01-01", "2023-06-30")
SETTINGS = {"task": "forecasting", "data.time": "day", "data.target": "sold", "data.series": "shop"}


def to_long(values):
    wide = pd.DataFrame(values.T, pd.Index(DAYS, name="day"))
    return wide.melt(var_name="shop", value_name="sold", ignore_index=False).reset_index()


def unlike_shops(noise_factor=1.0):
    """Three shops, numbered from 0, whose sizes lie far apart."""
    noise = np.random.default_rng(0).normal(size=(3, len(DAYS)))
    noise *= np.where(DAYS.year == 2023, noise_factor, 1)
    return to_long(np.array([[1], [30], [900]]) * (40 + DAYS.day_of_week.values * 3 + noise))


@pytest.fixture
def watch(project):
    """Return a function that makes a champion of 2022, and gives the monitor of its metric."""
    workspace = Workspace(project.folder / "outputs")

    def make_champion(table, horizon, rows=True, **settings):
        keys = {"data.path": table[table.day.dt.year == 2022], "tracking.rows": rows}
        keys |= {"forecast.horizon": horizon, "preset": "quick", "stop_after": "test"}
        result = testonce.run(SETTINGS, keys, **settings)
        record = Run.find(workspace.store, result.run_id).record()
        version = registry.register(workspace.store, "sales", record)
        registry.set_champion(workspace.store, "sales", version)
        return list_signals

    def list_signals(table):
        periods = workspace.monitor("sales", table).summary["periods"]
        return [s for each in periods for s in each["signals"] if s["name"] != "Interval coverage"]

    return make_champion


@pytest.mark.parametrize(("metric", "rows"), [("mase", True), ("mae", False)])
def test_a_few_unlike_series_alert_on_larger_errors(watch, metric, rows):
    """Without `tracking.rows`, the store has only hashes of the shops' numbers."""
    monitor = watch(unlike_shops(), 7, rows, metric=metric)
    assert [signal["alert"] for signal in monitor(unlike_shops())] == [False] * 6
    assert [signal["alert"] for signal in monitor(unlike_shops(2.5))] == [True] * 6


def test_labels_of_the_largest_series_alone_are_compared_with_its_own_past(watch):
    table = unlike_shops()
    late = table.assign(sold=table.sold.mask((table.shop < 2) & (table.day.dt.year == 2023)))
    signals = watch(table, 7, metric="mae")(late)
    assert [signal["alert"] for signal in signals] == [False] * 6
    assert all(abs(signal["effect"]) < 0.4 * 900 for signal in signals)


@pytest.mark.parametrize(("metric", "horizon"), [("mase", 60), ("rmsse", 60), ("mase", 120)])
def test_a_month_late_in_the_horizon_is_compared_with_the_same_steps(watch, metric, horizon):
    """Naive forecasts of a steady rise get worse with each step ahead, at every origin."""
    changes = np.random.default_rng(0).normal(1, 1, size=(30, len(DAYS)))
    table = to_long(np.cumsum(changes, axis=1))
    signals = watch(table, horizon, metric=metric, model="naive")(table)
    assert [signal["alert"] for signal in signals] == [False] * 6
    assert all("in the backtest" in signal["detail"] for signal in signals)
