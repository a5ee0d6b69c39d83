"""Synthetic tables, and a scratch project in which to run testonce as a user would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import testonce

QUICK = {"preset": "quick", "validation": "holdout", "metrics.resamples": 100}


def churn(rows=600, seed=0):
    """Mixed columns with gaps, and a label that follows a noisy rule."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "tenure": rng.integers(1, 72, rows),
            "spend": rng.gamma(4, 20, rows).round(2),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "autopay": rng.random(rows) < 0.4,
            "region": rng.choice(["north", "south"], rows),
        }
    )
    risk = 0.3 - table.tenure / 30 + table.spend / 90 - table.autopay + (table.plan == "basic")
    table["churned"] = np.where(rng.random(rows) < 1 / (1 + np.exp(1 - risk)), "yes", "no")
    table.loc[rng.random(rows) < 0.05, "spend"] = np.nan
    return table


def contents(folder):
    """Every file's bytes by its path, but for testonce's list of the files that it wrote."""
    files = (
        path for path in folder.rglob("*") if path.is_file() and path.parent.name != ".testonce"
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@dataclass
class Project:
    """A working directory with an MLflow store of its own."""

    folder: Path

    def save(self, table, name="data.csv"):
        table.to_csv(self.folder / name, index=False)
        return name

    def run(self, table=None, *sources, **settings):
        """A quick run in this process; `table` is a DataFrame or a path."""
        data = {"data.path": churn() if table is None else table, "data.target": "churned"}
        return testonce.run(QUICK, data, *sources, **settings)

    def start(self, *words):
        """The command, in a process of its own."""
        return subprocess.Popen(
            [sys.executable, "-m", "testonce", *words],
            cwd=self.folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def summary(self, out):
        return json.loads((self.folder / out / "summary.json").read_text(encoding="utf-8"))

    def record(self, out):
        return json.loads((self.folder / out / "record.json").read_text(encoding="utf-8"))

    @property
    def client(self):
        from mlflow import MlflowClient

        uri = f"sqlite:///{(self.folder / 'outputs' / 'mlflow.db').as_posix()}"
        return MlflowClient(uri, registry_uri=uri)


def skip_drawing(patch):
    """Leave the charts blank, since drawing is half of a small run's time."""
    patch.setattr("testonce.report.html.to_svg", lambda chart: '<svg width="1pt"/>')
    patch.setattr("testonce.report.files.to_png", lambda chart: b"")
