"""Compiled loops that cut texts into tokens. Importing this is slow, so it waits until needed."""

from typing import Any

import numba
import numpy as np

from testonce.core.arrays import Array, Ints
from testonce.metrics.characters import ALONE, DASH, DIGIT, LETTER, MARK, POINT, SPACE
from testonce.metrics.kernels import _compiled, _input

_numba: Any = numba
_BYTES, _CODES = _input(_numba.uint8, 1, "C"), _input(_numba.uint32, 1, "C")
_POSITIONS, _FILLED = _input(_numba.intp, 1, "C"), _numba.intp[::1]


@_compiled(_BYTES, _POSITIONS, _FILLED, _FILLED, _FILLED)
def find_tokens(kinds: Array, ends: Ints, begins: Ints, stops: Ints, starts: Ints) -> None:
    """Fill in where each token begins and stops, and at which token each text starts.

    `ends` are the positions of the spaces that end the texts.
    """
    count = position = 0
    for text in range(len(ends)):
        last = SPACE
        # mteval splits off a point by a regex on it and the character before, unless that is a
        # digit or was used up by the previous match. Only before a digit does the quirk show.
        can_pair = True
        while position <= ends[text]:
            kind = np.intp(kinds[position])
            if kind == POINT:
                kind = ALONE if can_pair or kinds[position + 1] != DIGIT else LETTER
                can_pair = not can_pair
            else:
                can_pair = kind != DIGIT
                if kind == DASH:
                    kind = ALONE if position and kinds[position - 1] == DIGIT else LETTER
                elif kind == DIGIT:
                    kind = LETTER
            if kind != MARK and (kind != last or kind == ALONE):
                if last != SPACE:
                    stops[count] = position
                    count += 1
                begins[count] = position
                last = kind
            position += 1
        starts[text + 1] = count


@_compiled(_CODES, _POSITIONS, _POSITIONS, _numba.int32[::1], _FILLED, _FILLED)
def number_tokens(
    codes: Array, begins: Ints, stops: Ints, slots: Array, ids: Ints, firsts: Ints
) -> None:
    """Give equal tokens one id, from 0 up, and note each id's first token.

    `slots` is a hash table of -1, whose size is a power of two above the number of tokens.
    """
    known, mask = 0, len(slots) - 1
    for token in range(len(begins)):
        begin, length = begins[token], stops[token] - begins[token]
        hashed = 0
        for position in range(begin, begin + length):
            hashed = (hashed + codes[position]) * 0x2545F4914F6CDD1D
        slot = (hashed >> 32) & mask
        while slots[slot] >= 0:
            first = firsts[slots[slot]]
            other = begins[first]
            if stops[first] - other == length:
                same = 0
                while same < length and codes[begin + same] == codes[other + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], firsts[known] = known, token
            known += 1
        ids[token] = slots[slot]
