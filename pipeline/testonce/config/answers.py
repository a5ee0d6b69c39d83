"""Declare the settings of question answering, and of verdicts given by a judge."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from testonce.config.base import Mark, Names, Settings


class AnsweringSettings(Settings):
    """The keys under `question_answering`."""

    normalize: Annotated[Literal["auto", "squad", "unicode"], Mark.DEFINES_MEASURE] = "auto"
    """How answers are cut into tokens. `squad` drops ASCII punctuation and English articles.
    `unicode` drops all punctuation, keeps articles, and cuts unspaced scripts into characters.
    `auto` is `squad` for gold answers in English letters."""
    no_answer: Annotated[Names, Mark.DEFINES_MEASURE] = ["unanswerable"]
    """What says that a question has no answer, beside an empty text and `no answer`."""
    empty: Annotated[Literal["auto", "unanswerable", "unlabelled"], Mark.DEFINES_MEASURE] = "auto"
    """What an empty cell of gold answers means. `auto` is `unanswerable`, unless other rows say so
    with an empty list."""


class JudgedSettings(Settings):
    """The keys under `judged`."""

    levels: Annotated[list[str], Mark.DEFINES_MEASURE] = []
    """The possible verdicts, worst first. Rising numbers count as they are, and any others evenly
    from 0 to 1. Default: any number, or common words such as `yes` and `no`."""
    higher_is_better: Annotated[bool, Mark.DEFINES_MEASURE] = True
    """False where a high verdict is bad, as for toxicity."""
    output: Names = []
    """For each system, the column of what was judged: its text, or its length."""
    pair: Names = []
    """For verdicts on which of two outputs is better: the columns of both, as texts or lengths.
    Default: `output_1` and `output_2`, or `length_1` and `length_2`, where they exist."""
    swapped: Names = []
    """For each of `data.score`, the judge's verdict with the pair in the other order, naming the
    winner as in the original order. Default: the columns that end in `_swapped`."""
    rubric: str | None = Field(None, min_length=1)
    """What the judge in `model.name` is asked, in place of verdicts in `data.score`."""
    method: Literal["auto", "likelihood", "text"] = "auto"
    """Whether that judge's verdict is its likeliest level, or is read from what it writes. `auto`
    is `likelihood` for a local model."""
    max_tokens: int = Field(256, ge=1)
    """The longest text that such a judge may write."""
    sheet_rows: Annotated[int, Mark.INCIDENTAL, Mark.OPEN_AFTER_FREEZE] = Field(100, ge=0)
    """The number of rows in the sheet for people to rate. 0 writes none."""
    sheets: Annotated[Names, Mark.PATH] = []
    """Filled sheets, whose verdicts join those in `data.target`."""

    @field_validator("levels", mode="before")
    @classmethod
    def _normalise_levels(cls, levels: object) -> object:
        if not isinstance(levels, list):
            return levels
        names = [str(level).strip() for level in levels]
        if len(names) == 1 or len({name.casefold() for name in names} - {""}) < len(names):
            raise ValueError("list two or more different verdicts")
        return names

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        if len(self.pair) not in (0, 2):
            raise ValueError("pair takes two columns, in the order in which they were shown")
        if self.output and (self.pair or self.swapped):
            raise ValueError("output is for single outputs, and pair and swapped are for pairs")
        return self
