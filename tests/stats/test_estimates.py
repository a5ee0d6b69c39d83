import statistics
from dataclasses import replace

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame
from scipy.stats import binom
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

from testonce.core.outputs import MISSING, Sample
from testonce.metrics.base import NoInterval
from testonce.metrics.clustering.catalog import clustering_metrics
from testonce.metrics.clustering.predictions import ClusteringPredictions, DistanceSpace
from testonce.metrics.regression import RegressionPredictions, regression_metrics
from testonce.metrics.text.generation import generation_metrics
from testonce.stats import resampling
from testonce.stats.classification import class_warnings
from testonce.stats.estimates import estimate, estimate_by_group, sample_warnings
from tests.metrics.payloads import (
    SETTINGS,
    binary,
    classifier,
    from_counts,
    metrics_for,
    random_classification,
    random_generation,
    random_regression,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def estimates(*seeds, **sample):
    sample = replace(Sample.of_rows(len(seeds[0])), **sample)
    return estimate(metrics_for(seeds[0]), seeds, sample, SETTINGS)


def width(found):
    return found.ci[1] - found.ci[0]


def wilson(hits, trials):
    return proportion_confint(hits, trials, method="wilson")


def test_shares_of_independent_rows_get_wilsons_interval():
    found = estimates(from_counts(tp=8, fp=5, fn=2, tn=85))
    assert found["accuracy"].ci == pytest.approx(wilson(93, 100))
    assert found["recall"].ci == pytest.approx(wilson(8, 10))
    assert found["fpr"].ci == pytest.approx(wilson(5, 90))
    assert found["f1"].ci == pytest.approx([2 * j / (1 + j) for j in wilson(8, 15)])


def test_twenty_right_out_of_twenty_is_no_certainty():
    target = np.arange(20) % 2
    found = estimates(binary(target, np.linspace(0.1, 0.3, 20) + 0.6 * target))
    assert found["accuracy"].ci == pytest.approx(wilson(20, 20))
    for name in ["balanced_accuracy", "f1", "fbeta", "mcc", "roc_auc", "average_precision"]:
        assert found[name].value == found[name].ci[1] == 1
        assert found[name].ci[0] < 0.9


def test_a_perfect_score_on_few_groups_counts_the_groups():
    found = estimates(from_counts(100, 0, 0, 100), units=np.arange(200) % 5, unit_kind="group")
    assert found["accuracy"].ci == pytest.approx(wilson(5, 5))


def test_a_rare_class_without_errors_still_widens_balanced_accuracy():
    assert estimates(from_counts(5, 100, 0, 900))["balanced_accuracy"].ci[0] < 0.8


@pytest.mark.parametrize("rows", [300, 1500], ids=["jackknife", "bootstrap"])
def test_copies_of_a_row_in_one_group_add_no_information(rng, rows):
    payload, copies = random_classification(rng, rows), np.repeat(np.arange(rows), 4)
    single = estimates(payload)
    grouped = estimates(payload.take(copies), units=7 * copies, unit_kind="group")
    for name in ["accuracy", "recall", "f1", "roc_auc", "average_precision", "brier", "ece"]:
        assert width(grouped[name]) == pytest.approx(width(single[name]), rel=0.08), name
        assert "of groups" in grouped[name].method


def test_repeated_cross_validation_counts_each_row_once(rng):
    payload, rows = random_classification(rng, 200), np.tile(np.arange(200), 3)
    single, repeated = estimates(payload), estimates(payload.take(rows), rows=rows, units=rows)
    for name, found in repeated.items():
        assert found.n == 200
        assert width(found) == pytest.approx(width(single[name]), rel=0.08), name


def test_weights_count_only_in_proportion_and_uneven_ones_widen(rng):
    payload, weights = random_classification(rng, 300), rng.lognormal(size=300)
    small, large = (estimates(payload, weights=weights * scale) for scale in (1e-3, 1e6))
    for name in small:
        assert small[name].ci == pytest.approx(large[name].ci), name
    assert width(small["accuracy"]) > 1.3 * width(estimates(payload)["accuracy"])


def test_seeds_give_their_mean_and_sample_deviation(rng):
    target = rng.integers(2, size=200)
    seeds = [classifier(rng, target) for _ in range(3)]
    expected = [sk.roc_auc_score(target, seed.scores[:, 1]) for seed in seeds]
    found = estimates(*seeds)["roc_auc"]
    assert found.per_seed == pytest.approx(expected)
    assert found.value == pytest.approx(statistics.mean(expected))
    assert found.sd == pytest.approx(statistics.stdev(expected))
    assert estimates(seeds[0])["roc_auc"].sd is None


def test_identical_seeds_are_tallied_once_and_narrow_nothing(rng):
    payload, tallied = random_classification(rng), []
    metric = metrics_for(payload)["roc_auc"]
    spy = replace(metric, tally=lambda *given: tallied.append(1) or metric.tally(*given))
    seeds = [payload.take(np.arange(120)) for _ in range(5)]
    found = estimate({"auc": spy}, seeds, Sample.of_rows(120), SETTINGS)["auc"]
    assert (len(tallied), found.sd) == (1, 0)
    assert found.ci == pytest.approx(estimates(payload)["roc_auc"].ci)


def test_a_seed_without_a_value_is_left_out_and_counted():
    guesses = [1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]
    found = estimates(*(binary([1, 0, 1, 0], prediction=each) for each in guesses))["precision"]
    assert (found.value, found.per_seed) == (0.75, [0.5, None, 1])
    assert "1 of 3 seeds are left out" in found.reason


def test_resamples_that_lose_a_class_are_left_out_and_counted(rng):
    target = np.arange(1200) < 3
    scores = np.where(target, 0.7, rng.random(1200)) + 0.2 * (np.arange(1200) == 0)
    found = estimates(binary(target, scores))["roc_auc"]
    assert 30 < int(found.reason.split()[0]) < 70  # 1,000 / e³ are expected
    assert 0 < found.ci[0] < found.value


def test_one_group_gives_a_value_but_no_interval(rng):
    found = estimates(random_classification(rng), units=np.zeros(120, dtype=int), unit_kind="group")
    assert all(each.value is not None and each.ci is None for each in found.values())
    assert found["accuracy"].reason == "one group is too few for an interval"


def test_a_metric_may_declare_that_it_has_no_interval(rng):
    metric = replace(regression_metrics()["mae"], interval=NoInterval("it is biased"))
    found = estimate({"m": metric}, [random_regression(rng)], Sample.of_rows(120), SETTINGS)["m"]
    assert (found.ci, found.reason) == (None, "it is biased")


def test_merging_units_to_bound_memory_keeps_the_intervals(rng, monkeypatch):
    payload = random_classification(rng, 6000)
    unmerged = estimates(payload)
    monkeypatch.setattr(resampling, "MAX_COUNT_BYTES", 1500 * SETTINGS.resamples)
    draws = resampling.Resampler(Sample.of_rows(6000), SETTINGS.resamples).bootstrap.draws
    assert draws.counts.nbytes == resampling.MAX_COUNT_BYTES
    for name, found in estimates(payload).items():
        assert found.value == unmerged[name].value
        assert width(found) == pytest.approx(width(unmerged[name]), rel=0.15), name


def test_counts_are_poisson():
    counts = resampling.Resampler(Sample.of_rows(1001), 999).bootstrap.draws.counts
    moments = [counts.mean(), counts.var(), (counts == 0).mean()]
    assert moments == pytest.approx([1, 1, np.exp(-1)], abs=0.005)


def test_subgroups_equal_fairlearns(rng):
    payload, groups = random_classification(rng, 300), rng.choice(["x", "y", "z"], size=300)
    rates = {"recall": sk.recall_score, "precision": sk.precision_score}
    frame = MetricFrame(
        metrics=rates, y_true=payload.target, y_pred=payload.prediction, sensitive_features=groups
    )
    found = estimate_by_group(
        metrics_for(payload), [payload], Sample.of_rows(300), groups, SETTINGS
    )
    for (group, name), expected in frame.by_group.stack().items():
        assert found[group][name].value == pytest.approx(expected)


def test_subgroups_without_positives_and_the_missing_group():
    payload = binary([1, 1, 0, 0, 0, 0, 0], prediction=[1, 1, 0, 1, 0, 0, 1])
    groups = np.array([*"AAAABB", MISSING], dtype=object)
    found = estimate_by_group(metrics_for(payload), [payload], Sample.of_rows(7), groups, SETTINGS)
    table = {name: (e["recall"].n, e["recall"].value, e["fpr"].value) for name, e in found.items()}
    assert table == {"A": (4, 1, 0.5), "B": (2, None, 0), MISSING: (1, None, 1)}


def test_a_subgroup_of_two_is_no_certainty():
    payload, groups = from_counts(8, 2, 2, 8), np.where(np.arange(20) < 2, "small", "large")
    found = estimate_by_group(metrics_for(payload), [payload], Sample.of_rows(20), groups, SETTINGS)
    accuracy = found["small"]["accuracy"]
    assert (accuracy.value, accuracy.n) == (1, 2)
    assert accuracy.ci == pytest.approx((0.342380, 1), abs=1e-6)
    assert "only 2 rows" in sample_warnings(Sample.of_rows(2))[0]


@pytest.mark.parametrize(
    ("make", "metrics"),
    [(random_regression, regression_metrics()), (random_generation, generation_metrics())],
)
def test_other_tasks_get_intervals_and_subgroups_from_the_same_engine(rng, make, metrics):
    payload, groups = make(rng, 60), np.repeat(["x", "y"], 30)
    found = estimate_by_group(metrics, [payload], Sample.of_rows(60), groups, SETTINGS)["y"]
    for name, metric in metrics.items():
        assert found[name].value == metric.value(payload.take(np.arange(30, 60)))
        assert found[name].ci[0] < found[name].value < found[name].ci[1]


def test_few_or_lopsided_groups_are_warned_of():
    def warnings(units):
        return sample_warnings(Sample(np.arange(len(units)), units, "group"))

    assert warnings(np.arange(500) % 50) == []
    assert "only 6 groups" in warnings(np.arange(500) % 6)[0]
    assert "count as 1," in warnings(np.minimum(np.arange(500), 49))[0]


def test_few_positives_are_warned_of():
    assert class_warnings(from_counts(10, 0, 0, 90), Sample.of_rows(100)) == []
    assert (
        "'yes' occurs in 4 rows" in class_warnings(from_counts(3, 0, 1, 96), Sample.of_rows(100))[0]
    )
    grouped = Sample(np.arange(400), np.arange(400) // 20, "group")
    assert "'yes' occurs in 2 groups" in class_warnings(from_counts(40, 0, 0, 360), grouped)[0]


def test_limits_that_overflow_give_a_reason_and_no_warning():
    outlier = RegressionPredictions(
        np.array([0.0, 1e-3, 2e-3, 9.0]), np.array([1.0, -1.0, 1.0, 9.0])
    )
    found = estimate(regression_metrics(), [outlier], Sample.of_rows(4), SETTINGS)["r2"]
    assert found.value == pytest.approx(sk.r2_score(outlier.target, outlier.prediction))
    assert (found.ci, found.reason) == (None, "the values are too large for an interval")


def test_errors_that_strike_whole_groups_are_covered_though_often_none_is_seen():
    rate, units, coverage = 0.02, np.arange(400) // 8, 0.0
    for struck in range(8):
        payload = binary(np.ones(400), prediction=units >= struck)
        low, high = estimates(payload, units=units, unit_kind="group")["fnr"].ci
        coverage += binom.pmf(struck, 50, rate) * (low <= rate <= high)
    assert coverage > 0.95


def in_fifty_groups(wrong):
    payload = binary(np.ones(len(wrong)), prediction=~wrong)
    sample = Sample(np.arange(len(wrong)), np.arange(len(wrong)) * 50 // len(wrong), "group")
    return estimate({"fnr": metrics_for(payload)["fnr"]}, [payload], sample, SETTINGS)["fnr"]


@pytest.mark.slow
@pytest.mark.parametrize("strays", [0.001, 0.005, 0.02])
def test_stray_errors_do_not_hide_groups_that_fail_throughout(rng, strays):
    rate, held = 0.03 + 0.97 * strays, []
    for _ in range(300):
        wrong = np.repeat(rng.random(50) < 0.03, 20) | (rng.random(1000) < strays)
        low, high = in_fifty_groups(wrong).ci
        held.append(low <= rate <= high)
    assert np.mean(held) > 0.93


def test_common_errors_that_ignore_the_groups_keep_about_wilsons_width(rng):
    wrong = [rng.random(2000) < 0.15 for _ in range(30)]
    ratios = [width(in_fifty_groups(w)) / np.ptp(wilson(w.sum(), 2000)) for w in wrong]
    assert 1 <= np.mean(ratios) < 1.15


@pytest.mark.parametrize("groups", [12, 120])
def test_a_constant_predictor_has_no_sampling_error_in_what_ignores_prevalence(rng, groups):
    payload = binary(rng.random(120) < 0.3, np.full(120, 0.3))
    found = estimates(payload, units=np.arange(120) % groups, unit_kind="group")
    assert found["roc_auc"].ci == found["balanced_accuracy"].ci == (0.5, 0.5)
    assert found["recall"].ci == (0, 0)
    assert width(found["accuracy"]) > 0.1
    assert width(found["average_precision"]) > 0.1


def test_a_trend_in_the_errors_widens_the_interval_of_time_blocks(rng):
    blocks = np.arange(2000) // 100
    payload = binary(np.ones(2000), prediction=rng.random(2000) > np.linspace(0.1, 0.4, 2000))
    in_order, shuffled = (
        estimates(payload, units=units, unit_kind="block")["accuracy"]
        for units in (blocks, rng.permutation(20)[blocks])
    )
    assert width(in_order) > 1.5 * width(shuffled)


@pytest.mark.slow
def test_nmi_on_few_rows_is_covered_although_noise_raises_it(rng):
    def draw(rows):
        labels = rng.integers(3, size=rows)
        clusters = np.where(rng.random(rows) < 0.6, labels, rng.integers(3, size=rows))
        points = np.zeros((rows, 1))
        return ClusteringPredictions(
            clusters, labels.astype(object), np.zeros(rows), points, DistanceSpace("", 9)
        )

    nmi = {"nmi": clustering_metrics()["nmi"]}
    truth = nmi["nmi"].value(draw(100_000))
    limits = [estimate(nmi, [draw(60)], Sample.of_rows(60), SETTINGS)["nmi"].ci for _ in range(400)]
    assert np.mean([low <= truth <= high for low, high in limits]) >= 0.93


def test_a_mean_loss_on_few_groups_stays_above_zero():
    errors = np.repeat([1.0, 2, 2, 3, 4, 20], 10)
    sample = Sample(np.arange(60), np.arange(60) // 10, "group")
    found = estimate(
        regression_metrics(), [RegressionPredictions(np.zeros(60), errors)], sample, SETTINGS
    )
    assert 0 < found["mae"].ci[0] < 1
    assert 0 < found["rmse"].ci[0] < 1


def test_folds_that_share_training_rows_widen_the_interval(rng):
    payload = random_classification(rng, 400)
    apart, shared = estimates(payload), estimates(payload, folds=np.arange(400) % 5)
    for name in ("accuracy", "roc_auc", "brier"):
        assert shared[name].value == apart[name].value
        assert width(shared[name]) / width(apart[name]) == pytest.approx(1.25, abs=0.1)


def test_the_lower_limit_of_a_mean_loss_on_four_groups_is_near_students():
    errors, groups = np.repeat([4.23, 2.63, 2.98, 2.60], 7), np.arange(28) // 7
    payload = RegressionPredictions(np.zeros(28), errors)
    sample = Sample(np.arange(28), groups, "group")
    found = estimate(regression_metrics(), [payload], sample, SETTINGS)["mae"]
    assert found.ci[0] == pytest.approx(1.88, abs=0.15)
    assert found.ci[1] > 4.34
