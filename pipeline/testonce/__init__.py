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
    from testonce.api import (
        Result,
        SealedSplit,
        compare,
        load,
        monitor,
        retrain,
        run,
        runs,
        score,
        split,
    )
    from testonce.api.commands import history
    from testonce.core.finding import Finding
    from testonce.measuring.estimates import measure, measure_difference

__all__ = [
    "Finding",
    "GateError",
    "InputError",
    "LeakageError",
    "Result",
    "SealedSplit",
    "SpentTestSetError",
    "TestonceError",
    "compare",
    "history",
    "load",
    "measure",
    "measure_difference",
    "monitor",
    "retrain",
    "run",
    "runs",
    "score",
    "split",
]
_MODULES = {
    "history": "api.commands",
    "Finding": "core.finding",
    "measure": "measuring.estimates",
    "measure_difference": "measuring.estimates",
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that the command line starts without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'testonce' has no attribute {name!r}")
    return getattr(import_module(f"testonce.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    """List the public names too, so that a notebook completes them before their first use."""
    return sorted({*globals(), *__all__})
