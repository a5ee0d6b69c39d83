"""Parse CoNLL files: a token a line with its tag in the last field, and blank lines between."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from testonce.core.errors import InputError
from testonce.data.readers.lines import LineFile
from testonce.runtime.entities import OUTSIDE, has_position

_DOCUMENT = re.compile(r"-DOCSTART-|#\s*(newdoc|begin document)\b")
_COMMENT = re.compile(r"#\s*[\w. -]+=|# \S+ \S")
_FIELDS = re.compile(r"[ \t]+")  # a token may hold other white space


@dataclass
class ConllSentence:
    """The fields of each token of one sentence."""

    line: int
    document: int
    fields: list[list[str]] = field(default_factory=list)

    @property
    def tokens(self) -> list[str] | None:
        """The tokens, or None in a file of tags alone. A field that counts them is skipped."""
        if all(len(row) == 1 for row in self.fields):
            return None
        is_numbered = all(
            len(row) > 2 and row[0] == str(number) for number, row in enumerate(self.fields, 1)
        )
        return [row[is_numbered] if len(row) > 1 else "_" for row in self.fields]

    def tags(self, place: int = -1) -> list[str]:
        """Return the field at `place` of each token."""
        return [row[place] for row in self.fields]


def parse_conll(file: LineFile) -> list[ConllSentence]:
    """Return a file's sentences. `-DOCSTART-` and `# newdoc` begin a document."""
    sentences: list[ConllSentence] = []
    document, is_open = 0, False
    for number, written in enumerate(file.lines, 1):
        line = written.strip(" \t\r")
        fields = _FIELDS.split(line)
        is_tagged = fields[-1] == OUTSIDE or has_position(fields[-1])
        if _DOCUMENT.match(line):
            document, is_open = document + 1, False
        elif not line.strip():
            is_open = False
        elif is_open or not line.startswith("#") or (is_tagged and not _COMMENT.match(line)):
            if not is_open:
                sentences.append(ConllSentence(number, document))
            sentences[-1].fields.append(fields)
            is_open = True
    if not sentences:
        raise InputError(f"{file.name} holds no tokens. It needs a token and its tag on each line.")
    return sentences


def require_aligned(
    system: Sequence[ConllSentence], references: Sequence[ConllSentence], names: tuple[str, str]
) -> str | None:
    """Raise unless two files have the same sentences. Return a note if some tokens differ."""
    changed = total = 0
    for own, true in zip(system, references, strict=False):
        if len(own.fields) != len(true.fields):
            raise InputError(
                f"{names[0]}, line {own.line}: this sentence has {len(own.fields)} tokens, but the "
                f"one at line {true.line} of {names[1]} has {len(true.fields)}. Give a tag for "
                "every token, and a blank line after every sentence."
            )
        if own.tokens and true.tokens:
            changed += sum(a != b for a, b in zip(own.tokens, true.tokens, strict=True))
            total += len(true.fields)
    if len(system) != len(references):
        raise InputError(
            f"{names[0]} has {len(system):,} sentences, but {names[1]} has {len(references):,}. "
            "Give the same sentences in the same order."
        )
    if not changed:
        return None
    return (
        f"{changed:,} of {total:,} tokens in {names[0]} differ from those in {names[1]}. Tags are "
        "matched by position."
    )
