"""The keys under `compute`."""

from pydantic import Field

from testonce.config.base import Settings


class ComputeSettings(Settings):
    jobs: int | None = Field(None, ge=1)
    """The most fits to run at once. Default: one a core."""
