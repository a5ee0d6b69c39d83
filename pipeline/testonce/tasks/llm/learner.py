"""Fit and tune a prompted model, whose prompt and settings are hyperparameters like any others.

To fit one is to build it from its settings, the seed and the training rows, which are the only
rows that it can take examples from. The search, the seeds and the folds are the usual ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import pandas as pd
from pydantic import ValidationError

from testonce.config.base import Settings
from testonce.config.model import Range
from testonce.config.schema import Config
from testonce.core.errors import InputError, suggest_name
from testonce.core.outputs import P
from testonce.core.types import Array, Floats
from testonce.data.rows import Rows
from testonce.runtime.language.connection import Connection
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.huggingface import HuggingFace
from testonce.runtime.language.interface import Backend
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import PLACEHOLDER, Prompted, Replying
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.system import Fitted, Head, Model
from testonce.tasks.learner import BaseLearner
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel

S = TypeVar("S", bound=Settings)


def build_language_model(config: Config) -> LanguageModel:
    """Build the model that the config's `model`, `inference` and `endpoint` describe."""
    model, inference = config.model, config.inference
    if model.kind not in ("auto", "huggingface", "endpoint") or model.uri or model.function:
        raise InputError(f"task={config.task} takes model=huggingface or model=endpoint.")
    if inference.revision is not None:
        raise InputError(
            "inference.revision goes with model.function. A server's is endpoint.revision."
        )
    if model.name is None:
        raise InputError(
            "Set model.name to a model on the Hugging Face hub, a folder, or with model=endpoint "
            "the name that the server knows."
        )
    backend: Backend
    options = dict(inference.chat_options) or None
    if model.kind == "endpoint":
        if config.endpoint.url is None:
            raise InputError("model=endpoint needs endpoint.url, such as http://HOST:8000/v1.")
        connection = Connection(**config.endpoint.model_dump(exclude={"revision"}))
        backend = Endpoint(
            connection, model.name, config.endpoint.revision, inference.chat, options
        )
    elif config.endpoint.url is not None:
        raise InputError("endpoint.url goes with model=endpoint.")
    else:
        backend = HuggingFace(
            Pretrained.find(model.name), inference.chat, inference.batch_size, options
        )
    return LanguageModel(backend, inference.cache)


def require_placeholders(template: str, known: Collection[str], key: str) -> list[str]:
    """Return the placeholders that `template` uses. Raise if one is not in `known`."""
    names = list(dict.fromkeys(PLACEHOLDER.findall(template)))
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{key}: there is nothing to put in {{{unknown[0]}}}. {suggest_name(unknown[0], known)}"
        )
    return names


@dataclass
class Prompter(Generic[S]):
    """A scikit-learn estimator whose parameters are the fields of `settings`.

    Its class name is part of every prompted system's fingerprint, so it must not be renamed.
    """

    build: Callable[[LanguageModel, S, pd.DataFrame, Array, int], Prompted]
    language_model: LanguageModel
    settings: S
    random_state: int = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, the seed and the model's revision."""
        revision = self.language_model.backend.revision
        return {"revision": revision, **dict(self.settings), "random_state": self.random_state}

    def set_params(self, **params: Any) -> Self:
        """Validate and set some of the settings, or the seed."""
        self.random_state = params.pop("random_state", self.random_state)
        self.settings = _validate_settings(
            type(self.settings), dict(self.settings) | params, "model.search"
        )
        return self

    def __sklearn_clone__(self) -> Self:
        return replace(self)

    def fit(self, rows: pd.DataFrame, target: Array) -> Self:
        """Build the prompted model from the training rows. No request is sent."""
        self.model = self.build(self.language_model, self.settings, rows, target, self.random_state)
        return self


@dataclass(frozen=True)
class PromptedLearner(BaseLearner[P], ABC, Generic[P, S]):
    """The base of the learners of prompted tasks.

    A model's response is an array of `Reply` objects. A subclass says how to build the prompts,
    and how to turn the replies into a payload.
    """

    settings: ClassVar[type[Any]]
    """The class `S`, whose fields are the keys of `model.params` and `model.search`."""

    @abstractmethod
    def build(
        self, model: LanguageModel, settings: S, rows: pd.DataFrame, target: Array, seed: int
    ) -> Prompted:
        """Build the prompted model. `rows` are the features of the training rows."""

    @abstractmethod
    def head(self) -> Head:
        """Return the head that turns replies into the columns that a served system returns."""

    @abstractmethod
    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> P:
        """Join the replies for some rows to their truth."""

    def validate_params(self, settings: S, train: Rows) -> None:
        """Raise if the settings do not suit the full training set. A fold may have fewer rows."""

    def baselines(self, train: Rows) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the baselines to compare the model with, by name."""
        return {}

    def is_prefit(self, user_model: Any) -> bool:
        """Return False, since the prompts are always built from the training rows."""
        return False

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the model and its baselines, after trying out every setting that is searched."""
        config = self.task.config
        if user_model is not None:
            raise InputError(f"task={config.task} takes model=huggingface or model=endpoint.")
        settings = _validate_settings(self.settings, config.model.params, "model.params")
        candidates = [
            _validate_settings(self.settings, dict(settings) | {name: value}, "model.search")
            for name, span in config.model.search.items()
            for value in ([span.low, span.high] if isinstance(span, Range) else span)
        ]
        model = build_language_model(config)
        for candidate in candidates or [settings]:  # a misspelt prompt should cost no request
            self.validate_params(candidate, train)
            self.build(model, candidate, train.features, train.target, config.seeds[0])
        spec = PipelineSpec(
            model.backend.label,
            Prompter(self.build, model, settings),
            train.roles.named(),
            search=config.model.search,
            weighted=False,
        )
        return {"model": spec, **self.baselines(train)}

    def fit_weights(self, train: Rows) -> Floats | None:
        """Return None, since examples are drawn without weights."""
        return None

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        """Return a function that takes the prompted model out of a fitted pipeline."""
        return _unwrap_model

    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[P]:
        """Return the fixed head with the validation payload. Raise if every request failed."""
        if isinstance(model, Replying) and all(reply.failure for reply in held.response):
            raise InputError(
                f"Every request for the validation rows failed: {held.response[0].failure}."
            )
        head = self.head()
        return FittedHead(head, self.payload(head, held.response, held.rows.frame))

    def quick_payload(self, model: Model, held: HeldOutScores) -> P:
        """Return the payload of held-out rows, even if every request failed."""
        return self.payload(self.head(), held.response, held.rows.frame)

    def loss_vectors(self, model: Model, response: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Raise, since a prompted model has no bias-variance decomposition."""
        raise InputError("Bias and variance are not defined for a prompted model.")


def _unwrap_model(pipeline: Any) -> Fitted:
    model: Fitted = pipeline[-1].model
    return model


def _validate_settings(settings_class: type[S], values: Mapping[str, Any], key: str) -> S:
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = "".join(f".{part}" for part in problem["loc"][:1])
        if problem["type"] == "extra_forbidden":
            hint = suggest_name(name[1:], settings_class.model_fields)
            raise InputError(f"There is no key {key}{name}. {hint}") from error
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{key}{name}: {message[0].lower()}{message[1:]}.") from error
