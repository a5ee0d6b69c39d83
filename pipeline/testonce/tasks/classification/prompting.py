"""Classify by prompting a language model, whose prompt is tuned like any hyperparameter."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, StringConstraints

from testonce.config.base import Settings
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.core.section import Section
from testonce.core.types import Array, Floats, Ints
from testonce.data.labels import find_label
from testonce.data.rows import Rows
from testonce.inspection.context import Analysis, Context, take_context
from testonce.inspection.robustness import adversarial
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import UNPARSABLE, ClassHead
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.huggingface import HuggingFace
from testonce.runtime.language.interface import Decoding
from testonce.runtime.language.labels import (
    ChatScorer,
    PromptedClassifier,
    ReplyHead,
    list_failures,
    read_probabilities,
)
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.parsing import fold_label
from testonce.runtime.language.prompted import PLACEHOLDER, fill
from testonce.runtime.language.writer import cells_of
from testonce.runtime.system import Fitted, Head, Model
from testonce.tasks.classification.learner import ClassificationLearner
from testonce.tasks.classification.problem import PROMPTED_KINDS
from testonce.tasks.llm.base import resolve_prompted_config
from testonce.tasks.llm.learner import PromptedLearner, Prompter, require_placeholders
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel

_LABELS = "labels"
_SPARED_ANALYSES = (("explanations", "enabled", False), ("robustness", "skip", [adversarial.NAME]))
_INSTRUCTION = "Classify the input. Answer with one of these labels, and nothing else: {labels}."


def _write_keys(names: object) -> object:
    return {str(key): name for key, name in names.items()} if isinstance(names, dict) else names


_Text = Annotated[str, StringConstraints(pattern=r"\S")]


class ClassifierParams(Settings):
    """The keys of `model.params` and `model.search`."""

    # Reading a class's source takes a search of every loaded module, and every run imports this.
    model_config = ConfigDict(use_attribute_docstrings=False)

    prompt: _Text | None = None
    instruction: str | None = None
    system: str | None = None
    names: Annotated[dict[str, _Text], BeforeValidator(_write_keys)] = {}
    shots: int = Field(0, ge=0)
    scores: StrictBool = True
    max_tokens: int = Field(32, ge=1)


def resolve_prompt_config(config: Config) -> Config:
    """Switch off what multiplies a prompted classifier's requests, unless it is set.

    Without examples, folds share their replies. So the model keeps the validation rows that any
    other classifier would have, and `compare` can pair the two.
    """
    if config.model.kind not in PROMPTED_KINDS:
        return config
    resolved = resolve_prompted_config(config)
    if not config.model.params.get("shots") and "shots" not in config.model.search:
        resolved = resolved.model_copy(update={"validation": config.validation})
    for name, key, value in _SPARED_ANALYSES:
        if key not in (settings := getattr(config.analyses, name)).model_fields_set:
            spared = {name: settings.model_copy(update={key: value})}
            resolved = with_settings(resolved, "analyses", **spared)
    return resolved


@dataclass(frozen=True)
class PromptingLearner(
    ClassificationLearner, PromptedLearner[ClassificationPredictions, ClassifierParams]
):
    """The learner that builds a prompted classifier, with the usual calibration and baselines."""

    settings: ClassVar[type[ClassifierParams]] = ClassifierParams

    def model_spec(self, train: Rows, user_model: Any) -> PipelineSpec | PrefitModel:
        """Return the prompted model, after refusing the keys that only a fit reads."""
        config = self.task.config
        if user_model is not None:
            raise InputError(f"Give either model={config.model.kind} or a model of your own.")
        if config.model.class_weight or config.preprocess.model_dump(exclude_defaults=True):
            raise InputError(
                "A prompted model is not fitted. Remove model.class_weight and preprocess."
            )
        if "scores" in config.model.search:
            raise InputError("scores cannot be searched. Set model.params.scores.")
        return PromptedLearner.model_specs(self, train, None)["model"]

    def validate_params(self, settings: ClassifierParams, train: Rows) -> None:
        """Raise if there are more shots than training rows."""
        if settings.shots > len(train):
            raise InputError(
                f"model.params.shots={settings.shots}, but there are {len(train):,} training rows."
            )

    def build(
        self,
        model: LanguageModel,
        settings: ClassifierParams,
        rows: pd.DataFrame,
        target: Array,
        seed: int,
    ) -> PromptedClassifier:
        """Check the prompt against the features, and draw the examples."""
        labels, features = self._name_classes(settings), list(rows.columns)
        listed = {} if _LABELS in features else {_LABELS: ", ".join(labels)}
        template = settings.prompt or _write_default_prompt(features)
        if self.problem.target in PLACEHOLDER.findall(template) and self.problem.target != _LABELS:
            raise InputError("model.params.prompt would show the model its label. Take that out.")
        used = require_placeholders(template, [*features, *listed], "model.params.prompt")
        if not {*used} & {*features}:
            raise InputError(
                "model.params.prompt names no column, so every row would get the same prompt. Put "
                f"one of {quote_names(features)} in braces."
            )
        instruction = settings.instruction
        if instruction is None:
            instruction = "" if settings.prompt else _INSTRUCTION
        for key, text in (("instruction", instruction), ("system", settings.system or "")):
            require_placeholders(text, [_LABELS], f"model.params.{key}")
        all_labels = {_LABELS: ", ".join(labels)}
        system = settings.system and fill(settings.system, all_labels)
        decoding = Decoding(settings.max_tokens, system=system)
        backend = model.backend
        if isinstance(backend, HuggingFace):
            _refuse_classifier(backend)
        if settings.scores and isinstance(backend, Endpoint) and backend.chat is not False:
            model = replace(model, backend=ChatScorer(**vars(backend), decoding=decoding))
        template, codes = fill(template, listed), pd.factorize(target, sort=True)[0]
        drawn = draw_examples(codes, settings.shots, seed)
        shown = [fill(template, row) for row in cells_of(rows.iloc[drawn])]
        return PromptedClassifier(
            model,
            labels,
            fill(instruction, all_labels),
            template,
            decoding,
            "probabilities" if settings.scores else "labels",
            tuple(zip(shown, codes[drawn].tolist(), strict=True)),
        )

    def head(self) -> Head:
        """Return the head that takes the likeliest class."""
        return ReplyHead(self.problem.classes, "probabilities")

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        """Return the function that wraps a baseline, or takes out the prompted model."""
        seen = np.unique(self.problem.encode(train.target))
        return partial(_wrap, seen, super().model_wrapper(train, features))

    def fit_heads(
        self, models: Sequence[Model], held: Sequence[HeldOutScores]
    ) -> list[FittedHead[ClassificationPredictions]]:
        """Calibrate and decide as for any classifier. Raise if no row has an answer."""
        if not isinstance(models[0], PromptedClassifier):
            return super().fit_heads(models, held)
        _require_answers(held[0].response)
        fitted = super().fit_heads(models, [self._to_scores(each) for each in held])
        heads = []
        for each, replies in zip(fitted, held, strict=True):
            assert isinstance(each.head, ClassHead)
            payload = each.payload.with_failures(list_failures(replies.response))
            heads.append(replace(each, head=ReplyHead(**vars(each.head)), payload=payload))
        return heads

    def quick_payload(self, model: Model, held: HeldOutScores) -> ClassificationPredictions:
        """Predict held-out rows, of which those without an answer are wrong."""
        if not isinstance(model, PromptedClassifier):
            return super().quick_payload(model, held)
        payload = super().quick_payload(model, self._to_scores(held))
        return payload.with_failures(list_failures(held.response))

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Raise, since a prompted model has no bias-variance decomposition."""
        return PromptedLearner.loss_vectors(self, model, response, rows)

    def _to_scores(self, held: HeldOutScores) -> HeldOutScores:
        return replace(held, response=read_probabilities(held.response, len(self.problem.classes)))

    def _name_classes(self, settings: ClassifierParams) -> tuple[str, ...]:
        labels = list(classes := self.problem.classes)
        for label, name in settings.names.items():
            labels[find_label(label, classes, "model.params.names")] = name.strip()
        name, count = Counter(map(fold_label, labels)).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{count} classes would be called {name!r} in an answer. Give them different words "
                "in model.params.names={LABEL: WORDS}."
            )
        return tuple(labels)


