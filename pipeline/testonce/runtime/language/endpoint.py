"""Define the back end that calls an OpenAI-compatible server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from testonce.runtime.errors import InputError
from testonce.runtime.language.connection import Connection
from testonce.runtime.language.interface import (
    Choice,
    Decoding,
    Replies,
    Reply,
    Windows,
    describe_chat_options,
    require_no_chat_options,
)

_TRIVIAL_PROMPT = "Say A."
_TOP_TOKENS = 20  # the most that OpenAI gives
_ABORT_REASONS = ("error", "abort")  # reasons to finish that come with HTTP 200 and part of a text


@dataclass(frozen=True)
class Endpoint:
    """A `Backend` for the model `name` on an OpenAI-compatible server."""

    connection: Connection
    name: str
    stated_revision: str | None = None
    chat: bool | None = None
    """Whether to use the chat API. None: to generate, and the completions API to score."""
    chat_options: dict[str, Any] | None = None
    """Variables for the server's chat template, which are sent as `chat_template_kwargs`."""

    @property
    def label(self) -> str:
        """The model's name and the server's address."""
        return f"{self.revision} at {self.connection.url}{describe_chat_options(self.chat_options)}"

    @property
    def revision(self) -> str:
        """The model's name, with the revision that the user stated."""
        return self.name if self.stated_revision is None else f"{self.name}@{self.stated_revision}"

    def identity(self) -> list[object]:
        """Return the server, the model, the kind of API and any options of the chat template."""
        options = sorted((self.chat_options or {}).items())
        return ["endpoint", self.connection.url.rstrip("/"), self.revision, self.chat, *options]

    def score(self, choices: Sequence[Choice]) -> Replies:
        """Score continuations by echoing them, or in a chat by the reply's first token."""
        ask = self._score_first_token if self.chat else self._score_by_echo
        return self.connection.send(ask, choices, (_TRIVIAL_PROMPT, (" A",)))

    def score_texts(self, texts: Sequence[str], windows: Windows) -> Replies:
        """Score each text whole by echoing it. Windows cannot be set."""
        if windows != Windows():
            raise InputError(
                "An endpoint scores each text whole, in its own way: model.params.window, stride "
                "and start_token go with model=huggingface."
            )
        return self.connection.send(self._score_text, texts, _TRIVIAL_PROMPT)

    def generate(self, prompts: Sequence[str], decoding: Decoding) -> Replies:
        """Request a text for each prompt."""
        return self.connection.send(partial(self._generate, decoding), prompts, _TRIVIAL_PROMPT)

    def request_chat(self, client: Any, **options: Any) -> Any:
        """Send one request to the chat API, with the options of the chat template."""
        extra = {"chat_template_kwargs": self.chat_options} if self.chat_options else None
        return client.chat.completions.create(**options, extra_body=extra)

    def _generate(self, decoding: Decoding, client: Any, prompt: str) -> Reply:
        return self._read(decoding, self._request(decoding, client, prompt))

    def _request(self, decoding: Decoding, client: Any, prompt: str, **further: Any) -> Any:
        options = {
            "model": self.name,
            "max_tokens": decoding.max_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": decoding.seed_for(prompt),
            **further,
            **({"stop": list(decoding.stop)} if decoding.stop else {}),
        }
        if self.chat is False:
            require_no_chat_options(self.chat_options)
            return _complete(client, prompt=decoding.plain(prompt), **options)
        return self.request_chat(client, messages=decoding.messages(prompt), **options)

    def _read(self, decoding: Decoding, response: Any) -> Reply:
        if self.chat is False:
            whole = response.choices[0].text
        else:
            message = response.choices[0].message
            whole = message.refusal if message.content is None else message.content
        ending = response.choices[0].finish_reason
        if ending == "length":
            whole = whole or ""  # a model that was still reasoning has given a wrong answer
        if whole is None or ending == "content_filter":
            return Reply(failure="the server withheld its text")
        if ending in _ABORT_REASONS:
            return Reply(failure="the server broke off its text")
        whole = whole.encode(errors="replace").decode()  # JSON can hold half a character
        text = decoding.until_stop(whole)  # not every server stops
        return Reply(
            text=text,
            tokens=getattr(response.usage, "completion_tokens", None) or 0,
            unfinished=ending == "length" and text == whole,
            prompt_tokens=count_prompt_tokens(response),
        )

    def _score_text(self, client: Any, text: str) -> Reply:
        if not text:
            return Reply(logprobs=(0.0,))
        tokens, logprobs = self._echo(client, text)
        # The first token has no context. It is part of the text unless it is a start token.
        first = tokens[0] if logprobs[0] is None and text.startswith(tokens[0]) else ""
        scored = logprobs[1:] if logprobs[0] is None else logprobs
        total = (math.fsum(scored),)
        return Reply(logprobs=total, tokens=len(scored), unscored_bytes=len(first.encode()))

    def _score_by_echo(self, client: Any, choice: Choice) -> Reply:
        context, endings = choice
        totals, count, sent = [], 0, 0
        for ending in endings:
            tokens, logprobs = self._echo(client, context + ending)
            covered = np.cumsum([len(token) for token in reversed(tokens)])
            own = int(np.searchsorted(covered, len(context + ending) - len(context.rstrip()))) + 1
            totals.append(math.fsum(logprobs[-own:]))
            count, sent = count + own, sent + len(tokens) - own
        return Reply(logprobs=tuple(totals), tokens=count, prompt_tokens=sent)

    def _echo(self, client: Any, text: str) -> tuple[list[str], list[Any]]:
        """Return the tokens of `text` and their log-probabilities."""
        require_no_chat_options(self.chat_options)
        # Some servers refuse to generate nothing.
        response = _complete(
            client, model=self.name, prompt=text, echo=True, logprobs=1, max_tokens=1, temperature=0
        )
        given = response.choices[0].logprobs
        tokens = getattr(given, "tokens", None) or []
        count = len(tokens) - getattr(response.usage, "completion_tokens", 1)
        if count < 1 or not given.token_logprobs:
            raise self._no_logprobs(
                "for a prompt. Perplexity needs them; multiple choice can do with "
                "inference.chat=true, if the server gives them for its reply"
            )
        return tokens[:count], given.token_logprobs[:count]

    def _score_first_token(self, client: Any, choice: Choice) -> Reply:
        context, endings = choice
        response = self.request_chat(
            client,
            model=self.name,
            messages=Decoding().messages(context),
            max_tokens=1,
            temperature=0,
            logprobs=True,
            top_logprobs=_TOP_TOKENS,
        )
        content = getattr(response.choices[0].logprobs, "content", None)
        if not content or not (top := content[0].top_logprobs):
            raise self._no_logprobs("for its reply, so the options cannot be scored")
        found = [[t.logprob for t in top if t.token.strip() == end.strip()] for end in endings]
        if not any(found):
            return Reply(failure=f"no option was among the {len(top)} likeliest tokens")
        at_most = min(token.logprob for token in top)
        logprobs = tuple(float(np.logaddexp.reduce(each or [at_most])) for each in found)
        return Reply(
            logprobs=logprobs, tokens=len(endings), prompt_tokens=count_prompt_tokens(response)
        )

    def _no_logprobs(self, rest: str) -> InputError:
        return InputError(
            f"The endpoint {self.connection.url} returns no log-probabilities {rest}. "
            "model=huggingface always has them."
        )


def count_prompt_tokens(response: Any) -> int | None:
    """Return the length of a response's prompt, if the server states it."""
    count = getattr(response.usage, "prompt_tokens", None)
    return count if isinstance(count, int) else None


def _complete(client: Any, **body: Any) -> Any:
    """Post to /completions. The client deprecates that route, but no other scores a prompt."""
    from openai.types import Completion

    return client.post("/completions", body=body, cast_to=Completion)
