"""Split without leaks, tune on validation, freeze, and test once."""

from importlib import import_module
from typing import TYPE_CHECKING

from testonce.core.errors import (
    GateError,
    InputError,
    LeakageError,
    SpentTestSetError,
    TestonceError,
)

if TYPE_CHECKING:
    from testonce.core.finding import Finding
    from testonce.operations.api import Result, compare, run, score
    from testonce.operations.monitoring.api import monitor
    from testonce.operations.retraining.api import retrain

__all__ = [
    "Finding",
    "GateError",
    "InputError",
    "LeakageError",
    "Result",
    "SpentTestSetError",
    "TestonceError",
    "compare",
    "monitor",
    "retrain",
    "run",
    "score",
]

# Imported on first use, so that the command line starts without pandas and MLflow.
_HOMES = {
    **dict.fromkeys(("Result", "compare", "run", "score"), "operations.api"),
    "Finding": "core.finding",
    "monitor": "operations.monitoring.api",
    "retrain": "operations.retraining.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'testonce' has no attribute {name!r}")
    return getattr(import_module(f"testonce.{_HOMES[name]}"), name)
