"""Describe a classification problem: its classes, their counts and the positive one."""

from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core import limits
from testonce.core.errors import InputError
from testonce.core.types import Array, Floats, Ints
from testonce.data.labels import choose_positive_label, require_classes, sort_labels
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.metrics.classification.predictions import parse_labels
from testonce.splitting.base import VALIDATION
from testonce.tasks.base import TaskProblem
from testonce.tasks.classification.external import find_extra_classes, inspect_binary_scores
from testonce.tasks.classification.rejection import add_reject_class
from testonce.tasks.classification.targets import refuse_label_lists, warn_of_class_counts

PROMPTED_KINDS = ("huggingface", "endpoint")


class ClassificationProblem(TaskProblem):
    """The classes of a target, and what is known of the scores for them."""

    classes: tuple[str, ...]
    counts: list[int]
    """The number of rows of each class."""
    has_scores: bool
    """False where predictions from elsewhere are labels only."""
    has_validation: bool = True
    """Whether there are validation rows to calibrate scores on."""
    why_positive: str = ""
    """Why the second of two classes is the positive one."""
    thresholds: dict[str, float] = {}
    """The threshold of each system whose scores imply none, such as credit scores."""
    warnings: list[str] = []
    labels_are_text: bool = False
    """Whether labels that read as numbers or booleans are texts in their source."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Find the classes among the labels, and among any predictions from elsewhere."""
        target = rows.roles.target
        counts = rows.frame[target].value_counts()
        classes = sort_labels(add_reject_class(config, list(counts.index)))
        is_prompted = external is None and config.model.kind in PROMPTED_KINDS
        fields: dict[str, Any] = {
            "has_scores": not is_prompted or config.model.params.get("scores") is not False,
            "warnings": warn_of_class_counts(rows),
        }
        if external is not None:
            for column in filter(None, (system.prediction for system in external.systems)):
                if not config.data.single_label:
                    refuse_label_lists(external.table, column, classes)
            extra_classes, warnings = find_extra_classes(external, classes, rows.positions)
            classes = sort_labels([*classes, *extra_classes])
            fields["warnings"] += warnings
            fields["has_scores"] = bool(config.data.score)
            fields["has_validation"] = rows.given is not None and VALIDATION in rows.given
        limits.CLASSES.require(len(classes), f"The target {target!r}")
        if len(classes) < 2:
            require_learnable_classes(rows)
        if len(classes) == 2:
            positive, why = choose_positive_label(classes, rows.target, config.data.positive)
            classes.sort(key=lambda label: label == positive)
            fields["why_positive"] = why
            if external is not None:
                fields |= inspect_binary_scores(external, rows, config, classes, why)
        elif config.data.positive is not None:
            raise InputError(f"data.positive is for two classes, but there are {len(classes)}.")
        if rows.roles.target_is_text and parse_labels(tuple(classes)).dtype.kind != "U":
            fields["labels_are_text"] = True
        sizes = [int(counts.get(label, 0)) for label in classes]
        return cls(target=target, classes=tuple(classes), counts=sizes, **fields)

    def encode(self, labels: Array) -> Ints:
        """Return the position of each label among the classes, or -1 if it is none of them."""
        return pd.Index(self.classes).get_indexer(pd.Index(labels))

    def true_codes(self, rows: pd.DataFrame) -> Ints:
        """Return the position of each row's true class."""
        return self.encode(rows[self.target].to_numpy())

    def class_shares(self, prevalence: float | None) -> Floats:
        """Return the share of each class: as counted, or at a stated prevalence of positives."""
        if prevalence is None:
            return np.array(self.counts, dtype=np.float64) / sum(self.counts)
        if len(self.classes) != 2:
            raise InputError("metrics.prevalence is for two classes. Use data.weight instead.")
        return np.array([1 - prevalence, prevalence])


def require_learnable_classes(rows: Rows) -> None:
    """Raise InputError if the rows have too few classes to learn, or too many."""
    require_classes(rows.target, rows.roles.target, is_split=rows.given is not None)
    limits.CLASSES.require(len(set(rows.target)), f"The target {rows.roles.target!r}")
