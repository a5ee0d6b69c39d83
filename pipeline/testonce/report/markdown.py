"""Write Markdown in which users' text is never read as markup."""

import re
from collections.abc import Iterable, Mapping

from testonce.core.estimate import Estimate
from testonce.core.section import Cell, ResultTable
from testonce.report.tables import (
    drop_empty_columns,
    flag_numeric_columns,
    format_cell,
    list_footnotes,
)

# Only what could be read as markup is escaped, so that the source stays readable too.
_MARKUP = re.compile(
    r"[\\`*\[\]|$~#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is inert
    r"|&(?=#?\w+;)"
    r"|:(?=//)|(?<=www)\.|(?<=\w)@"  # would become links
    r"|^>|^[-+](?![^- ])|^\d+[.)](?!\S)"  # would start a quotation, a list or a rule
)


def escape(text: str) -> str:
    r"""Return the text on one line, with anything escaped that Markdown or HTML would interpret.

    Examples
    --------
    >>> print(escape("*net* price_eur <b>"))
    \*net\* price_eur &lt;b>
    """
    text = _MARKUP.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", " ".join(text.split()))
    return re.sub(r"<(?! )", "&lt;", text)


def render_bullets(items: Iterable[str]) -> str:
    """Render a bulleted list."""
    return "\n".join(f"- {escape(item)}" for item in items)


def render_facts(items: Mapping[str, str | None]) -> str:
    """Render a list of named facts. None is marked as not stated."""
    return "\n".join(
        f"- **{escape(name)}:** {'*not stated*' if text is None else escape(text)}"
        for name, text in items.items()
    )


def render_table(source: ResultTable) -> str:
    """Render a table, followed by its note and the reasons for whatever is missing in it."""
    source = drop_empty_columns(source)
    footnotes = list_footnotes(source)

    def text(cell: Cell) -> str:
        reason = cell.reason if isinstance(cell, Estimate) else None
        mark = f" <sup>{footnotes.index(reason) + 1}</sup>" if reason else ""
        return escape(format_cell(cell)) + mark

    rows = [
        [escape(column) for column in source.columns],
        ["--:" if numeric else "---" for numeric in flag_numeric_columns(source)],
        *([text(cell) for cell in row] for row in source.rows),
    ]
    notes = [escape(source.note)] if source.note else []
    notes += [f"<sup>{at}</sup> {escape(reason)}" for at, reason in enumerate(footnotes, start=1)]
    return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *notes])
