"""The keys of the analyses that read the predictions as they are."""

from testonce.config.base import Switchable


class SubgroupSettings(Switchable):
    pass


class SliceSettings(Switchable):
    pass


class ErrorSettings(Switchable):
    pass
