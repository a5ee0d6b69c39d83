"""Define the transcription task, which counts word and character errors against references."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.config.tasks import Normalization
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.types import Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.inspection.context import Analysis
from testonce.metrics.base import Metric
from testonce.metrics.text.transcription import (
    NORMALIZATIONS,
    TranscriptionPredictions,
    transcription_metrics,
)
from testonce.tasks.base import (
    MetricFamilies,
    Predictor,
    TaskProblem,
    TaskTraits,
    prediction_column,
)
from testonce.tasks.protocols import Comparable
from testonce.tasks.text.segments import (
    parse_references,
    parse_texts,
    require_references_and_systems,
)
from testonce.tasks.transcription.analyses import analyse_word_errors, compare_transcription_systems
from testonce.tasks.transcription.io import TrnTable, read_transcripts
from testonce.tasks.transcription.normalization import (
    choose_normalization,
    describe_formatting_problems,
    lacks_spaces,
)


class TranscriptionProblem(TaskProblem):
    """What the references say of how transcripts should be normalised and counted."""

    trn: bool
    """Whether they come from NIST trn files, whose references may hold alternatives."""
    lacks_spaces: bool = False
    """Whether their words are not separated by spaces."""
    normalization: Normalization = "none"
    """The normalisation that suits them, for `transcription.normalize=auto`."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Inspect the references."""
        assert external is not None
        cells = external.table.frame[rows.roles.target].iloc[rows.positions]
        references = "\n".join(chain.from_iterable(parse_references(cells)))
        return cls(
            target=rows.roles.target,
            trn=isinstance(external.table, TrnTable),
            lacks_spaces=lacks_spaces(references),
            normalization=choose_normalization(references),
        )


def _list_metric_families() -> MetricFamilies:
    return {"Transcription": transcription_metrics().values()}


class Transcription(Comparable[TranscriptionPredictions]):
    """The task of transcribing speech or handwriting. It scores transcripts and fits nothing."""

    traits = TaskTraits(predicts_texts=True, metric_families=_list_metric_families)
    problem_type = TranscriptionProblem
    problem: TranscriptionProblem
    analyses: Mapping[str, Analysis[TranscriptionPredictions]] = {
        "errors": analyse_word_errors,
        "by_system": compare_transcription_systems,
    }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the references and transcripts. Refuse `testonce run`."""
        if not scoring:
            raise InputError(
                "task=transcription has nothing to fit. Measure transcripts with testonce score."
            )
        return require_references_and_systems(read_transcripts(config, frame), scoring=scoring)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read the references. An empty one is silence, against which insertions count."""
        return Target(read_as_text(table, name).fillna(""))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[TranscriptionPredictions]]:
        """The error rates of words, characters and sentences."""
        return transcription_metrics()

    def default_primary(self) -> tuple[str, str]:
        """Choose WER, or CER for references that have no spaces between words."""
        if self.problem.lacks_spaces:
            return "cer", "The references have no spaces between words, so characters are counted."
        return "wer", "It is the customary measure of transcripts."

    @property
    def normalization(self) -> Normalization:
        """The configured normalisation, or the one that suits the references."""
        configured = self.config.transcription.normalize
        if configured == "auto":
            return "lower" if self.problem.trn else self.problem.normalization
        return configured

    @property
    def context(self) -> dict[str, str]:
        """The normalisation, and whether it was inferred."""
        text = NORMALIZATIONS[self.normalization]
        inferred = self.config.transcription.normalize == "auto" and not self.problem.trn
        if inferred and self.normalization != "none":
            text += ", to suit the references (transcription.normalize=none turns it off)"
        return {"Normalisation": text}

    def warnings(self, payload: TranscriptionPredictions, sample: Sample) -> list[str]:
        """Warn where formatting distorts the error rate."""
        return describe_formatting_problems(payload, self.primary.name)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[TranscriptionPredictions]:
        """Read a system's transcripts as text."""
        cells = external.table.frame
        texts = parse_texts(cells[prediction_column(system)].iloc[positions])
        return lambda rows: self._count_errors(cells[self.problem.target].iloc[rows.index], texts)

    def restore(self, stored: pd.DataFrame) -> TranscriptionPredictions:
        """Count the errors of stored transcripts anew."""
        return self._count_errors(stored["target"], parse_texts(stored["prediction"]))

    def _count_errors(
        self, references: pd.Series, texts: Sequence[str]
    ) -> TranscriptionPredictions:
        return TranscriptionPredictions.of(
            parse_references(references),
            texts,
            self.normalization,
            alternatives=self.problem.trn,
        )
