"""How freeze calls each kind of model, and tells on which rows it was fitted."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RANSACRegressor
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from testonce.core.errors import InputError
from testonce.leakage.training_rows import check_errors, check_row_counts, count_training_rows
from testonce.training.fitted_models import ModelCaller, read_curves

ROWS = {"read": 200, "train": 140, "validation": 30, "test": 30}
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(280, 2)), columns=["a", "b"])
CLASSES = ("no", "yes")


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20),
        RandomForestClassifier(2, max_samples=0.7),
        BaggingClassifier(SVC(), 2, max_samples=0.7, bootstrap=False),
        GradientBoostingClassifier(n_estimators=2),
        GradientBoostingClassifier(n_estimators=2, subsample=0.7),
        GradientBoostingClassifier(n_estimators=2, n_iter_no_change=1, validation_fraction=0.3),
        LGBMClassifier(n_estimators=2, verbose=-1),
        HistGradientBoostingClassifier(max_iter=2),
        HistGradientBoostingClassifier(max_iter=2, early_stopping=True),
        KNeighborsClassifier(),
        GaussianNB(),
        SVC(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        CalibratedClassifierCV(SVC(), ensemble=False, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.parametrize(
    ("count", "status"), [(140, "passed"), (170, "failed"), (200, "failed"), (280, None)]
)
def test_an_estimator_tells_on_how_many_rows_it_was_fitted(estimator, count, status):
    """280 rows stand for oversampled train rows, which prove nothing."""
    rows = FEATURES[:count]
    model = FrozenEstimator(clone(estimator).fit(rows, rows["a"] > 0))
    finding = check_row_counts({0: model}, ROWS)
    assert (finding and finding.status) == status
    assert all(abs(found - count) <= 1 for _, found in count_training_rows(model))


@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(SVC(), cv=5),
        OneVsOneClassifier(SVC()),
        RANSACRegressor(DecisionTreeRegressor(max_depth=1), min_samples=20),
        LGBMClassifier(n_estimators=2, subsample=0.7, subsample_freq=1, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_member_that_was_fitted_on_some_of_the_rows_gives_no_count(estimator):
    """Four folds of all rows are as many as a train share of 80%, and would pass."""
    model = clone(estimator).fit(FEATURES, np.digitize(FEATURES["a"], [-0.5, 0.5]))
    assert list(count_training_rows(model)) == []


@pytest.mark.parametrize(("count", "status"), [(140, "passed"), (170, "failed")])
def test_boosting_holds_out_no_rows_if_it_is_given_some_to_stop_on(count, status):
    rows, held = FEATURES[:count], FEATURES[250:]
    model = HistGradientBoostingClassifier(max_iter=2, early_stopping=True, validation_fraction=0.3)
    model.fit(rows, rows["a"] > 0, X_val=held, y_val=held["a"] > 0)
    finding = check_row_counts({0: FrozenEstimator(model)}, ROWS)
    assert (finding.status, "Frozen" in finding.message) == (status, False)


@pytest.mark.parametrize(("count", "status"), [(140, None), (170, "failed")])
def test_a_calibrator_around_a_frozen_model_never_passes(count, status):
    rows, held = FEATURES[:count], FEATURES[140:170]
    inner = FrozenEstimator(GaussianNB().fit(rows, rows["a"] > 0))
    finding = check_row_counts({0: CalibratedClassifierCV(inner).fit(held, held["a"] > 0)}, ROWS)
    assert (finding and finding.status) == status


@pytest.mark.parametrize(
    ("train_rate", "errors", "reference", "status"),
    [
        (0.0, 0, 100, "warning"),
        (0.0, 0, 3, "not_applicable"),  # the task is easy
        (0.0, 9, 100, "not_applicable"),  # it does worse on new rows, as it should
        (0.05, 45, 100, "not_applicable"),  # it is merely better
    ],
)
def test_few_errors_are_suspect_only_on_a_hard_task(train_rate, errors, reference, status):
    assert check_errors(train_rate, errors, 1000, lambda: reference).status == status


def test_a_trainers_log_gives_a_curve_for_each_name():
    log = [{"loss": 0.9, "step": 10, "epoch": 0.5}, {"eval_loss": 0.7, "step": 20, "epoch": 1.0}]
    assert read_curves(log, [4]) == {4: {"loss": {10: 0.9}, "eval_loss": {20: 0.7}}}


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("form", ["tensor", "dict", "loader"])
def test_a_module_gives_probabilities_in_evaluation_mode(neural, outputs, form):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    def batch(rows):
        tensor = torch.tensor(rows.to_numpy(dtype="float32"))
        loader = DataLoader(TensorDataset(tensor), batch_size=7)
        return {"tensor": tensor, "dict": {"input": tensor}, "loader": loader}[form]

    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(2, outputs))
    scores = ModelCaller(FEATURES, [], CLASSES, batch=batch, batch_size=31).wrap(module)(FEATURES)
    assert module.training
    logits = module[1](torch.tensor(FEATURES.to_numpy(dtype="float32"))).detach()
    expected = logits.sigmoid() if outputs == 1 else logits.softmax(1)
    np.testing.assert_allclose(scores, expected.numpy(), atol=1e-6)
    with pytest.raises(InputError, match="needs its batching function"):
        ModelCaller(FEATURES, [], CLASSES).wrap(module)


@pytest.mark.slow
def test_a_pipeline_scores_the_text_column_under_the_datas_labels(neural):
    from transformers import pipeline

    classify = pipeline("text-classification", "google/bert_uncased_L-2_H-128_A-2")
    rows = pd.DataFrame({"stars": [1, 5], "review": ["dull " * 900, "a fine film"]})
    with pytest.raises(InputError, match=r"'LABEL_0'.*classes=\["):
        ModelCaller(rows, ["review"], CLASSES).wrap(classify)
    scores = ModelCaller(rows, ["review"], CLASSES, ["yes", "no"]).wrap(classify)(rows)
    expected = {each["label"]: each["score"] for each in classify("a fine film", top_k=None)}
    assert scores["yes"][1] == pytest.approx(expected["LABEL_0"], abs=1e-5)
