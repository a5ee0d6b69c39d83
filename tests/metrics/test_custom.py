"""A user's function as a metric: what it is given, and what the statistics make of it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

from testonce import InputError
from testonce.config.compose import validate
from testonce.config.parse import parse_mapping
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.custom import check_functions
from testonce.metrics.regression import RegressionPredictions
from testonce.metrics.row_columns import attach_columns
from testonce.stats.estimates import estimate
from testonce.stats.intervals import UNSEEN_SKEW
from testonce.stats.paired import compare
from testonce.stats.selection import SelectionBootstrap
from testonce.tasks.classification.objective import build_cost_matrix
from testonce.tasks.classification.problem import ClassificationProblem
from testonce.tasks.classification.thresholds import DecisionPolicy
from testonce.tasks.registry import get_task_class

RNG = np.random.default_rng(0)
ROWS = 120
TARGET, WEIGHTS = RNG.normal(5, 1, ROWS), RNG.uniform(0.5, 3, ROWS)
NUMBERS = RegressionPredictions(TARGET, TARGET + RNG.normal(size=ROWS))
ERRORS = np.abs(NUMBERS.errors)


def configure(**settings):
    return validate(parse_mapping(settings))


def regression(function, **settings):
    config = configure(task="regression", metric=function, **settings)
    return get_task_class("regression")(config, Problem(target="y"))


def classification(function, classes=("0", "1")):
    problem = ClassificationProblem(
        target="y", classes=classes, counts=[9] * len(classes), has_scores=True
    )
    task = get_task_class("classification")(configure(metric=function), problem)
    return task.metrics[task.primary.name]


def declare(function):
    task = regression(function)
    return task.metrics[task.primary.name]


def estimated(metric, payload=NUMBERS, sample=None):
    sample = Sample.of_rows(len(payload)) if sample is None else sample
    return estimate({"": metric}, [payload], sample, configure().metrics)[""]


def classified(classes, rows=200):
    rng = np.random.default_rng(1)
    scores = rng.dirichlet(np.ones(len(classes)), rows)
    target = (rng.random((rows, 1)) > scores.cumsum(axis=1)).sum(axis=1)
    positive = 1 if len(classes) == 2 else None
    return ClassificationPredictions(classes, target, scores.argmax(1), scores, positive=positive)


def mean_loss(target, prediction):
    return np.mean(np.abs(target - prediction))


def total_loss(target, prediction):
    return np.sum(np.abs(target - prediction))


def row_loss(target, prediction):
    return np.abs(target - prediction)


def profit(target, prediction, value):
    return np.mean(prediction * (target * value - 20))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("0", "1"), [0, 1]),
        (("False", "True"), [False, True]),
        (("no", "yes"), ["no", "yes"]),
        (("007", "8"), ["007", "8"]),
        (("-1.5", "2"), [-1.5, 2.0]),
    ],
)
def test_labels_come_as_the_file_has_them(classes, expected):
    seen = []
    metric = classification(lambda target, prediction: seen.append(target) or 1.0, classes)
    metric.value(ClassificationPredictions(classes, np.array([0, 1]), np.array([0, 0])))
    assert [(type(x), x) for x in seen[0].tolist()] == [(type(x), x) for x in expected]


@pytest.mark.parametrize("classes", [("stay", "churn"), ("no", "yes"), ("1", "0")])
@pytest.mark.parametrize(
    ("scorer", "built_in"),
    [
        ("roc_auc", "roc_auc"),
        ("f1", "f1"),
        ("average_precision", "average_precision"),
        ("neg_log_loss", "log_loss"),
        ("neg_brier_score", "brier"),
    ],
)
def test_a_scorer_agrees_with_the_built_in_metric_whichever_class_is_positive(
    classes, scorer, built_in
):
    own, ours = (classification(m, classes) for m in (reference.get_scorer(scorer), built_in))
    assert own.value(classified(classes)) == pytest.approx(ours.value(classified(classes)))
    assert own.higher_is_better == ours.higher_is_better


def test_scores_of_many_classes_are_in_the_order_of_predict_proba():
    classes = ("c2", "c10", "c1")
    own, ours = (classification(m, classes) for m in (reference.log_loss, "log_loss"))
    payload = classified(classes)
    assert own.value(payload) == pytest.approx(ours.value(payload))


def test_a_built_in_metric_keeps_its_name():
    def mae(target, prediction):
        return 7.0

    task = regression(mae)
    assert task.primary.name == "custom_mae"
    assert task.metrics["mae"].value(NUMBERS) == pytest.approx(ERRORS.mean())


def test_an_importable_function_is_stored_as_its_public_path():
    custom = configure(metric=partial(reference.mean_pinball_loss, alpha=0.9)).metrics.custom
    settings = custom["mean_pinball_loss"]
    assert settings.function == "sklearn.metrics.mean_pinball_loss"
    assert settings.params == {"alpha": 0.9}


@pytest.mark.parametrize("function", [mean_loss, row_loss, reference.mean_absolute_error])
def test_a_mean_takes_weights(function):
    assert declare(function).value(NUMBERS, WEIGHTS) == pytest.approx(
        np.average(ERRORS, weights=WEIGHTS)
    )


def test_a_total_takes_weights():
    assert declare(total_loss).value(NUMBERS, WEIGHTS) == pytest.approx(WEIGHTS @ ERRORS)


def test_weights_are_never_ignored():
    def median_loss(target, prediction):
        return np.median(np.abs(target - prediction))

    with pytest.raises(InputError, match="sample_weight"):
        check_functions([declare(median_loss)], NUMBERS, WEIGHTS)


@pytest.mark.parametrize("function", [mean_loss, row_loss])
def test_the_interval_of_a_mean_is_students_but_for_the_skew(function):
    low, high = stats.t.interval(0.95, ROWS - 1, ERRORS.mean(), stats.sem(ERRORS))
    found = estimated(declare(function)).ci
    assert found[0] == pytest.approx(low, rel=0.005)
    # Cornish and Fisher's first term, for the skewness that is seen and for that which is added.
    shift = (stats.skew(ERRORS) + UNSEEN_SKEW) * (2 * 1.96**2 + 1) / 6 / ROWS**0.5
    assert (found[1] - high) / stats.sem(ERRORS) == pytest.approx(shift, abs=0.4)
    assert found[1] > high


def test_the_interval_of_a_total_is_that_of_the_mean_for_these_rows():
    total, mean = estimated(declare(total_loss)), estimated(declare(mean_loss))
    assert total.ci == pytest.approx(np.multiply(mean.ci, ROWS))
    assert "total" in total.reason
    assert mean.reason is None


def test_a_total_counts_a_row_once_under_repeated_folds():
    twice = np.tile(np.arange(ROWS), 2)
    sample = Sample(twice, twice, folds=np.arange(2 * ROWS) // 24)
    metric, payload = declare(total_loss), NUMBERS.take(twice)
    assert estimated(metric, payload, sample).value == pytest.approx(ERRORS.sum())
    perfect = replace(payload, prediction=payload.target)
    found = compare(metric, [payload], [perfect], sample, configure().metrics, names=("a", "b"))
    assert (found.difference, found.verdict) == (pytest.approx(ERRORS.sum()), "worse")


def test_a_trend_in_time_widens_the_interval():
    trend = RegressionPredictions(TARGET, TARGET + np.linspace(0, 3, ROWS))
    rows = np.arange(ROWS)
    blocks, groups = (
        np.ptp(estimated(declare(mean_loss), trend, Sample(rows, rows // 6, kind)).ci)
        for kind in ("block", "group")
    )
    assert blocks > 2 * groups


def test_the_correction_for_selection_scores_the_rows_left_out():
    scores = SelectionBootstrap(declare(total_loss), Sample.of_rows(ROWS)).score([NUMBERS])
    drawn = ~np.isnan(scores.in_bag)
    assert 50 <= drawn.sum() == (~np.isnan(scores.out_of_bag)).sum()
    assert scores.out_of_bag[drawn].mean() == pytest.approx(ERRORS.sum(), rel=0.03)
    assert np.corrcoef(scores.in_bag[drawn], scores.out_of_bag[drawn])[0, 1] < -0.3


def test_a_function_cannot_change_the_payload():
    def clumsy(target, prediction):
        prediction[:] = 0
        return 1.0

    estimated(declare(clumsy))
    assert NUMBERS.prediction.all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda target, prediction: {"a": 1}, "returned no number"),
        (lambda target, prediction: target[:2], r"shape \(2,\)"),
        (lambda target, prediction: prediction.mode(), "AttributeError"),
        (lambda target: 1, "cannot be called as"),
        (lambda estimator, X, y: 1, "make_scorer"),
        (lambda target, score: 1, "gives it no score"),
        (lambda target, prediction: np.abs(target - prediction).max(), "higher_is_better"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises(InputError, match=message):
        check_functions([declare(function)], NUMBERS, None)


class TestThreshold:
    rng = np.random.default_rng(2)
    chance, value = rng.random(4000), rng.uniform(40, 120, 4000)
    target = (rng.random(4000) < chance).astype(np.intp)
    scores = np.column_stack([1 - chance, chance])

    def truth(self, metric):
        payload = ClassificationPredictions(("0", "1"), self.target, self.target, positive=1)
        return attach_columns(payload, [metric], pd.DataFrame({"value": self.value}))

    def fit(self, weights, **constraints):
        metric = classification(profit)
        policy = DecisionPolicy("", metric, **constraints)
        rule, _ = policy.fit(self.scores, self.target, weights, truth=self.truth(metric))
        return rule.thresholds[1]

    @pytest.mark.parametrize("positive_weight", [1.0, 0.25])
    def test_it_earns_nearly_what_the_best_of_all_cuts_does(self, positive_weight):
        weights = np.where(self.target, positive_weight, 1.0)
        gains = weights * (self.target * self.value - 20)
        best = gains[np.argsort(-self.chance)].cumsum().max()
        assert gains[self.chance >= self.fit(weights)].sum() > 0.99 * best

    def test_it_keeps_a_constraint(self):
        flagged = self.chance >= self.fit(np.ones(4000), max_flagged=0.2)
        assert 0.19 < flagged.mean() <= 0.2

    def test_with_few_rows_it_follows_from_what_errors_cost(self):
        metric = classification(profit)
        policy = DecisionPolicy("", metric).untuned(
            np.array([0.5, 0.5]), self.truth(metric), probabilistic=True
        )
        assert policy.fixed[1] == pytest.approx(20 / 80, abs=0.02)


class TestGain:
    def test_it_is_a_negative_cost_and_a_miss_is_free(self):
        config = configure(costs={"false_positive": 5, "true_positive_gain": 40})
        assert build_cost_matrix(config, ["no", "yes"]).tolist() == [[0, 5], [0, -40]]

    def test_it_needs_the_cost_of_a_false_alarm(self):
        with pytest.raises(InputError, match="needs false_positive"):
            configure(costs={"true_positive_gain": 40})

    def test_only_a_right_answer_gains_most(self):
        classes = ["a", "b", "c"]
        assert build_cost_matrix(configure(costs={"matrix": {"a": {"a": -3}}}), classes)[0, 0] == -3
        with pytest.raises(InputError, match="an error gains more"):
            build_cost_matrix(configure(costs={"matrix": {"a": {"b": -3}}}), classes)
