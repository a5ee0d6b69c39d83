"""The keys under `recommendation`."""

from testonce.config.base import Settings


class RecommendationSettings(Settings):
    pass
