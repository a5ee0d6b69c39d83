"""Read the `[{label, score}]` that a Hugging Face pipeline returns, as a score for each class."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from testonce.runtime.calibrators import Floats


def is_label_scores(answer: Any) -> bool:
    """Return whether a model's answer holds labels with their scores, as a pipeline's does."""
    if not isinstance(answer, list | tuple | pd.Series | np.ndarray) or not len(answer):
        return False
    first = next(iter(answer))
    if isinstance(first, list | tuple | np.ndarray) and len(first):
        first = first[0]
    return isinstance(first, Mapping) and (
        {"label", "score"} <= first.keys() or {"labels", "scores"} <= first.keys()
    )


def read_label_scores(answer: Any, classes: Sequence[str]) -> Floats:
    """Return the scores in a pipeline's answer, in shape (rows, classes).

    Each row is a `{label, score}`, a list of those, or a zero-shot pipeline's `{labels, scores}`.
    The classes that a row leaves out share the probability that is left. Raises ValueError for a
    label that is no class.

    >>> read_label_scores([{"label": "POSITIVE", "score": 0.75}], ["negative", "positive"])
    array([[0.25, 0.75]])
    """
    rows = [_list_pairs(row) for row in answer]
    codes = {label: find_class(label, classes) for label in {n for row in rows for n, _ in row}}
    scores = np.zeros((len(rows), len(classes)))
    is_listed = np.zeros(scores.shape, dtype=bool)
    for position, row in enumerate(rows):
        for label, score in row:
            if (code := codes[label]) is None:
                raise ValueError(
                    f"its label {label!r} is not among {list(classes)[:12]}; return the labels as "
                    "the data writes them"
                )
            scores[position, code] += score
            is_listed[position, code] = True
    left = np.maximum(1 - scores.sum(axis=1), 0) / np.maximum((~is_listed).sum(axis=1), 1)
    return np.where(is_listed, scores, left[:, None])


def find_class(label: str, classes: Sequence[str]) -> int | None:
    """Return the position of the class that a model's label names, or None.

    Case does not count, and `LABEL_1`, the name of an unnamed output, stands for the class `1`.
    """
    if label in classes:
        return classes.index(label)
    folded = [name.casefold() for name in classes]
    spellings = label.strip().casefold(), re.sub(r"^LABEL_(?=\d+$)", "", label)
    return next((folded.index(each) for each in spellings if folded.count(each) == 1), None)


def _list_pairs(row: Any) -> list[tuple[str, float]]:
    if isinstance(row, Mapping) and "labels" in row:
        pairs = list(zip(row["labels"], row["scores"], strict=True))
    else:
        entries = [row] if isinstance(row, Mapping) else row
        pairs = [(entry["label"], entry["score"]) for entry in entries]
    if not pairs:
        raise ValueError("it gave no label for a row")
    return [(str(label), float(score)) for label, score in pairs]
