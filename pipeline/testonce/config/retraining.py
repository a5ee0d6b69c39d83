"""The keys under `registry`, `retrain` and `gates`."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from testonce.config.base import Settings


class RegistrySettings(Settings):
    name: str | None = Field(None, max_length=200)
    """The registered model that `retrain` and `monitor` work on."""

    @field_validator("name")
    @classmethod
    def _fits_a_uri(cls, name: str | None) -> str | None:
        if name is not None and (not name.strip() or {*name} & {*"/:@"}):
            raise ValueError("it must not be blank or hold /, : or @")
        return name


class RetrainSettings(Settings):
    share: float = Field(0.5, gt=0, lt=1)
    """The share of the fresh rows on which challenger and champion are tested."""
    fail_if_kept: bool = False
    """Whether a challenger that fails a gate ends the command with exit 5."""
    prune: bool = False
    """Whether to delete the stored models of challengers that were never promoted."""
    champion: str | None = None
    """Fit nothing, and make this the champion: `previous`, a version, or a tested run's id."""


class GateSettings(Settings):
    metrics: dict[str, float] = {}
    """The worst acceptable test value by metric, as in `{recall: 0.8, ece: 0.05}`."""
    subgroups: dict[str, float] = {}
    """The same for the worst group of `data.subgroups`. Small groups are not judged."""
    robustness: float | None = Field(None, gt=0, le=1)
    """The least share of decisions that each harmless perturbation must leave as they were."""
    challenger: Literal["better", "non_inferior"] = "better"
    """What a paired test on the primary metric must show of a challenger against the champion."""
    margin: float | None = Field(None, gt=0)
    """The difference in the primary metric that matters. Default: 0.05, or a tenth of a loss."""
    reference: int | None = Field(None, ge=1)
    """A version that no challenger may trail by the margin. Under `non_inferior`, 1 by default."""

    @model_validator(mode="after")
    def _margin_is_chosen(self) -> Self:
        if self.challenger == "non_inferior" and self.margin is None:
            raise ValueError("non_inferior needs gates.margin, the loss that you would accept")
        return self
