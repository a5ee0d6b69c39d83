"""Split texts into words, and tag them for negation, misspelling, rare words and mixed scripts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from testonce.core.outputs import P
from testonce.core.types import Bools, Floats, Ints
from testonce.inspection.context import Context, sample_positions
from testonce.utils.pii import remove_contacts

# \w stops at the vowel signs of Indic scripts and at combining accents.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han: a character counts as a word
_RUN = rf"(?:[^\W{_UNSPACED}][{_MARKS}]*)+"

WORD = re.compile(rf"[{_UNSPACED}]|{_RUN}(?:['’]{_RUN})*")


def list_distinct_words(text: object) -> list[str]:
    """Return a cell's words in lower case, each once and in order, leaving out contact details."""
    if not isinstance(text, str):
        return []
    return list(dict.fromkeys(word.lower() for word in WORD.findall(remove_contacts(text))))


def replace_words(text: str, replacements: Mapping[str, str]) -> str:
    """Replace every occurrence of some lower-case words. An empty replacement deletes the word."""
    if not replacements:
        return text
    replaced = WORD.sub(lambda word: replacements.get(word[0].lower(), word[0]), text)
    return re.sub(" {2,}", " ", replaced).strip(" ")


_NEGATIONS = frozenset(
    {"no", "not", "never", "none", "nobody", "nothing", "nowhere", "neither", "nor", "without"}
    | {"cannot", "cant", "dont", "doesnt", "didnt", "isnt", "wasnt", "arent", "werent", "wont"}
    | {"hasnt", "havent", "hadnt", "couldnt", "wouldnt", "shouldnt", "aint"}
)
_ONE_SCRIPT = dict.fromkeys(("HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC"), "CJK")
_MAX_VOCABULARY_TEXTS = 20_000
_MAX_CHARACTERS = 5_000
_MIN_COMMON_COUNT = 5
_MIN_MISSPELT_LENGTH, _MAX_MISSPELT_LENGTH = 5, 24
_MIN_DISTINCTIVE_LENGTH = 7
"""A shorter word with a letter more or less is too often another real word."""


@dataclass(frozen=True)
class TaggedTexts:
    """The words, lengths and tags of one text column, row by row."""

    words: list[frozenset[str]]
    lengths: Floats
    """The number of words, as separated by spaces."""
    tags: dict[str, Bools]
    """The rows that contain each property, such as "a negation"."""

    def take(self, positions: Ints) -> "TaggedTexts":
        """Return the rows at `positions`."""
        tags = {name: found[positions] for name, found in self.tags.items()}
        return TaggedTexts([self.words[i] for i in positions], self.lengths[positions], tags)


def tag_text_features(context: Context[P]) -> dict[str, TaggedTexts]:
    """Tag each text feature. The training rows, where they are known, decide which word is rare."""
    rows = context.rows
    known = rows if context.probe is None else context.probe.train
    columns = sorted(rows.roles.named("text"))
    if not columns:
        return {}
    by_content = np.argsort(known.content, kind="stable")
    vocabulary = known.frame.iloc[by_content[sample_positions(len(known), _MAX_VOCABULARY_TEXTS)]]
    return {name: tag_texts(rows.frame[name], vocabulary[name]) for name in columns}


def tag_texts(texts: "pd.Series[str]", known: "pd.Series[str]") -> TaggedTexts:
    """Tag texts against the vocabulary of the `known` ones.

    A text that is itself among `known`, by its index, does not count towards its own words.
    """
    written = texts.fillna("").tolist()
    words = [_extract_word_set(text) for text in written]
    counts = Counter(word for text in known.dropna() for word in _extract_word_set(text))
    unseen = [
        [word for word in row if counts[word] <= int(own)]
        for row, own in zip(words, texts.index.isin(known.index), strict=True)
    ]
    misspelt = _find_misspellings({word for row in unseen for word in row}, counts)
    tags = {
        "a negation": [any(map(_is_negation, row)) for row in words],
        "a likely misspelling": [not misspelt.isdisjoint(row) for row in unseen],
        "a rare word": [not misspelt.issuperset(row) for row in unseen],
        "mixed scripts": [_mixes_scripts(row) for row in words],
    }
    return TaggedTexts(
        words=words,
        lengths=np.array([len(text.split()) for text in written], dtype=np.float64),
        tags={name: np.array(found, dtype=bool) for name, found in tags.items()},
    )


@cache
def _compile_letter_words() -> re.Pattern[str]:
    # \w leaves out combining marks, and would cut Hindi words at their vowel signs.
    marks = "".join(c for c in map(chr, range(0x300, 0x3100)) if unicodedata.category(c)[0] == "M")
    letters = rf"[^\W\d_]+(?:[{marks}]+[^\W\d_]*)*"
    return re.compile(rf"{letters}(?:'{letters})?")


def _extract_word_set(text: str) -> frozenset[str]:
    read = remove_contacts(text[:_MAX_CHARACTERS])
    plain = unicodedata.normalize("NFKC", read).lower().replace("’", "'")
    return frozenset(_compile_letter_words().findall(plain))


def _is_negation(word: str) -> bool:
    return word in _NEGATIONS or word.endswith("n't")


def _find_misspellings(unseen: set[str], counts: Counter[str]) -> set[str]:
    """Return the words that differ from a common word by a typo that seldom makes a real word.

    Such typos are two letters swapped, a letter doubled, and a letter added or dropped inside a
    long word. A replaced letter or a changed ending mostly gives a real word, and does not count.
    """
    common = {
        word
        for word, count in counts.items()
        if count >= _MIN_COMMON_COUNT and _MIN_MISSPELT_LENGTH <= len(word) <= _MAX_MISSPELT_LENGTH
    }
    long = {word for word in common if len(word) >= _MIN_DISTINCTIVE_LENGTH}
    typos = {typo for word in long for typo in _drop_inner_letters(word)}
    for word in common:
        for i in range(1, len(word) - 1):
            typos.add(word[:i] + word[i + 1] + word[i] + word[i + 2 :])
            typos.add(word[:i] + word[i] + word[i:])
    return {
        word
        for word in unseen
        if word.isalpha()
        and len(word) <= _MAX_MISSPELT_LENGTH
        and (word in typos or not long.isdisjoint(_drop_inner_letters(word)))
    }


def _drop_inner_letters(word: str) -> Iterator[str]:
    """Yield the word without each of its letters in turn, but for the first and the last two."""
    stem = word.removesuffix("ing")  # "staring" and "starting" are as close as "star" and "start"
    if stem == word or len(stem) >= _MIN_DISTINCTIVE_LENGTH - 1:
        yield from (word[:i] + word[i + 1 :] for i in range(1, len(word) - 2))


def _mixes_scripts(words: frozenset[str]) -> bool:
    """Return whether a word mixes scripts, or two scripts have several letters each."""
    letters = set("".join(words))
    if "".join(letters).isascii():
        return False
    # A lone letter of another script is mostly an ornament.
    several = [script for script, count in _count_scripts(letters).items() if count > 1]
    return len(several) > 1 or any(len(_count_scripts(set(word))) > 1 for word in words)


def _count_scripts(letters: set[str]) -> Counter[str]:
    scripts = (re.split("[ -]", unicodedata.name(c, ""))[0] for c in letters if c.isalpha())
    return Counter(_ONE_SCRIPT.get(name, name) for name in scripts if name not in ("", "MODIFIER"))
