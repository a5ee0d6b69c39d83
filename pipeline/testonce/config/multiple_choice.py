"""The keys under `multiple_choice`, and those of that task's `model.params`."""

from typing import Literal

from pydantic import Field

from testonce.config.base import Names, Settings


class MultipleChoiceSettings(Settings):
    options: Names = []
    """A column for each option, or one column of lists. Default: `choices`, or `A`, `B`, …"""
    subject: str | None = None
    """The column of subjects. Default: `subject`, if there is one."""
    wordings: Names = [
        "Question: {question}\nOptions:\n{options}\nThe correct option is",
        "Q: {question}\n\n{options}\n\nReply with one letter.\nLetter:",
    ]
    """Other forms of `model.params.prompt`, to test sensitivity. The defaults are model-written."""


class QuestionParams(Settings):
    instruction: str | None = None
    """None gives MMLU's."""
    prompt: str = "{question}\n{options}\nAnswer:"
    shots: int = Field(5, ge=0)
    examples: Literal["random", "first"] = "random"
