"""For speed_of_runs.py: a synthetic table of subscribers, and what people run on one every day.

`bare` fits one model and logs one number to MLflow. `skore` writes skore's HTML report.
"""

import sys
from pathlib import Path

ROWS = 7043


def subscribers(rng):
    """Return three numbers, sixteen categories and a target that about a quarter of rows have."""
    import numpy as np
    import pandas as pd

    table = pd.DataFrame({"months": rng.integers(0, 73, ROWS)})
    table["monthly_fee"] = rng.uniform(18, 119, ROWS).round(2)
    table["total_paid"] = (table.months * table.monthly_fee * rng.normal(1, 0.03, ROWS)).round(2)
    odds = -0.6 - 0.035 * table.months + 0.008 * table.monthly_fee
    for number in range(16):
        levels = 2 + number % 3
        codes = rng.integers(levels, size=ROWS)
        table[f"option_{number}"] = np.array(["basic", "plus", "family", "none"])[codes]
        odds += np.linspace(-0.8, 0.8, levels)[codes] / (1 + number)
    table["churn"] = np.where(rng.logistic(size=ROWS) < odds, "yes", "no")
    return table


def read(path):
    import pandas as pd

    table = pd.read_csv(path)
    target = (table.pop("churn") == "yes").astype(int)
    return table.astype(dict.fromkeys(table.select_dtypes("str"), "category")), target


def bare(path):
    import mlflow
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import train_test_split

    train, test, known, unknown = train_test_split(*read(path), random_state=0)
    model = HistGradientBoostingClassifier().fit(train, known)
    mlflow.set_tracking_uri("sqlite:///bare.db")
    with mlflow.start_run():
        mlflow.log_metric("roc_auc", roc_auc_score(unknown, model.predict_proba(test)[:, 1]))


def skore(path):
    import skore
    from sklearn.ensemble import HistGradientBoostingClassifier

    report = skore.evaluate(HistGradientBoostingClassifier(), *read(path))
    Path("skore.html").write_text(report._repr_html_(), encoding="utf-8")


if __name__ == "__main__":
    {"bare": bare, "skore": skore}[sys.argv[1]](sys.argv[2])
