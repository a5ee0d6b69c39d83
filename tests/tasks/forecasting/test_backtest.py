"""Where the series are cut, what a model is handed, and what it forecasts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from testonce.core.errors import InputError
from testonce.splitting.base import TEST, TRAIN
from testonce.tasks.forecasting.conformal import fit_radii
from tests.tasks.forecasting.backtests import Backtest, make_series, read_m4

DAYS = pd.date_range("2024-01-01", periods=120)


def ends(rows):
    return rows.frame.groupby("shop").ds.agg(["min", "max"]).T.to_dict("list")


def test_series_that_share_a_calendar_are_cut_at_one_moment():
    table = make_series(DAYS, count=3)
    stopped, late = (table.shop == "s1") & (table.ds > DAYS[99]), table.shop == "s2"
    run = Backtest.of(table[~stopped & ~(late & (table.ds < DAYS[115]))], 7)
    assert ends(run.part(TEST)) == {"s0": [DAYS[113], DAYS[119]]}
    assert len(run.part("no_history")) == 5
    assert "1 series end before the test period" in run.notes[-1]
    rows = run.development
    for fold in run.task.plan_backtest(rows).folds:
        assert rows.times[fold.fit].max() < rows.times[fold.held].min()


@pytest.mark.parametrize(
    ("calendar", "expected"),
    [("auto", {"s0": [36, 39], "s1": [26, 29]}), ("shared", {"s0": [36, 39]})],
)
def test_series_that_count_their_own_steps_are_each_cut_at_their_end(calendar, expected):
    table = make_series(range(40), count=2)[:-10]
    assert ends(Backtest.of(table, 4, forecast={"calendar": calendar}).part(TEST)) == expected


def test_short_series_get_overlapping_origins_or_a_clear_refusal():
    run = Backtest.of(make_series(range(16), count=40), 6)
    assert "from 3 origins, 1 step apart" in run.task.plan_backtest(run.development).description
    with pytest.raises(InputError, match=r"needs 14 steps.*at most 13"):
        Backtest.of(make_series(range(13)), 6)
    with pytest.raises(InputError, match="Set it to 3 or less"):
        Backtest.of(make_series(range(16)), 6, forecast={"origins": 4})
    with pytest.raises(InputError, match=r"forecast\.horizon=12"):
        Backtest.of(make_series(range(16)), None)


def test_overlapping_forecasts_of_one_value_are_resampled_together():
    run = Backtest.of(make_series(DAYS), 7, forecast={"origins": 30, "stride": 2})
    _, sample = run.fit("naive")
    assert (sample.unit_kind, len(set(sample.units)), len(sample)) == ("block", 4, 210)
    assert pd.Series(sample.units).groupby(sample.rows).nunique().max() == 1
    assert Backtest.of(make_series(DAYS, 12), 7).fit("naive")[1].units.max() == 11


def with_columns(table, seed=0):
    rng = np.random.default_rng(seed)
    table = table.assign(promotion=rng.random(len(table)) < 0.2, visits=rng.random(len(table)))
    return table.assign(y=table.y * (1 + table.promotion / 2), region="r" + table.shop)


def use_everything(history, future):
    return history.select_dtypes("number").sum().sum() + future.select_dtypes("number").sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, Ridge(), use_everything], ids=["built-in", "ridge", "own"])
@settings(max_examples=3, deadline=None, derandomize=True, phases=[Phase.generate])
@given(seed=st.integers(0, 999), origin=st.integers(0, 2), stride=st.sampled_from([2, 5]))
def test_no_value_after_an_origin_changes_a_forecast_made_at_it(model, seed, origin, stride):
    rng = np.random.default_rng(seed)
    table = with_columns(make_series(DAYS[:50], 4, seed, season=7), seed)
    table = table[(rng.random(len(table)) > 0.05) | (table.shop == "s0")]
    keys = {"origins": 3, "stride": stride, "known": ["promotion"]}

    def backtest(frame):
        payload = Backtest.of(frame, 5, forecast=keys).fit(model=model)[0].first.payload
        return pd.DataFrame(payload.columns()).set_index(["cutoff", "series", "time"]).sort_index()

    before = backtest(table)
    cutoff = before.index.levels[0][origin]
    later = table.ds > cutoff
    after = backtest(
        table.assign(
            y=table.y.mask(later, rng.normal(0, 1000, len(table))),
            visits=table.visits.mask(later, rng.random(len(table))),
            region=table.region.mask(later, "elsewhere"),
            promotion=table.promotion ^ (table.ds > cutoff + pd.Timedelta(days=5)),
        )
    )
    made = ["prediction", "lower", "upper", "scale"]
    pd.testing.assert_frame_equal(
        before.loc[:cutoff, made], after.loc[:cutoff, made], check_exact=True
    )
    assert origin == 2 or not before.prediction.equals(after.prediction)


@pytest.mark.slow
def test_later_zeros_do_not_decide_whether_an_origin_aims_at_the_mean():
    table = make_series(DAYS[:40], 2)
    runs = [
        Backtest.of(frame, 10, forecast={"origins": 2})
        for frame in (table, table.assign(y=table.y.mask(table.ds > DAYS[9], 0)))
    ]
    assert [run.task.primary.name for run in runs] == ["mase", "rmsse"]
    before, after = (run.fit()[0].first.payload for run in runs)
    first = before.cutoff == DAYS[9]
    assert first.sum() == 20
    assert sorted(before.prediction[first]) == sorted(after.prediction[first])


def test_a_later_test_horizon_is_forecast_from_the_earlier_one_and_no_further():
    table = make_series(DAYS)
    run = Backtest.of(table, 7, forecast={"test_horizons": 3, "origins": 1})
    forecasts = run.test(run.fit("naive")[0].deployed)
    assert forecasts.prediction.tolist() == table.y[[98, 105, 112]].repeat(7).tolist()
    assert forecasts.scale[-1] == pytest.approx(table.y[:113].diff(7).abs().mean())


def test_a_function_gets_the_history_and_only_what_is_known_in_advance():
    calls = []

    def forecast(history, future):
        calls.append((history, future))
        return future.assign(prediction=future.step)[::-1]

    table = with_columns(make_series(DAYS, 2))
    run = Backtest.of(table, 7, forecast={"origins": 1, "known": "promotion"})
    payload = run.fit(model=forecast)[0].first.payload
    [(history, future)] = calls
    assert set(history) == set(table)
    assert list(future) == ["shop", "ds", "promotion", "region", "step"]
    assert (history.ds.max(), future.ds.min()) == (DAYS[105], DAYS[106])
    assert payload.prediction.tolist() == payload.step.tolist()
    with pytest.raises(InputError, match=r"KeyError: 'visits'.*forecast\.known"):
        run.fit(model=lambda history, future: future["visits"])
    with pytest.raises(InputError, match="is no forecaster"):
        run.fit(model=lambda rows: rows)


def test_an_object_is_fitted_afresh_at_each_origin():
    class Mean:
        def fit(self, history):
            self.mean = history.y.mean()

        def predict(self, history, future):
            return np.full(len(future), self.mean)

    table = make_series(DAYS)
    payload = Backtest.of(table, 7, forecast={"origins": 2}).fit(model=Mean())[0].first.payload
    assert payload.prediction[[0, 7]] == pytest.approx([table.y[:99].mean(), table.y[:106].mean()])


@pytest.mark.slow
def test_a_statistical_model_forecasts_as_it_does_in_statsforecast():
    from statsforecast.models import SeasonalWindowAverage

    table = make_series(DAYS, season=7)
    model = {"_target_": "statsforecast.models.SeasonalWindowAverage", "params": {"window_size": 3}}
    run = Backtest.of(table, 7, forecast={"origins": 1}, model=model)
    expected = SeasonalWindowAverage(7, 3).forecast(table.y[:113].to_numpy(), 7)["mean"]
    assert run.test(run.fit()[0].deployed).prediction == pytest.approx(expected)


def score(run, name, metric="mase"):
    return run.task.metrics[metric].value(run.fit(name)[0].first.payload)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("freq", "length", "season", "horizon"),
    [("YS", 25, 1, 4), ("QS", 32, 4, 8), ("MS", 60, 12, 12), ("B", 90, 5, 10), ("W", 40, 1, 8)],
)
def test_the_built_in_model_follows_growing_series_of_any_frequency(freq, length, season, horizon):
    table = make_series(pd.date_range("1990", periods=length, freq=freq), 34, season=season)
    table["y"] *= 1.01 ** table.groupby("shop").cumcount()
    run = Backtest.of(table, horizon)
    assert score(run, "model") < 0.85 * min(score(run, "naive"), score(run, "seasonal_naive"))


@pytest.mark.slow
def test_random_walks_get_the_naive_forecast_and_a_seasonal_series_among_them_does_not():
    table = make_series(range(48), 40)
    table["y"] = 100 + np.random.default_rng(0).normal(size=(40, 48)).cumsum(axis=1).ravel()
    table["y"] += (table.shop == "s0") * 30 * (table.ds % 12 < 3)
    run = Backtest.of(table, 12, forecast={"season": 12, "origins": 1})
    model, naive = (run.fit(name)[0].first.payload for name in ("model", "naive"))
    walks = model.series != "s0"
    assert np.abs(model.errors[walks]).mean() < 1.02 * np.abs(naive.errors[walks]).mean()
    assert np.abs(model.errors[~walks]).mean() < 0.6 * np.abs(naive.errors[~walks]).mean()


@pytest.mark.slow
def test_intermittent_counts_get_their_mean_and_no_negative_bound():
    rng = np.random.default_rng(0)
    table = make_series(DAYS, 34)
    table["y"] = rng.poisson(3, len(table)) * (rng.random(len(table)) < 0.2) * (table.shop != "s0")
    run = Backtest.of(table, 7)
    assert run.task.primary.name == "rmsse"
    forecasts = run.test(run.fit()[0].deployed)
    assert forecasts.prediction.mean() == pytest.approx(0.6, abs=0.12)
    assert forecasts.lower.min() == 0
    assert run.task.metrics["rmsse"].value(forecasts) < score(run, "naive", "rmsse")


def test_intervals_widen_with_the_step_and_hold_what_they_promise():
    errors = np.abs(np.random.default_rng(0).normal(size=(2, 3000, 6)).cumsum(axis=2))
    steps, windows = np.tile(np.arange(1, 7), 3000), np.arange(3000).repeat(6)
    radii = fit_radii(errors[0].ravel(), steps, windows, 6, 0.9)
    assert radii == pytest.approx(1.645 * np.sqrt(np.arange(1, 7)), rel=0.05)
    assert (errors[1] <= radii).mean(axis=0) == pytest.approx(0.9, abs=0.02)
    assert fit_radii(errors[0].ravel()[:8], steps[:8], windows[:8], 6, 0.9) is None


@pytest.mark.slow
def test_m4_gives_the_published_scores_and_the_built_in_model_does_better(shared_data):
    keys = {"season": 24, "origins": 1}
    run = Backtest.of(read_m4(shared_data / "m4_hourly"), 48, forecast=keys)
    assert (len(run.part(TEST)), len(run.part(TRAIN))) == (414 * 48, 353_500 - 414 * 48)
    found = {}
    for name in ("naive", "seasonal_naive", "model"):
        forecasts = run.test(run.fit(name)[0].deployed)
        found[name] = [run.task.metrics[metric].value(forecasts) for metric in ("smape", "mase")]
    assert found["naive"] == pytest.approx([0.43002987, 11.607687], rel=1e-6)
    assert found["seasonal_naive"] == pytest.approx([0.13912273, 1.193210], rel=1e-6)
    assert found["model"][1] < 1.193


def test_a_given_test_set_is_checked_for_its_time_even_if_none_is_to_be_drawn():
    table, undrawn = make_series(np.arange(60), count=3), {"split": {"test": 0}}
    assert Backtest.of(table, 5, **undrawn).check()["time_order"].status == "not_applicable"
    early = table.assign(part=np.where(table.ds.between(20, 24), "test", "train"))
    run = Backtest.of(early, 5, data={"partition": "part"}, **undrawn)
    assert run.check()["time_order"].status == "failed"
