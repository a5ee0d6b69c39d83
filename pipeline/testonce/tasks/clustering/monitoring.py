"""Tell monitoring that a clustering can be measured without labels."""

import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.outputs import MISSING
from testonce.data.column_types import read_as_text
from testonce.data.table import Table
from testonce.metrics.clustering.predictions import UNSUPERVISED_INDICES, ClusteringPredictions
from testonce.tasks.monitoring import MonitoringAdapter, ObservedLabels


class ClusteringMonitoring(MonitoringAdapter[ClusteringPredictions]):
    """Monitor the share of each cluster, and how well the clusters fit the new rows."""

    @property
    def primary(self) -> str:
        """The task's, but the silhouette for Calinski-Harabasz, which grows with the rows."""
        name = self.task.primary.name
        return "silhouette" if name == "calinski_harabasz" else name

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read any labels as text."""
        return read_as_text(table, name)

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Count every row as labelled, if the primary metric needs no labels."""
        usable = labels.notna().to_numpy() | (self.primary in UNSUPERVISED_INDICES)
        return ObservedLabels(labels.astype(object).fillna(MISSING).to_numpy(), usable, usable)
