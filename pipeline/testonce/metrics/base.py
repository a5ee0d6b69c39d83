"""Define how a metric is declared.

Its intervals, subgroup values, paired tests and entry in the docs all follow from the declaration.
A metric reads a *payload*, which holds one system's predictions beside the truth. It works in two
steps: `tally` does the costly work once, and `formula` turns the tally's totals in each resample
into a value. `metrics.tallies` has the common tallies.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal

import numpy as np

from testonce.core.outputs import P
from testonce.core.record import MetricFacts
from testonce.core.types import Floats
from testonce.metrics.tallies import Draws, Tally, mean, tally_of_mean

Need = Literal["decisions", "scores", "probabilities"]
"""What a metric reads of a system's output."""

Formula = Callable[[Floats], Floats]
"""A function from totals, shape (..., resamples), to values, shape (resamples,) or NaN."""


class UndefinedError(Exception):
    """Raised while tallying where a metric has no value. The message is the reason."""


@dataclass(frozen=True)
class Wilson:
    """Asks for Wilson's interval, on as many trials as the resampled variance supports."""

    trials: Formula
    """The most trials that the rows can be worth."""
    binomial: bool = False
    """Whether the metric is a plain share, whose trials on independent rows are exact."""
    jaccard: bool = False
    """Whether the metric is F1, whose interval goes through TP / (TP + FP + FN)."""


@dataclass(frozen=True)
class Logit:
    """Asks for a t interval on the logit scale, for a bounded metric that is no share of trials."""

    trials: Formula
    """The number of rows that limit the metric's precision, such as the positives."""


@dataclass(frozen=True)
class Student:
    """Asks for a symmetric t interval."""

    log_shortfall: bool = False
    """Whether to make it symmetric in log(1 - value), as suits R²: 1 minus a ratio of squares."""
    inflated: bool = False
    """Whether noise raises the metric, as it does NMI. The limits are lowered by that bias."""


@dataclass(frozen=True)
class Percentile:
    """Asks for a percentile bootstrap. It suits a quantile, for which the jackknife fails."""


@dataclass(frozen=True)
class Studentized(Generic[P]):
    """Asks for a bootstrap-t interval, for a mean of skewed losses or a rising function of it."""

    losses: Callable[[P], Floats]
    """A function from a payload to each row's loss, shape (rows,)."""
    link: Callable[[Floats], Floats] = np.asarray
    """The rising function, such as the square root of RMSE."""


@dataclass(frozen=True)
class Norm:
    """Asks for an interval of the length of a vector of totals, which noise tends to increase."""


@dataclass(frozen=True)
class HalfSampling:
    """Asks for balanced half-samples, which are few, and suit a function of unknown form."""


@dataclass(frozen=True)
class NoInterval:
    """Says that a metric gets no interval and no paired test, and why."""

    reason: str


@dataclass(frozen=True)
class RowTest(Generic[P]):
    """A classical paired test that is valid for a metric on independent rows."""

    name: Literal["McNemar", "DeLong"]
    parts: Callable[[P], list[Floats]]
    """A function from a payload to values by row, in independent parts of shape (part rows,).

    The metric is the mean of any one part.
    """


@dataclass(frozen=True)
class About:
    """A metric's entry in the docs: what it is, when to use it, and how it misleads."""

    definition: str
    use: str
    misleads: str


