"""Tell monitoring how to read a regressor's targets, predictions and intervals."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.types import Floats
from testonce.data.predictions import SystemColumns
from testonce.data.table import Table
from testonce.metrics.regression import RegressionPredictions
from testonce.runtime.system import Head
from testonce.tasks.monitoring import (
    MonitoredMetrics,
    MonitoredOutputs,
    ObservedLabels,
    TabularMonitoring,
)
from testonce.tasks.regression.conformal import apply_intervals


class RegressionMonitoring(TabularMonitoring[RegressionPredictions]):
    """Monitor the predicted values, their mean error and the coverage of their intervals."""

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read targets as a run reads them."""
        return self.task.read_target(table, name, settings, np.arange(len(table.frame))).values

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Return the targets as floats. Every one that has arrived can be measured."""
        values = labels.to_numpy(dtype=np.float64, na_value=np.nan)
        return ObservedLabels(values, labelled=~np.isnan(values), measurable=~np.isnan(values))

    def apply_head(self, head: Head, response: Floats) -> RegressionPredictions:
        """Return the predictions with the champion's intervals."""
        return apply_intervals(RegressionPredictions(np.zeros(len(response)), response[:, 0]), head)

    def complete_served(
        self, served: RegressionPredictions, system: SystemColumns, load_head: Callable[[], Head]
    ) -> RegressionPredictions:
        """Add the champion's intervals to logged predictions."""
        return apply_intervals(served, load_head())

    def extract_outputs(self, predictions: RegressionPredictions) -> MonitoredOutputs:
        """Return the predicted values."""
        return MonitoredOutputs(numbers={"Prediction": predictions.prediction})

    def select_metrics(self, payload: RegressionPredictions) -> MonitoredMetrics:
        """Return the coverage of the intervals, if there are any, and the mean error.

        The mean error never alerts, since neither of its directions is the better one.
        """
        alerting = ["interval_coverage"] if "interval_coverage" in self.task.metrics else []
        return MonitoredMetrics(alerting, shown=["mean_error"])
