"""Define the base classes of the settings, and the marks that say what a key means.

A mark goes in a field's `Annotated`. On a section, it holds for all of that section's keys:

    source: Annotated[str | None, Mark.PATH, OnlyFor("generation")] = None

Code that treats some keys specially asks `config.keys` for the marked ones, and keeps no list.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Settings(BaseModel):
    """A section of the config. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Switchable(Settings):
    """A section that a plain `false` or `true` under its name switches off or on."""

    enabled: bool = True
    """Whether it runs."""


class Mark(Enum):
    """A property of a config key that code outside the config depends on."""

    PATH = auto()
    """The value names local files. It is stored as absolute, and follows a moved project."""
    PATH_OR_NAME = auto()
    """The value is a `PATH` if such a file exists, and otherwise a name, such as a model's."""
    TABLE_PATH = auto()
    """The value is a `PATH`, unless `data.loader` supplies the table."""
    SHAPES_FIT = auto()
    """The key is part of a fitted system's fingerprint, which the ledger stores."""
    SHAPES_DECISIONS = auto()
    """The key turns scores into decisions, so it is in an external system's fingerprint too."""
    DEFINES_MEASURE = auto()
    """The key says on which rows, or by what measure, a model is judged. A sweep never chooses its
    value by score, since that would pick the easiest test instead of the best model."""
    IDENTIFIES_TABLE = auto()
    """Jobs of a sweep that differ in this key are taken to read different datasets."""
    OPEN_AFTER_FREEZE = auto()
    """`testonce test` may change the key, since the frozen system does not depend on it."""
    NOT_IN_CACHE_KEY = auto()
    """A sweep reuses a finished job even if this key has changed."""
    NEVER_SWEPT = auto()
    """The key holds for a whole sweep, so a comma in its value separates no alternatives."""
    INCIDENTAL = auto()
    """The key changes where a run goes or what is said of it, but not its system or its scores. It
    is left out of the run's name and of its MLflow parameters."""


class OnlyFor:
    """A mark that names the tasks that read a key. Any other task refuses a stated value.

    The tasks in `checked_by` do not read the key either, but respond to it in their own way.
    """

    def __init__(self, *tasks: str, checked_by: Sequence[str] = ()) -> None:
        self.tasks, self.checked_by = tasks, checked_by

    def allows(self, task: str) -> bool:
        """Return whether a config for `task` may state the key."""
        return task in self.tasks or task in self.checked_by


FOR_CLASSIFICATION = OnlyFor("classification")
FOR_CLASSES = OnlyFor("classification", checked_by=["regression"])
"""Regression refuses these keys in `run`, and only warns of them in `score`."""
FOR_THRESHOLDS = OnlyFor("classification", "multilabel", checked_by=["regression"])
FOR_PROBED_MODELS = OnlyFor("classification", "regression", "multilabel")
FOR_CLASSES_AND_NUMBERS = OnlyFor("classification", "regression")
FOR_LISTS = OnlyFor("ranking", "recommendation")
FOR_GENERATION = OnlyFor("generation")
FOR_WRITTEN_TEXTS = OnlyFor("generation", "question_answering")
FOR_PROMPTED_MODELS = OnlyFor(
    "generation", "language_model", "multiple_choice", "question_answering"
)
FOR_RATINGS = OnlyFor("ratings")


def _wrap_name(value: object) -> object:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_wrap_name)]
"""A list of names, of which a single one needs no brackets."""
