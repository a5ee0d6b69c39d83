"""Payloads of language models, in which some requests failed, and references for their metrics."""

import numpy as np
import pandas as pd
from sklearn import metrics as sk

from testonce.metrics.llm import NO_ANSWER, LanguageModelPredictions, MultipleChoicePredictions


def random_likelihoods(rng, rows=60):
    tokens, failed = rng.integers(1, 40, rows), rng.random(rows) < 0.1
    logprob = np.where(failed, np.nan, -rng.gamma(3 * tokens))
    sizes = 4 * tokens + rng.integers(9, size=rows)
    return LanguageModelPredictions(
        np.arange(rows), logprob, tokens, sizes, np.where(failed, "HTTP 500", None)
    )


def random_multiple_choice(rng, rows=120):
    scores, failed = rng.dirichlet(np.ones(4), rows), rng.random(rows) < 0.1
    target = np.array([rng.choice(4, p=row) for row in scores])
    return MultipleChoicePredictions(
        target,
        np.where(failed, NO_ANSWER, scores.argmax(axis=1)),
        np.where(failed[:, None], np.nan, scores),
        rng.choice(["law", "art", "maths"], rows, p=[0.6, 0.2, 0.2]).astype(object),
        np.where(failed, "HTTP 500", None),
        np.zeros(rows, dtype=bool),
    )


def succeeded(payload):
    return payload.take(np.flatnonzero(pd.isna(payload.failure)))


def _by_subject(p):
    return pd.Series(p.target == p.prediction).groupby(p.subjects).mean().mean()


def _token_probabilities(p):
    return np.repeat(np.exp(p.logprob / p.tokens), p.tokens)


_OF_SUCCEEDED = {
    "perplexity": lambda p: 2 ** -np.log2(_token_probabilities(p)).mean(),
    "cross_entropy": lambda p: -np.log(_token_probabilities(p)).mean(),
    "bits_per_byte": lambda p: -np.log2(_token_probabilities(p)).sum() / p.size.sum(),
    "accuracy": lambda p: sk.accuracy_score(p.target, p.prediction),
    "accuracy_macro": _by_subject,
    "log_loss": lambda p: sk.log_loss(p.target, p.scores),
    "brier": lambda p: sk.brier_score_loss(p.target, p.scores),
}


def language_reference(name, payload, of_classes):
    """`of_classes` has the references for a classifier's payload."""
    if name == "failure_rate":
        return pd.notna(payload.failure).mean()
    if name == "unparsable_rate":
        return np.mean(payload.columns()["prediction"] == "?")
    if name in _OF_SUCCEEDED:
        return _OF_SUCCEEDED[name](succeeded(payload))
    return of_classes[name](succeeded(payload).as_classification())
