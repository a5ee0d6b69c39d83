"""Out-of-scope rows, the review band's cut-off, and the keyword baseline under a ranking metric."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import testonce
from testonce.config.evaluation import DecisionSettings
from testonce.core.errors import InputError
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import ClassHead, Rule
from testonce.runtime.keywords import KeywordCounts, KeywordRules
from testonce.splitting.codes import ClassCodes
from testonce.splitting.feasibility import check_class_coverage
from testonce.tasks.classification.heads import describe_rule
from testonce.tasks.classification.rejection import RejectionPolicy, warn_of_scope
from testonce.tasks.classification.thresholds import DecisionPolicy
from tests.tasks.scoring import read_for_score, values_of

CLASSES = ("a", "b", "c", "other")


def scored(rows=600, out_of_scope=0.2):
    """A model that knows three classes, and is less sure of the rows of a fourth."""
    rng = np.random.default_rng(0)
    target = np.where(rng.random(rows) < out_of_scope, 3, rng.integers(3, size=rows))
    scores = softmax(rng.normal(size=(rows, 3)) * 0.7 + 3 * np.eye(4)[target, :3], axis=1)
    return np.column_stack([scores, np.zeros(rows)]), target


def fit(policy, scores, target):
    policy = policy.for_counts(np.bincount(target, minlength=4))
    truth = ClassificationPredictions(CLASSES, target, target)
    return policy.fit(Rule(), scores, truth, np.ones(len(target)))


def table_of(scores, target):
    columns = {f"p_{label}": scores[:, i] for i, label in enumerate("abc")}
    return pd.DataFrame({"intent": np.array(CLASSES)[target], **columns})


def test_the_cut_off_is_nearly_the_best_of_all():
    scores, target = scored()

    def goal(prediction):
        return np.mean([(prediction == target)[rows].mean() for rows in (target == 3, target < 3)])

    best = scores.max(axis=1)
    possible = max(goal(np.where(best < cut, 3, scores.argmax(axis=1))) for cut in best)
    assert goal(fit(RejectionPolicy(3), scores, target).decide(scores)) > possible - 0.005


@pytest.mark.parametrize(("share", "limit", "expected"), [(0, None, 0.05), (0.2, 0.02, 0.02)])
def test_few_rows_in_scope_are_rejected_without_rows_to_tune_on_or_under_a_limit(
    share, limit, expected
):
    scores, target = scored(out_of_scope=share)
    rule = fit(RejectionPolicy(3, max_rejected=limit), scores, target)
    assert expected - 0.01 < (rule.decide(scores) == 3)[target < 3].mean() <= expected


def test_scores_from_elsewhere_need_no_column_for_the_reject_label_but_a_cut_off():
    scores, target = scored()
    data = {"data": {"target": "intent", "score": "p_"}}
    stated = {"decision": {"reject_label": "other", "reject_below": 0.7}}
    values = values_of(*read_for_score(table_of(scores, target), data, stated))
    is_kept = scores.max(axis=1) >= 0.7
    assert values["out_of_scope_recall"] == pytest.approx((~is_kept)[target == 3].mean())
    right = is_kept & (scores.argmax(axis=1) == target)
    assert values["in_scope_accuracy"] == pytest.approx(right[target < 3].mean())
    for name, reference in (
        ("roc_auc", roc_auc_score),
        ("average_precision", average_precision_score),
    ):
        expected = np.mean([reference(target == code, scores[:, code]) for code in range(3)])
        assert values[name] == pytest.approx(expected)
    for decision, message in (({}, "needs a cut-off"), ({"reject_below": 70}, "between 0 and 1")):
        stated = {"decision": {"reject_label": "other", **decision}}
        with pytest.raises(InputError, match=message):
            read_for_score(table_of(scores, target), data, stated)


@pytest.mark.parametrize(
    ("primary", "tuned"),
    [("accuracy", "accuracy"), ("log_loss", None), ("in_scope_accuracy", None)],
)
def test_the_cut_off_follows_a_primary_metric_that_weighs_both_sides(primary, tuned):
    stated = {"metric": primary, "decision": {"reject_label": "other", "reject_below": 0.7}}
    data = {"data": {"target": "intent", "score": "p_"}}
    task, _ = read_for_score(table_of(*scored(60)), data, stated)
    metric = RejectionPolicy.for_task(task, CLASSES).metric
    assert (metric and metric.name) == tuned
    served = pd.DataFrame({"target": "a", "prediction": ["a", None], "failure": ["", "HTTP 500"]})
    assert task.metrics["accuracy"].value(task.restore(served)) == 0.5


def test_a_misspelt_label_and_a_cut_off_without_one_are_noticed():
    codes = np.array([0, 1, 2])
    [warning] = warn_of_scope(ClassificationPredictions(("a", "b", "oos", "oss"), codes, codes), 3)
    assert "If you meant 'oos'" in warning
    [warning] = warn_of_scope(ClassificationPredictions(("0", "1", "2", "-1"), codes, codes), 3)
    assert "meant" not in warning
    with pytest.raises(ValueError, match="need reject_label"):
        DecisionSettings(reject_below=0.5)


def test_the_rule_in_words_gives_the_review_band():
    policy = DecisionPolicy("10% go to review")
    two = ClassHead(("no", "yes"), "probabilities", rule=Rule({1: 0.3}, review_below=0.125))
    assert describe_rule(two, policy, None, np.eye(2)).endswith("a score between 0.175 and 0.425")
    many = ClassHead(CLASSES, "probabilities", rule=Rule(review_below=0.6))
    assert describe_rule(many, policy, None, np.eye(len(CLASSES))).endswith(
        "whose highest score is below 0.6"
    )


def test_keyword_counts_rank_texts_and_keep_the_rules_boundary():
    texts, labels = ["win a prize", "win", "lunch", "see you", "ok"], np.array([1, 1, 0, 0, 0])
    words = {1: ["win", "prize"]}
    margins = KeywordCounts(words).fit(texts, labels).decision_function(texts)
    assert margins.tolist() == [1.5, 0.5, -0.5, -0.5, -0.5]
    assert (KeywordRules(words).fit(texts, labels).predict(texts) == (margins > 0)).all()


def test_train_may_lack_the_reject_label_but_no_other():
    classes = ClassCodes.of(np.array(["a", "b", "a", "b", "Other"], dtype=object), 5)
    parts = np.array(["train", "train", "validation", "validation", "validation"], dtype=object)
    assert check_class_coverage(classes, parts, strict=True, hint="", reject_label="other") == []
    with pytest.raises(InputError, match=r"no row of class 'Other'.*decision\.reject_label"):
        check_class_coverage(classes, parts, strict=True, hint="")


@pytest.mark.slow
def test_a_label_that_only_test_rows_have_is_rejected_by_the_frozen_cut_off(project):
    scores, target = scored()
    table = table_of(scores, target)
    table["part"] = np.where((target == 3) | (table.index % 2 == 0), "test", "validation")
    data = {"path": table, "target": "intent", "score": "p_", "partition": "part"}
    settings = {"decision": {"reject_label": "other", "review": 0.1}, "metrics.resamples": 100}
    result = testonce.score({"data": data, "preset": "quick"}, settings, stop_after="test")
    system, metrics = result.summary["system"], result.summary["metrics"]
    stored = pd.read_parquet(result.folder / "predictions.parquet").query("partition == 'test'")
    best = stored[["score_a", "score_b", "score_c"]].max(axis=1)
    assert ((stored["prediction"] == "other") == (best < system["reject_below"])).all()
    assert (stored["referred"] == (best < system["review_below"])).all()
    assert metrics["validation"]["out_of_scope_recall"]["value"] is None
    recall = (stored["prediction"] == "other")[stored["target"] == "other"].mean()
    assert metrics["test"]["out_of_scope_recall"]["value"] == pytest.approx(recall)
    assert recall > 0.3
    for page in ("report.html", "model_card.md"):
        text = (result.folder / page).read_text("utf-8")
        assert f"whose highest score is below {system['review_below']:.3g}" in text
        assert "One class makes most of the errors" in text
