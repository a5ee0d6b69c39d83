"""Compare rules for multilabel thresholds on GoEmotions' stored scores.

Each rule is fitted on a random third of the rows, and measured on the others. The folder that
TESTONCE_DATA names must hold `goemotions`.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from testonce.config.schema import Config
from testonce.data.rows import Roles, Rows
from testonce.metrics.multilabel import from_mask
from testonce.tasks.multilabel.postprocessing import LabelHeadFitter, choose_common_threshold
from testonce.training.learner import HeldOutScores

DRAWS = 6


def main() -> None:
    """Print each rule's mean F1 on the rows that it did not see, and what validation claimed."""
    folder = Path(os.environ["TESTONCE_DATA"], "goemotions")
    rows = pd.read_csv(folder / "test.tsv", sep="\t", names=["text", "y", "id"], quoting=3)
    table = pd.read_csv(folder / "test_scores.csv.gz", index_col="id").loc[rows["id"]]
    labels, scores = tuple(table.columns), table.to_numpy()
    truth = np.array([np.isin(range(len(labels)), [*map(int, y.split(","))]) for y in rows["y"]])
    results = []
    for seed in range(DRAWS):
        fit = np.random.default_rng(seed).random(len(truth)) < 1 / 3
        count, frame = int(fit.sum()), pd.DataFrame({"y": from_mask(truth[fit], labels)})
        fitted_rows = Rows(frame, Roles("y", ()), np.arange(count, dtype=np.uint64))
        held = HeldOutScores(fitted_rows, np.arange(count), scores[fit])
        common = choose_common_threshold(scores[fit], truth[fit], np.ones(count))[0]
        decisions = {"0.5": scores[~fit] >= 0.5, "one threshold": scores[~fit] >= common}
        claims = {}
        for metric in ("f1_micro", "f1_macro"):
            fitter = LabelHeadFitter(Config(task="multilabel"), labels, metric)
            [fitted] = fitter.fit("probabilities", [held])
            served = fitted.head(scores[~fit])["prediction"]
            decisions[metric] = np.array([np.isin(labels, each) for each in served])
            claims[metric] = f1_score(
                truth[fit], fitted.payload.predicted, average=metric[3:], zero_division=0
            )
        for rule, predicted in decisions.items():
            found = {a: f1_score(truth[~fit], predicted, average=a) for a in ("micro", "macro")}
            results.append({"rule": rule, **found, "validation": claims.get(rule)})
    print(pd.DataFrame(results).groupby("rule", sort=False).mean().round(3))


if __name__ == "__main__":
    main()
