"""Adapt the manual's pages for MkDocs, which calls the functions here by their names."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Indent the continuation of each list item by four spaces.

    Git hosts accept two or three, but Python-Markdown would end the list at a block that has fewer.
    """
    pieces = re.split(r"(?ms)(^```.*?^```$)", markdown)
    pieces[::2] = [re.sub(r"(?m)^ {2,3}(?=\S)", "    ", prose) for prose in pieces[::2]]
    return "".join(pieces)
