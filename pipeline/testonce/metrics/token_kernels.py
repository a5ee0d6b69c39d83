"""Compiled loops that cut texts into tokens. Importing this is slow, so it waits until needed."""

import numpy as np

from testonce.core.arrays import Array, Ints
from testonce.metrics.characters import ALONE, DASH, DIGIT, LETTER, MARK, POINT, SPACE
from testonce.metrics.compiling import compiled, read_only, types

_BYTES, _CODES = read_only(types.uint8, 1, "C"), read_only(types.uint32, 1, "C")
_POSITIONS, _FILLED = read_only(types.intp, 1, "C"), types.intp[::1]


@compiled(_CODES, _BYTES, _POSITIONS, types.intp[:, ::1], _FILLED)
def find_tokens(codes: Array, kinds: Array, ends: Ints, tokens: Ints, starts: Ints) -> None:
    """Fill in each token's beginning, stop and hash, and the token at which each text starts.

    `ends` are the positions of the spaces that end the texts. Every character writes to its
    token's row, which is faster than a branch at the ends of words that cannot be predicted.
    """
    count = begin = hashed = 0
    last, paired = SPACE, False
    for text in range(len(ends)):
        for position in range(ends[text - 1] + 1 if text else 0, ends[text] + 1):
            kind = int(kinds[np.uintp(position)])
            if kind == DIGIT:
                kind = LETTER
            elif kind > DIGIT:
                before = kinds[position - 1]
                if kind == DASH:
                    kind = ALONE if before == DIGIT else LETTER
                else:
                    # mteval's regex pairs a point with the character before, unless that is a
                    # digit or in the previous pair. Unpaired, a point stays with a digit after it.
                    paired = not paired if before == POINT else before != DIGIT
                    kind = ALONE if paired or kinds[position + 1] != DIGIT else LETTER
            is_new = (kind != MARK) & ((kind != last) | (kind == ALONE))
            row = np.uintp(count)
            tokens[row, 0], tokens[row, 1], tokens[row, 2] = begin, position, hashed
            count += is_new & (last != SPACE)
            kept = int(is_new) - 1
            begin = position + ((begin - position) & kept)
            hashed = ((hashed & kept) + codes[np.uintp(position)]) * 0x2545F4914F6CDD1D
            last = last if kind == MARK else kind
        starts[text + 1] = count


@compiled(_CODES, read_only(types.intp, 2, "C"), types.int32[::1], _FILLED, _FILLED)
def number_tokens(codes: Array, tokens: Ints, slots: Array, ids: Ints, firsts: Ints) -> None:
    """Give equal tokens one id, from 0 up, and note each id's first token.

    `slots` is a hash table of -1, whose size is a power of two above the number of tokens.
    """
    known, mask = 0, len(slots) - 1
    for token in range(len(tokens)):
        begin, length = tokens[token, 0], tokens[token, 1] - tokens[token, 0]
        slot = (tokens[token, 2] >> 32) & mask
        while slots[slot] >= 0:
            other = tokens[slots[slot], 0]
            if tokens[slots[slot], 1] - other == length:
                same = 0
                while same < length and (
                    codes[np.uintp(begin + same)] == codes[np.uintp(other + same)]
                ):
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], firsts[known], ids[token] = token, token, known
            known += 1
        else:
            ids[token] = ids[slots[slot]]
