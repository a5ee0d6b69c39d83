"""What all systems share that answer a row by asking a language model."""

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
    """In one pass, so that braces in a value stay as they are. A missing value is left blank."""

    def written(match: re.Match[str]) -> str:
        value = values.get(match[1], match[0])
        if pd.isna(value):
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return PLACEHOLDER.sub(written, template)


@dataclass(frozen=True)
class Prompted(ABC):
    """A model whose response is an array of `Reply` objects, one a row."""

    language_model: LanguageModel

    @abstractmethod
    def ask(self, rows: pd.DataFrame) -> list[Reply]: ...

    def respond(self, rows: pd.DataFrame) -> NDArray[Any]:
        return np.fromiter(self.ask(rows), dtype=object, count=len(rows))

    def respond_to_encoded(self, inputs: pd.DataFrame) -> NDArray[Any]:
        return self.respond(inputs)

    def uncached(self) -> Self:
        return replace(self, language_model=replace(self.language_model, cache=None))

    def steady(self) -> Self:
        return replace(self, language_model=replace(self.language_model, steady=True))

    def latency(self, rows: pd.DataFrame) -> dict[str, float]:
        """Milliseconds a row, past the cache, and on few rows since requests may cost money."""

        def timed(batch: pd.DataFrame) -> float:
            start = time.perf_counter()
            self.uncached().ask(batch)
            return 1000 * (time.perf_counter() - start) / len(batch)

        batched = timed(rows.iloc[:_TIMED_ROWS])  # first, as it may have to load the model
        return {"single": timed(rows.iloc[:1]), "batched": batched}
