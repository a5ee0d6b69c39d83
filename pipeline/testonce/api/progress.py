"""Show the progress of a call: in one updating output of a notebook, or on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from testonce.core.types import Progress
from testonce.runtime.language.model import on_reply

_SWITCH = "TESTONCE_PROGRESS"
_MARGIN = 9


@contextmanager
def report_progress(wanted: bool | None) -> Iterator[Progress]:
    """Provide the listener for one call.

    Unless the caller has said whether it is `wanted`, `TESTONCE_PROGRESS` decides, and without
    that only a notebook shows progress.
    """
    in_notebook = _is_in_notebook()
    if wanted is None:
        stated = os.environ.get(_SWITCH, "").strip().lower()
        wanted = stated not in ("0", "false", "no", "off") if stated else in_notebook
    if not wanted:
        yield Progress()
        return
    progress = _NotebookProgress() if in_notebook else _PrintedProgress()
    listening = on_reply.set(progress.advance)
    try:
        yield progress
    finally:
        on_reply.reset(listening)
        progress.advance(0, 0)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _PrintedProgress(Progress):
    """A line on standard error for each stage and note."""

    def stage(self, name: str, text: str) -> None:
        self._add(name, text)

    def note(self, text: str) -> None:
        self._add("", text)

    def _add(self, name: str, text: str) -> None:
        # The text may come from the data, and must not steer a terminal.
        self._show(name.ljust(_MARGIN) + "".join(c if c.isprintable() else " " for c in text))

    def _show(self, line: str) -> None:
        sys.stderr.write(f"{line}\n")


class _NotebookProgress(_PrintedProgress):
    """The same lines in one output, with a count of the work that is done under the last."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._output: Any = None

    def advance(self, done: int, total: int) -> None:
        self._display([f"{' ' * _MARGIN}{done:,} of {total:,} done"] if done < total else [])

    def _show(self, line: str) -> None:
        self._lines.append(line)
        self._display([])

    def _display(self, count: list[str]) -> None:
        if not (lines := [*self._lines, *count]):
            return
        content = {"text/plain": "\n".join(lines)}
        if self._output is None:
            display = sys.modules["IPython"].display.display
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)
