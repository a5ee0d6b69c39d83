"""The keys under `transcription`."""

from typing import Literal

from testonce.config.base import Settings

Normalization = Literal["none", "lower", "basic"]


class TranscriptionSettings(Settings):
    normalize: Literal["auto", "none", "lower", "basic"] = "auto"
    """What is done to both sides first. `lower` ignores case; `basic` also drops punctuation and
    `<tags>`. `auto` is `lower` for trn files, as in sclite, and otherwise `none`."""
    format: Literal["auto", "lines", "trn"] = "auto"
    """Of `data.references` and `data.systems`: a segment a line, or sclite's `WORDS (id)`."""
