import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from testonce.config.evaluation import DecisionSettings
from testonce.inspection.context import Probe
from testonce.tasks.classification.analyses.error_cases import find_twins
from testonce.tasks.classification.analyses.errors import analyse_errors
from tests.inspection.contexts import binary, context_of, multiclass, records, rows_of, with_errors


def listed(section, name):
    return [int(row["Row"]) for row in records(section, name)]


def flagged(section):
    rows = records(section, "confident_errors")
    return [int(row["Row"]) for row in rows if row.get("Check the label")]


BY_SCORES = {"errors": {"suspect_labels": True}}


@pytest.mark.parametrize(("classes", "probabilistic"), [(2, True), (5, True), (5, False)])
def test_most_top_suspects_are_flipped_labels(classes, probabilistic):
    rng = np.random.default_rng(0)
    features, truth = make_classification(
        4000, n_informative=10, n_classes=classes, n_clusters_per_class=1, flip_y=0, random_state=0
    )
    flipped = rng.random(4000) < 0.05
    target = (truth + flipped * rng.integers(1, classes, 4000)) % classes
    model = LogisticRegression().fit(features[2000:], target[2000:])
    scores = (model.predict_proba if probabilistic else model.decision_function)(features[:2000])
    positive = 1 if classes == 2 else None
    payload = multiclass(
        target[:2000], None, scores, probabilistic=probabilistic, positive=positive
    )
    suspects = flagged(analyse_errors(context_of(payload, settings=BY_SCORES)))
    assert len(suspects) == 20
    assert flipped[suspects].mean() > 0.5


def test_examples_are_ranked_by_confidence_and_seeds_must_agree_on_a_suspect():
    target, score = [1, 1, 0, 0, 0, 0, 1, 0], np.array([0.95, 0.55, 0.1, 0.4, 0.8, 0.99, 0.3, 0.98])
    doubter = binary(target, score=np.where(score == 0.98, 0.49, score))
    section = analyse_errors(
        context_of(*[binary(target, score=score)] * 9, doubter, settings=BY_SCORES)
    )
    assert flagged(section) == [5]
    assert listed(section, "confident_errors") == [5, 7, 4, 6]
    assert listed(section, "unsure_correct") == [1, 3, 2, 0]


TEXTS = ["Where is my card?", "where is my card", "The card never came.", "My rent is late."]
TEXT_ERRORS = multiclass([0, 1, 1, 2], None, np.eye(3)[[0, 0, 0, 2]] * 0.94 + 0.02)


def analyse_texts(frame=None, **fields):
    frame = pd.DataFrame({"text": TEXTS}) if frame is None else frame
    return analyse_errors(context_of(TEXT_ERRORS, frame=frame, texts=["text"], **fields))


def test_a_label_is_flagged_where_the_same_text_has_the_predicted_one():
    section = analyse_texts()
    assert (listed(section, "confident_errors"), flagged(section)) == ([1, 2], [1])
    assert "Check the label of 1 error" in " ".join(section.text)
    assert section.highlights == []


def test_a_replaced_or_added_word_makes_another_text():
    ask = "how long does it usually take for a new {} to arrive at my home address".format
    [twins] = find_twins(
        [ask("card")], [ask("transfer"), ask("card").upper() + ", please?", ask("card not")]
    )
    assert twins.tolist() == [1]


def test_the_same_text_may_be_a_training_row():
    train = rows_of(pd.DataFrame({"text": ["the card never came"]}), ["text"])
    train.frame[train.roles.target] = "c0"
    assert flagged(analyse_texts(probe=Probe({}, train))) == [1, 2]


@pytest.mark.parametrize(
    "fields",
    [
        {"frame": pd.DataFrame({"text": TEXTS, "tenure": [1.0, 2, 3, 4]})},
        {"settings": {"errors": {"suspect_labels": False}}},
        {"decision_settings": DecisionSettings(reject_label="c1")},
        {"decision_settings": DecisionSettings(reject_label="c1"), "settings": BY_SCORES},
    ],
)
def test_outcomes_and_out_of_scope_rows_are_not_suspected(fields):
    section = analyse_texts(**fields)
    assert (listed(section, "confident_errors"), flagged(section)) == ([1, 2], [])
    assert "Check the label" not in " ".join(section.text)


def test_confused_pairs_count_both_directions_once():
    section = analyse_errors(context_of(multiclass([0, 1, 1, 2, 2, 2], [1, 0, 0, 0, 0, 2])))
    assert [list(row.values()) for row in records(section, "confused_pairs")] == [
        ["c1", "c0", 2, 1, 0.6],
        ["c2", "c0", 2, 0, 0.4],
    ]
    assert "Without scores" in section.text[0]


def test_tags_come_with_their_error_rates():
    frame = pd.DataFrame({"text": ["it is not here"] * 40 + ["it is right here"] * 160})
    wrong = np.isin(np.arange(200), range(20, 56))
    section = analyse_errors(context_of(with_errors(wrong), frame=frame, texts=["text"]))
    (row,) = records(section, "error_tags")
    assert (row["Tag"], row["Rows"]) == ("text contains a negation", 40)
    assert (row["Error rate"].value, row["Error rate elsewhere"].value) == (0.5, 0.1)
    assert "Where text contains a negation, the error rate is 50.0%" in section.text[1]


def test_identical_rows_with_different_labels_force_errors():
    frame = pd.DataFrame({"x": [1.0, 1, 1, 2, 2, 3]})
    section = analyse_errors(context_of(binary([0, 0, 1, 0, 1, 1], [0] * 6), frame=frame))
    assert "at least 2 errors" in section.text[-1]


def test_a_long_text_is_not_cut_inside_a_card_number():
    frame = pd.DataFrame({"text": ["word " * 58 + "4111 1111 1111 1111"]})
    section = analyse_errors(context_of(binary([1], score=[0.4]), frame=frame, texts=["text"]))
    assert records(section, "confident_errors")[0]["Input"].endswith("word [card]")


def test_no_errors_no_sheet():
    section = analyse_errors(context_of(binary([0, 1], [0, 1])))
    assert (section.text, section.tables) == (["The model to deploy is wrong on 0 of 2 rows."], [])


def test_no_floor_is_claimed_from_columns_that_the_predictions_do_not_rest_on():
    target = np.arange(40) % 2
    context = context_of(
        binary(target, target ^ (np.arange(40) < 3)), frame=pd.DataFrame({"a": [1] * 40})
    )
    assert "any model" not in " ".join(analyse_errors(context).text)
