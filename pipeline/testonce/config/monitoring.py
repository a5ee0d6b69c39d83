"""The keys under `monitor`."""

from testonce.config.base import Settings


class MonitorSettings(Settings):
    pass
