"""Multilabel and tagging metrics against scikit-learn and seqeval, on random predictions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import scheme as schemes

from testonce.config.evaluation import MetricSettings
from testonce.core.outputs import Sample
from testonce.metrics.multilabel import MultilabelPredictions, encode_set, multilabel_metrics
from testonce.metrics.tagging import tagging_metrics
from testonce.runtime.entities import find_entities, join_items, split_items, write_tags
from testonce.stats.estimates import estimate
from tests.metrics.many_labels import (
    LABELS,
    TYPES,
    multilabel_reference,
    random_multilabel,
    random_tagging,
    tagging_reference,
)


@pytest.mark.slow
@settings(max_examples=6)
@given(seed=st.integers(0, 9999), tied=st.booleans(), weighted=st.booleans())
def test_multilabel_metrics_agree_with_scikit_learn(seed, tied, weighted):
    rng = np.random.default_rng(seed)
    payload = random_multilabel(rng, 90, tied)
    weights = rng.exponential(size=90) if weighted else None
    for name, metric in multilabel_metrics(LABELS).items():
        expected = multilabel_reference(name, payload, weights)
        assert metric.value(payload, weights) == pytest.approx(expected), name


@pytest.mark.parametrize(
    ("positions", "scheme", "theirs"),
    [
        ("BI", None, None),
        ("BIES", None, None),
        ("IE", None, None),
        ("BI", "IOB2", schemes.IOB2),
        ("IE", "IOE2", schemes.IOE2),
        ("BIES", "IOBES", schemes.IOBES),
        ("BILU", "IOBES", schemes.BILOU),
    ],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 9999))
def test_tagging_metrics_agree_with_seqeval_in_both_modes(positions, scheme, theirs, seed):
    payload = random_tagging(np.random.default_rng(seed), 40, positions, scheme)
    mode = {"mode": "strict", "scheme": theirs} if scheme else {}
    metrics = tagging_metrics(TYPES)
    for name in ("precision", "recall", "f1", "f1_macro", "f1/TYPE", "recall/creative-work"):
        assert metrics[name].value(payload) == pytest.approx(
            tagging_reference(name, payload, **mode)
        ), name


@pytest.mark.parametrize("scheme", ["IOB2", "IOE2", "IOBES"])
@given(tags=st.lists(st.sampled_from(["O", "B-x", "I-x", "E-x", "S-y", "I-y"]), max_size=9))
def test_written_tags_are_read_back_as_the_same_entities(scheme, tags):
    entities = find_entities(tags)
    assert find_entities(write_tags(entities, len(tags), scheme), scheme) == entities


@given(items=st.lists(st.text(' []",1a\n', max_size=3), max_size=4))
def test_any_tokens_survive_as_one_text(items):
    assert split_items(join_items(items)) == items


def test_a_label_that_the_system_cannot_know_counts_as_missed():
    true, predicted = (np.array([encode_set(each)], dtype=object) for each in ("az", "a"))
    payload = MultilabelPredictions(("a", "b"), true, predicted, np.array([[0.9, 0.1]]))
    metrics = multilabel_metrics(payload.labels)
    assert metrics["recall_micro"].value(payload) == 0.5
    assert metrics["lrap"].value(payload) == pytest.approx((1 + 2 / 3) / 2)
    assert metrics["f1/b"].value(payload) is None


def test_the_interval_of_the_brier_score_is_as_wide_as_the_rows_vary():
    payload = random_multilabel(np.random.default_rng(0), 800)
    sample = Sample(np.arange(800), np.arange(800))
    found = estimate(multilabel_metrics(payload.labels), [payload], sample, MetricSettings())
    error = ((payload.scores - payload.truth) ** 2).mean(axis=1).std() / 800**0.5
    assert np.ptp(found["brier"].ci) == pytest.approx(2 * 1.96 * error, rel=0.15)
