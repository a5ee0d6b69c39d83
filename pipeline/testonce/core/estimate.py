"""Define estimates with their uncertainty, paired comparisons, and forecasts of test power."""

from typing import Literal, Self

from testonce.core.types import Value


class DeployedEstimate(Value):
    """A metric of the model to deploy, which is the first seed's."""

    value: float | None
    ci: tuple[float, float] | None = None


class Estimate(Value):
    """A metric's mean over seeds, with its confidence interval.

    `value` is None only together with a `reason`.
    """

    value: float | None
    ci: tuple[float, float] | None = None
    """The 95% interval from the sampling of rows. It says nothing about seeds."""
    method: str | None = None
    n: int
    sd: float | None = None
    """The sample standard deviation over seeds; None for one seed."""
    per_seed: list[float | None] = []
    reason: str | None = None
    """Why the value or its interval is missing, or what was left out of it."""
    deployed: DeployedEstimate | None = None
    """None where no model is measured, and in records that do not hold it."""

    def of_deployed(self) -> Self:
        """Return a copy whose value and interval are those of the model to deploy."""
        return self if self.deployed is None else self.model_copy(update=dict(self.deployed))


class Comparison(Value):
    """A paired test of system `a` against `b`. `difference` is a minus b."""

    a: str
    b: str
    metric: str
    difference: float | None
    ci: tuple[float, float] | None = None
    p: float | None = None
    p_adjusted: float | None = None
    method: str | None = None
    detectable: float | None = None
    """The minimum detectable difference on these rows, at a power of 80%."""
    verdict: Literal["better", "worse", "not distinguishable", "undefined"] = "undefined"
    reason: str | None = None
    deployed: "Comparison | None" = None
    """The same test of the first seeds alone, where the above is of means over several."""

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the interval excludes zero, though the test does not find a difference.

        The interval is of this comparison alone, while the test allows for the others.
        """
        excludes_zero = self.ci is not None and not self.ci[0] <= 0 <= self.ci[1]
        return self.verdict == "not distinguishable" and excludes_zero

    @property
    def outcome(self) -> str:
        """The verdict in words that can stand beside the interval."""
        if self.verdict == "undefined" and self.p is not None:
            return "different"
        return "not confirmed" if self.is_unconfirmed else self.verdict


class Correction(Value):
    """The primary validation score, corrected for having picked the best of the candidates."""

    estimate: Estimate
    candidates: int
    in_bag: list[float | None] = []
    """In each resample, the score of the candidate that wins there minus that of the real winner.

    A sweep needs it to repeat the searches of its jobs. It is empty where the stored predictions
    tell the same.
    """
    out_of_bag: list[float | None] = []
    """That candidate's score on the rows that the resample left out."""
    in_sweep: "Correction | None" = None
    """If the run won a sweep, the correction over the candidates of all its jobs."""


class BaselinePower(Value):
    """The statistical power of the test rows to tell the model from one baseline."""

    baseline: str
    gain: float
    """By how much the model is better on validation, after the correction for selection."""
    detectable: float
    """The minimum detectable gain on the test rows, at a power of 80%."""
    power: float
    """The chance that the test finds the model better, if its true gain is `gain`."""
    rows_needed: int | None
    """The test rows that would detect `gain` at a power of 80%. None without a gain."""


class PowerForecast(Value):
    """A forecast, from the validation rows, of what a look at the test set can show."""

    test_rows: int
    half_width: float
    """Half the expected width of the primary metric's 95% interval."""
    baselines: list[BaselinePower] = []
    """The hardest to beat comes first."""
