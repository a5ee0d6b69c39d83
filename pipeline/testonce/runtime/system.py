"""Define `System`, the frozen model that turns raw columns into decisions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import config_context

from testonce.runtime.calibrators import Floats
from testonce.runtime.columns import Column, convert_all
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.language.prompted import Replying
from testonce.runtime.requests import as_read, require_unambiguous


class Model(Protocol):
    """The part of a system from typed rows to raw scores, which are called its response."""

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Score typed rows, ignoring columns that are no features."""


class Fitted(Model, Protocol):
    """A model around a fitted Pipeline."""

    def respond_to_encoded(self, inputs: Any) -> Floats:
        """Score rows that have been through every step but the last."""


@runtime_checkable
class Costly(Protocol):
    """A model that makes a paid request for each row, and caches the replies.

    Calling it again would say nothing of its speed, or of how batches change its scores.
    Nothing in the package uses it. It stays because the names of `runtime` are a stored format.
    """

    def latency(self, rows: pd.DataFrame) -> dict[str, float]:
        """Return the milliseconds a row, `single` and `batched`."""


class Head(Protocol):
    """The part of a system after the raw scores, such as calibration and the decision rule."""

    def __call__(self, response: Floats) -> pd.DataFrame: ...


@runtime_checkable
class TableModel(Protocol):
    """A model that reads a whole table at once, and need not answer with a row for each row."""

    def predict_table(self, raw: pd.DataFrame, head: Head) -> pd.DataFrame:
        """Return the head's output for what the raw table asks."""


@dataclass(frozen=True)
class System:
    """A frozen system: how to read each column, the model, and its head."""

    columns: tuple[Column, ...]
    model: Model
    head: Head

    def predict(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Convert raw columns, score them, and return the head's output with the same index."""
        if isinstance(self.model, TableModel):
            with config_context(transform_output="default"):
                return self.model.predict_table(raw, self.head)
        sources: dict[str, list[Column]] = {}
        for column in self.columns:
            sources.setdefault(column.source, []).append(column)
        cells, typed = as_read(raw, sources), dict[str, pd.Series]()
        names = {name.casefold(): name for name in cells.columns}
        for source, columns in sources.items():
            if (name := source if source in cells else names.get(source.casefold())) is None:
                raise ValueError(f"The model needs the column {source!r}.")
            require_unambiguous(cells[name], columns[0])
            typed |= convert_all(cells[name], columns)
        # A served system leaves nothing of its users' texts on the disk.
        model = self.model.uncached() if isinstance(self.model, Replying) else self.model
        with config_context(transform_output="default"):  # as at the fit, whatever the caller set
            return self.head(model.respond(pd.DataFrame(typed))).set_axis(raw.index)


@dataclass(frozen=True)
class Piped(ABC):
    """A model around a fitted Pipeline. Each task says what to make of its last step's output."""

    pipeline: Any
    features: list[str]

    def encoded(self, rows: pd.DataFrame) -> Any:
        """Pass the rows through every step but the last."""
        inputs = rows[self.features]
        # Step by step, since Pipeline refuses steps that do not carry scikit-learn's tags.
        for _, step in self.pipeline.steps[:-1]:
            inputs = step.transform(inputs)
        return inputs

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Score typed rows, ignoring columns that are no features."""
        return self.respond_to_encoded(self.encoded(rows))

    @abstractmethod
    def respond_to_encoded(self, inputs: Any) -> Floats:
        """Score rows that have been through every step but the last."""


@dataclass(frozen=True)
class Classifier(Piped):
    """A fitted pipeline with a column of scores for every class, seen in training or not."""

    seen: NDArray[np.intp]
    """The classes that its own columns stand for."""
    class_count: int

    @property
    def kind(self) -> ScoreKind:
        """The kind of scores that the estimator gives."""
        if hasattr(self.pipeline[-1], "predict_proba"):
            return "probabilities"
        return "margins" if hasattr(self.pipeline[-1], "decision_function") else "labels"

    def respond_to_encoded(self, inputs: Any) -> Floats:
        """Return a score for each row and class. An unseen class gets the lowest."""
        estimator, absent = self.pipeline[-1], 0.0
        if self.kind == "probabilities":
            own = np.asarray(estimator.predict_proba(inputs), dtype=np.float64)
            own = own / own.sum(axis=1, keepdims=True)  # single precision misses 1 by a little
        elif self.kind == "margins":
            own, absent = np.asarray(estimator.decision_function(inputs), dtype=np.float64), -100.0
            own = with_both_classes(own, "margins")
        else:
            own = np.eye(len(self.seen))[np.asarray(estimator.predict(inputs)).astype(int).ravel()]
        scores = np.full((len(own), self.class_count), absent)
        scores[:, self.seen] = own
        return scores


@dataclass(frozen=True)
class Constant:
    """A model that gives every row the same scores."""

    scores: Floats
    kind: ScoreKind = "probabilities"

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Repeat the scores for each row."""
        return np.tile(self.scores, (len(rows), 1))


@dataclass(frozen=True)
class ScoreColumns:
    """A stand-in for a model that runs elsewhere, which reads its scores from columns."""

    names: list[str]
    """One for each class, or the positive class's alone."""
    kind: ScoreKind

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return the columns that hold the scores, one for each class."""
        return with_both_classes(rows[self.names].to_numpy(dtype=np.float64), self.kind)


def with_both_classes(scores: Floats, kind: ScoreKind) -> Floats:
    """Add the negative class's column before the positive one's, if there is only that."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    return np.column_stack([-scores if kind == "margins" else 1 - scores, scores])
