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
    table = _table(classify)
    kinds = table.take(codes, mode="wrap")
    if not kinds.all():
        new = np.flatnonzero(np.bincount(codes[kinds == 0]))
        table[new] = [classify(chr(code)) for code in new]
        kinds = table.take(codes, mode="wrap")
    return kinds


@cache
def _table(_: Classifier) -> Array:
    """Filled as characters turn up, since classing all of Unicode would take a second."""
    return np.zeros(0x110000, dtype=np.uint8)


def by_spaces(character: str) -> int:
    return SPACE if character.isspace() else LETTER


def by_characters(character: str) -> int:
    return SPACE if character.isspace() else ALONE