@dataclass(frozen=True, kw_only=True)
class Metric(Generic[P]):
    """The declaration of one metric, on payloads of type `P`.

    For the mean of a loss that each row has on its own, `mean_loss` is shorter.

    Parameters
    ----------
    name : str
        The name in configs, in `summary.json` and in MLflow.
    title : str
        The name in reports.
    higher_is_better : bool or None
        None where neither direction is better.
    bounds : (float, float), default (0, 1)
        The lowest and the highest possible value. Values and intervals are clipped to them.
    needs : frozenset of {"decisions", "scores", "probabilities"}, default {"decisions"}
        What the metric reads of a system's output.
    columns : tuple of str, optional
        The other columns of the row that it reads, from the payload's `row_columns`.
    tally : callable
        Takes a payload and its row weights, shape (rows,), and returns a `Tally`. It raises
        `UndefinedError` where the metric has no value. Metrics with an equal `tally` share its
        work.
    formula : callable
        Takes the tally's totals, shape (..., resamples), and returns values, shape (resamples,).
    undefined : str, optional
        The reason to give where `formula` returns no finite value.
    remark : callable, optional
        Takes the sample's totals, shape (..., 1), and says what the value leaves out, if anything.
    is_total : callable, optional
        Takes the sample's totals, and gives 1 if the value grows with the number of rows.
    interval : Wilson, Logit, Student, Studentized, Percentile, Norm, HalfSampling or NoInterval
        How to compute the confidence interval.
    is_exact : callable, optional
        Takes a payload, and tells whether that system would get this value on any rows, so that
        the value has no sampling error.
    row_test : RowTest, optional
        The paired test to use on independent rows, in place of the resampled t test.
    max_left_out : float, optional
        For a share of rows that the other metrics leave out, and are flattered by. A candidate
        above this limit ranks below all that keep it.
    about : About
        The metric's entry in the docs.

    Examples
    --------
    Declare the share of predictions that miss their target by at most 1:

    >>> from testonce.metrics.regression import RegressionPredictions
    >>> from testonce.metrics.tallies import mean, tally_of_mean, total_weight
    >>> within_one = Metric(
    ...     name="within_one",
    ...     title="Share within 1",
    ...     higher_is_better=True,
    ...     tally=lambda payload, weights: tally_of_mean(abs(payload.errors) <= 1),
    ...     formula=mean,
    ...     interval=Wilson(total_weight, binomial=True),
    ...     about=About("The share of small errors.", "A tolerance is set.", "It ignores sizes."),
    ... )
    >>> payload = RegressionPredictions(np.array([1, 2, 3, 4.0]), np.array([1, 2.5, 2, 9]))
    >>> within_one.value(payload)
    0.75

    The declaration is all that `stats` needs for an interval:

    >>> from testonce.config.evaluation import MetricSettings
    >>> from testonce.core.outputs import Sample
    >>> from testonce.stats.estimates import estimate
    >>> found = estimate({"share": within_one}, [payload], Sample.of_rows(4), MetricSettings())
    >>> [round(limit, 2) for limit in found["share"].ci]
    [0.3, 0.95]
    """

    name: str
    title: str
    higher_is_better: bool | None
    bounds: tuple[float, float] = (0.0, 1.0)
    needs: frozenset[Need] = frozenset({"decisions"})
    columns: tuple[str, ...] = ()
    tally: Callable[[P, Floats], Tally]
    formula: Formula
    undefined: str = "no row has any weight"
    remark: Callable[[Floats], str | None] | None = None
    is_total: Formula | None = None
    interval: (
        Wilson | Logit | Student | Studentized[P] | Percentile | Norm | HalfSampling | NoInterval
    )
    is_exact: Callable[[P], bool] | None = None
    row_test: RowTest[P] | None = None
    max_left_out: float | None = None
    about: About

    @property
    def facts(self) -> MetricFacts:
        """The part of the declaration that a run's record stores."""
        lower, upper = (end if math.isfinite(end) else None for end in self.bounds)
        return MetricFacts(
            title=self.title, higher_is_better=self.higher_is_better, bounds=(lower, upper)
        )

    def value(
        self, payload: P, weights: Floats | None = None, *, for_rows: int | None = None
    ) -> float | None:
        """Compute the metric on a payload, without resampling.

        Parameters
        ----------
        payload : P
            One system's predictions beside the truth.
        weights : ndarray of shape (rows,), optional
            The weight of each row. By default, all weigh 1.
        for_rows : int, optional
            The number of rows to which a metric that is a total is scaled. Others stay as they are.

        Returns
        -------
        float or None
            None where the metric is undefined.
        """
        weights = row_weights(len(payload), weights)
        try:
            totals = tally_rows(self.tally, payload, weights).totals(Draws.once(weights))
        except UndefinedError:
            return None
        value = float(self.values(totals)[0])
        if for_rows is not None and self.is_total is not None and self.is_total(totals)[0]:
            value *= for_rows / len(payload)
        return None if math.isnan(value) else value

    def grows_with_rows(self, payload: P, weights: Floats | None = None) -> bool:
        """Tell whether the metric is a total, so that sets of unequal size do not compare."""
        if self.is_total is None:
            return False
        weights = row_weights(len(payload), weights)
        try:
            totals = tally_rows(self.tally, payload, weights).totals(Draws.once(weights))
        except UndefinedError:
            return False
        return bool(self.is_total(totals)[0])

    def values(self, totals: Floats) -> Floats:
        """Compute the metric in each resample, from totals of shape (..., resamples).

        The result has the shape (resamples,), with NaN where the metric is undefined.
        """
        values = apply_formula(self.formula, totals)
        return np.minimum(np.maximum(values, self.bounds[0]), self.bounds[1])  # against rounding


