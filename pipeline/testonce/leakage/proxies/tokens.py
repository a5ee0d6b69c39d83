"""Rules from one token of a text."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from testonce.leakage.proxies.judge import Judge
from testonce.leakage.proxies.rule import Rule
from testonce.leakage.sample import Sample

MOST_CHARACTERS = 3_000_000
FEWEST_ROWS = 500
MANY_CLASSES = 10
# Anything but space and punctuation, since \w would cut words at the vowel signs of some scripts.
TOKEN = r"[^\s!-/:-@\[-^`{-~\u2000-\u206f\u3000-\u303f\ufeff-\uff0f]+"


def token_rules(sample: Sample) -> Iterator[Rule]:
    for name in sample.rows.roles.named("text"):
        rules = list(_best_tokens(sample, name))
        if not rules:
            continue
        judge = rules[0].judge
        named = np.any([rule.given_away for rule in rules], axis=0)
        # Among many narrow topics, it is natural that a word names a few of them.
        if len(judge.names) <= MANY_CLASSES or judge.sizes[named].sum() > len(judge) / 2:
            yield from rules


def _best_tokens(sample: Sample, name: str) -> Iterator[Rule]:
    """For each class, the token whose presence matches it best, if that beats guessing."""
    from sklearn.feature_extraction.text import CountVectorizer

    cells = sample.rows.frame[name].fillna("")
    affordable = int((cells.str.len().cumsum() <= MOST_CHARACTERS).sum())
    judge = Judge.of(sample, max(affordable, FEWEST_ROWS))
    vectorizer = CountVectorizer(token_pattern=TOKEN, binary=True)
    texts = cells.iloc[: len(judge)].tolist()
    if len(judge.names) < 2 or not any(map(vectorizer.build_analyzer(), texts)):
        return
    present = sparse.csc_array(vectorizer.fit_transform(texts))
    tokens, totals = vectorizer.get_feature_names_out(), present.sum(axis=0)
    for label, size in enumerate(judge.sizes):
        hits = (judge.labels == label).astype(np.int64) @ present
        errors = (size - hits) + (totals - hits)
        if errors.min() < judge.guessing_errors[label]:
            best = errors.argmin()
            skill = judge.by_level(present[:, [best]].toarray().ravel())
            yield Rule(f"The token {tokens[best]!r} in {name!r}", [name], judge, skill, len(tokens))
