"""The keys under `regression`."""

from testonce.config.base import Settings


class RegressionSettings(Settings):
    pass
