"""Frequencies, seasons, gaps and repeated times, as people write them."""

import numpy as np
import pandas as pd
import pytest

from testonce.core.errors import InputError
from testonce.splitting.base import TEST, TRAIN, VALIDATION
from tests.tasks.forecasting.backtests import Backtest, make_series


def dates(freq, periods=60, start="2021-01-01", **options):
    return pd.date_range(start, periods=periods, freq=freq, **options)


@pytest.mark.parametrize(
    ("freq", "words", "season"),
    [
        ("YS", "yearly", 1),
        ("YE", "yearly", 1),
        ("QE", "quarterly", 4),
        ("MS", "monthly", 12),
        ("ME", "monthly", 12),
        ("BME", "monthly", 12),
        ("BMS", "monthly", 12),
        ("BQE", "quarterly", 4),
        ("SMS", "twice a month", 24),
        ("SMS-16", "twice a month", 24),
        ("SME", "twice a month", 24),
        ("2W", "every 14 days", 26),
        ("W", "weekly", 52),
        ("4W", "every 28 days", 13),
        ("D", "daily", 7),
        ("B", "business days", 5),
        ("h", "hourly", 24),
        ("15min", "every 15 minutes", 96),
    ],
)
def test_the_frequency_gives_the_season_and_the_next_times(freq, words, season):
    times = dates(freq, 66)
    table = make_series(times[:60], count=2)
    run = Backtest.of(table, 6, forecast={"origins": 1})
    assert run.task.context["Series"].startswith(f"2, {words}, with a season of {season} step")
    assert len(run.notes) == (season == 52)  # 54 weeks give only two changes over a season
    assert set(run.part(TEST).frame.ds) == set(times[54:60])
    served = run.fit("naive")[0].deployed.predict(table)
    assert served.ds.tolist() == 2 * times[60:].tolist()
    assert served.prediction.tolist() == table.groupby("shop").y.last().repeat(6).tolist()


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (pd.period_range("2010", periods=30, freq="Q").astype(str), "quarterly"),
        (pd.period_range("2010", periods=30, freq="Q"), "quarterly"),
        (pd.period_range("2010", periods=30, freq="M"), "monthly"),
        (dates("MS", 30).strftime("%Y%m").astype(int), "monthly"),
        (dates("D", 40).strftime("%Y%m%d").astype(int), "daily"),
        (dates("W", 60).strftime("%G-W%V"), "weekly"),
        (dates("BME", 30), "monthly"),
        (range(1990, 2020), "whole-number steps"),
    ],
)
def test_periods_are_read_without_gaps(written, words):
    run = Backtest.of(make_series(written), 3)
    assert run.task.context["Series"].startswith(f"1, {words}")
    assert not [note for note in run.notes if "Gaps" in note]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("start", ["2024-03-28", "2024-10-24"])
@pytest.mark.parametrize(("freq", "season"), [("h", 24), ("D", 7)])
def test_a_change_of_the_clocks_is_no_gap(freq, season, start, as_text):
    times = dates(freq, 5 * season, start, tz="Europe/Berlin")
    table = make_series(times.astype(str) if as_text else times)
    run = Backtest.of(table, season, forecast={"origins": 1})
    assert not [note for note in run.notes if "Gaps" in note or "twice" in note]
    system = run.fit("seasonal_naive")[0].deployed
    assert run.test(system).prediction.tolist() == table.y[-2 * season : -season].tolist()
    if not as_text:
        assert system.predict(table[:-season]).ds.tolist() == times[-season:].tolist()


def test_the_repeated_hour_of_a_local_clock_is_named_and_averaged():
    times = dates("h", 97, "2024-10-25", tz="Europe/Berlin").tz_localize(None)
    table = make_series(times)
    run = Backtest.of(table, 24, forecast={"origins": 1})
    assert "2024-10-27 02:00:00 of 's0' comes twice" in run.notes[0]
    forecasts = run.test(run.fit("seasonal_naive")[0].deployed)
    assert forecasts.prediction[2] == pytest.approx(table.y[table.ds.duplicated(False)].mean())


