"""Declare the settings of the user's own metrics, and turn Python objects into such settings.

A config holds only text, so a function is named in it by a *reference*: its import path or, if it
has none, a name under which this process holds it.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from testonce.config.base import Names, Settings
from testonce.core.errors import InputError
from testonce.core.plugins import locate

Function = Callable[..., Any]

_HELD: dict[str, Function] = {}
_RESERVED_ENDINGS = ("_sd", "_ci_low", "_ci_high", "_deployed")


class CustomMetricSettings(Settings):
    """The keys under `metrics.custom.NAME`."""

    function: str
    """The import path of `f(target, prediction, **columns)`, or of a scikit-learn scorer."""
    higher_is_better: bool | None = None
    """Default: true, unless the name says that it is a loss, an error or a cost."""
    input: Literal["prediction", "score"] | None = None
    """What the function gets second. Default: `prediction`, unless it names that a score."""
    columns: Names | dict[str, str] | None = None
    """The other columns that it reads, or `{ARGUMENT: COLUMN}`. Default: its further arguments."""
    params: dict[str, Any] = {}
    """Constants that it gets as keyword arguments."""
    score_of: Literal["positive", "greater_label"] | None = None
    """Whose score it gets, of two classes. Default: the positive, but in scikit-learn's metrics."""


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w{0,99}", name) or name == "corrected":
        raise ValueError("name the metric with letters, digits and underscores, such as net_profit")
    if name.endswith(_RESERVED_ENDINGS):
        raise ValueError(f"rename the metric, since MLflow keys end in {_RESERVED_ENDINGS}")
    return name


CustomMetrics = dict[Annotated[str, AfterValidator(_check_name)], CustomMetricSettings]


def unwrap(metric: Function) -> tuple[Function, dict[str, Any]]:
    """Return the plain function in a scorer or a `partial`, and the settings that these imply.

    scikit-learn has no public way to read a scorer, so this is the one place that looks inside.

    >>> from sklearn.metrics import fbeta_score, make_scorer
    >>> function, settings = unwrap(make_scorer(fbeta_score, beta=2))
    >>> function is fbeta_score, settings["params"], settings["input"]
    (True, {'beta': 2}, 'prediction')
    """
    if isinstance(metric, partial) and not metric.args:
        return metric.func, {"params": dict(metric.keywords)}
    scorer: Any = metric
    if not hasattr(scorer, "_score_func"):
        return metric, {}
    methods = scorer._response_method
    reads_score = (methods if isinstance(methods, str) else methods[0]) != "predict"
    return scorer._score_func, {
        "params": dict(scorer._kwargs),
        "higher_is_better": scorer._sign > 0,
        "input": "score" if reads_score else "prediction",
        **({"score_of": "greater_label"} if reads_score else {}),
    }


def name_function(metric: Function) -> str:
    """Return the name under which a function or a scorer is measured."""
    function = metric
    while (inner := unwrap(function)[0]) is not function:
        function = inner
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() else "custom"


def describe_function(metric: Function) -> dict[str, Any]:
    """Return the plain settings that stand for a function or a scorer that is given in Python."""
    function, settings = unwrap(metric)
    try:
        json.dumps(settings, allow_nan=False)
    except (TypeError, ValueError):  # a config cannot hold such arguments
        return {"function": _hold(metric)}
    return {"function": refer_to(function), **settings}


def refer_to(function: Function) -> str:
    """Return a reference to a function that is given in Python."""
    return _find_import_path(function) or _hold(function)


def find_function(reference: str, key: str) -> Function:
    """Return the function that a reference stands for, or raise InputError naming `key`."""
    if reference in _HELD:
        return _HELD[reference]
    if is_held(reference):
        raise InputError(
            f"{key}: the function was given in Python, and its run keeps it as a pickle, which can "
            "run any code. To use that one in test, compare or monitor, add test.unpickle=true. "
            "Otherwise give the function again, or its import path."
        )
    function: Function = locate(reference, key)
    if not callable(function):
        raise InputError(f"{key}: {reference} is no function. Give one such as module.profit.")
    return function


def is_held(reference: str) -> bool:
    """Return whether a reference is no import path, but the name of a function in a process."""
    return reference.startswith("<")


def remember_function(reference: str, function: Function) -> None:
    """Let `reference` stand for a function in this process."""
    _HELD[reference] = function


def pickle_function(function: Function) -> bytes | None:
    """Return a function as a pickle, or None if something that it uses cannot be pickled."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(function))
    except Exception:  # the user's objects may raise anything
        return None


def _hold(function: Function) -> str:
    content = pickle_function(function) or repr(function).encode()
    reference = f"<{name_function(function)} {hashlib.sha256(content).hexdigest()[:12]}>"
    remember_function(reference, function)
    return reference


def _find_import_path(function: Function) -> str | None:
    """Return the shortest path by which another process could import the function."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    parts = (module or "__main__").split(".")
    if parts[0] in ("__main__", "__mp_main__"):
        return None
    for end in range(1, len(parts) + 1):
        parent = sys.modules.get(".".join(parts[:end]))
        if getattr(parent, "__file__", None) and vars(parent).get(name) is function:
            return ".".join([*parts[:end], name])
    return None
