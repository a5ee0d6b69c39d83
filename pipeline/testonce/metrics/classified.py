"""The payload of classification."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from testonce.core.arrays import Array, Bools, Floats, Ints
from testonce.core.outputs import take_rows


@dataclass(frozen=True)
class Classified:
    """One system's decisions and scores. Labels are positions in `classes`."""

    classes: tuple[str, ...]
    target: Ints
    prediction: Ints
    scores: Floats | None = None
    """A column a class, in the order of `classes`."""
    probabilistic: bool = True
    """False where the scores only rank, as the margins of an SVM do."""
    positive: int | None = None
    """The positive class of a binary task; None for more than two classes."""
    referred: Bools | None = None
    """Rows that the decision rule sends to human review. They still have a prediction."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        labels = np.array(self.classes, dtype=object)
        columns: dict[str, Array] = {
            "target": labels[self.target],
            "prediction": labels[self.prediction],
        }
        if self.scores is not None and self.positive is not None:
            columns["score"] = self.scores[:, self.positive]
        elif self.scores is not None:
            columns |= {f"score_{name}": self.scores[:, i] for i, name in enumerate(self.classes)}
        if self.referred is not None:
            columns["referred"] = self.referred
        return columns
