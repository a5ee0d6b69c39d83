"""Read tagged sentences into a table, from CoNLL files or from columns of lists.

Each sentence is a row, and its tokens and each system's tags are one text: see `join_items`.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.readers.lines import LineFile, read_line_files
from testonce.data.source import Source
from testonce.data.table import Origin, Table
from testonce.runtime.entities import (
    OUTSIDE,
    find_entities,
    has_position,
    join_items,
    parse_tag,
    rename_types,
    split_items,
)
from testonce.tasks.llm.base import restrict_features
from testonce.tasks.tagging.conll import ConllSentence, parse_conll, require_aligned
from testonce.tasks.text.segments import build_line_source

TOKENS, TAGS, DOCUMENT = "tokens", "tags", "document"

_TOKEN_COLUMNS = (TOKENS, "words", "sentence", "text")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_TABLE_SUFFIX = re.compile(r"\.(csv|jsonl?|ndjson|parquet|xlsx)\b", flags=re.IGNORECASE)


@dataclass
class TaggedTable(Table):
    """A table of sentences, with what is known of the system's training data."""

    training_entities: frozenset[str] | None = None
    """The phrases that are entities there, in lower case."""


def parse_items(cell: str) -> list[str]:
    """Return the items of a list as JSON, Python or NumPy writes it, or the words of a text."""
    items = split_items(cell)
    if items != cell.split() or not (cell.startswith("[") and cell.endswith("]")):
        return items
    if re.fullmatch(r"[\d\s,]*", cell[1:-1]):
        return re.findall(r"\d+", cell)
    if not _QUOTED.sub("", cell[1:-1]).strip(", \n"):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _QUOTED.findall(cell)]
    return items


def normalise_cells(cells: pd.Series) -> pd.Series:
    """Write each list, or text of one, as `join_items` does. An empty cell stays missing."""

    def write(cell: object) -> str | None:
        if isinstance(cell, list | tuple | np.ndarray):
            return join_items([str(item) for item in cell])
        text = "" if pd.isna(cell) else str(cell).strip()
        return join_items(parse_items(text)) if text else None

    return pd.Series([write(cell) for cell in cells.tolist()], index=cells.index, dtype="str")


def names_conll_file(settings: DataSettings, frame: pd.DataFrame | None) -> bool:
    """Return whether `data.path` is a CoNLL file, as any is that no column or format claims."""
    if frame is not None or not settings.path or settings.loader or settings.sql:
        return False
    return settings.target is None and _TABLE_SUFFIX.search(settings.path) is None


