"""Tell monitoring how to read label sets, and to watch each label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.rules import with_settings
from testonce.core.types import Ints
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.multilabel import MultilabelPredictions, from_mask, to_mask
from testonce.runtime.multilabel import LabelHead
from testonce.runtime.system import Head
from testonce.tasks.monitoring import MonitoredMetrics, MonitoredOutputs, MonitoringAdapter
from testonce.tasks.multilabel.io import encode_cells, read_true_sets


@dataclass(frozen=True)
class MultilabelMonitoring(MonitoringAdapter[MultilabelPredictions]):
    """Monitor how often each label is predicted, and each label's recall."""

    labels: tuple[str, ...]

    needs_every_target_column = True

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read a column of lists. `read_source` has filled the empty cells that are labels."""
        config = with_settings(self.task.config, "multilabel", empty="unlabelled")
        return read_true_sets(config, table, name)

    def read_served(
        self,
        external: PredictionTable,
        positions: Ints,
        held_out: pd.DataFrame,
        load_head: Callable[[], Head],
    ) -> pd.DataFrame:
        """Read a log as `testonce score` would. Scores alone get the champion's thresholds."""
        system = external.systems[0]
        unlabelled = pd.DataFrame({self.task.problem.target: [None] * len(positions)})
        served = self.task.read_predictions(external, system, positions)(unlabelled)
        columns = served.columns()
        if system.prediction is None and served.scores is not None:
            head = load_head()
            assert isinstance(head, LabelHead)
            # Served scores are already calibrated.
            columns["prediction"] = from_mask(served.scores >= head.thresholds, self.labels)
        return pd.DataFrame(columns, index=positions).drop(columns="target")

    def build_payload(
        self, predictions: pd.DataFrame, rows: Rows, table: Table, served: PredictionTable | None
    ) -> MultilabelPredictions:
        """Join the predictions to the true sets, whether they come from a log or not."""
        return super().build_payload(predictions, rows, table, None)

    def extract_outputs(self, predictions: pd.DataFrame) -> MonitoredOutputs:
        """Return the number of labels a row, and for each label whether it is predicted."""
        mask = to_mask(encode_cells(predictions["prediction"]).to_numpy(object), self.labels)
        categories = {
            f"Predicted {label}": pd.Series(np.where(flags, "yes", "no"), dtype=object)
            for label, flags in zip(self.labels, mask.T, strict=True)
        }
        return MonitoredOutputs(categories, {"Labels a row": mask.sum(axis=1, dtype=np.float64)})

    def select_metrics(self, payload: MultilabelPredictions) -> MonitoredMetrics:
        """Return each label's recall, with the pooled precision and recall beside it."""
        recalls = [f"recall/{label}" for label in self.labels]
        return MonitoredMetrics(recalls, shown=["precision_micro", "recall_micro"])
