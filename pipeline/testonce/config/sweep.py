"""The keys under `sweep`."""

from typing import Literal

from pydantic import Field

from testonce.config.base import Settings


class SweepSettings(Settings):
    trials: int | None = Field(None, ge=1)
    """With `-m`, search adaptively with at most this many jobs. Default: every combination."""
    reuse: bool = True
    """Whether a finished job with the same data, config and code is used again."""
    test: Literal["winner", "all"] = "winner"
    """Which jobs the test set is opened for. With `all`, each is a look in the ledger."""
