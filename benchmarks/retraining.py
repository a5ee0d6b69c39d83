"""The served model's score month by month, beside never retraining and always retraining.

    python -m benchmarks.retraining [--table synthetic|bank] [--per-month ROWS] [key=value ...]

On the first of each month, `testonce retrain` sees the table so far, without the labels of the last
30 days. The champion then serves that month, whose rows it is scored on. `never` is a logistic
regression that is fitted once, when there is a first champion, and `always` one that is fitted
every month on all labelled rows. Further words go to `retrain`. It prints Markdown.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import testonce
from testonce.config.schema import TrackingSettings
from testonce.recording.persistence import load_deployed
from testonce.tracking import registry
from testonce.tracking.isolation import isolated
from testonce.tracking.store import Store
from tests.operations.retrain.drifting import drifting_orders, extract

SETTINGS = {
    "preset": "quick",
    "model": "linear",
    "validation": "holdout",
    "baselines.small_model": False,
    "metrics.resamples": 200,
    "data": {"target": "label", "id": "key", "time": "day", "drop": "day"},
    "split.label_delay": "30d",
    "registry.name": "served",
}
POLICIES = ("testonce", "never", "always")
MIN_ROWS_PER_CLASS = 10


def load_synthetic():
    return drifting_orders(per_month=600).rename(columns={"returned": "label", "order": "key"})


def load_bank():
    """The calls are in order and name their month. Each month's are spread evenly over its days."""
    path = Path(os.environ["TESTONCE_DATA"], "bank_marketing", "bank-additional-full.csv.gz")
    table = pd.read_csv(path, sep=";").drop(columns="duration").rename(columns={"y": "label"})
    month = pd.to_datetime(table["month"], format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    calls = table.groupby([year, month])
    day = 1 + 28 * calls.cumcount() // calls["age"].transform("size")
    days = pd.to_datetime({"year": year, "month": month, "day": day})
    return table.assign(day=days, key=[f"c{number:05d}" for number in table.index])


def fit_plain(known):
    labelled = known.dropna(subset="label")
    encode = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(encode, LogisticRegression(max_iter=1000))
    return model.fit(labelled.drop(columns=["label", "key", "day"]), labelled["label"])


def replay(table, words):
    """Yield each month's decision, and the scores if there is a champion and enough rows."""
    never = None
    for month, served in list(table.groupby(table["day"].dt.to_period("M")))[2:]:
        known = extract(table, month.start_time, "label")
        summary = testonce.retrain(SETTINGS, *words, {"data.path": known}).summary
        print(month, summary["decision"], summary["primary"], *summary["reasons"], file=sys.stderr)
        line = {"month": str(month), "rows": len(served), "decision": summary["decision"]}
        champion = registry.find_champion(Store.open(TrackingSettings()), "served")
        if champion is not None:
            always = fit_plain(known)
            never = never or always
            line["version"] = champion.version
            if np.min(served["label"].value_counts()) >= MIN_ROWS_PER_CLASS:
                output = load_deployed(champion.run, unpickle=False).predict(served)
                scores = [
                    output["score"],
                    *(m.predict_proba(served)[:, 1] for m in (never, always)),
                ]
                truth = served["label"] == "yes"
                line |= {p: roc_auc_score(truth, s) for p, s in zip(POLICIES, scores, strict=True)}
        yield line


def show(name, lines):
    found = pd.DataFrame(lines, columns=["month", "rows", "decision", "version", *POLICIES])
    print(f"\n## {name}: ROC-AUC\n\n| {' | '.join(found.columns)} |\n{'|---' * found.shape[1]}|")
    for row in found.round(3).astype(object).fillna("").itertuples(index=False):
        print(f"| {' | '.join(map(str, row))} |")
    means = " | ".join(f"{found[policy].mean():.3f}" for policy in POLICIES)
    counts = ", ".join(
        f"{n} {decision}" for decision, n in found["decision"].value_counts().items()
    )
    print(f"| mean of {found['testonce'].count()} | | {counts} | | {means} |", flush=True)


@isolated()
def main():
    tables = {"synthetic": load_synthetic, "bank": load_bank}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", choices=tables)
    parser.add_argument("--per-month", type=int, help="keep at most this many rows of each month")
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    for name in [options.table] if options.table else tables:
        table = tables[name]()
        if options.per_month:
            shuffled = table.sample(frac=1, random_state=0)
            months = shuffled.groupby(shuffled["day"].dt.to_period("M"))
            table = months.head(options.per_month).sort_index()
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            # Drawing takes most of the time, and decides nothing.
            mock.patch("testonce.recording.recorder.render_documents", return_value={}),
            mock.patch("testonce.recording.recorder.render_figures", return_value={}),
        ):
            show(name, list(replay(table, options.words)))


if __name__ == "__main__":
    main()
