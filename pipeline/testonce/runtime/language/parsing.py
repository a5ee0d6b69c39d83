"""Find the label or the option that a model's written answer names.

An answer that names none, or leaves the choice open, is unparsable. It is never guessed at.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

_REASONING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
_MARKUP = r"""[\s*`"'“”‘’$(\[{]*"""
_CLOSING = r"""[*`"'“”‘’$)\]}]*"""
_ENDS = re.compile(rf"{_CLOSING}[ \t]*(?:[.,;:!\r\n(–—]|- |\Z)")
_VERB = r"(?:is|would be|should be|must be|will be)"
_ANNOUNCED = re.compile(
    rf"\b(?:answer|label|class|category|intent){_CLOSING}\s*(?:{_VERB}\s*:?|[:=]){_MARKUP}\Z", re.I
)
_NEGATED = re.compile(
    rf"(?:\b(?:not|no|non|neither|nor|never)|n['’]t)(?:[ -]\w+)?[ -]{_MARKUP}\Z", re.I
)
_ALTERNATIVE = re.compile(rf"{_CLOSING}\s*(?:,|/|,? ?or\b|,? ?and\b){_MARKUP}", re.I)
_LOOK_BEHIND = 40  # characters


class Mention(NamedTuple):
    """A label's position among the labels, and where it stands in a text."""

    code: int
    start: int
    end: int


def find_label(text: str, labels: Sequence[str]) -> Mention | None:
    """Return the label that an answer gives, or None if it is unparsable.

    That is the label which opens it, or follows the last "Answer:", or is the only one named.

    >>> find_label("It is not spam, so: Card arrival.", ["spam", "card_arrival"]).code
    1
    """
    text = _REASONING.sub(lambda found: " " * len(found[0]), text)
    named = [
        Mention(int(str(found.lastgroup)[1:]), *found.span())
        for found in _compile_labels(tuple(labels)).finditer(text)
    ]
    undecided = {
        mention
        for first, second in pairwise(named)
        if first.code != second.code and _ALTERNATIVE.fullmatch(text, first.end, second.start)
        for mention in (first, second)
    }

    def follows(pattern: re.Pattern[str], mention: Mention) -> bool:
        return bool(pattern.search(text, max(mention.start - _LOOK_BEHIND, 0), mention.start))

    # "no", "a" and "1" are also ordinary words, so they count only at the end of a clause.
    named = [
        each
        for each in named
        if not follows(_NEGATED, each)
        and (each.end - each.start > 2 or _ENDS.match(text, each.end))
    ]
    if not named:
        return None
    first, announced = named[0], [each for each in named if follows(_ANNOUNCED, each)]
    if re.fullmatch(_MARKUP, text[: first.start]) and _ENDS.match(text, first.end):
        chosen = first
    elif announced:
        chosen = announced[-1]
    elif len({each.code for each in named}) == 1:
        chosen = first
    else:
        return None
    return None if chosen in undecided else chosen


def fold_label(label: str) -> str:
    """Return a label without the differences that `find_label` ignores: case and separators."""
    return re.sub(r"(?<=\w)[\s_-]+", " ", label.strip()).casefold()


@lru_cache(maxsize=8)
def _compile_labels(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Compile a pattern with a group for each label. The longest label that fits wins."""
    groups = []
    for code in sorted(range(len(labels)), key=lambda code: -len(labels[code])):
        label = labels[code].strip()
        words = re.split(r"(?<=\w)[\s_-]+", label.rstrip("?!.") or label)
        groups.append(f"(?P<c{code}>{'[ _-]+'.join(map(re.escape, words))})")
    return re.compile(rf"(?<!\w)(?:{'|'.join(groups)})(?!\w|\.\d)", re.IGNORECASE)


_OPTION = rf"{_MARKUP}(?i:(?:option|choice|letter)\b{_MARKUP})?"
_LETTER = r"(?P<letter>[A-Za-z])(?![\w'’]|[-.]\w)"
_HEDGE = r"(?:(?:clearly|therefore|thus|definitely|probably|(?:most )?likely),? )?"
_STATEMENT = re.compile(
    rf"(?i:\banswer{_CLOSING}(?: to (?:the|this) question| here)?\s*(?:{_VERB}\s*{_HEDGE}:?|[:=-])"
    rf"|\b(?:correct|right|best) (?:option|choice|letter){_CLOSING}\s*(?:{_VERB}\s*:?|:)"
    r"|\bI(?:['’]d|['’]ll| would| will)? (?:choose|pick|select|go with|say)\b"
    r"|\\boxed\{(?:\\\w+\{)?|<answer>)"
)
_STATED_LETTER = re.compile(_OPTION + _LETTER)
_APPROVED_LETTER = re.compile(
    rf"(?<![\w'’]){_LETTER}{_CLOSING} is (?:the )?(?:correct|right|best|answer)\b"
)
_LISTED_LETTER = re.compile(rf"^{_MARKUP}([A-Z])[.):]", re.MULTILINE)
_ALONE_ON_ITS_LINE = re.compile(r"[A-Z]\.? *\r?\n\r?\n")
_SECOND_LETTER = re.compile(rf"{_ALTERNATIVE.pattern}(?:[B-HJ-Z]\b|A\b(?! [a-z]))")
_FIRST_LETTER = re.compile(rf"\b[A-Z]{_ALTERNATIVE.pattern}\Z")
_AFTER_LETTER = re.compile(r" (?:because|since|as|which|is)\b")


def find_option(text: str, options: Sequence[str] | None = None) -> int | None:
    """Return the position of the option that an answer chooses, or None if it is unparsable.

    The last statement such as "The answer is C" counts, or else a letter that opens the answer.
    With `options`, an option's own text counts too, and a letter beyond them does not.

    >>> [find_option(text) for text in ("The answer is C.", "(b)", "A or B", "I don't know")]
    [2, 1, None, None]
    """
    text = _REASONING.sub("", text).strip()
    if _ALONE_ON_ITS_LINE.match(text):  # a model that does not chat goes on to other questions
        text = text.partition("\n")[0]
    starts = [found.end() for found in _STATEMENT.finditer(text)][::-1]
    if len(set(_LISTED_LETTER.findall(text))) < 2:  # or it only repeats the options
        starts.append(0)
    for start in starts:
        if start == 0 and _APPROVED_LETTER.search(text):
            break
        if (found := _STATED_LETTER.match(text, start)) and _is_letter(text, found):
            if _SECOND_LETTER.match(text, found.end()):
                return None
            if (position := _to_position(found["letter"], options)) is not None:
                return position
        if (position := _match_option(text[start:], options or ())) is not None:
            return position
    approvals = list(_APPROVED_LETTER.finditer(text))
    if len({approved["letter"] for approved in approvals}) != 1:
        return None
    approved = approvals[0]
    before = text[: approved.start()]
    if _FIRST_LETTER.search(before) or _NEGATED.search(before) or approved["letter"].islower():
        return None
    return _to_position(approved["letter"], options)


def _is_letter(text: str, found: re.Match[str]) -> bool:
    """Tell an option's letter from the words "A" and "I", and from a variable such as x."""
    if _ENDS.match(text, found.end()) or text.startswith((")", "]", "}", "<"), found.end()):
        return True
    if found["letter"] in "AI":
        return bool(_AFTER_LETTER.match(text, found.end()))
    return found["letter"].isupper() and found.start() > 0


def _to_position(letter: str, options: Sequence[str] | None) -> int | None:
    position = LETTERS.index(letter.upper())
    return position if position < len(LETTERS if options is None else options) else None


def _match_option(answer: str, options: Sequence[str]) -> int | None:
    def plain(text: str) -> str:
        return " ".join(text.casefold().split()).strip("*`\"' ").rstrip(".*`\"' ")

    line = plain(answer.strip().partition("\n")[0])
    same = [position for position, option in enumerate(options) if line and plain(option) == line]
    return same[0] if len(same) == 1 else None
