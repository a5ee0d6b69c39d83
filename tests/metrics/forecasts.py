"""Random forecasts of uneven series, and their metrics by utilsforecast and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn import metrics as sk

from testonce.metrics.forecasting import Forecasts

SEASON = 4


def draw_tables(rng):
    """A history and its forecasts. The series differ in size, and in their number of forecasts."""
    parts = []
    for number in range(20):
        count, size = 30 + rng.integers(3, 10), rng.lognormal()
        values = size * rng.gamma(9, size=(2, count))
        part = pd.DataFrame({"ds": np.arange(count), "y": values[0], "model": values[1]})
        parts.append(
            part.assign(unique_id=f"s{number}", lo=values[1] - size, hi=values[1] + 4 * size)
        )
    table = pd.concat(parts, ignore_index=True)
    return table[table.ds < 30], table[table.ds >= 30]


def random_forecasts(rng):
    history, rows = draw_tables(rng)
    changes = history.groupby("unique_id").y.diff(SEASON).groupby(history.unique_id)
    scales = [changes.agg(lambda c: c.abs().mean()), changes.agg(lambda c: (c**2).mean() ** 0.5)]
    steps = rows.ds.to_numpy()
    payload = Forecasts.build(
        rows.y.to_numpy(),
        rows.model.to_numpy(),
        (rows.unique_id.to_numpy(object), steps, np.full(len(rows), 29), steps - 29),
        pd.factorize(rows.unique_id)[0],
        np.column_stack([scale[rows.unique_id] for scale in scales]),
    )
    return replace(payload, lower=rows.lo.to_numpy(), upper=rows.hi.to_numpy())


def forecast_reference(name):
    """The metric of the forecasts that seed 0 gives."""
    from utilsforecast import losses

    history, rows = draw_tables(np.random.default_rng(0))

    def by_series(loss, table=rows, **options):
        return loss(table, models=["model"], **options)["model"].mean()

    scaled = {"seasonality": SEASON, "train_df": history}
    misses = (rows.lo - rows.y).clip(lower=0) + (rows.y - rows.hi).clip(lower=0)
    scores = rows.assign(y=0.0, model=rows.hi - rows.lo + 2 / 0.1 * misses)  # as M4 defines them
    quantiles = {0.05: rows.lo, 0.5: rows.model, 0.95: rows.hi}
    return {
        "mase": lambda: by_series(losses.mase, **scaled),
        "rmsse": lambda: by_series(losses.rmsse, **scaled),
        "smape": lambda: 2 * by_series(losses.smape),
        "mape": lambda: by_series(losses.mape),
        "wape": lambda: sk.mean_absolute_error(rows.y, rows.model) / rows.y.mean(),
        "mae": lambda: sk.mean_absolute_error(rows.y, rows.model),
        "rmse": lambda: sk.root_mean_squared_error(rows.y, rows.model),
        "mean_error": lambda: rows.model.mean() - rows.y.mean(),
        "quantile_loss": lambda: np.mean(
            [sk.mean_pinball_loss(rows.y, values, alpha=q) for q, values in quantiles.items()]
        ),
        "msis": lambda: by_series(losses.mase, scores, **scaled),
        "interval_coverage": lambda: rows.y.between(rows.lo, rows.hi).mean(),
        "interval_width": lambda: (rows.hi - rows.lo).mean(),
    }[name]()
