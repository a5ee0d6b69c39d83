"""Find likely flaws in a generated text, by rules that read its surface and not its meaning."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import regex
from rapidfuzz.distance import OSA

from testonce.metrics.text.tokens import WORD
from testonce.tasks.generation.analyses import mentions
from testonce.tasks.generation.analyses.mentions import NameFinder, Span

EMPTY, CUT_OFF, OMISSION = "empty", "cut off", "omission"
REPETITION, COPYING = "repetition", "copied from source"
NUMBER, DATE, NAME = "unsupported number", "unsupported date", "unsupported name"
RULES = {
    EMPTY: "The output is blank.",
    CUT_OFF: "It stops on a word that no sentence ends with, or well short of a translation's end.",
    OMISSION: "It has under 60% of the length that is due, or lacks a number that the references "
    "and the source share.",
    REPETITION: "It loops, or repeats six or more words, where source and references do not.",
    COPYING: "80% of its four-word runs are in the source, but under half of each reference's.",
    NUMBER: "It has a number that neither the source nor a reference has.",
    DATE: "The same for a year, a date in digits, or an English month or weekday.",
    NAME: "The same for a capitalised word that these texts never write in lower case.",
}
NEED_SOURCE = (COPYING, NUMBER, DATE, NAME)

_ENDED = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\p{Pi}\"'\s]*$")
_LAST_WORD = regex.compile(r"(?m)\w+(?=\s*[^\w\s'’-]|\s*$)")
_CAMEL_PART = regex.compile(r"\p{Lu}\p{Ll}+")
_DATE = regex.compile(r"(?:19|20)\d\d|\d{1,4}([./-])\d\d?\1\d{2,4}")
_DAYS_AND_MONTHS = {
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
    *("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"),
}
_NGRAM_SIZE = 4
_MAX_LOOP_WORDS = 5
_MIN_REFERENCE_WORDS = 8
"""Shorter references are not compared by length, since one word is a large share of them."""
_STEM_LENGTH = 4
_MIN_LONG_NAME = 8
"""A name of this many letters may differ by two edits from the same one, misspelt."""
_MIN_OPEN_WORD_COUNT = 50
"""A word that is this common and never comes before punctuation needs another word after it."""
_MAX_TRANSLATION_RATIO = 2
"""Sources that are longer than their references by more than this factor are being summarised."""
_PLACEHOLDER = "unk"


@dataclass(frozen=True)
class Conventions:
    """What all references and sources show about how an output should be written."""

    names: NameFinder | None = None
    """The finder of names, or None if there are no sources or capitals do not mark names."""
    open_words: frozenset[str] = frozenset()
    """The words that a sentence cannot end with, such as "the"."""
    length_ratio: float | None = None
    """The letters of a reference for each letter of its source, unless it is a summary."""

    @classmethod
    def of(cls, references: Sequence[str], sources: Sequence[str] | None) -> Self:
        """Learn the conventions from each row's first reference and its source."""
        text = "\n".join(references).casefold()
        counts = Counter(WORD.findall(text))
        endings = Counter(_LAST_WORD.findall(text))
        open_words = frozenset(
            word
            for word, count in counts.items()
            if count >= _MIN_OPEN_WORD_COUNT * (1 + endings[word]) and 1 < len(word) <= _STEM_LENGTH
        )
        if sources is None:
            return cls(open_words=open_words)
        written, read = (sum(map(len, WORD.findall(" ".join(t)))) for t in (references, sources))
        ratio = written / read if 0 < read <= _MAX_TRANSLATION_RATIO * written else None
        return cls(NameFinder.of(references, sources), open_words, ratio)


class _ParsedText:
    """A text with its words, n-grams and numbers."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = [word.casefold() for word in WORD.findall(text)]
        self.length = sum(map(len, self.words))
        self.ngrams = Counter(zip(*(self.words[i:] for i in range(_NGRAM_SIZE)), strict=False))
        self.repeats = self.ngrams.total() - len(self.ngrams)

    @cached_property
    def ends_sentence(self) -> bool:
        return _ENDED.search(self.text[-20:]) is not None

    @cached_property
    def numbers(self) -> list[tuple[str, Span]]:
        return mentions.find_numbers(self.text)

    @cached_property
    def quantities(self) -> set[str]:
        return mentions.read_quantities(self.text, self.vocabulary)

    @cached_property
    def vocabulary(self) -> set[str]:
        return set(self.words)

    @cached_property
    def stems(self) -> set[str]:
        return {word[:_STEM_LENGTH] for word in self.words}

    @cached_property
    def loops(self) -> list[tuple[int, int]]:
        """The first and last word of each phrase that follows itself (one word: twice)."""
        words, loops = self.words, []
        for size in range(1, _MAX_LOOP_WORDS + 1) if len(self.vocabulary) < len(words) - 1 else ():
            matched = 0
            for index in range(size, len(words) + 1):
                if index < len(words) and words[index] == words[index - size]:
                    matched += 1
                    continue
                if matched >= max(size, 2) and self._is_loop(index - size, index - 1):
                    loops.append((index - matched, index - 1))
                matched = 0
        return loops

    def _is_loop(self, first: int, last: int) -> bool:
        """Return whether these words repeat earlier ones as written, unlike "end-to-end to"."""
        if self.words[last].isdigit() or set(self.words[first : last + 1]) == {_PLACEHOLDER}:
            return False
        size = last - first + 1
        earlier, later = (slice(*self.span(first - back, last - back)) for back in (size, 0))
        return self.text[earlier].count("-") == self.text[later].count("-")

    def has_name(self, written: str) -> bool:
        """Return whether the text has this name, if only inflected, shortened or misspelt."""
        name = written.casefold()
        if name[:_STEM_LENGTH] in self.stems or name[:3] in self.vocabulary:
            return True
        if written.isupper() and name in "".join(word[0] for word in self.words):
            return True
        parts = [part.casefold() for part in _CAMEL_PART.findall(written)]
        if len(parts) > 1 and all(any(w.startswith(part) for w in self.words) for part in parts):
            return True
        edits = 0 if len(name) <= _STEM_LENGTH else 1 if len(name) < _MIN_LONG_NAME else 2
        return any(OSA.distance(name, word) <= edits for word in self.vocabulary)

    def share_in(self, other: "_ParsedText") -> float:
        """Compute the share of this text's n-grams that `other` has too."""
        shared = sum(count for ngram, count in self.ngrams.items() if ngram in other.ngrams)
        return shared / max(self.ngrams.total(), 1)

    def span(self, first: int, last: int) -> Span:
        """Return the characters from the word `first` to the word `last`."""
        return self._spans[first][0], self._spans[last][1]

    @cached_property
    def _spans(self) -> list[Span]:
        return [match.span() for match in WORD.finditer(self.text)]


