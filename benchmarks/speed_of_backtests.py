"""A backtest of both baselines against statsforecast's with utilsforecast's metrics, in CPU time.

TESTONCE_DATA=FOLDER python -m benchmarks.speed_of_backtests

Both sides start from the same table in memory, and end with MASE, sMAPE, MAE and RMSE of naive and
seasonal naive forecasts from each origin.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import Naive, SeasonalNaive
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

from testonce.core.types import Progress
from testonce.training.trainer import FoldJob, Trainer
from testonce.training.workers import Workers
from tests.tasks.forecasting.backtests import Backtest, read_m4

ROUNDS, HORIZON, SEASON = 2, 48, 24
METRICS = ("mase", "smape", "mae", "rmse")


def ours(run, rows):
    learner = run.task.learner(run.table.with_labels_of(rows))
    workers = Workers(1, Progress(), threaded=False)
    trainer = Trainer(rows, np.arange(len(rows)), "time", run.task.config.split, learner, workers)
    folds, specs = run.task.plan_backtest(rows).folds, learner.model_specs(rows, None)
    scores = []
    for name in ("naive", "seasonal_naive"):
        fits = trainer.fit(specs[name], [FoldJob(fold, {}, 0) for fold in folds])
        payload = learner.quick_payload(fits[0].model, trainer.held(folds, fits))
        scores.append([run.task.metrics[metric].value(payload) for metric in METRICS])
    return [each[0] for each in scores]


def theirs(table, origins):
    forecaster = StatsForecast([Naive(), SeasonalNaive(SEASON)], freq=1, n_jobs=1)
    backtest = forecaster.cross_validation(HORIZON, table, n_windows=origins, step_size=HORIZON)
    metrics = [partial(losses.mase, seasonality=SEASON), losses.smape, losses.mae, losses.rmse]
    scores = evaluate(backtest, metrics, train_df=table)
    return scores[scores.metric == "mase"][["Naive", "SeasonalNaive"]].mean().tolist()


def race(m4, origins):
    run = Backtest.of(m4, HORIZON, forecast={"season": SEASON, "origins": origins})
    rows = run.development
    table = m4.loc[np.sort(rows.positions)].rename(columns={"shop": "unique_id"})
    contenders = {
        "testonce": partial(ours, run, rows),
        "statsforecast": partial(theirs, table, origins),
    }
    best, values = dict.fromkeys(contenders, float("inf")), {}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            start = time.process_time()
            values[name] = contender()
            best[name] = min(best[name], time.process_time() - start)
    print(f"\nM4 hourly, {origins} origins\n{'':14}{'CPU ms':>8}{'ratio':>7}  MASE of both")
    for name, seconds in best.items():
        found = pd.Series(values[name]).round(6).tolist()
        print(f"{name:14}{seconds * 1000:8.0f}{seconds / best['testonce']:7.2f}  {found}")
    return best["testonce"] <= best["statsforecast"]


if __name__ == "__main__":
    series = read_m4(Path(os.environ["TESTONCE_DATA"]) / "m4_hourly")
    results = [race(series, origins) for origins in (3, 8)]
    sys.exit(not all(results))
