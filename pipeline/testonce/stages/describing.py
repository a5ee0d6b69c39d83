"""The facts of a developed model: its parameters, fingerprint and latency."""

import inspect
import time
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.record import SystemFacts
from testonce.runtime.system import Costly, System
from testonce.stages.candidate import deciding_settings, fingerprint
from testonce.stages.splitting import Prepared
from testonce.stages.stored_config import scrubbed
from testonce.training.develop import Developed
from testonce.training.recipe import Params, Ready, Recipe
from testonce.training.scheme import Scheme
from testonce.training.tuning import plain

_SHAPING = {"preprocess", "seeds", "resample"}
_TIMED_BATCH = 500
_PLAIN = bool | int | float | str
_WITHOUT_EFFECT = ("random_state", "n_jobs", "verbose", "memory")


def describe(
    config: Config,
    prepared: Prepared,
    recipe: Recipe | Ready,
    scheme: Scheme,
    model: Developed[Any],
) -> SystemFacts:
    params = _parameters(recipe, model.search.best.params)
    # What shapes the fit, however the config came to it.
    shape = {
        "columns": [[column.name, column.kind] for column in model.deployed.columns],
        "estimator": _outline(recipe, model.search.best.params),
        "class_weight": config.model.class_weight,
        "refit": scheme.refit,
        **deciding_settings(config),
        **config.model_dump(mode="json", include=_SHAPING, exclude_defaults=True),
    }
    development = prepared.facts.fingerprints["development"]
    return SystemFacts(
        fingerprint=fingerprint(shape, development, list(model.payloads.values())),
        model=recipe.description,
        params=params,
        seeds=list(model.systems),
        deterministic=model.deterministic,
        validation=scheme.description,
        systems_tried=max(len(model.search.trials), 1),
        calibration=model.first.calibration,
        decision=model.first.decision,
        threshold=model.first.threshold,
        latency_ms=_latency(model.deployed, prepared.development.frame),
    )


def _outline(recipe: Recipe | Ready, tuned: Params) -> object:
    """The classes and plain parameters of the estimator and of every part of it."""
    if isinstance(recipe, Ready):
        return None
    values = {"": recipe.estimator, **recipe.estimator.get_params(), **tuned}
    return {
        name: plain(value) if isinstance(value, _PLAIN) else type(value).__name__
        for name, value in values.items()
        if name.split("__")[-1] not in _WITHOUT_EFFECT
    }


def _parameters(recipe: Recipe | Ready, tuned: Params) -> dict[str, Any]:
    """The estimator's plain parameters that are not its defaults, and all that were tuned."""
    if isinstance(recipe, Ready):
        return {}
    defaults = inspect.signature(type(recipe.estimator)).parameters
    own = {
        name: value
        for name, value in recipe.estimator.get_params(deep=False).items()
        if isinstance(value, _PLAIN) and name != "random_state"
        if name not in defaults or repr(value) != repr(defaults[name].default)
    }
    stated = own | dict(tuned)
    return {name: scrubbed(name, plain(value), is_argument=True) for name, value in stated.items()}


def _latency(system: System, rows: pd.DataFrame) -> dict[str, float]:
    if isinstance(system.model, Costly):
        return system.model.latency(rows)

    def milliseconds(count: int) -> float:
        start = time.perf_counter()
        system.head(system.model.respond(rows.iloc[:count]))
        return 1000 * (time.perf_counter() - start)

    batch = min(len(rows), _TIMED_BATCH)
    single = float(np.median([milliseconds(1) for _ in range(3)]))
    return {"single": single, "batched": milliseconds(batch) / batch}
