"""Rejecting out-of-scope messages on Banking77, with every seventh intent held out.

The 11 held-out intents become the label `other`. They are in the published test set, in no
training row, and in one of the two runs also in the validation rows.

    TESTONCE_DATA=FOLDER .venv/bin/python benchmarks/out_of_scope.py
"""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import testonce

SETTINGS = {
    "preset": "quick",
    "data": {"target": "category", "text": "text", "partition": "part"},
    "decision.reject_label": "other",
    "metrics.resamples": 100,
    "stop_after": "test",
}


def hold_out(folder, *, in_validation):
    train, test = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "test"))
    train["part"] = np.where(np.arange(len(train)) % 5 == 0, "validation", "train")
    table = pd.concat([train, test.assign(part="test")], ignore_index=True)
    is_other = table["category"].isin(sorted(set(table["category"]))[::7])
    table.loc[is_other, "category"] = "other"
    return table[~is_other | table["part"].isin(["test", *["validation"] * in_validation])]


def main():
    folder = Path(os.environ["TESTONCE_DATA"]).resolve() / "banking77"
    for in_validation in (False, True):
        with tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
            table = hold_out(folder, in_validation=in_validation)
            result = testonce.run(SETTINGS, {"data.path": table})
            stored = pd.read_parquet(result.folder / "predictions.parquet")
        own = stored.query("partition == 'test' and system == 'model' and target != 'other'")
        likeliest = own.filter(like="score_").idxmax(axis=1).str.removeprefix("score_")
        print(f"Out-of-scope rows in validation: {in_validation}")
        print(f"  cut-off {result.summary['system']['reject_below']:.3f}")
        print(f"  in-scope accuracy with no rejection {(likeliest == own['target']).mean():.3f}")
        for name in ("in_scope_accuracy", "out_of_scope_recall"):
            found = result.summary["metrics"]["test"][name]
            print(f"  {name} {found['value']:.3f} ({found['ci'][0]:.3f} to {found['ci'][1]:.3f})")


if __name__ == "__main__":
    main()