def apply_formula(formula: Formula, totals: Floats) -> Floats:
    """Apply a formula to totals, with NaN for whatever divides by zero or overflows.

    `totals` has the shape (..., resamples). The result has the formula's: (resamples,) for a
    metric.
    """
    with np.errstate(all="ignore"):
        values = formula(totals)
    return np.where(np.isfinite(values), values, np.nan)


def row_weights(count: int, weights: Floats | None) -> Floats:
    """Return `weights` as floats of shape (count,), or ones if there are none."""
    if weights is None:
        return np.ones(count)
    if len(weights) != count:
        raise ValueError(f"{len(weights)} weights were given for {count} rows")
    return np.asarray(weights, dtype=np.float64)


def tally_rows(tally: Callable[[P, Floats], Tally], payload: P, weights: Floats) -> Tally:
    """Call a tally function, after checking that some row has weight, so that it need not.

    `weights` has the shape (rows,).
    """
    if len(payload) != len(weights):
        raise ValueError(f"{len(payload)} predictions were given for {len(weights)} rows")
    if not weights.any():
        raise UndefinedError("no row has any weight" if len(weights) else "there are no rows")
    with np.errstate(all="ignore"):  # what is not finite ends as an undefined value
        return tally(payload, weights)


def mean_loss(
    losses: Callable[[P], Floats],
    *,
    name: str,
    title: str,
    about: About,
    link: Callable[[Floats], Floats] = np.asarray,
    upper: float = math.inf,
    needs: Need = "decisions",
) -> Metric[P]:
    """Declare a metric that is the mean of a loss that each row has on its own.

    Lower is better, and the interval is a studentized bootstrap, since losses are often skewed.

    Parameters
    ----------
    losses : callable
        Takes a payload, and returns each row's loss, shape (rows,). No loss is negative.
    name, title, about
        As for `Metric`.
    link : callable, optional
        A rising function to apply to the mean, such as `np.sqrt` for RMSE.
    upper : float, default inf
        The highest possible value.
    needs : {"decisions", "scores", "probabilities"}, default "decisions"
        What `losses` reads of a system's output.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from testonce.metrics.regression import RegressionPredictions
    >>> excess = mean_loss(
    ...     lambda payload: np.maximum(payload.errors, 0),
    ...     name="excess",
    ...     title="Mean excess",
    ...     about=About("The mean overshoot.", "Only waste costs.", "Predicting 0 is perfect."),
    ... )
    >>> payload = RegressionPredictions(target=np.array([1.0, 2]), prediction=np.array([4.0, 0]))
    >>> excess.value(payload)
    1.5
    >>> excess.value(payload, weights=np.array([3.0, 1.0]))
    2.25
    """
    return Metric(
        name=name,
        title=title,
        higher_is_better=False,
        bounds=(0.0, upper),
        needs=frozenset({needs}),
        tally=lambda payload, _: tally_of_mean(losses(payload)),
        formula=lambda totals: link(mean(totals)),
        undefined="the losses are too large to add up",
        interval=Studentized(losses, link),
        about=about,
    )
