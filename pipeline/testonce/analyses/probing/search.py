"""A greedy search for a few edits that change the model's decision."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from testonce.analyses.probing.answers import Answers, lead, same_decision
from testonce.analyses.probing.asking import Subject, with_columns
from testonce.analyses.probing.words import replace_words

MOST_EDITS = 3


class Part(NamedTuple):
    """A feature, or one word of a text feature wherever it occurs there."""

    column: str
    word: str | None = None


class Edit(NamedTuple):
    part: Part
    value: Any
    size: float = 1.0
    """Of the edits that change a decision, the smallest is taken."""


@dataclass(frozen=True)
class Found:
    """Where the search ended for one row."""

    edits: tuple[Edit, ...] = ()
    flipped: bool = False


def edited(frame: pd.DataFrame, edits: Sequence[Sequence[Edit]]) -> pd.DataFrame:
    """Each row of `frame` after its own edits."""
    columns = {edit.part.column for row_edits in edits for edit in row_edits}
    cells = {name: frame[name].to_numpy(copy=True) for name in columns}
    for row, row_edits in enumerate(edits):
        replacements: dict[str, dict[str, str]] = defaultdict(dict)
        for (name, word), value, _ in row_edits:
            if word is None:
                cells[name][row] = value
            else:
                replacements[name][word] = value
        for name, words in replacements.items():
            cells[name][row] = replace_words(cells[name][row], words)
    typed = {name: pd.Series(cells[name], dtype=frame[name].dtype) for name in columns}
    return with_columns(frame, pd.DataFrame(typed, index=range(len(frame))))


def search(
    subject: Subject[Answers],
    frame: pd.DataFrame,
    answers: Answers,
    candidates: Sequence[Sequence[Edit]],
) -> list[Found]:
    """Add to each row the candidate that most weakens its decision, until that changes.

    All rows advance together, so the model is called once a round. No part is edited twice.
    """
    found = [Found()] * len(frame)
    for _ in range(MOST_EDITS):
        trials = [
            (row, (*state.edits, edit))
            for row, state in enumerate(found)
            if not state.flipped
            for edit in candidates[row]
            if all(edit.part != made.part for made in state.edits)
        ]
        if not trials:
            break
        rows = np.array([row for row, _ in trials])
        tried = subject.ask(edited(frame.iloc[rows], [edits for _, edits in trials]))
        reference = answers.take(rows)
        kept = same_decision(tried, reference)
        sizes = np.where(kept, np.inf, [edits[-1].size for _, edits in trials])
        best_first = np.lexsort((lead(tried, reference), sizes, rows))
        for trial in best_first[np.unique(rows[best_first], return_index=True)[1]]:
            found[rows[trial]] = Found(trials[trial][1], flipped=not kept[trial])
    return found