def draw_examples(codes: Ints, shots: int, seed: int) -> Ints:
    """Draw rows from each class in turn, in random order. More shots add to the same ones."""
    order = np.random.default_rng(seed).permutation(len(codes))
    turn = pd.Series(codes[order]).groupby(codes[order]).cumcount().to_numpy()
    return order[np.argsort(turn, kind="stable")[:shots]]


def _refuse_classifier(backend: HuggingFace) -> None:
    architectures = backend.pretrained.config().architectures or ()
    if any(name.endswith("ForSequenceClassification") for name in architectures):
        raise InputError(
            f"{backend.pretrained.name} is a classifier, and takes no prompt. Set model=pretrained."
        )


def _write_default_prompt(features: list[str]) -> str:
    if unusable := [name for name in features if not PLACEHOLDER.fullmatch(f"{{{name}}}")]:
        raise InputError(
            f"The column {unusable[0]!r} cannot be named in a prompt. Rename it, or add it to "
            "data.drop."
        )
    lines = [f"{name}: {{{name}}}" for name in sorted(features)]
    return "\n".join([*(lines if lines[1:] else [f"Input: {{{features[0]}}}"]), "Label:"])


def _wrap(seen: Ints, wrap_baseline: Callable[[Any], Fitted], pipeline: Any) -> Fitted:
    if not isinstance(prompter := pipeline[-1], Prompter):
        return wrap_baseline(pipeline)
    model = prompter.model
    assert isinstance(model, PromptedClassifier)
    # The fit saw only the classes of its own rows, numbered without gaps.
    return replace(model, examples=tuple((text, int(seen[code])) for text, code in model.examples))


