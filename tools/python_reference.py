"""Generate docs/reference/python.md from the docstrings of the package's public names."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import griffe

import testonce

INTRODUCTION = """\
# Python

<!-- Generated: python -m tools.python_reference > docs/reference/python.md -->

This page lists every name that `testonce` exports. These names, and what the manual says of them,
keep working in later versions. [Notebooks and scripts](../operations/python.md) shows how to use
them, and [Configuration](config.md) lists the settings that the functions take.
"""

CHAPTERS = {
    "Running": ("run", "score", "split", "compare"),
    "Earlier runs": ("runs", "load"),
    "Deployed models": ("retrain", "monitor", "history"),
    "One metric from arrays": ("measure", "measure_difference"),
    "Results": ("Result", "SealedSplit", "Finding"),
    "Errors": ("TestonceError", "InputError", "LeakageError", "SpentTestSetError", "GateError"),
}
_RETURNED_CLASSES = {"Result": "api.result.DeployedModel"}
"""Classes that are not exported but reach the user, by the name that they follow on the page."""

_TABLE_HEADINGS = {"parameters": "Parameter", "attributes": "Attribute"}


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _render_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = list(headings)
    lines = [head, ["---"] * len(head), *rows]
    cells = ((_one_line(cell).replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _render_section(section: Any, docstring: str) -> Iterator[str]:
    kind = section.kind.value
    if kind == "text":
        yield section.value
    elif kind in _TABLE_HEADINGS:
        # griffe would format the types as Python, which makes "array - like" of "array-like".
        types = dict(re.findall(r"^(\S+) : (.*)", docstring, re.MULTILINE))
        rows = ([f"`{it.name}`", types.get(it.name, ""), it.description] for it in section.value)
        yield _render_table([_TABLE_HEADINGS[kind], "Type", "Meaning"], rows)
    elif kind == "returns":
        for item in section.value:
            yield f"**Returns** `{item.annotation or item.name}`. {_one_line(item.description)}"
    elif kind == "raises":
        rows = ([f"`{item.annotation}`", item.description] for item in section.value)
        yield _render_table(["Raises", "When"], rows)
    elif kind == "examples":
        for part, text in section.value:
            yield f"```pycon\n{text}\n```" if part.value == "examples" else text
    elif kind == "admonition":
        yield f"**{section.title}.** {section.value.description}"
    else:
        raise ValueError(f"The reference cannot show a docstring's {kind} section.")


def _render_docstring(member: Any) -> Iterator[str]:
    for section in member.docstring.parse("numpy", warnings=False):
        yield from _render_section(section, member.docstring.value)


def _render_signature(name: str, function: Any) -> str:
    words: list[str] = []
    for parameter in function.parameters:
        kind = parameter.kind.name
        if kind == "keyword_only" and not any(word.startswith("*") for word in words):
            words.append("*")
        if stars := {"var_positional": "*", "var_keyword": "**"}.get(kind):
            words.append(stars + parameter.name)
        elif parameter.name != "self":
            default = "" if parameter.default is None else f"={parameter.default}"
            words.append(parameter.name + default)
    return f"```text\n{name}({', '.join(words)})\n```"


def _render_member(name: str, member: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if member.is_function:
        yield _render_signature(f"testonce.{name}", member)
    yield from _render_docstring(member)
    if not member.is_class:
        return
    public = [m for m in member.members.values() if m.docstring and not m.name.startswith("_")]
    if values := [[f"`{m.name}`", m.docstring.value] for m in public if m.is_attribute]:
        yield _render_table(["Property", "Meaning"], values)
    for method in (m for m in public if m.is_function):
        yield f"#### `{name}.{method.name}`"
        yield _render_signature(method.name, method)
        yield from _render_docstring(method)


def render_page() -> str:
    """Return the page as Markdown. The source is parsed, so nothing heavy is imported."""
    package = griffe.load("testonce", search_paths=[Path(testonce.__file__).parents[1]])
    parts = [INTRODUCTION.rstrip()]
    for chapter, names in CHAPTERS.items():
        parts.append(f"## {chapter}")
        for name in names:
            member = package[name]
            parts += _render_member(name, member.final_target)
            if path := _RETURNED_CLASSES.get(name):
                parts += _render_member(package[path].name, package[path])
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_page().encode())
