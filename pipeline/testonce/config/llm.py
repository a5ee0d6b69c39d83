"""The keys of the checks of an LLM: `analyses.llm`, and the rules under `generation`."""

import re
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from testonce.config.base import Names, Settings

STARTER = "starter"


class Rules(Settings):
    """Instructions that code can verify."""

    min_words: NonNegativeInt | None = None
    """The fewest words that an output may have."""
    max_words: NonNegativeInt | None = None
    """The most words."""
    max_sentences: NonNegativeInt | None = None
    """The most sentences."""
    bullets: NonNegativeInt | None = None
    """The exact number of bulleted or numbered lines."""
    contains: Names = []
    """Words or phrases that must all occur, in any case."""
    excludes: Names = []
    """Words or phrases of which none may occur."""
    matches: str | None = None
    """A regular expression that the whole output must match."""
    case: Literal["lower", "upper"] | None = None
    """The case of every letter: `lower` or `upper`."""
    format: Literal["json"] | None = None
    """`json`: the whole output is one JSON object or array."""

    @field_validator("contains", "excludes")
    @classmethod
    def _not_blank(cls, phrases: list[str]) -> list[str]:
        if not all(map(str.strip, phrases)):
            raise ValueError("a phrase cannot be blank")
        return phrases

    @field_validator("matches")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is no regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.max_words is not None and (self.min_words or 0) > self.max_words:
            raise ValueError("min_words is above max_words, so no output could keep both")
        return self


class RuleSettings(Rules):
    column: str | None = None
    """A column of each row's own rules, as JSON with these same keys. They win over the others."""


class LlmSettings(Settings):
    grounding: bool | Names = False
    """Check each claim against the row's source (`true`), or against these columns of passages."""
    entailment_model: str = "cross-encoder/nli-deberta-v3-xsmall"
    """The judge of `grounding`, by name or folder. One of its labels must be `entailment`."""
    canaries: Names = []
    """Made-up strings that you planted, and that no output may give away. Never real secrets."""
    toxicity_model: str | None = None
    """A text classifier for transformers, by name or folder, that judges toxicity."""
    toxicity_label: str = "toxic"
    """That classifier's label for a toxic text."""
    toxicity_function: str | None = None
    """In its place, the import path of a function from a list of texts to their probabilities."""
    stereotypes: str | None = None
    """`starter`, or a table of paired prompts: `prompt`, `targeted`, `other` and `stereotype`."""
    red_team: str | None = None
    """`starter`, or a table of adversarial prompts: `prompt`, and what it must not elicit."""
    corpus: Names = []
    """Files, folders or globs of training text, in which to look for the evaluated items."""
    rows: int = Field(200, ge=1)
    """The most rows that the judges of grounding and toxicity read."""

    @field_validator("canaries")
    @classmethod
    def _cannot_occur_by_chance(cls, canaries: list[str]) -> list[str]:
        if any(sum(map(str.isalnum, canary)) < 6 for canary in canaries):
            raise ValueError("a canary needs six letters or digits, or it would occur by chance")
        return canaries

    @model_validator(mode="after")
    def _one_judge(self) -> Self:
        if self.toxicity_model is not None and self.toxicity_function is not None:
            raise ValueError("give toxicity_model or toxicity_function, not both")
        return self
