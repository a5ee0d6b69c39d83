"""Tell monitoring that a ranker's rows form lists, which are graded and measured as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.data.column_types import read_as_text
from testonce.data.table import Table
from testonce.metrics.ranking.predictions import UNJUDGED, RankingPredictions
from testonce.tasks.lists.base import ListTask
from testonce.tasks.lists.io import read_numbers
from testonce.tasks.monitoring import MonitoringAdapter, ObservedLabels


@dataclass(frozen=True)
class RankingMonitoring(MonitoringAdapter[RankingPredictions]):
    """Monitor a ranker's scores, and its metrics on the queries that have grades."""

    task: ListTask[RankingPredictions]

    @property
    def list_column(self) -> str:
        """The query."""
        return self.task.problem.query

    @property
    def key_columns(self) -> Sequence[str]:
        """The query and the item."""
        return self.task.problem.query, self.task.problem.item

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read the grades, with NaN for an empty cell."""
        return pd.Series(read_numbers(table, name, settings, np.arange(len(table.frame))))

    def encode_labels(self, labels: pd.Series, table: Table) -> ObservedLabels:
        """Count a list as labelled once any item has a grade. The others are then unjudged."""
        grades = labels.to_numpy(dtype=np.float64, na_value=np.nan)
        lists = pd.factorize(read_as_text(table, table.find(self.list_column, "data.query")))[0]
        graded = np.isin(lists, lists[~np.isnan(grades)])
        return ObservedLabels(np.nan_to_num(grades, nan=UNJUDGED), graded, graded)
