"""Fit and tune a model that writes text: a prompt with its decoding, or a user's function."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, StringConstraints, field_validator

from testonce.config.base import Names, Settings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Array
from testonce.data.rows import Roles, Rows
from testonce.data.source import NO_TARGET
from testonce.data.table import Table, normalise_name
from testonce.metrics.text.generation import EMPTY
from testonce.metrics.text.predictions import (
    FAILURE,
    PASSAGES,
    TRUNCATED,
    UNFINISHED,
    GenerationPredictions,
)
from testonce.runtime.language.interface import Decoding
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import PLACEHOLDER, fill
from testonce.runtime.language.writer import Copier, Writer, Written, cells_of
from testonce.runtime.system import Head
from testonce.sealing.table import MaskedTable
from testonce.tasks.llm.base import describe_request_problems
from testonce.tasks.llm.functions import build_function_spec, uses_function
from testonce.tasks.llm.learner import PromptedLearner, require_placeholders
from testonce.tasks.text.segments import parse_references
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel


class GenerationParams(Settings):
    """The keys of `model.params` and `model.search`."""

    prompt: Annotated[str, StringConstraints(min_length=1)] | None = None
    system: str | None = None
    shots: int = Field(0, ge=0)
    max_tokens: int = Field(128, ge=1)
    temperature: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    stop: Names = []

    @field_validator("stop")
    @classmethod
    def _refuse_empty(cls, stop: list[str]) -> list[str]:
        if "" in stop:
            raise ValueError("an empty text would stop every output at once")
        return stop


@dataclass(frozen=True)
class GenerationLearner(PromptedLearner[GenerationPredictions, GenerationParams]):
    """The learner that builds a `Writer` from a prompt template and few-shot examples."""

    table: MaskedTable
    join: Callable[[Table, pd.DataFrame, Sequence[str], dict[str, Any]], GenerationPredictions]
    """Makes a payload from the table, some rows, their texts and the notes on those."""
    settings: ClassVar[type[GenerationParams]] = GenerationParams

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the model and its baseline. Refuse a search that has no metric to choose by."""
        config = self.task.config
        if config.model.search and config.metric is None and self.task.primary.name == EMPTY:
            raise InputError(
                "model.search has nothing to choose by. Set data.target, generation.checker or "
                "generation.rules."
            )
        if user_model is None and not uses_function(config):
            if config.model.name is None and config.model.kind == "auto":
                raise InputError(
                    "Set model.name to a model on the Hugging Face hub or a folder, or "
                    "model.function to your own system. Outputs that exist go to testonce score."
                )
            return super().model_specs(train, user_model)
        column = find_input_column(config, train.roles)
        spec = build_function_spec(config, user_model, train, self.table, column)
        return {"model": spec, **self.baselines(train)}

    def build(
        self,
        model: LanguageModel,
        settings: GenerationParams,
        rows: pd.DataFrame,
        target: Array,
        seed: int,
    ) -> Writer:
        """Check the prompt against the features, and build the generator."""
        template = settings.prompt or self.choose_default_prompt(list(rows.columns))
        self._require_features(template, list(rows.columns))
        if named := [name for name in PLACEHOLDER.findall(settings.system or "") if name in rows]:
            raise InputError(
                f"model.params.system is the same for every row. Move {{{named[0]}}} to the prompt."
            )
        decoding = Decoding(
            settings.max_tokens,
            settings.temperature,
            settings.top_p,
            tuple(settings.stop),
            seed,
            settings.system,
        )
        return Writer(
            model, template, decoding, self._format_examples(template, rows, settings, seed)
        )

    def choose_default_prompt(self, features: list[str]) -> str:
        """Return the prompt to use where `model.params.prompt` is not set."""
        return _choose_default_prompt(self.task.config, features)

    def baselines(self, train: Rows) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the baseline that copies the input text, if there is such a column."""
        column = find_input_column(self.task.config, train.roles)
        if column is None:
            return {}
        copier = Copier(None, column)
        return {"copy": PrefitModel(f"a copy of {column!r}", copier, self.head())}

    def head(self) -> Head:
        """Return the head that gives each row's text, any failure, and a function's passages."""
        return Written(with_passages=uses_function(self.task.config))

    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> GenerationPredictions:
        """Join the replies to the references, noting which failed or were cut off."""
        output = head(response)
        notes = {
            FAILURE: output["failure"].to_numpy(dtype=object),
            TRUNCATED: np.array([reply.truncated for reply in response], dtype=np.float64),
            UNFINISHED: np.array([reply.unfinished for reply in response], dtype=np.float64),
        }
        if PASSAGES in output:
            notes[PASSAGES] = output[PASSAGES].to_numpy(dtype=object)
        return self.join(self.table, rows, output["prediction"].fillna("").tolist(), notes)

    def _require_features(self, template: str, features: list[str]) -> None:
        key, names = "model.params.prompt", PLACEHOLDER.findall(template)
        if self.task.problem.target in names:
            raise InputError(f"{key} would show the model its reference. Take that out.")
        if unused := [name for name in names if name in self.table.frame and name not in features]:
            raise InputError(f"{key}: {unused[0]!r} is no feature. List it in data.text.")
        if not require_placeholders(template, features, key):
            raise InputError(
                f"{key} names no column, so every row would get the same prompt. Put one of "
                f"{quote_names(features)} in braces."
            )

    def _format_examples(
        self, template: str, rows: pd.DataFrame, settings: GenerationParams, seed: int
    ) -> str:
        """Format the few-shot examples, which the seed draws. More shots add to the same ones."""
        if not settings.shots:
            return ""
        target = self.task.problem.target
        if target == NO_TARGET:
            raise InputError("model.params.shots needs answers to show. Set data.target.")
        if settings.shots > len(rows):
            raise InputError(
                f"model.params.shots={settings.shots}, but there are {len(rows):,} training rows."
            )
        drawn = rows.iloc[np.random.default_rng(seed).permutation(len(rows))[: settings.shots]]
        answers = parse_references(self.table.frame[target].iloc[drawn.index])
        gap = "" if template[-1].isspace() else " " if template.endswith(":") else "\n"
        return "".join(
            f"{fill(template, row)}{gap}{answer[0]}\n\n"
            for row, answer in zip(cells_of(drawn), answers, strict=True)
        )


def find_input_column(config: Config, roles: Roles) -> str | None:
    """Return the column that holds the user's own words, if every prompt has one.

    Of the columns that all prompts use, it is the first in `data.text`.
    """
    searched = config.model.search.get("prompt")
    prompts = searched if isinstance(searched, list) else [config.model.params.get("prompt")]
    prompts = [] if uses_function(config) else prompts  # its parameters name no columns
    named = [PLACEHOLDER.findall(prompt) for prompt in prompts if isinstance(prompt, str)]
    # Without data.text, a question tends to come after what it is about.
    candidates = [
        *_find_declared_texts(config, roles.named()),
        *reversed(named[0] if named else []),
    ]
    return next(
        (
            name
            for name in [*candidates, *roles.named("text"), *roles.named()]
            if name in roles.named("text", "category") and all(name in names for names in named)
        ),
        None,
    )


def describe_generation_problems(payload: GenerationPredictions) -> list[str]:
    """Return warnings about failed requests, and about prompts or outputs that were cut off."""
    failures, truncated, unfinished = map(payload.get_note, (FAILURE, TRUNCATED, UNFINISHED))
    if failures is None or truncated is None or unfinished is None:
        return []
    warnings = describe_request_problems(np.where(payload.raised, "", failures), truncated == 1)
    if causes := Counter(failures[payload.raised]):
        warnings.append(
            f"{causes.total():,} of {len(payload):,} rows count as wrong, since "
            f"{causes.most_common(1)[0][0]}{' and other errors' * (len(causes) > 1)}. The analyses "
            "leave them out, and running again repeats only these calls."
        )
    if n_unfinished := int(unfinished.sum()):
        warnings.append(
            f"{n_unfinished:,} of {len(payload):,} outputs were cut off by "
            "model.params.max_tokens, and are scored as they stand. One that was cut off before "
            "any answer counts as wrong."
        )
    return warnings


def _find_declared_texts(config: Config, features: list[str]) -> list[str]:
    by_name = {normalise_name(name): name for name in features}
    return [by_name[name] for name in map(normalise_name, config.data.text) if name in by_name]


def _choose_default_prompt(config: Config, features: list[str]) -> str:
    """Return the first prompt of the search, or else the row's only text as its own prompt."""
    searched = config.model.search.get("prompt")
    if isinstance(searched, list) and searched and isinstance(searched[0], str):
        return searched[0]
    columns = _find_declared_texts(config, features) or features
    if len(columns) != 1:
        raise InputError(
            "Set model.params.prompt to a text that names columns in braces, such as "
            f"'Summarise: {{article}}'. The columns are {quote_names(features)}."
        )
    return f"{{{columns[0]}}}"
