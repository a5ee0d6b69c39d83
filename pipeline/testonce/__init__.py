"""Split without leaks, tune on validation, freeze, and test once."""

from typing import TYPE_CHECKING

from testonce.core.errors import InputError, LeakageError, SpentTestSetError, TestonceError

if TYPE_CHECKING:
    from testonce.operations.api import Result, compare, run, score

__all__ = [
    "InputError",
    "LeakageError",
    "Result",
    "SpentTestSetError",
    "TestonceError",
    "compare",
    "run",
    "score",
]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line starts without pandas and MLflow.
    if name not in __all__:
        raise AttributeError(f"module 'testonce' has no attribute {name!r}")
    from testonce.operations import api

    return getattr(api, name)
