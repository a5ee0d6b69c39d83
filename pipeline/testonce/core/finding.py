"""What a check concluded."""

from typing import Literal

from testonce.core.value import Value

Status = Literal["passed", "warning", "failed", "allowed", "not_applicable", "error"]


class Finding(Value):
    status: Status
    message: str
    """The evidence, or why the check could not look. Plain text."""
    columns: list[str] = []
    remedy: str | None = None
