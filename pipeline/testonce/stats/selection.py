"""Correct a validation score for having picked the best of several candidates.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). Each
resample of the validation rows picks its own winner, which is then scored on the rows that the
resample left out. Those rows had no say in the choice, and nothing has to be fitted again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np

from testonce.core.estimate import Correction, DeployedEstimate, Estimate
from testonce.core.outputs import P, Sample
from testonce.core.types import Floats, Ints
from testonce.metrics.base import HalfSampling, Metric, NoInterval, UndefinedError, tally_rows
from testonce.metrics.tallies import Draws
from testonce.stats.resampling import Resampler

RESAMPLES = 500
"""It is fixed, so that the stored resamples of one run line up with those of another."""
_MIN_RESAMPLES = 50
_COSTLY_RESAMPLES = 100  # of a metric that calls a function on each
_METHOD = "bootstrap bias correction"


@dataclass(frozen=True)
class ResampledScores:
    """A candidate's score on all rows, in each resample, and on the rows left out of it.

    The arrays have the shape (RESAMPLES,). An undefined score is NaN.
    """

    score: float
    in_bag: Floats
    out_of_bag: Floats

    def shift_to(self, score: float) -> float:
        """Return what to add to the out-of-bag scores so that their mean is `score`.

        This cancels the bias that some metrics, such as average precision, have on fewer rows.
        """
        defined = self.out_of_bag[~np.isnan(self.out_of_bag)]
        return score - float(defined.mean()) if len(defined) else np.nan


@dataclass(frozen=True)
class SelectionBootstrap(Generic[P]):
    """Scores candidates on the same resamples of the validation rows' units."""

    metric: Metric[P]
    sample: Sample

    @cached_property
    def _draws(self) -> tuple[Draws, Draws, Draws]:
        resampler = Resampler(self.sample, RESAMPLES)
        drawn = resampler.bootstrap.draws
        if isinstance(self.metric.interval, HalfSampling):
            drawn = replace(drawn, counts=drawn.counts * (np.arange(RESAMPLES) < _COSTLY_RESAMPLES))
        left_out = (drawn.counts == 0) & drawn.counts.any(axis=0)  # an empty resample is undefined
        return resampler.whole, drawn, replace(drawn, counts=left_out.astype(np.uint8))

    def score(self, seeds: Sequence[P]) -> ResampledScores:
        """Resample the mean of the metric over a candidate's seeds."""
        by_seed = []
        for payload in seeds:
            try:
                tally = tally_rows(self.metric.tally, payload, self._draws[0].weights)
            except UndefinedError:
                continue
            by_seed.append(np.hstack([self.metric.values(tally.totals(d)) for d in self._draws]))
        mean = np.mean(by_seed, axis=0) if by_seed else np.full(1 + 2 * RESAMPLES, np.nan)
        return ResampledScores(float(mean[0]), *np.split(mean[1:], 2))


def correct_search(
    metric: Metric[P], measured: Estimate, score: float, searched: Sequence[ResampledScores]
) -> Correction:
    """Correct the final estimate of a search's winner, which comes first in `searched`.

    `score` is that of the final model on the rows and seed that the search used. Further seeds and
    repeats are flattered less than those, so the correction starts from it.
    """
    winner = searched[0]
    if metric.needs == {"scores"}:
        # The frozen calibrator keeps the order of the rows. The cross-fitted ones mix it up a
        # little, which would take 0.01 to 0.03 off the ROC-AUC of a weak model.
        score = winner.score
    picks, in_bag, out_of_bag = _pick_winners(metric, searched)
    out_of_bag += winner.shift_to(score)
    return Correction(
        estimate=_shift_estimate(metric, measured, out_of_bag) if picks.any() else measured,
        candidates=len(searched),
        in_bag=_to_json_list(in_bag - winner.in_bag),
        out_of_bag=_to_json_list(out_of_bag),
    )


def correct_choice(
    bootstrap: SelectionBootstrap[P], systems: Sequence[Sequence[P]], searches: Sequence[Correction]
) -> Correction:
    """Correct the score of the first system, which was chosen among these, each with its seeds.

    `searches` holds each system's correction for its own search, which every resample repeats.
    """
    metric, first = bootstrap.metric, searches[0].estimate
    candidates = []
    for seeds, correction in zip(systems, searches, strict=True):
        scored, score = bootstrap.score(seeds), correction.estimate.value
        if correction.out_of_bag:
            in_bag, out_of_bag = np.array([correction.in_bag, correction.out_of_bag], np.float64)
            in_bag += scored.in_bag
        else:
            shift = scored.shift_to(scored.score if score is None else score)
            in_bag, out_of_bag = scored.in_bag, scored.out_of_bag + shift
        candidates.append(ResampledScores(scored.score, in_bag, out_of_bag))
    picks, _, out_of_bag = _pick_winners(metric, candidates)
    return Correction(
        estimate=_shift_estimate(metric, first, out_of_bag) if picks.any() else first,
        candidates=sum(each.candidates for each in searches),
    )


def _pick_winners(
    metric: Metric[P], candidates: Sequence[ResampledScores]
) -> tuple[Ints, Floats, Floats]:
    """Return each resample's winner, with its scores in and out of bag, each of shape (RESAMPLES,).

    Ties go to the first candidate.
    """
    in_bag = np.array([each.in_bag for each in candidates])
    out_of_bag = np.array([each.out_of_bag for each in candidates])
    gains = np.nan_to_num(in_bag if metric.higher_is_better else -in_bag, nan=-np.inf)
    picks, resamples = gains.argmax(axis=0), np.arange(RESAMPLES)
    return picks, in_bag[picks, resamples], out_of_bag[picks, resamples]


def _shift_estimate(metric: Metric[P], measured: Estimate, out_of_bag: Floats) -> Estimate:
    """Move an estimate and its interval to the mean out-of-bag score, if that is worse.

    `out_of_bag` has the shape (RESAMPLES,).
    """
    out_of_bag = out_of_bag[np.isfinite(out_of_bag)]
    if isinstance(metric.interval, NoInterval) or len(out_of_bag) < _MIN_RESAMPLES:
        reason = (
            metric.interval.reason
            if isinstance(metric.interval, NoInterval)
            else "the metric is undefined on the rows that most resamples leave out"
        )
        return Estimate(
            value=None, n=measured.n, reason=reason, deployed=DeployedEstimate(value=None)
        )
    target = float(np.clip(out_of_bag.mean(), *metric.bounds))

    def shift(scored: Estimate) -> DeployedEstimate:
        if scored.value is None:
            return DeployedEstimate(value=None)
        value = (min if metric.higher_is_better else max)(scored.value, target)
        if scored.ci is None:
            return DeployedEstimate(value=value)
        low, high = np.clip(np.array(scored.ci) + value - scored.value, *metric.bounds).tolist()
        return DeployedEstimate(value=value, ci=(low, high))

    mean = shift(measured)
    return Estimate(
        value=mean.value,
        ci=mean.ci,
        method=f"{_METHOD}, capped at the plain score" if mean.value == measured.value else _METHOD,
        n=measured.n,
        reason=measured.reason,
        deployed=shift(measured.of_deployed()),
    )


def _to_json_list(values: Floats) -> list[float | None]:
    """List `values`, shape (RESAMPLES,), with None for those that are not finite."""
    return [float(value) if np.isfinite(value) else None for value in values]
