"""Read questions with their gold answers, and systems' answers, in the field's formats."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.data.column_types import read_as_text
from testonce.data.readers.formats import format_suffix
from testonce.data.readers.lines import LineFile, read_line_files
from testonce.data.source import Source
from testonce.data.table import Origin, Table, normalise_name
from testonce.metrics.text.answers import NO_ANSWER, NO_PREDICTION
from testonce.tasks.text.segments import build_line_source, parse_references, parse_texts

QUESTION_NAMES = ("question", "query")
PASSAGE_NAMES = ("context", "passage", "paragraph")
_GOLD_NAMES = ("answers", "answers.text", "answer")
_GOLD_GIVEAWAYS = ("is_impossible", "plausible_answers", "answer_start")
_ANSWER_KEYS = ("prediction_text", "prediction", "answer", "text")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRING_LIST = rf"\[\s*((?:(?:{_STRING})[\s,]*)*)\]"
# As pandas writes a list, an array, or SQuAD's dict of them, to CSV.
_WRITTEN_LIST = re.compile(
    rf"{_STRING_LIST}|\{{.*?'text': (?:array\()?{_STRING_LIST}.*\}}", re.DOTALL
)


def find_named(columns: Sequence[str], names: Sequence[str]) -> str | None:
    """Return the column that has the first of these customary names, in any case."""
    by_name = {normalise_name(column): column for column in columns}
    return next((by_name[name] for name in names if name in by_name), None)


def read_answers(config: Config, frame: pd.DataFrame | None) -> Source:
    """Read a table with a row a question, one column of gold answers, and one for each system."""
    settings = config.data
    references = read_line_files(settings.references, "data.references", settings.encoding)
    systems = read_line_files(settings.systems, "data.systems", settings.encoding)
    by_line = [file for file in systems if not _is_json(file)]
    if any(map(_is_json, references)):
        raise InputError("data.references takes an answer a line. Name a JSON file in data.path.")
    if references or by_line:
        source = build_line_source(settings, frame, references, by_line)
    else:
        source = (_read_squad(settings) if frame is None else None) or Source.read(settings, frame)
    columns = list(source.table.frame.columns)
    if (
        settings.id is None
        and (found := find_named(columns, ["id"]))
        and len(by_line) < len(systems)
    ):
        source = source.with_settings(id=found)
    source = _gather_gold(source, config.question_answering.empty)
    keyed = [file for file in systems if _is_json(file)]
    for file in keyed:
        source = source.with_column(file.name, _join_by_id(source, file))
    named = [*(file.name for file in keyed), *source.settings.prediction]
    return _declare_texts(source.with_settings(prediction=named))


def _is_json(file: LineFile) -> bool:
    return format_suffix(file.name) in (".json", ".jsonl")


def _load_json(file: LineFile) -> Any:
    try:
        if format_suffix(file.name) == ".jsonl":
            return [json.loads(line) for line in file.lines if line.strip()]
        return json.loads("\n".join(file.lines), strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not valid JSON ({error}). Repair it.") from None


def _read_squad(settings: DataSettings) -> Source | None:
    """Read SQuAD's own files, which nest questions in paragraphs. Return None for any others."""
    paths = [path for path in (settings.path, settings.test_path) if path is not None]
    is_plain = settings.loader is None and settings.partition is None and not settings.checksum
    if not (paths and is_plain and all(format_suffix(path) == ".json" for path in paths)):
        return None
    files = read_line_files(paths, "data.path", settings.encoding)
    if len(files) != len(paths) or not all(
        any(re.search(r'"paragraphs"\s*:\s*\[', line) for line in file.lines) for file in files
    ):
        return None
    parts = []
    for file in files:
        try:
            parts.append(list(_iter_questions(_load_json(file))))
        except (LookupError, TypeError) as error:
            raise InputError(
                f"{file.name} is not in SQuAD's format ({type(error).__name__}: {error}). Each "
                "paragraph needs a context and qas, and each of those an id and a question."
            ) from None
    origins = [
        Origin(file.name, np.arange(1, len(part) + 1), "question")
        for file, part in zip(files, parts, strict=True)
    ]
    frame = pd.DataFrame([row for part in parts for row in part])
    table = Table(frame, files[0].name, [note for file in files for note in file.notes], origins)
    names = np.array(["train", "test"], dtype=object)
    given = np.repeat(names, list(map(len, parts))) if parts[1:] else None
    return Source(table, settings, given).with_settings(id=settings.id or "id")


def _iter_questions(document: Any) -> Iterator[dict[str, Any]]:
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            for each in paragraph["qas"]:
                yield {
                    "id": each["id"],
                    **({"title": article["title"]} if "title" in article else {}),
                    "context": paragraph["context"],
                    "question": each["question"],
                    "answers": [] if each.get("is_impossible") else each["answers"],
                }


