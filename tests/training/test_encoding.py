"""Categories of many levels, and what the built-in encoding keeps of people's values."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from testonce.runtime.steps import TOKEN
from testonce.runtime.vocabulary import (
    LevelCodes,
    OrdinalLevels,
    TargetMeans,
    TermCounts,
    as_hashed,
)
from tests.training.helpers import develop, value


def shops(rows=7000, levels=600, seed=0):
    """A synthetic table whose label depends on the shop alone, and each row's true log-odds."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(levels, size=rows)
    odds = rng.normal(0, 2, levels)[shop]
    table = pd.DataFrame({"shop": [f"S{s}" for s in shop], "noise": rng.normal(size=rows)})
    return table.assign(churned=rng.random(rows) < 1 / (1 + np.exp(-odds))), odds


@pytest.mark.slow
@pytest.mark.parametrize("model", ["boosting", "linear"])
def test_every_level_of_a_wide_category_counts(model):
    table, odds = shops()
    prepared, candidate = develop(table, {"model": model})
    assert value(prepared, candidate.validation) > roc_auc_score(table.churned, odds) - 0.08


@pytest.mark.slow
def test_a_number_and_many_classes_are_target_encoded_too():
    table, odds = shops(3000, 300)
    prepared, candidate = develop(table.assign(churned=odds), {"task": "regression"})
    assert value(prepared, candidate.validation, "r2") > 0.9
    prepared, candidate = develop(table.assign(churned=pd.qcut(odds, 3, labels=[*"abc"])))
    assert value(prepared, candidate.validation, "accuracy") > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["data.group", "data.time"])
def test_the_cross_fitting_follows_the_split(rule, monkeypatch):
    table, _ = shops(3000, 300)
    table["batch"] = np.arange(len(table)) // 30
    seen, fit_transform = [], TargetMeans.fit_transform

    def spy(self, frame, target, folds):
        batches = table["batch"].to_numpy()[frame.index]
        seen.extend((batches[fit], batches[held]) for fit, held in folds)
        return fit_transform(self, frame, target, folds)

    monkeypatch.setattr(TargetMeans, "fit_transform", spy)
    develop(table, {rule: "batch", "model": "linear"})
    assert len(seen) >= 5
    for fit, held in seen:
        assert not {*fit} & {*held}
        assert rule == "data.group" or fit.max() < held.min()


def test_no_row_is_encoded_from_its_own_target():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.integers(1000, size=3000).astype(str)})
    target, parts = rng.integers(2, size=3000), np.arange(3000) % 5
    folds = [(np.flatnonzero(parts != p), np.flatnonzero(parts == p)) for p in range(1, 5)]
    means = TargetMeans(["shop"], has_classes=True)
    encoded = means.fit_transform(frame, target, folds).iloc[:, 0]
    assert roc_auc_score(target, encoded) == pytest.approx(0.5, abs=0.04)
    assert roc_auc_score(target, means.transform(frame).iloc[:, 0]) > 0.7
    assert set(encoded[parts == 0]) == {target.mean()}


def test_levels_are_found_by_spelling_then_by_value():
    levels = ["007", "1.1", "1.10", "north", None]
    codes = LevelCodes().fit(pd.DataFrame({"code": [*levels, *levels, "once"]}))
    asked = [*levels, "7", as_hashed("north"), "once", "new", "1.100"]
    coded = codes.transform(pd.DataFrame({"code": asked})).ravel().tolist()
    assert coded == [1, 2, 3, 4, 0, 1, 4, 5, 5, 5]


@pytest.mark.parametrize("rare", [[], ["once"]])
def test_ordinal_levels_are_those_of_scikit_learn_s_encoder(rare):
    train = pd.DataFrame({"town": ["b", "a", None, "b", "a", None, *rare]})
    asked = pd.DataFrame({"town": ["a", "new", "once", None, "", "b"]})
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    expected = make_pipeline(LevelCodes(), ordinal).fit(train).transform(asked)
    np.testing.assert_array_equal(OrdinalLevels().fit(train).transform(asked), expected)


@pytest.mark.parametrize(("analyzer", "span"), [("word", (1, 2)), ("char_wb", (2, 4))])
def test_terms_are_counted_as_scikit_learn_counts_them(analyzer, span):
    rng = np.random.default_rng(0)
    words = [f"w{i}é" for i in range(300)] + ["!", "Late"]
    texts = [" ".join(rng.choice(words, rng.integers(12))) for _ in range(200)]
    pattern = TOKEN if analyzer == "word" else None
    peer = CountVectorizer(analyzer=analyzer, ngram_range=span, min_df=2, token_pattern=pattern)
    ours, theirs = (c.fit(texts[:150]).transform(texts) for c in (TermCounts(analyzer, span), peer))
    assert ours.shape == theirs.shape
    assert sorted(ours.T.toarray().tolist()) == sorted(theirs.T.toarray().tolist())


@pytest.mark.parametrize("model", ["auto", "boosting"])
def test_texts_that_share_no_word_can_be_fitted(model):
    texts = [f"a{i} b{i} c{i}" for i in range(200)]
    table = pd.DataFrame({"note": texts, "x": np.arange(200) % 7, "churned": [0, 1] * 100})
    assert develop(table, {"preprocess.char_ngrams": 0, "model": model})[1].systems


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"task": "regression", "data.group": "agent", "data.time": "day", "split": "time"},
    ],
)
def test_no_system_holds_a_persons_values(settings):
    rng = np.random.default_rng(0)
    agent, client = rng.integers(8, size=2000), rng.integers(400, size=2000)
    table = pd.DataFrame(
        {
            "agent": [f"quillfeather{a}@example.org" for a in agent],
            "client": [f"Marlowe{c}" for c in client],
            "note": [
                f"sent to Thistledown{'abcdefgh'[a]} Lane, box {i}" for i, a in enumerate(agent)
            ],
            "day": np.arange(2000),
            "churned": (agent + rng.normal(size=2000) > 4).astype(int),
        }
    )
    candidate = develop(table, {"baselines.small_model": True, **settings})[1]
    stored = pickle.dumps(candidate.systems).lower()
    assert len(candidate.systems) > 2
    assert not [word for word in (b"quill", b"marlowe", b"thistle") if word in stored]


@pytest.mark.slow
@pytest.mark.parametrize("never", ["9999-12-31", "0001-01-01"])
def test_a_date_that_means_never_leaves_the_real_ones_their_effect(never):
    rng = np.random.default_rng(0)
    days = rng.integers(2000, size=600)
    ends = (np.datetime64("2020-01-01") + days).astype(str)
    is_open = rng.random(600) < 0.2
    table = pd.DataFrame({"ends": np.where(is_open, never, ends), "x": rng.normal(size=600)})
    table["churned"] = is_open | (days + rng.normal(0, 100, 600) > 1200)
    prepared, candidate = develop(table, {"model": "linear"})
    assert value(prepared, candidate.validation) > 0.95
