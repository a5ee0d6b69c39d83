"""How often the monitor of a forecaster alerts on unchanged series, and on twice the error.

    python benchmarks/forecast_alerts.py [shops] [walks] [m4] [--champions N]

`shops` and `walks` are synthetic. `m4` is read from the folder that TESTONCE_DATA names. It prints
a Markdown table.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from false_alerts import Champion
from scipy.signal import lfilter

from testonce.config.schema import TrackingSettings
from testonce.tracking.isolation import isolated
from testonce.tracking.store import Store

SETTINGS = {"task": "forecasting", "data.series": "series", "data.time": "time", "data.target": "y"}
DAYS = pd.date_range("2022-01-01", "2023-12-31")
IS_NEW = DAYS.year == 2023


def to_long(values, times):
    """`values` has the shape (series, times)."""
    wide = pd.DataFrame(values.T, pd.Index(times, name="time")).add_prefix("s")
    return wide.melt(var_name="series", value_name="y", ignore_index=False).reset_index()


def shops(rng, count, horizon):
    """Weekly patterns of unlike size, with heavy-tailed noise that lingers and is partly shared."""
    shocks = 0.8 * rng.standard_t(5, (count, len(DAYS))) + 0.6 * rng.standard_t(5, len(DAYS))
    noise = np.array([lfilter([1], [1, -rng.uniform(0, 0.8)], each) for each in shocks])
    sizes, week = rng.lognormal(4, 1, (count, 1)), np.sin(2 * np.pi * DAYS.day_of_week.values / 7)
    tables = [to_long(sizes * (20 + 4 * week + noise * (1 + k * IS_NEW)), DAYS) for k in (0, 1)]
    return tables, DAYS[IS_NEW][0], {"forecast.horizon": horizon}, None


def walks(rng, count, horizon):
    """Random walks, whose error grows with each step ahead."""
    changes = rng.normal(size=(count, len(DAYS)))
    tables = [to_long(500 + np.cumsum(changes * (1 + k * IS_NEW), 1), DAYS) for k in (0, 1)]
    return tables, DAYS[IS_NEW][0], {"forecast.horizon": horizon, "model": "naive"}, None


def m4(rng, count, horizon):
    """Real hourly series. After 22 days, each gets twice its distance from the day before."""
    file = Path(os.environ["TESTONCE_DATA"], "m4_hourly", "Hourly-train.csv.gz")
    values = rng.choice(pd.read_csv(file, index_col=0).dropna().to_numpy(), count, replace=False)
    worse, start = values.copy(), 22 * 24
    for hour in range(start, values.shape[1]):
        worse[:, hour] = worse[:, hour - 24] + 2 * (values[:, hour] - values[:, hour - 24])
    tables = [to_long(each, np.arange(values.shape[1])) for each in (values, worse)]
    settings = {"forecast.horizon": horizon, "forecast.season": 24, "model": "seasonal_naive"}
    return tables, start, settings, 6 * 24 * count


CASES = {
    "shops": [(shops, 1, 1), *((shops, count, 7) for count in (1, 2, 4, 12, 60))],
    "walks": [(walks, 100, 28), (walks, 100, 90)],
    "m4": [(m4, count, 24) for count in (1, 4, 40)],
}


@isolated()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["shops", "walks"])
    parser.add_argument("--champions", type=int, default=20)
    arguments = parser.parse_args()
    print("| Data | Series | Horizon | Unchanged periods that alert | With twice the error |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "mlflow.db")
        Store.open(TrackingSettings(uri=str(store)))
        for make, *size in (case for name in arguments.sources for case in CASES[name]):
            found = [], []
            for seed in range(arguments.champions):
                tables, start, settings, period = make(np.random.default_rng([seed, *size]), *size)
                champion = Champion(store, tables[0][tables[0].time < start], settings, SETTINGS)
                for alerts, table in zip(found, tables, strict=True):
                    alerts += map(bool, champion.alerts(table, period))
            cells = " | ".join(f"{sum(alerts)} of {len(alerts)}" for alerts in found)
            print(f"| {make.__name__} | {size[0]} | {size[1]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
