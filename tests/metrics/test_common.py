"""What holds for every declared metric. A new one is tested here on arrival."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import logit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from testonce.core.outputs import Sample
from testonce.metrics.agreement import rating_metrics
from testonce.metrics.base import NoInterval
from testonce.metrics.classification.catalog import classification_metrics
from testonce.metrics.clustering.catalog import clustering_metrics
from testonce.metrics.clustering.predictions import UNSUPERVISED_INDICES
from testonce.metrics.forecasting import forecast_metrics
from testonce.metrics.llm import language_model_metrics, multiple_choice_metrics
from testonce.metrics.multilabel import multilabel_metrics
from testonce.metrics.ranking.recommendation import recommendation_metrics
from testonce.metrics.regression import regression_metrics
from testonce.metrics.tagging import tagging_metrics
from testonce.metrics.tallies import Draws
from testonce.metrics.text.answers import AnswerScorer, answer_metrics
from testonce.metrics.text.generation import generation_metrics, pass_rate_metrics
from testonce.metrics.text.transcription import transcription_metrics
from testonce.metrics.verdicts import verdict_metrics
from testonce.stats.estimates import estimate
from testonce.stats.paired import compare
from tests.metrics import many_labels
from tests.metrics.answers import ANSWER_REFERENCES, PAIRS, random_answers, random_verdicts
from tests.metrics.clusterings import CLUSTERING_REFERENCES, random_clustering
from tests.metrics.forecasts import forecast_reference, random_forecasts
from tests.metrics.language import language_reference, random_likelihoods, random_multiple_choice
from tests.metrics.lists import LIST_REFERENCES, random_recommendation, rules
from tests.metrics.pass_rates import PASS_RATE_REFERENCES, random_pass_rates
from tests.metrics.payloads import (
    SETTINGS,
    classifier,
    costs_for,
    metrics_for,
    random_classification,
    random_generation,
    random_regression,
)
from tests.metrics.ratings import RATING_REFERENCES, random_ratings
from tests.metrics.rejecting import REJECTING_REFERENCES, random_rejecting, rejecting_metrics
from tests.metrics.text_references import TEXT_REFERENCES
from tests.metrics.token_matching import TOKEN_MATCHING_REFERENCES, token_matching_metrics
from tests.metrics.transcripts import TRANSCRIPTION_REFERENCES, random_transcription
from tools.metrics_reference import collect_families

MAKERS = {
    "binary": random_classification,
    "binary_tied": partial(random_classification, tied=True),
    "many": partial(random_classification, size=4),
    "rejecting": random_rejecting,
    "multilabel": many_labels.random_multilabel,
    "tagging": many_labels.random_tagging,
    "regression": random_regression,
    "forecasting": random_forecasts,
    "clustering": random_clustering,
    "lists": random_recommendation,
    "ratings": random_ratings,
    "transcription": random_transcription,
    "generation": random_generation,
    "token_matching": random_generation,
    "verdicts": random_pass_rates,
    "answers": random_answers,
    "judged": random_verdicts,
    "language_model": random_likelihoods,
    "multiple_choice": random_multiple_choice,
}


@cache
def example(family):
    return MAKERS[family](np.random.default_rng(0))


def declared(family):
    others = {
        "rejecting": rejecting_metrics,
        "regression": partial(regression_metrics, intervals=True),
        "multilabel": partial(multilabel_metrics, many_labels.LABELS),
        "tagging": partial(tagging_metrics, many_labels.TYPES),
        "forecasting": forecast_metrics,
        "clustering": clustering_metrics,
        "lists": partial(recommendation_metrics, rules(10), has_history=True),
        "ratings": rating_metrics,
        "generation": generation_metrics,
        "transcription": transcription_metrics,
        "token_matching": token_matching_metrics,
        "verdicts": pass_rate_metrics,
        "answers": partial(answer_metrics, AnswerScorer()),
        "judged": partial(verdict_metrics, PAIRS),
        "language_model": language_model_metrics,
        "multiple_choice": partial(multiple_choice_metrics, 10, has_subjects=True),
    }
    return others[family]() if family in others else metrics_for(example(family))


CASES = [
    pytest.param(metric, example(family), id=f"{family}-{name}")
    for family in MAKERS
    for name, metric in declared(family).items()
]
FITTED_ONCE = [
    "calibration_slope",
    "calibration_intercept",
    "smooth_ece",
    "precision_in_top",
    "lift_in_top",
]
COUNTED_ONCE = [
    *UNSUPERVISED_INDICES,
    "cluster_count",
    "adjusted_r2",
    "coverage_at_10",
    "gini_at_10",
]
every_metric = pytest.mark.parametrize(("metric", "payload"), CASES)
exactly = partial(pytest.approx, rel=1e-9, abs=1e-9)


def test_the_cases_hold_every_documented_metric():
    documented = {
        m.name.replace("LABEL", "a") for family in collect_families().values() for m in family
    }
    assert documented <= {case.values[0].name for case in CASES}


@every_metric
def test_row_order_is_irrelevant(metric, payload):
    order = np.random.default_rng(1).permutation(len(payload))
    assert metric.value(payload.take(order)) == exactly(metric.value(payload))


@every_metric
def test_integer_weights_equal_repeated_rows(metric, payload):
    if metric.name == "adjusted_r2":  # it counts rows, so the repeats have to say which they are
        payload = replace(payload, rows=np.arange(len(payload)))
    times = np.random.default_rng(2).integers(4, size=len(payload))
    repeated = payload.take(np.repeat(np.arange(len(payload)), times))
    assert metric.value(payload, times.astype(float)) == exactly(metric.value(repeated))


@every_metric
def test_no_rows_give_no_value(metric, payload):
    assert metric.value(payload.take(np.arange(0))) is None
    assert metric.value(payload, np.zeros(len(payload))) is None


def resampled_and_direct(metric, payload, resamples):
    ones = np.ones(len(payload))
    counts = np.random.default_rng(3).poisson(size=(len(payload), resamples)).astype(np.uint8)
    totals = metric.tally(payload, ones).totals(Draws(ones, np.arange(len(payload)), counts))
    return metric.values(totals), [metric.value(payload, 1.0 * column) for column in counts.T]


@pytest.mark.parametrize(
    ("metric", "payload"),
    [c for c in CASES if c.values[0].name not in (*FITTED_ONCE, *COUNTED_ONCE)],
)
def test_a_resample_is_the_metric_of_its_rows(metric, payload):
    resampled, direct = resampled_and_direct(metric, payload, 19)
    assert list(resampled) == exactly(direct)


@pytest.mark.parametrize("name", FITTED_ONCE)
def test_what_is_fitted_once_follows_a_refit(name):
    payload = random_classification(np.random.default_rng(0), rows=3000)
    resampled, direct = resampled_and_direct(metrics_for(payload)[name], payload, 40)
    assert np.corrcoef(resampled, direct)[0, 1] > 0.9
    # A refit widens the kernel as the error grows, which damps it: a fixed kernel errs wide.
    least, most = (1, 2) if name == "smooth_ece" else (0.8, 1.2)
    assert least < np.std(resampled) / np.std(direct) < most


@every_metric
def test_a_system_does_not_differ_from_itself(metric, payload):
    sample = Sample.of_rows(len(payload))
    found = compare(metric, [payload], [payload], sample, SETTINGS, names=("a", "b"))
    tested = (None, None) if isinstance(metric.interval, NoInterval) else ((0, 0), 1)
    assert (found.difference, found.ci, found.p) == (0, *tested)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("tied", [False, True])
def test_renaming_and_reordering_the_classes_changes_nothing(size, tied):
    payload = random_classification(np.random.default_rng(4), size=size, tied=tied)
    old = np.roll(np.arange(size), 1)
    new = np.argsort(old)
    renamed = replace(
        payload,
        classes=tuple(payload.classes[index].upper() for index in old),
        target=new[payload.target],
        prediction=new[payload.prediction],
        scores=payload.scores[:, old],
        positive=None if payload.positive is None else int(new[payload.positive]),
    )
    costs = costs_for(size)[np.ix_(old, old)]
    after = classification_metrics(renamed.classes, renamed.positive, SETTINGS, costs)
    before = {name: metric.value(payload) for name, metric in metrics_for(payload).items()}
    assert {name.lower(): m.value(renamed) for name, m in after.items()} == exactly(before)


@pytest.mark.filterwarnings("error")
@given(
    seed=st.integers(0, 999),
    rows=st.integers(1, 25),
    size=st.sampled_from([2, 2, 4]),
    skill=st.sampled_from([-60, 0, 1, 5, 800]),
    tied=st.booleans(),
    weighted=st.booleans(),
    units=st.sampled_from([None, 1, 2, 6]),
)
def test_values_lie_in_their_intervals_and_those_in_range(
    seed, rows, size, skill, tied, weighted, units
):
    rng = np.random.default_rng(seed)
    target = rng.integers(size, size=rows)
    a, b = (classifier(rng, target, size, each, tied) for each in (skill, 1))
    sample = Sample.of_rows(rows)
    if units:
        sample = replace(sample, units=rng.integers(units, size=rows), unit_kind="group")
    if weighted:
        sample = replace(sample, weights=rng.choice([0, 0.1, 1, 30], size=rows))
    metrics = metrics_for(a)
    for name, found in estimate(metrics, [a, b], sample, SETTINGS).items():
        least, most = metrics[name].bounds
        assert found.ci is not None or found.reason, name
        if found.value is not None:
            low, high = found.ci or (found.value, found.value)
            assert least <= low <= found.value <= high <= most, name
            assert found.ci is None or low < high, name
        paired = compare(metrics[name], [a], [b], sample, SETTINGS, names=("a", "b"))
        assert paired.reason if paired.p is None else 0 <= paired.p <= 1, name
        assert paired.ci is None or paired.ci[0] <= paired.difference <= paired.ci[1], name


def forecasts(p):
    if p.positive is None:
        return p.scores.max(axis=1), p.scores.argmax(axis=1) == p.target
    return p.scores[:, 1], p.target == 1


def binned_error(p):
    chance, outcome = forecasts(p)
    observed, promised = calibration_curve(outcome, chance, n_bins=10)
    sizes = np.histogram(-chance, np.linspace(-1, 0, 11))[0][::-1]
    return np.average(abs(observed - promised), weights=sizes[sizes > 0])


def smooth_error(p):
    """By sums of mirrored Gaussians, where the metric uses cosines."""
    chance, outcome = forecasts(p)
    grid, centres = (np.arange(256) + 0.5) / 256, (np.ceil(chance * 256) - 0.5) / 256

    def error(width):
        images = [shift + sign * centres for shift in (-4, -2, 0, 2, 4) for sign in (1, -1)]
        kernel = sum(np.exp(-0.5 * ((grid[:, None] - image) / width) ** 2) for image in images)
        return np.abs(kernel @ (outcome - chance)).mean() / (
            len(chance) * width * np.sqrt(2 * np.pi)
        )

    return brentq(lambda width: error(width) - width, 0.01, 0.5)


def logistic(p, slope):
    chance, outcome = forecasts(p)
    design = sm.add_constant(logit(chance)) if slope else np.ones((len(chance), 1))
    model = sm.GLM(outcome * 1.0, design, sm.families.Binomial(), None if slope else logit(chance))
    return model.fit(tol=1e-13).params[-1]


def precision_in_top(p):
    """Each row counts as the mean of the rows that it ties with."""
    chance, outcome = forecasts(p)
    shared = np.array([outcome[chance == score].mean() for score in chance])
    return shared[np.argsort(-chance)[: len(p) // 10]].mean()


def of_decisions(function, **options):
    return lambda p: function(p.target, p.prediction, **options)


def of_scores(function, **options):
    return lambda p: function(p.target, p.scores[:, 1] if p.positive else p.scores, **options)


RATES = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "fbeta": partial(sk.fbeta_score, beta=2),
}
REFERENCES = {
    **REJECTING_REFERENCES,
    **CLUSTERING_REFERENCES,
    **LIST_REFERENCES,
    **RATING_REFERENCES,
    **TRANSCRIPTION_REFERENCES,
    **{name: of_decisions(rate) for name, rate in RATES.items()},
    **{
        f"{name}_{how}": of_decisions(rate, average=how)
        for name, rate in RATES.items()
        for how in ("macro", "micro", "weighted")
    },
    **{
        f"{name}/{label}": of_decisions(rate, labels=[index], average="macro")
        for name, rate in RATES.items()
        for index, label in enumerate("abcd")
    },
    "accuracy": of_decisions(sk.accuracy_score),
    "balanced_accuracy": of_decisions(sk.balanced_accuracy_score),
    "specificity": of_decisions(sk.recall_score, pos_label=0),
    "npv": of_decisions(sk.precision_score, pos_label=0),
    "fpr": lambda p: sk.confusion_matrix(p.target, p.prediction, normalize="true")[0, 1],
    "fnr": lambda p: sk.confusion_matrix(p.target, p.prediction, normalize="true")[1, 0],
    "selection_rate": lambda p: p.prediction.mean(),
    "mcc": of_decisions(sk.matthews_corrcoef),
    "expected_cost": lambda p: np.sum(
        sk.confusion_matrix(p.target, p.prediction, normalize="all") * costs_for(len(p.classes))
    ),
    "roc_auc": of_scores(sk.roc_auc_score, multi_class="ovr"),
    "average_precision": of_scores(sk.average_precision_score),
    "top_k_accuracy": of_scores(sk.top_k_accuracy_score, k=3),
    "precision_in_top": precision_in_top,
    "lift_in_top": lambda p: precision_in_top(p) / p.target.mean(),
    "log_loss": of_scores(sk.log_loss),
    "brier": of_scores(sk.brier_score_loss),
    "ece": binned_error,
    "smooth_ece": smooth_error,
    "calibration_slope": partial(logistic, slope=True),
    "calibration_intercept": partial(logistic, slope=False),
    "mae": of_decisions(sk.mean_absolute_error),
    "mse": of_decisions(sk.mean_squared_error),
    "rmse": of_decisions(sk.root_mean_squared_error),
    "mape": of_decisions(sk.mean_absolute_percentage_error),
    "median_ae": of_decisions(sk.median_absolute_error),
    "r2": of_decisions(sk.r2_score),
    "adjusted_r2": lambda p: 1 - (1 - sk.r2_score(p.target, p.prediction)) * 119 / (119 - 3),
    "mean_error": lambda p: p.prediction.mean() - p.target.mean(),
    "pinball_loss": of_decisions(sk.mean_pinball_loss),
    "interval_coverage": lambda p: np.mean(abs(p.prediction - p.target) <= 1.5),
    "interval_width": lambda p: 3,
    **TEXT_REFERENCES,
    **TOKEN_MATCHING_REFERENCES,
    **PASS_RATE_REFERENCES,
    **ANSWER_REFERENCES,
}


@every_metric
def test_it_agrees_with_its_reference(metric, payload):
    if any(payload is example(family) for family in ("language_model", "multiple_choice")):
        expected = language_reference(metric.name, payload, REFERENCES)
    elif payload is example("multilabel"):
        expected = many_labels.multilabel_reference(metric.name, payload)
    elif payload is example("tagging"):
        expected = many_labels.tagging_reference(metric.name, payload)
    elif payload is example("forecasting"):
        expected = forecast_reference(metric.name)
    else:
        expected = REFERENCES[metric.name](payload)
    assert metric.value(payload) == exactly(expected)


@given(seed=st.integers(0, 999), size=st.sampled_from([2, 3]), tied=st.booleans())
def test_weighted_values_agree_with_scikit_learn(seed, size, tied):
    rng = np.random.default_rng(seed)
    payload, weights = random_classification(rng, 40, size, tied), rng.exponential(size=40)
    references = {
        "balanced_accuracy": (of_decisions, sk.balanced_accuracy_score),
        "mcc": (of_decisions, sk.matthews_corrcoef),
        "roc_auc": (of_scores, partial(sk.roc_auc_score, multi_class="ovr")),
        "average_precision": (of_scores, sk.average_precision_score),
        "log_loss": (of_scores, sk.log_loss),
        "brier": (of_scores, sk.brier_score_loss),
    }
    metrics = metrics_for(payload)
    for name, (reading, function) in references.items():
        expected = reading(function, sample_weight=weights)(payload)
        assert metrics[name].value(payload, weights) == exactly(expected), name
