"""Fingerprint a fitted system, and describe it for the record.

The ledger tells systems apart by their fingerprints, so what goes into one must never change.
"""

import hashlib
import inspect
import json
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.base import Mark
from testonce.config.keys import select_marked
from testonce.config.schema import Config
from testonce.core.record import SystemFacts
from testonce.data.hashing import hash_cells
from testonce.recording.stored_config import scrub_secrets
from testonce.runtime.columns import to_text
from testonce.training.model_selection import FittedSystems
from testonce.training.pipeline_spec import Params, PipelineSpec, PrefitModel
from testonce.training.tuning import to_json_value
from testonce.training.validation import ValidationScheme

_Scalar = bool | int | float | str
_IGNORED_PARAMS = ("random_state", "n_jobs", "verbose", "memory")


def select_decision_settings(config: Config) -> dict[str, Any]:
    """Return the settings that turn scores into decisions, where they are not the defaults."""
    keys = select_marked(Mark.SHAPES_DECISIONS)
    stated = config.model_dump(mode="json", include=keys, exclude_defaults=True)
    return {key: value for key, value in stated.items() if value}


def fingerprint_system(shape: object, development: str, payloads: list[Any]) -> str:
    """Return a digest of the settings that shape the fit, the rows, and rounded predictions.

    `development` is the fingerprint of the development rows.
    """
    hasher = hashlib.sha256(json.dumps([shape, development], sort_keys=True).encode())
    for payload in payloads:
        for name, values in payload.columns().items():
            if name not in ("target", *payload.derived_columns):
                rounded = np.round(values, 6) if values.dtype.kind == "f" else values
                if values.dtype == object:  # padding and Unicode forms make no other system
                    rounded = to_text(pd.Series(values)).fillna("").mask(pd.isna(values)).to_numpy()
                hasher.update(hash_cells(rounded).astype("<u8").tobytes())
    return hasher.hexdigest()[:16]


def describe_system(
    config: Config,
    development: str,
    latency_ms: dict[str, float],
    spec: PipelineSpec | PrefitModel,
    scheme: ValidationScheme,
    model: FittedSystems[Any],
) -> SystemFacts:
    """Return the facts of a fitted model. `development` is the fingerprint of its rows."""
    params = {} if spec.is_prefit else describe_parameters(spec.estimator, model.search.best.params)
    # What shapes the fit, however the config came to it.
    shape = {
        "columns": [[column.name, column.kind] for column in model.deployed.columns],
        "estimator": _outline_estimator(spec, model.search.best.params),
        "class_weight": config.model.class_weight,
        "refit": scheme.refit,
        **select_decision_settings(config),
        **config.model_dump(
            mode="json", include=select_marked(Mark.SHAPES_FIT), exclude_defaults=True
        ),
    }
    return SystemFacts(
        fingerprint=fingerprint_system(shape, development, list(model.payloads.values())),
        model=spec.description,
        params=params,
        seeds=list(model.systems),
        deterministic=model.deterministic,
        validation=scheme.description,
        systems_tried=max(len(model.search.trials), 1),
        calibration=model.first.calibration,
        decision=model.first.decision,
        threshold=model.first.threshold,
        review_below=model.first.review_below,
        reject_below=model.first.reject_below,
        latency_ms=latency_ms,
    )


def _outline_estimator(spec: PipelineSpec | PrefitModel, tuned: Params) -> object:
    """Return the classes and scalar parameters of the estimator and of every part of it."""
    if spec.is_prefit:
        return None
    values = {"": spec.estimator, **spec.estimator.get_params(), **tuned}
    return {
        name: to_json_value(value) if isinstance(value, _Scalar) else type(value).__name__
        for name, value in values.items()
        if name.split("__")[-1] not in _IGNORED_PARAMS
    }


def describe_parameters(estimator: Any, stated: Params) -> dict[str, Any]:
    """Return the estimator's scalar parameters that are not its defaults, and all `stated` ones.

    A fitted search stands for its best estimator, with the parameters that it chose.
    """
    stated = {**getattr(estimator, "best_params_", {}), **stated}
    estimator, own = getattr(estimator, "best_estimator_", estimator), {}
    if hasattr(estimator, "get_params"):
        defaults = inspect.signature(type(estimator)).parameters
        own = {
            name: value
            for name, value in estimator.get_params(deep=False).items()
            if isinstance(value, _Scalar) and name != "random_state"
            if name not in defaults or repr(value) != repr(defaults[name].default)
        }
    return {
        name: scrub_secrets(name, to_json_value(value), is_argument=True)
        for name, value in (own | stated).items()
    }
