"""Ways to share out a decision among the parts of its row.

A method first plans which deletions it wants and is then given their results, so that all methods
and all rows share one call to the model.
"""

import importlib
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from testonce.analyses.explanations.deletions import Deletions
from testonce.core.arrays import Bools, Floats
from testonce.core.errors import InputError

_DELETED = 0.3  # the share of parts that a surrogate's neighbour lacks
_RIDGE = 1e-3


class Attribution(NamedTuple):
    values: Floats
    """For each part, how much it adds to the support for the decision."""
    fit: float | None = None
    """A surrogate's R² on neighbours that it was not fitted on."""


class Plan(NamedTuple):
    masks: Bools
    solve: Callable[[Floats], Attribution]


Method = Callable[[int, Generator], Plan]
"""Plans for a row with that many parts."""


def attribute(deletions: Deletions, methods: Mapping[str, Method]) -> dict[str, list[Attribution]]:
    plans = [
        [
            method(len(deletions.parts(row)), np.random.default_rng([deletions.draw, 1, row]))
            for method in methods.values()
        ]
        for row in range(len(deletions))
    ]
    supports = deletions.supports([np.vstack([plan.masks for plan in row]) for row in plans])
    attributions: dict[str, list[Attribution]] = {name: [] for name in methods}
    for row, values in zip(plans, supports, strict=True):
        shares = np.split(values, np.cumsum([len(plan.masks) for plan in row])[:-1])
        for name, plan, share in zip(methods, row, shares, strict=True):
            attributions[name].append(plan.solve(share))
    return attributions


def occlusion(parts: int, rng: Generator) -> Plan:
    """Delete each part alone."""
    masks = np.eye(parts + 1, parts, k=-1, dtype=np.bool_)
    return Plan(masks, lambda supports: Attribution(supports[0] - supports[1:]))


def surrogate(parts: int, rng: Generator) -> Plan:
    """Fit a linear model to neighbours that each lack a random few of the parts, as LIME does."""
    count = 3 * parts + 24
    masks = rng.permuted(np.tile(np.arange(count)[:, None] < _DELETED * count, parts), axis=0)

    def solve(supports: Floats) -> Attribution:
        if np.ptp(supports) == 0:
            return Attribution(np.zeros(parts))
        kept, centred = masks.mean(axis=0) - masks, supports - supports.mean()
        solver = np.linalg.solve(kept.T @ kept + _RIDGE * np.eye(parts), kept.T)
        weights = solver @ centred
        leverage = 1 / count + np.einsum("ij,ji->i", kept, solver)
        held_out = (centred - kept @ weights) / (1 - leverage)
        return Attribution(weights, float(1 - held_out @ held_out / (centred @ centred)))

    return Plan(masks, solve)


def kernel_shap(parts: int, rng: Generator) -> Plan:
    """Shapley values, by the `shap` package's KernelExplainer.

    That explainer calls the model itself, several times a row. So it runs twice from the same
    seed: once to record which deletions it wants, and once to be given their results.
    """
    seed, wanted = int(rng.integers(2**32)), list[Bools]()

    def record(present: Floats) -> Floats:
        wanted.append(present == 0)
        return np.asarray(present.sum(axis=1))

    _run_kernel(record, parts, seed)
    masks = np.vstack(wanted)

    def solve(supports: Floats) -> Attribution:
        known = {mask.tobytes(): value for mask, value in zip(masks, supports, strict=True)}

        def replay(present: Floats) -> Floats:
            return np.array([known[mask.tobytes()] for mask in present == 0])

        return Attribution(_run_kernel(replay, parts, seed))

    return Plan(masks, solve)


def import_shap() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("shap")
    except ImportError as error:
        raise InputError(
            'analyses.explanations.shap needs the shap package: pip install ".[shap]" in a clone.'
        ) from error


def _run_kernel(model: Callable[[Floats], Floats], parts: int, seed: int) -> Floats:
    shap = import_shap()
    state = np.random.get_state()  # noqa: NPY002 (shap draws from the global generator)
    try:
        with warnings.catch_warnings(action="ignore"):
            np.random.seed(seed)  # noqa: NPY002
            explainer = shap.KernelExplainer(model, np.zeros((1, parts)))
            values = explainer.shap_values(
                np.ones(parts), nsamples=4 * parts + 32, l1_reg=False, silent=True
            )
        return np.asarray(values, dtype=np.float64).reshape(parts)
    finally:
        np.random.set_state(state)  # noqa: NPY002
