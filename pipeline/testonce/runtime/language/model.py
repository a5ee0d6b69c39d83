"""Put a back end behind a cache, which is how tasks see a language model."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

from testonce.runtime.language.cache import open_cache, request_key
from testonce.runtime.language.interface import (
    Backend,
    Choice,
    Decoding,
    Replies,
    Reply,
    Templated,
    Windows,
)

R = TypeVar("R")

_STEADY_TOKENS, _STEADY_CHARACTERS = 8, 32

on_reply: ContextVar[Callable[[int, int], None] | None] = ContextVar("on_reply", default=None)
"""A listener that is told how many of a call's new requests are finished, and of how many."""


@dataclass(frozen=True)
class LanguageModel:
    """A back end with a cache. Each method replies in order, and makes no request twice."""

    backend: Backend
    cache: str | None = None
    """The cache's folder. None keeps no reply past the call."""
    steady: bool = False
    """Whatever the decoding, give a few greedy tokens, which the same model gives again."""

    def score(self, choices: Sequence[Choice]) -> list[Reply]:
        """Return the log-probability of each continuation, given its context."""
        rendered = [(self._render(context, Decoding()), endings) for context, endings in choices]
        return self._ask(["score"], choices, self.backend.score, rendered)

    def score_texts(self, texts: Sequence[str], windows: Windows) -> list[Reply]:
        """Return the log-probability of each whole text, however long."""
        settings = ["text", asdict(windows)]
        return self._ask(settings, texts, lambda new: self.backend.score_texts(new, windows))

    def generate(self, prompts: Sequence[str], decoding: Decoding) -> list[Reply]:
        """Return a generated text for each prompt."""
        if not self.steady:
            return self._generate(prompts, decoding)
        whole = replace(decoding, temperature=0.0)
        short = replace(whole, max_tokens=min(whole.max_tokens, _STEADY_TOKENS))
        replies = self._generate(prompts, short)
        # A model that reasons first needs all of its tokens to begin its answer.
        silent = [i for i, reply in enumerate(replies) if reply.ran_out and short != whole]
        for i, reply in zip(
            silent, self._generate([prompts[i] for i in silent], whole), strict=True
        ):
            replies[i] = replace(reply, text=reply.text and reply.text[:_STEADY_CHARACTERS])
        return replies

    def _generate(self, prompts: Sequence[str], decoding: Decoding) -> list[Reply]:
        if decoding.temperature == 0:  # then all seeds can share their replies
            decoding = replace(decoding, seed=0, top_p=1.0)
        settings = ["generate", asdict(decoding)]
        rendered = [self._render(prompt, decoding) for prompt in prompts]
        compute = partial(self.backend.generate, decoding=decoding)
        return self._ask(settings, prompts, compute, rendered)

    def _render(self, prompt: str, decoding: Decoding) -> str:
        backend = self.backend
        return backend.render(prompt, decoding) if isinstance(backend, Templated) else prompt

    def _ask(
        self,
        settings: object,
        requests: Sequence[R],
        compute: Callable[[list[R]], Replies],
        keyed_by: Sequence[object] | None = None,
    ) -> list[Reply]:
        identity = self.backend.identity()
        keys = [request_key(identity, settings, each) for each in keyed_by or requests]
        return ask_once(self.cache, keys, requests, compute)


def ask_once(
    folder: str | None,
    keys: Sequence[str],
    requests: Sequence[R],
    compute: Callable[[list[R]], Replies],
) -> list[Reply]:
    """Return each request's reply, computing only those whose key is not in the cache."""
    by_key = dict(zip(keys, requests, strict=True))
    with open_cache(folder) as cache:
        known = {key: reply for key in by_key if (reply := cache.get(key)) is not None}
        new = [key for key in by_key if key not in known]
        replies = compute([by_key[key] for key in new]) if new else ()
        for done, (position, reply) in enumerate(replies, 1):
            if any(map(math.isnan, reply.logprobs)):
                reply = Reply(failure="the model gave NaN")
            known[new[position]] = reply
            if reply.failure is None:
                cache.put(new[position], reply)
            if tell := on_reply.get():
                tell(done, len(new))
    return [known[key] for key in keys]
