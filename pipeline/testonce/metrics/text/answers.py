"""Declare the metrics of short answers: SQuAD's exact match and token F1, and abstention.

The definitions are those of Rajpurkar et al. (2016), and of Rajpurkar, Jia and Liang (2018) for
questions that have no answer.
"""

import re
import string
import unicodedata
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import regex

from testonce.core.types import Floats
from testonce.metrics.base import About, Logit, Metric, RowTest, Wilson
from testonce.metrics.tallies import mean, total_weight
from testonce.metrics.text.predictions import (
    UNFINISHED,
    CorpusTally,
    GenerationPredictions,
    SegmentMeanTally,
)
from testonce.metrics.text.tokens import UNSPACED

NO_ANSWER = "(no answer)"
"""The gold answer of a question that has none."""
NO_PREDICTION = "(no prediction)"
"""The output for a question that a system's file lacks. It is wrong, whatever the gold answer."""

Tokens = tuple[str, ...]
_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_PUNCTUATION = regex.compile(r"\p{P}")
_TOKEN = regex.compile(rf"{UNSPACED}\p{{M}}*|[\S--{UNSPACED}]+", regex.V1)


class AnswerScore(IntEnum):
    """The columns that `AnswerScorer` returns."""

    EXACT = 0
    F1 = 1
    CONTAINS = 2
    PART = 3
    """The answer is a part of a gold answer."""
    ANSWERABLE = 4
    ABSTAINED = 5


def holds_tokens(whole: Tokens, part: Tokens) -> bool:
    """Return whether `part` has tokens, and they occur in `whole` side by side."""
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(whole)} "


def token_f1(answer: Tokens, gold: Tokens) -> float:
    """Compute the F1 of the tokens that an answer shares with a gold answer.

    >>> token_f1(("early", "1970s"), ("1970s",))
    0.6666666666666666
    """
    shared = (Counter(answer) & Counter(gold)).total()
    return 2 * shared / (len(answer) + len(gold)) if shared else 0.0


@dataclass(frozen=True)
class AnswerScorer:
    """The rules by which an answer is matched with its gold answers."""

    unicode: bool = False
    no_answer: tuple[str, ...] = ()
    """The phrases that say that there is no answer, beside an empty text and `NO_ANSWER`."""

    def tokenize(self, text: str) -> Tokens:
        """Normalise a text, and cut it into tokens.

        >>> AnswerScorer().tokenize("The U.S. Navy")
        ('us', 'navy')
        """
        if self.unicode:
            text = unicodedata.normalize("NFKC", text).casefold().translate(_ASCII_PUNCTUATION)
            return tuple(_TOKEN.findall(_PUNCTUATION.sub("", text)))
        text = unicodedata.normalize("NFC", text).lower().translate(_ASCII_PUNCTUATION)
        return tuple(_ARTICLE.sub(" ", text).split())

    def __call__(self, payload: GenerationPredictions) -> Floats:
        """Score each row, shape (rows, 6). `AnswerScore` names the columns."""
        refusals = {self.tokenize(phrase) for phrase in (NO_ANSWER, *self.no_answer)}
        unfinished, raised = payload.get_note(UNFINISHED), payload.raised
        scores = np.zeros((len(payload), len(AnswerScore)))
        for row, (golds, text) in enumerate(
            zip(payload.references, payload.hypotheses, strict=True)
        ):
            # A model that ran out of tokens before its answer has not declined to give one.
            ran_out = unfinished is not None and unfinished[row] == 1 and not text
            answer = NO_PREDICTION if ran_out or raised[row] else text
            scores[row] = self._score(golds, answer, refusals)
        return scores

    def _score(self, golds: list[str], text: str, refusals: set[Tokens]) -> list[float]:
        golds = [gold for gold in golds if self.tokenize(gold) not in refusals]
        if text == NO_PREDICTION:
            return [0, 0, 0, 0, bool(golds), 0]
        answer, accepted = self.tokenize(text), list(filter(None, map(self.tokenize, golds)))
        abstained = answer in refusals or not answer
        if golds and not accepted:  # such as the option "A", of which SQuAD's rules leave nothing
            bare = {each.strip(" .").casefold() for each in golds}
            is_right = text.strip(" .").casefold() in bare
            return [is_right, is_right, is_right, is_right, 1, abstained and not is_right]
        if abstained or not golds:
            is_right = abstained and not golds
            return [is_right, is_right, is_right, is_right, bool(golds), abstained]
        return [
            answer in accepted,
            max(token_f1(answer, gold) for gold in accepted),
            any(holds_tokens(answer, gold) for gold in accepted),
            any(holds_tokens(gold, answer) for gold in accepted),
            1,
            0,
        ]


