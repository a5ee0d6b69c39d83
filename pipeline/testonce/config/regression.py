"""The keys under `regression`."""

from pydantic import Field

from testonce.config.base import Settings


class RegressionSettings(Settings):
    coverage: float = Field(0.9, gt=0, lt=1)
    """The share of targets that the prediction intervals should hold."""
    quantile: float | None = Field(None, gt=0, lt=1)
    """The quantile to predict, and that of `pinball_loss`. Default: from the costs, or 0.5."""
    predictors: int | None = Field(None, ge=0)
    """The number of features in `adjusted_r2`. `score` needs it; `run` counts them."""
