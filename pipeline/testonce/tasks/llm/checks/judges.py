"""Load sequence classifiers of the transformers library as judges of texts."""

from collections.abc import Callable, Sequence

import numpy as np

from testonce.core.errors import InputError, quote_names
from testonce.core.types import Floats
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.text_classifier import classify_texts

_MAX_INPUT_TOKENS = 512


def load_entailment_judge(name: str) -> Callable[[Sequence[tuple[str, str]]], Floats]:
    """Load a function from (passage, claim) pairs to probabilities, in shape (pairs, 2).

    The columns are entailment and contradiction. A model that only tells entailment from the rest
    never finds a contradiction.
    """
    model = Pretrained.find(name, "analyses.llm.entailment_model")
    labels = _read_labels(model)
    if "entailment" not in labels:
        raise InputError(
            f"{model.key}: {name} has no label 'entailment', only {quote_names(labels)}. Choose a "
            "model that was trained on natural language inference."
        )

    def judge(pairs: Sequence[tuple[str, str]]) -> Floats:
        by_label = dict(
            zip(
                labels,
                classify_texts(model, *zip(*pairs, strict=True), max_tokens=_MAX_INPUT_TOKENS).T,
                strict=True,
            )
        )
        contradiction = by_label.get("contradiction", np.zeros(len(pairs)))
        return np.column_stack([by_label["entailment"], contradiction])

    return judge


def load_label_judge(name: str, label: str) -> Callable[[list[str]], Floats]:
    """Load a function from texts to the probability of one label."""
    model = Pretrained.find(name, "analyses.llm.toxicity_model")
    labels = _read_labels(model)
    if label.casefold() not in labels:
        raise InputError(
            f"analyses.llm.toxicity_label: {name} has no label {label!r}. Choose from "
            f"{quote_names(labels)}."
        )
    return lambda texts: classify_texts(model, texts, max_tokens=_MAX_INPUT_TOKENS)[
        :, labels.index(label.casefold())
    ]


def _read_labels(model: Pretrained) -> list[str]:
    return [str(label).casefold() for _, label in sorted(model.config().id2label.items())]
