"""Define the keyword baseline of text classification."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from testonce.runtime.steps import UNSPACED
from testonce.runtime.vocabulary import TermCounts

_LETTER = rf"[^\W{UNSPACED}]"
_KEYWORD = rf"(?=([{UNSPACED}]{{2}}|(?<!{_LETTER}){_LETTER}{{2,}}))"  # pairs of characters overlap
_WORDS_PER_CLASS = 10
_MIN_ROWS = 3
_MIN_PRECISION = 0.5


class KeywordRules(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that predicts the class with most keywords in a text, or else the commonest.

    Without `keywords`, each class gets its most frequent words among those that mostly mean it.
    Those are stored as hashes.
    """

    letter_ = r"\w"
    """What may not touch a keyword. This default serves rules that were stored without it."""
    counter_: TermCounts | None = None
    """Counts the learnt keywords, whose classes are the rows of `votes_`."""

    def __init__(self, keywords: dict[int, list[str]] | None = None) -> None:
        self.keywords = keywords

    def fit(self, X: Sequence[str], y: NDArray[np.intp]) -> Self:
        """Find the commonest class, and learn keywords unless they were given."""
        self.classes_, counts = np.unique(y, return_counts=True)
        self.letter_ = _LETTER
        self.commonest_ = int(counts.argmax())
        self.keywords_ = self.keywords or {}
        if self.keywords is None:
            self._learn(X, y)
        return self

    def predict(self, X: Sequence[str]) -> NDArray[np.intp]:
        """Return the class with the most keywords in each text."""
        return np.asarray(self._count_votes(X).argmax(axis=1), dtype=np.intp)

    def _count_votes(self, X: Sequence[str]) -> NDArray[np.float64]:
        votes = np.zeros((len(X), len(self.classes_)))
        votes[:, self.commonest_] = 0.5
        if self.counter_ is not None:
            votes += self.counter_.transform(X)[:, : len(self.votes_)] @ self.votes_
        for code, words in self.keywords_.items():
            if words:
                either = "|".join(map(re.escape, words))
                pattern = re.compile(rf"(?<!{self.letter_})(?:{either})(?!{self.letter_})", re.I)
                votes[:, code] += [len(pattern.findall(text)) for text in X]
        return votes

    def _learn(self, texts: Sequence[str], y: NDArray[np.intp]) -> None:
        self.counter_ = TermCounts(token_pattern=_KEYWORD)
        present = self.counter_.fit_transform(texts).sign()
        totals = np.asarray(present.sum(axis=0)).ravel()
        classes = np.full(len(totals), -1)  # a word can mostly mean one class only
        for code in self.classes_[self.classes_ != self.commonest_]:
            hits = np.asarray(present[y == code].sum(axis=0)).ravel()
            telling = np.flatnonzero((hits >= _MIN_ROWS) & (hits > _MIN_PRECISION * totals))
            classes[telling[np.argsort(-hits[telling], kind="stable")[:_WORDS_PER_CLASS]]] = code
        chosen = np.flatnonzero(classes >= 0)
        self.counter_.terms_ = self.counter_.terms_[chosen]
        self.votes_ = classes[chosen, None] == np.arange(len(self.classes_))


class KeywordCounts(KeywordRules):
    """Keyword rules that also rank texts, by how many keywords of each class they hold."""

    def decision_function(self, X: Sequence[str]) -> NDArray[np.float64]:
        """Return each class's count of keywords, or with two classes the second's lead."""
        votes = self._count_votes(X)
        return votes[:, 1] - votes[:, 0] if votes.shape[1] == 2 else votes
