"""Call a user's own function that writes text, such as a RAG system or an agent."""

import asyncio
import inspect
import pkgutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from testonce.runtime.columns import replace_surrogates
from testonce.runtime.errors import InputError, first_line
from testonce.runtime.language.cache import request_key
from testonce.runtime.language.interface import RAISED, Replies, Reply
from testonce.runtime.language.model import ask_once
from testonce.runtime.language.prompted import Replying
from testonce.runtime.language.writer import cells_of
from testonce.runtime.native import NativeColumns

_TEXT_KEYS = ("text", "answer", "prediction", "output", "response", "result", "generated_text")
_PASSAGE_KEYS = ("passages", "contexts", "context", "documents", "source_documents", "sources")
_PASSAGE_TEXT_KEYS = ("text", "page_content", "content")
_RETURN_ADVICE = (
    'For each row, return a text, (text, passages), or {"text": ..., "passages": [...]}.'
)


def hash_file(path: Path) -> str:
    """Return a digest of a source file, or an empty text if there is none."""
    return request_key(path.read_bytes().hex()) if path.is_file() else ""


@dataclass(frozen=True)
class ImportedFunction:
    """A function that is stored by its import path, so that no client or key is stored with it."""

    path: str
    root: str
    """The folder from which its module was imported."""
    sources: dict[str, tuple[str, str]]
    """For each of the user's modules that it needs, its file under `root` and that file's hash."""

    @property
    def user_modules(self) -> list[str]:
        """The modules that a frozen system keeps copies of."""
        return list(self.sources)

    def load(self) -> Callable[..., Any]:
        """Import the function.

        Unchanged code is imported from its own folder, where it finds the files beside it.
        Otherwise the frozen copies are used.
        """
        sources = self.sources.values()
        is_unchanged = all(hash_file(Path(self.root, file)) == digest for file, digest in sources)
        if is_unchanged:
            sys.path.insert(0, self.root)
        try:
            function: Callable[..., Any] = pkgutil.resolve_name(self.path)
        except Exception as error:  # importing runs the user's module
            remedy = "" if is_unchanged else " Its code has changed: restore it, or run again."
            raise InputError(
                f"model.function: cannot import {self.path}: {type(error).__name__}: "
                f"{first_line(error)}.{remedy}"
            ) from error
        finally:
            if is_unchanged:
                sys.path.remove(self.root)
        return function


@dataclass(frozen=True)
class Calling:
    """How a function takes its rows."""

    form: Literal["table", "row", "cells"]
    """`table` is a DataFrame of several rows, `row` a dict, and `cells` an argument a column."""
    columns: dict[str, str]
    """Under `cells`, the column of each parameter."""


@dataclass(frozen=True)
class FunctionWriter(Replying):
    """A model whose replies come from a user's function, behind the cache.

    A row at which the function raises counts as wrong. Its reply's `failure` names only the kind
    of error, and its `text` has the message, which may quote the row and is never stored.
    """

    function: ImportedFunction | Callable[..., Any]
    calling: Calling
    native: NativeColumns
    features: list[str]
    arguments: dict[str, Any]
    """Further keyword arguments, among them `seed` if the function takes one."""
    state: str
    """All else that can change a reply, as far as it is known. It enters the cache's keys."""
    cache: str | None
    batch_size: int = 16

    def ask(self, rows: pd.DataFrame) -> list[Reply]:
        """Return each row's reply, calling the function only for those that the cache lacks."""
        inputs = self.native.transform(rows[self.features]).reset_index(drop=True)
        return ask_once(
            self.cache,
            self.list_keys(rows),
            range(len(inputs)),
            lambda new: self._compute(inputs.iloc[new]),
        )

    def list_keys(self, rows: pd.DataFrame) -> list[str]:
        """Return the key under which each row's reply is cached."""
        settings = [self.state, repr(self.calling), repr(sorted(self.arguments.items()))]
        return [
            request_key(settings, {name: None if pd.isna(c) else str(c) for name, c in row.items()})
            for row in cells_of(rows[sorted(self.features)])
        ]

    def uncached(self) -> Self:
        """Return a copy that neither reads nor writes the cache."""
        return replace(self, cache=None)

    def _compute(self, inputs: pd.DataFrame) -> Replies:
        function = self.function
        function = function.load() if isinstance(function, ImportedFunction) else function
        size = self.batch_size if self.calling.form == "table" else 1
        for start in range(0, len(inputs), size):
            batch = inputs.iloc[start : start + size].reset_index(drop=True)
            yield from enumerate(self._answer(function, batch), start)

    def _answer(self, function: Callable[..., Any], batch: pd.DataFrame) -> list[Reply]:
        start = time.perf_counter()
        try:
            returned = self._call(function, batch)
        except Exception as error:  # it is the user's code
            if len(batch) == 1:
                failure = f"{RAISED} {type(error).__name__}"
                return [Reply(text=first_line(error), failure=failure)]
            alone = (batch.iloc[[row]].reset_index(drop=True) for row in range(len(batch)))
            return [reply for row in alone for reply in self._answer(function, row)]
        seconds = (time.perf_counter() - start) / len(batch)
        answers = (
            _split_answers(returned, len(batch)) if self.calling.form == "table" else [returned]
        )
        return [replace(_read_answer(answer), seconds=seconds) for answer in answers]

    def _call(self, function: Callable[..., Any], batch: pd.DataFrame) -> Any:
        if self.calling.form == "table":
            returned = function(batch.copy(), **self.arguments)
        else:
            [row] = batch.astype(object).where(batch.notna(), None).to_dict("records")
            cells = {name: row[column] for name, column in self.calling.columns.items()}
            returned = function(*([] if cells else [row]), **cells, **self.arguments)
        if inspect.iscoroutine(returned):
            with ThreadPoolExecutor(1) as pool:  # a notebook's own thread has a running loop
                return pool.submit(asyncio.run, returned).result()
        return list(returned) if inspect.isgenerator(returned) else returned


