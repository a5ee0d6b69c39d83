"""Read questions, options and answers from MMLU's files or from any table.

MMLU's files have no header, and give the subject and the partition in each file's name.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase as LETTERS

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Ints
from testonce.data.column_types import read_as_text
from testonce.data.readers.formats import decode, decompress
from testonce.data.readers.layout import describe_empty_rows
from testonce.data.readers.locations import expand_path, find_files, read_bytes
from testonce.data.source import Source
from testonce.data.table import Origin, Table, normalise_name
from testonce.runtime.columns import Column, convert
from testonce.runtime.decisions import NO_LETTER
from testonce.runtime.language.questions import Layout, read_letter, read_options

_PARTITIONS = {"dev": "train", "val": "validation", "test": "test"}
_FILE_NAME = re.compile(r"(.+)_(dev|val|test)\.csv(?:\.gz)?", re.IGNORECASE)


def find_mmlu_files(path: str | None, encoding: str | None) -> dict[Path, str]:
    """Return the files that `path` names, with their partitions, or none unless all are MMLU's."""
    if path is None or "://" in path:
        return {}
    folders = [expand_path(path) / name for name in _PARTITIONS]
    places = [str(folder) for folder in folders if folder.is_dir()] or [path]
    named = {
        file: _FILE_NAME.fullmatch(file.name) for place in places for file in find_files(place)[0]
    }
    partitions = {file: _PARTITIONS[name[2].lower()] for file, name in named.items() if name}
    if len(partitions) < len(named) or _has_header(next(iter(named)), encoding):
        return {}
    return partitions


def read_mmlu(files: list[Path], source: str, encoding: str | None) -> Table:
    """Read MMLU's files into the columns `question`, `A`, `B`, …, `answer` and `subject`.

    Cells stay as they are written.
    """
    rows, origins, notes = [], [], []
    for file in files:
        text, file_notes = _read_text(file, encoding)
        subject, read = file.name.rpartition("_")[0], dict(_parse_records(text.rstrip(), file.name))
        records = {line: fields for line, fields in read.items() if any(map(str.strip, fields))}
        if not records:
            raise InputError(f"{file.name} has no questions. Remove it.")
        width = len(next(iter(records.values())))
        for line, fields in records.items():
            is_complete = len(fields) == width and 4 <= width <= len(LETTERS) + 2
            if not is_complete or not fields[-1].strip():
                raise InputError(
                    f"{file.name}, line {line}: each row of MMLU's files has a question, the same "
                    "number of options and then a letter, with commas between them."
                )
            options = dict(zip(LETTERS, fields[1:-1], strict=False))
            rows.append(
                {"question": fields[0], **options, "answer": fields[-1], "subject": subject}
            )
        origins.append(Origin(file.name, np.array(list(records)), "line", ","))
        notes += [*file_notes, *describe_empty_rows(origins[-1], [*read.keys() - records.keys()])]
    frame = pd.DataFrame(rows, dtype="str")
    notes.insert(0, f"{source} is in MMLU's format, so the files' names give the subjects.")
    return Table(frame.mask(frame == ""), source, notes, origins)


def _read_text(file: Path, encoding: str | None) -> tuple[str, list[str]]:
    text, _, notes = decode(decompress(read_bytes(file), file.name)[0], file.name, encoding)
    return text, notes


def _has_header(file: Path, encoding: str | None) -> bool:
    """Return whether a file has a header, since any table may be called quiz_test.csv."""
    first = _read_text(file, encoding)[0].lstrip().partition("\n")[0]
    return "question" in (cell.strip('" \r').lower() for cell in re.split("[,;\t|]", first))


