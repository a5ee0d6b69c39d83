"""Describe a multiple-choice problem, and join chosen options to the right answers."""

from collections.abc import Sequence
from dataclasses import asdict
from string import ascii_uppercase as LETTERS
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.outputs import MISSING
from testonce.core.types import Floats, Ints
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.llm import NO_ANSWER, UNREADABLE, MultipleChoicePredictions
from testonce.runtime.decisions import NO_LETTER
from testonce.runtime.language.questions import Layout
from testonce.tasks.base import TaskProblem
from testonce.tasks.multiple_choice import io


class MultipleChoiceProblem(TaskProblem):
    """The columns that hold the questions, their options and their subjects."""

    subject: str | None
    """The column of subjects, if there is one."""
    layout: dict[str, Any] | None
    """The fields of the questions' `Layout`. None for answers from elsewhere."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Find the columns."""
        table, layout = Table(rows.frame.drop(columns=rows.roles.target), "The table"), None
        if external is None:
            columns = io.find_layout(table, config)
            layout = asdict(columns) | {"options": list(columns.options)}
        return cls(target=rows.roles.target, subject=io.find_subject(table, config), layout=layout)

    def question_layout(self) -> Layout | None:
        """Return the columns that a prompt is built from, if a model is prompted."""
        if self.layout is None:
            return None
        return Layout(
            self.layout["question"], tuple(self.layout["options"]), self.layout["subject"]
        )

    def true_options(self, rows: pd.DataFrame) -> Ints:
        """Return the position of each row's right answer among its options."""
        return letters_to_positions(rows[self.target])

    def payload(
        self,
        prediction: Ints,
        scores: Floats,
        rows: pd.DataFrame,
        failure: Sequence[str | None] | None = None,
        truncated: Sequence[bool] | None = None,
    ) -> MultipleChoicePredictions:
        """Join the chosen options and their scores to the rows' right answers."""
        subjects = pd.Series(index=rows.index) if self.subject is None else rows[self.subject]
        unexplained = ["no answer" if each == NO_ANSWER else None for each in prediction]
        return MultipleChoicePredictions(
            self.true_options(rows),
            prediction,
            scores,
            subjects.to_numpy(object, na_value=MISSING),
            np.array(failure or unexplained, dtype=object),
            np.array(truncated or [False] * len(rows), dtype=bool),
        )


def letters_to_positions(letters: pd.Series) -> Ints:
    """Return 0 for A, 1 for B and so on, UNREADABLE for "?", and else NO_ANSWER."""
    written = pd.Index(letters, dtype=object)
    positions = pd.Index(list(LETTERS), dtype=object).get_indexer(written)
    return np.where(written == NO_LETTER, UNREADABLE, positions)
