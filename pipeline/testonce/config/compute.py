"""The keys under `compute`."""

from typing import Literal

from pydantic import Field

from testonce.config.base import Settings


class ComputeSettings(Settings):
    kind: Literal["local", "dask"] = "local"
    """Where the fits run: `local`, or on a `dask` cluster."""
    jobs: int | None = Field(None, ge=1)
    """The most fits to run at once on this machine. Default: one a core."""
    address: str | None = Field(None, min_length=1)
    """The Dask scheduler, as in `tcp://HOST:8786`. Default: `DASK_SCHEDULER_ADDRESS`."""
    timeout: float = Field(30, gt=0)
    """How many seconds to wait while the Dask cluster has no workers."""
