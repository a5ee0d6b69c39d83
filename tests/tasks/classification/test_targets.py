"""Targets that are not one class a row."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import testonce
from testonce.core.errors import InputError
from testonce.data.table import Table
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.tasks.classification.analyses.error_cases import find_label_errors
from testonce.tasks.classification.targets import refuse_label_lists, warn_of_class_counts
from tests.leakage.check_inputs import make_rows
from tests.projects import churn
from tests.tasks.scoring import read_for_score, values_of

TAGS = [["cat"], ["cat", "dog"], ["dog", "bird"], ["bird"], ["dog"], ["bird", "cat", "dog"]]
WRITERS = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "array": np.array,
    "Python": str,
    "NumPy": lambda tags: str(np.array(tags)),
    "PostgreSQL": lambda tags: "{" + ",".join(tags) + "}",
    **{repr(separator): separator.join for separator in [",", ", ", ";", " | ", " ", "、"]},
    **{repr(separator): separator.join for separator in ["/", " & ", "+", " and "]},
}


def refuse(cells):
    refuse_label_lists(Table(pd.DataFrame({"y": pd.Series(cells, dtype=object)}), "t.csv"), "y")


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_lists_of_labels_are_refused_however_they_are_written(write):
    with pytest.raises(InputError, match=r"t\.csv, row 2: 'y' holds several labels"):
        refuse([write(tags) for tags in TAGS])


@pytest.mark.parametrize(
    "cells",
    [
        ["a,b", "b,c", "a,c"],
        ["3", "10", "3,10"],
        [[0, 1, 0], [1, 1, 0]],
        ["[0. 1. 0.]", "[1. 1. 0.]"],
        [[1], [2], [1, 2], [3, 4]],
        [[0, 2], [1, 3]],
        ["a/b", "b/a", "a/c", "c/a", "b/c", "c/b"],
        ["a", "b", "c", "d", "a b c", "a b d", "b c d"],
    ],
)
def test_lists_of_numbers_and_lists_without_a_single_label_are_refused(cells):
    with pytest.raises(InputError, match="several labels"):
        refuse(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["Washington, DC", "Washington", "Portland, OR", "Portland, ME"],
        ["Black, non-Hispanic", "White, non-Hispanic", "Asian, non-Hispanic", "Hispanic"],
        ["Home|Lamps", "Home|Rugs", "Toys|Dolls", "Toys|Other", "Home|Other", "Home"],
        ["(0, 10]", "(10, 20]", "[20, 30)"],
        ["[0, 10]", "[10, 20]", "[21, inf]"],
        ["[0,10]", "(10,20]", "(20,Inf]", "(missing)"],
        ["[0 - 10]", "[11 - 20]"],
        ["1", "1,5", "2", "2,5", "5"],
        ["positive", "very positive", "negative", "very negative"],
        ["blue", "green", "blue green"],
        ["(none)", "(not known)", "[a] or [b]"],
        [["a"], ["b"], ["c, d"]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
        ["a", "b", "a+b"],
        ["North", "South", "East", "West", "North East", "North West", "South East", "South West"],
        ["North", "East", "North East", "North North East", "East North East"],
        ["Red", "Blue", "Green", "Yellow", "Blue Green", "Red Yellow", "Yellow Green"],
        ["Food", "Drink", "Food & Drink", "R&D", "N/A"],
        ["3+3", "3+4", "4+3", "3+5", "5+3", "4+5", "5+4"],
        ["a to b", "b to a", "a to c", "c to a", "b to c", "c to b"],
    ],
)
def test_labels_that_only_resemble_lists_are_classes(cells):
    assert refuse(cells) is None


def test_the_emotions_and_genres_of_real_tables_are_refused(shared_data):
    emotions = pd.read_csv(shared_data / "goemotions/dev.tsv", sep="\t", header=None)[1]
    genres = pd.read_csv(shared_data / "movielens_small/movies.csv")["genres"]
    for cells in (emotions, genres):
        with pytest.raises(InputError, match="several labels"):
            refuse(cells)


@pytest.mark.slow
def test_run_and_score_refuse_lists(project):
    with pytest.raises(InputError, match="row 2: 'churned' holds several labels"):
        project.run(churn().assign(churned=TAGS * 100))
    table = pd.DataFrame({"tags": TAGS, "first": [tags[0] for tags in TAGS]})
    for target, prediction in [("tags", "first"), ("first", "tags")]:
        with pytest.raises(InputError, match="row 2: 'tags' holds several labels"):
            testonce.score(data={"path": table, "target": target, "prediction": prediction})


@pytest.mark.parametrize("separator", ["/", " & ", " "])
def test_predictions_that_list_the_labels_in_another_order_are_refused(separator):
    truth = ["c", f"a{separator}b"] * 20
    table = pd.DataFrame({"y": truth, "p": [label[::-1] for label in truth]})
    with pytest.raises(InputError, match="row 2: 'p' holds several labels"):
        read_for_score(table, {"data": {"target": "y", "prediction": "p"}})


def test_a_key_vouches_for_classes_that_look_like_lists():
    labels = ["blue", "green", "blue green", "green blue"]
    table = pd.DataFrame({"y": labels * 10, "p": ["blue, green", *labels[1:]] * 10})
    data = {"target": "y", "prediction": "p"}
    with pytest.raises(InputError, match=r"data\.single_label=true"):
        read_for_score(table, {"data": data})
    task, context = read_for_score(table, {"data": data | {"single_label": True}})
    assert values_of(task, context)["accuracy"] == 0.75


def measurements(seed, size=800):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(size, 3)), columns=list("abc")), rng


COUNTS = {
    "bell": lambda x, rng: rng.binomial(16, 0.5, len(x)),
    "mostly zero": lambda x, rng: np.minimum(rng.poisson(np.exp(x.a - 0.3)), 12),
    "even": lambda x, rng: pd.qcut(x.a - x.b + rng.normal(size=len(x)), 10, labels=False) / 2,
}


@pytest.mark.parametrize("count", COUNTS.values(), ids=COUNTS)
def test_a_count_points_to_regression(count):
    for seed in range(10):
        frame, rng = measurements(seed)
        (warning,) = warn_of_class_counts(make_rows(frame.assign(y=count(frame, rng))))
        assert "task=regression" in warning


@pytest.mark.slow
def test_numbered_classes_are_seldom_taken_for_a_count():
    assert (
        warn_of_class_counts(make_rows(datasets.load_digits(as_frame=True).frame, "target")) == []
    )
    alarms = 0
    for seed in range(100):
        frame, rng = measurements(seed)
        classes = rng.integers(8, 21)
        y = rng.choice(classes, len(frame), p=rng.dirichlet(np.full(classes, 3)))
        frame += rng.normal(size=(classes, 3))[y]
        alarms += len(warn_of_class_counts(make_rows(frame.assign(y=y))))
    assert alarms <= 2


@pytest.mark.slow
def test_a_run_on_a_count_says_so(project):
    frame, rng = measurements(0, 300)
    result = project.run(frame.assign(churned=COUNTS["even"](frame, rng)), model="linear")
    card = (result.folder / "model_card.md").read_text(encoding="utf-8")
    assert "Set task=regression" in card.replace("\\", "")


def test_a_model_that_is_unsure_of_every_class_doubts_no_label():
    target = np.arange(100) % 10
    scores = np.full((100, 10), 0.7 / 9)
    scores[np.arange(100), target] = 0.3
    scores[:2] = [[0.01, 0.35, *[0.08] * 8], [0.91, *[0.01] * 9]]
    payload = ClassificationPredictions(
        tuple("abcdefghij"), target, scores.argmax(axis=1), scores, True, None
    )
    assert find_label_errors([payload]).tolist() == [1]
