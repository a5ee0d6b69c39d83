"""Generate a text for each row, and define the baselines that need no model."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from testonce.runtime.language.interface import Decoding, Reply
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import Prompted, Replying, fill


@dataclass(frozen=True)
class Writer(Prompted):
    """A model that fills a prompt template with each row, and generates the continuation."""

    template: str
    decoding: Decoding
    examples: str = ""
    """Solved prompts, which come before each row's own."""

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Generate a text for each row's prompt."""
        prompts = [self.examples + fill(self.template, row) for row in cells_of(rows)]
        return self.language_model.generate(prompts, self.decoding)


@dataclass(frozen=True)
class Copier(Replying):
    """The baseline that answers with its input."""

    language_model: LanguageModel | None
    """It is never called. The field stays because it is part of a stored format."""
    column: str

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Return each row's input as its reply."""
        return [Reply(text="" if pd.isna(cell) else str(cell)) for cell in rows[self.column]]


@dataclass(frozen=True)
class Repeater(Replying):
    """The baseline that gives every row the same answer."""

    text: str

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Return the text as each row's reply."""
        return [Reply(text=self.text)] * len(rows)


@dataclass(frozen=True)
class Written:
    """The head that gives the generated text, or for a failed request none and the reason."""

    with_passages: bool = False
    """Whether to add the retrieved passages as a JSON list, which is empty text without any."""

    def __call__(self, response: NDArray[Any]) -> pd.DataFrame:
        texts = [None if reply.failure else (reply.text or "").strip() for reply in response]
        failures = [reply.failure or "" for reply in response]
        columns: dict[str, Any] = {"prediction": texts, "failure": failures}
        if self.with_passages:
            columns["passages"] = [
                "" if reply.passages is None else json.dumps(reply.passages, ensure_ascii=False)
                for reply in response
            ]
        return pd.DataFrame(columns, dtype="str")


def cells_of(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each row as a dict from column name to cell."""
    return [dict(zip(rows.columns, row, strict=True)) for row in rows.itertuples(index=False)]
