"""The neural classifiers beside the default SVM, on a sample of Banking77, with three seeds.

    TESTONCE_DATA=... python benchmarks/neural_classifiers.py [INTENTS [ROWS_EACH [MODEL ...]]]

Each model is frozen and tested, and its logged model is then loaded to decide the test rows
again. It exits 1 if one of those decisions differs.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import mlflow
import pandas as pd

import testonce

MODELS = ("svm", "embedding", "transformer")
SETTINGS = {
    "preset": "quick",
    "seeds": 3,
    "compute.jobs": 1,
    "validation": "holdout",
    "split": {"validation": 0.1, "test": 0.3},
    # Among a few intents, one word can name a class.
    "leakage.allow": "text",
}


def sample(intents, rows_each):
    table = pd.read_csv(Path(os.environ["TESTONCE_DATA"], "banking77", "train.csv"))
    chosen = table.category.drop_duplicates().sort_values().sample(intents, random_state=0)
    by_intent = table[table.category.isin(chosen)].groupby("category")
    return by_intent.sample(rows_each, random_state=0).reset_index(drop=True)


def measure(table, model, folder):
    data = {"path": table, "target": "category", "text": "text"}
    store, start = f"sqlite:///{folder}/mlflow.db", time.process_time()
    result = testonce.run(
        SETTINGS, data=data, model=model, tracking={"uri": store}, out=f"{folder}/run"
    )
    result, seconds = result.open_test(), time.process_time() - start
    tested = pd.read_parquet(result.folder / "predictions.parquet").query(
        "partition == 'test' and system == 'model' and seed == 0"
    )
    mlflow.set_tracking_uri(store)
    served = mlflow.pyfunc.load_model(result.summary["system"]["model_uri"])
    again = served.predict(table.iloc[tested.row][["text"]]).prediction
    same = int((again.to_numpy() == tested.prediction.to_numpy()).sum())
    accuracy = result.summary["metrics"]["test"]["accuracy"]
    (low, high), sd = accuracy["ci"], accuracy["sd"] or 0
    print(
        f"| `{model}` | {accuracy['value']:.3f} ({low:.3f} to {high:.3f}) | {sd:.3f} "
        f"| {same} of {len(tested)} | {seconds:.0f} s |",
        flush=True,
    )
    return same == len(tested)


def main(intents=4, rows_each=25, *models):
    table = sample(int(intents), int(rows_each))
    print(f"{len(table)} rows of {intents} intents\n")
    print("| Model | Test accuracy | sd over seeds | Decisions repeated | CPU time |")
    print("|---|---|---|---|---|")
    repeated = True
    for model in models or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            repeated &= measure(table, model, folder)
    return 0 if repeated else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
