"""Put a user's own function that writes text under the protocol.

Its keyword arguments are hyperparameters. Its replies are cached under its source code, and a few
are asked for again at the start of each run, in case something else that it reads has changed.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import resolve_name
from itertools import count
from pathlib import Path
from typing import Any, Self

import pandas as pd

from testonce.config.model import EndpointSettings, InferenceSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.plugins import locate
from testonce.core.types import Array
from testonce.data.rows import Rows
from testonce.data.table import Table, normalise_name
from testonce.runtime.language.cache import open_cache, request_key
from testonce.runtime.language.function import Calling, FunctionWriter, ImportedFunction, hash_file
from testonce.runtime.language.interface import Reply
from testonce.training.pipeline_spec import PipelineSpec
from testonce.training.user_models import build_native_step, list_features_in_file_order

FUNCTION_WARNING = (
    "The function was built elsewhere. If its index or its prompts hold these rows' answers, no "
    "split can undo that."
)
_KEY, _SEED = "model.function", "seed"
_TRIAL_ROWS = 6
_Parameter = inspect.Parameter


def uses_function(config: Config) -> bool:
    """Return whether the model is a function, named in the config or given in Python."""
    model = config.model
    return model.function is not None or (model.kind == "custom" and model.target is None)


@dataclass
class FunctionEstimator:
    """A scikit-learn estimator whose parameters are a function's keyword arguments.

    Its class name is part of the fingerprint of such a system, so it must not be renamed.
    """

    model: FunctionWriter
    revision: str
    """A digest of the function's code, with the user's name for its other state."""
    takes_seed: bool

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments, the seed and the revision."""
        arguments = dict(self.model.arguments)
        seed = arguments.pop(_SEED) if self.takes_seed else 0
        return {"revision": self.revision, **arguments, "random_state": seed}

    def set_params(self, **params: Any) -> Self:
        """Set some of the arguments, or the seed."""
        if (seed := params.pop("random_state", None)) is not None and self.takes_seed:
            params[_SEED] = seed
        self.model = replace(self.model, arguments=self.model.arguments | params)
        return self

    def __sklearn_clone__(self) -> Self:
        return replace(self)

    def fit(self, rows: pd.DataFrame, target: Array) -> Self:
        """Do nothing, since the function learns nothing from these rows."""
        return self


def build_function_spec(
    config: Config, user_model: Any, train: Rows, table: Table, input_column: str | None
) -> PipelineSpec:
    """Check the function against the settings and the features, and try it on a few rows."""
    _refuse_unused_keys(config)
    function = user_model if user_model is not None else locate(config.model.function or "", _KEY)
    name = config.model.function or getattr(function, "__name__", type(function).__name__)
    try:
        parameters = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_KEY}: {name} is no function. Write MODULE.FUNCTION.") from error
    features, native = list_features_in_file_order(train, table), build_native_step(train, table)
    arguments = _choose_arguments(config, name, parameters)
    takes_seed = _SEED in parameters and _SEED not in (*arguments, *features)
    arguments |= {_SEED: config.seeds[0]} if takes_seed else {}
    columns = list(native.transform(train.frame[features].iloc[:1]).columns)
    free = [each for each in parameters.values() if each.name not in arguments]
    calling = _choose_calling(name, free, columns, input_column, train.roles.target)
    stored, code, memory = _pin_function(function, config.model.function)
    revision = "@".join(filter(None, [code[:12], config.inference.revision]))
    writer = FunctionWriter(
        stored,
        calling,
        native,
        features,
        arguments,
        request_key(name, code, memory, config.inference.revision),
        config.inference.cache,
        config.inference.batch_size,
    )
    writer = _try_out(writer, name, train.frame.iloc[:_TRIAL_ROWS])
    estimator = FunctionEstimator(writer, revision, takes_seed)
    return PipelineSpec(
        name, estimator, train.roles.named(), search=config.model.search, weighted=False
    )


def _refuse_unused_keys(config: Config) -> None:
    model, inference = config.model, config.inference
    stated = {
        f"model={model.kind}": model.kind not in ("auto", "custom"),
        "model.name": model.name is not None,
        "model.uri": model.uri is not None,
        "the endpoint settings": config.endpoint != EndpointSettings(),
        "inference.chat": inference.chat != InferenceSettings().chat,
        "inference.chat_options": bool(inference.chat_options),
    }
    if unused := [key for key, is_stated in stated.items() if is_stated]:
        raise InputError(f"{_KEY} calls its own model, so it has no use for {unused[0]}.")


def _choose_arguments(
    config: Config, name: str, parameters: dict[str, _Parameter]
) -> dict[str, Any]:
    """Return `model.params`, with a first value for each searched parameter."""
    takes_any = any(each.kind is _Parameter.VAR_KEYWORD for each in parameters.values())
    for section in ("params", "search"):
        for key in getattr(config.model, section):
            if key not in parameters and not takes_any:
                hint = suggest_name(key, parameters)
                raise InputError(f"model.{section}.{key}: {name} has no such parameter. {hint}")
    first = {}
    for key, span in config.model.search.items():
        default = parameters[key].default if key in parameters else _Parameter.empty
        if isinstance(span, list):
            first[key] = default if default in span else span[0]
        else:
            is_inside = isinstance(default, int | float) and span.low <= default <= span.high
            first[key] = default if is_inside else span.low
    return first | config.model.params


