"""The keys under `sweep`."""

from testonce.config.base import Settings


class SweepSettings(Settings):
    pass
