import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from testonce.tasks.classification.analyses.performance import (
    analyse_performance,
    describe_dominant_errors,
)
from tests.inspection.contexts import binary, context_of, multiclass, named


def test_binary_charts_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    score, weights = rng.random(150) ** 2, rng.uniform(1, 3, 150)
    first = binary(rng.random(150) < score, score=score)
    other = binary(first.target, score=1 - score)
    section = analyse_performance(context_of(first, other, weights=weights))

    counts = metrics.confusion_matrix(first.target, first.prediction, sample_weight=weights)
    assert np.allclose(named(section.charts, "confusion_matrix").counts, counts)
    roc, _, rule = named(section.charts, "roc").lines
    area = metrics.roc_auc_score(first.target, score, sample_weight=weights)
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(area)
    assert np.less_equal(roc.low, roc.y).all()
    assert [*rule.x, *rule.y] == pytest.approx(counts[:, 1] / counts.sum(axis=1))
    prevalence = named(section.charts, "precision_recall").lines[1]
    assert prevalence.y[0] == pytest.approx(np.average(first.target, weights=weights))


def test_the_positive_class_may_come_first():
    payload = multiclass([0, 0, 1, 1, 1], [0, 1, 1, 1, 1], classes=("churn", "stay"), positive=0)
    assert "50.0% of the rows of 'churn'" in analyse_performance(context_of(payload)).text[0]


def test_many_classes_get_pooled_curves():
    rng = np.random.default_rng(0)
    payload = multiclass(rng.integers(4, size=40), scores=softmax(rng.normal(size=(40, 4)), axis=1))
    chart = named(analyse_performance(context_of(payload)).charts, "precision_recall")
    assert "micro average" in chart.note
    assert chart.lines[1].y == [0.25, 0.25]


def test_without_scores_it_says_why_there_are_no_curves():
    section = analyse_performance(context_of(binary([0] * 90 + [1] * 10, [0] * 100)))
    assert [chart.name for chart in section.charts] == ["confusion_matrix"]
    assert "need scores" in section.text[-1]


def test_it_warns_of_an_ignored_class():
    section = analyse_performance(context_of(multiclass([0, 1] * 45 + [2] * 10, [0, 1] * 50)))
    dominant, unpredicted = (highlight.text for highlight in section.highlights)
    assert dominant.startswith("One class makes most of the errors: 'c2' has 10 of the 10 errors")
    assert unpredicted == "The model never predicts 'c2', the true class of 10 rows."


def decisions_from(counts):
    cells = np.repeat(np.arange(np.size(counts)), np.ravel(counts))
    return multiclass(*np.divmod(cells, len(counts)))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([[95, 3, 2], [2, 95, 3], [40, 43, 17]], "'c2' has 83 of the 93 errors (89.2%)"),
        ([[900, 50, 50], [5, 90, 5], [5, 5, 90]], None),  # it is only large
        ([[90, 5, 5], [7, 86, 7], [12, 13, 75]], None),  # chance could give that
        ([[10, 1, 0], [0, 10, 0], [3, 3, 4]], None),  # the errors are too few
        ([[90, 10], [50, 50]], None),
        (
            np.eye(6, dtype=int) * 40 + [[9, 0, 0, 0, 0, 1]] * np.ones((6, 1), int),
            "45 of the 50 errors (90.0%) are rows taken for 'c0'",
        ),
    ],
)
def test_a_class_is_named_only_if_it_has_far_more_than_its_share_of_errors(counts, expected):
    found = describe_dominant_errors(decisions_from(counts))
    assert [expected in text for text in found] == [True] if expected else found == []


def test_rejections_are_not_named_where_no_row_is_out_of_scope():
    counts = np.diag([200] * 8 + [0])
    counts[:8, 8] = 10
    deployed = decisions_from(counts)
    assert describe_dominant_errors(deployed)
    for spelling in (deployed.classes[8], deployed.classes[8].upper()):
        assert not describe_dominant_errors(deployed, reject=spelling)