def test_other_repeated_times_are_refused_with_the_way_out():
    table = make_series(dates("D"), count=2)
    with pytest.raises(InputError, match=r"row 61: the time 2021-01-01 is rep.*data\.series=shop"):
        Backtest.of(table, 7, data={"series": None})
    with pytest.raises(InputError, match=r"2021-01-04 of 's0' is repeated.*Keep one row"):
        Backtest.of(pd.concat([table, table[3:4]]), 7)


def test_a_gap_is_named_and_keeps_the_season_in_place():
    table = make_series(dates("D", 42), season=7)
    run = Backtest.of(table.drop(index=[30, 31]), 7)
    assert "no value for 2 steps, the first at 2021-01-31 of 's0'" in run.notes[0]
    forecasts = run.test(run.fit("seasonal_naive")[0].deployed)
    assert forecasts.prediction.tolist() == table.y[[28, 29, 23, 24, 32, 33, 34]].tolist()


def test_uneven_times_are_refused():
    times = dates("h").insert(10, pd.Timestamp("2021-01-01 09:30"))
    with pytest.raises(InputError, match="1 hour apart, but not at 2021-01-01 09:30"):
        Backtest.of(make_series(times), 6)
    with pytest.raises(InputError, match="whole-number steps"):
        Backtest.of(make_series(np.arange(40) / 4), 6)


@pytest.mark.slow
def test_a_date_and_an_hour_make_one_time(shared_data):
    table = pd.read_csv(shared_data / "seoul_bike" / "SeoulBikeData.csv")
    columns = {"series": None, "time": "Date", "target": "Rented Bike Count"}
    run = Backtest.of(table, 24, data=columns, forecast={"origins": 2})
    assert run.task.context["Series"] == "1, hourly, with a season of 24 steps"
    assert run.check()["look_ahead"].status == "passed"
    served = run.fit("seasonal_naive")[0].deployed.predict(table)
    assert served.Date.tolist() == dates("h", 24, "2018-12-01").tolist()
    assert served.prediction.tolist() == table["Rented Bike Count"][-24:].tolist()


def test_rows_without_a_series_are_not_taken_for_repeated_times():
    with pytest.raises(InputError, match="'shop' is empty"):
        Backtest.of(make_series(range(20), 2).assign(shop=None), 3)


@pytest.mark.parametrize("forecast", [{}, {"origins": 3, "stride": 20}])
def test_rows_that_no_origin_forecasts_are_no_leak(forecast):
    """They are the first rows of a series that starts late, or lie between two horizons."""
    table = make_series(dates("D", 120), count=12)
    table = table[(table.shop != "s7") | (table.ds >= table.ds.max() - pd.Timedelta(days=17))]
    run = Backtest.of(table, 7, forecast=forecast)
    assert run.part(TRAIN).times.max() > run.part(VALIDATION).times.min()
    assert run.check()["time_order"].status == "passed"
    run.split.partition[0] = TEST
    assert run.check()["time_order"].status == "failed"


@pytest.mark.parametrize(("freq", "finer"), [("MS", "D"), ("h", "15min")])
def test_a_served_model_refuses_a_history_of_a_finer_frequency(freq, finer):
    run = Backtest.of(make_series(dates(freq)), 3, forecast={"origins": 1})
    system = run.fit("naive")[0].deployed
    with pytest.raises(ValueError, match="Row 2 is a second value for one step"):
        system.predict(make_series(dates(finer)))
    repeated = make_series(dates(freq).insert(9, dates(freq)[9]))
    if freq == "h":  # as when the clocks go back
        assert len(system.predict(repeated)) == 3
    else:
        with pytest.raises(ValueError, match="Row 11 is a second value"):
            system.predict(repeated)


@pytest.mark.parametrize(("months", "noted"), [(16, False), (19, True), (30, False)])
def test_a_scale_from_very_few_seasonal_changes_is_named(months, noted):
    notes = Backtest.of(make_series(dates("MS", months), count=3), 6).notes
    assert any("scaled by very few" in note for note in notes) == noted
