"""Keeping credentials out of what is printed and stored."""

import os
import re

HIDDEN = "***"
_NAME = re.compile(
    r"passw|secret|credential|authorization|(^|[_.-])(token|(api|access|private)[_-]?key)$",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(r"\b(password|pwd)=[^\s;&]+", re.IGNORECASE)
_SHORTEST = 8  # a shorter value is as likely to be an ordinary word or number


def names_a_secret(key: str) -> bool:
    return _NAME.search(key) is not None


def without_secrets(text: str) -> str:
    """Without a URL's login, a connection string's password, or the environment's secrets."""
    text = _ASSIGNED.sub(rf"\1={HIDDEN}", re.sub(r"://\S*@", "://", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and value in text and names_a_secret(name):
            text = re.sub(rf"(?<![\w/]){re.escape(value)}(?!\w)", HIDDEN, text)
    return text
