"""Turn the arguments of a call into config layers, a table and a model."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from testonce.api.keywords import ConfigKeys
from testonce.config.data import DataSettings
from testonce.config.parse import (
    Layer,
    add_settings,
    is_setting,
    parse_arguments,
    parse_file,
    parse_mapping,
)
from testonce.config.precedence import MODEL_CHOICES
from testonce.core.errors import InputError, quote_names
from testonce.data.readers.frames import to_pandas
from testonce.data.source import read_with_split
from testonce.splitting.base import TEST

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a YAML file, a `key=value` string, or a dict of nested or dotted keys."""

_PARTITION = "(partition)"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_TABLE_KEYS = ("data", "data.path", "data.test_path")


class ArrowStream(Protocol):
    """A table that offers Arrow's stream interface, as those of Polars and PyArrow do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


TableLike = pd.DataFrame | ArrowStream


def list_keywords(function: _Function) -> _Function:
    """Name the settings in a function's signature, where a notebook looks for completions."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    keys = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=...)
        for name in ConfigKeys.__annotations__
    ]
    vars(function)["__signature__"] = signature.replace(
        parameters=[*own, *keys, rest.replace(annotation=Any)]
    )
    return function


def read_sources(
    sources: Sequence[ConfigSource], settings: Mapping[str, Any]
) -> tuple[list[Layer], pd.DataFrame | None, Any]:
    """Parse the sources into config layers, and take out any DataFrame and model object."""
    objects: dict[str, Any] = {}
    layers = []
    for source in (*sources, settings):
        new_objects: dict[str, Any] = {}
        layers.append(layer := _parse_source(source, new_objects))
        objects = {key: value for key, value in objects.items() if not _replaces(layer, key)}
        objects |= new_objects
    frame = objects.get("path")
    if "test_path" in objects:
        if frame is None:
            raise InputError("data.test_path can be a DataFrame only if data.path is one too.")
        parts = {"train": frame, "test": objects["test_path"]}
        if unshared := set(frame.columns) ^ set(parts["test"].columns):
            raise InputError(
                "Only one of data.path and data.test_path has "
                f"{quote_names(sorted(map(str, unshared)))}."
            )
        frame = pd.concat(part.assign(**{_PARTITION: name}) for name, part in parts.items())
        layers.append({"data": {"partition": _PARTITION}})
    # Copy it, so that a later change to the DataFrame cannot change what is tested.
    frame = None if frame is None else frame.copy(deep=False)
    return layers, frame, objects.get("model")


def fill_in_test_predictions(
    frame: pd.DataFrame | None, predictions: Any, settings: DataSettings
) -> pd.DataFrame:
    """Return a copy of a scored table, with these predictions in the cells of its test rows."""
    columns = [*settings.prediction, *settings.score]
    if frame is None or not columns or settings.partition is None:
        raise InputError(
            "predictions is for a run of score on a DataFrame with data.partition. Give a file "
            "with its test predictions filled in as open_test(data=PATH)."
        )
    table, partition = read_with_split(settings, frame)
    positions = np.flatnonzero(partition == TEST)
    if (given := to_pandas(predictions)) is None:
        values = np.asarray(predictions)
        if values.ndim != 1 or len(columns) > 1:
            raise InputError(f"Give predictions as a DataFrame of {quote_names(columns)}.")
        index = predictions.index if isinstance(predictions, pd.Series) else None
        given = pd.DataFrame({columns[0]: values}, index=index)
    if len(given) != len(positions):
        raise InputError(
            f"predictions has {len(given):,} rows, and there are {len(positions):,} test rows."
        )
    if isinstance(predictions, pd.Series | pd.DataFrame):
        given = _align_by_index(given, frame.index[positions])
    filled = table.frame.copy()
    for name, cells in given.items():
        column = table.find(str(name), "predictions")
        merged = filled[column].to_numpy(dtype=object, copy=True)
        merged[positions] = cells.to_numpy(dtype=object)
        filled[column] = merged
    return filled


def _align_by_index(given: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """Put predictions in the order of the test rows, whose index is `labels`."""
    if given.index.equals(labels):
        return given
    is_numbered = given.index.equals(pd.RangeIndex(len(given)))
    is_labelled = labels.is_unique and labels.isin(given.index).all()
    if is_numbered and is_labelled:
        raise InputError(
            "The index of predictions may count the test rows or name them, in different orders. "
            "Give an array in the order of the test rows."
        )
    if not (is_numbered or is_labelled):
        raise InputError(
            "The index of predictions is not that of the test rows. Correct it, or give an array "
            "in their order."
        )
    return given if is_numbered else given.loc[labels]


def _replaces(layer: Layer, key: str) -> bool:
    """Return whether `layer` names a model or path that overrides the object under `key`."""
    section = layer.get("model" if key == "model" else "data")
    names = MODEL_CHOICES if key == "model" else (key,)
    return isinstance(section, dict) and any(name in section for name in names)


def _parse_source(source: ConfigSource, objects: dict[str, Any]) -> Layer:
    """Parse one source into a layer, and move its DataFrames and estimator into `objects`."""
    if isinstance(source, str) and is_setting(source):
        return parse_arguments([source])
    if isinstance(source, str | os.PathLike):
        return parse_file(Path(source))
    if not isinstance(source, Mapping):
        raise InputError('Give settings by name, as in data={"path": frame, "target": "label"}.')
    if isinstance(source, DictConfig):
        source = _resolve_callers_config(source)
    layer: Layer = {}
    for key, value in source.items():
        if key == "data" and isinstance(value, Mapping):
            layer = add_settings(
                layer, _parse_source({f"data.{k}": v for k, v in value.items()}, objects)
            )
        elif key in _TABLE_KEYS and (frame := to_pandas(value)) is not None:
            objects[key.partition(".")[2] or "path"] = frame
        elif key == "model" and not isinstance(value, str | Mapping):
            if isinstance(value, type):
                raise InputError(f"model must be an instance: write {value.__name__}().")
            objects["model"] = value
            layer = add_settings(layer, {"model": {"kind": "custom"}})
        else:
            layer = add_settings(layer, parse_mapping({key: value}))
    return layer


def _resolve_callers_config(config: DictConfig) -> dict[str, Any]:
    """Copy a node of the caller's config, with interpolations resolved against all of theirs."""
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}
