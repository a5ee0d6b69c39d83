"""Turning a raw column into the type that a model was fitted on."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "boolean", "date", "category", "text"]


@dataclass(frozen=True)
class Column:
    """How one column is read."""

    name: str
    kind: Kind
