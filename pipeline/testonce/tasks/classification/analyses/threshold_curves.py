"""Count what other thresholds would give on the validation rows, for the report's explorer."""

from collections.abc import Collection

import numpy as np

from testonce.core.section import OperatingCurve, OperatingPoint
from testonce.core.types import Bools, Floats, Ints
from testonce.metrics.base import row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions

_MAX_CLASSES = 6
_QUANTILES = np.linspace(0, 1, 21)
_ROUND_PROBABILITIES = np.arange(1, 20) / 20


def trace_threshold_curves(
    deployed: ClassificationPredictions,
    weights: Floats | None,
    costs: Floats | None = None,
    named: Collection[str] = (),
) -> list[OperatingCurve]:
    """Return a curve for the positive class, or for the classes that are missed most.

    Of many classes, those in `named` come first. `costs` are by true and predicted class.
    """
    answered = np.flatnonzero(~deployed.unanswered)
    weights, deployed = row_weights(len(deployed), weights)[answered], deployed.take(answered)
    if deployed.scores is None:
        return []
    size = len(deployed.classes)
    actual = np.bincount(deployed.target, weights, size)
    found = np.bincount(deployed.target, weights * (deployed.prediction == deployed.target), size)
    codes = [
        code
        for code in (range(size) if deployed.positive is None else [deployed.positive])
        if 0 < actual[code] < actual.sum() and np.ptp(deployed.scores[:, code])
    ]
    codes.sort(key=lambda code: (deployed.classes[code] not in named, found[code] / actual[code]))
    return [_trace_curve(deployed, code, weights, costs) for code in codes[:_MAX_CLASSES]]


def _trace_curve(
    deployed: ClassificationPredictions, code: int, weights: Floats, costs: Floats | None
) -> OperatingCurve:
    assert deployed.scores is not None
    scores, is_own = deployed.scores[:, code], deployed.target == code
    otherwise = _decide_without_threshold(deployed, code, costs)

    def count(threshold: float | None, decided: Ints) -> OperatingPoint:
        flagged, total = decided == code, weights.sum()
        return OperatingPoint(
            threshold=threshold,
            true_positives=weights @ (flagged & is_own) / total,
            false_positives=weights @ (flagged & ~is_own) / total,
            false_negatives=weights @ (~flagged & is_own) / total,
            errors=weights @ (decided != deployed.target) / total,
            cost=None if costs is None else weights @ costs[deployed.target, decided] / total,
        )

    # Where the usual rule picks the class anyway, a threshold changes nothing.
    open_rows = otherwise != code
    thresholds = _list_thresholds(scores[open_rows], is_own[open_rows], deployed.probabilistic)
    return OperatingCurve(
        label=deployed.classes[code],
        rows=len(deployed),
        points=[count(each, np.where(scores >= each, code, otherwise)) for each in thresholds],
        chosen=count(None, deployed.prediction),
    )


def _decide_without_threshold(
    deployed: ClassificationPredictions, code: int, costs: Floats | None
) -> Ints:
    """Return the class that each row gets if it does not reach the threshold of class `code`."""
    assert deployed.scores is not None
    if deployed.positive is not None:
        return np.full(len(deployed), 1 - code)
    if costs is not None and deployed.probabilistic:
        usual = (deployed.scores @ costs).argmin(1)
    else:
        usual = deployed.scores.argmax(1)
    return np.where(deployed.prediction == code, usual, deployed.prediction)


def _list_thresholds(scores: Floats, is_own: Bools, probabilistic: bool) -> list[float]:
    """Return round thresholds that are dense where the scores are, in ascending order."""
    if not len(scores):
        return []
    cuts = [np.quantile(part, _QUANTILES) for part in (scores, scores[is_own]) if len(part)]
    if not probabilistic:
        decimals = 2 - int(np.floor(np.log10(np.ptp(scores) or 1.0)))
        return sorted({round(float(cut), decimals) + 0.0 for cut in np.concatenate(cuts)})
    cuts.append(_ROUND_PROBABILITIES[scores.max() >= _ROUND_PROBABILITIES])
    # Two digits of the distance from the nearer end, since scores crowd at 0 and 1.
    rounded = {
        float(f"{cut:.2g}") if cut < 0.5 else round(1 - float(f"{1 - cut:.2g}"), 6)
        for cut in np.concatenate(cuts)
    }
    return sorted(cut for cut in rounded if cut >= min(1e-3, scores.max() / 100))
