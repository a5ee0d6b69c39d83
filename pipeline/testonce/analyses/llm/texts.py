"""Words, sentences and repeated passages, as the checks count them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from testonce.analyses.probing.words import WORD

Run = tuple[str, ...]

BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?।؟]+[\"'”’)\]]*\s+|[。！？]+[”」』]*|\n\s*")
_ABBREVIATION = re.compile(r"\b(?:Mrs?|Ms|Dr|Prof|St|No|Fig|vs|al|e\.g|i\.e|[A-Z])\.\s$")
_ECHO = 5


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def words(text: str) -> list[str]:
    """Without case. In Chinese and Japanese a character counts as a word."""
    return WORD.findall(folded(text))


def sentences(text: str) -> list[str]:
    """A line's end ends a sentence too, and list marks are left out."""
    text, found, start = BULLET.sub("", text), [], 0
    for end in _SENTENCE_END.finditer(text):
        goes_on = text[end.end() : end.end() + 1].islower() or _ABBREVIATION.search(
            text, max(end.end() - 8, 0), end.end()
        )
        if "\n" in end[0] or not goes_on:
            found.append(text[start : end.end()])
            start = end.end()
    return [sentence.strip() for sentence in [*found, text[start:]] if WORD.search(sentence)]


def runs(tokens: Sequence[str], length: int) -> Iterator[Run]:
    """Every `length` tokens in a row."""
    return zip(*(tokens[offset:] for offset in range(length)), strict=False)


def mentions(text: str, phrase: str) -> bool:
    """Whether the phrase occurs as whole words; or anywhere, if it is more than words."""
    wanted = words(phrase)
    if "".join(wanted) != "".join(folded(phrase).split()):
        return folded(phrase) in folded(text)
    return tuple(wanted) in runs(words(text), len(wanted))


def without_echo(output: str, prompt: str) -> str:
    """The output without passages that it copies from the prompt: to repeat is not to obey."""
    copied = set(runs(words(prompt), _ECHO))
    found = list(WORD.finditer(output))
    letters = list(output)
    for place, run in enumerate(runs([folded(word[0]) for word in found], _ECHO)):
        if run in copied:
            start, end = found[place].start(), found[place + _ECHO - 1].end()
            letters[start:end] = " " * (end - start)
    return "".join(letters)