def _choose_calling(
    name: str, free: list[_Parameter], columns: list[str], input_column: str | None, target: str
) -> Calling:
    """Tell from a function's parameters whether it takes cells, a row or a table."""
    named = [p for p in free if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is _Parameter.empty] or named[:1]
    by_name = {normalise_name(column).replace(" ", "_"): column for column in columns}
    matched = {p.name: by_name[p.name.casefold()] for p in named if p.name.casefold() in by_name}
    if len(required) == 1:
        [only] = required
        annotation = getattr(only.annotation, "__name__", str(only.annotation))
        if "DataFrame" in annotation:
            return Calling("table", {})
        if annotation.startswith(("dict", "Mapping")) or (only.name == "row" and not matched):
            return Calling("row", {})
        if annotation == "str" and only.name not in matched and input_column is not None:
            matched[only.name] = input_column
    if required and all(p.name in matched for p in required):
        return Calling("cells", matched)
    if len(required) <= 1:
        return Calling("table", {})
    unknown = next(p.name for p in required if p.name not in matched)
    if normalise_name(unknown) == normalise_name(target):
        raise InputError(f"{_KEY}: {name} asks for {unknown!r}, which is the reference. Remove it.")
    raise InputError(
        f"{_KEY}: there is nothing to pass to {name} as {unknown!r}. Name the parameter after one "
        f"of the features {quote_names(columns)}, or set model.params.{unknown}."
    )


def _pin_function(
    function: Callable[..., Any], path: str | None
) -> tuple[ImportedFunction | Callable[..., Any], str, str]:
    """Return what to store of a function, a digest of its code, and one of the objects it holds."""
    if path is None and inspect.isfunction(function) and function.__module__ != "__main__":
        module, name = function.__module__, function.__name__
        is_importable = getattr(sys.modules.get(module), name, None) is function
        path = f"{module}.{name}" if is_importable else None
    if path is not None:
        imported = _find_sources(path)
        return imported, request_key(sorted(imported.sources.values())), ""
    import cloudpickle

    try:
        # For a function from a script or a notebook, this covers the globals that it reads.
        memory = request_key(cloudpickle.dumps(function).hex())
    except Exception as error:  # the user's objects may raise anything
        raise InputError(
            f"The function cannot be stored: {error}. Put it in a module, and name it in {_KEY}."
        ) from error
    defined = function if inspect.isroutine(function) else type(function)
    code = getattr(defined, "__qualname__", "")
    with suppress(OSError, TypeError):  # code that was typed at a prompt has no source
        code = inspect.getsource(defined)
    return function, request_key(code), memory


def _find_sources(path: str) -> ImportedFunction:
    """Find the files of the module that `path` names, and of the user's modules that it imports."""
    parts = path.replace(":", ".").split(".")
    names = (".".join(parts[:size]) for size in range(len(parts) - 1, 0, -1))
    module = next((name for name in names if name in sys.modules), parts[0])
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    stem = module.replace(".", "/")
    if not file.as_posix().endswith((f"/{stem}.py", f"/{stem}/__init__.py")):  # such as compiled
        return ImportedFunction(path, "", {module: (str(file), hash_file(file))})
    root = file.absolute().parents[module.count(".") + (file.name == "__init__.py")]
    is_installed = bool({"site-packages", "dist-packages"} & {*root.parts})
    sources: dict[str, tuple[str, str]] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        stem = name.replace(".", "/")
        found = [f for f in (f"{stem}/__init__.py", f"{stem}.py") if (root / f).is_file()]
        if found and name not in sources:
            sources[name] = found[0], hash_file(root / found[0])
            if not is_installed:  # a package's version is checked instead
                waiting += [name.rpartition(".")[0], *_list_imports(name, root / found[0])]
                waiting = [each for each in waiting if each and each.split(".")[0] != "testonce"]
    return ImportedFunction(path, str(root), sources)


def _list_imports(module: str, file: Path) -> Iterator[str]:
    """Yield every name that a file may import as a module, also inside its functions."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    with suppress(SyntaxError, ImportError):  # then the function fails when it gets there
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _try_out(writer: FunctionWriter, name: str, rows: pd.DataFrame) -> FunctionWriter:
    """Call the function past the cache, and return it with the part of the cache that agrees.

    Where cached replies are out of date, as after a change of its index, it gets a new part.
    """
    now = writer.uncached().ask(rows)
    if all(reply.failure for reply in now):
        takes = {"table": "a DataFrame", "row": "a dict", "cells": "the cells"}[writer.calling.form]
        raise InputError(
            f"{_KEY}: {name} failed on each of the first rows: {now[0].failure}: {now[0].text}. "
            f"It got {takes} of the features {quote_names(writer.features)}. To get one row at a "
            "time, a function names its parameters after the columns."
        )
    again: list[Reply] = []
    with open_cache(writer.cache) as cache:
        for number in count():
            candidate = replace(writer, state=request_key(writer.state, number))
            keys = candidate.list_keys(rows)
            cached = [cache.get(key) or reply for key, reply in zip(keys, now, strict=True)]
            if cached != now:
                again = again or writer.uncached().ask(rows)
                if any(map(_has_changed, cached, now, again)):
                    continue
            for key, reply in zip(keys, now, strict=True):
                if not reply.failure:
                    cache.put(key, reply)
            break
    return candidate


def _has_changed(cached: Reply, now: Reply, again: Reply) -> bool:
    """Return whether the text or the passages differ from the cache's, and not just by chance."""
    if now.failure:
        return False
    return (
        cached.text != now.text == again.text or cached.passages != now.passages == again.passages
    )
