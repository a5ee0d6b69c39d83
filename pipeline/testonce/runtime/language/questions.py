"""Answer a multiple-choice question by the likeliest letter, or in writing."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from testonce.runtime.decisions import NO_LETTER
from testonce.runtime.language.interface import Decoding, Reply
from testonce.runtime.language.parsing import find_option
from testonce.runtime.language.prompted import Prompted, fill

OTHER_WORDING = "(other wording)"
"""A column that replaces the prompt, for the test of sensitivity."""


@dataclass(frozen=True)
class Question:
    """The text, options and subject of one question."""

    text: str
    options: tuple[str, ...]
    subject: str = ""


@dataclass(frozen=True)
class Layout:
    """The columns that hold a question."""

    question: str
    options: tuple[str, ...]
    """One for each option, or a single one of lists."""
    subject: str | None = None

    def read(self, row: Mapping[Any, Any]) -> Question:
        """Return the question in a row, or raise ValueError in words for the user."""
        if pd.isna(text := row[self.question]) or not text.strip():
            raise ValueError(f"the question {self.question!r} is empty")
        subject = None if self.subject is None else row[self.subject]
        options = read_options(row, self.options)
        return Question(text, options, "" if pd.isna(subject) else str(subject))

    def questions(self, rows: pd.DataFrame) -> list[Question]:
        """Return the question in each row."""
        return [self.read(row) for row in rows.to_dict("records")]


def read_options(row: Mapping[Any, Any], columns: Sequence[str]) -> tuple[str, ...]:
    """Return the options in a row's columns, or raise ValueError in words for the user."""
    cells = [None if pd.isna(row[name]) else row[name] for name in columns]
    options = cells if len(cells) > 1 else _listed(cells[0], columns[0])
    while options and options[-1] is None:
        options.pop()
    if not 2 <= len(options) <= len(LETTERS):
        raise ValueError(f"a question needs 2 to {len(LETTERS)} options, not {len(options)}")
    return tuple("" if option is None else str(option) for option in options)


def _listed(cell: str | None, name: str) -> list[Any]:
    for parse in (json.loads, ast.literal_eval):  # pandas writes a list to CSV as Python does
        try:
            if isinstance(options := parse(cell or "[]"), list):
                return options
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    raise ValueError(f'{name!r} is no list of options, such as ["yes", "no"]')


Example = tuple[Question, str]
"""A solved question, with the letter of its answer."""


@dataclass(frozen=True)
class Answerer(Prompted):
    """A model that scores each option's letter after a few-shot prompt."""

    layout: Layout
    instruction: str
    prompt: str
    examples: dict[str, tuple[Example, ...]]
    """By subject."""
    other_examples: tuple[Example, ...]
    """For a subject that was not among the training rows."""

    def context(self, question: Question, prompt: str) -> str:
        """Build the prompt for a question: the instruction, the examples, and the question."""
        subject = question.subject.replace("_", " ")

        def written(each: Question) -> str:
            lines = (f"{LETTERS[i]}. {option}" for i, option in enumerate(each.options))
            parts = {"question": each.text.strip(), "options": "\n".join(lines)}
            return fill(prompt, parts | {"subject": subject}).rstrip(" ")

        examples = self.examples.get(question.subject, self.other_examples)
        shown = [f"{written(example)} {letter}" for example, letter in examples]
        opening = fill(self.instruction, {"subject": subject})
        return "\n\n".join(filter(None, [opening, *shown, written(question)]))

    def contexts(self, rows: pd.DataFrame) -> list[tuple[str, Question]]:
        """Return each row's whole prompt, with its question."""
        prompts = rows[OTHER_WORDING] if OTHER_WORDING in rows else [self.prompt] * len(rows)
        questions = zip(self.layout.questions(rows), prompts, strict=True)
        return [(self.context(each, prompt), each) for each, prompt in questions]

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Score the letters of each row's options."""
        return self.language_model.score(
            [
                (context, tuple(f" {c}" for c in LETTERS[: len(each.options)]))
                for context, each in self.contexts(rows)
            ]
        )


@dataclass(frozen=True)
class WritingAnswerer(Answerer):
    """A model that writes its answer, for one that reasons first or gives no probabilities."""

    max_tokens: int

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Generate each row's answer, and put the letter that it chooses in place of its text."""
        contexts = self.contexts(rows)
        decoding = Decoding(self.max_tokens)
        replies = self.language_model.generate([context for context, _ in contexts], decoding)
        return [
            reply if reply.failure else replace(reply, text=read_letter(reply.text, each.options))
            for reply, (_, each) in zip(replies, contexts, strict=True)
        ]


def read_letter(answer: str | None, options: Sequence[str] | None) -> str:
    """Return the letter that a written answer chooses, or `NO_LETTER`."""
    position = find_option(answer or "", options)
    return NO_LETTER if position is None else LETTERS[position]


@dataclass(frozen=True)
class WrittenLetterHead:
    """The head that gives the letter that a `WritingAnswerer` read."""

    def __call__(self, response: NDArray[Any]) -> pd.DataFrame:
        return pd.DataFrame({"prediction": [reply.text for reply in response]}, dtype="str")


def chances(response: NDArray[Any], width: int) -> NDArray[np.float64]:
    """Return each option's share of all the letters' probability, or NaN for a failed request."""
    shares = np.zeros((len(response), max([width, *(len(reply.logprobs) for reply in response)])))
    for row, reply in zip(shares, response, strict=True):
        if reply.failure:
            row[:] = np.nan
        else:
            row[: len(reply.logprobs)] = softmax(np.nan_to_num(reply.logprobs))
    return shares


@dataclass(frozen=True)
class LetterHead:
    """The head that gives the likeliest letter, and each letter's probability."""

    width: int
    """The most options of any question in the table."""

    def __call__(self, response: NDArray[Any]) -> pd.DataFrame:
        shares = chances(response, self.width)
        letters = [None if np.isnan(row[0]) else LETTERS[row.argmax()] for row in shares]
        scores = {f"score_{LETTERS[i]}": column for i, column in enumerate(shares.T)}
        return pd.DataFrame({"prediction": pd.Series(letters, dtype="str"), **scores})
