"""Define the base of the models that answer a row by prompting a language model."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.language.interface import Reply
from testonce.runtime.language.model import LanguageModel

PLACEHOLDER = re.compile(r"\{([^\W\d][\w .#/-]*)\}")
"""`{name}`. Other braces, as of JSON or LaTeX's `x^{2}`, are text."""
_TIMED_ROWS = 8


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Fill a template's placeholders, leaving a missing value blank.

    It takes one pass, so that braces in a value stay as they are.
    """

    def written(match: re.Match[str]) -> str:
        value = values.get(match[1], match[0])
        if pd.isna(value):
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return PLACEHOLDER.sub(written, template)


class Replying(ABC):
    """A model whose response is an array of `Reply` objects, one a row."""

    @abstractmethod
    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Return the reply for each row."""

    def respond(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Return the replies as an array of objects."""
        return np.fromiter(self.ask(rows), dtype=object, count=len(rows))

    def respond_to_encoded(self, inputs: pd.DataFrame) -> NDArray[Any]:
        """Do the same as `respond`, since no step comes before a prompt."""
        return self.respond(inputs)

    def uncached(self) -> Self:
        """Return a copy that neither reads nor writes the cache."""
        return self

    def steady(self) -> Self:
        """Return a copy whose replies are as repeatable as they can be made."""
        return self

    def latency(self, rows: pd.DataFrame) -> dict[str, float]:
        """Return the milliseconds a row past the cache, on few rows as requests may cost money."""

        def timed(batch: pd.DataFrame) -> float:
            start = time.perf_counter()
            self.uncached().ask(batch)
            return 1000 * (time.perf_counter() - start) / len(batch)

        batched = timed(rows.iloc[:_TIMED_ROWS])  # first, as it may have to load the model
        return {"single": timed(rows.iloc[:1]), "batched": batched}


@dataclass(frozen=True)
class Prompted(Replying):
    """A model whose replies come from a language model."""

    language_model: LanguageModel

    def uncached(self) -> Self:
        """Return a copy that neither reads nor writes the cache."""
        return replace(self, language_model=replace(self.language_model, cache=None))

    def steady(self) -> Self:
        """Return a copy that generates only a few greedy tokens, which are repeatable."""
        return replace(self, language_model=replace(self.language_model, steady=True))
