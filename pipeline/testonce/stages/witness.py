"""What a system gives for a few development rows, to tell later whether it is still the same."""

from typing import Any

import numpy as np
import pandas as pd

from testonce.core.arrays import Array
from testonce.core.errors import InputError
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.prompted import Prompted
from testonce.runtime.storage import modules_of
from testonce.runtime.system import Model

Testimony = list[list[float | str | None]]
"""For each row its scores, or a language model's text and log-probabilities."""

_PROMPTED_ROWS = 6


def example(model: Model, rows: pd.DataFrame) -> Array:
    """A response that costs little."""
    if isinstance(model, Prompted):
        return model.steady().respond(rows.iloc[:_PROMPTED_ROWS])
    return model.respond(rows)


def testify(model: Model, rows: pd.DataFrame) -> Testimony:
    response = example(model, rows)
    if isinstance(model, Prompted):
        return [
            [] if reply.failure else [reply.text, *np.nan_to_num(reply.logprobs).tolist()]
            for reply in response
        ]
    return list(response.tolist())


def agrees(model: Model, rows: pd.DataFrame, earlier: Testimony, *, afresh: bool = True) -> bool:
    """`afresh` goes past a language model's cache, which would vouch for any model."""
    if not isinstance(model, Prompted):
        scores = model.respond(rows), np.array(earlier, float)
        # A network's single precision rounds differently on another device or number of cores.
        return bool(np.allclose(*scores, atol=1e-6)) or (
            "torch" in modules_of(model) and bool(np.allclose(*scores, atol=1e-3))
        )
    return _mostly_alike(testify(model.uncached() if afresh else model, rows), earlier)


def require_current_cache(model: Model, rows: pd.DataFrame) -> None:
    """An endpoint does not say when its model changes, so the cache may speak for the old one."""
    if not (isinstance(model, Prompted) and isinstance(model.language_model.backend, Endpoint)):
        return
    cached, now = testify(model, rows), testify(model.uncached(), rows)
    if not _mostly_alike(now, cached) and agrees(model, rows, now):  # and not just erratic
        raise InputError(
            f"{model.language_model.backend.label} no longer gives the replies that the cache "
            "holds, so its model has changed. Give endpoint.revision a new value, and run again."
        )


def _mostly_alike(now: Testimony, earlier: Testimony) -> bool:
    # Other hardware or another batch moves a language model's numbers, and now and then a token.
    alike = [_alike(a, b) for a, b in zip(now, earlier, strict=True) if a and b]
    return 2 * sum(alike) >= len(alike)


def _alike(now: list[Any], earlier: list[Any]) -> bool:
    if now[0] != earlier[0] or len(now) != len(earlier):
        return False
    return bool(np.allclose(now[1:], earlier[1:], rtol=0.02, atol=0.25))  # as in half precision
