"""Hold a classifier's predictions, and read its scores and confusion counts from them."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics.base import UndefinedError
from testonce.metrics.functions import FunctionInputs
from testonce.metrics.tallies import Sums


@dataclass(frozen=True)
class ClassificationPredictions(Payload):
    """One system's decisions and scores beside the true classes.

    `target` and `prediction` are positions in `classes`, shape (rows,).
    """

    classes: tuple[str, ...]
    target: Ints
    prediction: Ints
    scores: Floats | None = None
    """Each class's score, shape (rows, classes)."""
    probabilistic: bool = True
    """False where the scores only rank, as the margins of an SVM do."""
    positive: int | None = None
    """The positive class of a binary task; None for more than two classes."""
    referred: Bools | None = None
    """Whether each row is sent to human review, shape (rows,). It still has a prediction."""
    failure: Array | None = None
    """Why a prompted model gave a row no label, or None, shape (rows,). See `with_failures`."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def unanswered(self) -> Bools:
        """Whether each row has no label of the model's, shape (rows,)."""
        return np.zeros(len(self), bool) if self.failure is None else self.failure.astype(bool)

    def with_failures(self, failure: Array) -> Self:
        """Count the rows that have a cause in `failure`, shape (rows,), as errors.

        Some wrong class stands in for their prediction. They are not its false positives.
        """
        wrong = (self.target + 1) % len(self.classes)
        prediction = np.where(failure.astype(bool), wrong, self.prediction)
        return replace(self, prediction=prediction, failure=failure)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        labels = np.array(self.classes, dtype=object)
        columns: dict[str, Array] = {
            "target": labels[self.target],
            "prediction": labels[self.prediction],
        }
        if self.scores is not None and self.positive is not None:
            columns["score"] = self.scores[:, self.positive]
        elif self.scores is not None:
            columns |= {f"score_{name}": self.scores[:, i] for i, name in enumerate(self.classes)}
        if self.failure is not None:
            columns["prediction"][self.unanswered] = None
            columns["failure"] = self.failure
        if self.referred is not None:
            columns["referred"] = self.referred
        return columns

    def function_inputs(self, *, as_text: bool) -> FunctionInputs:
        """Return the labels and scores as a user's function gets them."""
        labels = np.array(self.classes) if as_text else parse_labels(self.classes)
        return FunctionInputs(labels[self.target], labels[self.prediction], self.scores, labels)


def parse_labels(classes: tuple[str, ...]) -> Array:
    """Return the labels as pandas reads them, shape (classes,): numbers, booleans or texts."""
    if all(re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", label) for label in classes):
        numbers = np.array([float(label) if "." in label else int(label) for label in classes])
        if len(np.unique(numbers)) == len(classes):
            return numbers
    if sorted(label.lower() for label in classes) == ["false", "true"]:
        return np.array([label.lower() == "true" for label in classes])
    return np.array(classes)


PROBABILITY_TOLERANCE = 1e-6
"""How far outside 0 to 1 a probability may lie, as sums in single precision do."""
MIN_CONSTANT_ROWS = 20
"""Fewer rows can share one score by chance, as in a leaf of a tree."""


def require_scores(payload: ClassificationPredictions) -> Floats:
    """Return the scores, shape (rows, classes), or raise `UndefinedError` with the reason."""
    if payload.scores is None:
        raise UndefinedError("the system gives no scores")
    if np.isnan(payload.scores).any():
        raise UndefinedError("some scores are not numbers")
    return np.asarray(payload.scores, dtype=np.float64)


def is_constant(payload: ClassificationPredictions) -> bool:
    """Tell whether the system gives every row the same scores and the same decision."""
    if len(payload) < MIN_CONSTANT_ROWS or payload.scores is None:
        return False
    return bool((payload.scores == payload.scores[0]).all() and np.ptp(payload.prediction) == 0)


def require_probabilities(payload: ClassificationPredictions) -> Floats:
    """Return the probabilities, shape (rows, classes), or raise `UndefinedError`."""
    scores = require_scores(payload)
    if (
        not payload.probabilistic
        or scores.min() < -PROBABILITY_TOLERANCE
        or scores.max() > 1 + PROBABILITY_TOLERANCE
    ):
        raise UndefinedError("the scores rank the rows, but are not probabilities")
    return np.clip(scores, 0.0, 1.0)


def binary_forecasts(payload: ClassificationPredictions) -> tuple[Floats, Bools]:
    """Return one probability for each row, and whether its event happened, both of shape (rows,).

    The event is the positive class or, with many classes, the class with the top probability.
    """
    probabilities = require_probabilities(payload)
    if payload.positive is not None:
        return probabilities[:, payload.positive], payload.target == payload.positive
    top = probabilities.max(axis=1)
    # Of classes that tie for the top, the predicted one counts, not the first by name.
    predicts_top = probabilities[np.arange(len(payload)), payload.prediction] == top
    top_class = np.where(predicts_top, payload.prediction, probabilities.argmax(axis=1))
    return top, top_class == payload.target


def confusion_matrix(payload: ClassificationPredictions, weights: Floats | None = None) -> Floats:
    """Count the rows by true and predicted class, shape (true classes, predicted classes)."""
    size = len(payload.classes)
    cells = payload.target.astype(np.intp) * size + payload.prediction
    return np.bincount(cells, weights, size * size).reshape(size, size).astype(np.float64)


def tally_decisions(payload: ClassificationPredictions, weights: Floats) -> Sums:
    """Tally the decisions, for totals of shape (3, classes, resamples) that unpack as `tp, fn, fp`.

    They grow with the number of classes, where the whole matrix would grow with its square.
    """
    size = len(payload.classes)
    wrong = payload.target != payload.prediction
    cells = np.column_stack([payload.target + size * wrong, payload.prediction + np.intp(2 * size)])
    return Sums(
        cells, np.column_stack([np.ones(len(wrong)), wrong & ~payload.unanswered]), (3, size)
    )


def mean_of_defined(values: Floats, weights: Floats | float = 1.0) -> Floats:
    """Average `values`, shape (classes, resamples), over the classes that have one."""
    weights = np.where(np.isnan(values), 0.0, weights)
    return np.asarray(np.nansum(values * weights, axis=0) / weights.sum(axis=0))


def trials_of_mean(trials: Floats, weights: Floats | float = 1.0) -> Floats:
    """Compute how many trials a mean of one share for each class is worth, shape (resamples,).

    `trials` has the shape (classes, resamples). The smallest classes dominate.
    """
    weights = np.where(trials > 0, weights, 0.0)
    return np.asarray(weights.sum(axis=0) ** 2 / np.nansum(weights**2 / trials, axis=0))


def describe_undefined_classes(values: Floats) -> str | None:
    """Say how many classes a mean rests on, if some of `values`, shape (classes, 1), are NaN."""
    defined = int(np.isfinite(values).sum())
    if defined == values.size:
        return None
    return f"a mean over the {defined} of {values.size} classes for which it is defined"