def _is_sequence(value: object) -> bool:
    return isinstance(
        value, list | tuple | np.ndarray | pd.Series | pd.api.extensions.ExtensionArray
    )


def _split_answers(returned: Any, count: int) -> list[Any]:
    """Return one answer for each row, from a list of answers or from whole columns."""
    if isinstance(returned, tuple) and len(returned) == 2 and _is_sequence(returned[0]):
        returned = {"text": returned[0], "passages": returned[1]}
    if isinstance(returned, pd.DataFrame):
        columns = ["text"] if returned.shape[1] == 1 else returned.columns
        returned = returned.set_axis(columns, axis=1).to_dict("list")
    if isinstance(returned, Mapping) and all(
        _is_sequence(column) and len(column) == count for column in returned.values()
    ):
        rows = zip(*returned.values(), strict=True)
        returned = [dict(zip(returned, row, strict=True)) for row in rows]
    if not _is_sequence(returned) or len(returned) != count:
        size = f" of length {len(returned):,}" if _is_sequence(returned) else ""
        raise InputError(
            f"model.function got a DataFrame of {count:,} rows, and returned a "
            f"{type(returned).__name__}{size}. Return a list with an answer for each row. To get "
            "one row at a time, name the function's parameters after the columns."
        )
    return list(returned)


def _read_answer(answer: Any) -> Reply:
    """Turn what the function gave for one row into a reply. None is an empty text."""
    fields: Mapping[Any, Any] = {"text": answer}
    if isinstance(answer, Mapping):
        fields = answer
    elif isinstance(answer, tuple | list) and len(answer) == 2 and not isinstance(answer[1], str):
        fields = {"text": answer[0], "passages": answer[1]}
    elif isinstance(answer, tuple) and len(answer) == 2:
        fields = {"text": answer[0], "passages": [answer[1]]}
    text = next((fields[key] for key in _TEXT_KEYS if key in fields), fields)
    if not pd.api.types.is_scalar(text):
        found = f"the keys {list(fields)}" if text is fields else f"a {type(text).__name__}"
        raise InputError(f"model.function returned {found} for a row. {_RETURN_ADVICE}")
    passages = next((fields[key] for key in _PASSAGE_KEYS if key in fields), None)
    return Reply(
        text="" if pd.isna(text) else replace_surrogates(str(text)),
        passages=_read_passages(passages),
        tokens=_read_count(fields, "completion_tokens") or 0,
        prompt_tokens=_read_count(fields, "prompt_tokens"),
    )


def _read_passages(passages: Any) -> tuple[str, ...] | None:
    if isinstance(passages, str | Mapping):
        passages = [passages]
    if pd.api.types.is_scalar(passages) and pd.isna(passages):
        return None
    return tuple(map(_read_passage, passages if isinstance(passages, Iterable) else [passages]))


def _read_passage(passage: Any) -> str:
    """Return a passage's text, which the common libraries keep in a key or an attribute."""
    named = (
        passage.get(key) if isinstance(passage, Mapping) else getattr(passage, key, None)
        for key in _PASSAGE_TEXT_KEYS
    )
    if (text := next((t for t in (passage, *named) if isinstance(t, str)), None)) is None:
        raise InputError(
            f"model.function returned a {type(passage).__name__} as a passage. Return each "
            "passage as a text, or as an object whose `text` is one."
        )
    return replace_surrogates(text)


def _read_count(fields: Mapping[Any, Any], key: str) -> int | None:
    count = fields.get(key)
    if isinstance(count, int | float | np.integer | np.floating) and np.isfinite(count):
        return int(count)
    return None
