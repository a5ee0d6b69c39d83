"""Tell monitoring how to read tagged sentences, and to watch each type of entity."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.data.source import Source
from testonce.metrics.tagging import TaggingPredictions, read_entities
from testonce.tasks.monitoring import MonitoredMetrics, MonitoredOutputs, MonitoringAdapter
from testonce.tasks.tagging.io import names_conll_file, normalise_cells


@dataclass(frozen=True)
class TaggingMonitoring(MonitoringAdapter[TaggingPredictions]):
    """Monitor how often each type is tagged, and each type's recall."""

    types: tuple[str, ...]

    has_impact = False  # other tokens would need other true tags

    def read_source(self, config: Config, frame: pd.DataFrame | None) -> Source:
        """Read CoNLL files or a table, whichever the champion was evaluated on."""
        config = with_settings(config, "tagging", train=[], resample="auto")
        settings = config.data
        if settings.references or names_conll_file(settings, frame):
            return self.task.read_source(config, frame, scoring=bool(settings.systems))
        target = settings.target or self.task.problem.target
        return super().read_source(with_settings(config, "data", target=target), frame)

    def extract_outputs(self, predictions: pd.DataFrame) -> MonitoredOutputs:
        """Return the number of entities a sentence, and for each type whether it has one."""
        found = [*map(read_entities, normalise_cells(predictions["prediction"]).fillna(""))]
        named = [{entity.type for entity in entities} for entities in found]
        categories = {
            f"Predicted {name}": pd.Series(
                ["yes" if name in each else "no" for each in named], dtype=object
            )
            for name in self.types
        }
        counts = np.array([*map(len, found)], dtype=np.float64)
        return MonitoredOutputs(categories, {"Entities a sentence": counts})

    def select_metrics(self, payload: TaggingPredictions) -> MonitoredMetrics:
        """Return each type's recall, with the overall precision and recall beside it."""
        recalls = [f"recall/{name}" for name in self.types]
        return MonitoredMetrics(recalls, shown=["precision", "recall"])
