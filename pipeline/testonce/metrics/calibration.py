"""Metrics of whether probabilities mean what they say."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import brentq

from testonce.core.arrays import Floats, Ints
from testonce.metrics.classified import Classified
from testonce.metrics.metric import About, Metric, Norm, mean_loss
from testonce.metrics.scores import forecasts_of, probabilities_of
from testonce.metrics.tallies import Draws, Sums

CLIP = float(np.finfo(np.float64).eps)
SMOOTHING_CELLS = 256


def bin_of(probabilities: Floats, bins: int) -> Ints:
    """Equal-width bins that hold their upper edge, as scikit-learn's do. The first holds 0 too."""
    return np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], probabilities)


def _log_losses(payload: Classified) -> Floats:
    if payload.positive is None:
        given = probabilities_of(payload)[np.arange(len(payload)), payload.target]
    else:
        forecasts, came_true = forecasts_of(payload)
        given = np.where(came_true, forecasts, 1 - forecasts)
    return -np.log(np.clip(given, CLIP, 1 - CLIP))


def _squared_errors(payload: Classified) -> Floats:
    if payload.positive is not None:
        forecasts, came_true = forecasts_of(payload)
        return np.square(came_true - forecasts)
    truth = payload.target[:, None] == np.arange(len(payload.classes))
    return np.asarray(np.square(truth - probabilities_of(payload)).sum(axis=1))


@dataclass(frozen=True)
class Residuals:
    """Outcome minus forecast in each bin, as a share of all rows."""

    sums: Sums
    """One cell a bin, then one for the total weight."""
    bandwidth: float = 0.0

    def totals(self, draws: Draws) -> Floats:
        totals = self.sums.totals(draws)
        with np.errstate(invalid="ignore"):  # a resample may be empty
            return _smoothed(totals[:-1] / totals[-1], self.bandwidth)


def _smoothed(residuals: Floats, bandwidth: float) -> Floats:
    """Convolve with a Gaussian that is reflected at 0 and 1, which damps each cosine in turn."""
    if bandwidth == 0:
        return residuals
    damping = np.exp(-0.5 * (np.pi * bandwidth * np.arange(len(residuals))) ** 2)
    return np.asarray(idct(dct(residuals, axis=0) * damping[:, None], axis=0))


def _length(residuals: Floats) -> Floats:
    return np.asarray(np.abs(residuals).sum(axis=0))


def _binned_residuals(payload: Classified, bins: int) -> Residuals:
    forecasts, came_true = forecasts_of(payload)
    cells = np.column_stack([bin_of(forecasts, bins), np.full(len(payload), bins)])
    amounts = np.column_stack([came_true - forecasts, np.ones(len(payload))])
    return Residuals(Sums(cells, amounts, (bins + 1,)))


def _smoothed_residuals(payload: Classified, weights: Floats) -> Residuals:
    """The bandwidth is the one that equals the error it gives. Resamples keep it."""
    binned = _binned_residuals(payload, SMOOTHING_CELLS)
    residuals = binned.totals(Draws.once(weights))
    bandwidth = brentq(lambda width: _length(_smoothed(residuals, width))[0] - width, 0, 2)
    return replace(binned, bandwidth=bandwidth)


def calibration_metrics(binary: bool, bins: int) -> Iterator[Metric[Classified]]:
    yield mean_loss(
        _log_losses,
        name="log_loss",
        title="Log loss",
        needs="probabilities",
        about=About(
            "The mean of −ln(the probability given to the true class), with probabilities "
            f"clipped {CLIP:.1e} short of 0 and 1.",
            "The probabilities themselves will be used.",
            "One confident error can outweigh all other rows.",
        ),
    )
    yield mean_loss(
        _squared_errors,
        name="brier",
        title="Brier score",
        most=1.0 if binary else 2.0,
        needs="probabilities",
        about=About(
            "The mean squared error of the positive class's probability. With many classes it is "
            "summed over them, and runs up to 2.",
            "The probabilities will be used, and single errors should not dominate.",
            "Where positives are rare it is small for any model: compare with the baseline's.",
        ),
    )
    yield Metric(
        name="ece",
        title=f"Calibration error ({bins} bins)",
        higher_is_better=False,
        needs=frozenset({"probabilities"}),
        tally=lambda payload, _: _binned_residuals(payload, bins),
        formula=_length,
        interval=Norm(),
        about=About(
            "The gap between mean probability and observed share in each of `metrics.bins` "
            "equal-width bins, averaged over rows. It reads the positive class's probability, or "
            "with many classes the top one's.",
            "To say in one number how far the reliability curve is from the diagonal.",
            "Noise adds to it, so a small set looks miscalibrated. Always giving the prevalence "
            "scores near 0.",
        ),
    )
    yield Metric(
        name="smooth_ece",
        title="Smooth calibration error",
        higher_is_better=False,
        needs=frozenset({"probabilities"}),
        tally=_smoothed_residuals,
        formula=_length,
        interval=Norm(),
        about=About(
            "As `ece`, with a reflected Gaussian kernel in place of bins, whose bandwidth equals "
            f"the error it gives (Błasiok and Nakkiran's SmoothECE), on {SMOOTHING_CELLS} cells.",
            "The result should not hang on a choice of bins.",
            "Noise adds to it too, and a useless model can still be calibrated.",
        ),
    )
