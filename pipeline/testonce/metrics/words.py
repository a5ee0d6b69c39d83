"""The words of a text in any script, as ROUGE counts them."""

import unicodedata
from collections.abc import Iterable, Sequence

import regex

from testonce.metrics.characters import ALONE, LETTER, MARK, SPACE
from testonce.metrics.tokens import Words

_LETTER = r"[\p{L}\p{Nd}\p{Nl}]"
_MARK = r"[\p{M}\u200c\u200d]"  # Persian and Indic words hold joiners
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
WORD = regex.compile(
    rf"[{_LETTER}&&{UNSPACED}]{_MARK}*|(?:[{_LETTER}--{UNSPACED}]+{_MARK}*)+", regex.V1
)
_STRAY_WORDS = 1 / 500
"""English borrows about 1 word in 10,000 with its accents; in German, 1 in 11 has one."""


def words(text: str) -> list[str]:
    """In lower case, without punctuation. In scripts without spaces, each character is a word."""
    return list(WORD.findall(_composed(text).lower()))


def cut_words(texts: Sequence[str], *, ascii_only: bool = False) -> Words:
    """`words` for many texts. With `ascii_only`, only a to z and digits make words."""
    if ascii_only:
        return Words.cut(texts, _in_ascii, lower=True)
    return Words.cut(list(map(_composed, texts)), _in_any_script, lower=True)


def is_plain_latin(texts: Iterable[str], strays: float = _STRAY_WORDS) -> bool:
    """Whether, as in English, letters beyond a to z are strays: rare, and in no text the rule."""
    count = foreign = 0
    for text in texts:
        if text.isascii():
            count += len(text.split())
            continue
        found = words(text)
        beyond = sum(not word.isascii() for word in found)
        if beyond > len(found) / 2:
            return False
        count, foreign = count + len(found), foreign + beyond
    return foreign <= strays * count


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _in_any_script(character: str) -> int:
    if regex.match(_LETTER, character):
        return ALONE if regex.match(UNSPACED, character) else LETTER
    return MARK if regex.match(_MARK, character) else SPACE


def _in_ascii(character: str) -> int:
    return LETTER if character.lower().isascii() and character.isalnum() else SPACE
