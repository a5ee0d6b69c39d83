"""Describe a multilabel problem by its labels."""

from typing import Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Bools, Floats
from testonce.data.labels import match_labels
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.metrics.multilabel import MultilabelPredictions, from_mask, list_labels, to_mask
from testonce.runtime.multilabel import LabelHead
from testonce.tasks.base import TaskProblem
from testonce.tasks.multilabel.io import order_labels, read_label_names

MAX_LABELS = 2000
"""Scores and decisions are held for every row and label, which extreme problems do not allow."""


class MultilabelProblem(TaskProblem):
    """The labels, in the order of a model's columns."""

    label_names: list[str]

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels as payloads and heads hold them."""
        return tuple(self.label_names)

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Take the labels from their columns or their file, or else from the rows and systems."""
        found, target = list_labels(rows.target), config.data.target
        if isinstance(target, list) and len(target) > 1:
            spelt = order_labels(found)
            codes = match_labels((name.strip() for name in target), spelt)
            labels = [name if code < 0 else spelt[code] for name, code in codes.items()]
        elif not (labels := read_label_names(config)):
            for system in external.systems if external else ():
                assert external is not None
                if system.prediction is not None:
                    found |= list_labels(external.table.frame[system.prediction].to_numpy())
                codes = match_labels(system.scores or (), sorted(found))
                found |= {label for label, code in codes.items() if code < 0}
            labels = order_labels(found)
        if not 2 <= len(labels) <= MAX_LABELS:
            remedy = "For one, use task=classification." if len(labels) < 2 else "Drop rare ones."
            raise InputError(
                f"task=multilabel takes 2 to {MAX_LABELS:,} labels, and {rows.roles.target!r} has "
                f"{len(labels):,}. Check data.target and multilabel.separator. {remedy}"
            )
        return cls(target=rows.roles.target, label_names=labels, metrics_by="label")

    def encode(self, rows: Rows) -> Bools:
        """Tell which labels each row has, shape (rows, labels)."""
        return to_mask(rows.target, self.labels)

    def find_score_columns(self, system: SystemColumns) -> list[str]:
        """Return a system's column of scores for each label, or none if it gives no scores."""
        if system.score is not None:
            raise InputError(
                f"data.score names the one column {system.score!r}, but each label needs its own. "
                f"Give their prefix, such as data.score=p_ for {'p_' + self.labels[0]!r}."
            )
        if system.scores is None:
            return []
        codes = match_labels(system.scores, self.labels)
        by_code = {codes[label]: column for label, column in system.scores.items()}
        if lacking := [label for code, label in enumerate(self.labels) if code not in by_code]:
            raise InputError(
                f"data.score has no column for {quote_names(lacking, limit=4)}, only "
                f"{quote_names(system.scores.values(), limit=4)}. Add them, or if the target "
                "holds the labels' numbers, give their names in multilabel.names."
            )
        return [by_code[code] for code in range(len(self.labels))]


def apply_head(head: LabelHead, response: Floats, target: pd.Series) -> MultilabelPredictions:
    """Calibrate and cut a model's scores, shape (rows, labels), and join the true sets."""
    scores = head.scores(response)
    return MultilabelPredictions(
        head.labels,
        target.to_numpy(dtype=object),
        from_mask(scores >= head.thresholds, head.labels),
        None if head.kind == "labels" else np.asarray(scores),
        head.kind == "probabilities" or bool(head.calibrators),
        tuple(head.thresholds.tolist()),
    )
