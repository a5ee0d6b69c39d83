"""Find the numbers and names that a text mentions, and match them across notations."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import regex

from testonce.metrics.text.tokens import WORD

Span = tuple[int, int]
"""A range of characters in a text."""

_NUMBER = regex.compile(r"\d{1,3}(?:(?:\s|, )\d{3})+(?!\d)|\d+(?:[.,:/'’٫٬-]\d+)*")
_DIGITS = regex.compile(r"\d+")
_SPACED_DECIMAL = regex.compile(r"\d+ ?[.,] \d+")
_SCALED = regex.compile(r"(?i)(\d+(?:\.\d+)?) ?(k|thousand|million|billion)\b")
_AFTERNOON = regex.compile(r"(?i)\b(\d\d?)(?:[.:]\d\d)? ?p\.?m\b")
_CENTURY = regex.compile(r"\b(\d\d)00'?s\b")
_YEARS = regex.compile(r"\b((?:19|20)\d\d)[-–](\d\d)\b(?![-–])")
_SCALES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9}
# The digits of MP3, Covid-19 and 3D belong to a word. A lone 0 or 1 often stands for "no" or "a".
_NO_QUANTITY = regex.compile(
    r"(?<=\p{Lu}|\p{Ll}{2}|\p{Lu}\p{Ll}*-|\p{L}[_^(])\d|\d[Dd]\b|[01](?![.,:/]?\d|,? \d{3})"
)
_NUMBER_WORDS = {
    word: value
    for values, words in (
        (range(11), "zero one two three four five six seven eight nine ten"),
        (
            range(11, 20),
            "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen",
        ),
        (range(20, 101, 10), "twenty thirty forty fifty sixty seventy eighty ninety hundred"),
        (range(1, 11), "first second third fourth fifth sixth seventh eighth ninth tenth"),
        ((2, 2, 2, 3, 3, 4), "twice double ii triple iii iv"),
        ((10, 12, 50, 100, 1000), "decade dozen half century thousand"),
    )
    for value, word in zip(values, words.split(), strict=True)
}

_CAPITALISED = regex.compile(r"(?<![\p{L}\p{N}-])\p{Lu}[\p{L}\p{M}]+(?![\p{L}\p{M}\p{N}])")
_INSIDE_SENTENCE = regex.compile(r"(?<=[\p{L}\p{N},;] )")
_SPACED_WORD = regex.compile(r"(?<=[\p{L}\p{N},;] )\p{L}")
_USED_AS_NAME = regex.compile(r"['’]s\b| et al\b| \p{Lu}\p{Ll}")
_ORDINARY_ENDINGS = ("ing", "ed", "ly", "s", "ive", "al", "ion", "able", "ful", "ment", "ize")
_MAX_ACRONYM_LETTERS = 4
_MAX_CAPITALISED_SHARE = 0.2
"""Where more of the words are capitalised, as in German or in titles, capitals mark no names."""
_MIN_VOCABULARY = 2_000
"""Texts with fewer distinct words lack too many ordinary ones for a new word to be a name."""


def find_numbers(text: str) -> list[tuple[str, Span]]:
    """Return each quantity that a text states in digits, with its span."""
    return [
        (match[0], match.span())
        for match in _NUMBER.finditer(text)
        if not _NO_QUANTITY.match(text, match.start())
    ]


def read_quantities(text: str, words: Iterable[str]) -> set[str]:
    """Return every reading of a text's numbers, since languages group digits differently."""
    numbers = [*_NUMBER.findall(text), *_SPACED_DECIMAL.findall(text)]
    read = {each for n in numbers for each in (join_digits(n), *_split_digit_groups(n))}
    read |= {str(int(Decimal(n) * _SCALES[unit.casefold()])) for n, unit in _SCALED.findall(text)}
    read |= {first[:2] + last for first, last in _YEARS.findall(text)}
    read |= {str(int(hour) + 12) for hour in _AFTERNOON.findall(text)}
    read |= {str(int(hundreds) + 1) for hundreds in _CENTURY.findall(text)}
    return read | {str(_NUMBER_WORDS[word]) for word in words if word in _NUMBER_WORDS}


def join_digits(number: str) -> str:
    """Return a number's digits, in ASCII and without separators or leading zeros."""
    return _split_digit_groups("".join(_DIGITS.findall(number)))[0]


