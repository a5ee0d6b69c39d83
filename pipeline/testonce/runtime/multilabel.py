"""Define the parts of a frozen multilabel system, which decides on each label by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import f_classif
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from testonce.runtime.calibrators import Calibrator, Floats
from testonce.runtime.columns import to_text
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.foreign import Foreign, suited
from testonce.runtime.system import Piped, with_both_classes

_CERTAIN_MARGIN = 10.0


def find_score_kind(estimator: Any) -> ScoreKind:
    """Return the kind of scores that an estimator gives."""
    if isinstance(estimator, BinaryRelevance):
        estimator = estimator.estimator
    if hasattr(estimator, "predict_proba"):
        return "probabilities"
    return "margins" if hasattr(estimator, "decision_function") else "labels"


def score_labels(estimator: Any, inputs: Any) -> Floats:
    """Return a fitted estimator's score for each row and label, in whichever form it gives them."""
    if isinstance(estimator, BinaryRelevance):
        return estimator.predict(inputs)
    kind = find_score_kind(estimator)
    method = {"probabilities": "predict_proba", "margins": "decision_function"}.get(kind, "predict")
    answer = getattr(estimator, method)(inputs)
    if isinstance(answer, list):  # a table for each label, with a column for each value seen
        pairs = zip(answer, estimator.classes_, strict=True)
        answer = np.column_stack([table @ (np.asarray(seen) == 1) for table, seen in pairs])
    return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer, dtype=np.float64)


def highest_f_statistic(inputs: Any, target: NDArray[Any]) -> Floats:
    """Return each feature's highest F statistic over the labels, to select features by."""
    varied = [column for column in target.T if np.ptp(column)]
    return np.asarray(np.fmax.reduce([f_classif(inputs, column)[0] for column in varied]))


class BinaryRelevance(BaseEstimator):  # type: ignore[misc]
    """An estimator that fits a copy of a binary classifier to each label.

    Unlike scikit-learn's one-vs-rest wrapper, it takes row weights without metadata routing, and
    keeps the kind of score where the training rows lack a label.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(self, inputs: Any, target: NDArray[Any], sample_weight: Floats | None = None) -> Self:
        """Fit each column of `target`, shape (rows, labels). A constant one keeps its value."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if weights and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError("it takes no weights, so unset data.weight or choose another model")
        self.estimators_: list[Any] = []
        for column in target.T:
            self.estimators_.append(clone(self.estimator) if np.ptp(column) else int(column[0]))
            if np.ptp(column):
                self.estimators_[-1].fit(inputs, column, **weights)
        return self

    def predict(self, inputs: Any) -> Floats:
        """Return a score for each row and label."""
        count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
        are_margins = find_score_kind(self) == "margins"
        scores = np.empty((count, len(self.estimators_)))
        for column, fitted in zip(scores.T, self.estimators_, strict=True):
            if isinstance(fitted, int):
                column[:] = _CERTAIN_MARGIN * (2 * fitted - 1) if are_margins else fitted
            else:
                column[:] = score_labels(fitted, inputs).reshape(count, -1)[:, -1]
        return scores


@dataclass(frozen=True)
class LabelScorer(Piped):
    """A fitted pipeline with a column of scores for each label."""

    @property
    def kind(self) -> ScoreKind:
        """The kind of scores that the estimator gives."""
        return find_score_kind(self.pipeline[-1])

    def respond_to_encoded(self, inputs: Any) -> Floats:
        """Return a score for each row and label."""
        return score_labels(self.pipeline[-1], inputs)


@dataclass(frozen=True)
class ForeignLabelScorer(Foreign):
    """A multilabel model that was fitted elsewhere. `classes` are the labels."""

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return a score for each row and label. A predicted label scores 1."""
        return np.asarray(self.ask(rows)[0])

    def ask(self, rows: pd.DataFrame) -> tuple[Any, ScoreKind]:
        """Return the scores in the order of the labels, and say which kind they are."""
        predictor, inputs = suited(self.predictor, self._as_in_the_file(rows))
        if hasattr(predictor, "predict"):
            scores, kind = score_labels(predictor, inputs), find_score_kind(predictor)
        else:
            scores, kind = self._read_answer(predictor(inputs))
        if scores.shape != (len(rows), len(self.classes)):
            raise ValueError(
                f"it returned shape {scores.shape} for {len(rows)} rows of {len(self.classes)} "
                "labels"
            )
        if not np.isfinite(scores).all():
            raise ValueError("some of its scores are NaN or infinite")
        return scores, kind

    def _read_answer(self, answer: Any) -> tuple[Floats, ScoreKind]:
        if isinstance(answer, pd.DataFrame):
            answer = answer.rename(columns=str)
            choices = (self.classes, [f"score_{label}" for label in self.classes], ["prediction"])
            if not (names := next((c for c in choices if {*c} <= {*answer.columns}), None)):
                raise ValueError(f"its table needs a column for each of {list(self.classes)[:12]}")
            answer = answer[names[0]] if len(names) == 1 else answer[list(names)].to_numpy()
        answer = answer.toarray() if hasattr(answer, "toarray") else answer
        if not (
            isinstance(answer, np.ndarray) and answer.ndim == 2 and answer.dtype.kind in "biuf"
        ):
            answer = np.array([self._read_row(row) for row in answer])
        if answer.dtype.kind != "f":
            return answer.astype(np.float64), "labels"
        in_range = answer.min() >= 0 and answer.max() <= 1
        return answer.astype(np.float64), "probabilities" if in_range else "margins"

    def _read_row(self, row: Any) -> Sequence[Any]:
        """Read one row's scores by label or in order, a pipeline's list of them, or its labels."""
        items: list[Any] = [row] if isinstance(row, str) else list(row)
        if items and isinstance(items[0], Mapping):
            row = {item["label"]: item["score"] for item in items}
        if isinstance(row, Mapping):
            scores = dict(zip(self._codes(list(row)), row.values(), strict=True))
            return [float(scores.get(code, 0.0)) for code in range(len(self.classes))]
        is_numeric = len(items) == len(self.classes) and not isinstance(items[0], str)
        if is_numeric and sorted(to_text(pd.Series(items))) != sorted(self.classes):
            return items
        codes = self._codes(items) if items else []
        return [code in codes for code in range(len(self.classes))]


@dataclass(frozen=True)
class LabelHead:
    """The calibration and the threshold of each label."""

    labels: tuple[str, ...]
    kind: ScoreKind
    thresholds: Floats
    """The score from which each label is predicted, after any calibration."""
    calibrators: tuple[Calibrator, ...] = ()
    """One for each label, or none."""

    def scores(self, response: Floats) -> Floats:
        """Return the response, calibrated if there are calibrators."""
        if not self.calibrators:
            return response
        pairs = zip(self.calibrators, response.T, strict=True)
        return np.column_stack([f(with_both_classes(own, self.kind))[:, 1] for f, own in pairs])

    def __call__(self, response: Floats) -> pd.DataFrame:
        scores, names = self.scores(response), np.array(self.labels, dtype=object)
        chosen = [names[row].tolist() for row in scores >= self.thresholds]
        columns: dict[str, Any] = {"prediction": pd.Series(chosen, dtype=object)}
        if self.kind != "labels":
            columns |= {f"score_{name}": scores[:, i] for i, name in enumerate(self.labels)}
        return pd.DataFrame(columns)


@dataclass(frozen=True)
class LabelScoreColumns:
    """A stand-in for a model that runs elsewhere, which reads each label's score from a column."""

    names: list[str]

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return the columns that hold the scores."""
        return rows[self.names].to_numpy(dtype=np.float64)