def read_tagged_source(config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
    """Read the sentences, and check that each has one known tag for every token."""
    settings = config.data
    if settings.systems and not scoring:
        raise InputError("data.systems names tags that were made elsewhere. Use testonce score.")
    if settings.references or names_conll_file(settings, frame):
        source = _read_files(config, frame, scoring=scoring)
    elif settings.systems or settings.target is None:
        raise InputError(
            "Name the true tags: a CoNLL file in data.references, with one for each system in "
            "data.systems, or data.path=TABLE data.target=COLUMN data.prediction=COLUMN."
        )
    else:
        source = Source.read(settings, frame)
    if scoring and (source.settings.score or not source.settings.prediction):
        raise InputError(
            "Name the tags to measure: a CoNLL file for each system in data.systems, or a column "
            "of lists for each in data.prediction. This task reads no data.score."
        )
    source, tokens = _normalise_columns(config, source)
    if tokens is None and (not scoring or config.tagging.train):
        raise InputError(f"{source.table.source} needs a column of tokens. Name it in data.text.")
    source = _choose_units(config, source)
    table = TaggedTable(**{f.name: getattr(source.table, f.name) for f in fields(Table) if f.init})
    if tokens is None:
        return replace(source, table=table)
    table.training_entities = _read_training_entities(config, source, tokens)
    return restrict_features(replace(source, table=table), texts=[tokens])


def _read_files(config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
    """Read CoNLL files into a table, beside which that of `data.path` may stand."""
    settings, given = config.data, None
    if settings.references:
        files = read_line_files(settings.references, "data.references", settings.encoding)
        if len(files) > 1:
            raise InputError("data.references is one file of true tags. Join the files.")
    else:
        assert settings.path is not None
        paths = [settings.path, *filter(None, [settings.test_path])]
        files = read_line_files(paths, "data.path", settings.encoding)
        settings = settings.model_copy(update={"path": None, "test_path": None})
    parsed = [parse_conll(file) for file in files]
    if config.data.test_path is not None and not config.data.references:
        counts = [sum(map(len, parsed[:-1])), len(parsed[-1])]
        given = np.repeat(np.array(["train", "test"], dtype=object), counts)
    sentences = [sentence for each in parsed for sentence in each]
    name = " and ".join(file.name for file in files)
    notes, systems, place = [note for file in files for note in file.notes], [], -1
    for file in read_line_files(settings.systems, "data.systems", settings.encoding):
        own = parse_conll(file)
        note = require_aligned(own, sentences, (file.name, name))
        systems.append(_to_lines(file.name, own, -1, [*file.notes, *filter(None, [note])]))
        _check_file(config, file.name, own, -1)
    if scoring and not (systems or settings.prediction) and _holds_predictions(sentences):
        systems, place = [_to_lines("prediction", sentences, -1, [])], -2
        notes.append("The last two fields are the true and the predicted tag, as for conlleval.")
    for file, own in zip(files, parsed, strict=True):
        _check_file(config, file.name, own, place)
    source = build_line_source(settings, frame, [_to_lines(name, sentences, place, notes)], systems)
    table = replace(source.table, frame=source.table.frame.rename(columns={"reference": TAGS}))
    if len(set(table.frame.columns)) < table.frame.shape[1]:
        raise InputError(f"{table.source} has {TAGS!r}, which names the true tags too. Rename it.")
    table.origins = [
        Origin(file.name, np.array([sentence.line for sentence in own]), "line")
        for file, own in zip(files, parsed, strict=True)
    ]
    source = replace(source, table=table, given=source.given if given is None else given)
    if any(sentence.tokens for sentence in sentences):
        tokens = [join_items(each.tokens or ["_"] * len(each.fields)) for each in sentences]
        source = source.with_column(TOKENS, pd.array(tokens, "str")).with_settings(text=[TOKENS])
    documents = [f"{i + 1}.{each.document}" for i, own in enumerate(parsed) for each in own]
    if len(set(documents)) > len(files) and DOCUMENT not in source.table.frame:
        source = source.with_column(DOCUMENT, [f"document {each}" for each in documents])
        if config.tagging.resample != "sentence" and settings.group is None:
            source = source.with_settings(group=DOCUMENT)
    return source.with_settings(target=TAGS)


def _to_lines(
    name: str, sentences: Sequence[ConllSentence], place: int, notes: list[str]
) -> LineFile:
    return LineFile(name, [join_items(sentence.tags(place)) for sentence in sentences], notes)


def _holds_predictions(sentences: Sequence[ConllSentence]) -> bool:
    """Tell whether the last two fields name the same types, unlike CoNLL-2003's chunk and tag."""
    rows = [row for sentence in sentences for row in sentence.fields]
    if min(map(len, rows)) < 3:
        return False
    true, predicted = ({parse_tag(row[place])[1] for row in rows} for place in (-2, -1))
    return bool(true & predicted - {""})


def _check_file(config: Config, name: str, sentences: Sequence[ConllSentence], place: int) -> None:
    """Name the line of a tag that cannot be read, while each token's line is still known."""
    tags = [_name_tags(sentence.tags(place), config.tagging.names) for sentence in sentences]
    if (fault := _find_bad_tag(tags)) is not None:
        row, token, advice = fault
        raise InputError(f"{name}, line {sentences[row].line + token}: {advice}")


def _name_tags(tags: list[str], names: Sequence[str]) -> list[str]:
    return [names[int(t)] if t.isdecimal() and int(t) < len(names) else t for t in tags]


def _find_bad_tag(sentences: Sequence[Sequence[str]]) -> tuple[int, int, str] | None:
    """Return the sentence and token of the first tag that cannot be read, and what to do."""
    distinct = {tag for tags in sentences for tag in tags}
    bare = {tag for tag in distinct if tag != OUTSIDE and not has_position(tag)}
    numbers = {tag for tag in bare if tag.lstrip("-").isdecimal()}
    is_io = OUTSIDE in distinct and bare == distinct - {OUTSIDE} and not numbers
    if not bare or is_io:
        return None
    row, token, tag = next(
        (row, token, tag)
        for row, tags in enumerate(sentences)
        for token, tag in enumerate(tags)
        if tag in (numbers or bare)
    )
    if numbers and numbers == distinct:
        advice = "List the tag of each number from 0: tagging.names=[O,B-PER,I-PER]."
    elif OUTSIDE in distinct:
        advice = "Correct it."
    else:
        advice = (
            "For a class on every token, such as its part of speech, give a row a token to "
            "task=classification, with the sentence in data.group."
        )
    return row, token, f"{tag!r} is no tag such as O, B-PER or I-PER. {advice}"


def _normalise_columns(config: Config, source: Source) -> tuple[Source, str | None]:
    """Write the tags and tokens in one way. Return the name of the tokens' column too."""
    table, settings = source.table, source.settings
    listed = [settings.target] if isinstance(settings.target, str) else settings.target or []
    if len(listed) != 1 or len(settings.text) > 1:
        raise InputError("Give one column of tags in data.target, and one of tokens in data.text.")
    target = table.find(listed[0], "data.target")
    systems = [table.find(name, "data.prediction") for name in settings.prediction]
    columns = {name: normalise_cells(table.frame[name]) for name in (target, *systems)}
    for name, cells in columns.items():
        tags = [_name_tags(split_items(c), config.tagging.names) for c in cells.fillna("").tolist()]
        if (fault := _find_bad_tag(tags)) is not None:
            raise InputError(f"{table.where(fault[0])}: in {name!r}, {fault[2]}")
        if name != target:
            tags = [rename_types(each, config.tagging.rename) for each in tags]
        columns[name] = pd.Series(map(join_items, tags), cells.index, "str").mask(cells.isna())
    usual = [str(c) for n in _TOKEN_COLUMNS for c in table.frame if str(c).lower() == n]
    usual = [name for name in usual if name not in columns]
    tokens = table.find(settings.text[0], "data.text") if settings.text else next(iter(usual), None)
    if tokens is not None:
        columns[tokens] = normalise_cells(table.frame[tokens])
    sizes = pd.DataFrame(columns).map(lambda cell: len(split_items(cell)), na_action="ignore")
    for name in sizes.columns[1:]:
        differs = np.flatnonzero((sizes[name] - sizes[target]).fillna(0).to_numpy(float))
        if differs.size and name == tokens and not settings.text and systems:
            del columns[name]  # an untokenised text, which scoring does without
            tokens = None
        elif differs.size:
            own, true = sizes.loc[differs[0], name], sizes.loc[differs[0], target]
            raise InputError(
                f"{table.where(differs[0])}: {name!r} has {own:.0f} items, but {target!r} has "
                f"{true:.0f}. Give one tag for every token."
            )
    table = replace(table, frame=table.frame.assign(**columns))
    return replace(source, table=table).with_settings(target=target), tokens


def _choose_units(config: Config, source: Source) -> Source:
    """Check that `tagging.resample` can be followed."""
    wanted, group = config.tagging.resample, source.settings.group
    if wanted == "document" and group is None:
        raise InputError(
            "tagging.resample=document needs -DOCSTART- lines in the file, or the column of "
            "documents in data.group."
        )
    if wanted == "sentence" and group is not None:
        raise InputError("data.group resamples whole groups. Remove it, or tagging.resample.")
    return source


def _read_training_entities(config: Config, source: Source, tokens: str) -> frozenset[str] | None:
    """Return the phrases that are entities in `tagging.train`, or else in a given train split."""
    pairs: list[tuple[list[str], list[str]]] = []
    for file in read_line_files(config.tagging.train, "tagging.train", config.data.encoding):
        sentences = parse_conll(file)
        _check_file(config, file.name, sentences, -1)
        names = config.tagging.names
        pairs += [(each.tokens or [], _name_tags(each.tags(), names)) for each in sentences]
    if not pairs and source.given is not None:
        train = source.table.frame[source.given == "train"][[tokens, source.settings.target]]
        pairs = [(split_items(a), split_items(b)) for a, b in train.dropna().to_numpy().tolist()]
    if not pairs:
        return None
    return frozenset(
        " ".join(words[start:end]).lower()
        for words, tags in pairs
        for start, end, _ in find_entities(tags)
    )
