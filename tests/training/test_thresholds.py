import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from testonce.config.metrics import MetricSettings
from testonce.metrics.classification import classification_metrics
from testonce.runtime.decisions import Rule
from testonce.training.thresholds import Policy

COSTS = np.array([[0.0, 1.0], [5.0, 0.0]])
METRICS = classification_metrics(("no", "yes"), 1, MetricSettings(), COSTS)
REFERENCES = {
    "f1": sk.f1_score,
    "accuracy": sk.accuracy_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "expected_cost": lambda true, predicted: -COSTS[true, predicted.astype(int)].mean(),
}


def rows(seed, count=60):
    rng = np.random.default_rng(seed)
    target = np.arange(count) % 3 // 2
    p = np.round(np.clip(0.3 * target + 0.7 * rng.random(count), 0, 1), 1)  # with ties
    return np.column_stack([1 - p, p]), target


def decide(policy, scores, target):
    rule, met = policy.fit(scores, target, np.ones(len(target)))
    return rule.decide(scores), met


def every_cut(scores):
    return [scores[:, 1] >= level for level in [*np.unique(scores[:, 1]), 2]]


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("seed", range(4))
def test_no_threshold_does_better(name, seed):
    scores, target = rows(seed)
    decided, _ = decide(Policy("", METRICS[name]), scores, target)
    best = max(REFERENCES[name](target, cut) for cut in every_cut(scores))
    assert REFERENCES[name](target, decided) == pytest.approx(best)


@given(st.integers(0, 1000), st.sampled_from([0.5, 0.8, 1.0]))
def test_the_best_precision_at_a_recall(seed, floor):
    scores, target = rows(seed)
    decided, met = decide(Policy("", METRICS["precision"], min_recall={1: floor}), scores, target)
    best = max(target[cut].mean() for cut in every_cut(scores) if cut[target == 1].mean() >= floor)
    assert met
    assert decided[target == 1].mean() >= floor
    assert target[decided == 1].mean() == pytest.approx(best)


@given(st.integers(0, 1000))
def test_the_best_recall_within_a_capacity(seed):
    scores, target = rows(seed)
    decided, _ = decide(Policy("", METRICS["recall"], max_flagged=0.2), scores, target)
    assert decided.mean() <= 0.2
    assert decided[target == 1].sum() == max(
        cut[target == 1].sum() for cut in every_cut(scores) if cut.mean() <= 0.2
    )


@pytest.mark.parametrize(("metric", "flagged"), [("f1", 80), ("fbeta", 80), ("precision", 20)])
def test_three_thresholds_on_rare_positives(metric, flagged):
    counts = [18, 2, 22, 38, 7, 413, 3, 9497]
    p, target = (
        np.repeat([0.9, 0.9, 0.6, 0.6, 0.3, 0.3, 0, 0], counts),
        np.repeat([1, 0] * 4, counts),
    )
    assert (
        decide(Policy("", METRICS[metric]), np.column_stack([1 - p, p]), target)[0].sum() == flagged
    )


def test_constraints_that_cannot_be_met_say_so():
    policy = Policy("", METRICS["f1"], min_recall={1: 1.0}, min_precision=0.99)
    assert not decide(policy, *rows(0))[1]


def test_a_threshold_of_zero_is_used():
    assert decide(Policy("", fixed={1: 0.0}), *rows(0))[0].all()


def test_a_class_of_many_reaches_its_recall():
    rng = np.random.default_rng(0)
    target = rng.choice(3, 500, p=[0.5, 0.45, 0.05])
    scores = rng.dirichlet([4, 4, 1], 500)
    decided, met = decide(Policy("", min_recall={2: 0.9}), scores, target)
    assert met
    assert (decided[target == 2] == 2).mean() == pytest.approx(0.92, abs=0.025)


def test_a_cost_matrix_picks_the_cheapest_class():
    costs = (1 - np.eye(3)) * np.array([[1], [1], [10]])
    assert Rule(costs=costs).decide(np.array([[0.6, 0.3, 0.1], [0.9, 0.05, 0.05]])).tolist() == [
        2,
        0,
    ]


def test_the_least_confident_rows_go_to_review():
    p = np.random.default_rng(0).random(1000)
    scores = np.column_stack([1 - p, p])
    rule, _ = Policy("", fixed={1: 0.3}, review=0.1).fit(
        scores, (p > 0.3).astype(int), np.ones(1000)
    )
    referred = rule.refer(scores)
    assert referred.mean() == pytest.approx(0.1, abs=0.002)
    assert np.abs(p[referred] - 0.3).max() < np.abs(p[~referred] - 0.3).min()
