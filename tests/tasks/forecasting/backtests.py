"""Synthetic series, and a backtest through the protocol's own stages that needs no store."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.compose import compose
from testonce.core.types import Progress
from testonce.data.rows import Rows
from testonce.leakage.base import CheckInput
from testonce.leakage.checks import run_checks
from testonce.recording.predictions import make_predictor, make_sample
from testonce.recording.values import RunRequest
from testonce.sealing.table import SealedTable
from testonce.splitting.base import TEST, TRAIN, VALIDATION, Split
from testonce.stages.read import read_data
from testonce.training.model_selection import FitPlan, fit_systems
from testonce.training.trainer import Trainer
from testonce.training.workers import Workers


def make_series(times, count=1, seed=0, season=1):
    """Positive series in long form, each with a drifting level, a season and noise."""
    rng, steps = np.random.default_rng(seed), np.arange(len(times))
    level = 100 + rng.normal(0, 0.7, (count, len(times))).cumsum(axis=1)
    pattern = rng.normal(0, 10, (count, season))[:, steps % season]
    values = (level + pattern + rng.normal(0, 2, level.shape)) * rng.lognormal(0, 1, (count, 1))
    table = pd.DataFrame({"ds": pd.Index(times)[np.tile(steps, count)], "y": values.ravel()})
    return table.assign(shop=np.repeat([f"s{number}" for number in range(count)], len(times)))


def read_m4(folder):
    """The hourly series of M4 in long form, the test horizon included, with steps from 1."""
    parts = [
        pd.read_csv(folder / name, index_col=0)
        for name in ("Hourly-train.csv.gz", "Hourly-test.csv")
    ]
    wide = pd.concat(parts, axis=1, ignore_index=True)
    table = wide.stack().dropna().rename("y").droplevel(1).rename_axis("shop").reset_index()
    return table.assign(ds=table.groupby("shop").cumcount() + 1)


def configure(horizon=None, data=None, forecast=None, **settings):
    columns = {"time": "ds", "target": "y", "series": "shop"} | (data or {})
    forecast = {"horizon": horizon} | (forecast or {})
    return compose([{"task": "forecasting", "data": columns, "forecast": forecast} | settings])


@dataclass
class Backtest:
    """A table after the read and split stages."""

    rows: Rows
    table: SealedTable
    split: Split
    task: Any
    notes: list[str]

    @classmethod
    def of(cls, frame, horizon, **settings):
        request = RunRequest("run", configure(horizon, **settings), frame)
        loaded, config = read_data(request), request.config
        rows, kind = loaded.dataset.rows, loaded.task_type
        split = kind.draw_split(rows, config)
        development = rows.take(np.flatnonzero(np.isin(split.partition, (TRAIN, VALIDATION))))
        problem = kind.problem_type.from_rows(development, config, None)
        task = kind(config, problem.model_copy(update=split.problem))
        table = SealedTable(loaded.dataset.table, rows.roles.target)
        return cls(rows, table, split, task, [*loaded.facts.notes, *split.notes])

    def part(self, *names):
        return self.rows.take(np.flatnonzero(np.isin(self.split.partition, names)))

    @property
    def development(self):
        return self.part(TRAIN, VALIDATION)

    def check(self):
        subject, traits = (
            CheckInput.from_split(self.rows, self.split, has_classes=False),
            self.task.traits,
        )
        return run_checks(subject, self.task.config.leakage, traits.skipped_checks, traits.checks)

    def fit(self, name="model", model=None):
        """Backtest one system. Return what was fitted, and the sample of the held-out rows."""
        rows, config = self.development, self.task.config
        learner = self.task.learner(self.table.with_labels_of(rows))
        workers = Workers(1, Progress(), threaded=False)
        trainer = Trainer(rows, np.arange(len(rows)), "time", config.split, learner, workers)
        scheme = self.task.plan_backtest(rows)
        plan = FitPlan(learner.model_specs(rows, model)[name], config.seeds, config.tune)
        held = rows.take(np.concatenate([fold.held for fold in scheme.folds]))
        return fit_systems(trainer, plan, scheme), make_sample(self.task, held)

    def test(self, system):
        """Forecast the test rows with a frozen system."""
        rows = self.part(TEST)
        learner = self.task.learner(self.table.with_labels_of(self.development, rows))
        return make_predictor(learner, system.model, system.head)(rows.frame)
