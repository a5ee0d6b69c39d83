"""Save and load frozen systems.

skops stores them without pickle. It cannot store pandas objects, and is slow on long collections,
so both are replaced by plain stand-ins. What it still cannot store is pickled.
"""

import io
import json
import pickle
import sys
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.abc import MetaPathFinder
from itertools import islice
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from testonce.runtime.columns import Column

SKOPS, PICKLE = ".skops", ".pkl"
_MAX_PLAIN_LENGTH = 500
_ARRAY_ADAPTERS = {f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask")}
_listed_types: set[str] = set()


@dataclass
class StandIn:
    """The plain form in which an object that skops cannot store, or stores slowly, is saved."""

    kind: str
    parts: list[Any]


def save(system: object, path: Path) -> None:
    """Save a system with skops, or with pickle if the path has that suffix."""
    if path.suffix == PICKLE:
        import cloudpickle

        path.write_bytes(cloudpickle.dumps(system))
    else:
        plain = _copy_with(system, _StandIns(system))
        # A network's weights would take seconds to shrink by a tenth.
        compression = zipfile.ZIP_STORED if "torch" in modules_of(plain) else zipfile.ZIP_DEFLATED
        import_skops().dump(plain, path, compression=compression, compresslevel=1)


def load(path: Path) -> Any:
    """Load a system that the caller trusts: it names the classes to import."""
    if path.suffix == PICKLE:
        return pickle.loads(path.read_bytes())
    return _copy_with(_load_trusting(path), _from_stand_in)


def _load_trusting(path: Path) -> Any:
    """Load a skops file, and trust its types.

    Listing them takes as long as loading it, so the list is kept: every seed has the same ones.
    """
    skops = import_skops()
    if _listed_types:
        with suppress(skops.exceptions.UntrustedTypesFoundException):
            return skops.load(path, trusted=list(_listed_types))
    _listed_types.update(skops.get_untrusted_types(file=path))
    return skops.load(path, trusted=list(_listed_types))


class _SkipArrayAdapters(MetaPathFinder):
    """An import hook that refuses scikit-learn's adapters for PyTorch and Dask in one thread."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname in _ARRAY_ADAPTERS and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"{fullname} is not needed to store a model", name=fullname)


@cache
def import_skops() -> Any:
    """Import skops without importing PyTorch and Dask.

    skops lists scikit-learn's estimators by importing each of its packages that can be imported.
    Two of those hold no estimator, but cost seconds and hundreds of megabytes.
    """
    sys.meta_path.insert(0, hook := _SkipArrayAdapters())
    try:
        return import_module("skops.io")
    finally:
        sys.meta_path.remove(hook)


def modules_of(system: object) -> set[str]:
    """Return the modules that define the classes and functions in a system.

    A class names those that it imports late in its attribute `imports_when_used`, and an object
    those of the user's in `user_modules`.
    """
    import cloudpickle

    modules = set()

    class Walker(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, type | FunctionType):
                modules.update([part.__module__, *getattr(part, "imports_when_used", ())])
            elif hasattr(type(part), "user_modules"):
                modules.update(part.user_modules)
            elif callable(part) and isinstance(name := getattr(part, "__module__", None), str):
                modules.add(name)  # a wrapper, such as that of `lru_cache`, is stored by its name
            return 0 if type(part) is np.ndarray and part.dtype != object else None

    Walker(io.BytesIO()).dump(system)
    return modules - {None}


def _copy_with(root: object, swap: Callable[[Any], Any]) -> Any:
    """Deep-copy `root`, with each part replaced by what `swap` returns for it, unless None.

    Pickle only walks the objects in memory here; its bytes are never stored or read from a file.
    """
    swapped: list[Any] = []

    class Walker(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            is_plain_array = type(part) is np.ndarray and part.dtype != object
            if (replacement := part if is_plain_array else swap(part)) is None:
                return None
            swapped.append(replacement)
            return len(swapped) - 1

    class Builder(pickle.Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return swapped[position]

    buffer = io.BytesIO()
    Walker(buffer).dump(root)
    buffer.seek(0)
    return Builder(buffer).load()


class _StandIns:
    """A function that gives the stand-in for each part of `root`, visited from the top down.

    A long collection is replaced only where copying merely assigns it. One that a constructor or a
    `__setstate__` reads, such as the list inside an array of objects, has to stay what it is.
    """

    def __init__(self, root: object) -> None:
        self._assigned = {id(root): root}  # holding each part keeps its id from being reused

    def __call__(self, part: Any) -> StandIn | None:
        children: Any = ()
        if type(part) in (list, tuple, dict):
            if id(part) in self._assigned:
                if stand_in := _compact(part):
                    return stand_in
                children = part.values() if type(part) is dict else part
        elif stand_in := _to_stand_in(part):
            return stand_in
        elif _is_restored_by_assignment(type(part)):
            children = getattr(part, "__dict__", {}).values()
        self._assigned |= {id(c): c for c in children if type(c) in (list, tuple, dict)}
        return None


def _is_restored_by_assignment(kind: type) -> bool:
    return getattr(kind, "__setstate__", None) in (None, BaseEstimator.__setstate__) and all(
        getattr(kind, name) is getattr(object, name) for name in ("__reduce__", "__reduce_ex__")
    )


def _to_stand_in(part: Any) -> StandIn | None:
    if isinstance(part, pd.DataFrame):
        columns = [_to_stand_in(part.iloc[:, i]) for i in range(part.shape[1])]
        return StandIn("frame", [columns, _to_stand_in(part.columns)])
    if isinstance(part, pd.Series):
        return StandIn("series", [_to_stand_in(pd.Index(part)), _to_stand_in(part.index)])
    if isinstance(part, pd.Index):
        values = np.array(part)
        return StandIn("index", [_to_stand_in(values) or values, str(part.dtype), part.name])
    if isinstance(part, pd.CategoricalDtype):
        return StandIn("categories", [_to_stand_in(part.categories), part.ordered])
    if isinstance(part, pd.Timestamp):
        return StandIn("timestamp", [part.isoformat()])
    if type(part) is np.ndarray and part.ndim == 1 and part.dtype == object:
        cells = part.tolist()
        return StandIn("cells", [json.dumps(cells)]) if _is_long_and_plain(cells) else None
    return None


def _compact(part: Any) -> StandIn | None:
    """Return the stand-in for a long list, tuple or dict of a kind that models commonly hold."""
    if type(part) is list:
        return StandIn("names", [json.dumps(part)]) if _is_long_and_plain(part) else _trees(part)
    if len(part) <= _MAX_PLAIN_LENGTH:
        return None
    if type(part) is tuple and all(type(item) is Column for item in part):
        return StandIn("columns", [json.dumps([vars(column) for column in part])])
    if type(part) is dict and all(
        isinstance(k, str) and isinstance(v, int | np.integer) for k, v in part.items()
    ):
        return StandIn("vocabulary", [json.dumps(list(part)), np.array(list(part.values()))])
    return None


def _is_long_and_plain(cells: list[Any]) -> bool:
    return len(cells) > _MAX_PLAIN_LENGTH and set(map(type, cells)) <= {
        str,
        int,
        float,
        bool,
        type(None),
    }


def _trees(rounds: list[Any]) -> StandIn | None:
    """Join the arrays of histogram boosting's trees, which are one for each round and class.

    skops takes time in the square of the number of arrays.
    """
    if not rounds or not all(type(trees) is list and trees for trees in rounds):
        return None
    trees = [tree for trees in rounds for tree in trees]
    kind = type(trees[0])
    if kind.__name__ != "TreePredictor" or not kind.__module__.startswith("sklearn."):
        return None
    arrays = {name: [vars(tree)[name] for tree in trees] for name in vars(trees[0])}
    joined = {
        name: [np.concatenate(each), np.cumsum([len(array) for array in each])[:-1]]
        for name, each in arrays.items()
    }
    return StandIn("trees", [kind, joined, np.array([len(trees) for trees in rounds])])


def _from_stand_in(part: Any) -> Any:
    match part:
        case StandIn("frame", [columns, names]):
            frame = pd.concat([_from_stand_in(column) for column in columns], axis=1)
            return frame.set_axis(_from_stand_in(names), axis=1)
        case StandIn("series", [values, index]):
            return pd.Series(_from_stand_in(values), index=_from_stand_in(index))
        case StandIn("index", [values, dtype, name]):
            cells = _from_stand_in(values) if isinstance(values, StandIn) else values
            return pd.Index(cells, dtype=dtype, name=name)
        case StandIn("categories", [categories, ordered]):
            return pd.CategoricalDtype(_from_stand_in(categories), ordered)
        case StandIn("timestamp", [text]):
            return pd.Timestamp(text)
        case StandIn("names", [names]):
            return json.loads(names)
        case StandIn("cells", [cells]):
            return np.array(json.loads(cells), dtype=object)
        case StandIn("trees", [kind, joined, counts]):
            pieces = zip(*(np.split(*each) for each in joined.values()), strict=True)
            trees = (_restored(kind, dict(zip(joined, each, strict=True))) for each in pieces)
            return [list(islice(trees, count)) for count in counts]
        case StandIn("columns", [columns]):
            return tuple(json.loads(columns, object_hook=_column))
        case StandIn("vocabulary", [words, positions]):
            return dict(zip(json.loads(words), positions.tolist(), strict=True))
    return None


def _restored(kind: Any, state: dict[str, Any]) -> Any:
    tree = kind.__new__(kind)
    tree.__setstate__(state)
    return tree


def _column(fields: dict[str, Any]) -> Column:
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Column(**fields)
