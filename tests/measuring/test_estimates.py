"""`measure` and `measure_difference`, against scikit-learn, SciPy and sacreBLEU."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

from testonce import InputError, measure, measure_difference

RNG = np.random.default_rng(0)
SCORE = RNG.random(300)
TARGET = (RNG.random(300) < SCORE).astype(int)
DECIDED = (SCORE > 0.5).astype(int)
WEIGHTS, GROUPS = RNG.uniform(0.5, 3, 300), RNG.integers(40, size=300)
WORDS = np.array(["stay", "churn"])
REFERENCES = [f"the {n} cats sat on the mat all day" for n in range(30)]
OUTPUTS = [text.replace("mat", "rug") if n % 3 else text for n, text in enumerate(REFERENCES)]


@pytest.mark.parametrize(
    ("name", "function", "output"),
    [
        ("accuracy", reference.accuracy_score, DECIDED),
        ("F1", reference.f1_score, DECIDED),
        ("auc", reference.roc_auc_score, SCORE),
        ("log_loss", reference.log_loss, SCORE),
        ("mae", reference.mean_absolute_error, SCORE),
        ("r2", reference.r2_score, SCORE),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_name_gives_the_value_of_scikit_learn(name, function, output, weights):
    found = measure(name, TARGET, output, weights=weights, groups=GROUPS)
    assert found.value == pytest.approx(function(TARGET, output, sample_weight=weights))
    assert found.ci[0] < found.value < found.ci[1]
    assert "groups" in found.method


def test_copies_of_rows_in_groups_do_not_narrow_the_interval():
    once = measure("mae", TARGET, SCORE).ci
    copies = [np.repeat(each, 5) for each in (TARGET, SCORE, np.arange(300))]
    assert measure("mae", *copies[:2], groups=copies[2]).ci == pytest.approx(once)


def test_scores_of_many_classes_follow_the_sorted_labels():
    scores, labels = RNG.dirichlet([1, 1, 1], 90), np.array(["b", "c", "a"] * 30)
    expected = reference.log_loss(labels, scores)
    assert measure("log_loss", labels, score=scores).value == pytest.approx(expected)
    decided = np.array([*"abc"])[scores.argmax(axis=1)]
    expected = reference.recall_score(labels, decided, labels=["c"], average=None)[0]
    assert measure("recall/c", list(labels), score=scores).value == pytest.approx(expected)


def test_the_positive_class_is_never_guessed():
    target, decided = WORDS[TARGET], WORDS[DECIDED]
    for output in ({"prediction": decided}, {"score": SCORE}):
        with pytest.raises(InputError, match="positive="):
            measure("f1", target, **output)
    assert measure("accuracy", target, decided).value == pytest.approx(np.mean(target == decided))
    expected = measure("roc_auc", TARGET, SCORE).value
    assert measure("roc_auc", target, SCORE, positive="churn").value == expected
    assert measure("roc_auc", np.array(["no", "yes"])[TARGET], SCORE).value == expected
    both = np.column_stack([SCORE, 1 - SCORE])  # "churn" sorts first
    assert measure("roc_auc", target, score=both, positive="churn").value == expected


def test_an_undefined_value_has_a_reason():
    found = measure("roc_auc", [1, 1, 1], [0.2, 0.4, 0.9])
    assert found.value is None
    assert found.reason


def test_a_function_gets_the_arrays_and_columns_unchanged():
    def profit(target, prediction, fee):
        return np.mean((prediction == "churn") * ((target == "churn") * fee - 1))

    target, decided = pd.Series(WORDS[TARGET]), list(WORDS[DECIDED])
    found = measure(profit, target, decided, columns={"fee": WEIGHTS})
    assert found.value == pytest.approx(np.mean(DECIDED * (TARGET * WEIGHTS - 1)))


def test_a_scorer_reads_scores_and_keeps_its_natural_sign():
    found = measure(reference.get_scorer("neg_brier_score"), TARGET, DECIDED, score=SCORE)
    assert found.value == pytest.approx(reference.brier_score_loss(TARGET, SCORE))
    found = measure(partial(reference.fbeta_score, beta=3), TARGET[:40], DECIDED[:40])
    assert found.value == reference.fbeta_score(TARGET[:40], DECIDED[:40], beta=3)


def test_the_difference_in_accuracy_is_mcnemars_test():
    other = (SCORE > 0.8).astype(int)
    wins, losses = (
        np.sum((a == TARGET) & (b != TARGET)) for a, b in [(DECIDED, other), (other, DECIDED)]
    )
    found = measure_difference("accuracy", TARGET, DECIDED, other)
    assert found.p == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert (found.a, found.difference) == ("first", pytest.approx((wins - losses) / 300))


def test_the_difference_in_a_mean_is_the_paired_t_test():
    def squared_error(target, prediction):
        return np.mean((target - prediction) ** 2)

    target, first, second = TARGET[:127], SCORE[:127], SCORE[:127] ** 4
    expected = stats.ttest_rel((target - first) ** 2, (target - second) ** 2)
    found = measure_difference(squared_error, target, first, second)
    assert found.ci == pytest.approx(tuple(expected.confidence_interval()), rel=0.02)
    assert found.verdict == "better"


def test_a_direction_in_doubt_is_asked_for():
    def gap(target, prediction):
        return np.mean(np.abs(target - prediction))

    with pytest.raises(InputError, match="higher_is_better to False"):
        measure_difference(gap, TARGET, SCORE, 1 - SCORE)
    found = measure_difference(gap, TARGET, SCORE, 1 - SCORE, higher_is_better=False)
    assert found.verdict == "better"


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("f1", TARGET, DECIDED[:5]), {}, "prediction has 5 rows, but target has 300"),
        (("f1", TARGET, SCORE), {}, "Give probabilities as score="),
        (("f1", TARGET), {}, "Give the predictions"),
        (("f1", [], []), {}, "no rows"),
        (("f1", ["a", None], ["a", "b"]), {}, "target is missing at position 1"),
        (("f1", ["0", "1"], [0, 1]), {}, "holds texts"),
        (("f1", [0, 1, 2], [0, 1, 1]), {}, "'f1_macro'"),
        (("mae", [1, 2], [1, np.nan]), {}, "NaN or infinite at position 1"),
        (("mae", [1, 2], [1, 2]), {"weights": [1, -1]}, "negative"),
        (("roc_auc", [0, 1, 2], [0.1, 0.2, 0.3]), {}, "a column for each"),
        (("mae", pd.Series([1, 2, 4], [7, 3, 9]), pd.Series([2, 1, 4], [3, 7, 9])), {}, "order"),
        ((TARGET, DECIDED), {}, "Give the metric first"),
        ((lambda target, prediction: 1 / 0, TARGET, DECIDED), {}, "ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        measure(*arguments, **keywords)


@pytest.mark.slow
class TestThroughTasks:
    def test_an_unknown_name_gets_a_suggestion(self):
        with pytest.raises(InputError, match="Did you mean 'accuracy'"):
            measure("acuracy", TARGET, DECIDED)

    def test_settings_reach_the_metric(self):
        found = measure("fbeta", TARGET, DECIDED, settings={"metrics.beta": 0.5})
        assert found.value == pytest.approx(reference.fbeta_score(TARGET, DECIDED, beta=0.5))

    @pytest.mark.parametrize("name", ["f1", "brier", "mae"])
    def test_the_task_agrees_with_the_direct_way(self, name):
        output = {"prediction": SCORE} if name == "mae" else {"score": SCORE}
        direct = measure(name, TARGET, weights=WEIGHTS, **output)
        settings = {"metrics.resamples": 1000}
        by_task = measure(name, TARGET, weights=WEIGHTS, settings=settings, **output)
        assert by_task.value == pytest.approx(direct.value)
        assert by_task.ci == pytest.approx(direct.ci, rel=0.02)

    def test_texts(self):
        from sacrebleu import corpus_chrf

        expected = corpus_chrf(OUTPUTS, [REFERENCES]).score
        assert measure("chrf", REFERENCES, OUTPUTS).value == pytest.approx(expected)
        both = [[text, text.replace("mat", "rug")] for text in REFERENCES]
        assert measure("chrf", both, OUTPUTS).value == pytest.approx(100)
        assert measure("wer", REFERENCES, OUTPUTS).value == pytest.approx(20 / 270)
        assert measure_difference("bleu", REFERENCES, REFERENCES, OUTPUTS).verdict == "better"

    def test_lists_by_query(self):
        grades, scores = RNG.integers(1, 4, (20, 6)), RNG.random((20, 6))
        found = measure("ndcg@3", grades.ravel(), scores.ravel(), groups=np.arange(120) // 6)
        assert found.value == pytest.approx(reference.ndcg_score(grades, scores, k=3))

    def test_several_labels_a_row(self):
        truth, scores = TARGET.reshape(-1, 4), SCORE.reshape(-1, 4)
        expected = reference.f1_score(truth, scores > 0.5, average="macro")
        assert measure("f1_macro", truth, scores > 0.5).value == pytest.approx(expected)
        lists = [[label for label, has in zip("abcd", row, strict=True) if has] for row in truth]
        found = measure("roc_auc_macro", lists, score=scores)
        assert found.value == pytest.approx(reference.roc_auc_score(truth, scores))

    def test_tables_of_labels_are_matched_by_their_columns(self):
        truth = pd.DataFrame(TARGET.reshape(-1, 4), columns=list("dcba"))
        assert measure("recall/a", truth, truth[list("abcd")]).value == 1

    def test_tags_and_answers(self):
        tags = [["B-PER", "O"], ["B-LOC"]] * 9
        assert measure("recall", tags, [["B-PER", "O"], ["O"]] * 9).value == 0.5
        answers = [["the city", "Paris"], ["Rome"]] * 9
        assert measure("exact_match", answers, ["paris", "Milan"] * 9).value == 0.5

    def test_forecasts(self):
        found = measure("smape", [10.0, 20] * 15, [30.0, 20] * 15, groups=np.arange(30) // 6)
        assert found.value == pytest.approx(0.5)

    def test_a_judge_with_some_labels(self):
        labels = np.where(np.arange(300) < 100, TARGET, np.nan)
        assert measure("judge_mean", labels, score=DECIDED).value == pytest.approx(DECIDED.mean())

    def test_clusters(self):
        expected = reference.adjusted_rand_score(TARGET, DECIDED)
        assert measure("ari", TARGET, DECIDED).value == pytest.approx(expected)

    def test_ratings(self):
        expected = reference.cohen_kappa_score(TARGET, DECIDED)
        found = measure("cohen_kappa", np.column_stack([TARGET, DECIDED]))
        assert found.value == pytest.approx(expected)


@pytest.mark.slow
def test_it_writes_nothing_and_imports_little(tmp_path):
    code = """
import sys, testonce
assert testonce.measure("roc_auc", [0, 1, 0, 1], [0.1, 0.9, 0.6, 0.5]).value == 0.75
assert not {"mlflow", "pandas", "sklearn", "hydra"} & {*sys.modules}
assert testonce.measure("wer", ["a b", "c d"], ["a b", "c e"]).value == 0.25
assert "mlflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["f1", "accuracy", "roc_auc", "average_precision"])
def test_a_scorer_is_told_the_positive_one_of_two_words(name):
    target, prediction = (np.where(flags, "gone", "here") for flags in (TARGET, SCORE > 0.5))
    ours, theirs = (
        measure(metric, target, prediction, score=SCORE, positive="gone")
        for metric in (name, reference.get_scorer(name))
    )
    assert theirs.value == pytest.approx(ours.value)
