"""Wrap models that were fitted elsewhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testonce.runtime.calibrators import Floats
from testonce.runtime.columns import to_text
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.label_scores import is_label_scores, read_label_scores
from testonce.runtime.logged import LoggedModel
from testonce.runtime.native import NativeColumns
from testonce.runtime.system import with_both_classes


def suited(predictor: Any, inputs: Any) -> tuple[Any, Any]:
    """Return the object to call, and its inputs with the columns and types of its fit."""
    if isinstance(predictor, LoggedModel):
        inputs, predictor = predictor.typed(inputs), predictor.predictor
    known = list(getattr(predictor, "feature_names_in_", ()))
    if known and isinstance(inputs, pd.DataFrame) and set(known) <= set(inputs.columns):
        inputs = inputs[known]
    return predictor, inputs


@dataclass(frozen=True)
class Foreign:
    """A model that was fitted elsewhere: a classifier, unless a subclass responds otherwise."""

    predictor: Any
    """A function of a DataFrame, a fitted estimator or a LoggedModel."""
    features: list[str]
    """The features' names, in the file's order."""
    native: NativeColumns
    names: dict[str, str]
    """The columns that it was fitted on, in its order, and its name for each. Empty if unknown."""
    classes: tuple[str, ...]
    kind: ScoreKind = "probabilities"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "native" not in state:  # as the first format stored it
            native = NativeColumns(state.pop("as_written"), state.pop("whole_numbers"))
            state |= {"native": native, "names": {}}
        vars(self).update(state)

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return a score for each row and class. A predicted label scores 1."""
        answer, kind = self.ask(rows)
        if kind == "labels":
            return np.eye(len(self.classes))[self._codes(answer)]
        return with_both_classes(answer, self.kind)

    def ask(self, rows: pd.DataFrame) -> tuple[Any, ScoreKind]:
        """Predict labels, or scores in the order of `classes`, and say which kind they are."""
        predictor, inputs = suited(self.predictor, self._as_in_the_file(rows))
        for method in ("predict_proba", "decision_function"):
            if hasattr(predictor, method):
                scores = np.asarray(getattr(predictor, method)(inputs), dtype=np.float64)
                kind: ScoreKind = "probabilities" if method == "predict_proba" else "margins"
                ordered = np.full(
                    (len(rows), len(self.classes)), 0.0 if kind != "margins" else -100
                )
                ordered[:, self._codes(predictor.classes_)] = with_both_classes(scores, kind)
                return ordered, kind
        return self._interpret(getattr(predictor, "predict", predictor)(inputs), len(rows))

    def _as_in_the_file(self, rows: pd.DataFrame) -> pd.DataFrame:
        inputs = self.native.transform(rows[self.features].reset_index(drop=True))
        return inputs[list(self.names)].rename(columns=self.names) if self.names else inputs

    def _interpret(self, answer: Any, count: int) -> tuple[Any, ScoreKind]:
        if isinstance(answer, pd.DataFrame) and set(answer.columns) == {"label", "score"}:
            answer = answer.to_dict("records")
        if is_label_scores(answer):
            answer = read_label_scores(answer, self.classes)
        elif isinstance(answer, pd.DataFrame):
            answer = answer.rename(columns=lambda name: str(name).strip())
            choices = (
                self.classes,
                [f"score_{c}" for c in self.classes],
                ["score"],
                ["prediction"],
            )
            answer = next((answer[list(c)] for c in choices if {*c} <= {*answer.columns}), answer)
        values = np.asarray(answer)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.shape == (count,) and self._are_labels(values):
            return values, "labels"
        if values.shape != (count, len(self.classes)) and (values.shape, 2) != (
            (count,),
            len(self.classes),
        ):
            raise ValueError(
                f"it returned shape {values.shape} for {count} rows of {len(self.classes)} classes"
            )
        scores = values.astype(np.float64)
        if not np.isfinite(scores).all():
            raise ValueError("some of its scores are NaN or infinite")
        sums_to_one = scores.ndim == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
        in_range = scores.min() >= 0 and scores.max() <= 1
        return scores, "probabilities" if in_range and sums_to_one else "margins"

    def _are_labels(self, values: Any) -> bool:
        """Return False for floats, unless all are the numbers of classes other than 0 and 1."""
        if values.dtype.kind != "f":
            return True
        written = set(to_text(pd.Series(values)))
        return set(self.classes) != {"0", "1"} and written <= set(self.classes)

    def _codes(self, labels: Any) -> list[int]:
        known = {name.casefold(): code for code, name in enumerate(self.classes)}
        known |= {name: code for code, name in enumerate(self.classes)}
        codes = []
        for label in to_text(pd.Series(labels)).astype(object).map(str):
            if (code := known.get(label, known.get(label.casefold()))) is None:
                raise ValueError(f"its label {label!r} is not among {list(self.classes)[:12]}")
            codes.append(code)
        return codes
