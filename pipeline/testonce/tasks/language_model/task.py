"""Define the language-modelling task, which measures perplexity and bits per byte."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.config.tasks import WindowParams
from testonce.core.errors import InputError, suggest_name
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.types import Array, Floats, Ints
from testonce.data.hashing import hash_cells
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.llm import PER_TOKEN, LanguageModelPredictions, language_model_metrics
from testonce.runtime.language.interface import Windows
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import Prompted
from testonce.runtime.language.texts import LikelihoodHead, TextScorer
from testonce.runtime.system import Head, System
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, Predictor, TaskProblem, TaskTraits
from testonce.tasks.language_model.analyses import analyse_documents
from testonce.tasks.language_model.external import read_logprobs
from testonce.tasks.llm.base import (
    PRETRAINING_WARNING,
    SKIPPED_CHECKS,
    PromptedTask,
    describe_request_problems,
    read_failures,
    require_corpus,
    resolve_prompted_config,
    restrict_features,
    select_corpus_analyses,
)
from testonce.tasks.llm.learner import PromptedLearner
from testonce.training.learner import Learner


class LanguageModelProblem(TaskProblem):
    """Where the texts are, and who computed their likelihoods."""

    text: str | None
    """The column of texts. Log-probabilities from elsewhere may come without one."""
    runs_model: bool
    """Whether testonce runs the model itself."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Find the column of texts."""
        text = next(iter(rows.roles.named("text")), None)
        return cls(target=rows.roles.target, text=text, runs_model=external is None)


def _list_metric_families() -> MetricFamilies:
    return {"Language modelling": language_model_metrics().values()}


