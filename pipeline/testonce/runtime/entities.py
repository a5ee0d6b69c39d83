"""Read tags as entities, and write entities as tags.

A sentence's tokens, and likewise its tags, are held as one text: see `join_items`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
UNTYPED = "entity"
"""The type of entities whose tags name none, as `B` and `I` alone do not."""

_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?", flags=re.DOTALL)
_SYNONYMS = {"L": "E", "U": "S", "M": "I"}  # of BILOU and BMES


def join_items(items: Sequence[str]) -> str:
    """Write tokens or tags as one text: with spaces between, or as JSON where that is ambiguous.

    >>> join_items(["New", "York"]), join_items(["New York"])
    ('New York', '["New York"]')
    """
    text = " ".join(items)
    return text if items and split_items(text) == list(items) else json.dumps(list(items))


def split_items(text: str) -> list[str]:
    """Read what `join_items` wrote."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError):
            return [str(item) for item in json.loads(text)]
    return text.split()


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str]:
    """Return a tag's position, one of B, I, E, S and O, and its type.

    A bare type, as in the IO scheme, is inside an entity.

    >>> parse_tag("B-creative-work"), parse_tag("U-PER"), parse_tag("PER")
    (('B', 'creative-work'), ('S', 'PER'), ('I', 'PER'))
    """
    if tag == OUTSIDE:
        return OUTSIDE, ""
    if (match := _TAG.fullmatch(tag)) is None:
        return "I", tag
    return _SYNONYMS.get(match[1], match[1]), match[2] or UNTYPED


def has_position(tag: str) -> bool:
    """Return whether a tag says where in an entity its token is."""
    return _TAG.fullmatch(tag) is not None


class Entity(NamedTuple):
    """The tokens from `start` up to but not including `end`, and their type."""

    start: int
    end: int
    type: str


def find_entities(tags: Sequence[str], scheme: str | None = None) -> list[Entity]:
    """Return a sentence's entities as conlleval reads them, or those well formed in `scheme`.

    The schemes are IOB2, IOE2 and IOBES, of which BILOU is another spelling.

    >>> find_entities(["I-PER", "I-PER", "B-LOC"], "IOB2")
    [Entity(start=2, end=3, type='LOC')]
    """
    parsed, entities, start = [*map(parse_tag, tags), (OUTSIDE, "")], [], None
    for place, (position, kind) in enumerate(parsed):
        before, earlier_kind = parsed[place - 1]
        if start is not None and (position in "BSO" or before in "ES" or kind != earlier_kind):
            first = parsed[start][0]
            is_valid = {
                "IOB2": first == "B",
                "IOE2": before == "E",
                "IOBES": first == "S" or (first, before) == ("B", "E"),
            }
            if scheme is None or is_valid[scheme]:
                entities.append(Entity(start, place, earlier_kind))
            start = None
        if start is None and position != OUTSIDE:
            start = place
    return entities


def write_tags(entities: Iterable[Entity], length: int, scheme: str = "IOB2") -> list[str]:
    """Return the tags of a sentence with these entities."""
    tags = [OUTSIDE] * length
    for start, end, kind in entities:
        positions = ["I"] * (end - start)
        if scheme != "IOE2":
            positions[0] = "B"
        if scheme != "IOB2":
            positions[-1] = "S" if positions[-1] == "B" else "E"
        tags[start:end] = [f"{position}-{kind}" for position in positions]
    return tags


def rename_types(tags: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """Give the tags' types other names. A type that is renamed `O` is no entity."""

    def rename(tag: str) -> str:
        if (name := names.get(kind := parse_tag(tag)[1])) is None:
            return tag
        return name if name == OUTSIDE else tag.removesuffix(kind) + name

    return [rename(tag) for tag in tags]
