import numpy as np
import pandas as pd
import pytest

from testonce.runtime.foreign import Foreign
from testonce.runtime.label_scores import is_label_scores, read_label_scores
from testonce.runtime.native import NativeColumns

CLASSES = ("bad", "fair", "good")


def pairs(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (pairs(GOOD=0.7, BAD=0.2, FAIR=0.1), [0.2, 0.1, 0.7]),
        (pairs(good=0.7, bad=0.2), [0.2, 0.1, 0.7]),
        ({"label": "good", "score": 0.7}, [0.15, 0.15, 0.7]),
        ({"labels": ["fair", "good", "bad"], "scores": [0.5, 0.4, 0.1]}, [0.1, 0.5, 0.4]),
    ],
)
def test_each_shape_of_a_pipeline_is_read_by_label(row, expected):
    for answer in ([row, row], pd.Series([row, row], index=[7, 3])):
        assert is_label_scores(answer)
        np.testing.assert_allclose(read_label_scores(answer, CLASSES), [expected] * 2)


def test_unnamed_outputs_stand_for_numbered_classes_only():
    assert read_label_scores(pairs(LABEL_0=0.75), ("1", "0")).tolist() == [[0.25, 0.75]]
    with pytest.raises(ValueError, match="'LABEL_0' is not among"):
        read_label_scores(pairs(LABEL_0=0.75), CLASSES)


@pytest.mark.parametrize(
    "answer", [[], ["good"], [[0.2, 0.8]], np.eye(2), pd.DataFrame({"a": [1]})]
)
def test_other_answers_are_left_alone(answer):
    assert not is_label_scores(answer)


def test_a_function_may_return_what_a_pipeline_does():
    model = Foreign(
        lambda rows: pairs(NO=0.9, YES=0.6), ["text"], NativeColumns(), {}, ("no", "yes")
    )
    scores, kind = model.ask(pd.DataFrame({"text": ["a", "b"]}))
    assert kind == "probabilities"
    np.testing.assert_allclose(scores, [[0.9, 0.1], [0.4, 0.6]])
