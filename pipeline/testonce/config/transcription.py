"""The keys under `transcription`."""

from testonce.config.base import Settings


class TranscriptionSettings(Settings):
    pass
