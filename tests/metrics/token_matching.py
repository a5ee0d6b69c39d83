"""BERTScore and MoverScore on made-up vectors, one for each of the words a to d."""

import numpy as np
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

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


def by_linear_program(one, other):
    """MoverScore from the transport problem as a textbook writes it."""
    rows, columns = len(one.weights), len(other.weights)
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    masses = np.concatenate([text.weights / text.weights.sum() for text in (one, other)])
    return 1 / (1 + linprog(cdist(one.vectors, other.vectors).ravel(), A_eq=sums, b_eq=masses).fun)
