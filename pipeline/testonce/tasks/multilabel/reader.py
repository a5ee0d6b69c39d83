"""Read multilabel predictions for the analyses that probe the model."""

import numpy as np
import pandas as pd

from testonce.core.types import Array, Bools, Floats
from testonce.inspection.decision_reader import PredictionReader
from testonce.metrics.multilabel import MultilabelPredictions, decode_sets, list_labels
from testonce.tasks.multilabel.io import encode_cells

NO_LABEL = "(none)"


def format_sets(cells: Array) -> Array:
    """Return each set of labels as a table shows it."""
    return np.array([", ".join(labels) or NO_LABEL for labels in decode_sets(cells)], dtype=object)


class MultilabelReader(PredictionReader[MultilabelPredictions]):
    """A reader whose decision is the whole set, and which explains a row's best-scored label."""

    def __init__(self) -> None:
        super().__init__("label set")

    def compute_loss(self, predictions: MultilabelPredictions) -> Floats:
        """Count each row's missed and wrong labels."""
        return np.asarray((predictions.truth != predictions.predicted).sum(axis=1), np.float64)

    def flag_correct(self, predictions: MultilabelPredictions) -> Bools:
        """Return whether each set is exactly right."""
        return np.asarray(predictions.target == predictions.prediction)

    def match_targets(self, predictions: MultilabelPredictions, cells: pd.Series) -> pd.Series:
        """Parse lists of labels, leaving missing any with a label that the model lacks."""
        sets, known = encode_cells(cells), set(predictions.labels)
        usable = [cell for cell in sets.dropna().unique() if list_labels(np.array([cell])) <= known]
        return sets.where(sets.isin(usable))

    def categorise(self, predictions: MultilabelPredictions) -> Array:
        """Name each row's best-scored label."""
        best = self.to_matrix(predictions).argmax(axis=1)
        return np.asarray(np.array(predictions.labels, dtype=object)[best])

    def format_decisions(self, predictions: MultilabelPredictions) -> Array:
        """List each row's predicted labels."""
        return format_sets(predictions.prediction)

    def compute_margin(
        self, predictions: MultilabelPredictions, reference: MultilabelPredictions
    ) -> Floats:
        """Return how far the closest label is from leaving its side in `reference`."""
        above = self.to_matrix(predictions) - np.array(predictions.thresholds or 0.5)
        sides = reference.predicted[:, : len(reference.labels)]
        return np.asarray(np.where(sides, above, -above).min(axis=1))

    def compute_support(
        self, predictions: MultilabelPredictions, reference: MultilabelPredictions
    ) -> Floats:
        """Return the score of the label that scores best in `reference`."""
        best = self.to_matrix(reference).argmax(axis=1)
        return np.asarray(self.to_matrix(predictions)[np.arange(len(best)), best])

    def describe_support(self, predictions: MultilabelPredictions) -> str:
        """Name the score of the best-scored label."""
        return f"{'probability' if predictions.probabilistic else 'score'} of the likeliest label"

    def compute_confidence(self, predictions: MultilabelPredictions) -> Floats | None:
        """Return the chance that the whole set is right, if the labels are independent."""
        if predictions.scores is None or not predictions.probabilistic:
            return None
        chosen = predictions.predicted[:, : len(predictions.labels)]
        return np.asarray(np.where(chosen, predictions.scores, 1 - predictions.scores).prod(axis=1))

    def to_matrix(self, predictions: MultilabelPredictions) -> Floats:
        """Return each label's score, or else 1 where it is predicted."""
        if predictions.scores is not None:
            return predictions.scores
        return predictions.predicted[:, : len(predictions.labels)].astype(np.float64)
