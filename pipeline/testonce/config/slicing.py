"""The keys of the analyses that read the predictions as they are."""

from pydantic import Field

from testonce.config.base import Names, Switchable

_CODING_SCHEME = [
    *("ambiguous label", "inconsistent annotation", "negation", "sarcasm", "indirect language"),
    *("spelling", "code-switching", "rare terms", "long-range context", "entity confusion"),
    *("domain shift", "other"),
]


class SubgroupSettings(Switchable):
    small: int = Field(default=30, ge=1)
    """A group with fewer rows is marked as small, and no warning rests on it."""
    max_rows: int = Field(default=100_000, ge=100)
    """The most rows on which fairness gaps are measured; more are sampled."""


class SliceSettings(Switchable):
    min_rows: int = Field(default=30, ge=5)
    """The fewest rows that a rule must cover where it is found."""
    max_rows: int = Field(default=20_000, ge=100)
    """The most rows that are searched or used to confirm; more are sampled."""


class ErrorSettings(Switchable):
    sample: int = Field(default=100, ge=1)
    """The most errors in the review sheet."""
    categories: Names = Field(default=_CODING_SCHEME, min_length=1)
    """The coding scheme: the categories that a reviewer may give to an error."""
    reviewed: Names = []
    """Filled review sheets to read back, one file a person."""
    max_rows: int = Field(default=20_000, ge=100)
    """The most rows whose errors are examined; more are sampled."""