def _require_answers(replies: Array) -> None:
    if pd.isna(list_failures(replies)).any():
        return
    if all(reply.failure for reply in replies):
        raise InputError(f"Every request for the validation rows failed: {replies[0].failure}.")
    raise InputError(
        "No answer for the validation rows names a label. List them in the prompt with {labels}, "
        "give the model's words in model.params.names, or raise model.params.max_tokens."
    )


def warn_of_failures(payload: ClassificationPredictions) -> list[str]:
    """Warn of answers that name no label and of failed requests, which both count as wrong."""
    causes = Counter(() if payload.failure is None else filter(None, payload.failure))
    warnings = []
    if unparsable := causes.pop(UNPARSABLE, 0):
        warnings.append(
            f"{unparsable:,} of {len(payload):,} answers name no single label, and count as wrong. "
            "List the labels in the prompt, or raise model.params.max_tokens."
        )
    if causes:
        listed = "; ".join(f"{count:,} × {cause}" for cause, count in causes.most_common(3))
        warnings.append(
            f"{causes.total():,} of {len(payload):,} requests failed ({listed}), and count as "
            "wrong."
        )
    return warnings


def analyse_answered(
    analysis: Analysis[ClassificationPredictions], context: Context[ClassificationPredictions]
) -> Section:
    """Run an analysis of predicted classes on the rows that have one."""
    unanswered = context.outputs.seeds[0].unanswered
    if not unanswered.any():
        return analysis(context)
    if unanswered.all():
        raise InputError("No row has an answer.")
    section = analysis(take_context(context, np.flatnonzero(~unanswered)))
    left_out = format_count(int(unanswered.sum()), "row")
    note = f"This leaves out {left_out} without an answer, which the metrics count as wrong."
    return section.model_copy(update={"text": [*section.text[:1], note, *section.text[1:]]})
