"""Hold a judge's verdicts beside those of people, and declare the metrics that combine them.

The corrected mean is prediction-powered inference (Angelopoulos et al., 2023) with a tuned weight
on the judge, as in PPI++. For a mean, that is the regression estimator of survey sampling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics.base import About, Metric, Student, UndefinedError, Wilson, apply_formula
from testonce.metrics.tallies import Draws, Sums, mean, total_weight

MIN_RATED = 10
"""With fewer human verdicts, the judge's weight cannot be estimated, and the judge gets none."""
MIN_ERRORS = 5
"""An interval assumes at least this many errors of one step on the rated rows. A judge that made
none there would otherwise seem to make none at all."""
NO_HUMAN = "no person gave a verdict"


@dataclass(frozen=True)
class VerdictScale:
    """The range of the verdicts, and what they mean."""

    low: float = 0.0
    high: float = 1.0
    step: float | None = 1.0
    """The distance between the levels that people use. None for a continuous grade."""
    is_binary: bool = True
    """Whether every verdict is `low` or `high`."""
    first_wins: float | None = None
    """For pairs: the end of the scale that prefers the first output."""

    def share(self, verdicts: Floats) -> Floats:
        """Rescale verdicts, shape (rows,), to run from 0 to 1."""
        return (verdicts - self.low) / (self.high - self.low)

    def prefer_first(self, verdicts: Floats) -> Floats:
        """Rescale verdicts on pairs, shape (rows,), so that 1 prefers the first output."""
        return self.share(verdicts) if self.first_wins == self.high else 1 - self.share(verdicts)


@dataclass(frozen=True)
class JudgedVerdicts(Payload):
    """The verdicts on one system's outputs. Arrays have the shape (rows,), and NaN for none."""

    human: Floats
    judge: Floats
    swapped: Floats
    """The judge's verdict on a pair in the other order, naming the winner as in the original."""
    longer: Floats
    """1 for an output that is longer than the median or than its pair's second, -1 if shorter."""

    def __len__(self) -> int:
        return len(self.judge)

    @property
    def rated(self) -> Bools:
        """Whether a person gave a verdict, shape (rows,)."""
        return ~np.isnan(self.human)

    @property
    def both_orders(self) -> Floats:
        """The mean of the judge's verdicts in the orders that have one, shape (rows,)."""
        orders = self.judge, self.swapped
        return np.asarray((np.fmin(*orders) + np.fmax(*orders)) / 2)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        return {
            "target": self.human,
            "prediction": self.judge,
            "score": self.both_orders,
            "swapped": self.swapped,
            "longer": self.longer,
        }


def _require_rated(payload: JudgedVerdicts) -> Bools:
    """Return which rows a person rated, shape (rows,). Raise `UndefinedError` if none."""
    if not (rated := payload.rated).any():
        raise UndefinedError(NO_HUMAN)
    return rated


def _tally_corrected(scale: VerdictScale, payload: JudgedVerdicts, _: Floats) -> Sums:
    """Tally the moments that `_fit_correction` reads, for totals of shape (11, resamples)."""
    rated, judge = _require_rated(payload), scale.share(payload.both_orders)
    given = ~np.isnan(judge) & (rated.sum() >= MIN_RATED)
    f, y = np.where(given, judge, 0), np.nan_to_num(scale.share(payload.human))
    moments = [np.ones(len(f)), y, y * y, given, f, f * f, given * y, f * y]
    return Sums.of_columns(np.column_stack([moments[0], given, f, *(rated * m for m in moments)]))


