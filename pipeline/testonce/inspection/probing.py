"""Sample as many rows as a time budget allows, and predict them in few calls to the model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Generic

import numpy as np
import pandas as pd

from testonce.core.outputs import P, Sample
from testonce.core.section import Section
from testonce.core.types import Ints
from testonce.data.rows import Roles
from testonce.inspection.context import Context, Probe
from testonce.inspection.decision_reader import PredictionReader
from testonce.metrics.base import Metric
from testonce.metrics.row_columns import attach_columns

MIN_PROBED_ROWS = 5
"""A test on fewer rows is not worth reporting."""

_MAX_OVERRUN = 6
_MAX_NARROW_FEATURES, _MAX_WIDE_OVERRUN = 1000, 2
_MAX_BACKGROUND_ROWS = 1000
_NUMERIC_WARNINGS = "(invalid value|divide by zero|overflow) encountered|Mean of empty|All-NaN"


def skip_without_model(title: str) -> Section:
    """Return the section of an analysis that needs the model, where there are only predictions."""
    reason = "This needs the model itself, to ask it about other rows; here are only predictions."
    return Section.not_applicable(title, reason)


@dataclass(frozen=True)
class ProbedModel(Generic[P]):
    """A model that can be called on changed rows, with the rows that it is evaluated on."""

    context: Context[P]
    probe: Probe[P]

    @property
    def roles(self) -> Roles:
        """The roles of the columns."""
        return self.context.rows.roles

    @property
    def metric(self) -> Metric[P]:
        """The primary metric."""
        return self.context.metrics[self.context.primary]

    @property
    def other_seed(self) -> int | None:
        """A seed besides the deployed one, if seeds change the system."""
        return next(iter(list(self.probe.predict)[1:]), None)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The features and target of the evaluated rows."""
        # The copy joins the columns into blocks, without which wide tables are slow to cut.
        return self.context.rows.frame[[*self.roles.named(), self.roles.target]].copy()

    @cached_property
    def background(self) -> pd.DataFrame:
        """The features of some training rows, chosen by content and not by place in the file."""
        train = self.probe.train
        by_content = np.argsort(train.content, kind="stable")
        step = -(-len(train) // _MAX_BACKGROUND_ROWS)
        return train.features.iloc[by_content[::step]].copy()

    @cached_property
    def mean_text_length(self) -> float:
        """The mean number of characters in a row's texts."""
        lengths = (self.frame[name].str.len().sum() for name in self.roles.named("text"))
        return float(sum(lengths) / len(self.frame))

    @property
    def row_microseconds(self) -> float:
        """A row's cost, reckoned from its size and never timed, to keep results reproducible."""
        return 15 + 0.1 * len(self.roles.features) + 5 * self.mean_text_length

    @property
    def is_wide(self) -> bool:
        """Whether there are so many features that copies of the rows strain the memory."""
        return len(self.roles.features) > _MAX_NARROW_FEATURES

    def count_affordable(
        self, seconds: float, *, variants: float, limit: int, wanted: int = 30
    ) -> int:
        """Count the rows that fit in about `seconds` if each is predicted `variants` times.

        To reach `wanted` rows, the budget may be overrun several times, but no further. Wide rows
        may overrun it less, since their copies also fill the memory.
        """
        count = seconds * 1e6 / (self.row_microseconds * variants)
        overrun = _MAX_WIDE_OVERRUN if self.is_wide else _MAX_OVERRUN
        return int(min(max(count, min(wanted, overrun * count)), limit))

    def sample_positions(self, count: int) -> Ints:
        """Draw positions of evaluated rows at random. Any first few are a random sample too."""
        return np.random.default_rng(0).permutation(len(self.frame))[:count]

    def sample_rows(self, count: int) -> tuple[pd.DataFrame, Sample]:
        """Draw evaluated rows at random, and return them with their units and weights."""
        positions = self.sample_positions(count)
        return self.frame.iloc[positions], self.context.outputs.sample.take(positions)

    def predict(self, frame: pd.DataFrame, seed: int | None = None) -> P:
        """Predict with that seed's model, or else with the deployed one."""
        predict = self.probe.predict[next(iter(self.probe.predict)) if seed is None else seed]
        with warnings.catch_warnings():
            # The rows hold gaps and unseen categories on purpose.
            warnings.filterwarnings("ignore", "Found unknown categories", UserWarning)
            warnings.filterwarnings("ignore", _NUMERIC_WARNINGS, RuntimeWarning)
            payload = predict(frame)
        if not self.metric.columns:
            return payload
        # Changing what the model sees does not change what a row is worth.
        originals = self.context.rows.frame
        rows = originals.loc[frame.index] if frame.index.isin(originals.index).all() else frame
        return attach_columns(payload, [self.metric], rows)

    def predict_each(self, frames: Sequence[pd.DataFrame], seed: int | None = None) -> list[P]:
        """Predict several frames in one call to the model."""
        predictions = self.predict(pd.concat(frames), seed)
        ends = np.cumsum([0, *map(len, frames)])
        return [predictions.take(np.arange(start, end)) for start, end in pairwise(ends)]


@dataclass(frozen=True)
class ReadableModel(ProbedModel[P]):
    """A probed model with the task's reader, for analyses that need its errors or scores."""

    reader: PredictionReader[P]


def deduplicate_copies(frame: pd.DataFrame, varied: Iterable[str]) -> tuple[pd.DataFrame, Ints]:
    """Drop repeats among copies of rows that differ only in the columns `varied`.

    Return the distinct copies, and the position of each original one among them. Copies of
    different rows stay apart, since the index picks the fold's model.
    """
    keys = [frame.index, *(frame[name].array for name in varied)]
    kinds = frame.groupby(keys, sort=False, dropna=False).ngroup()
    _, first, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    return frame.iloc[first], inverse


def replace_columns(frame: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with some columns replaced, matching rows by position."""
    # Selecting by name would break a wide table into a block a column, which slows each later step.
    replaced = frame.columns.isin(columns.columns)
    new = columns.set_axis(frame.index)[frame.columns[replaced]]
    places = np.cumsum([0, *replaced])
    runs = pairwise([0, *(np.flatnonzero(np.diff(replaced)) + 1), len(replaced)])
    pieces = [
        new.iloc[:, places[start] : places[end]] if replaced[start] else frame.iloc[:, start:end]
        for start, end in runs
    ]
    return pd.concat(pieces, axis=1)


def flag_changed_cells(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Return whether each cell differs. Two missing values count as the same."""
    return before.ne(after) & ~(before.isna() & after.isna())


def find_changed_rows(before: pd.DataFrame, after: pd.DataFrame) -> Ints:
    """Return the positions of the rows in which any cell differs."""
    return np.flatnonzero(flag_changed_cells(before, after).to_numpy().any(axis=1))
