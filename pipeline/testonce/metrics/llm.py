"""Declare the metrics of language models: failed requests, perplexity and multiple choice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Protocol, Self, TypeVar

import numpy as np

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics.base import (
    About,
    Formula,
    Metric,
    Norm,
    RowTest,
    Student,
    UndefinedError,
    Wilson,
)
from testonce.metrics.classification.calibration import calibration_metrics
from testonce.metrics.classification.predictions import (
    ClassificationPredictions,
    mean_of_defined,
    trials_of_mean,
)
from testonce.metrics.classification.scope import unparsable_rate
from testonce.metrics.tallies import Draws, Sums, Tally, mean, tally_of_mean, total_weight
from testonce.runtime.decisions import NO_LETTER


class RequestPayload(Payload, Protocol):
    """A payload whose rows are requests to a model, some of which may have failed."""

    @property
    def failed(self) -> Bools:
        """Whether each row's request failed, shape (rows,)."""

    @property
    def left_out(self) -> Bools:
        """Whether each row is left out of the other metrics, shape (rows,)."""


RequestT = TypeVar("RequestT", bound=RequestPayload)


def failure_rate() -> Metric[RequestT]:
    """Declare the share of failed requests."""
    return Metric(
        name="failure_rate",
        title="Failed requests",
        higher_is_better=False,
        tally=lambda payload, _: tally_of_mean(payload.failed),
        formula=mean,
        interval=Wilson(total_weight, binomial=True),
        max_left_out=0.05,
        about=About(
            "The share of rows for which the model gave no answer, after all retries. The other "
            "metrics leave those rows out, but count as wrong those at which your function raised.",
            "To gate on, wherever a model is reached over a network.",
            "Failures are seldom random: long inputs fail first, and may be the hard ones.",
        ),
    )


def describe_failed_rows(totals: Floats) -> str | None:
    """Say that failed rows are left out, for a metric whose last total counts them.

    `totals` has the shape (totals, ..., 1).
    """
    return "rows whose request failed are left out" if np.any(totals[-1] > 0) else None


PER_TOKEN = ("perplexity", "cross_entropy")
"""The metrics that compare only between models with the same tokenizer."""


@dataclass(frozen=True)
class LanguageModelPredictions(Payload):
    """The probability that one system gives each document. Arrays have the shape (rows,)."""

    documents: Array
    """A hash of each text, which tells whether two runs scored the same."""
    logprob: Floats
    """The log probability, summed over the scored tokens. NaN where the request failed."""
    tokens: Ints
    """The number of scored tokens."""
    size: Ints
    """The length of what was scored, in UTF-8 bytes; 0 where the text is not known."""
    failure: Array
    """Why the request failed, or None."""

    def __len__(self) -> int:
        return len(self.logprob)

    @property
    def failed(self) -> Bools:
        """Whether each row's request failed, shape (rows,)."""
        return np.isnan(self.logprob)

    @property
    def left_out(self) -> Bools:
        """Whether each row is left out of the other metrics, shape (rows,)."""
        return self.failed

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        return {
            "target": self.documents,
            "prediction": self.logprob,
            "tokens": self.tokens,
            "bytes": self.size,
            "failure": self.failure,
        }


def _tally_likelihoods(payload: LanguageModelPredictions, weights: Floats) -> Sums:
    """Tally the nats, tokens, bytes and failures, for totals of shape (4, resamples)."""
    if np.isinf(payload.logprob).any():
        raise UndefinedError("a token was given the probability 0")
    scored = np.column_stack([-payload.logprob, payload.tokens, payload.size])
    counts = ~payload.failed & (payload.tokens > 0)
    return Sums.of_columns(np.column_stack([np.where(counts[:, None], scored, 0), payload.failed]))


def language_model_metrics() -> dict[str, Metric[LanguageModelPredictions]]:
    """Declare bits per byte, perplexity, cross-entropy and the failure rate, by name.

    Perplexity is from Jelinek et al. (1977). Bits per byte counts UTF-8 bytes, as in Gao et al.
    (2020).
    """

    def pooled(
        name: str, title: str, formula: Formula, about: About, lower: float, undefined: str
    ) -> Metric[LanguageModelPredictions]:
        return Metric(
            name=name,
            title=title,
            higher_is_better=False,
            bounds=(lower, math.inf),
            needs=frozenset({"probabilities"}),
            tally=_tally_likelihoods,
            formula=formula,
            undefined=undefined,
            remark=describe_failed_rows,
            interval=Student(),
            about=about,
        )

    metrics = [
        pooled(
            "bits_per_byte",
            "Bits per byte",
            lambda totals: totals[0] / totals[2] / math.log(2),
            About(
                "−log₂ of the probability of all texts, over their length in UTF-8 bytes.",
                "To compare models, whatever their tokenizers.",
                "Scripts differ in bytes a character, so values on different texts do not compare.",
            ),
            lower=0.0,
            undefined="no text was scored, or data.text is not set",
        ),
        pooled(
            "perplexity",
            "Perplexity",
            lambda totals: np.exp(totals[0] / totals[1]),
            About(
                "e to the power of `cross_entropy`. A model that is uniform over V tokens gives V.",
                "To compare models or checkpoints that share a tokenizer.",
                "Shorter tokens lower it. It also moves with the window and the stride.",
            ),
            lower=1.0,
            undefined="no token was scored, or it is too large to write",
        ),
        pooled(
            "cross_entropy",
            "Cross-entropy (nats a token)",
            lambda totals: totals[0] / totals[1],
            About(
                "The mean of −ln(probability) over all scored tokens, so a long text counts for "
                "more than a short one.",
                "To set beside a training loss.",
                "Like `perplexity`, it depends on the tokenizer.",
            ),
            lower=0.0,
            undefined="no token was scored",
        ),
        failure_rate(),
    ]
    return {metric.name: metric for metric in metrics}


