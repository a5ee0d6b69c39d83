"""Store the user's metric functions with a run, and bring them back in another process."""

import base64
import inspect
import logging
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from testonce.config.custom_metrics import (
    Function,
    find_function,
    is_held,
    pickle_function,
    remember_function,
)
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Value
from testonce.recording.user_code import bundle_code
from testonce.runtime.storage import modules_of
from testonce.tracking.runs import Run

METRIC_CODE = "custom_metrics.json"
_logger = logging.getLogger(__name__)


class MetricCode(Value):
    """The code of a run's custom metrics."""

    format: Literal[1] = 1
    sources: dict[str, str]
    """The user's modules that they need, by relative path."""
    pickles: dict[str, str]
    """Each function that has no import path, in base 64, by its reference."""


def store_metric_code(run: Run, config: Config) -> list[str]:
    """Log the code of the config's custom metrics with a new run. Return the warnings."""
    if not config.metrics.custom:
        return []
    modules, pickles, warnings = set[str](), {}, []
    for name, settings in config.metrics.custom.items():
        reference = settings.function
        function = find_function(reference, f"metrics.custom.{name}.function")
        if not is_held(reference):
            modules.add(reference.replace(":", ".").partition(".")[0])
        elif (content := pickle_function(function)) is not None:
            pickles[reference] = base64.b64encode(content).decode()
            modules |= modules_of(function)
        else:
            warnings.append(
                f"The metric {name} cannot be pickled, so only this process can test the run. "
                "Define it in a module that can be imported."
            )
    with tempfile.TemporaryDirectory() as scratch:
        bundle_code(modules, folder := Path(scratch))
        sources = {
            path.relative_to(folder).as_posix(): path.read_text("utf-8", errors="replace")
            for path in folder.rglob("*.py")
        }
    run.write(
        {METRIC_CODE: MetricCode(sources=sources, pickles=pickles).model_dump_json().encode()}
    )
    return warnings


def load_metric_code(run: Run, config: Config, *, unpickle: bool) -> None:
    """Make the custom metrics of a run's `config` available, from its copy where they are not.

    A function that is not to be had is left out. Whoever needs it then raises, and says why.
    """
    if not config.metrics.custom:
        return
    try:
        code = MetricCode.model_validate_json(run.read(METRIC_CODE))
    except ValidationError as error:
        raise InputError(f"Run {run.id} was written by a newer testonce. Upgrade.") from error
    for name, settings in config.metrics.custom.items():
        reference, key = settings.function, f"metrics.custom.{name}.function"
        try:
            function = find_function(reference, key)
        except InputError:
            if not is_held(reference) or (unpickle and reference in code.pickles):
                remember_function(reference, _load_copy(code, reference, key))
        else:
            if not is_held(reference) and _was_edited(function, code):
                _logger.warning("The metric %s has changed since run %s used it.", name, run.id)


def _load_copy(code: MetricCode, reference: str, key: str) -> Function:
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in code.sources.items():
            if (path := Path(scratch, name).resolve()).is_relative_to(Path(scratch).resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(source, encoding="utf-8")
        sys.path.append(scratch)
        try:
            if not is_held(reference):
                return find_function(reference, key)
            function: Function = pickle.loads(base64.b64decode(code.pickles[reference]))
        except InputError:
            raise
        except Exception as error:  # it imports and runs the user's code
            raise InputError(
                f"{key} does not load here: {type(error).__name__}: {error}. Use the Python and "
                "the libraries that the run's report lists."
            ) from error
        finally:
            sys.path.remove(scratch)
    return function


def _was_edited(function: Function, code: MetricCode) -> bool:
    """Tell whether a function's source differs from that in the stored copy of its module."""
    stored = code.sources.get(str(getattr(function, "__module__", "")).replace(".", "/") + ".py")
    with suppress(OSError, TypeError):
        return stored is not None and inspect.getsource(function) not in stored
    return False
