import numpy as np
import pandas as pd
import pytest

from testonce.core.errors import InputError
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.text_classifier import PretrainedClassifier
from testonce.tasks.classification.pretrained import match_outputs

OUTPUTS = ["NEGATIVE", "NEUTRAL", "POSITIVE"]


def test_outputs_are_matched_by_name_or_as_stated():
    classes = ["positive", "negative"]
    assert match_outputs(OUTPUTS, classes, {"NEUTRAL": None}).tolist() == [[0, 1], [0, 0], [1, 0]]
    merged = match_outputs(OUTPUTS, classes, {"NEUTRAL": "negative"})
    assert merged.tolist() == [[0, 1], [0, 1], [1, 0]]
    assert match_outputs(["LABEL_0", "LABEL_1"], ["1", "0"], {}).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("classes", "stated", "message"),
    [
        (["0", "1", "2"], {}, "'NEGATIVE' is none of"),
        (["negative", "positive"], {"NEUTRL": None}, "Did you mean 'NEUTRAL'"),
        (["negative", "positive"], {"NEUTRAL": "meh"}, "names 'meh'"),
        (["negative", "neutral", "positive", "mixed"], {}, "stands for 'mixed'"),
    ],
)
def test_a_label_is_never_matched_by_a_guess(classes, stated, message):
    with pytest.raises(InputError, match=message):
        match_outputs(OUTPUTS, classes, stated)


@pytest.mark.slow
def test_the_scores_are_those_of_the_librarys_pipeline(neural):
    from transformers import pipeline

    from testonce.runtime.label_scores import read_label_scores

    name, classes = (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ["positive", "negative"],
    )
    texts, pretrained = (
        ["A fine film.", "It was long, and then it ended.", "so " * 600],
        Pretrained.find(name),
    )
    network = pretrained.network("AutoModelForSequenceClassification")
    theirs = pipeline("text-classification", network, tokenizer=pretrained.tokenizer())
    expected = read_label_scores(theirs(texts, top_k=None, truncation=True), classes)
    rows, outputs = pd.DataFrame({"text": texts}), ["NEGATIVE", "POSITIVE"]
    for stated in ({}, {"NEGATIVE": None}):
        ours = PretrainedClassifier(pretrained, ["text"], match_outputs(outputs, classes, stated))
        np.testing.assert_allclose(ours.respond(rows), expected, atol=1e-5)
