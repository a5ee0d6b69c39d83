"""Define the base of the tasks whose outputs are texts that the LLM checks can read."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.types import Array, Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.text.predictions import FAILURE, GenerationPredictions
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import (
    Predictor,
    prediction_column,
)
from testonce.tasks.llm.base import PromptedTask, resolve_prompted_config
from testonce.tasks.llm.checks import registry, verdicts
from testonce.tasks.llm.writing import GenerationLearner
from testonce.tasks.text.segments import (
    SOURCE,
    parse_references,
    parse_texts,
)


class WritingTask(PromptedTask[GenerationPredictions]):
    """A task in which a prompted model or a user's function writes a text for each row."""

    keys_fixed_by_run = ("generation.checker", "generation.rules")

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Apply the defaults of prompted models, if there is a model or a function to ask."""
        return resolve_prompted_config(config) if registry.has_model(config) else config

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read the references as text."""
        return Target(read_as_text(table, name))

    def incomparable_configs(self, configs: Sequence[Config]) -> dict[str, str]:
        """Return the pass rates whose checker or rules differ between the runs."""
        return verdicts.find_incomparable_verdicts(configs)

    def learner(self, table: MaskedTable) -> GenerationLearner:
        """Return the learner that builds prompts from the rows of `table`."""
        return GenerationLearner(self, table, self.build_payload)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[GenerationPredictions]:
        """Read a system's outputs as text."""
        texts = parse_texts(external.table.frame[prediction_column(system)].iloc[positions])
        return lambda rows: self.build_payload(external.table, rows, texts)

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> GenerationPredictions:
        """Join a served model's texts and failures to the rows' references."""
        notes = {FAILURE: output["failure"].to_numpy(dtype=object)}
        return self.build_payload(table, rows.frame, parse_texts(output["prediction"]), notes)

    def build_payload(
        self,
        table: Table,
        rows: pd.DataFrame,
        texts: Sequence[str],
        notes: Mapping[str, Array] | None = None,
    ) -> GenerationPredictions:
        """Join a system's texts to the references and sources in `table`, and judge them."""
        # A probe has a negative index, and borrows the cells of a row that has its references.
        labelled = int(table.frame[self.problem.target].notna().argmax())
        cells = table.frame.iloc[np.where(rows.index < 0, labelled, rows.index)]
        parts = [parse_texts(cells[table.find(name, "data.text")]) for name in self._source_columns]
        sources = list(map("\n".join, zip(*parts, strict=True))) if parts else None
        notes = verdicts.compute_verdicts(self.config, table, rows, texts, notes or {})
        return GenerationPredictions.of(
            parse_references(cells[self.problem.target]), texts, sources, notes
        )

    @property
    def _source_columns(self) -> list[str]:
        return self.config.data.text + [SOURCE] * (self.config.generation.source is not None)

    def restore(self, stored: pd.DataFrame) -> GenerationPredictions:
        """Rebuild a payload from stored texts and verdicts. The sources are not stored."""
        references, texts = parse_references(stored["target"]), parse_texts(stored["prediction"])
        return GenerationPredictions.of(references, texts, notes=verdicts.read_notes(stored))
