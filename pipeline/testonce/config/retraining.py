"""The keys under `registry`, `retrain` and `gates`."""

from testonce.config.base import Settings


class RegistrySettings(Settings):
    name: str | None = None
    """The registered model that `retrain` and `monitor` work on."""


class RetrainSettings(Settings):
    pass


class GateSettings(Settings):
    pass
