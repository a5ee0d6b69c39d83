"""Generate docs/reference/commands.md from the command line's own help."""

import sys
import textwrap

from testonce.cli.main import COMMANDS, OVERVIEW

INTRODUCTION = """\
# Commands

<!-- Generated: python -m tools.commands_reference > docs/reference/commands.md -->

This page holds what `testonce --help` and `testonce COMMAND --help` print. A command's settings are
written `key=value`, and [Configuration](config.md) lists the keys. See also
[Hydra's flags](../operations/hydra.md#flags) and the [exit codes](exit-codes.md).
"""


def _fence(text: str) -> str:
    return f"```text\n{textwrap.dedent(text).strip()}\n```"


def render_page() -> str:
    """Return the page as Markdown, with each command's synopsis, purpose and examples."""
    parts = [INTRODUCTION.rstrip(), _fence(OVERVIEW)]
    for name, help_text in COMMANDS.items():
        synopsis, *purpose, examples = help_text.split("\n\n")
        parts += [f"## `{name}`", _fence(synopsis), *purpose, "For example:", _fence(examples)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_page().encode())
