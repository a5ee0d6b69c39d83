"""Resample a sample's units, as weights that every metric, seed and system shares.

A *unit* is what is drawn as a whole: a row, a group, an item or a block of time. A *replicate* is
a statistic's value in one resample. For the jackknife and the bootstrap, with their estimates of
variance and bias, see Efron and Tibshirani (1993), An Introduction to the Bootstrap.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import pdtr

from testonce.core.outputs import Sample
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import row_weights
from testonce.metrics.tallies import Draws

SEED = 0x7E570ACE
"""The resampling seed.

It is not one that people pick, since rows shuffled with the same seed would be merged by order.
"""
MAX_COUNT_BYTES = 2**27
"""The memory for the counts of all resamples. More units than fit are merged at random."""
MIN_SERIAL_BLOCKS = 10
"""Fewer blocks of time than this say too little about their serial correlation."""
MAX_SERIAL_CORRELATION = 0.8
"""The cap on the correlation between blocks. At the cap, the standard error triples."""
HALF_SAMPLES = 127
"""One less than a power of 2. More units than this are merged at random."""
POISSON_QUANTILES = np.searchsorted(
    pdtr(np.arange(12), 1.0), (np.arange(2**16) + 0.5) / 2**16
).astype(np.uint8)


@dataclass(frozen=True)
class Resamples:
    """The draws of a jackknife or a bootstrap, and the estimates that suit that scheme."""

    draws: Draws
    jackknife: bool
    name: str
    in_time_order: bool = False
    """Whether each resample leaves out the next block of time."""

    def variance(self, replicates: Floats) -> Floats:
        """Estimate a statistic's sampling variance from its replicates, shape (..., resamples).

        Resamples in which it is undefined are left out. Without two others, the variance is NaN.
        """
        defined = ~np.isnan(replicates)
        count = defined.sum(axis=-1)
        with np.errstate(all="ignore"):
            centre = np.nansum(replicates, axis=-1) / count
            squares = np.nansum((replicates - centre[..., None]) ** 2, axis=-1)
            variance = squares * (count - 1) / count if self.jackknife else squares / (count - 1)
        return np.where(count > 1, variance * self.serial_inflation(replicates), np.nan)

    def serial_inflation(self, replicates: Floats) -> Floats:
        """Return the factor by which dependence between blocks of time raises the variance.

        `replicates` has the shape (..., resamples), and the result (...). The factor is that of an
        AR(1) series. By testonce's own rule, a lag-one correlation of up to 0.1 is taken for
        chance, and the rest is scaled up, since a short series understates it.
        """
        if not self.in_time_order or replicates.shape[-1] < MIN_SERIAL_BLOCKS:
            return np.ones(replicates.shape[:-1])
        with np.errstate(all="ignore"):
            centre = np.nansum(replicates, axis=-1) / (~np.isnan(replicates)).sum(axis=-1)
            deviations = np.nan_to_num(replicates - centre[..., None])
            lag_one = (deviations[..., 1:] * deviations[..., :-1]).sum(axis=-1) / (
                deviations**2
            ).sum(axis=-1)
        correlation = np.clip(1.5 * (np.nan_to_num(lag_one) - 0.1), 0, MAX_SERIAL_CORRELATION)
        return np.asarray((1 + correlation) / (1 - correlation))

    def bias(self, value: float, replicates: Floats) -> float:
        """Estimate a statistic's bias from its value and its replicates, shape (resamples,)."""
        shift = float(np.nanmean(replicates)) - value
        return shift * (self.draws.size - 1) if self.jackknife else shift

    def skewness(self, replicates: Floats) -> float:
        """Estimate a statistic's skewness from replicates, shape (resamples,), that vary."""
        deviations = replicates[~np.isnan(replicates)] - np.nanmean(replicates)
        ratio = float((deviations**3).sum() / (deviations**2).sum() ** 1.5)
        # Leaving a unit out moves the statistic against that unit's influence.
        return -ratio if self.jackknife else ratio * len(deviations) ** 0.5

    def effective_units(self, total: Floats, replicates: Floats) -> Floats:
        """Compute how many equal units a total is worth, by Kish's (1965) effective sample size.

        That is (Σ part)² / Σ part², with a part for each unit. Both schemes reveal Σ part² in how
        far the replicates, shape (..., resamples), lie from `total`, so no metric has to list
        parts.
        """
        squares = ((np.nan_to_num(replicates) - total[..., None]) ** 2).sum(axis=-1)
        if not self.jackknife:
            squares = squares / self.draws.size
        with np.errstate(all="ignore"):
            return np.asarray(np.fmax(1.0, np.minimum(total**2 / squares, len(self.draws.counts))))


