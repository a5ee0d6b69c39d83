"""Tell monitoring how to read a classifier's labels, decisions and confidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.types import Floats
from testonce.data.column_types import read_as_text
from testonce.data.labels import RARE, match_labels
from testonce.data.predictions import SystemColumns
from testonce.data.table import Table
from testonce.metrics.classification.catalog import prevalence_weights
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import ClassHead
from testonce.runtime.system import Head
from testonce.tasks.classification.heads import apply_head
from testonce.tasks.monitoring import (
    MonitoredMetrics,
    MonitoredOutputs,
    ObservedLabels,
    TabularMonitoring,
)


@dataclass(frozen=True)
class ClassificationMonitoring(TabularMonitoring[ClassificationPredictions]):
    """Monitor the predicted classes, the scores, the confidence and each class's recall."""

    classes: tuple[str, ...]
    prevalence: float | None
    """The share of positives in deployment, if the champion's data had another."""

    has_confidence = True

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read labels as text. Those listed in `data.unlabelled` are missing."""
        written = read_as_text(table, name)
        return written.mask(written.isin(settings.unlabelled))

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Return class codes. An unknown label joins the pooled rare classes, if there are any."""
        classes, (codes, spellings) = list(self.classes), pd.factorize(labels)
        known = match_labels(spellings, classes)
        other = classes.index(RARE) if RARE in classes else -1
        matched = [other if known[label] < 0 else known[label] for label in spellings]
        targets = np.array([*matched, -1], dtype=np.intp)[codes]
        return ObservedLabels(targets, labelled=codes >= 0, measurable=targets >= 0)

    def apply_head(self, head: Head, response: Floats) -> ClassificationPredictions:
        """Calibrate the response and decide, as the champion does."""
        assert isinstance(head, ClassHead)
        return apply_head(head, response, np.zeros(len(response), dtype=np.intp))

    def complete_served(
        self,
        served: ClassificationPredictions,
        system: SystemColumns,
        load_head: Callable[[], Head],
    ) -> ClassificationPredictions:
        """Apply the champion's decision rule if only scores were logged."""
        if system.prediction is not None or served.scores is None:
            return served
        head = load_head()
        assert isinstance(head, ClassHead)
        # Served scores are already calibrated.
        return replace(served, prediction=head.rule.decide(served.scores))

    def extract_outputs(self, predictions: ClassificationPredictions) -> MonitoredOutputs:
        """Return the predicted class, and the score of the positive class or else the highest."""
        labels = np.array(predictions.classes, dtype=object)[predictions.prediction]
        score = confidence = None
        if predictions.scores is not None:
            confidence = predictions.scores.max(axis=1)
            score = (
                confidence
                if predictions.positive is None
                else predictions.scores[:, predictions.positive]
            )
        return MonitoredOutputs(
            categories={"Predicted class": pd.Series(labels, dtype=object)},
            numbers={"Score": score},
            confidence=confidence,
            scale="probabilities" if predictions.probabilistic else "margins",
        )

    def select_metrics(self, payload: ClassificationPredictions) -> MonitoredMetrics:
        """Return each class's recall, and accuracy."""
        recalls = _list_recall_metrics(payload)
        by_group = ["recall"] if "recall" in recalls else []
        # Accuracy is measured only to check its estimate: it moves with the mix of classes.
        return MonitoredMetrics(recalls, by_group, shown=["accuracy"])

    def estimate_without_labels(self, predictions: ClassificationPredictions) -> dict[str, float]:
        """Return the accuracy and recalls that would follow if the probabilities still held."""
        if predictions.scores is None or not predictions.probabilistic:
            return {}
        p_correct = predictions.scores[np.arange(len(predictions)), predictions.prediction]
        expected_hits = np.bincount(predictions.prediction, p_correct, len(predictions.classes))
        expected_rows = predictions.scores.sum(axis=0)
        recalls = zip(_list_recall_metrics(predictions), expected_hits, expected_rows, strict=True)
        return {"accuracy": float(p_correct.mean())} | {
            name: float(hits / rows) for name, hits, rows in recalls if rows > 0
        }

    def weigh_held_out(self, predictions: ClassificationPredictions) -> Floats | None:
        """Return weights that restore `metrics.prevalence`, if it was set."""
        if self.prevalence is None:
            return None
        return prevalence_weights(predictions.target, 1, self.prevalence)


def _list_recall_metrics(payload: ClassificationPredictions) -> list[str]:
    """Return the name of each class's recall, in the order of the classes."""
    if payload.positive is None:
        return [f"recall/{label}" for label in payload.classes]
    return ["specificity", "recall"]