def _gather_gold(source: Source, empty: str) -> Source:
    """Put each row's gold answers into one column of lists, in which `NO_ANSWER` may stand."""
    table, target = source.table, source.settings.target
    columns = list(table.frame.columns)
    if not (target := target or find_named(columns, _GOLD_NAMES)):
        raise InputError("Name the column of gold answers in data.target, or several in a list.")
    name, *others = dict.fromkeys(
        # The reader of JSON gives each key of an object a column.
        find_named(columns, [normalise_name(f"{each}.text")]) or table.find(each, "data.target")
        for each in ([target] if isinstance(target, str) else target)
    )
    if {*map(normalise_name, source.settings.prediction)} & {*map(normalise_name, [name, *others])}:
        raise InputError("A column cannot be in both data.target and data.prediction.")
    cells = [table.frame[each].map(_parse_gold_cell).astype(object) for each in (name, *others)]
    golds = [
        list(dict.fromkeys(text for texts in row for text in texts))
        for row in zip(*map(parse_references, cells), strict=True)
    ]
    stated = np.array([isinstance(cell, list) for cell in cells[0]])
    lacking = np.array([not row for row in golds])
    notes = list(table.notes)
    if empty == "auto":
        empty = "unlabelled" if (stated & lacking).any() or lacking.all() else "unanswerable"
        if empty == "unanswerable" and lacking.any():
            notes.append(
                f"An empty {name!r} is taken for a question without an answer, in "
                f"{format_count(int(lacking.sum()), 'row')}. question_answering.empty=unlabelled "
                "takes it for a missing label."
            )
    listed = [
        row or ([NO_ANSWER] if is_stated or empty == "unanswerable" else None)
        for row, is_stated in zip(golds, stated, strict=True)
    ]
    # A single answer is plain text, so that the rows hash alike in every format.
    gathered = pd.Series([row[0] if row and not row[1:] else row for row in listed], dtype=object)
    prefix = name.removesuffix("text") if name.endswith(".text") else None
    giveaways = [
        each
        for each in columns
        if each != name
        and (each.partition(".")[0] in _GOLD_GIVEAWAYS or (prefix and each.startswith(prefix)))
    ]
    frame = table.frame.drop(columns=[*others, *giveaways]).assign(**{name: gathered})
    source = replace(source, table=replace(table, frame=frame, notes=notes))
    if empty == "unanswerable" and (blank := lacking & ~stated).any():
        source = replace(source, empty_targets=blank)
    return source.with_settings(target=name)


def _parse_gold_cell(cell: Any) -> Any:
    """Return a cell's answers as a list if it writes them as one, and otherwise the cell."""
    if isinstance(cell, str) and cell.strip().startswith(("[", "{")):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            if found := _WRITTEN_LIST.fullmatch(cell.strip()):
                return list(map(_unquote, re.findall(_STRING, found[1] or found[2] or "")))
    if isinstance(cell, Mapping) and "text" in cell:
        cell = cell["text"]
    if isinstance(cell, list | tuple | np.ndarray):
        return [each.get("text") if isinstance(each, Mapping) else each for each in cell]
    return cell


def _unquote(literal: str) -> str:
    try:
        return str(ast.literal_eval(literal))
    except (ValueError, SyntaxError):
        return literal[1:-1]


def _join_by_id(source: Source, file: LineFile) -> list[str]:
    """Return a system's answer for each row, from a JSON file that gives them by id."""
    table, document = source.table, _load_json(file)
    if source.settings.id is None:
        raise InputError(f"{file.name} gives answers by id. Name the questions' ids in data.id.")
    if isinstance(document, dict):
        pairs = list(document.items())
    elif isinstance(document, list) and all(isinstance(e, dict) and "id" in e for e in document):
        pairs = [(each["id"], each) for each in document]
    else:
        raise InputError(f'{file.name} must map each id to its answer, as in {{"q1": "Lyon"}}.')
    keys = parse_texts(pd.Series([key for key, _ in pairs], dtype=object))
    texts = parse_texts(pd.Series([_read_answer(file, *pair) for pair in pairs], dtype=object))
    answers = dict(zip(map(str.strip, keys), texts, strict=True))
    if len(answers) < len(keys):
        repeated = pd.Index(keys)[pd.Index(keys).str.strip().duplicated()][0]
        raise InputError(f"{file.name} answers the id {repeated!r} twice. Keep one answer.")
    ids = read_as_text(table, table.find(source.settings.id, "data.id"))
    if not ids.isin(answers).any():
        raise InputError(f"{file.name} has none of the ids in {table.source}. Check data.id.")
    if unknown := len(answers.keys() - set(ids)):
        table.notes.append(
            f"{file.name} also answers {format_count(unknown, 'id')} that {table.source} lacks."
        )
    return [answers.get(each, NO_PREDICTION) for each in ids]


def _read_answer(file: LineFile, key: Any, value: Any) -> Any:
    if isinstance(value, dict):
        value = next((value[name] for name in _ANSWER_KEYS if name in value), value)
    if isinstance(value, dict | list):
        raise InputError(
            f"{file.name}: the answer to {key!r} is no text. Give one text for each id, alone or "
            "under the key prediction_text."
        )
    return value


def _declare_texts(source: Source) -> Source:
    """Read the question and its passage as text, unless `data.text` names the texts."""
    settings, columns = source.settings, list(source.table.frame.columns)
    if settings.text:
        return source
    taken = {
        normalise_name(name)
        for name in (settings.target, settings.id, settings.group, *settings.prediction)
        if isinstance(name, str)
    }
    free = [name for name in columns if normalise_name(name) not in taken]
    found = (find_named(free, names) for names in (QUESTION_NAMES, PASSAGE_NAMES))
    return source.with_settings(text=[name for name in found if name is not None])