@dataclass(frozen=True)
class HalfSamples(Resamples):
    """Balanced half-samples (McCarthy, 1969): each holds about half of the units, twice.

    The halves follow a Hadamard matrix, so the variance of a mean has no simulation error.
    """

    def influences(self, replicates: Floats) -> Floats:
        """Compute what each unit adds to a statistic's error, shape (..., units).

        `replicates` has the shape (..., resamples).
        """
        count = np.maximum((~np.isnan(replicates)).sum(axis=-1, keepdims=True), 1)
        centre = np.nansum(replicates, axis=-1, keepdims=True) / count
        return np.asarray(np.nan_to_num(replicates - centre) @ (self.draws.counts.T - 1.0) / count)

    def serial_inflation(self, replicates: Floats) -> Floats:
        """Return that factor from the influences of the blocks, which are in the order of time."""
        return super().serial_inflation(self.influences(replicates))


class Resampler:
    """The resamples of one sample. Each scheme is drawn when it is first needed.

    `whole` holds the rows with their weights. In `counted`, each distinct row counts once, whatever
    its weight. `independent` tells whether every row is a unit of its own, and all weigh alike.
    """

    def __init__(self, sample: Sample, resamples: int) -> None:
        self.sample = sample
        self.resamples = resamples
        self.weights = row_weights(len(sample), sample.weights)
        self.whole = Draws.once(self.weights)
        codes, self._units = np.unique(sample.units, return_inverse=True)
        self.unit_count = len(codes)
        rows, repeats = np.unique(sample.rows, return_counts=True)
        self.row_count = len(rows)
        self.counted = self.whole
        if sample.weights is not None or len(rows) < len(sample):
            self.counted = Draws.once((self.weights > 0) / repeats[rows.searchsorted(sample.rows)])
        self.independent = self.unit_count == len(sample) and bool(
            (self.weights == self.weights[:1]).all()
        )

    @cached_property
    def bootstrap(self) -> Resamples:
        """A Poisson bootstrap: each unit is drawn once on average, independently of the others.

        See Hanley and MacGibbon (2006).
        """
        kept = min(self.unit_count, MAX_COUNT_BYTES // self.resamples)
        units: Ints = self._units
        if kept < self.unit_count:
            # Random bundles of independent units are independent units with the same variance.
            units = (np.random.default_rng(SEED).permutation(self.unit_count) % kept)[units]
        counts = _poisson_counts(kept, self.resamples)
        name = f"bootstrap of {self.sample.unit_kind}s"
        return Resamples(Draws(self.weights, units, counts), jackknife=False, name=name)

    @cached_property
    def for_variance(self) -> Resamples:
        """The jackknife, which is better with few units, or the bootstrap if that is cheaper."""
        if self.unit_count > self.resamples:
            return self.bootstrap
        counts = 1 - np.eye(self.unit_count, dtype=np.uint8)
        name = f"jackknife of {self.sample.unit_kind}s"
        draws = Draws(self.weights, self._units, counts)
        in_time_order = self.sample.unit_kind == "block"
        return Resamples(draws, jackknife=True, name=name, in_time_order=in_time_order)

    @cached_property
    def half_samples(self) -> HalfSamples:
        """Few resamples that still give a variance well, for a statistic that is costly."""
        rng, kept = np.random.default_rng(SEED), min(self.unit_count, HALF_SAMPLES)
        # Without its first row and column, which hold only ones, Sylvester's matrix.
        order = np.arange(1, HALF_SAMPLES + 1)
        is_drawn = np.bitwise_count(rng.permutation(order)[:kept, None] & order) % 2
        units: Ints = self._units
        if kept < self.unit_count:
            units = (rng.permutation(self.unit_count) % kept)[units]
        draws = Draws(self.weights, units, 2 * is_drawn.astype(np.uint8))
        name = f"half-samples of {self.sample.unit_kind}s"
        in_time_order = self.sample.unit_kind == "block" and kept == self.unit_count
        return HalfSamples(draws, jackknife=False, name=name, in_time_order=in_time_order)


@lru_cache(maxsize=1)  # systems, curves and tests of one sample follow each other
def _poisson_counts(units: int, resamples: int) -> Array:
    """Draw Poisson(1) counts, shape (units, resamples).

    Looking up 16 random bits in a table is many times faster than NumPy's Poisson sampler.
    """
    bits, counts = np.random.PCG64(SEED + 1), np.empty(units * resamples, dtype=np.uint8)
    for start in range(0, len(counts), 2**15):
        block = counts[start : start + 2**15]
        levels = bits.random_raw(len(block) // 4 + 1).view(np.uint16)[: len(block)]
        POISSON_QUANTILES.take(levels, out=block, mode="wrap")
    counts.flags.writeable = False
    return counts.reshape(units, resamples)


TIME_BLOCKS = 20
"""Longer blocks hold more of the dependence; below about 20, the t quantile widens intervals."""


def time_blocks(times: Array) -> Ints:
    """Number consecutive blocks of about equally many rows, shape (rows,).

    Equal times share a block.
    """
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) <= TIME_BLOCKS:
        return moment
    middles = np.cumsum(sizes) - sizes / 2
    _, blocks = np.unique((middles * TIME_BLOCKS / len(times)).astype(np.intp), return_inverse=True)
    return blocks[moment]
