"""Let shared code check and time a fitted model without knowing its kind."""

import time
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from testonce.core.problem import Usage
from testonce.core.types import Array
from testonce.runtime.storage import modules_of
from testonce.runtime.system import Head, Model

ReferencePredictions = list[list[float | str | None]]
"""For each row its scores, or a language model's text and log-probabilities.

A row's list is empty where the model gave no answer.
"""

_TIMED_BATCH_ROWS = 500


class ModelAdapter:
    """The operations of the protocol on a model that gives scores cheaply and repeatably.

    A task whose models behave otherwise returns a subclass from `Fittable.adapt`.
    """

    is_costly: ClassVar[bool] = False
    """Whether each row is a request that is paid for and cached, and so is never made in vain."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def respond_with_numbers(self, rows: pd.DataFrame) -> Array:
        """Return the response as numbers, by which checks tell whether it has changed."""
        return self.model.respond(rows)

    def example_response(self, rows: pd.DataFrame) -> Array:
        """Return a response to these rows that costs little."""
        return self.model.respond(rows)

    def reference_predictions(self, rows: pd.DataFrame) -> ReferencePredictions:
        """Predict a few rows, to check later that a reloaded model is unchanged."""
        return list(self.example_response(rows).tolist())

    def predictions_match(self, rows: pd.DataFrame, earlier: ReferencePredictions) -> bool:
        """Return whether the model still gives its `earlier` predictions for these rows."""
        scores = self.model.respond(rows), np.array(earlier, float)
        # A network's single precision rounds differently on another device or number of cores.
        return bool(np.allclose(*scores, atol=1e-6)) or (
            "torch" in modules_of(self.model) and bool(np.allclose(*scores, atol=1e-3))
        )

    def require_current_cache(self, rows: pd.DataFrame) -> None:
        """Raise InputError if the model's cached predictions come from an earlier model."""

    def summarise_usage(self, responses: Sequence[Array]) -> Usage | None:
        """Return the tokens and time that these responses took, if the model keeps count."""
        return None

    def measure_latency(self, head: Head, rows: pd.DataFrame) -> dict[str, float]:
        """Return the milliseconds for a `single` row, and for each row when `batched`."""

        def milliseconds(count: int) -> float:
            start = time.perf_counter()
            head(self.model.respond(rows.iloc[:count]))
            return 1000 * (time.perf_counter() - start)

        batch = min(len(rows), _TIMED_BATCH_ROWS)
        single = float(np.median([milliseconds(1) for _ in range(3)]))
        return {"single": single, "batched": milliseconds(batch) / batch}


Adapt = Callable[[Model], ModelAdapter]
"""A task's function from one of its models to the adapter for it."""
