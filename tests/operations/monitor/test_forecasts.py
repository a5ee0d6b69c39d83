"""A forecaster's errors are compared with its backtest. The series are synthetic."""

import numpy as np
import pandas as pd
import pytest

import testonce
from tests.operations.monitor.champions import Workspace

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2022-01-01", "2023-06-30")
SETTINGS = {"task": "forecasting", "data.time": "day", "data.target": "sold", "data.series": "shop"}


def to_long(values):
    wide = pd.DataFrame(values.T, pd.Index(DAYS, name="day"))
    return wide.melt(var_name="shop", value_name="sold", ignore_index=False).reset_index()


def profit(target, prediction):
    return float(np.sum(5 * np.minimum(target, prediction) - 3 * prediction))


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
        workspace.appoint("sales", testonce.run(SETTINGS, keys, **settings))
        return list_signals

    def list_signals(table, name=None, period=None):
        """The signals of this name, or else those of every metric but the coverage."""
        settings = {"monitor.period": period, "test.unpickle": True}
        periods = workspace.monitor("sales", table, settings).summary["periods"]
        signals = [signal for each in periods for signal in each["signals"]]
        if name is not None:
            return [signal for signal in signals if signal["name"] == name]
        return [signal for signal in signals if signal["name"] != "Interval coverage"]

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


def test_a_total_is_not_lowered_by_missing_labels(watch):
    table = unlike_shops()
    custom = {"profit": {"function": f"{__name__}.profit", "higher_is_better": True}}
    monitor = watch(table, 7, metrics={"custom": custom})
    late = table.assign(sold=table.sold.mask((table.day.dt.year == 2023) & (table.day.dt.day < 5)))
    late = late[(late.day.dt.year == 2022) | (late.day.dt.day % 5 > 0)]
    assert [signal["alert"] for signal in monitor(late, "profit")] == [False] * 6


@pytest.mark.parametrize(
    "absent", ["shop == 2 and day < '2023-01-10'", "shop < 1 and day > '2023-02-03'"]
)
def test_a_series_that_starts_or_ends_is_no_rise_in_error(watch, absent):
    table = unlike_shops().query(f"not ({absent})")
    signals = watch(table, 7, metric="mae")(table)
    assert [signal["alert"] for signal in signals] == [False] * 6


def test_an_easy_subgroup_alerts_before_it_is_as_hard_as_the_others(watch):
    def sales(factor):
        rng = np.random.default_rng(0)
        table = to_long(rng.normal(size=(12, len(DAYS))))
        table["sale"] = rng.choice(["big", "none"], len(table), p=[0.7, 0.3])
        spread = np.where(table.sale == "big", 10, np.where(table.day.dt.year == 2023, factor, 1))
        return table.assign(sold=200 + spread * table.sold)

    monitor = watch(sales(1), 7, data={"subgroups": ["sale"]}, model=lambda _, f: [200] * len(f))
    assert [s["alert"] for s in monitor(sales(4), "MASE where sale is none")] == [True] * 6


def test_one_sale_of_an_intermittent_series_is_no_alert(watch):
    table = to_long(np.random.default_rng(0).poisson(0.08, (1, len(DAYS))))
    signals = watch(table, 7)(table[table.day < "2023-03"], period="day")
    assert {signal["alert"] for signal in signals} == {False}


def test_coverage_that_falls_to_its_promise_is_no_alert(watch):
    """The backtest's first origin is noisy, so its later intervals are too wide."""
    noise = np.random.default_rng(0).normal(size=(200, len(DAYS)))
    noise *= np.where((DAYS >= "2022-12-04") & (DAYS < "2022-12-11"), 1.8, 1)
    noise *= np.where(DAYS.year == 2023, 1.36, 1)
    table = to_long(200 + noise)
    monitor = watch(table, 7, model=lambda _, future: [200] * len(future))
    assert [signal["alert"] for signal in monitor(table, "Interval coverage")] == [False] * 6