NO_ANSWER, UNREADABLE = -1, -2
_ALL_FAILED = "every request failed"


@dataclass(frozen=True)
class MultipleChoicePredictions(Payload):
    """One system's answers, as positions among each question's options.

    All arrays but `scores` have the shape (rows,).
    """

    target: Ints
    prediction: Ints
    """The chosen option, or NO_ANSWER where the request failed, or UNREADABLE."""
    scores: Floats
    """Probabilities, shape (rows, letters), or (rows, 0) if the system gives only letters."""
    subjects: Array
    failure: Array
    """Why the request failed, or None."""
    truncated: Bools

    def __len__(self) -> int:
        return len(self.target)

    @property
    def failed(self) -> Bools:
        """Whether each row's request failed, shape (rows,)."""
        return np.asarray(self.prediction == NO_ANSWER)

    @property
    def left_out(self) -> Bools:
        """Whether each row is left out of the other metrics, shape (rows,)."""
        return self.failed

    @property
    def unreadable(self) -> Bools:
        """Whether each answer names no single option, and so is wrong, shape (rows,)."""
        return np.asarray(self.prediction == UNREADABLE)

    @property
    def correct(self) -> Bools:
        """Whether each answer is right, shape (rows,)."""
        return np.asarray(self.prediction == self.target)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def as_classification(self) -> ClassificationPredictions:
        """Return the answers with the letters as classes. Every row must have an answer."""
        scores = self.scores if self.scores.size else None
        letters = tuple(LETTERS[: self.scores.shape[1]])
        return ClassificationPredictions(letters, self.target, self.prediction, scores)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        letters = np.array([*LETTERS, NO_LETTER, None], dtype=object)
        return {
            "target": letters[self.target],
            "prediction": letters[self.prediction],
            **{f"score_{LETTERS[i]}": column for i, column in enumerate(self.scores.T)},
            "subject": self.subjects,
            "failure": self.failure,
            "truncated": self.truncated,
        }


def _tally_by_subject(payload: MultipleChoicePredictions, weights: Floats) -> Sums:
    """Tally the answered, correct and failed rows, for totals of shape (3, subjects, resamples)."""
    names, codes = np.unique(payload.subjects.astype(str), return_inverse=True)
    amounts = np.column_stack([~payload.failed, payload.correct, payload.failed]).astype(float)
    return Sums(codes[:, None] + len(names) * np.arange(3), amounts, (3, len(names)))


_ACCURACY: Metric[MultipleChoicePredictions] = Metric(
    name="accuracy",
    title="Accuracy",
    higher_is_better=True,
    tally=_tally_by_subject,
    formula=lambda totals: totals[1].sum(0) / totals[0].sum(0),
    undefined=_ALL_FAILED,
    remark=describe_failed_rows,
    interval=Wilson(lambda totals: totals[0].sum(0), binomial=True),
    row_test=RowTest("McNemar", lambda p: [np.where(p.failed, np.nan, p.correct)]),
    about=About(
        "The share of answered questions whose chosen option is the right one. An unparsable "
        "answer is wrong.",
        "Every question counts the same.",
        "Guessing scores 1 over the number of options, and large subjects decide it.",
    ),
)
_ACCURACY_MACRO = replace(
    _ACCURACY,
    name="accuracy_macro",
    title="Accuracy (mean of subjects)",
    formula=lambda totals: mean_of_defined(totals[1] / totals[0]),
    interval=Wilson(lambda totals: trials_of_mean(totals[0])),
    row_test=None,
    about=About(
        "The mean of the subjects' accuracies.",
        "Every subject counts the same.",
        "A subject with few questions adds much noise.",
    ),
)


@dataclass(frozen=True)
class _SubsetTally:
    """A tally that was made of only some of the rows."""

    tally: Tally
    rows: Ints

    def totals(self, draws: Draws) -> Floats:
        """Return the totals of those rows, shape (..., resamples)."""
        subset = Draws(draws.weights[self.rows], draws.units[self.rows], draws.counts)
        return self.tally.totals(subset)


def _restrict_to_answered(
    metric: Metric[ClassificationPredictions],
) -> Metric[MultipleChoicePredictions]:
    """Adapt a classification metric to the questions that were answered."""

    def tally(payload: MultipleChoicePredictions, weights: Floats) -> Tally:
        rows = np.flatnonzero(~payload.failed & ~payload.unreadable)
        if not weights[rows].any():
            raise UndefinedError(
                "no answer is readable" if payload.unreadable.any() else _ALL_FAILED
            )
        return _SubsetTally(
            metric.tally(payload.take(rows).as_classification(), weights[rows]), rows
        )

    return Metric(
        name=metric.name,
        title=metric.title,
        higher_is_better=metric.higher_is_better,
        bounds=metric.bounds,
        needs=metric.needs,
        tally=tally,
        formula=metric.formula,
        interval=Norm() if isinstance(metric.interval, Norm) else Student(),
        about=metric.about,
    )


def multiple_choice_metrics(
    bins: int, *, has_subjects: bool
) -> dict[str, Metric[MultipleChoicePredictions]]:
    """Declare the metrics of multiple choice, by name."""

    def declared() -> Iterator[Metric[MultipleChoicePredictions]]:
        yield _ACCURACY
        if has_subjects:
            yield _ACCURACY_MACRO
        yield from map(_restrict_to_answered, calibration_metrics(binary=False, bins=bins))
        yield unparsable_rate(lambda payload: payload.unreadable)
        yield failure_rate()

    return {metric.name: metric for metric in declared()}
