"""Check and time a prompted model, whose replies cost money, are cached and vary a little."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.problem import Usage
from testonce.core.types import Array
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.function import FunctionWriter
from testonce.runtime.language.interface import Reply
from testonce.runtime.language.prompted import Prompted, Replying
from testonce.runtime.system import Head, Model
from testonce.tasks.adapter import ModelAdapter, ReferencePredictions

_MAX_REFERENCE_ROWS = 6


def adapt_prompted(model: Model) -> ModelAdapter:
    """Return the adapter for a model of a prompted task, whose baselines may be plain models."""
    if isinstance(model, FunctionWriter):
        return FunctionAdapter(model)
    return PromptedAdapter(model) if isinstance(model, Replying) else ModelAdapter(model)


def count_usage(replies: Iterable[Reply]) -> Usage | None:
    """Sum up the tokens and the time of the answered requests. Return None if there are none."""
    if not (answered := [reply for reply in replies if not reply.failure]):
        return None
    # Tokens that are scored are read, and not written.
    read = [
        reply.prompt_tokens if reply.text is not None else (reply.prompt_tokens or 0) + reply.tokens
        for reply in answered
    ]
    written = sum(reply.tokens for reply in answered if reply.text is not None)
    is_counted = None not in read
    times = 1000 * np.array([reply.seconds for reply in answered])
    median, slow = np.quantile(times, [0.5, 0.95]).tolist()
    return Usage(
        requests=len(answered),
        prompt_tokens=sum(filter(None, read)) if is_counted else None,
        completion_tokens=written if written or is_counted else None,
        latency_ms={"mean": float(times.mean()), "median": median, "p95": slow},
    )


class PromptedAdapter(ModelAdapter):
    """The adapter of a model that answers each row with a request to a language model."""

    is_costly = True
    model: Replying

    def example_response(self, rows: pd.DataFrame) -> Array:
        """Return a few greedy tokens for each of the first rows."""
        return self.model.steady().respond(rows.iloc[:_MAX_REFERENCE_ROWS])

    def reference_predictions(self, rows: pd.DataFrame) -> ReferencePredictions:
        """Return the text and log-probabilities of each reply to the first rows."""
        return [
            []
            if reply.failure or reply.ran_out
            else [reply.text, *np.nan_to_num(reply.logprobs).tolist()]
            for reply in self.example_response(rows)
        ]

    def predictions_match(self, rows: pd.DataFrame, earlier: ReferencePredictions) -> bool:
        """Return whether at least half of the replies are as they were."""
        return _mostly_alike(self._predict_uncached(rows), earlier)

    def require_current_cache(self, rows: pd.DataFrame) -> None:
        """Raise InputError if an endpoint no longer gives the replies that the cache holds.

        An endpoint does not say when its model changes, so the cache may speak for the old one.
        """
        if not isinstance(self.model, Prompted):
            return
        if not isinstance(backend := self.model.language_model.backend, Endpoint):
            return
        cached, now = self.reference_predictions(rows), self._predict_uncached(rows)
        has_changed = any(cached) and not _mostly_alike(now, cached)
        if has_changed and self.predictions_match(rows, now):  # and not just erratic
            raise InputError(
                f"{backend.label} no longer gives the replies that the cache holds, so its model "
                "has changed. Give endpoint.revision a new value, and run again."
            )

    def summarise_usage(self, responses: Sequence[Array]) -> Usage | None:
        """Sum up the tokens and the time of the replies."""
        return count_usage(chain.from_iterable(responses))

    def measure_latency(self, head: Head, rows: pd.DataFrame) -> dict[str, float]:
        """Time a few requests that bypass the cache."""
        return self.model.latency(rows)

    def _predict_uncached(self, rows: pd.DataFrame) -> ReferencePredictions:
        """Predict past the cache, which would give the same replies for any model."""
        return PromptedAdapter(self.model.uncached()).reference_predictions(rows)


class FunctionAdapter(PromptedAdapter):
    """The adapter of a user's function, which cannot be told to stop sampling."""

    def predictions_match(self, rows: pd.DataFrame, earlier: ReferencePredictions) -> bool:
        """Return whether the replies are mostly as they were, or differ from call to call."""
        now = self._predict_uncached(rows)
        if _mostly_alike(now, earlier):
            return True
        return any(now) and now != self._predict_uncached(rows)


def _mostly_alike(now: ReferencePredictions, earlier: ReferencePredictions) -> bool:
    # Other hardware or another batch moves a language model's numbers, and now and then a token.
    alike = [bool(a) and _alike(a, b) for a, b in zip(now, earlier, strict=True) if b]
    return any(alike) and 2 * sum(alike) >= len(alike)


def _alike(now: list[Any], earlier: list[Any]) -> bool:
    if now[0] != earlier[0] or len(now) != len(earlier):
        return False
    return bool(np.allclose(now[1:], earlier[1:], rtol=0.02, atol=0.25))  # as in half precision
