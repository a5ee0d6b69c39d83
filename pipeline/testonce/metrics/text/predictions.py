"""Hold generated texts, and tally statistics of their segments.

A *segment* is one row: a hypothesis with its references. Each statistic is computed once, when it
is first needed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from testonce.core.errors import InputError
from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics.base import About, Formula, Metric, Student, UndefinedError, apply_formula
from testonce.metrics.tallies import Sums, mean
from testonce.runtime.language.interface import RAISED

FAILURE = "failure"
"""The name of the note that says why a request failed."""
TRUNCATED, UNFINISHED = "truncated", "unfinished"
"""The notes that are 1 where a prompt lost its beginning, and where an output was cut off."""
PASSAGES = "passages"
"""The note that holds what a user's function retrieved, as a JSON list or else empty."""

SegmentStatistic = Callable[["GenerationPredictions"], Floats]
"""A function from a payload to numbers, shape (rows,) or (rows, statistics).

Functions that compare equal share their results.
"""


@dataclass
class _StatisticCache:
    """The statistics computed for a payload, or a link to the payload that it was taken from."""

    parent: "GenerationPredictions | None" = field(default=None, compare=False)
    positions: Ints | None = field(default=None, compare=False)
    results: dict[SegmentStatistic, Floats] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class GenerationPredictions(Payload):
    """One system's texts beside their references. Arrays have the shape (rows,)."""

    references: Array
    """A list of one or more texts for each row."""
    hypotheses: Array
    sources: Array | None = None
    """What was translated, summarised or asked, where that is given."""
    notes: Array | None = None
    """A record for each row, such as how its request ended and what a checker made of it."""
    _cache: _StatisticCache = field(default_factory=_StatisticCache, init=False, repr=False)

    @classmethod
    def of(
        cls,
        references: Sequence[Sequence[str]],
        hypotheses: Sequence[str],
        sources: Sequence[str] | None = None,
        notes: Mapping[str, Array] | None = None,
    ) -> Self:
        """Build it from lists of texts. Blank references are dropped; a blank hypothesis counts.

        Each of `notes` has the shape (rows,).
        """
        if len(references) != len(hypotheses):
            raise InputError(
                f"There are {len(hypotheses)} hypotheses for {len(references)} rows of "
                "references. Give one hypothesis a row, an empty one where there is no output."
            )
        reference_lists = np.empty(len(references), dtype=object)
        for row, texts in enumerate(references):
            reference_lists[row] = kept = [text for text in texts if text.strip()]
            if not kept:
                raise InputError(f"Row {row + 1} has no reference. Add one, or remove the row.")
        source_texts = None if sources is None else np.array(sources, dtype=object)
        records = None
        if notes:
            records = np.empty(
                len(reference_lists), [(name, note.dtype) for name, note in notes.items()]
            )
            for name, note in notes.items():
                records[name] = note
        return cls(reference_lists, np.array(hypotheses, dtype=object), source_texts, records)

    def __len__(self) -> int:
        return len(self.hypotheses)

    def get_note(self, name: str) -> Array | None:
        """Return each row's note of this name, shape (rows,), or None if there is no such note."""
        return self.columns().get(name)

    @property
    def answered(self) -> Bools:
        """Whether each row's request was answered, shape (rows,)."""
        failures = self.get_note(FAILURE)
        return np.ones(len(self), dtype=bool) if failures is None else np.asarray(failures == "")

    @property
    def failed(self) -> Bools:
        """Whether each row's request failed, shape (rows,)."""
        return ~self.answered

    @property
    def raised(self) -> Bools:
        """Whether a user's function raised at each row, which counts as wrong, shape (rows,)."""
        return find_raised(self.get_note(FAILURE), len(self))

    @property
    def left_out(self) -> Bools:
        """Whether each row's request failed by no fault of the system, shape (rows,)."""
        return self.failed & ~self.raised

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,). They share the cached statistics."""
        taken = take_rows(self, positions)
        taken._cache.parent, taken._cache.positions = self, positions
        return taken

    def statistics(self, count: SegmentStatistic) -> Floats:
        """Return `count` of these rows. It runs once, on the payload that they were taken from.

        The result has the shape (rows,) or (rows, statistics).
        """
        cache = self._cache
        if cache.parent is not None:
            return np.asarray(cache.parent.statistics(count)[cache.positions])
        if count not in cache.results:
            cache.results[count] = np.asarray(count(self), dtype=np.float64)
        return cache.results[count]

    def columns(self) -> dict[str, Array]:
        """Return the columns to store. The sources, like any feature, stay out of the store.

        Each has the shape (rows,).
        """
        columns = {"target": self.references, "prediction": self.hypotheses}
        if self.notes is not None:
            columns |= {name: self.notes[name] for name in self.notes.dtype.names or ()}
        return columns


def find_raised(failures: Array | None, rows: int) -> Bools:
    """Return which of the rows' failures are exceptions of a user's function, shape (rows,)."""
    raised = np.zeros(rows, dtype=bool)
    if failures is not None:
        failed = np.flatnonzero(failures != "")
        raised[failed] = [str(cause).startswith(RAISED) for cause in failures[failed]]
    return raised


@dataclass(frozen=True)
class CorpusTally:
    """The tally function of a metric that is a formula of the segments' summed statistics."""

    count: SegmentStatistic
    by_segment: Formula | None = field(default=None, compare=False)
    """The formula for one segment, where it is not that for a corpus."""

    def __call__(self, payload: GenerationPredictions, _: Floats) -> Sums:
        """Tally the answered rows, for totals of shape (statistics, resamples)."""
        return Sums.of_columns(payload.statistics(self.count) * _require_answers(payload)[:, None])


