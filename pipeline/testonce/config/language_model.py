"""The keys under `language_model`, and those of that task's `model.params`."""

from pydantic import Field

from testonce.config.base import Names, Settings


class LanguageModelSettings(Settings):
    tokens: Names = []
    """For `score`, where `data.score` holds totals: each system's column of token counts."""


class WindowParams(Settings):
    window: int | None = Field(None, ge=1)
    stride: int | None = Field(None, ge=1)
    start_token: bool = True