class FlawDetector:
    """One row's references and source, parsed once for the outputs of all systems."""

    def __init__(
        self, references: Iterable[str], source: str | None, conventions: Conventions
    ) -> None:
        self.references = [_ParsedText(text) for text in references]
        self.source = None if source is None else _ParsedText(source)
        self.known_texts = [*self.references, *([] if self.source is None else [self.source])]
        self.conventions = conventions

    def find_flaws(self, text: str) -> dict[str, Span]:
        """Return the first span of each flaw in an output, by the flaw's code."""
        if not text.strip():
            return {EMPTY: (0, 0)}
        output = _ParsedText(text)
        flaws = [*self._find_omission(output), *self._find_repetition(output)]
        if self.source is not None:
            flaws += [*self._find_copying(output, self.source), *self._find_unsupported(output)]
        return dict(reversed(flaws))

    def _find_omission(self, output: _ParsedText) -> Iterator[tuple[str, Span]]:
        shortest = min(self.references, key=lambda reference: reference.length)
        due, ratio = float(shortest.length), self.conventions.length_ratio
        is_translation = self.source is not None and ratio is not None
        if self.source is not None and ratio is not None:
            due = min(due, ratio * self.source.length)  # a reference may be wordy
        share = output.length / due if due and len(shortest.words) >= _MIN_REFERENCE_WORDS else 1
        ended = all(text.ends_sentence for text in self.known_texts)
        if self._stops_on_open_word(output) or (
            is_translation and ended and not output.ends_sentence and share < 0.7
        ):
            yield CUT_OFF, output.span(-1, -1) if output.words else (0, 0)
        elif share < 0.6 or self._lacks_a_number(output):
            yield OMISSION, (0, 0)

    def _stops_on_open_word(self, output: _ParsedText) -> bool:
        last = output.text.split()[-1]
        return (
            last in self.conventions.open_words
            and all(text.words[-1:] != [last] for text in self.references)
            # A language that ends its sentences with a particle may merely lack the full stop.
            and (self.conventions.length_ratio is None or output.length < self.references[0].length)
        )

    def _lacks_a_number(self, output: _ParsedText) -> bool:
        """Return whether the output lacks a number that the source and all references have.

        Small numbers are ignored, as any language may spell them out.
        """
        return self.source is not None and any(
            len(mentions.join_digits(number)) > 2
            and all(
                mentions.is_among(number, reference.quantities) for reference in self.references
            )
            and not mentions.is_among(number, output.quantities)
            for number, _ in self.source.numbers
        )

    def _find_repetition(self, output: _ParsedText) -> Iterator[tuple[str, Span]]:
        if output.loops and not any(text.loops for text in self.known_texts):
            yield REPETITION, output.span(*max(output.loops, key=lambda loop: loop[1] - loop[0]))
        elif output.repeats >= 3 + max(text.repeats for text in self.known_texts):
            ngram = list(output.ngrams.most_common(1)[0][0])
            last = max(
                index
                for index in range(len(output.words))
                if output.words[index : index + _NGRAM_SIZE] == ngram
            )
            yield REPETITION, output.span(last, last + _NGRAM_SIZE - 1)

    def _find_copying(self, output: _ParsedText, source: _ParsedText) -> Iterator[tuple[str, Span]]:
        if output.share_in(source) >= 0.8 and all(
            reference.share_in(source) < 0.5 for reference in self.references
        ):
            yield COPYING, (0, len(output.text))

    def _find_unsupported(self, output: _ParsedText) -> Iterator[tuple[str, Span]]:
        for number, span in output.numbers:
            known = {each for text in self.known_texts for each in text.quantities}
            if not (
                mentions.is_among(number, known)
                or mentions.is_scaled_among(output.text, span[0], known)
            ):
                yield DATE if _DATE.fullmatch(number) else NUMBER, span
        names = self.conventions.names
        for name, span in names.find(output.text) if names else ():
            if not any(text.has_name(name) for text in self.known_texts):
                yield DATE if name.casefold() in _DAYS_AND_MONTHS else NAME, span
