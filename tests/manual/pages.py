"""The fenced blocks of the README and docs/, and the commands in them."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PATHS = {"README": ROOT / "README.md"} | {
    path.relative_to(DOCS).with_suffix("").as_posix(): path for path in sorted(DOCS.rglob("*.md"))
}

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_FILE_HEADING = re.compile(r"(?:# @package .*\n)?# (\S+\.(?:yaml|py))(?:, run as: (.*))?")
_OPTIONAL = re.compile(r" \[[^]]*\]")


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The name that a block gives itself in its first line."""
        heading = _FILE_HEADING.match(self.text)
        return heading and heading[1]

    @property
    def is_config(self):
        """Whether it holds testonce's settings, and not those of an application in `app/`."""
        return self.language == "yaml" and not str(self.file).startswith("app/")

    def save(self, default):
        """Write it to the file that it names, or else to `default`."""
        path = Path(self.file or default)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text, encoding="utf-8")

    @property
    def lines(self):
        """Its shell commands. A block without a language may be output, so few of its lines are."""
        if heading := _FILE_HEADING.match(self.text):
            return [heading[2]] if heading[2] else []
        joined = re.sub(r"\s*\\\n\s*", " ", self.text)
        joined = re.sub(r"(?s)--data '.*?'", lambda body: body[0].replace("\n", ""), joined)
        lines = [re.sub(r"(^|\s+)# .*", "", line).strip() for line in joined.splitlines()]
        if self.language in ("sh", "bash"):
            return [line for line in lines if line]
        return [line for line in lines if not self.language and line.startswith("testonce ")]

    @property
    def commands(self):
        lines = [_demo() if line == "make demo" else line for line in self.lines]
        return [line for line in lines if line.startswith("testonce ")]


@cache
def blocks_of(page):
    text = PATHS[page].read_text(encoding="utf-8")
    return [Block(language, textwrap.dedent(body)) for language, body in _FENCE.findall(text)]


def commands_of(page):
    return [command for block in blocks_of(page) for command in block.commands]


def words_of(command):
    """What the shell passes on, less the parts that a synopsis marks as optional."""
    return shlex.split(_OPTIONAL.sub("", command))[1:]


def _demo():
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    return re.search(r"^demo:.*\n\t\S*/(testonce [^\\\n]*)", makefile, re.MULTILINE)[1].strip()
