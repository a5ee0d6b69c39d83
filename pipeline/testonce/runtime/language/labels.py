"""Classify rows by prompting a language model, with a score for each class."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.calibrators import Floats
from testonce.runtime.decisions import UNPARSABLE, ClassHead, ScoreKind
from testonce.runtime.errors import InputError
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.interface import Choice, Decoding, Replies, Reply
from testonce.runtime.language.parsing import find_label, fold_label
from testonce.runtime.language.prompted import Prompted, fill
from testonce.runtime.language.writer import cells_of

_MIN_PROBABILITY = 1e-7
_TOP_TOKENS = 20  # the most that OpenAI gives


@dataclass(frozen=True)
class PromptedClassifier(Prompted):
    """A model that asks for each row's label.

    A reply's `logprobs` are those of the classes. An unparsable answer has none.
    """

    labels: tuple[str, ...]
    """The words for each class, as the model is to write them."""
    instruction: str
    template: str
    decoding: Decoding
    kind: ScoreKind
    examples: tuple[tuple[str, int], ...] = ()
    """Filled templates, each with the position of its class."""

    def prompts(self, rows: pd.DataFrame) -> list[str]:
        """Build each row's prompt: the instruction, the examples, and the filled template."""
        gap = "" if self.template[-1].isspace() else " " if self.template.endswith(":") else "\n"
        shown = [f"{prompt}{gap}{self.labels[code]}" for prompt, code in self.examples]
        opening = "".join(f"{part}\n\n" for part in (self.instruction, *shown) if part)
        return [opening + fill(self.template, row) for row in cells_of(rows)]

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Score each label after each row's prompt, or read the label that the model writes."""
        model, prompts = self.language_model, self.prompts(rows)
        if self.kind == "labels":
            return [self._read(reply) for reply in model.generate(prompts, self.decoding)]
        if isinstance(model.backend, ChatScorer):
            return model.score([(prompt, self.labels) for prompt in prompts])
        endings = tuple(f" {label}" for label in self.labels)
        gap = "" if self.template.endswith((":", " ", "\n")) else "\n"
        contexts = (self.decoding.plain(prompt).rstrip(" ") + gap for prompt in prompts)
        return [self._normalise(reply) for reply in model.score([(c, endings) for c in contexts])]

    def _read(self, reply: Reply) -> Reply:
        if reply.failure or (found := find_label(reply.text or "", self.labels)) is None:
            return reply
        return replace(reply, logprobs=_to_logprobs(np.eye(len(self.labels))[found.code]))

    def _normalise(self, reply: Reply) -> Reply:
        """Share out the labels' probability. That of "card" includes "card fee", and loses it."""
        if reply.failure:
            return reply
        logprobs = np.nan_to_num(reply.logprobs)
        shares = np.exp(logprobs - logprobs.max())
        for code in sorted(range(len(shares)), key=lambda code: -len(self.labels[code])):
            starts = f"{self.labels[code]} ", f"{self.labels[code]}_"
            longer = [label.startswith(starts) for label in self.labels]
            shares[code] = max(shares[code] - shares[longer].sum(), 0)
        return replace(reply, logprobs=_to_logprobs(shares))


@dataclass(frozen=True)
class ChatScorer(Endpoint):
    """An endpoint that scores all labels in one chat request, by the tokens of its own answer."""

    decoding: Decoding = field(kw_only=True)

    def identity(self) -> list[object]:
        """Return the endpoint's identity, and how the answer is generated."""
        return [*super().identity(), "labels", asdict(self.decoding)]

    def score(self, choices: Sequence[Choice]) -> Replies:
        """Request an answer for each prompt, and score the labels by its tokens."""
        return self.connection.send(self._score_labels, choices, ("Say A.", ("A",)))

    def _score_labels(self, client: Any, choice: Choice) -> Reply:
        prompt, labels = choice
        response = self._request(
            self.decoding, client, prompt, logprobs=True, top_logprobs=_TOP_TOKENS
        )
        reply = self._read(self.decoding, response)
        if reply.failure or find_label(reply.text or "", labels) is None:
            return reply
        if not (tokens := getattr(response.choices[0].logprobs, "content", None)):
            raise InputError(
                f"The endpoint {self.connection.url} returns no log-probabilities, so the classes "
                "cannot be scored. Set model.params.scores=false to read its labels alone."
            )
        return replace(reply, logprobs=score_by_tokens(tokens, reply.text or "", labels))


def score_by_tokens(tokens: Sequence[Any], text: str, labels: Sequence[str]) -> tuple[float, ...]:
    """Return each label's log-probability, from the alternatives to the tokens of an answer.

    At each token of the label that `text` gives, another token's probability goes in equal parts
    to the labels that it could begin. The given label gets what is left when no other fits.
    """
    given = find_label(text, labels)
    assert given is not None
    # The tokens may include reasoning that the text lacks, or miss parts of characters.
    start = (find_label("".join(token.token for token in tokens), labels) or given).start
    folded, shares = [fold_label(label) for label in labels], np.zeros(len(labels))

    def list_fitting(written: str) -> list[int]:
        begun = fold_label(re.sub(r"""^[\s*`"']+""", "", written))
        if fitting := [code for code, label in enumerate(folded) if label.startswith(begun)]:
            return fitting if begun else []
        return [code for code, label in enumerate(folded) if label == begun.rstrip(" .,*`\"'")]

    written, left, end = "", 1.0, 0
    for token in tokens:
        if (end := end + len(token.token)) <= start:
            continue
        for other in token.top_logprobs or ():
            if other.token != token.token and (fitting := list_fitting(written + other.token)):
                whole = [code for code in fitting if folded[code] == fold_label(written)]
                fitting = whole or fitting  # a space or a line's end after a whole label
                shares[fitting] += left * math.exp(other.logprob) / len(fitting)
        written, left = written + token.token, left * math.exp(token.logprob)
        if len(list_fitting(written)) < 2:
            break
    shares[given.code] += left
    return _to_logprobs(shares)


def _to_logprobs(shares: Floats) -> tuple[float, ...]:
    shares = np.maximum(shares / (shares.sum() or 1), _MIN_PROBABILITY)
    return tuple(np.log(shares / shares.sum()).tolist())


def read_probabilities(replies: NDArray[Any], class_count: int) -> Floats:
    """Return the replies' probabilities, shape (rows, classes), all equal where there is none."""
    unknown = (-math.log(class_count),) * class_count
    return np.exp([reply.logprobs or unknown for reply in replies]).reshape(-1, class_count)


def list_failures(replies: NDArray[Any]) -> NDArray[Any]:
    """Return why each reply gives no label, or None where it gives one."""
    causes = [reply.failure or (None if reply.logprobs else UNPARSABLE) for reply in replies]
    return np.array(causes, dtype=object)


@dataclass(frozen=True)
class ReplyHead(ClassHead):
    """The head of a prompted classifier. A row without an answer has no prediction, but a cause."""

    def scores(self, response: NDArray[Any]) -> Floats:
        """Return the replies' probabilities, calibrated if there is a calibrator."""
        return super().scores(read_probabilities(response, len(self.classes)))

    def __call__(self, response: NDArray[Any]) -> pd.DataFrame:
        output, failures = super().__call__(response), pd.Series(list_failures(response))
        return output.assign(
            prediction=output["prediction"].astype("str").mask(failures.notna()),
            failure=failures.fillna("").astype("str"),
        )
