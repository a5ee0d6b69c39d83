"""The keys under `generation`."""

from typing import Literal

from testonce.config.base import Names, Settings

Tokenizer = Literal["13a", "intl", "zh", "char", "none"]


class GenerationSettings(Settings):
    source: str | None = None
    """A file of the texts that were translated or summarised, a segment a line."""
    metrics: Names = []
    """Further metrics to measure, of those that are left out by default."""
