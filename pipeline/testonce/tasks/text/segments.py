"""Read segments of text into a table, from line-aligned files or from columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.errors import InputError, quote_names
from testonce.data.readers.lines import LineFile, read_line_files
from testonce.data.source import Source
from testonce.data.table import Origin, Table, normalise_name
from testonce.runtime.columns import replace_surrogates, to_text

REFERENCE = "reference"
SOURCE = "source"


class _LineFileTable(Table):
    """A table made of line files alone, whose errors say how to add further columns."""

    def find(self, name: str, key: str) -> str:
        if normalise_name(name) not in map(normalise_name, self.frame.columns):
            raise InputError(
                f"{key}={name} needs a table in data.path, with that column and a row a segment."
            )
        return super().find(name, key)


def read_segments(
    settings: DataSettings, frame: pd.DataFrame | None, source_file: str | None = None
) -> Source:
    """Read the segments into a table with one target column, for `parse_references`."""
    if not (settings.references or settings.systems or source_file is not None):
        if frame is None and settings.path is None and settings.loader is None:
            raise InputError(
                "Name the texts: data.references=FILE data.systems=[FILE,FILE], with a segment a "
                "line, or data.path=TABLE data.target=COLUMN data.prediction=COLUMN."
            )
        return merge_references(Source.read(settings, frame))
    sources = [] if source_file is None else [source_file]
    references, systems, texts = (
        read_line_files(paths, key, settings.encoding)
        for key, paths in (
            ("data.references", settings.references),
            ("data.systems", settings.systems),
            ("generation.source", sources),
        )
    )
    if len(texts) > 1:
        raise InputError(f"generation.source is one file, but {source_file} names {len(texts)}.")
    return merge_references(build_line_source(settings, frame, references, systems, *texts))


def build_line_source(
    settings: DataSettings,
    frame: pd.DataFrame | None,
    references: Sequence[LineFile],
    systems: Sequence[LineFile],
    source_text: LineFile | None = None,
) -> Source:
    """Build a table with a row for each segment and a column for each file.

    The columns of `data.path` stand beside them, if that is given too.
    """
    if references and settings.target is not None:
        raise InputError("Give the references in data.references or in data.target, not in both.")
    named = {REFERENCE + f" {n}" * (n > 1): file for n, file in enumerate(references, 1)}
    keys = {"target": list(named) or settings.target}
    if source_text is not None:
        named[SOURCE] = source_text
        keys["text"] = [*settings.text, SOURCE]
    outputs = {file.name + " (system)" * (file.name in named): file for file in systems}
    keys["prediction"] = [*outputs, *settings.prediction]
    return _join_with_table(settings, frame, named | outputs).with_settings(**keys)


def _join_with_table(
    settings: DataSettings, frame: pd.DataFrame | None, files: Mapping[str, LineFile]
) -> Source:
    """Check that the files have equally many lines, and join them to any table by position."""
    first = next(iter(files.values()))
    if not (count := len(first.lines)):
        raise InputError(f"{first.name} is empty.")
    for file in files.values():
        if len(file.lines) != count:
            raise InputError(
                f"{file.name} has {len(file.lines)} lines, but {first.name} has {count}. "
                + _suggest_length_fix(*sorted((file, first), key=lambda each: len(each.lines)))
            )
    cells = pd.DataFrame({name: pd.array(file.lines, "str") for name, file in files.items()})
    notes = [note for file in files.values() for note in file.notes]
    if frame is None and settings.path is None and settings.loader is None:
        for key in ("partition", "test_path"):
            if getattr(settings, key) is not None:
                raise InputError(f"data.{key} needs a table in data.path, with a row a segment.")
        origin = Origin(first.name, np.arange(1, count + 1), "line")
        return Source(_LineFileTable(cells, first.name, notes, [origin]), settings)

    source = Source.read(settings, frame)
    table = source.table
    if len(table.frame) != count:
        raise InputError(
            f"{table.source} has {len(table.frame)} rows, but {first.name} has {count} lines. The "
            "table needs a row for every segment; if it has no header, set data.columns."
        )
    if shared := [
        name for name in table.frame.columns if normalise_name(name) in map(normalise_name, files)
    ]:
        raise InputError(
            f"{table.source} has {quote_names(shared)}, which names a file's column too. Rename it."
        )
    joined = pd.concat([table.frame, cells], axis=1)
    # A run is named after the start of its source, and the references are the test set.
    name = f"{first.name} with {table.source}" if REFERENCE in files else table.source
    return replace(
        source, table=replace(table, frame=joined, source=name, notes=[*table.notes, *notes])
    )


def _suggest_length_fix(shorter: LineFile, longer: LineFile) -> str:
    if not "".join(longer.lines[len(shorter.lines) :]).strip():
        return f"{longer.name} ends in blank lines, which count as segments. Remove them."
    return "Each file needs a line for every segment, an empty one where there is no text."


def require_references_and_systems(source: Source, *, scoring: bool) -> Source:
    """Raise if references or outputs are missing, naming the keys for files and for columns."""
    settings = source.settings
    if not settings.target:
        raise InputError(
            "Name the references: their files in data.references, or their columns in data.target."
        )
    if settings.systems and not scoring:
        raise InputError("data.systems names outputs made elsewhere. Use testonce score.")
    if scoring and not (settings.prediction or settings.score):
        raise InputError(
            "Name the outputs to measure: a file for each system in data.systems, or a column for "
            "each in data.prediction."
        )
    return source


def merge_references(source: Source) -> Source:
    """Gather several columns of references, or lists of them, in the first column."""
    table, target = source.table, source.settings.target
    if not target:
        return source
    listed = [target] if isinstance(target, str) else target
    name, *others = dict.fromkeys(table.find(each, "data.target") for each in listed)
    if not others and table.frame[name].dtype != object:
        return source.with_settings(target=name)
    outputs = map(normalise_name, source.settings.prediction)
    if both := {*outputs} & {*map(normalise_name, [name, *others])}:
        raise InputError(
            f"{quote_names(sorted(both))} is both a reference and a system. Take it out of "
            "data.target."
        )
    by_column = [parse_references(table.frame[each]) for each in (name, *others)]
    rows = [[text for cell in cells for text in cell] for cells in zip(*by_column, strict=True)]
    cells = pd.Series([row if row[1:] else next(iter(row), None) for row in rows], dtype=object)
    frame = table.frame.drop(columns=others).assign(**{name: cells})
    return replace(source, table=replace(table, frame=frame)).with_settings(target=name)


def parse_references(cells: pd.Series) -> list[list[str]]:
    """Return each cell's references, without blank ones."""
    return [[text for text in texts if text.strip()] for texts in _parse_cells(cells)]


def parse_texts(cells: pd.Series) -> list[str]:
    """Return each cell as one text: empty if it is missing, and a line an item if it is a list."""
    return ["\n".join(texts) for texts in _parse_cells(cells)]


def _parse_cells(cells: pd.Series) -> list[list[str]]:
    """Return each cell's texts as written, since the published metrics normalise nothing."""
    items = [list(c) if isinstance(c, list | tuple | np.ndarray) else [c] for c in cells.tolist()]
    others = [item for row in items for item in row if not isinstance(item, str)]
    converted = iter(to_text(pd.Series(others, dtype=object)).fillna("").tolist())
    return [
        [replace_surrogates(i) if isinstance(i, str) else next(converted) for i in row]
        for row in items
    ]
