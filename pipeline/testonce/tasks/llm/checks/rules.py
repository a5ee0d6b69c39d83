"""Verify the instructions that code can check, such as a limit on words."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

import pandas as pd
from pydantic import ValidationError

from testonce.config.tasks import OutputRules
from testonce.core.errors import InputError, suggest_name
from testonce.tasks.llm.text_matching import BULLET, extract_words, mentions, split_sentences


def verify_rules(output: str, rules: OutputRules) -> dict[str, bool]:
    """Return whether an output keeps each rule that is set.

    A blank output keeps none, since a system could otherwise pass by writing nothing.
    """
    text = output.strip()
    active = rules.model_dump(include=set(_VERIFIERS), exclude_defaults=True)
    return {name: bool(text) and _VERIFIERS[name](text, value) for name, value in active.items()}


def merge_row_rules(cell: Any, shared: OutputRules, location: str) -> OutputRules:
    """Return the shared rules, overridden by those in a row's cell."""
    if _is_missing(cell) or not str(cell).strip():
        return shared
    try:
        row_rules = json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        row_rules = None
    if not isinstance(row_rules, dict):
        raise InputError(f'{location}: rules must be a JSON object, such as {{"max_words": 30}}.')
    if unknown := [name for name in row_rules if name not in _VERIFIERS]:
        hint = suggest_name(unknown[0], _VERIFIERS)
        raise InputError(f"{location}: there is no rule {unknown[0]!r}. {hint}")
    # A table gives every row's object all the keys that any row has, as gaps.
    overrides = {name: value for name, value in row_rules.items() if not _is_missing(value)}
    try:
        return OutputRules.model_validate(shared.model_dump(include=set(_VERIFIERS)) | overrides)
    except ValidationError as error:
        problem = error.errors()[0]
        rule = "".join(f"{name}: " for name in problem["loc"][:1])
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{location}: {rule}{message}. Correct the cell.") from error


def _is_missing(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _count_words(text: str) -> int:
    """Count words as a writer does: `well-known` and `3.5` are one each, and a bullet is none."""
    return len(extract_words(re.sub(r"(?<=\w)[-.,:/](?=\w)", "", BULLET.sub("", text))))


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        return isinstance(json.loads(text, parse_constant=refuse), dict | list)
    except (ValueError, RecursionError):
        return False


_VERIFIERS: dict[str, Callable[[str, Any], bool]] = {
    "min_words": lambda text, minimum: _count_words(text) >= minimum,
    "max_words": lambda text, maximum: _count_words(text) <= maximum,
    "max_sentences": lambda text, maximum: len(split_sentences(text)) <= maximum,
    "bullets": lambda text, count: len(BULLET.findall(text)) == count,
    "contains": lambda text, phrases: all(mentions(text, phrase) for phrase in phrases),
    "excludes": lambda text, phrases: not any(mentions(text, phrase) for phrase in phrases),
    "matches": lambda text, pattern: re.fullmatch(pattern, text, re.DOTALL) is not None,
    "case": lambda text, case: text.islower() if case == "lower" else text.isupper(),
    "format": lambda text, _: _is_json(text),
}
