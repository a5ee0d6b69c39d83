"""The keys under `ratings`."""

from testonce.config.base import Settings


class RatingsSettings(Settings):
    pass
