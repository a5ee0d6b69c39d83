"""Declare the settings of the model, its preprocessing, its tuning and the baselines."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, model_validator

from testonce.config.base import (
    FOR_CLASSES,
    Names,
    Settings,
)


class Range(Settings):
    """An interval to search. If both bounds are whole numbers, so are the values tried."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


class ModelSettings(Settings):
    """The keys under `model`, which choose the model and its hyperparameters."""

    kind: str = "auto"
    """`model=KIND` sets it. `auto` picks one of the task's. Classification, regression and
    ranking have `linear`, `boosting` and `forest`, and classification also `svm`, `embedding`,
    `transformer`, `pretrained` and the two language models;
    clustering has `kmeans` and `gaussian_mixture`; recommendation has
    `factorisation`, `neighbours` and `popularity`; forecasting has `boosting`, `ets`, `arima`,
    `theta`, `croston`, `naive` and `seasonal_naive`; a language model is `huggingface` or
    `endpoint`."""
    name: str | None = None
    """For a neural model: its name on the Hugging Face hub or at the endpoint, or its folder."""
    target: str | None = Field(None, alias="_target_")
    """The import path of your own estimator or Pipeline. It replaces the whole choice."""
    params: dict[str, Any] = {}
    """The estimator's arguments. One that you set is not searched."""
    search: dict[str, Range | list[Any]] = {}
    """For each parameter to tune, a list of values or `{low, high, log}`."""
    class_weight: Annotated[Literal["balanced"] | dict[str, float] | None, FOR_CLASSES] = None
    """`balanced`, or a weight for some labels."""
    uri: str | None = None
    """An MLflow model that is already fitted. Loading it runs its code."""
    function: str | None = None
    """The import path of a function from a DataFrame to predictions. One that writes text may take
    a single row instead."""

    def applied_to(self, base: Self) -> Self:
        """Return the settings of the built-in model `base`, with these applied to them."""
        searched = {name: span for name, span in base.search.items() if name not in self.params}
        return base.model_copy(
            update={
                "name": base.name if self.name is None else self.name,
                "params": base.params | self.params,
                "search": searched | self.search,
                "class_weight": self.class_weight,
            }
        )


class PreprocessSettings(Settings):
    """The keys under `preprocess`, which shape the steps before the estimator."""

    enabled: bool | None = None
    """Built-in imputing, scaling, encoding and TF-IDF. Default: on, unless you give a Pipeline."""
    steps: list[dict[str, Any]] = []
    """Your own transformers, by `_target_`. They get a DataFrame, before the built-in steps."""
    select: int | dict[str, Any] | None = None
    """After encoding, keep this many features by their F statistic, or use a `_target_`."""
    word_ngrams: int = Field(2, ge=1)
    """The longest run of words that TF-IDF counts."""
    char_ngrams: int = Field(5, ge=0)
    """The longest run of characters that TF-IDF counts; 0 for none."""


class TuneSettings(Settings):
    """The keys under `tune`, which set the budget and method of the search."""

    trials: int = Field(8, ge=0)
    """The most candidates to try. 0 keeps the given hyperparameters."""
    timeout: float | None = Field(None, gt=0)
    """Seconds after which no more candidates start. The result then depends on the machine."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How candidates are chosen. Lists that fit within the trials are always searched whole."""


class BaselineSettings(Settings):
    """The keys under `baselines`, which choose what the model is compared with."""

    small_model: bool = True
    """Whether to fit a depth-3 tree, or naive Bayes on words where there is text."""
    keywords: Annotated[bool | dict[str, Names], FOR_CLASSES] = True
    """Keyword rules for text: learnt from train, switched off, or your own words for each label."""


class DiagnosticSettings(Settings):
    """The keys under `diagnostics`, which ask for further fits to study the model."""

    learning_curve: bool = True
    """Whether to fit on growing shares of the training rows."""
    validation_curve: str | None = None
    """A parameter of `model.search` to vary while the others stay as tuned."""
    bias_variance: bool = False
    """Whether to fit on ten resamples of the training rows, to tell bias from variance."""
    price_of_leakage: bool = True
    """Whether to score a naive random split too, where groups, time or duplicates shape ours."""


class InferenceSettings(Settings):
    """The keys under `inference`, which say how a language model is run."""

    batch_size: int = Field(16, ge=1)
    """The most texts in one pass through a local language model, or one call of your function."""
    cache: str = Field("outputs/cache", min_length=1)
    """The folder that keeps a language model's replies, so that a stopped run resumes."""
    chat: bool | None = None
    """Whether prompts are sent as chat messages. Default: to generate, if the model can chat."""
    chat_options: dict[str, JsonValue] = {}
    """Variables for the model's chat template, such as `{enable_thinking: false}`."""
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    """For a `model.function` that writes text: your name for the state of what it reads, such as
    its index. Change it with that, to renew the cache."""

    @model_validator(mode="after")
    def _check_chat_options(self) -> Self:
        if self.chat_options and self.chat is False:
            raise ValueError("chat_options has no effect under chat=false; remove one")
        if fixed := {"messages", "conversation", "add_generation_prompt"} & {*self.chat_options}:
            raise ValueError(f"chat_options cannot set {min(fixed)}, which testonce sets")
        return self


class EndpointSettings(Settings):
    """The keys under `endpoint`, which say how a served language model is reached."""

    url: str | None = None
    """For `model=endpoint`: the root of an OpenAI-compatible API, such as `http://HOST:8000/v1`."""
    key_variable: str = "OPENAI_API_KEY"
    """The name of the environment variable that holds the key, if the endpoint needs one."""
    revision: str | None = None
    """Your name for what the endpoint now serves. Change it with the model, to renew the cache."""
    timeout: float = Field(60, gt=0)
    """Seconds to wait for one reply."""
    retries: int = Field(4, ge=0)
    """How often a request is repeated after a time-out, a lost connection, a 429 or a 5xx."""
    concurrency: int = Field(4, ge=1)
    """The most requests under way at once."""
    requests_per_minute: float | None = Field(None, gt=0)
    """The most requests to start in a minute, repeats included."""

    # A field's own validator would quote the value, which may be a secret.
    @model_validator(mode="after")
    def _refuse_secrets(self) -> Self:
        if not self.key_variable.isidentifier() or self.key_variable != self.key_variable.upper():
            raise ValueError("key_variable takes the name of a variable, in capitals, not the key")
        if self.url is not None:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url must start with http:// or https://, and name a host")
            if "@" in parts.netloc or parts.query or parts.fragment:
                raise ValueError(
                    "url is stored with the run, so it takes no password and no query; put the "
                    "key in the variable that endpoint.key_variable names"
                )
        return self
