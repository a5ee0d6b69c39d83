"""The keys under `ranking`."""

from testonce.config.base import Settings


class RankingSettings(Settings):
    pass
