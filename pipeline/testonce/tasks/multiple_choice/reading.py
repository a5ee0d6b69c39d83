"""Finding the questions, options and answers in MMLU's files or in any table."""

from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase as LETTERS

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.kinds import as_written
from testonce.data.readers.mmlu import mmlu_files, read_mmlu
from testonce.data.source import Source
from testonce.data.table import Table, folded
from testonce.runtime.columns import Column, convert
from testonce.runtime.language.questions import Layout


def benchmark_files(settings: DataSettings) -> dict[Path, str]:
    """MMLU's files with their partitions, if that is what the config names."""
    if settings.loader is not None or settings.columns or settings.text not in ([], ["question"]):
        return {}
    files = mmlu_files(settings.path, settings.encoding)
    if files and settings.test_path is not None:
        if not (tests := mmlu_files(settings.test_path, settings.encoding)):
            raise InputError("data.path names MMLU's files, so data.test_path has to as well.")
        if both := sorted(files.keys() & tests.keys()):
            raise InputError(f"{both[0]} is in both data.path and data.test_path.")
        files = {file: "train" if part == "test" else part for file, part in files.items()}
        files |= dict.fromkeys(tests, "test")
    return files


def benchmark_source(files: dict[Path, str], settings: DataSettings) -> Source:
    """Files that are all of one partition are split like any table."""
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
    if (name := config.multiple_choice.subject) is not None:
        return table.find(name, "multiple_choice.subject")
    return next((name for name in table.frame.columns if folded(name) == "subject"), None)


def find_layout(table: Table, config: Config) -> Layout:
    if len(config.data.text) > 1:
        raise InputError("data.text takes the question alone. Set multiple_choice.options too.")
    question = table.find(next(iter(config.data.text), "question"), "data.text")
    present = set(map(folded, table.frame.columns))
    options = (
        config.multiple_choice.options
        or [name for name in ("choices", "options") if name in present][:1]
        or list(takewhile(lambda letter: letter.lower() in present, LETTERS))
    )
    if not options:
        raise InputError(
            f"{table.source} has no column 'choices', nor 'A' and 'B'. Name the columns of the "
            "options, or one column of lists, in multiple_choice.options."
        )
    found = tuple(table.find(name, "multiple_choice.options") for name in options)
    return Layout(question, found, find_subject(table, config))


def read_letters(table: Table, name: str) -> pd.Series:
    """Letters, from letters or from positions that count from 0. An empty cell stays empty."""
    written = as_written(table, name)
    spellings = {str(i): letter for i, letter in enumerate(LETTERS)} | {c: c for c in LETTERS}
    letters = written.str.upper().str.strip("().").map(spellings).astype("str")
    if (odd := np.flatnonzero(letters.isna() & written.notna())).size:
        raise InputError(
            f"{table.where(odd[0])}: {name!r} is {written.iloc[odd[0]][:40]!r}, but must be an "
            "option's letter, or its position counted from 0."
        )
    return letters


def check_questions(table: Table, layout: Layout, answer: str) -> int:
    """Raise at the first row that cannot be asked or marked. Return the most options of a row."""
    names = [layout.question, *layout.options, *filter(None, [layout.subject])]
    cells = {n: convert(table.frame[n], Column(n, "text", verbatim=True)) for n in names}
    letters, most = read_letters(table, answer).tolist(), 0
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
        most = max(most, count)
    return most