@dataclass(frozen=True)
class _ScoreWithin:
    """One of the scores, among the answerable questions or among the others."""

    scorer: AnswerScorer
    column: AnswerScore
    answerable: bool

    def __call__(self, payload: GenerationPredictions) -> Floats:
        """Return whether each row counts, and its score if it does, shape (rows, 2)."""
        scores = payload.statistics(self.scorer)
        counts = scores[:, AnswerScore.ANSWERABLE] == self.answerable
        return np.column_stack([counts, counts * scores[:, self.column]])


_ABOUT = {
    "exact_match": About(
        "The share of answers that equal one of their gold answers, once case, punctuation and "
        "articles are dropped. Where a question has no answer, only abstaining is right.",
        "Answers are names, dates or short spans.",
        "A right answer in other words, or in a whole sentence, counts as wrong.",
    ),
    "token_f1": About(
        "The F1 of the tokens that an answer shares with its closest gold answer, averaged over "
        "the questions.",
        "The limits of a right answer are open to choice.",
        "A wrong answer that shares words with the right one earns part of the credit.",
    ),
    "contains_answer": About(
        "The share of answers that hold one of their gold answers, token for token.",
        "The system answers in whole sentences.",
        "A system can raise it by repeating the whole passage.",
    ),
    "exact_match_answerable": About(
        "Exact match on the questions that have an answer.",
        "Some questions have none, and abstaining on all would score well.",
        "It ignores what the system makes up for the others.",
    ),
    "token_f1_answerable": About(
        "Token F1 on the questions that have an answer.",
        "Some questions have none, and abstaining on all would score well.",
        "It ignores what the system makes up for the others.",
    ),
    "abstention_recall": About(
        "The share of the questions without an answer on which the system abstains.",
        "A made-up answer is costly.",
        "Abstaining on every question is perfect.",
    ),
    "false_abstention_rate": About(
        "The share of the questions with an answer on which the system abstains.",
        "Beside `abstention_recall`, as its price.",
        "It counts only empty answers and the phrases in `question_answering.no_answer`.",
    ),
}


def answer_metrics(
    scorer: AnswerScorer, *, has_unanswerable: bool = True
) -> dict[str, Metric[GenerationPredictions]]:
    """Declare the metrics by name. Those of abstention need questions without an answer."""

    def declare(
        name: str, title: str, column: AnswerScore, answerable: bool | None = None
    ) -> Metric[GenerationPredictions]:
        overall, is_share = SegmentMeanTally(scorer, column), column != AnswerScore.F1
        is_paired_by_row = is_share and answerable is None
        return Metric(
            name=name,
            title=title,
            higher_is_better=name != "false_abstention_rate",
            tally=overall
            if answerable is None
            else CorpusTally(_ScoreWithin(scorer, column, answerable)),
            formula=mean,
            undefined="there is no such question",
            interval=Wilson(total_weight, binomial=True) if is_share else Logit(total_weight),
            row_test=RowTest("McNemar", lambda payload: [overall.scores(payload)])
            if is_paired_by_row
            else None,
            about=_ABOUT[name],
        )

    metrics = [
        declare("exact_match", "Exact match", AnswerScore.EXACT),
        declare("token_f1", "Token F1", AnswerScore.F1),
        declare("contains_answer", "Contains the answer", AnswerScore.CONTAINS),
    ]
    if has_unanswerable:
        metrics += [
            declare("exact_match_answerable", "Exact match, answerable", AnswerScore.EXACT, True),
            declare("token_f1_answerable", "Token F1, answerable", AnswerScore.F1, True),
            declare("abstention_recall", "Abstention recall", AnswerScore.ABSTAINED, False),
            declare("false_abstention_rate", "False abstentions", AnswerScore.ABSTAINED, True),
        ]
    return {metric.name: metric for metric in metrics}
