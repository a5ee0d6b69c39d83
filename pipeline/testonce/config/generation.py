"""The keys under `generation`."""

from typing import Literal

from testonce.config.base import Settings

Tokenizer = Literal["13a", "intl", "zh", "char", "none"]


class GenerationSettings(Settings):
    pass