def is_among(number: str, quantities: set[str]) -> bool:
    """Return whether a number is one of `quantities`, in any reading.

    17:00 is among 17, and 3/4/2020 among 4, 3 and 2020; but 5,000 is not among 5.
    """
    parts = _split_digit_groups(regex.sub(r"[.,:]00?$", "", number))
    if years := _YEARS.fullmatch(number):  # 1986-88 is among 1986 and 1988
        parts[1] = years[1][:2] + years[2]
    is_list = regex.search(r"[:/-]|, (?!0)|\.\d+\.\d\d(\d\d)?$", number)
    is_compound = len(parts) == 1 or bool(is_list)
    return join_digits(number) in quantities or (is_compound and set(parts) <= quantities)


def is_scaled_among(text: str, start: int, quantities: set[str]) -> bool:
    """Return whether a number such as "1.5 million" starts there and is among `quantities`."""
    scaled = _SCALED.match(text, start)
    return scaled is not None and not quantities.isdisjoint(read_quantities(scaled[0], ()))


def _split_digit_groups(number: str) -> list[str]:
    digits = ("".join(str(int(digit)) for digit in part) for part in _DIGITS.findall(number))
    return [part.lstrip("0") or "0" for part in digits]


@dataclass(frozen=True)
class NameFinder:
    """A finder of proper names, suited to how the sources and references use capitals."""

    known: frozenset[str] = frozenset()
    """The words that these texts use as names."""
    ordinary: frozenset[str] = frozenset()
    """The words that they write in lower case."""
    capitalises_nouns: bool = False
    """Whether only the known names count, as in German."""

    @classmethod
    def of(cls, references: Sequence[str], sources: Sequence[str]) -> Self | None:
        """Build a finder, or return None if capitals do not mark names in these texts."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        if all(text == text.lower() for text in references):
            return None
        words = set(WORD.findall("\n".join([*references, *sources])))
        ordinary = frozenset(filter(str.islower, words)) | ENGLISH_STOP_WORDS
        if _capitalised_share(references) <= _MAX_CAPITALISED_SHARE:
            return cls(frozenset(_list_inner_capitals([*references, *sources])), ordinary)
        if not 0 < _capitalised_share(sources) <= _MAX_CAPITALISED_SHARE:
            return None
        names = set(_list_inner_capitals(sources))
        for reference, source in zip(references, sources, strict=True):
            # A noun of both languages is a translation of other words too.
            names -= {word for word in WORD.findall(reference) if word not in source}
        return cls(frozenset(names), ordinary, capitalises_nouns=True)

    def find(self, text: str) -> Iterator[tuple[str, Span]]:
        """Yield each name in a text, and its span."""
        is_title = not self.capitalises_nouns and _is_title(text)
        for match in _CAPITALISED.finditer(text):
            word = match[0]
            is_gloss = text.endswith("(", 0, match.start())  # it restates the words before it
            if is_gloss or self._is_ordinary(word) or _is_acronym(word):
                continue
            if self.capitalises_nouns or is_title:
                is_name = word in self.known
            elif _INSIDE_SENTENCE.match(text, match.start()):
                is_name = True
            else:
                is_name = self._opens_with_name(word, text, match.end())
            if is_name:
                yield word, match.span()

    def _is_ordinary(self, word: str) -> bool:
        return not self.ordinary.isdisjoint((word.lower(), f"{word.lower()}s"))

    def _opens_with_name(self, word: str, text: str, end: int) -> bool:
        """Return whether a sentence's first word is a name, which its capital does not show."""
        if word in self.known:
            return True
        if word.endswith(_ORDINARY_ENDINGS):
            return False
        return len(self.ordinary) >= _MIN_VOCABULARY or bool(_USED_AS_NAME.match(text, end))


def _is_acronym(word: str) -> bool:
    """Return whether a word is like TV or GANs, which mostly shortens words of the source."""
    letters = word.removesuffix("s")
    return len(letters) <= _MAX_ACRONYM_LETTERS and not letters[1:].islower()


def _is_title(text: str) -> bool:
    return len(_list_inner_capitals([text])) >= 4 and _capitalised_share([text]) > 0.5


def _list_inner_capitals(texts: Iterable[str]) -> list[str]:
    """List the capitalised words that do not open a sentence."""
    joined = "\n".join(texts)
    return [
        m[0] for m in _CAPITALISED.finditer(joined) if _INSIDE_SENTENCE.match(joined, m.start())
    ]


def _capitalised_share(texts: Sequence[str]) -> float:
    return len(_list_inner_capitals(texts)) / max(len(_SPACED_WORD.findall("\n".join(texts))), 1)
