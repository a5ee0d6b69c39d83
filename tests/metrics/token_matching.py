"""BERTScore and MoverScore on made-up vectors, one for each of the words a to d."""

import numpy as np

from testonce.metrics.token_matching import (
    Weighted,
    bertscore_metrics,
    greedy_match,
    moverscore_metrics,
)

ANGLES = {"a": 0.0, "b": 0.4, "c": 0.9, "d": 1.5}


def _embedded(text):
    angles = np.array([ANGLES[word] for word in text.split()])
    return Weighted(np.column_stack([np.cos(angles), np.sin(angles)]), np.ones(len(angles)))


def _count(payload):
    pairs = zip(payload.hypotheses, payload.references, strict=True)
    return np.array([greedy_match(_embedded(own), _embedded(others[0])) for own, others in pairs])


def token_matching_metrics():
    """One count serves both, since MoverScore's solver is not among the core's dependencies."""
    return bertscore_metrics(_count) | moverscore_metrics(_count)
