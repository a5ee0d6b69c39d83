"""Each label's calibration and threshold, and the split that balances the labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, recall_score

from testonce.config.data import SplitSettings
from testonce.config.schema import Config
from testonce.data.rows import Roles, Rows
from testonce.metrics.multilabel import from_mask
from testonce.splitting.draw import draw_split
from testonce.tasks.multilabel.postprocessing import LabelHeadFitter
from testonce.tasks.multilabel.task import Multilabel
from testonce.training.learner import HeldOutScores

LABELS = ("a", "b", "c", "rare")


def make_rows(truth, labels=LABELS):
    frame = pd.DataFrame({"y": from_mask(truth, labels)})
    return Rows(frame, Roles("y", ()), np.arange(len(truth), dtype=np.uint64))


def simulate(seed, rows=1500):
    """True chances, labels drawn from them, and scores that are off by another shift each."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, 4)) + [0, -2, -3, -8]
    return (
        expit(logits),
        rng.random((rows, 4)) < expit(logits),
        expit(logits + np.array([2, -2, 0, 0])),
    )


def fit(truth, scores, primary="f1_micro", **settings):
    fitter = LabelHeadFitter(Config(task="multilabel", **settings), LABELS, primary)
    held = HeldOutScores(make_rows(truth), np.arange(len(truth)), scores)
    return fitter.fit("probabilities", [held])[0]


def test_each_label_is_calibrated_and_cut_so_that_new_rows_gain():
    head = fit(*simulate(0)[1:]).head
    chances, truth, scores = simulate(1, 5000)
    assert np.abs(head.scores(scores) - chances).mean(axis=0).max() < 0.03
    best = max(f1_score(truth, chances >= cut, average="micro") for cut in (0.3, 0.35, 0.4, 0.45))
    assert f1_score(truth, head.scores(scores) >= head.thresholds, average="micro") > best - 0.015
    assert f1_score(truth, scores >= 0.5, average="micro") < best - 0.04


def test_calibrated_scores_are_left_alone():
    chances, truth, _ = simulate(2)
    assert fit(truth, chances).calibration is None


def test_stated_thresholds_and_recalls_hold():
    _, truth, scores = simulate(3)
    decision = {"threshold": {"a": 0.9}, "min_recall": {"b": 0.95}}
    head = fit(truth, scores, decision=decision, calibration={"method": "none"}).head
    assert head.thresholds[0] == 0.9
    assert 0.95 <= recall_score(truth[:, 1], scores[:, 1] >= head.thresholds[1]) < 0.97


def test_no_validation_row_is_decided_by_its_own_labels():
    rng, settings = np.random.default_rng(4), {"calibration": {"method": "none"}}
    crossed, refitted = [], []
    for _ in range(10):
        truth, noise = rng.random((100, 4)) < 0.2, rng.random((100, 4))
        fitted = fit(truth, noise, "f1_macro", **settings)
        crossed.append(f1_score(truth, fitted.payload.predicted, average="macro"))
        refitted.append(f1_score(truth, noise >= fitted.head.thresholds, average="macro"))
    assert np.mean(crossed) < 1 / 3 < np.mean(refitted)  # flagging every row scores 1/3


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_split_gives_each_label_its_share(seed):
    labels = [f"l{i}" for i in range(20)]
    truth = np.random.default_rng(seed).random((2000, 20)) < np.geomspace(0.3, 0.004, 20)
    truth[:, -1] = np.arange(2000) == 7  # a single row, which goes to train
    rows = make_rows(truth, labels)
    split = draw_split(rows, SplitSettings(seed=seed), Multilabel.traits.strata(rows))
    assert split.partition[7] == "train"
    for part in ("validation", "test"):
        assert abs((split.partition == part).sum() - 300) <= 15
        assert np.abs(truth[split.partition == part].sum(0) - 0.15 * truth.sum(0)).max() <= 2
