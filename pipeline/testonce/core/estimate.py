"""A measured number with its uncertainty, and the difference between two."""

from typing import Literal

from testonce.core.value import Value


class Estimate(Value):
    """A metric's mean over seeds. `value` is None only with a `reason`."""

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
    """The smallest true difference that these rows would detect four times in five."""
    verdict: Literal["better", "worse", "not distinguishable", "undefined"] = "undefined"
    reason: str | None = None
