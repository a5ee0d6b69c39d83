"""Define the parts of a frozen tagger. Its response is each sentence's tags as one text."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from testonce.runtime.entities import (
    OUTSIDE,
    Entity,
    find_entities,
    join_items,
    rename_types,
    split_items,
    write_tags,
)
from testonce.runtime.logged import LoggedModel
from testonce.runtime.pretrained import Pretrained, import_neural
from testonce.runtime.vocabulary import hash_values

_BATCH_SENTENCES = 32
_MAX_SUBWORDS = 512


def _read_sentences(rows: pd.DataFrame, column: str) -> list[list[str]]:
    return [split_items(cell) if isinstance(cell, str) else [] for cell in rows[column].tolist()]


def _as_response(sentences: Iterable[Sequence[str]]) -> NDArray[Any]:
    return np.array([join_items(tags) for tags in sentences], dtype=object)


def _find_starts(tokens: Sequence[str]) -> list[int]:
    """Return where each token starts in the text that has one space between tokens."""
    return [0, *accumulate(len(token) + 1 for token in tokens)][:-1]


@dataclass(frozen=True)
class ForeignTagger:
    """A user's function, fitted estimator, MLflow model or Hugging Face pipeline."""

    predictor: Any
    column: str
    names: tuple[str, ...] = ()
    """The tags that numbers stand for."""
    scheme: str = "IOB2"
    """How entities that come as spans are written as tags."""

    def respond(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Return each sentence's tags as one text."""
        sentences, predictor = _read_sentences(rows, self.column), self.predictor
        predictor = predictor.predictor if isinstance(predictor, LoggedModel) else predictor
        if hasattr(predictor, "tokenizer") and hasattr(predictor, "task"):
            answers = predictor([" ".join(tokens) for tokens in sentences])
        else:
            inputs = pd.DataFrame({self.column: pd.Series(sentences, dtype=object)})
            answers = getattr(predictor, "predict", predictor)(inputs)
        answers = list(answers["prediction"] if isinstance(answers, pd.DataFrame) else answers)
        if len(answers) != len(sentences):
            raise ValueError(f"it returned {len(answers)} answers for {len(sentences)} sentences")
        return _as_response(map(self._read_answer, answers, sentences))

    def _read_answer(self, answer: Any, tokens: list[str]) -> list[str]:
        items: list[Any] = split_items(answer) if isinstance(answer, str) else list(answer)
        if all(isinstance(item, Mapping) for item in items):
            return self._tag_spans(items, tokens)
        if len(items) != len(tokens):
            raise ValueError(f"it returned {len(items)} tags for {len(tokens)} tokens")
        if all(isinstance(item, str) for item in items):
            return items
        if not all(isinstance(i, int | np.integer) and 0 <= i < len(self.names) for i in items):
            raise ValueError("its tags are neither texts nor the numbers of tagging.names")
        return [self.names[item] for item in items]

    def _tag_spans(self, spans: Sequence[Mapping[str, Any]], tokens: list[str]) -> list[str]:
        """Read a pipeline's spans of characters. A token takes the first span that touches it."""
        starts, text = _find_starts(tokens), " ".join(tokens)
        tags, taken = [OUTSIDE] * len(tokens), 0
        for span in sorted(spans, key=lambda span: span["start"]):
            begin = span["start"] + text[span["start"] :].startswith(" ")
            first = max(bisect_right(starts, begin) - 1, taken)
            end = bisect_right(starts, span["end"] - 1)
            if first >= end:
                continue
            if "entity" in span:  # without aggregation, a span is a subword with its tag
                tags[first:end] = [span["entity"]] * (end - first)
            else:
                entity = Entity(0, end - first, span.get("entity_group") or span["label"])
                tags[first:end] = write_tags([entity], end - first, self.scheme)
            taken = end
        return tags


@dataclass(frozen=True)
class PretrainedTagger:
    """A Hugging Face token classifier. A token gets the tag of its first subword."""

    model: Pretrained
    column: str
    names: tuple[str, ...] = ()
    """The tags of a model whose configuration only numbers them."""

    def respond(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Return each sentence's tags as one text."""
        sentences = _read_sentences(rows, self.column)
        order = sorted(range(len(sentences)), key=lambda row: len(sentences[row]))
        tagged: dict[int, list[str]] = {}
        for start in range(0, len(order), _BATCH_SENTENCES):
            batch = order[start : start + _BATCH_SENTENCES]
            tagged.update(zip(batch, self._tag([sentences[row] for row in batch]), strict=True))
        return _as_response(tagged[row] for row in range(len(sentences)))

    def _tag(self, sentences: list[list[str]]) -> list[list[str]]:
        """Tag long sentences in overlapping windows, each token where it has the most context."""
        torch = import_neural("torch", "model=huggingface")
        tokenizer = self.model.tokenizer()
        network = self.model.network("AutoModelForTokenClassification")
        limit = min(tokenizer.model_max_length, _MAX_SUBWORDS)
        encoded = tokenizer(
            [" ".join(tokens) for tokens in sentences],
            truncation=True,
            max_length=limit,
            stride=limit // 4,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        owners = encoded.pop("overflow_to_sample_mapping").tolist()
        offsets = encoded.pop("offset_mapping").tolist()
        with torch.inference_mode():
            codes = network(**encoded.to(network.device)).logits.argmax(dim=-1).tolist()
        names = self.names or network.config.id2label
        chosen: list[dict[int, tuple[tuple[int, int], str]]] = [{} for _ in sentences]
        for owner, spans, window in zip(owners, offsets, codes, strict=True):
            starts = _find_starts(sentences[owner])
            real = [
                (end, code) for (begin, end), code in zip(spans, window, strict=True) if end > begin
            ]
            for place, (end, code) in enumerate(real):
                token = bisect_right(starts, end - 1) - 1
                rank = (end, -min(place, len(real) - 1 - place))
                if token not in chosen[owner] or rank < chosen[owner][token][0]:
                    chosen[owner][token] = rank, names[code]
        return [
            [found[token][1] if token in found else OUTSIDE for token in range(len(tokens))]
            for found, tokens in zip(chosen, sentences, strict=True)
        ]


class Gazetteer(BaseEstimator):  # type: ignore[misc]
    """The baseline that tags the longest phrases that were entities of one type in training.

    It is the baseline of CoNLL-2003 (Tjong Kim Sang and De Meulder, 2003), and holds the phrases
    as hashes.
    """

    def __init__(self, column: str, scheme: str = "IOB2") -> None:
        self.column = column
        self.scheme = scheme

    def fit(self, rows: pd.DataFrame, target: NDArray[Any]) -> Self:
        """Note the type of each entity's phrase."""
        types, self.longest_ = defaultdict(set), 0
        for tokens, tags in zip(_read_sentences(rows, self.column), target, strict=True):
            for start, end, kind in find_entities(split_items(tags)):
                types[" ".join(tokens[start:end])].add(kind)
                self.longest_ = max(self.longest_, end - start)
        clear = {phrase: kinds.pop() for phrase, kinds in sorted(types.items()) if len(kinds) == 1}
        self.hashes_, self.types_ = hash_values(clear), list(clear.values())
        return self

    def respond(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Return each sentence's tags as one text."""
        known = dict(zip(self.hashes_.tolist(), self.types_, strict=True))
        return _as_response(self._tag(each, known) for each in _read_sentences(rows, self.column))

    respond_to_encoded = respond

    def _tag(self, tokens: list[str], known: Mapping[int, str]) -> list[str]:
        entities, start = [], 0
        while start < len(tokens):
            ends = range(min(start + self.longest_, len(tokens)), start, -1)
            hashes = hash_values(" ".join(tokens[start:end]) for end in ends).tolist()
            matches = (
                Entity(start, e, known[h]) for e, h in zip(ends, hashes, strict=True) if h in known
            )
            if (entity := next(matches, None)) is not None:
                entities.append(entity)
            start = start + 1 if entity is None else entity.end
        return write_tags(entities, len(tokens), self.scheme)


@dataclass(frozen=True)
class TagHead:
    """The head that gives each sentence's list of tags, with the references' names of types."""

    rename: dict[str, str] = field(default_factory=dict)

    def __call__(self, response: NDArray[Any]) -> pd.DataFrame:
        tags = [rename_types(split_items(text), self.rename) for text in response]
        return pd.DataFrame({"prediction": pd.Series(tags, dtype=object)})
