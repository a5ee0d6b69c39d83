from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.svm import LinearSVC

from testonce.config.evaluation import MetricSettings
from testonce.metrics.classification.catalog import classification_metrics
from testonce.runtime.system import with_both_classes
from testonce.tasks.classification.heads import HeadFitter, apply_head, describe_rule
from testonce.tasks.classification.thresholds import DecisionPolicy
from testonce.training.calibrators import fit_calibrator

METRICS = classification_metrics(("no", "yes"), 1, MetricSettings())


def fitter(p, target, components=None):
    components = np.arange(len(p)) if components is None else components
    return HeadFitter(
        ("no", "yes"),
        "probabilities",
        np.column_stack([1 - p, p]),
        target,
        np.ones(len(p)),
        components,
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_calibrators_agree_with_scikit_learn(method, classes):
    X, y = make_classification(3000, n_informative=6, n_classes=classes, flip_y=0.1, random_state=0)
    model = LinearSVC().fit(X[:1000], y[:1000])
    X, y = X[1000:], y[1000:]
    everything = [(np.arange(len(y)),) * 2]
    theirs = CalibratedClassifierCV(FrozenEstimator(model), method=method, cv=everything).fit(X, y)
    margins = with_both_classes(model.decision_function(X), "margins")
    ours = fit_calibrator(method, margins, y, np.ones(len(y)), are_margins=True)
    # Ours keep a row's worth of doubt where scikit-learn's would give exactly 0 or 1.
    assert ours(margins) == pytest.approx(theirs.predict_proba(X), abs=3e-3)


def test_temperature_recovers_a_known_one():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(8000, 5))
    target = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    fitted = fit_calibrator("temperature", softmax(3 * logits, 1), target, np.ones(8000), False)
    assert fitted.temperature == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("slope", "shift", "method"), [(1, 0, "none"), (3, 0, "temperature"), (1, 1.5, "sigmoid")]
)
def test_calibration_is_applied_only_where_it_helps(slope, shift, method):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 3000)
    target = (rng.random(3000) < expit(logits)).astype(int)
    assert fitter(expit(slope * logits + shift), target).choose_method() == method


@pytest.mark.slow
def test_cross_fitting_does_not_flatter_noise():
    policy, own, crossed = DecisionPolicy("", METRICS["balanced_accuracy"]), [], []
    for seed in range(30):
        noise = fitter(np.random.default_rng(seed).random(100), np.arange(100) % 2)
        (head,), _ = noise.fit("isotonic", policy)
        own.append(policy.metric.value(apply_head(head, noise.response, noise.target)))
        crossed.append(policy.metric.value(noise.cross_fit("isotonic", policy)[0]))
    assert np.mean(own) > 0.55
    assert np.mean(crossed) == pytest.approx(0.5, abs=0.025)


def test_a_cluster_has_no_say_in_its_own_calibration():
    rng = np.random.default_rng(0)
    p, target, components = rng.random(200), rng.integers(2, size=200), np.arange(200) // 10
    flipped = np.where((components == 3) & (np.arange(200) % 10 > 0), 1 - target, target)
    first, second = (
        fitter(p, labels, components).cross_fit("sigmoid", DecisionPolicy(""))[0].scores
        for labels in (target, flipped)
    )
    assert (first[components == 3] == second[components == 3]).all()
    assert (first != second).any()


def weak_seeds():
    """Five seeds of a weak model, whose isotonic curves have few steps."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=1000)
    target = (rng.random(1000) < expit(0.5 * logits - 1)).astype(int)
    first, *others = (fitter(expit(logits + rng.normal(0, 0.3, 1000)), target) for _ in range(5))
    return replace(first, other_seeds=[each.response for each in others])


def test_under_isotonic_calibration_all_seeds_flag_about_as_many_rows():
    seeds = weak_seeds()
    heads, _ = seeds.fit("isotonic", DecisionPolicy("", METRICS["f1"], max_flagged=0.2))
    for head, response in zip(heads, (seeds.response, *seeds.other_seeds), strict=True):
        assert head.rule.decide(head.scores(response)).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("method", "sharpness"), [("isotonic", 1), ("none", 1), ("none", 15)])
def test_the_threshold_as_printed_flags_the_same_rows(method, sharpness):
    seeds = weak_seeds()
    crowded = fitter(expit(sharpness * logit(seeds.response[:, 1])), seeds.target)
    policy = DecisionPolicy("", METRICS["f1"], max_flagged=0.2)
    (head,), _ = crowded.fit(method, policy)
    scores = head.scores(crowded.response)
    printed = describe_rule(head, policy, None, scores).partition("score of ")[2].rstrip(", ")
    assert (scores[:, 1] >= float(printed)).sum() == pytest.approx(200, abs=5)
    assert (len(printed) <= len("0.123")) == (method == "none" and sharpness == 1)
