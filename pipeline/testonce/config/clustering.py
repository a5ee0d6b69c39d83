"""The keys under `clustering`."""

from testonce.config.base import Settings


class ClusteringSettings(Settings):
    pass
