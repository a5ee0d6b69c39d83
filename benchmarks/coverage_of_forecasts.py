"""How often the metrics' intervals hold the truth, and prediction intervals the values.

    python -m benchmarks.coverage_of_forecasts [--trials N]

All data is synthetic, and the forecasts are seasonal naive. The true value of a metric is its mean
over the trials. It prints a Markdown table, and exits 1 if a goal is missed.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from testonce.config.evaluation import MetricSettings
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.forecasting.history import SeriesHistory
from testonce.runtime.forecasting.system import Response, surround
from testonce.stats.estimates import estimate
from testonce.tasks.forecasting.conformal import fit_radii, number_windows
from tests.tasks.forecasting.backtests import Backtest

METRICS = ("mase", "smape", "mae", "rmse", "wape")
SETTINGS = MetricSettings(resamples=500)


def wander(rng, shape):
    return 100 + lfilter([1], [1, -0.95], rng.normal(size=(shape[0], shape[1] + 60)))[:, 60:]


def seasonal(rng, shape):
    pattern = rng.normal(0, 5, (shape[0], 7))[:, np.arange(shape[1]) % 7]
    return (50 + pattern + rng.standard_t(5, shape)) * rng.lognormal(0, 0.5, (shape[0], 1))


def counts(rng, shape):
    return rng.poisson(rng.gamma(4, 1.5, (shape[0], 1)), shape).astype(float)


CASES = {
    "50 seasonal series": (seasonal, (50, 70), 7, {}),
    "30 series of counts": (counts, (30, 70), 7, {}),
    "30 short series, overlapping origins": (wander, (30, 22), 6, {"season": 1}),
    "1 series, 20 origins": (wander, (1, 300), 6, {"season": 1}),
    "1 series, 20 overlapping origins": (wander, (1, 300), 6, {"season": 1, "stride": 3}),
}


class Design:
    """The origins and the units of one case. They follow from the times, so trials share them."""

    def __init__(self, shape, horizon, keys):
        days = pd.date_range("2024", periods=shape[1])
        table = pd.MultiIndex.from_product([range(shape[0]), days], names=["shop", "ds"])
        run = Backtest.of(table.to_frame(index=False).assign(y=1.0), horizon, forecast=keys)
        fitted, self.sample = run.fit("seasonal_naive")
        self.blank, self.model = fitted.first.payload, fitted.deployed.model
        self.metrics = {name: run.task.metrics[name] for name in METRICS}
        rows, layout = run.development, self.model.layout
        parts = [(rows.take(f.fit), rows.take(f.held)) for f in run.task.plan_backtest(rows).folds]
        self.origins = [
            (
                SeriesHistory.of(layout, known.frame, known.target).request(later.frame),
                known.positions,
                later.positions,
            )
            for known, later in [*parts, (rows, run.part("test"))]
        ]
        codes, steps = pd.factorize(self.blank.series)[0], layout.grid.locate(self.blank.time)
        self.by_origin = pd.factorize((steps - self.blank.step) * shape[0] + codes)[0]
        self.by_time = number_windows(steps.max() - steps, codes, horizon)

    def try_once(self, values):
        """Return the backtest's estimates, and the share of test values within their intervals."""
        responses, targets = [], []
        for request, known, later in self.origins:
            history = replace(request.history, target=values[known])
            responses.append(self.model.respond_to_encoded(replace(request, history=history)))
            targets.append(values[later])
        response, blank = np.concatenate(responses[:-1]), self.blank
        payload = Forecasts.build(
            np.concatenate(targets[:-1]),
            response[:, Response.PREDICTION],
            (blank.series, blank.time, blank.cutoff, blank.step),
            self.by_origin,
            response[:, [Response.SCALE, Response.SQUARED_SCALE]],
        )
        errors = np.abs(payload.errors) / response[:, Response.RECENT_SCALE]
        radii = fit_radii(errors, blank.step, self.by_time, self.model.layout.horizon, 0.9)
        lower, upper = surround(responses[-1], radii[self.origins[-1][0].ahead - 1])
        held = np.mean((lower <= targets[-1]) & (targets[-1] <= upper))
        return estimate(self.metrics, [payload], self.sample, SETTINGS), held


def simulate(generate, shape, horizon, keys, trials):
    rng, design = np.random.default_rng(0), Design(shape, horizon, keys)
    results = [design.try_once(generate(rng, shape).ravel()) for _ in range(trials)]
    found, held = zip(*results, strict=True)
    truths = {name: np.mean([each[name].value for each in found]) for name in METRICS}
    covered = [
        np.mean([each[name].ci[0] <= truth <= each[name].ci[1] for each in found])
        for name, truth in truths.items()
    ]
    return covered, np.mean(held), np.std(held) / trials**0.5


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=1000)
    options, missed = parser.parse_args(), False
    print(f"| Case | {' | '.join(METRICS)} | 90% intervals hold |\n|{'---|' * (len(METRICS) + 2)}")
    for name, case in CASES.items():
        covered, held, error = simulate(*case, options.trials)
        shares = " | ".join(f"{share:.1%}" for share in (*covered, held))
        print(f"| {name} | {shares} ± {error:.1%} |", flush=True)
        missed |= min(covered) < 0.93
        missed |= abs(held - 0.9) > 0.03
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
