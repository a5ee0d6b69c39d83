"""Tell monitoring to read SQuAD's files, and that questions on one passage belong together."""

from dataclasses import dataclass

import pandas as pd

from testonce.config.data import DataSettings
from testonce.data.readers.formats import format_suffix
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.monitoring import MonitoringAdapter


@dataclass(frozen=True)
class AnswerMonitoring(MonitoringAdapter[GenerationPredictions]):
    """Monitor the length of the answers, and their scores where gold answers are in."""

    passage: str | None
    """The column of passages, if there is one."""

    @property
    def unit_column(self) -> str | None:
        """The passage."""
        return self.passage

    def has_own_format(self, settings: DataSettings, frame: pd.DataFrame | None) -> bool:
        """Return whether the rows are in line files or a JSON file, which may be nested."""
        is_json = frame is None and format_suffix(settings.path or "") == ".json"
        return is_json or super().has_own_format(settings, frame)