def _fit_correction(totals: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the corrected share, and the rated rows' sums of squares in all and left by the judge.

    `totals` has the shape (11, resamples), and each result (resamples,). A missing verdict of the
    judge counts as the mean of its others.
    """
    _, all_given, all_f, n, y, yy, given, f, ff, given_y, fy = totals
    centre = np.where(all_given > 0, all_f / all_given, 0)
    excess = f - centre * given
    covariance = fy - centre * given_y - excess * y / n
    variance = ff - 2 * centre * f + centre**2 * given - excess**2 / n
    weight = np.where(variance > 1e-10 * n, np.maximum(covariance / variance, 0), 0)
    squares = yy - y**2 / n
    return (y - weight * excess) / n, squares, squares - weight * covariance


def _add_unseen_errors(scale: VerdictScale, totals: Floats) -> Floats:
    """Return the variance that the corrected share gains from `MIN_ERRORS`, shape (resamples,)."""
    rows, n, step = totals[0], totals[3], (scale.step or 0) / (scale.high - scale.low)
    unseen = np.maximum(MIN_ERRORS * step**2 - _fit_correction(totals)[2], 0)
    return np.asarray(unseen / n * (1 / n - 1 / rows))


def unseen_error_variance(scale: VerdictScale, payload: JudgedVerdicts) -> float:
    """Return the variance of the corrected mean that resampling misses, as errors were few."""
    ones = np.ones(len(payload))
    totals = _tally_corrected(scale, payload, ones).totals(Draws.once(ones))
    variance = apply_formula(partial(_add_unseen_errors, scale), totals)[0]
    return float(variance) * (scale.high - scale.low) ** 2


def _count_trials(scale: VerdictScale, totals: Floats) -> Floats:
    """Return the trials that the corrected mean is worth, from totals of shape (11, resamples)."""
    rows, n = totals[0], totals[3]
    share, squares, left = _fit_correction(totals)
    variance = left / n * (1 / n - 1 / rows) + squares / n / rows
    # The rated rows also estimate the judge's weight, and the variance itself.
    variance *= n / (n - 2) * (stdtrit(n - 2, 0.975) / ndtri(0.975)) ** 2
    variance += _add_unseen_errors(scale, totals)
    return np.asarray(np.fmax(n, np.where(variance > 1e-20, share * (1 - share) / variance, n)))


def _mean_where(
    values: Callable[[JudgedVerdicts], Floats], needs_people: bool = False
) -> Callable[[JudgedVerdicts, Floats], Sums]:
    """Return the function that tallies the mean of `values`, shape (rows,), where not NaN."""

    def tally(payload: JudgedVerdicts, _: Floats) -> Sums:
        if needs_people:
            _require_rated(payload)
        found = values(payload)
        return Sums.of_columns(np.column_stack([~np.isnan(found), np.nan_to_num(found)]))

    return tally


def find_levels(scale: VerdictScale, payload: JudgedVerdicts) -> tuple[Floats, Floats]:
    """Return the level of each person's verdict, and the level nearest to the judge's.

    Both have the shape (rows,), and NaN where there is no verdict or it lies between two levels.
    """
    if scale.step is None:
        raise UndefinedError("the grades are continuous, so see the correlation")
    origin = np.fmin.reduce(payload.human, initial=np.inf)
    steps = (np.array([payload.human, payload.judge]) - origin) / scale.step
    human, judge = np.where(np.abs(steps - np.round(steps)) < 0.5 - 1e-9, np.round(steps), np.nan)
    return human, judge


def _agree(scale: VerdictScale, payload: JudgedVerdicts) -> Floats:
    """Return 1 where the judge agrees with a person, 0 where not, and else NaN, shape (rows,)."""
    human, judge = find_levels(scale, payload)
    return np.where(payload.rated, human == judge, np.nan)


def _tally_kappa(scale: VerdictScale, payload: JudgedVerdicts, _: Floats) -> Sums:
    """Tally each side's levels and the agreements, for totals of shape (3, levels, resamples)."""
    rated = _require_rated(payload)
    human, judge = find_levels(scale, payload)
    human, judge = np.nan_to_num(human, nan=-np.inf), np.where(np.isin(judge, human), judge, np.inf)
    levels, codes = np.unique([human, judge], return_inverse=True)
    cells = np.column_stack([*codes.reshape(2, -1), np.zeros(len(human), np.intp)])
    amounts = np.column_stack([rated, rated, rated & (human == judge)]).astype(np.float64)
    return Sums(cells + len(levels) * np.arange(3), amounts, (3, len(levels)))


def _kappa(totals: Floats) -> Floats:
    """Compute Cohen's (1960) kappa from totals of shape (3, levels, resamples)."""
    human, judge, agreeing = totals / totals[0].sum(axis=0)
    chance = (human * judge).sum(axis=0)
    return np.where(chance < 1 - 1e-12, (agreeing[0] - chance) / (1 - chance), np.nan)


def _tally_correlation(scale: VerdictScale, payload: JudgedVerdicts, _: Floats) -> Sums:
    """Tally the moments of the rows with both verdicts, for totals of shape (6, resamples)."""
    both = _require_rated(payload) & ~np.isnan(payload.judge)
    x, y = (np.where(both, scale.share(side), 0) for side in (payload.judge, payload.human))
    return Sums.of_columns(np.column_stack([both, x, y, x * x, y * y, x * y]))


def _correlation(totals: Floats) -> Floats:
    """Compute Pearson's correlation from totals of shape (6, resamples)."""
    x, y, xx, yy, xy = totals[1:] / totals[0]
    spreads = np.array([xx - x * x, yy - y * y])
    return np.where(spreads.min(axis=0) > 1e-12, (xy - x * y) / spreads.prod(axis=0) ** 0.5, np.nan)


def _tally_length_bias(scale: VerdictScale, payload: JudgedVerdicts, _: Floats) -> Sums:
    """Tally the judge's excess on longer and on shorter outputs, for totals (4, resamples)."""
    _require_rated(payload)
    excess = payload.both_orders - payload.human
    if scale.first_wins is not None:
        # Each pair counts for its longer output and against its shorter one, hence the half.
        excess = (scale.prefer_first(payload.both_orders) - scale.prefer_first(payload.human)) / 2
    sides = [~np.isnan(excess) & (payload.longer == sign) for sign in (1, -1)]
    return Sums.of_columns(np.column_stack([*sides, *(np.where(s, excess, 0) for s in sides)]))


def _match_orders(payload: JudgedVerdicts) -> Floats:
    """Return 1 where both orders have the same verdict, or both none, shape (rows,)."""
    return 1.0 * np.isclose(payload.judge, payload.swapped, equal_nan=True)


_TITLES_AND_ENTRIES = {
    "mean": (
        "Corrected mean",
        "The mean that people would give over all rows: their mean on the rated rows, moved by how "
        "the judge sees the other rows, as far as the judge has proved to follow people.",
        "A judge gave a verdict on every row, and people on some.",
        "The rated rows must be a random sample.",
    ),
    "judge_mean": (
        "Judge's own mean",
        "The mean of the judge's verdicts, on the rows where it gave one.",
        "No person has rated any row.",
        "It is the judge's opinion. More rows narrow its interval, and leave its bias as it is.",
    ),
    "human_mean": (
        "People's mean",
        "The mean of people's verdicts on the rated rows.",
        "To see what the judge adds.",
        "It ignores the other rows, so its interval is wider than it need be.",
    ),
    "agreement": (
        "Agreement with people",
        "The share of the rated rows on which the judge gives the person's verdict, or a grade "
        "nearest to it. A missing verdict disagrees.",
        "To choose a judge.",
        "It is high by chance where one verdict is common.",
    ),
    "cohen_kappa": (
        "Cohen's kappa",
        "The judge's agreement with people beyond chance. No verdict is a level of its own.",
        "One verdict is far commoner than the others.",
        "It takes near misses for misses.",
    ),
    "correlation": (
        "Correlation with people",
        "Pearson's correlation of the judge's verdicts with people's.",
        "Verdicts are grades, or the judge has a scale of its own.",
        "It does not see a judge that is always too lenient.",
    ),
    "judge_bias": (
        "Judge's bias",
        "The mean of the judge's verdict minus the person's, on the rows that have both.",
        "To tell a lenient judge from a harsh one.",
        "Errors in both directions cancel.",
    ),
    "no_verdict_rate": (
        "No verdict",
        "The share of rows on which the judge gave no verdict that could be read.",
        "To gate on, wherever a judge writes its verdict as text.",
        "Those rows are seldom random, and the judge's own mean leaves them out.",
    ),
    "position_consistency": (
        "Same in both orders",
        "The share of pairs on which the judge's verdict stays when the outputs change places.",
        "The judge was asked in both orders.",
        "A judge can be consistent and wrong.",
    ),
    "position_bias": (
        "Position bias",
        "Over both orders, the share of verdicts for the output shown first, minus the share for "
        "the one shown second.",
        "The judge was asked in both orders.",
        "A judge that answers at random has none.",
    ),
    "length_bias": (
        "Length bias",
        "For pairs, how much more often the judge prefers the longer output than people do. For "
        "single outputs, the judge's bias on those above the median length minus that below it.",
        "Systems differ in how much they write.",
        "Length may stand for something else that the judge sees differently.",
    ),
}


def verdict_metrics(
    scale: VerdictScale,
    *,
    higher_is_better: bool = True,
    has_swapped: bool = True,
    has_lengths: bool = True,
) -> dict[str, Metric[JudgedVerdicts]]:
    """Declare the metrics of judged outputs, by name."""

    def declare(name: str) -> Callable[..., Metric[JudgedVerdicts]]:
        title, *entry = _TITLES_AND_ENTRIES[name]
        undefined = "the verdicts are too few, or all the same"
        return partial(Metric, name=name, title=title, about=About(*entry), undefined=undefined)

    span, share = scale.high - scale.low, Wilson(total_weight, binomial=True)
    on_scale = {"higher_is_better": higher_is_better, "bounds": (scale.low, scale.high)}
    plain_mean = {**on_scale, "formula": mean, "interval": share if scale.is_binary else Student()}
    rate = {"higher_is_better": True, "formula": mean, "interval": share}
    coefficient = {"higher_is_better": True, "bounds": (-1.0, 1.0), "interval": Student()}
    bias = {"higher_is_better": None, "interval": Student()}
    metrics = [
        declare("mean")(
            tally=partial(_tally_corrected, scale),
            formula=lambda totals: scale.low + span * _fit_correction(totals)[0],
            interval=Wilson(partial(_count_trials, scale), binomial=True),
            **on_scale,
        ),
        declare("judge_mean")(tally=_mean_where(lambda p: p.judge), **plain_mean),
        declare("human_mean")(tally=_mean_where(lambda p: p.human, True), **plain_mean),
        declare("agreement")(
            tally=_mean_where(partial(_agree, scale), True),
            **rate,
        ),
        declare("cohen_kappa")(tally=partial(_tally_kappa, scale), formula=_kappa, **coefficient),
        declare("correlation")(
            tally=partial(_tally_correlation, scale), formula=_correlation, **coefficient
        ),
        declare("judge_bias")(
            tally=_mean_where(lambda p: p.judge - p.human, True),
            formula=mean,
            bounds=(-span, span),
            **bias,
        ),
        declare("no_verdict_rate")(
            tally=_mean_where(lambda p: 1.0 * np.isnan(p.judge)),
            **rate | {"higher_is_better": False},
        ),
    ]
    if has_swapped:
        metrics += [
            declare("position_consistency")(tally=_mean_where(_match_orders), **rate),
            declare("position_bias")(
                tally=_mean_where(
                    lambda p: scale.prefer_first(p.judge) - scale.prefer_first(p.swapped)
                ),
                formula=mean,
                bounds=(-1.0, 1.0),
                **bias,
            ),
        ]
    if has_lengths:
        limit = 1.0 if scale.first_wins is not None else 2 * span
        metrics.append(
            declare("length_bias")(
                tally=partial(_tally_length_bias, scale),
                formula=lambda totals: totals[2] / totals[0] - totals[3] / totals[1],
                bounds=(-limit, limit),
                **bias,
            )
        )
    return {metric.name: metric for metric in metrics}