@dataclass(frozen=True)
class SegmentMeanTally:
    """The tally function of a metric that is the mean of the segments' scores."""

    count: SegmentStatistic
    column: int | None = None
    """Which of the count's columns holds the score, if it has several."""

    def scores(self, payload: GenerationPredictions) -> Floats:
        """Return each segment's score, shape (rows,)."""
        statistics = payload.statistics(self.count)
        return statistics if self.column is None else statistics[:, self.column]

    def __call__(self, payload: GenerationPredictions, _: Floats) -> Sums:
        """Tally the answered rows and their scores, for totals of shape (2, resamples)."""
        answered = _require_answers(payload)
        return Sums.of_columns(np.column_stack([answered, self.scores(payload) * answered]))


def _require_answers(payload: GenerationPredictions) -> Bools:
    """Return whether each row is scored, shape (rows,). Raise `UndefinedError` if none is."""
    if payload.left_out.all():
        raise UndefinedError("no request was answered")
    return ~payload.left_out


def segment_mean(
    count: SegmentStatistic,
    column: int | None = None,
    *,
    name: str,
    title: str,
    about: About,
    bounds: tuple[float, float] = (0.0, 1.0),
    higher_is_better: bool | None = True,
) -> Metric[GenerationPredictions]:
    """Declare the mean of a score that each segment has on its own.

    `count` gives the scores, in its column `column` if it has several.
    """
    return Metric(
        name=name,
        title=title,
        higher_is_better=higher_is_better,
        bounds=bounds,
        tally=SegmentMeanTally(count, column),
        formula=mean,
        interval=Student(),
        about=about,
    )


def segment_scores(metric: Metric[GenerationPredictions], payload: GenerationPredictions) -> Floats:
    """Compute the metric for each segment on its own, shape (rows,); NaN where it is undefined."""
    return np.where(payload.left_out, np.nan, _score_segments(metric, payload))


def _score_segments(
    metric: Metric[GenerationPredictions], payload: GenerationPredictions
) -> Floats:
    """Compute the metric for each segment, shape (rows,), whether it was answered or not."""
    match metric.tally:
        case SegmentMeanTally() as tally:
            return tally.scores(payload)
        case CorpusTally(count, by_segment):
            scores = apply_formula(by_segment or metric.formula, payload.statistics(count).T)
            return np.clip(scores, *metric.bounds)
    alone = (payload.take(np.array([row])) for row in range(len(payload)))
    return np.array([metric.value(segment) for segment in alone], dtype=np.float64)
