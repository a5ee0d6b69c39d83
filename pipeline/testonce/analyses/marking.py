"""Texts with their differences marked, short enough for a table's cell."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import regex

from testonce.analyses.masking import shortened
from testonce.core.outputs import Outputs, P
from testonce.core.section import Mark, Marked
from testonce.metrics.alignment import Step, align
from testonce.metrics.words import UNSPACED, WORD

_PIECE = regex.compile(rf"(?:{WORD.pattern}|\X) ?", regex.V1)
_SPACED_WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|[\S--{UNSPACED}]+", regex.V1)
_SPACED_LETTER = regex.compile(rf"[\w--{UNSPACED}]", regex.V1)
_MORE = "…"


def row_name(outputs: Outputs[P], position: int) -> str:
    return str(outputs.sample.rows[position] if outputs.ids is None else outputs.ids[position])


def word_count(text: str) -> int:
    """Each character of an unspaced script counts as a word."""
    return len(_SPACED_WORD.findall(text))


def pieces(text: str) -> list[str]:
    """Words, signs and the characters of unspaced scripts, each with the space after it."""
    found: list[str] = _PIECE.findall(" ".join(text.split()))
    if found and not regex.match(UNSPACED, found[-1]):
        found[-1] += " "  # the other text may go on from here
    return found


def aligned(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Step]:
    """Align pieces, whatever space follows them."""
    said, heard = iter(reference), iter(hypothesis)
    steps = align([piece.rstrip() for piece in reference], [piece.rstrip() for piece in hypothesis])
    return [(a and next(said), b and next(heard)) for a, b in steps]


def differs(step: Step) -> bool:
    said, heard = step
    return said is None or heard is None or said.rstrip() != heard.rstrip()


def marked(steps: Iterable[Step], *, with_replaced: bool = True) -> Marked:
    """The hypothesis, and where it differs, first what the reference has.

    Without `with_replaced`, reference words are shown only where nothing stands in their place.
    """
    spans: list[tuple[str, Mark]] = []
    for different, stretch in groupby(steps, differs):
        said, heard = ("".join(filter(None, side)) for side in zip(*stretch, strict=True))
        if different and (with_replaced or not heard):
            # The hypothesis may have no space here, as before a full stop.
            abuts = spans and not spans[-1][0] and _SPACED_LETTER.match(said)
            spans += [(" " if abuts else "", "same"), *_span(said, "removed")]
        spans += _span(heard, "added" if different else "same")
    return _tidied(spans)


def pointed_at(text: str, start: int, end: int, reach: int) -> Marked:
    """One stretch of a text marked, with about `reach` characters on either side."""
    before, after = text[:start], text[end:]
    if len(before) > reach:
        before = _MORE + before[-reach:]
    found = _span(shortened(text[start:end], 2 * reach), "added")
    return _tidied([(before, "same"), *found, (shortened(after, reach), "same")])


def _span(text: str, mark: Mark) -> list[tuple[str, Mark]]:
    """The space after a difference is no part of it."""
    core = text.rstrip()
    return [(core, mark), (text[len(core) :], "same")]


def _tidied(spans: Iterable[tuple[str, Mark]]) -> Marked:
    runs = groupby((span for span in spans if span[0]), key=lambda span: span[1])
    joined = [("".join(text for text, _ in run), mark) for mark, run in runs]
    if joined and joined[-1][1] == "same":
        last = joined.pop()[0].rstrip()
        joined += [(last, "same")] * bool(last)
    return Marked(spans=joined)
