"""Scoring generated text against a reference."""

from collections.abc import Iterable
from functools import cached_property

import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.arrays import Ints
from testonce.data.kinds import as_written
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.table import Table
from testonce.metrics.bleu import Generated, generation_metrics
from testonce.metrics.metric import Metric
from testonce.tasks.task import Predictor, Task, only_prediction


class Generation(Task[Generated]):
    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        return Target(as_written(table, name))

    @cached_property
    def metrics(self) -> dict[str, Metric[Generated]]:
        return generation_metrics()

    def default_primary(self) -> tuple[str, str]:
        return "bleu", "It is the customary measure of translations."

    @property
    def context(self) -> dict[str, str]:
        return {
            "BLEU": f"mixed case, tokenizer {self.config.metrics.tokenize}, exponential smoothing"
        }

    def read(self, made: Predictions, system: Submission, positions: Ints) -> Predictor[Generated]:
        texts = as_written(made.table, only_prediction(system)).iloc[positions].fillna("")
        return lambda rows: self._counted(([text] for text in rows[self.problem["target"]]), texts)

    def restore(self, stored: pd.DataFrame) -> Generated:
        return self._counted(stored["target"], stored["prediction"])

    def _counted(self, references: Iterable[Iterable[str]], texts: Iterable[str]) -> Generated:
        listed = [list(row) for row in references]
        return Generated.of(listed, list(texts), self.config.metrics.tokenize)
