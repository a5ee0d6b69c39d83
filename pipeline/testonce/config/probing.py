"""The keys of the analyses that ask the model about changed rows."""

from testonce.config.base import Switchable


class RobustnessSettings(Switchable):
    pass


class ShiftSettings(Switchable):
    pass


class ExplanationSettings(Switchable):
    pass
