"""What the model says when parts of a row are taken away. Every attribution rests on this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from testonce.analyses.probing.answers import Answers, support
from testonce.analyses.probing.asking import Subject, distinct_copies, with_columns
from testonce.analyses.probing.search import Edit, Part, edited
from testonce.core.arrays import Bools, Floats, Ints

_CHEAP_ROW = 50


def stand_ins(subject: Subject[Answers], columns: Sequence[str]) -> int:
    """Over how many training values the absence of a feature is averaged."""
    if not columns:
        return 1
    return 8 if subject.microseconds < _CHEAP_ROW else 3


@dataclass(frozen=True)
class Deletions:
    """Rows, and the parts of each that can be deleted: `columns`, then the row's `words`.

    A word is cut out of its text. A feature cannot be, so training values stand in for it.
    """

    subject: Subject[Answers]
    frame: pd.DataFrame
    units: Ints
    answers: Answers
    """The decisions that are being explained."""
    columns: Sequence[str]
    words: Sequence[Sequence[Part]]
    seed: int | None = None
    """Whose model is asked; the deployed one by default."""
    draw: int = 0
    """Seeds the stand-ins and the methods. A row gets the same draws whichever rows follow it."""

    def __len__(self) -> int:
        return len(self.frame)

    def parts(self, row: int) -> list[Part]:
        return [*map(Part, self.columns), *self.words[row]]

    def first(self, count: int) -> Self:
        rows = np.arange(len(self))[:count]
        return replace(
            self,
            frame=self.frame.iloc[rows],
            units=self.units[rows],
            answers=self.answers.take(rows),
            words=self.words[:count],
        )

    def supports(self, masks: Sequence[Bools]) -> list[Floats]:
        """For each row, the support for its decision under each mask. True deletes a part."""
        distinct = [np.unique(mask, axis=0, return_inverse=True) for mask in masks]
        counts = [len(variants) for variants, _ in distinct]
        rows = np.repeat(np.arange(len(self)), counts)
        split = len(self.columns)
        cuts = [
            [Edit(word, "") for word in compress(self.words[row], variant[split:])]
            for row, (variants, _) in enumerate(distinct)
            for variant in variants
        ]
        absent = np.concatenate([variants[:, :split] for variants, _ in distinct])
        copies = stand_ins(self.subject, self.columns)
        again = np.repeat(np.arange(len(rows)), copies)
        columns = {
            name: self._filled(place, rows, absent[:, place], copies)
            for place, name in enumerate(self.columns)
        }
        frame = with_columns(
            edited(self.frame.iloc[rows], cuts).iloc[again],
            pd.DataFrame(columns, index=range(len(again))),
        )
        # A stand-in is often the row's own value.
        frame, kinds = distinct_copies(frame, [*self.columns, *self.subject.roles.named("text")])
        answers = self.subject.ask(frame, self.seed).take(kinds)
        means = support(answers, self.answers.take(rows[again])).reshape(-1, copies).mean(axis=1)
        by_row = np.split(means, np.cumsum(counts)[:-1])
        return [values[back] for values, (_, back) in zip(by_row, distinct, strict=True)]

    def _filled(self, place: int, rows: Ints, absent: Bools, copies: int) -> ExtensionArray:
        name = self.columns[place]
        # One stand-in from each slice of the sorted column is far steadier than random ones.
        pool = self.subject.typical[name].sort_values()
        uniform = np.random.default_rng([self.draw, 0, place]).random((len(self), copies + 1))
        slices = np.argsort(uniform[:, 1:], axis=1) + uniform[:, :1]
        drawn = (slices / copies * len(pool)).astype(np.intp)
        places = np.where(absent[:, None], len(self) + drawn[rows], rows[:, None])
        cells: ExtensionArray = pd.concat([self.frame[name], pool]).array
        return cells.take(places.ravel())
