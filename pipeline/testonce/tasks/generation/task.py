"""Scoring generated text against references."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import pandas as pd

from testonce.analyses.context import Analysis
from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.arrays import Ints
from testonce.data.kinds import as_written
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.segments import SOURCE, read_segments, references_in, texts_in
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.generated import Generated
from testonce.metrics.metric import Metric
from testonce.tasks.generation.families import chosen_families
from testonce.tasks.task import Predictor, Task, only_prediction


class Generation(Task[Generated]):
    analyses: Mapping[str, Analysis[Generated]] = {}

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        return read_segments(config.data, frame, config.generation.source)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        return Target(as_written(table, name))

    @cached_property
    def metrics(self) -> dict[str, Metric[Generated]]:
        families = chosen_families(self.config)
        return {n: m for family in families for n, m in family.declare(self.config).items()}

    def default_primary(self) -> tuple[str, str]:
        return "bleu", "It is the customary measure of translations."

    @property
    def context(self) -> dict[str, str]:
        families = chosen_families(self.config)
        return {k: v for family in families for k, v in family.signature(self.config).items()}

    def read(self, made: Predictions, system: Submission, positions: Ints) -> Predictor[Generated]:
        texts = texts_in(made.table.frame[only_prediction(system)].iloc[positions])
        return lambda rows: self.payload(made.table, rows, texts)

    def payload(self, table: Table, rows: pd.DataFrame, texts: Sequence[str]) -> Generated:
        """A system's texts for typed rows, beside the references and sources in `table`."""
        written = table.frame.iloc[rows.index]
        names = [table.find(name, "data.text") for name in self.config.data.text]
        names += [SOURCE] * (self.config.generation.source is not None)
        parts = [texts_in(written[name]) for name in names]
        sources = list(map("\n".join, zip(*parts, strict=True))) if parts else None
        return Generated.of(references_in(written[self.problem["target"]]), texts, sources)

    def restore(self, stored: pd.DataFrame) -> Generated:
        sources = texts_in(stored["source"]) if "source" in stored else None
        references = references_in(stored["target"])
        return Generated.of(references, texts_in(stored["prediction"]), sources)
