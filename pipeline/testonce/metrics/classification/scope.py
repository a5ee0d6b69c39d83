"""Declare the metrics of rows that belong to no class, and of rows that got no answer.

In-scope accuracy and out-of-scope recall are as in Larson et al. (2019).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from testonce.core.outputs import P
from testonce.core.types import Bools, Floats
from testonce.metrics.base import About, Metric, RowTest, Wilson
from testonce.metrics.classification.decisions import PRECISION, RECALL
from testonce.metrics.classification.predictions import ClassificationPredictions, tally_decisions
from testonce.metrics.tallies import mean, tally_of_mean, total_weight
from testonce.runtime.decisions import UNPARSABLE


def scope_metrics(reject: int, label: str) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare the metrics for a reject class, whose position among the classes is `reject`."""

    def count_in_scope(totals: Floats) -> Floats:
        return np.asarray(np.delete(totals[:2], reject, axis=1).sum(axis=(0, 1)))

    yield Metric(
        name="in_scope_accuracy",
        title="In-scope accuracy",
        higher_is_better=True,
        tally=tally_decisions,
        formula=lambda totals: np.delete(totals[0], reject, axis=0).sum(0) / count_in_scope(totals),
        undefined="every row is out of scope",
        interval=Wilson(count_in_scope, binomial=True),
        row_test=RowTest(
            "McNemar", lambda p: [1.0 * (p.prediction == p.target)[p.target != reject]]
        ),
        about=About(
            "The accuracy on rows that belong to a class. Rejecting one is an error.",
            "With `decision.reject_label`, beside `out_of_scope_recall`.",
            "It is highest when nothing is rejected.",
        ),
    )
    yield replace(
        RECALL.of_class(reject, label),
        name="out_of_scope_recall",
        title="Out-of-scope recall",
        about=About(
            "The share of the rows of `decision.reject_label` that are rejected.",
            "A row that belongs to no class must not be acted on.",
            "Rejecting every row makes it perfect, and new kinds of rows may be harder to tell.",
        ),
    )
    yield replace(
        PRECISION.of_class(reject, label),
        name="out_of_scope_precision",
        title="Out-of-scope precision",
        about=About(
            "The share of rejected rows that belong to no class.",
            "To see how many rejections are needless.",
            "It follows the share of out-of-scope rows, which deployment seldom keeps.",
        ),
    )


def unparsable_rate(flag: Callable[[P], Bools]) -> Metric[P]:
    """Declare the share of unparsable answers, which `flag` marks in shape (rows,)."""
    return Metric(
        name="unparsable_rate",
        title="Unparsable answers",
        higher_is_better=False,
        tally=lambda payload, _: tally_of_mean(flag(payload)),
        formula=mean,
        interval=Wilson(total_weight, binomial=True),
        about=About(
            "The share of rows whose written answer names no single label or option. They count "
            "as wrong.",
            "To tell a prompt that is not followed from a model that does not know.",
            "It is 0 where the choices are scored, and nothing is written.",
        ),
    )


def answer_metrics() -> Iterator[Metric[ClassificationPredictions]]:
    """Declare the shares of a prompted classifier's unparsable answers and failed requests."""
    yield (unparsable := unparsable_rate(_flag_unparsable))
    yield replace(
        unparsable,
        name="failure_rate",
        title="Failed requests",
        tally=lambda payload, _: tally_of_mean(payload.unanswered & ~_flag_unparsable(payload)),
        about=About(
            "The share of rows whose request failed, after all retries. They count as wrong.",
            "To gate on, wherever a model is reached over a network.",
            "An outage lowers every other metric, and says nothing of the model.",
        ),
    )


def _flag_unparsable(payload: ClassificationPredictions) -> Bools:
    return payload.unanswered if payload.failure is None else payload.failure == UNPARSABLE
