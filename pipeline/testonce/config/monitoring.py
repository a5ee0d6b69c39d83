"""The keys under `monitor`."""

from datetime import date
from typing import Literal, get_args

from pydantic import Field, field_validator

from testonce.config.base import Settings

Span = Literal["day", "week", "month", "quarter", "year"]
_SPANS = get_args(Span)


class MonitorSettings(Settings):
    period: Span | int | None = None
    """`day`, `week`, `month`, `quarter`, `year` or a number of rows. Default: by month if dated."""
    since: str | None = None
    """The first day to monitor, such as `2025-01-31`."""
    labels: str | None = None
    """A table of labels that arrived later, joined by `data.id`."""
    latency: str | None = None
    """A column of response times, to track beside the metric."""
    kpi: str | None = None
    """A column of a business figure, whose mean is tracked beside the metric."""
    alpha: float = Field(0.01, gt=0, lt=1)
    """The most that chance may alert in one period, over all its signals."""
    min_shift: float = Field(0.1, ge=0, le=1)
    """The share of rows that must have moved for drift to alert."""
    min_drop: float = Field(0.05, ge=0)
    """How much worse a metric must be to alert. For an unbounded loss, a share of its value."""

    @field_validator("period", mode="before")
    @classmethod
    def _span_or_rows(cls, value: object) -> object:
        value = int(value) if isinstance(value, str) and value.isdecimal() else value
        if value is None or value in _SPANS or (type(value) is int and value > 0):
            return value
        raise ValueError(f"give {', '.join(_SPANS)} or a number of rows")

    @field_validator("since", mode="before")
    @classmethod
    def _a_day(cls, value: object) -> str | None:
        try:
            return None if value is None else date.fromisoformat(str(value)).isoformat()
        except ValueError:
            raise ValueError("write the day as 2025-01-31") from None
