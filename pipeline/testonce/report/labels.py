"""Fitting users' labels into a chart."""

import textwrap
import unicodedata
from collections.abc import Iterable


def _columns(character: str) -> int:
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def inches(labels: Iterable[str]) -> float:
    """About the width of the widest label. The browser picks the font, so it cannot be exact."""
    return max((sum(map(_width, label)) for label in labels), default=0)


def _width(character: str) -> float:
    if _columns(character) == 2 or character in "mwMW@%":
        return 0.125
    if character in "fijlrt.,:;'()| ":
        return 0.046
    return 0.088 if character.isupper() else 0.078


def _one_line(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def shorten(label: str, most: int) -> str:
    """Cut the middle out, since similar labels tend to differ at either end."""
    label = _one_line(label)
    most //= max(map(_columns, label), default=1)
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


def wrap(text: str, width: int) -> str:
    return textwrap.fill(_one_line(text), width, max_lines=3, placeholder="…")
