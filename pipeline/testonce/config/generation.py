"""The keys under `generation`."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from testonce.config.base import Names, Settings
from testonce.config.llm import RuleSettings
from testonce.config.semantic import BertScoreSettings, MoverScoreSettings

Tokenizer = Literal["13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"]


class BleuSettings(Settings):
    order: int | None = Field(None, ge=1, le=9)
    """The longest n-gram. Default: 4, or the number of weights."""
    weights: list[NonNegativeFloat] | None = Field(None, min_length=1, max_length=9)
    """A weight for each order, from 1 up. They are scaled to sum to 1. Default: equal."""
    smooth: Literal["exp", "floor", "add-k", "none"] = "exp"
    """What an order without any match counts as, in sacreBLEU's terms."""
    smooth_value: float | None = Field(None, gt=0)
    """The value for `floor` (default 0.1) or `add-k` (default 1)."""
    lowercase: bool = False
    """Whether case is ignored."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.weights is not None and not any(self.weights):
            raise ValueError("at least one of the weights must be above 0")
        if self.weights is not None and self.order not in (None, len(self.weights)):
            raise ValueError(f"an order of {self.order} needs {self.order} weights")
        if self.smooth_value is not None and self.smooth not in ("floor", "add-k"):
            raise ValueError("smooth_value goes with smooth=floor or smooth=add-k")
        return self

    @property
    def shares(self) -> list[float]:
        weights = self.weights or [1.0] * (self.order or 4)
        return [weight / sum(weights) for weight in weights]


class ChrfSettings(Settings):
    order: int = Field(6, ge=1, le=20)
    """The longest character n-gram."""
    beta: float = Field(2.0, gt=0, le=100)
    """How many times more recall counts than precision."""
    lowercase: bool = False
    """Whether case is ignored."""


class RougeSettings(Settings):
    ascii: bool | None = None
    """Whether only a to z and digits make words, as in `rouge_score`. Default: for English."""


class GenerationSettings(Settings):
    source: str | None = None
    """A file of the texts that were translated or summarised, a segment a line."""
    metrics: Names = []
    """Further metrics to measure, of those that are left out by default."""
    checker: str | None = None
    """The import path of your function from an output and its row to True or False."""
    rules: RuleSettings = RuleSettings()
    bleu: BleuSettings = BleuSettings()
    chrf: ChrfSettings = ChrfSettings()
    rouge: RougeSettings = RougeSettings()
    bertscore: BertScoreSettings = BertScoreSettings()
    moverscore: MoverScoreSettings = MoverScoreSettings()
