"""Finding and replacing the words of a text, in any script."""

import re
import unicodedata
from collections.abc import Mapping

from testonce.analyses.masking import without_contacts

# \w stops at the vowel signs of Indic scripts and at combining accents.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han: a character counts as a word
_RUN = rf"(?:[^\W{_UNSPACED}][{_MARKS}]*)+"

WORD = re.compile(rf"[{_UNSPACED}]|{_RUN}(?:['’]{_RUN})*")


def distinct_words(text: object) -> list[str]:
    """A cell's words in lower case, each once, in order, and none from its contact details."""
    if not isinstance(text, str):
        return []
    return list(dict.fromkeys(word.lower() for word in WORD.findall(without_contacts(text))))


def replace_words(text: str, replacements: Mapping[str, str]) -> str:
    """Replace every occurrence of some lower-case words. An empty replacement deletes."""
    if not replacements:
        return text
    replaced = WORD.sub(lambda word: replacements.get(word[0].lower(), word[0]), text)
    return re.sub(" {2,}", " ", replaced).strip(" ")
