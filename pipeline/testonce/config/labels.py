"""Declare the settings of the tasks that give a row many labels: multilabel and tagging."""

from typing import Annotated, Literal

from pydantic import Field

from testonce.config.base import Mark, Names, Settings


class MultilabelSettings(Settings):
    """The keys under `multilabel`, which say how a column of label lists is read."""

    separator: str | None = Field(None, min_length=1)
    """Between the labels of a cell: `comma`, `semicolon`, `pipe`, `space` or any text. Inferred."""
    empty: Literal["auto", "none", "unlabelled"] = "auto"
    """What an empty cell means: that no label applies, or that the row is unlabelled. `auto` is
    `none`, unless the column writes out empty lists or zeros too."""
    names: Annotated[str | None, Mark.PATH] = None
    """For labels that are numbers from 0: a file with the name of each on a line."""


class TaggingSettings(Settings):
    """The keys under `tagging`, which say how tags are read as entities."""

    strict: Annotated[bool, Mark.DEFINES_MEASURE] = False
    """Whether only well-formed entities count, as in seqeval's strict mode. Otherwise an `I-` tag
    may open one, as in conlleval."""
    resample: Annotated[Literal["auto", "sentence", "document"], Mark.DEFINES_MEASURE] = "auto"
    """What intervals resample. `auto` takes documents where a CoNLL file marks several."""
    names: Annotated[Names, Mark.DEFINES_MEASURE] = []
    """For tags that are numbers from 0: the tag that each stands for."""
    rename: Annotated[dict[str, str], Mark.SHAPES_DECISIONS] = {}
    """The references' name for each entity type that a system calls otherwise. `O` drops one."""
    train: Annotated[Names, Mark.PATH, Mark.OPEN_AFTER_FREEZE, Mark.INCIDENTAL] = []
    """CoNLL files that the system was trained on, to tell seen entities from unseen ones."""
