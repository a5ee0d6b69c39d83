"""The language-modelling task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.analyses.documents import documents
from testonce.config.data import DataSettings
from testonce.config.language_model import WindowParams
from testonce.config.schema import Config
from testonce.core.arrays import Array, Floats, Ints
from testonce.core.errors import InputError, did_you_mean
from testonce.core.outputs import Sample
from testonce.data.hashing import hash_cells
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.metric import Metric
from testonce.metrics.perplexity import PER_TOKEN, Likelihoods, language_model_metrics
from testonce.runtime.language.interface import Windows
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import Prompted
from testonce.runtime.language.texts import LikelihoodHead, TextScorer
from testonce.runtime.system import Head, System
from testonce.tasks.language_model.outside import read_logprobs
from testonce.tasks.prompting import (
    MAY_HAVE_SEEN,
    PromptedLearner,
    corpus_analyses,
    only_features,
    request_warnings,
    require_corpus,
    settle_prompted,
    stored_failures,
)
from testonce.tasks.requesting import RequestingTask
from testonce.tasks.task import Predictor
from testonce.training.learner import Learner


class LanguageModelling(RequestingTask[Likelihoods]):
    skipped_checks = RequestingTask.skipped_checks | {"conflicting_labels": "Texts have no labels."}
    in_own_units = PER_TOKEN

    def __init__(self, config: Config, problem: dict[str, Any]) -> None:
        super().__init__(config, problem)
        self.text: str | None = problem["text"]
        self.analyses = {"documents": partial(documents, text=self.text)} | corpus_analyses(config)

    @classmethod
    def settle(cls, config: Config) -> Config:
        if "seeds" not in config.model_fields_set:  # no seed changes a text's probability
            config = config.model_copy(update={"seeds": [0]})
        return settle_prompted(config)

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        require_corpus(config)
        source = super().read_source(config, frame, scoring=scoring)
        table, names = source.table, config.data.text
        if config.data.target is not None:
            raise InputError("task=language_model has no data.target. Name the texts in data.text.")
        if len(names) > 1 or not (names or scoring):
            hint = did_you_mean("text", table.frame.columns)
            raise InputError(f"Set data.text to the one column of texts. {hint}")
        texts = [table.find(name, "data.text") for name in names]
        return only_features(source, texts=texts).without_target()

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        return Target(table.frame[name])

    @classmethod
    def describe(cls, rows: Rows, config: Config, made: Predictions | None) -> dict[str, Any]:
        own = {"text": next(iter(rows.roles.named("text")), None), "runs_model": made is None}
        return super().describe(rows, config, made) | own

    @cached_property
    def metrics(self) -> dict[str, Metric[Likelihoods]]:
        return language_model_metrics()

    def default_primary(self) -> tuple[str, str]:
        if self.text is None:
            return "perplexity", "Bits per byte would need the texts, in data.text."
        return "bits_per_byte", "Unlike perplexity, it compares models of any tokenizer."

    @property
    def subgroup_metrics(self) -> list[str]:
        return ["bits_per_byte", "perplexity"]

    def warnings(self, payload: Likelihoods, sample: Sample) -> list[str]:
        found = request_warnings(payload.failure, ())
        return [*found, MAY_HAVE_SEEN] if self.problem["runs_model"] else found

    def incomparable(self, payloads: Sequence[Likelihoods]) -> dict[str, str]:
        # Where the counts agree on every text, a token is the same unit for all.
        scored = ~np.any([payload.failed for payload in payloads], axis=0)
        if all(np.array_equal(p.tokens[scored], payloads[0].tokens[scored]) for p in payloads):
            return {}
        reason = (
            "the systems' tokenizers differ, or count other tokens in the same texts. "
            f"Compare them by metric=bits_per_byte{'' if self.text else ', which needs data.text'}"
        )
        return dict.fromkeys(PER_TOKEN, reason)

    def learner(self, table: Table) -> Learner[Likelihoods]:
        return _Learner(self)

    def read(
        self, made: Predictions, system: Submission, positions: Ints
    ) -> Predictor[Likelihoods]:
        logprob, tokens = read_logprobs(made, system, positions, self.config.language_model.tokens)
        return partial(self.likelihoods, logprob, tokens)

    def restore(self, stored: pd.DataFrame) -> Likelihoods:
        return Likelihoods(
            stored["target"].to_numpy(object),
            stored["prediction"].to_numpy(np.float64),
            stored["tokens"].to_numpy(np.intp),
            stored["bytes"].to_numpy(np.intp),
            stored_failures(stored),
        )

    def ask(self, system: System, cells: pd.DataFrame) -> pd.DataFrame:
        return replace(system, head=_in_full).predict(cells)

    def answered(self, answers: pd.DataFrame, rows: Rows, table: Table) -> Likelihoods:
        return self.joined(answers, rows.frame)

    def joined(self, answers: pd.DataFrame, rows: pd.DataFrame) -> Likelihoods:
        logprob, tokens = (answers[name].to_numpy() for name in ("prediction", "tokens"))
        whole = self.likelihoods(logprob, tokens, rows)
        size = np.maximum(whole.size - answers["unscored_bytes"].to_numpy(np.intp), 0)
        return replace(whole, size=size, failure=stored_failures(answers))

    def likelihoods(self, logprob: Floats, tokens: Ints, rows: pd.DataFrame) -> Likelihoods:
        texts = [""] * len(rows) if self.text is None else rows[self.text].fillna("").tolist()
        hashes = [f"{code:016x}" for code in hash_cells(np.array(texts, dtype=object))]
        sizes = np.array([len(text.encode()) for text in texts], dtype=np.intp)
        failure = np.array(["no answer" if gap else None for gap in np.isnan(logprob)], object)
        return Likelihoods(np.array(hashes, dtype=object), logprob, tokens, sizes, failure)


class _Learner(PromptedLearner[Likelihoods, WindowParams]):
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
        windows = Windows(settings.window, settings.stride, settings.start_token)
        return TextScorer(model, self.task.problem["text"], windows)

    def head(self) -> Head:
        return LikelihoodHead()

    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> Likelihoods:
        return self.task.joined(_in_full(response), rows)


def _in_full(response: Array) -> pd.DataFrame:
    """The served columns, and what the metrics need besides."""
    return LikelihoodHead()(response).assign(
        unscored_bytes=[reply.unscored_bytes for reply in response],
        failure=[reply.failure for reply in response],
    )
