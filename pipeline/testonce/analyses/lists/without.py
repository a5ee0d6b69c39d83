"""Standing in for an analysis that makes no sense for lists."""

from typing import Any

from testonce.analyses.context import Analysis
from testonce.core.section import Section


def without(title: str, reason: str) -> Analysis[Any]:
    return lambda _: Section(title=title, status="not_applicable", text=[reason])
