"""What each character does in a tokenizer."""

from collections.abc import Callable
from functools import cache

import numpy as np

from testonce.core.arrays import Array

SPACE, LETTER, ALONE, MARK, DIGIT, POINT, DASH = range(1, 8)
"""A mark belongs to the character before it. The last three follow mteval's rules for numbers."""

Classifier = Callable[[str], int]


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def kinds_of(codes: Array, classify: Classifier) -> Array:
    return _look_up(codes, classify, np.uint8)


def in_lower_case(codes: Array) -> Array:
    """Several times faster than `str.lower`, and equal to it but for `Σ` and `İ`."""
    return _look_up(codes, _lower, np.uint32)


def _lower(character: str) -> int:
    return ord(character.lower()[0]) or ord(" ")  # 0 marks a gap in the table


def _look_up(codes: Array, function: Classifier, dtype: type) -> Array:
    table = _table(function, dtype)
    found = table.take(codes, mode="wrap")
    if not found.all():
        new = np.flatnonzero(np.bincount(codes[found == 0]))
        table[new] = [function(chr(code)) for code in new]
        found = table.take(codes, mode="wrap")
    return found


@cache
def _table(_: Classifier, dtype: type) -> Array:
    """Filled as characters turn up, since going through all of Unicode would take a second."""
    return np.zeros(0x110000, dtype=dtype)


def by_spaces(character: str) -> int:
    return SPACE if character.isspace() else LETTER


def by_characters(character: str) -> int:
    return SPACE if character.isspace() else ALONE
