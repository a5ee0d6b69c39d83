"""The payload and the metrics of multiple choice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Self

import numpy as np

from testonce.core.arrays import Array, Bools, Floats, Ints
from testonce.core.outputs import take_rows
from testonce.metrics.calibration import calibration_metrics
from testonce.metrics.classified import Classified
from testonce.metrics.confusion import mean_of_defined, trials_of_mean
from testonce.metrics.metric import (
    About,
    Metric,
    Norm,
    RowTest,
    Student,
    UndefinedError,
    Wilson,
)
from testonce.metrics.requests import failure_rate, without_failed
from testonce.metrics.tallies import Draws, Sums, Tally

NO_ANSWER = -1
_ALL_FAILED = "every request failed"


@dataclass(frozen=True)
class Answered:
    """One system's answers, as positions among each question's options."""

    target: Ints
    prediction: Ints
    """NO_ANSWER where the request failed."""
    scores: Floats
    """Probabilities, a column a letter; no columns if the system gives only letters."""
    subjects: Array
    failure: Array
    """Why the request failed, or None."""
    truncated: Bools

    def __len__(self) -> int:
        return len(self.target)

    @property
    def failed(self) -> Bools:
        return np.asarray(self.prediction == NO_ANSWER)

    @property
    def correct(self) -> Bools:
        return np.asarray(self.prediction == self.target)

    def take(self, positions: Ints) -> Self:
        return take_rows(self, positions)

    def classified(self) -> Classified:
        """With the letters as classes. For rows that have an answer."""
        scores = self.scores if self.scores.size else None
        letters = tuple(LETTERS[: self.scores.shape[1]])
        return Classified(letters, self.target, self.prediction, scores)

    def columns(self) -> dict[str, Array]:
        letters = np.array([*LETTERS, None], dtype=object)
        return {
            "target": letters[self.target],
            "prediction": letters[self.prediction],
            **{f"score_{LETTERS[i]}": column for i, column in enumerate(self.scores.T)},
            "subject": self.subjects,
            "failure": self.failure,
            "truncated": self.truncated,
        }


def _tally_by_subject(payload: Answered, weights: Floats) -> Sums:
    """Answered, correct and failed rows, with a column a subject."""
    names, codes = np.unique(payload.subjects.astype(str), return_inverse=True)
    amounts = np.column_stack([~payload.failed, payload.correct, payload.failed]).astype(float)
    return Sums(codes[:, None] + len(names) * np.arange(3), amounts, (3, len(names)))


_ACCURACY: Metric[Answered] = Metric(
    name="accuracy",
    title="Accuracy",
    higher_is_better=True,
    tally=_tally_by_subject,
    formula=lambda totals: totals[1].sum(0) / totals[0].sum(0),
    undefined=_ALL_FAILED,
    remark=without_failed,
    interval=Wilson(lambda totals: totals[0].sum(0), binomial=True),
    row_test=RowTest("McNemar", lambda p: [np.where(p.failed, np.nan, p.correct)]),
    about=About(
        "The share of answered questions whose likeliest letter is the right one.",
        "Every question counts the same.",
        "Guessing scores 1 over the number of options, and large subjects decide it.",
    ),
)
_ACCURACY_MACRO = replace(
    _ACCURACY,
    name="accuracy_macro",
    title="Accuracy (mean of subjects)",
    formula=lambda totals: mean_of_defined(totals[1] / totals[0]),
    interval=Wilson(lambda totals: trials_of_mean(totals[0])),
    row_test=None,
    about=About(
        "The mean of the subjects' accuracies.",
        "Every subject counts the same.",
        "A subject with few questions adds much noise.",
    ),
)


@dataclass(frozen=True)
class _Within:
    """A tally of some of the rows."""

    tally: Tally
    rows: Ints

    def totals(self, draws: Draws) -> Floats:
        own = Draws(draws.weights[self.rows], draws.units[self.rows], draws.counts)
        return self.tally.totals(own)


def _of_answered(metric: Metric[Classified]) -> Metric[Answered]:
    def tally(payload: Answered, weights: Floats) -> Tally:
        rows = np.flatnonzero(~payload.failed)
        if not weights[rows].any():
            raise UndefinedError(_ALL_FAILED)
        return _Within(metric.tally(payload.take(rows).classified(), weights[rows]), rows)

    return Metric(
        name=metric.name,
        title=metric.title,
        higher_is_better=metric.higher_is_better,
        bounds=metric.bounds,
        needs=metric.needs,
        tally=tally,
        formula=metric.formula,
        interval=Norm() if isinstance(metric.interval, Norm) else Student(),
        about=metric.about,
    )


def multiple_choice_metrics(bins: int, *, has_subjects: bool) -> dict[str, Metric[Answered]]:
    def declared() -> Iterator[Metric[Answered]]:
        yield _ACCURACY
        if has_subjects:
            yield _ACCURACY_MACRO
        yield from map(_of_answered, calibration_metrics(binary=False, bins=bins))
        yield failure_rate()

    return {metric.name: metric for metric in declared()}
