"""Define the three requests that a language model takes, and its reply."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from testonce.runtime.errors import InputError

Choice = tuple[str, tuple[str, ...]]
"""A context, and the continuations to score after it."""
RAISED = "the function raised"
"""How the failure of a user's function begins. Unlike a server's, it counts against the system."""


@dataclass(frozen=True)
class Reply:
    """A language model's answer to one request."""

    text: str | None = None
    """What was generated."""
    logprobs: tuple[float, ...] = ()
    """Natural logarithms: one for each continuation, or one for the whole text."""
    tokens: int = 0
    """How many were scored or generated. 0 where the back end does not say."""
    unscored_bytes: int = 0
    """Of a text's first token, where no start token came before it."""
    truncated: bool = False
    """The prompt did not fit the context, and lost its beginning."""
    unfinished: bool = False
    """Generation was stopped by `max_tokens`."""
    failure: str | None = None
    """Why there is no answer. A failed reply is never cached."""
    seconds: float = field(default=0.0, compare=False)
    """What it took when it was computed; in a batch, an equal share."""
    prompt_tokens: int | None = field(default=None, compare=False)
    """The length of the prompt, where the back end says."""
    passages: tuple[str, ...] | None = None
    """What a user's function retrieved to write the text, if it says."""

    @property
    def ran_out(self) -> bool:
        """Whether `max_tokens` ended it before any answer, as it may while a model reasons."""
        return self.unfinished and not self.text


@dataclass(frozen=True)
class Windows:
    """How a long text is scored."""

    size: int | None = None
    """The most tokens that a prediction may look back on. None leaves it to the back end."""
    stride: int | None = None
    """How many new tokens each window after the first scores. Default: half of `size`."""
    start_token: bool = True


@dataclass(frozen=True)
class Decoding:
    """The settings of text generation."""

    max_tokens: int = 128
    temperature: float = 0.0
    """0 always takes the likeliest token."""
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """The text ends before the first of these."""
    seed: int = 0
    system: str | None = None
    """The system message of a chat; without one, it comes before the prompt."""

    def seed_for(self, prompt: str) -> int:
        """Return a seed for this prompt, so that its text does not depend on its batch."""
        digest = hashlib.sha256(f"{self.seed} {prompt}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:4]) >> 1

    def messages(self, prompt: str) -> list[dict[str, str]]:
        """Return the prompt as the messages of a chat."""
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        return [*system, {"role": "user", "content": prompt}]

    def plain(self, prompt: str) -> str:
        """Return the prompt as plain text, after any system message."""
        return prompt if self.system is None else f"{self.system}\n\n{prompt}"

    def until_stop(self, text: str) -> str:
        """Return the text before its first stop sequence."""
        return text[: min((text.find(stop) for stop in self.stop if stop in text), default=None)]


Replies = Iterator[tuple[int, Reply]]
"""Each request's position and its reply, in the order in which they are finished."""


class Backend(Protocol):
    """The place where a language model runs: this process, or a server."""

    @property
    def label(self) -> str:
        """The model's name for reports."""

    @property
    def revision(self) -> str:
        """The name of the weights, wherever they are kept."""

    def identity(self) -> list[object]:
        """Return all that can change a reply, beside the request. It enters the cache's keys."""

    def score(self, choices: Sequence[Choice]) -> Replies:
        """Compute the log-probability of each continuation, given its context."""

    def score_texts(self, texts: Sequence[str], windows: Windows) -> Replies:
        """Compute the log-probability of each whole text."""

    def generate(self, prompts: Sequence[str], decoding: Decoding) -> Replies:
        """Generate a text for each prompt."""


@runtime_checkable
class Templated(Protocol):
    """A back end that applies a chat template itself, which may add such things as the date."""

    def render(self, prompt: str, decoding: Decoding) -> str:
        """Return the text that the model gets for a prompt."""


def describe_chat_options(options: Mapping[str, object] | None) -> str:
    """Return the options of a chat template as they follow a model's name, or nothing."""
    stated = " ".join(f"{name}={value}" for name, value in sorted((options or {}).items()))
    return stated and f" with {stated}"


def require_no_chat_options(options: Mapping[str, object] | None) -> None:
    """Raise if there are options for a request that goes through no chat template."""
    if options:
        raise InputError(
            "inference.chat_options has no effect, since these requests use no chat template. "
            "Remove it, or set inference.chat=true for a model that answers as a chat."
        )
