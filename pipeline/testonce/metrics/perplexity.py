"""The payload and the metrics of language modelling."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from testonce.core.arrays import Array, Bools, Floats, Ints
from testonce.core.outputs import take_rows
from testonce.metrics.metric import About, Formula, Metric, Student, UndefinedError
from testonce.metrics.requests import failure_rate, without_failed
from testonce.metrics.tallies import Sums

PER_TOKEN = ("perplexity", "cross_entropy")


@dataclass(frozen=True)
class Likelihoods:
    """The probability that one system gives each document."""

    documents: Array
    """A hash of each text, which tells whether two runs scored the same."""
    logprob: Floats
    """The natural logarithm, summed over the scored tokens. NaN where the request failed."""
    tokens: Ints
    size: Ints
    """Of what was scored, in UTF-8 bytes; 0 where the text is not known."""
    failure: Array
    """Why the request failed, or None."""

    def __len__(self) -> int:
        return len(self.logprob)

    @property
    def failed(self) -> Bools:
        return np.isnan(self.logprob)

    def take(self, positions: Ints) -> Self:
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        return {
            "target": self.documents,
            "prediction": self.logprob,
            "tokens": self.tokens,
            "bytes": self.size,
            "failure": self.failure,
        }


def _tally(payload: Likelihoods, weights: Floats) -> Sums:
    """Nats, tokens, bytes and failures."""
    if np.isinf(payload.logprob).any():
        raise UndefinedError("a token was given the probability 0")
    scored = np.column_stack([-payload.logprob, payload.tokens, payload.size])
    counts = ~payload.failed & (payload.tokens > 0)
    return Sums.of_columns(np.column_stack([np.where(counts[:, None], scored, 0), payload.failed]))


def language_model_metrics() -> dict[str, Metric[Likelihoods]]:
    def pooled(
        name: str, title: str, formula: Formula, about: About, least: float, undefined: str
    ) -> Metric[Likelihoods]:
        return Metric(
            name=name,
            title=title,
            higher_is_better=False,
            bounds=(least, math.inf),
            needs=frozenset({"probabilities"}),
            tally=_tally,
            formula=formula,
            undefined=undefined,
            remark=without_failed,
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
            least=0.0,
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
            least=1.0,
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
            least=0.0,
            undefined="no token was scored",
        ),
        failure_rate(),
    ]
    return {metric.name: metric for metric in metrics}
