"""Compose the settings of a retraining, also from those of an earlier run or sweep."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from testonce.config.base import Mark
from testonce.config.compose import Composition, validate
from testonce.config.data import ReadSettings
from testonce.config.keys import has_mark
from testonce.config.parse import Layer, flatten, merge
from testonce.config.precedence import MODEL_CHOICES
from testonce.config.schema import Config
from testonce.config.tree import list_built_in_models
from testonce.core.errors import InputError
from testonce.operations.logged import find_runs
from testonce.recording.metric_code import load_metric_code
from testonce.recording.stored_config import load_config, to_yaml
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.utils.secrets import HIDDEN

_NEVER_TAKEN = (
    *("stop_after", "out", "test", "gates", "sweep", "registry", "retrain", "monitor"),
    *("tracking", "compute", "data.checksum", "data.partition", "data.test_path"),
    *("split.validation_from", "split.test_from", "split.as_of", "split.test", "validation.refit"),
)
"""The keys that belong to one command or one day's table, and so stay behind in a stored run."""
_TABLE_KEYS = ("data.path", "data.loader", "data.sql")
_NOT_IN_RECIPE = (Mark.INCIDENTAL, Mark.DEFINES_MEASURE, Mark.IDENTIFIES_TABLE)


def with_retraining_settings(layers: Sequence[Layer], stop_after: str = "test") -> list[Layer]:
    """Return `layers` with the settings that retraining adds."""
    # Under a split by time, a plain holdout would keep the newest rows from the challenger.
    stated = Composition(layers, multirun=stop_after != "test").stated.get("validation")
    is_stated = isinstance(stated, dict) and "refit" in stated
    refit: Layer = {} if is_stated else {"validation": {"refit": True}}
    return [*layers, refit | {"stop_after": stop_after}]


def compose_retraining(layers: Sequence[Layer], *, as_job: bool = False) -> Config:
    """Compose the config of a retraining or of a job of its sweep, and refuse unusable keys."""
    layers = with_retraining_settings(layers, "freeze" if as_job else "test")
    composition = Composition(layers, multirun=as_job)
    config = composition.config
    if config.registry.name is None:
        raise InputError("Name the registered model to retrain, as in registry.name=churn.")
    if config.data.partition is not None or config.data.test_path is not None:
        raise InputError(
            "retrain chooses its own test rows. Remove data.partition and data.test_path."
        )
    if config.gates.baseline is not None:
        raise InputError("retrain compares with the champion itself. Remove gates.baseline.")
    if config.test.reopen is not None:
        raise InputError("retrain tests on fresh rows only. Remove test.reopen.")
    if config.split.test == 0:
        raise InputError("retrain needs test rows. Remove split.test=0.")
    if config.sweep.test == "all":
        raise InputError("retrain tests one challenger. Remove sweep.test=all.")
    if config.sweep.trials is not None and not as_job:
        raise InputError("sweep.trials belongs to a sweep: testonce retrain -m.")
    if config.retrain.champion is not None:
        if as_job:
            raise InputError("retrain.champion fits nothing, so there is no sweep. Remove -m.")
        return config
    return config if config.retrain.source is None else _take_settings(composition)


def describe_recipe(config: Config) -> dict[str, Any]:
    """Return the settings that say which model is fitted, as a stored run has them."""
    values = dict(flatten(yaml.safe_load(to_yaml(config, Path()))))
    recipe = {key: value for key, value in values.items() if _is_in_recipe(key)}
    return recipe | {"retrain.window": config.retrain.window}


def require_described_model(store: Store, config: Config) -> None:
    """Raise if `retrain.from` names a run whose model was a Python object, which no key holds."""
    if config.retrain.source is None or config.model.kind != "auto":
        return
    run = _find_source(store, config.retrain.source)
    system, built_in = run.record().system, tuple(list_built_in_models(config.task))
    if system and load_config(run).model.kind == "auto" and not system.model.startswith(built_in):
        raise InputError(
            f"Run {run.id} got its model as a Python object, so its settings do not name it. "
            "Give it again, as model= or in model._target_."
        )


def _is_in_recipe(key: str) -> bool:
    section, _, rest = key.partition(".")
    name = rest.partition(".")[0]
    if section == "data" and (name in ReadSettings.model_fields or name in ("id", "subgroups")):
        return False
    return not any(has_mark(key, mark) for mark in _NOT_IN_RECIPE)


def _find_source(store: Store, run_id: str) -> Run:
    run, *others = find_runs(store, [run_id])
    if others:
        raise InputError(f"Sweep {run_id} has several winners. Name one's run in retrain.from.")
    if run.record().command != "run":
        raise InputError(f"Run {run_id} only scored predictions, so retrain.from has no model.")
    return run


def _take_settings(composition: Composition) -> Config:
    """Return the config with the settings of the run that `retrain.from` names.

    The run's recipe replaces that of earlier files. Other stated keys, and all that are stated
    beside or after `retrain.from`, replace the run's.
    """
    config = composition.config
    assert config.retrain.source is not None
    run = _find_source(Store.open(config.tracking, create=False), config.retrain.source)
    own, stored = config.model_dump(by_alias=True), load_config(run).model_dump(by_alias=True)
    stated, later = composition.resolved(), _merge_later_parts(composition)

    replaced = [*_NEVER_TAKEN]
    if config.data.path is not None or config.data.loader is not None:
        replaced += _TABLE_KEYS
    if later.get("model", {}).keys() & {*MODEL_CHOICES}:
        replaced.append("model")
    values = merge(stored, _select(own, stated, lambda key: not _is_in_recipe(key)))
    values = merge(values, _select(own, later, lambda _: True))
    for key in replaced:
        section, _, name = key.partition(".")
        values[section] = values[section] | {name: own[section][name]} if name else own[section]
    if "model" not in replaced:  # a parameter that is set is not searched
        for name in later.get("model", {}).get("params", {}):
            values["model"]["search"].pop(name, None)
    for key, value in flatten(values):
        if isinstance(value, str) and HIDDEN in value and value != dict(flatten(own)).get(key):
            raise InputError(f"Run {run.id} was stored without the secret in {key}. Set that key.")
    config = validate(values)
    load_metric_code(run, load_config(run), unpickle=config.test.unpickle)
    return config


def _merge_later_parts(composition: Composition) -> Layer:
    """Return what is stated beside and after `retrain.from`, with the options chosen there."""
    parts = composition.parts
    start = max(n for n, part in enumerate(parts) if "retrain.from" in dict(flatten(part.values)))
    chosen = {
        group.rpartition(" ")[2].lstrip("/"): option
        for part in parts[start:]
        for entry in part.defaults
        if isinstance(entry, dict)
        for group, option in entry.items()
    }
    names = {f"{group}/{option}" for group, option in chosen.items()}
    later: Layer = {"model": {"kind": chosen["model"]}} if "model" in chosen else {}
    for part in [*(each for each in parts[:start] if each.name in names), *parts[start:]]:
        later = merge(later, part.values)
    return later


def _select(values: Layer, keys: Layer, takes: Callable[[str], bool], prefix: str = "") -> Layer:
    """Return the `values` under those of the nested `keys` that `takes` accepts."""
    selected = {}
    for name in keys.keys() & values.keys():
        if keys[name] and isinstance(keys[name], dict) and isinstance(values[name], dict):
            if inner := _select(values[name], keys[name], takes, f"{prefix}{name}."):
                selected[name] = inner
        elif takes(prefix + name):
            selected[name] = values[name]
    return selected
