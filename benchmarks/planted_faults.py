"""How often the slice search and the label suspects find planted faults, and absent ones.

    TESTONCE_DATA=FOLDER python -m benchmarks.planted_faults [--trials 200]

The slices are synthetic. Labels are flipped in Adult and Banking77, if TESTONCE_DATA holds them.
It prints Markdown tables, and exits 1 if a goal is missed.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from testonce.tasks.classification.analyses.error_cases import find_label_errors
from tests.inspection import planted
from tests.inspection.contexts import binary, multiclass

FLIPPED = 0.05
DESIGNS = {
    "triple error rate, 1,000 rows": (1000, {"ratio": 3}),
    "triple error rate, 2,000 rows": (2000, {"ratio": 3}),
    "triple error rate, 500 groups of 10": (5000, {"ratio": 3, "group_size": 10}),
    "none, 1,000 rows": (1000, {}),
    "none, 1,000 weighted rows": (1000, {"weighted": True}),
    "none, 50 groups of 20": (1000, {"group_size": 20}),
}


def weak_slices(trials):
    print("| Planted slice | Some slice confirmed | The planted one confirmed |\n|---|---|---|")
    met = True
    for name, (count, design) in DESIGNS.items():
        rng = np.random.default_rng(0)
        runs = (planted.search_and_confirm(rng, count, **design) for _ in range(trials))
        outcomes = [
            ("confirmed" in planted.verdicts(run[1]), planted.finds_the_slice(*run)) for run in runs
        ]
        some, found = np.mean(outcomes, axis=0)
        print(f"| {name} | {some:.1%} | {f'{found:.1%}' if 'ratio' in design else ''} |")
        met &= found > 0.5 if design == {"ratio": 3} else "ratio" in design or some <= 0.05
    return met


def flip(labels):
    rng = np.random.default_rng(0)
    truth, classes = pd.factorize(labels, sort=True)
    flipped = rng.random(len(truth)) < FLIPPED
    return (truth + flipped * rng.integers(1, len(classes), len(truth))) % len(classes), flipped


def adult(folder):
    table = pd.read_csv(folder / "adult" / "adult.csv", index_col=0)
    target, flipped = flip(table.pop("income"))
    features, held = pd.get_dummies(table), np.arange(len(table)) % 6 == 0
    model = HistGradientBoostingClassifier(random_state=0).fit(features[~held], target[~held])
    return binary(target[held], score=model.predict_proba(features[held])[:, 1]), flipped[held]


def banking77(folder):
    train, test = (pd.read_csv(folder / "banking77" / f"{name}.csv") for name in ("train", "test"))
    target, flipped = flip(pd.concat([train, test])["category"])
    words, cut = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), len(train)
    model = LinearSVC(random_state=0).fit(words.fit_transform(train["text"]), target[:cut])
    margins = model.decision_function(words.transform(test["text"]))
    return multiclass(target[cut:], scores=margins, probabilistic=False), flipped[cut:]


def flipped_labels(folder):
    print(
        "\n| Data | Suspects | Flipped: top 20 | Top 100 | All | Flips found |\n" + "|---" * 6 + "|"
    )
    met = True
    for dataset in (adult, banking77):
        payload, flipped = dataset(folder)
        hits = flipped[find_label_errors([payload])]
        shares = [hits[:20].mean(), hits[:100].mean(), hits.mean(), hits.sum() / flipped.sum()]
        cells = " | ".join(f"{share:.0%}" for share in shares)
        print(f"| {dataset.__name__}, {len(payload):,} rows | {len(hits)} | {cells} |")
        met &= hits[:20].mean() > 0.5
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    goals = [weak_slices(parser.parse_args().trials)]
    if data := os.environ.get("TESTONCE_DATA"):
        goals.append(flipped_labels(Path(data)))
    else:
        print("\nFlipped labels were not measured: set TESTONCE_DATA.")
    sys.exit(0 if all(goals) else 1)
