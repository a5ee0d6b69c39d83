"""Scoring generated text against references."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pandas as pd

from testonce.analyses.context import Analysis
from testonce.analyses.overlap_scores import bleu_parts, by_segment
from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.arrays import Ints
from testonce.core.outputs import Sample
from testonce.data.kinds import as_written
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.rows import Rows
from testonce.data.segments import SOURCE, read_segments, references_in, texts_in
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.generated import Generated
from testonce.metrics.metric import Metric
from testonce.metrics.words import is_plain_latin
from testonce.tasks.generation.families import chosen_families
from testonce.tasks.task import Predictor, Task, only_prediction


class Generation(Task[Generated]):
    def __init__(self, config: Config, problem: dict[str, Any]) -> None:
        super().__init__(_with_rouge_words(config, problem), problem)
        self.families = chosen_families(self.config)
        self.analyses: Mapping[str, Analysis[Generated]] = {
            "bleu": partial(bleu_parts, config.generation.bleu),
            "segments": by_segment,
        }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        return read_segments(config.data, frame, config.generation.source)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        return Target(as_written(table, name))

    @classmethod
    def describe(cls, rows: Rows, config: Config, made: Predictions | None) -> dict[str, Any]:
        problem = {"target": rows.roles.target, "plain_latin": is_plain_latin(rows.target)}
        if made is None:
            return problem
        cells = made.table.frame[rows.roles.target].iloc[rows.positions]
        count, *others = set(map(len, references_in(cells)))
        return problem | {"references": "var" if others else str(count)}

    @cached_property
    def metrics(self) -> dict[str, Metric[Generated]]:
        return {n: m for family in self.families for n, m in family.declare(self.config).items()}

    @property
    def subgroup_metrics(self) -> list[str]:
        return [name for name in self.metrics if not name.endswith(("_precision", "_recall"))]

    def default_primary(self) -> tuple[str, str]:
        return "bleu", "It is the customary measure of translations."

    @property
    def context(self) -> dict[str, str]:
        signed = {k: v for f in self.families for k, v in f.signature(self.config).items()}
        if (count := self.problem.get("references")) is None:
            return signed
        return signed | {key: f"nrefs:{count}|{signed[key]}" for key in ("BLEU", "chrF", "ROUGE")}

    def warnings(self, payload: Generated, sample: Sample) -> list[str]:
        return [text for family in self.families for text in family.warnings(self.config, payload)]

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


def _with_rouge_words(config: Config, problem: dict[str, Any]) -> Config:
    """English gets `rouge_score`'s words, which the published figures rest on."""
    if config.generation.rouge.ascii is not None:
        return config
    rouge = config.generation.rouge.model_copy(update={"ascii": problem.get("plain_latin", False)})
    generation = config.generation.model_copy(update={"rouge": rouge})
    return config.model_copy(update={"generation": generation})
