"""Turn a classifier's scores into decisions."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.calibrators import Calibrator, Floats

ScoreKind = Literal["probabilities", "margins", "labels"]

UNPARSABLE = "unparsable answer"
"""The failure of a row whose written answer names no single label."""
NO_LETTER = "?"
"""The prediction for a multiple-choice answer that names no single option."""
UNKNOWN_CLASS_MARGIN = -100.0
"""The margin that stands for a probability of 0."""


@dataclass(frozen=True)
class Rule:
    """A decision rule: the likeliest or cheapest class, unless one reaches its own threshold."""

    thresholds: dict[int, float] = field(default_factory=dict)
    """By class. With two classes, the second's threshold decides alone."""
    costs: Floats | None = None
    """By true and predicted class."""
    review_below: float | None = None
    """Rows with less confidence than this go to human review."""
    reject: int | None = None
    """The class of rows that belong to no other."""
    reject_below: float | None = None
    """A row gets the class `reject` if no other class has this score."""

    def decide(self, scores: Floats) -> NDArray[np.intp]:
        """Return each row's class, as a position among the columns of `scores`."""
        if scores.shape[1] == 2 and self.thresholds:
            return (scores[:, 1] >= self.thresholds[1]).astype(np.intp)
        choice = scores.argmax(1) if self.costs is None else (scores @ self.costs).argmin(1)
        if self.reject is not None and self.reject_below is not None:
            choice = np.where(self.best_in_scope(scores) < self.reject_below, self.reject, choice)
        # Where several classes reach their thresholds, the one listed first wins.
        for code, threshold in reversed(self.thresholds.items()):
            choice = np.where(scores[:, code] >= threshold, code, choice)
        return np.asarray(choice, dtype=np.intp)

    def best_in_scope(self, scores: Floats) -> Floats:
        """Return each row's highest score among the classes other than `reject`."""
        return np.asarray(np.delete(scores, [] if self.reject is None else self.reject, 1).max(1))

    def confidence(self, scores: Floats) -> Floats:
        """Return the distance from a binary threshold, or else the highest score."""
        if scores.shape[1] == 2 and self.thresholds:
            return np.asarray(np.abs(scores[:, 1] - self.thresholds[1]))
        return np.asarray(scores.max(axis=1))

    def refer(self, scores: Floats) -> NDArray[np.bool_] | None:
        """Return a mask of the rows that go to human review, or None if the rule refers none."""
        return None if self.review_below is None else self.confidence(scores) < self.review_below


@dataclass(frozen=True)
class ClassHead:
    """A classifier's calibration and decision rule. With two classes, the second is positive."""

    classes: tuple[str, ...]
    kind: ScoreKind
    calibrator: Calibrator | None = None
    rule: Rule = field(default_factory=Rule)

    def scores(self, response: Floats) -> Floats:
        """Return the response, calibrated if there is a calibrator."""
        response = with_reject_class(response, self.rule.reject, len(self.classes), self.kind)
        return response if self.calibrator is None else self.calibrator(response)

    def __call__(self, response: Floats) -> pd.DataFrame:
        scores = self.scores(response)
        columns: dict[str, Any] = {
            "prediction": np.array(self.classes, dtype=object)[self.rule.decide(scores)]
        }
        if self.kind != "labels" and len(self.classes) == 2:
            columns["score"] = scores[:, 1]
        elif self.kind != "labels":
            columns |= {f"score_{name}": scores[:, i] for i, name in enumerate(self.classes)}
        if (referred := self.rule.refer(scores)) is not None:
            columns["referred"] = referred
        return pd.DataFrame(columns)


def with_reject_class(scores: Floats, reject: int | None, count: int, kind: ScoreKind) -> Floats:
    """Give the reject class the lowest score, where a model scores only the other classes."""
    if reject is None or scores.shape[1] == count:
        return scores
    return np.insert(scores, reject, UNKNOWN_CLASS_MARGIN if kind == "margins" else 0.0, axis=1)
