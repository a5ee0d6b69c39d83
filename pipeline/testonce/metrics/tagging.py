"""Declare the metrics of tagged entities, as conlleval and seqeval compute them.

A predicted entity is right only if its first token, its last token and its type are all right
(Tjong Kim Sang and De Meulder, 2003).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import eq
from typing import Self

import numpy as np

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import About, Metric, RowTest, Wilson
from testonce.metrics.classification.decisions import F1, PRECISION, RECALL
from testonce.metrics.label_rates import macro_rate, pooled_rate, rates_by_label, tally_counts
from testonce.metrics.tallies import Sums, mean, tally_of_mean, total_weight
from testonce.runtime.entities import Entity, find_entities, split_items


@lru_cache(maxsize=50_000)
def read_entities(tags: str, scheme: str | None = None) -> frozenset[Entity]:
    """Return the entities in a sentence's tags, which are one text."""
    return frozenset(find_entities(split_items(tags), scheme))


@dataclass(frozen=True)
class TaggingPredictions(Payload):
    """One system's tags beside the true ones, as one text for each sentence, shape (rows,)."""

    types: tuple[str, ...]
    target: Array
    prediction: Array
    scheme: str | None = None
    """The scheme in which an entity has to be well formed. None reads tags as conlleval does."""
    training_entities: frozenset[str] | None = field(default=None, repr=False)
    """The phrases that are entities in the system's training data, where that is known."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the lists of tags to store in predictions.parquet, each of shape (rows,)."""
        texts = {"target": self.target, "prediction": self.prediction}
        return {
            name: np.fromiter(map(split_items, cells), dtype=object, count=len(cells))
            for name, cells in texts.items()
        }

    @cached_property
    def entities(self) -> list[tuple[frozenset[Entity], frozenset[Entity]]]:
        """Each sentence's true and predicted entities."""
        return [
            (read_entities(true, self.scheme), read_entities(predicted, self.scheme))
            for true, predicted in zip(self.target, self.prediction, strict=True)
        ]

    @cached_property
    def all_types(self) -> tuple[str, ...]:
        """`types`, and then any others that these rows name."""
        named = {entity.type for pair in self.entities for side in pair for entity in side}
        return (*self.types, *sorted(named.difference(self.types)))

    @cached_property
    def counts(self) -> Array:
        """Each sentence's TP, FN and FP, shape (rows, 3, all types)."""
        places = {name: place for place, name in enumerate(self.all_types)}
        counts = np.zeros((len(self), 3, max(len(places), 1)), dtype=np.int32)
        for row, (true, predicted) in enumerate(self.entities):
            for outcome, found in enumerate((true & predicted, true - predicted, predicted - true)):
                for entity in found:
                    counts[row, outcome, places[entity.type]] += 1
        return counts


def _tally_entities(payload: TaggingPredictions, weights: Floats) -> Sums:
    """Tally TP, FN and FP, for totals of shape (3, all types, resamples)."""
    return tally_counts(payload.counts)


def _tally_tokens(payload: TaggingPredictions, weights: Floats) -> Sums:
    """Tally the tokens and those with the right tag, for totals of shape (2, resamples)."""
    pairs = zip(map(split_items, payload.target), map(split_items, payload.prediction), strict=True)
    counts = [(len(true), sum(map(eq, true, predicted))) for true, predicted in pairs]
    return Sums.of_columns(np.array(counts, dtype=np.float64))


def _flag_exact_sentences(payload: TaggingPredictions) -> Floats:
    """Return 1 for each sentence whose entities are exactly right, shape (rows,)."""
    return np.array([true == predicted for true, predicted in payload.entities], dtype=np.float64)


_ABOUT = {
    "f1": About(
        "The harmonic mean of entity precision and recall, with the entities of all types pooled.",
        "To compare taggers. It is conlleval's FB1, and seqeval's micro average.",
        "A boundary that is one token off counts twice, as a miss and as a false alarm.",
    ),
    "precision": About(
        "The share of predicted entities that have a true one's tokens and type.",
        "A wrong entity is costly.",
        "Tagging only the surest entity makes it perfect.",
    ),
    "recall": About(
        "The share of true entities that are predicted with their tokens and type.",
        "A missed entity is costly, as in anonymisation.",
        "It is far higher on entities that were in the training data.",
    ),
}


def tagging_metrics(types: Sequence[str]) -> dict[str, Metric[TaggingPredictions]]:
    """Declare the metrics of entities of these types, by name.

    >>> true, predicted = np.array(["B-PER I-PER O B-LOC"]), np.array(["B-PER O O B-LOC"])
    >>> payload = TaggingPredictions(("LOC", "PER"), true, predicted)
    >>> tagging_metrics(payload.types)["f1"].value(payload)
    0.5
    """
    macro = About(
        "The plain mean of the F1 of each type that is true or predicted.",
        "Every type matters alike, however rare.",
        "A type of a few entities moves it as much as a common one.",
    )
    by_type = About(
        "The metric of the entities of that type.",
        "To find the types that fail.",
        "Among many types, the worst is partly bad luck: read its interval.",
    )
    declared: list[Metric[TaggingPredictions]] = [
        pooled_rate(
            r, _tally_entities, name=r.name, title=r.title, noun="entity", about=_ABOUT[r.name]
        )
        for r in (F1, PRECISION, RECALL)
    ]
    declared += [
        macro_rate(F1, _tally_entities, noun="type", about=macro),
        Metric(
            name="sentence_accuracy",
            title="Sentence accuracy",
            higher_is_better=True,
            tally=lambda payload, _: tally_of_mean(_flag_exact_sentences(payload)),
            formula=mean,
            interval=Wilson(total_weight, binomial=True),
            row_test=RowTest("McNemar", lambda payload: [_flag_exact_sentences(payload)]),
            about=About(
                "The share of sentences whose entities are exactly right.",
                "All slots of a request have to be right.",
                "Tagging nothing gets every sentence without entities right.",
            ),
        ),
        Metric(
            name="token_accuracy",
            title="Token accuracy",
            higher_is_better=True,
            tally=_tally_tokens,
            formula=mean,
            undefined="there are no tokens",
            interval=Wilson(total_weight),
            about=About(
                "The share of tokens with exactly the true tag.",
                "To check against conlleval's accuracy.",
                "Most tokens are outside any entity, so tagging nothing often scores above 0.9.",
            ),
        ),
        *rates_by_label(types, _tally_entities, one_a_row=False, about=by_type),
    ]
    return {metric.name: metric for metric in declared}
