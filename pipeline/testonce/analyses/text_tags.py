"""Rule-based properties of texts: negation, misspelling, rare words, mixed scripts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.masking import without_contacts
from testonce.analyses.thinning import some_positions
from testonce.core.arrays import Bools, Floats, Ints
from testonce.core.outputs import P

_NEGATIONS = frozenset(
    {"no", "not", "never", "none", "nobody", "nothing", "nowhere", "neither", "nor", "without"}
    | {"cannot", "cant", "dont", "doesnt", "didnt", "isnt", "wasnt", "arent", "werent", "wont"}
    | {"hasnt", "havent", "hadnt", "couldnt", "wouldnt", "shouldnt", "aint"}
)
_ONE_SCRIPT = dict.fromkeys(("HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC"), "CJK")
_VOCABULARY_TEXTS = 20_000
_CHARACTERS_READ = 5_000
_COMMON = 5
_SHORTEST_MISSPELT, _LONGEST_MISSPELT = 4, 24


@dataclass(frozen=True)
class Texts:
    """One text column, row by row."""

    words: list[frozenset[str]]
    lengths: Floats
    """In words, as separated by spaces."""
    tags: dict[str, Bools]
    """By what the text contains, such as "a negation"."""

    def take(self, positions: Ints) -> "Texts":
        tags = {name: found[positions] for name, found in self.tags.items()}
        return Texts([self.words[i] for i in positions], self.lengths[positions], tags)


def read_texts(context: Context[P]) -> dict[str, Texts]:
    """Tag each text feature. What is rare is judged by the training rows, where they are known."""
    rows = context.rows
    known = rows if context.probe is None else context.probe.train
    columns = sorted(rows.roles.named("text"))
    if not columns:
        return {}
    by_content = np.argsort(known.content, kind="stable")
    vocabulary = known.frame.iloc[by_content[some_positions(len(known), _VOCABULARY_TEXTS)]]
    return {name: tag_texts(rows.frame[name], vocabulary[name]) for name in columns}


def tag_texts(texts: "pd.Series[str]", known: "pd.Series[str]") -> Texts:
    """A text that is among `known`, by its index, does not vouch for its own words."""
    written = texts.fillna("").tolist()
    words = [_words(text) for text in written]
    counts = Counter(word for text in known.dropna() for word in _words(text))
    unseen = [
        [word for word in row if counts[word] <= int(own)]
        for row, own in zip(words, texts.index.isin(known.index), strict=True)
    ]
    misspelt = _misspelt({word for row in unseen for word in row}, counts)
    tags = {
        "a negation": [any(map(_negates, row)) for row in words],
        "a likely misspelling": [not misspelt.isdisjoint(row) for row in unseen],
        "a rare word": [not misspelt.issuperset(row) for row in unseen],
        "mixed scripts": [_mixes_scripts(row) for row in words],
    }
    return Texts(
        words=words,
        lengths=np.array([len(text.split()) for text in written], dtype=np.float64),
        tags={name: np.array(found, dtype=bool) for name, found in tags.items()},
    )


@cache
def _word_pattern() -> re.Pattern[str]:
    # \w leaves out combining marks, and would cut Hindi words at their vowel signs.
    marks = "".join(c for c in map(chr, range(0x300, 0x3100)) if unicodedata.category(c)[0] == "M")
    letters = rf"[^\W\d_]+(?:[{marks}]+[^\W\d_]*)*"
    return re.compile(rf"{letters}(?:'{letters})?")


def _words(text: str) -> frozenset[str]:
    read = without_contacts(text[:_CHARACTERS_READ])
    plain = unicodedata.normalize("NFKC", read).lower().replace("’", "'")
    return frozenset(_word_pattern().findall(plain))


def _negates(word: str) -> bool:
    return word in _NEGATIONS or word.endswith("n't")


def _misspelt(unseen: set[str], counts: Counter[str]) -> set[str]:
    """Words one slip away from a common word, other than by an added ending."""
    common = {w for w, count in counts.items() if count >= _COMMON and len(w) <= _LONGEST_MISSPELT}
    gapped = {gap for word in common for gap in _gaps(word)}
    shortened = {before + after for before, after in gapped if after}

    def slipped(word: str) -> bool:
        return word in shortened or any(
            (before, after) in gapped
            or (after and before + after in common)
            or before + after[:1] + word[len(before)] + after[1:] in common
            for before, after in _gaps(word)
        )

    return {w for w in unseen if _SHORTEST_MISSPELT <= len(w) <= _LONGEST_MISSPELT and slipped(w)}


def _gaps(word: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each letter."""
    return ((word[:i], word[i + 1 :]) for i in range(len(word)))


def _mixes_scripts(words: frozenset[str]) -> bool:
    letters = "".join(words)
    if letters.isascii():
        return False
    names = (unicodedata.name(c, "") for c in set(letters) if c.isalpha())
    scripts = {re.split("[ -]", name)[0] for name in names} - {"", "MODIFIER"}
    return len({_ONE_SCRIPT.get(script, script) for script in scripts}) > 1