class LanguageModelling(PromptedTask[LanguageModelPredictions]):
    """The task of giving texts a high probability. It has no target column."""

    traits = TaskTraits(
        skipped_checks=SKIPPED_CHECKS | {"conflicting_labels": "Texts have no labels."},
        model_specific_metrics=PER_TOKEN,
        metric_families=_list_metric_families,
    )
    problem_type = LanguageModelProblem
    problem: LanguageModelProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.text = self.problem.text
        self.analyses = {
            "documents": partial(analyse_documents, text=self.text)
        } | select_corpus_analyses(config)

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Default to one seed, and apply the defaults of prompted models."""
        if "seeds" not in config.model_fields_set:  # no seed changes a text's probability
            config = config.model_copy(update={"seeds": [0]})
        return resolve_prompted_config(config)

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the table, with the one column of texts as its only feature."""
        require_corpus(config)
        source = super().read_source(config, frame, scoring=scoring)
        table, names = source.table, config.data.text
        if config.data.target is not None:
            raise InputError("task=language_model has no data.target. Name the texts in data.text.")
        if len(names) > 1 or not (names or scoring):
            hint = suggest_name("text", table.frame.columns)
            raise InputError(f"Set data.text to the one column of texts. {hint}")
        texts = [table.find(name, "data.text") for name in names]
        return restrict_features(source, texts=texts).without_target()

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read the constant that stands in for a target."""
        return Target(table.frame[name])

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[LanguageModelPredictions]]:
        """The likelihood metrics, per token and per byte."""
        return language_model_metrics()

    def default_primary(self) -> tuple[str, str]:
        """Choose bits per byte, or perplexity where the texts are not given."""
        if self.text is None:
            return "perplexity", "Bits per byte would need the texts, in data.text."
        return "bits_per_byte", "Unlike perplexity, it compares models of any tokenizer."

    @property
    def subgroup_metrics(self) -> list[str]:
        """Bits per byte and perplexity."""
        return ["bits_per_byte", "perplexity"]

    def warnings(self, payload: LanguageModelPredictions, sample: Sample) -> list[str]:
        """Warn of failed requests, and that a pretrained model may have seen the texts."""
        warnings = describe_request_problems(payload.failure, ())
        return [*warnings, PRETRAINING_WARNING] if self.problem.runs_model else warnings

    def incomparable_metrics(self, payloads: Sequence[LanguageModelPredictions]) -> dict[str, str]:
        """Return the per-token metrics, if the systems count tokens differently."""
        # Where the counts agree on every text, a token is the same unit for all.
        scored = ~np.any([payload.failed for payload in payloads], axis=0)
        if all(np.array_equal(p.tokens[scored], payloads[0].tokens[scored]) for p in payloads):
            return {}
        reason = (
            "the systems' tokenizers differ, or count other tokens in the same texts. "
            f"Compare them by metric=bits_per_byte{'' if self.text else ', which needs data.text'}"
        )
        return dict.fromkeys(PER_TOKEN, reason)

    def learner(self, table: MaskedTable) -> Learner[LanguageModelPredictions]:
        """Return the learner that scores texts in windows."""
        return LanguageModelLearner(self)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[LanguageModelPredictions]:
        """Read a system's log-probabilities and counts of tokens."""
        logprob, tokens = read_logprobs(
            external, system, positions, self.config.language_model.tokens
        )
        return partial(self.build_payload, logprob, tokens)

    def restore(self, stored: pd.DataFrame) -> LanguageModelPredictions:
        """Rebuild a payload from stored likelihoods. The texts are stored only as hashes."""
        return LanguageModelPredictions(
            stored["target"].to_numpy(object),
            stored["prediction"].to_numpy(np.float64),
            stored["tokens"].to_numpy(np.intp),
            stored["bytes"].to_numpy(np.intp),
            read_failures(stored),
        )

    def predict_raw(self, system: System, cells: pd.DataFrame) -> pd.DataFrame:
        """Score raw texts, keeping the failures and unscored bytes that serving leaves out."""
        return replace(system, head=_tabulate_replies).predict(cells)

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> LanguageModelPredictions:
        """Join what `predict_raw` returned to the rows' texts."""
        return self.join_output(output, rows.frame)

    def join_output(self, output: pd.DataFrame, rows: pd.DataFrame) -> LanguageModelPredictions:
        """Build a payload from a model's replies, leaving out the bytes that it did not score."""
        logprob, tokens = (output[name].to_numpy() for name in ("prediction", "tokens"))
        payload = self.build_payload(logprob, tokens, rows)
        size = np.maximum(payload.size - output["unscored_bytes"].to_numpy(np.intp), 0)
        return replace(payload, size=size, failure=read_failures(output))

    def build_payload(
        self, logprob: Floats, tokens: Ints, rows: pd.DataFrame
    ) -> LanguageModelPredictions:
        """Build a payload from each text's log-probability, which is NaN where it has none."""
        texts = [""] * len(rows) if self.text is None else rows[self.text].fillna("").tolist()
        hashes = [f"{code:016x}" for code in hash_cells(np.array(texts, dtype=object))]
        sizes = np.array([len(text.encode()) for text in texts], dtype=np.intp)
        failure = np.array(
            ["no answer" if is_missing else None for is_missing in np.isnan(logprob)], object
        )
        return LanguageModelPredictions(
            np.array(hashes, dtype=object), logprob, tokens, sizes, failure
        )


class LanguageModelLearner(PromptedLearner[LanguageModelPredictions, WindowParams]):
    """The learner that builds a `TextScorer`, whose settings are its window and stride."""

    task: LanguageModelling
    settings = WindowParams

    def build(
        self,
        model: LanguageModel,
        settings: WindowParams,
        rows: pd.DataFrame,
        target: Array,
        seed: int,
    ) -> Prompted:
        """Build the scorer, which takes nothing from the training rows."""
        windows = Windows(settings.window, settings.stride, settings.start_token)
        assert self.task.text is not None
        return TextScorer(model, self.task.text, windows)

    def head(self) -> Head:
        """Return the head that gives each text's log-probability and count of tokens."""
        return LikelihoodHead()

    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> LanguageModelPredictions:
        """Join the replies to the rows' texts."""
        return self.task.join_output(_tabulate_replies(response), rows)


def _tabulate_replies(response: Array) -> pd.DataFrame:
    """Return the served columns, and those that the metrics need besides."""
    return LikelihoodHead()(response).assign(
        unscored_bytes=[reply.unscored_bytes for reply in response],
        failure=[reply.failure for reply in response],
    )
