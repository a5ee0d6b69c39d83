"""Selecting features before the split against selecting them inside nested cross-validation.

Each synthetic dataset has 100 rows and 5,000 normal features. Without signal, the truth is 0.5.

    .venv/bin/python benchmarks/nested_cv.py [DATASETS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import testonce

KEPT = 20
SETTINGS = {
    "preset": "quick",
    "model": "linear",
    "model.search.C": [0.01, 1.0],
    "tune.trials": 2,
    "preprocess.select": KEPT,
    "split.test": 0,
    "baselines.small_model": False,
    "analyses.errors": False,
}


def dataset(seed, planted):
    """`planted` features are 1.5 standard deviations higher in the positive class."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(100, 5000)), np.arange(100) % 2
    X[:, :planted] += 1.5 * y[:, None]
    return X, y


def selected_first(X, y):
    selected = SelectKBest(k=KEPT).fit_transform(X, y)
    return cross_val_score(LogisticRegression(), selected, y, scoring="roc_auc").mean()


def nested(X, y, folder):
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    places = {"tracking.uri": str(folder / "mlflow.db"), "out": folder / "run"}
    result = testonce.run(SETTINGS, places, data={"path": table, "target": "y"})
    return result.summary["metrics"]["nested"]["roc_auc"]["value"]


def main(count):
    print("| Features | Datasets | Selected before the split | Nested |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, planted, seeds in (("noise", 0, range(count)), ("5 with signal", 5, [count])):
            scores = np.array(
                [
                    (selected_first(*data), nested(*data, Path(folder)))
                    for data in (dataset(seed, planted) for seed in seeds)
                ]
            )
            cells = [f"{s.mean():.2f} ({s.min():.2f} to {s.max():.2f})" for s in scores.T]
            print(f"| {name} | {len(scores)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