def _parse_records(text: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each CSV record with the line on which it begins."""
    reader, line = csv.reader(io.StringIO(text, newline=""), strict=True), 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Check its quotation marks.") from error


def find_benchmark_files(settings: DataSettings) -> dict[Path, str]:
    """Return MMLU's files with their partitions, or none if the config names other data."""
    if settings.loader is not None or settings.columns or settings.text not in ([], ["question"]):
        return {}
    files = find_mmlu_files(settings.path, settings.encoding)
    if files and settings.test_path is not None:
        if not (tests := find_mmlu_files(settings.test_path, settings.encoding)):
            raise InputError("data.path names MMLU's files, so data.test_path has to as well.")
        if both := sorted(files.keys() & tests.keys()):
            raise InputError(f"{both[0]} is in both data.path and data.test_path.")
        files = {file: "train" if part == "test" else part for file, part in files.items()}
        files |= dict.fromkeys(tests, "test")
    return files


def read_benchmark(files: dict[Path, str], settings: DataSettings) -> Source:
    """Read MMLU's files with their given split.

    Files that are all of one partition are split like any table.
    """
    if settings.partition is not None or settings.checksum:
        raise InputError("MMLU's files take neither data.partition nor data.checksum.")
    source = " and ".join(filter(None, [settings.path, settings.test_path]))
    table = read_mmlu(list(files), source, settings.encoding)
    partitions = np.array(list(files.values()), dtype=object)
    if len(set(partitions)) == 1:
        return Source(table, settings)
    if "train" not in partitions:  # examples and validation rows are then drawn from the one set
        partitions[partitions == "validation"] = "train"
    return Source(table, settings, np.repeat(partitions, [len(o.numbers) for o in table.origins]))


def find_subject(table: Table, config: Config) -> str | None:
    """Return the column of subjects, if there is one."""
    if (name := config.multiple_choice.subject) is not None:
        return table.find(name, "multiple_choice.subject")
    return next((name for name in table.frame.columns if normalise_name(name) == "subject"), None)


def find_layout(table: Table, config: Config) -> Layout:
    """Find the columns of the question, the options and the subject."""
    if len(config.data.text) > 1:
        raise InputError("data.text takes the question alone. Set multiple_choice.options too.")
    question = table.find(next(iter(config.data.text), "question"), "data.text")
    if not (options := find_option_columns(table, config)):
        raise InputError(
            f"{table.source} has no column 'choices', nor 'A' and 'B'. Name the columns of the "
            "options, or one column of lists, in multiple_choice.options."
        )
    return Layout(question, options, find_subject(table, config))


def find_option_columns(table: Table, config: Config) -> tuple[str, ...]:
    """Return the columns of the options, or the one that lists them, or none."""
    present = set(map(normalise_name, table.frame.columns))
    options = (
        config.multiple_choice.options
        or [name for name in ("choices", "options") if name in present][:1]
        or list(takewhile(lambda letter: letter.lower() in present, LETTERS))
    )
    return tuple(table.find(name, "multiple_choice.options") for name in options)


def read_answers(table: Table, name: str, positions: Ints, config: Config) -> pd.Series:
    """Read the letters that a system's answers choose, at these positions. Empty cells stay empty.

    A number is a position from 0, unless it is the text of an option among other written answers.
    """
    written = read_as_text(table, name)
    by_number = {str(i): letter for i, letter in enumerate(LETTERS)}
    numbered = written.str.strip("().").map(by_number)
    are_positions = numbered[written.notna()].notna().all()
    # A system's own column may be called A.
    columns = [] if name in (found := find_option_columns(table, config)) else found
    cells = {n: convert(table.frame[n], Column(n, "text", verbatim=True)).tolist() for n in columns}
    letters = []
    for position in positions:
        answer, options = written.iloc[position], None
        with suppress(ValueError, IndexError):  # the options only help, and need not be there
            options = read_options({n: cells[n][position] for n in columns}, columns)
        letter = None if pd.isna(answer) else read_letter(answer, options)
        is_position = pd.notna(numbered.iloc[position]) and (are_positions or letter == NO_LETTER)
        letters.append(numbered.iloc[position] if is_position else letter)
    return pd.Series(letters, dtype=object)


def read_letters(table: Table, name: str) -> pd.Series:
    """Read a column of letters, or of positions from 0, as letters. Empty cells stay empty."""
    written = read_as_text(table, name)
    spellings = {str(i): letter for i, letter in enumerate(LETTERS)} | {c: c for c in LETTERS}
    letters = written.str.upper().str.strip("().").map(spellings).astype("str")
    if (invalid := np.flatnonzero(letters.isna() & written.notna())).size:
        raise InputError(
            f"{table.where(invalid[0])}: {name!r} is {written.iloc[invalid[0]][:40]!r}, but must "
            "be an option's letter, or its position counted from 0."
        )
    return letters


def check_questions(table: Table, layout: Layout, answer: str) -> int:
    """Raise at the first invalid question or answer. Return the largest number of options."""
    names = [layout.question, *layout.options, *filter(None, [layout.subject])]
    cells = {n: convert(table.frame[n], Column(n, "text", verbatim=True)) for n in names}
    letters, max_options = read_letters(table, answer).tolist(), 0
    for position, row in enumerate(pd.DataFrame(cells).to_dict("records")):
        try:
            count = len(layout.read(row).options)
            if pd.notna(letters[position]) and LETTERS.index(letters[position]) >= count:
                raise ValueError(
                    f"{answer!r} points past the {count} options (positions count from 0)"
                )
        except ValueError as error:
            raise InputError(
                f"{table.where(position)}: {error}. Correct it, or remove the row."
            ) from None
        max_options = max(max_options, count)
    return max_options
