"""Tell monitoring how to judge a recommender by the interactions that came after it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.ranking.recommendation import RecommendationPredictions
from testonce.tasks.lists.base import ListTask
from testonce.tasks.lists.io import read_numbers
from testonce.tasks.monitoring import MonitoredMetrics, MonitoredOutputs, MonitoringAdapter


@dataclass(frozen=True)
class RecommendationMonitoring(MonitoringAdapter[RecommendationPredictions]):
    """Monitor how many chosen items the lists held, and how many users and items are unknown."""

    task: ListTask[RecommendationPredictions]

    has_impact = False  # a row's item is what the user chose, and no input to their list

    @property
    def primary(self) -> str:
        """Recall, since nDCG and precision rise with the length of a period."""
        return f"recall_at_{self.task.cutoff}"

    @property
    def moving_columns(self) -> Sequence[str]:
        """The user, since other users are active in each period."""
        return [self.unit_column]

    @property
    def unit_column(self) -> str:
        """The user."""
        return self.task.problem.query

    @property
    def key_columns(self) -> Sequence[str]:
        """The user and the item."""
        return self.task.problem.query, self.task.problem.item

    def read_source(self, config: Config, frame: pd.DataFrame | None) -> Source:
        """Read the interactions, and hold none out."""
        if config.data.prediction or config.data.score:
            raise InputError(
                "A recommender is monitored on what its users chose. Give those interactions, "
                "without data.prediction and data.score."
            )
        config = with_settings(config, "recommendation", leave_last_out=False)
        return super().read_source(config, frame)

    def read_labels(self, table: Table, name: str, settings: DataSettings) -> pd.Series:
        """Read the ratings, with NaN for an empty cell."""
        return pd.Series(read_numbers(table, name, settings, np.arange(len(table.frame))))

    def restore_held_out(self, stored: pd.DataFrame) -> pd.DataFrame:
        """Say in every row whether the user is known. It is stored once for each list."""
        return stored.assign(known_user=stored.groupby("query")["known_user"].transform("first"))

    def extract_outputs(self, predictions: pd.DataFrame) -> MonitoredOutputs:
        """Return whether the model knows the user, and whether it could have offered the item."""
        facts = {
            "Users": np.where(predictions["known_user"] > 0, "known", "unknown"),
            "Chosen items": np.where(predictions["rank"] > 0, "candidate", "no candidate"),
        }
        return MonitoredOutputs(
            {name: pd.Series(cells, dtype=object) for name, cells in facts.items()}
        )

    def select_metrics(self, payload: RecommendationPredictions) -> MonitoredMetrics:
        """Show the task's primary metric too."""
        return MonitoredMetrics(shown=[self.task.primary.name])
