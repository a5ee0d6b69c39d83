import re

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

from testonce.config.evaluation import DecisionSettings
from testonce.runtime.decisions import Rule
from testonce.tasks.classification.analyses.decisions import analyse_decisions
from testonce.tasks.classification.analyses.fairness import analyse_fairness
from testonce.tasks.classification.analyses.threshold_curves import trace_threshold_curves
from tests.inspection.contexts import binary, context_of, multiclass


def scored(seed=0, count=400, **fields):
    rng = np.random.default_rng(seed)
    score = rng.random(count)
    return binary(rng.random(count) < score, score=score, **fields)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("has_costs", [False, True])
def test_each_point_is_what_the_rule_with_that_threshold_gives(size, has_costs):
    rng = np.random.default_rng(size)
    logits, weights = rng.normal(size=(300, size)), rng.uniform(0.5, 2, 300)
    target, scores = (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(logits, axis=1)
    costs = rng.uniform(1, 5, (size, size)) * (1 - np.eye(size)) if has_costs else None
    in_use = Rule({1: 0.3}, costs).decide(scores)
    payload = multiclass(target, in_use, scores, positive=1 if size == 2 else None)
    curve = trace_threshold_curves(payload, weights, costs, named=["c1"])[0]
    assert (curve.label, len(curve.points) > 15) == ("c1", True)
    for point in [curve.chosen, *curve.points[::4]]:
        decided = Rule({1: 0.3 if point.threshold is None else point.threshold}, costs).decide(
            scores
        )
        shares = confusion_matrix(target, decided, sample_weight=weights, normalize="all")
        hits = shares[1, 1]
        assert [
            point.true_positives,
            point.false_positives,
            point.false_negatives,
            point.errors,
        ] == pytest.approx(
            [hits, shares[:, 1].sum() - hits, shares[1].sum() - hits, 1 - shares.trace()]
        )
        assert point.cost == (pytest.approx((shares * costs).sum()) if has_costs else None)


def test_thresholds_are_never_tried_on_test_rows():
    validation = analyse_decisions(context_of(scored()))
    tested = analyse_decisions(context_of(scored(1, 90), partition="test", validation=validation))
    assert tested.thresholds == validation.thresholds
    assert tested.thresholds[0].rows == 400
    unsplit = analyse_decisions(context_of(scored(), partition="test"))
    assert (unsplit.thresholds, "data.partition" in unsplit.text[-1]) == ([], True)


@pytest.mark.parametrize("payload", [binary([0, 1], [0, 1]), binary([0, 1], score=[0.4, 0.4])])
def test_there_is_no_curve_without_scores_that_differ(payload):
    assert trace_threshold_curves(payload, None) == []


@pytest.mark.parametrize(("referred", "said"), [(177, ["17.7% of cases"]), (104, [])])
def test_more_cases_in_review_than_planned_are_a_finding(referred, said):
    payload = scored(count=1000, referred=np.arange(1000) < referred)
    section = analyse_decisions(context_of(payload, decision_settings=DecisionSettings(review=0.1)))
    texts = [highlight.text for highlight in section.highlights]
    assert [re.search(r"\S+ of cases", t)[0] for t in texts if "more than the 10%" in t] == said


def test_a_gap_is_the_difference_of_the_rates_beside_it_whatever_the_other_seeds_do():
    group, target = np.repeat(["a", "b"], 1000), np.tile([0, 1], 1000)
    rng = np.random.default_rng(0)
    seeds = [
        binary(target, target | (rng.random(2000) < np.where(group == "a", 0.04, rate)))
        for rate in (0.2, 0.4)
    ]
    (found,) = analyse_fairness(context_of(*seeds, subgroups={"g": group})).highlights
    low, high, gap = map(float, re.findall(r"\d+\.\d", found.text)[:3])
    assert gap == pytest.approx(high - low)
    assert found.harm == pytest.approx(gap / 100 / 4)


def test_a_gap_that_rounding_moves_says_so():
    group, target = np.repeat(["a", "b"], 1200), np.tile([0, 1], 1200)
    alarms = np.tile(np.arange(1200), 2) < np.where(group == "a", 2 * 50, 2 * 148)
    context = context_of(binary(target, target | alarms), subgroups={"g": group})
    (found,) = analyse_fairness(context).highlights
    assert "8.3% (a) to 24.7% (b): a gap of 16.3 points before rounding" in found.text
