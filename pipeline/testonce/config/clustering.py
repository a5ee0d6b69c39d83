"""The keys under `clustering`."""

from pydantic import Field

from testonce.config.base import Settings


class ClusteringSettings(Settings):
    standardise: bool | None = None
    """Whether numbers are scaled to unit variance. Default: in `run`, and not in `score`."""
    silhouette_rows: int = Field(10_000, ge=100)
    """Above this many rows, the silhouette is that of a random sample of this size."""
