"""Read sets of labels, from 0/1 columns or from a column of lists.

Either form becomes one column of the texts that `encode_set` writes. The target is then a single
column, which the seal can blank and the ledger can hash.
"""

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Bools
from testonce.data.column_types import read_as_text
from testonce.data.labels import match_labels, normalise_label
from testonce.data.readers.lines import read_line_files
from testonce.data.source import Source
from testonce.data.table import Table, normalise_name
from testonce.leakage.base import format_override
from testonce.metrics.multilabel import encode_set, from_mask, list_labels
from testonce.runtime.columns import TRUTH_WORDS, to_text
from testonce.runtime.entities import OUTSIDE, has_position

_SEPARATORS = {"pipe": "|", "semicolon": ";", "comma": ",", "newline": "\n", "space": " "}
_INFERRED_SEPARATORS = "|;\uff1b,\uff0c\u3001\n"
_FLAGS = {word: value for pair in TRUTH_WORDS for value, word in enumerate(pair)}
_FLAGS |= {"0": 0, "1": 1, "x": 1}
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*,.*|)\)|set\(()\)", flags=re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


def order_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels as scikit-learn's MultiLabelBinarizer does, so that its matrices line up."""
    distinct = set(labels)
    return sorted(distinct, key=int if all(map(str.isdecimal, distinct)) else None)


def parse_cell(cell: str, separator: str | None) -> list[str]:
    """Return the labels in a cell: a list as JSON, Python, NumPy or SQL writes it, or plain text.

    >>> parse_cell("['joy' 'love']", None), parse_cell("3, 10", ",")
    (['joy', 'love'], ['3', '10'])
    """
    items: Sequence[Any]
    if (match := _BRACKETED.fullmatch(cell)) is None:
        items = cell.split(separator) if separator else [cell]
    else:
        items = _parse_bracketed(cell, match[match.lastindex or 0].strip())
    texts = (item if isinstance(item, str) else normalise_label(str(item)) for item in items)
    return [text.strip() for text in texts if text.strip()]


def _parse_bracketed(cell: str, inside: str) -> Sequence[Any]:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(cell), dict):
            return [label for label, value in parsed.items() if value]
        return [item for item in parsed if item is not None]
    if inside.startswith(("'", '"')):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _QUOTED.findall(inside)]
    if re.fullmatch(r"[\d\s.,]*", inside):
        return [item.rstrip(".") for item in re.split(r"[\s,]+", inside)]
    return [item.strip(' "') for item in inside.split(",")]


def read_label_source(config: Config, frame: pd.DataFrame | None) -> Source:
    """Read the table, with one column of label sets for the target and one for each system."""
    source = Source.read(config.data, frame)
    target = source.settings.target
    if not target:
        raise InputError(
            "Set data.target to the column of label lists, or to the 0/1 columns: "
            "data.target=[toxic,insult,threat]."
        )
    listed = [target] if isinstance(target, str) else target
    names = list(dict.fromkeys(source.table.find(name, "data.target") for name in listed))
    reader = _LabelReader(config, source.table, names)
    truth, empty = reader.read_truth()
    labels = names if len(names) > 1 else order_labels(list_labels(truth.to_numpy()))
    systems = reader.group_predictions(labels)
    if both := {*names} & {name for columns in systems.values() for name in columns}:
        raise InputError(f"{quote_names(sorted(both))} is in data.target and in data.prediction.")
    predictions = {
        name: reader.read_prediction(columns, labels) for name, columns in systems.items()
    }
    used = [*names, *(name for columns in systems.values() for name in columns)]
    rest = source.table.frame.drop(columns=used)
    merged = names[0] if len(names) == 1 else "labels" + " (target)" * ("labels" in rest)
    renamed, prefixes = reader.name_score_columns(rest, labels)
    cells = rest.rename(columns=renamed).assign(**{merged: truth}, **predictions)
    source = replace(source, table=replace(source.table, frame=cells), empty_targets=empty)
    return source.with_settings(target=merged, prediction=list(predictions), score=prefixes)


def read_true_sets(config: Config, table: Table, name: str) -> pd.Series:
    """Read one column of lists, with a missing value for a row that is unlabelled."""
    return _LabelReader(config, table, [name]).read_truth()[0]


def read_label_names(config: Config) -> list[str]:
    """Return the names of numbered labels, or none if `multilabel.names` is unset."""
    if (path := config.multilabel.names) is None:
        return []
    file = read_line_files([path], "multilabel.names", config.data.encoding)[0]
    names = [line.strip() for line in "\n".join(file.lines).rstrip().split("\n")]
    if "" in names or len(set(names)) < len(names):
        raise InputError(f"multilabel.names: {file.name} needs another name on every line.")
    return names


@dataclass
class _LabelReader:
    """Reads the label sets of one table."""

    config: Config
    table: Table
    targets: list[str]

    @cached_property
    def _names(self) -> list[str]:
        return read_label_names(self.config)

    def read_truth(self) -> tuple[pd.Series, Bools | None]:
        """Return the true sets, missing for an unlabelled row, and `Source.empty_targets`."""
        if len(self.targets) > 1:
            return self._read_flags(self.targets, self.targets, is_truth=True)
        name = self.targets[0]
        cells = read_as_text(self.table, name)
        is_empty, cells = cells.isna(), cells.mask(cells.isin(self.config.data.unlabelled))
        lists = self._parse_lists(name, cells, self._names)
        spellings = self._choose_spellings(cells, lists)
        if OUTSIDE in spellings and any(has_position(x) and x[2:] for x in spellings):
            raise InputError(f"{name!r} holds a tag for each token. Set task=tagging.")
        sets = cells.map({c: encode_set(map(spellings.get, each)) for c, each in lists.items()})  # type: ignore[arg-type]
        writes_lists = any(map(_BRACKETED.fullmatch, lists)) or not lists
        if is_empty.any() and self._empty_means_none(is_written_out=writes_lists):
            self.table.notes.append(
                f"{is_empty.sum():,} rows with an empty {name!r} count as having no label. "
                "multilabel.empty=unlabelled sets them aside."
            )
            filled = sets.astype(object).mask(is_empty, encode_set([]))
            return filled.astype("str"), is_empty.to_numpy()
        return sets.astype("str"), None

    def _empty_means_none(self, *, is_written_out: bool) -> bool:
        meaning = self.config.multilabel.empty
        return meaning == "none" or (meaning == "auto" and not is_written_out)

    def _choose_spellings(self, cells: pd.Series, lists: dict[str, list[str]]) -> dict[str, str]:
        """Map labels that differ only in case to their commonest spelling."""
        counts = Counter[str]()
        for cell, rows in cells.value_counts().items():
            counts.update(dict.fromkeys(lists[str(cell)], rows))
        if not self.config.data.merge_labels:
            return {label: label for label in counts}
        chosen: dict[str, str] = {}
        for label in sorted(counts, key=lambda label: (-counts[label], label)):
            chosen.setdefault(normalise_label(label), label)
        spellings = {label: chosen[normalise_label(label)] for label in counts}
        if respelt := [f"{old!r} as {new!r}" for old, new in spellings.items() if old != new]:
            self.table.notes.append(
                f"Read the labels {', '.join(respelt[:5])}. data.merge_labels=false keeps them "
                "apart."
            )
        return spellings

    def _parse_lists(
        self, name: str, cells: pd.Series, names: Sequence[str]
    ) -> dict[str, list[str]]:
        """Return the labels in each distinct cell. `names` are those of positions and numbers."""
        distinct = cells.dropna().unique().tolist()
        lists = {cell: parse_cell(cell, self._separator) for cell in distinct}
        widths = {len(items) for items in lists.values()}
        are_flags = len(widths) == 1 and all(_are_flags(items) for items in lists.values())
        if are_flags and any(len(set(items)) < len(items) for items in lists.values()):
            if names and widths != {len(names)}:
                raise InputError(
                    f"{name!r} holds lists of {widths.pop()} zeros and ones, but there are "
                    f"{len(names)} labels. Give a value for each."
                )
            return {
                cell: [names[i] if names else str(i) for i, x in enumerate(items) if _FLAGS[x]]
                for cell, items in lists.items()
            }
        if not self._names:
            return lists
        by_number = {str(i): label for i, label in enumerate(self._names)}
        by_number |= {label: label for label in self._names}
        for cell, items in lists.items():
            if unknown := [item for item in items if item not in by_number]:
                raise InputError(
                    f"{self.table.where(int((cells == cell).argmax()))}: {name!r} holds "
                    f"{unknown[0]!r}, but multilabel.names has the labels 0 to "
                    f"{len(self._names) - 1}. Correct one of them."
                )
        return {cell: [by_number[item] for item in items] for cell, items in lists.items()}

    @cached_property
    def _separator(self) -> str | None:
        """The stated separator, or else the first usual one that a column of lists holds."""
        if (stated := self.config.multilabel.separator) is not None:
            return _SEPARATORS.get(stated.lower(), stated)
        known = {normalise_name(name): name for name in self.table.frame.columns}
        listed = [*self.targets, *self.config.data.prediction]
        for name in filter(None, (known.get(normalise_name(name)) for name in listed)):
            cells = read_as_text(self.table, name).dropna().unique()
            plain = [cell for cell in cells if not _BRACKETED.fullmatch(cell)]
            if found := [mark for mark in _INFERRED_SEPARATORS if any(mark in c for c in plain)]:
                return found[0]
            self._refuse_other_separator(name, plain)
        return None

    def _refuse_other_separator(self, name: str, cells: list[str]) -> None:
        """Raise if cells are other cells strung together, since names may hold such marks too."""
        for mark, setting in ((" ", "space"), ("/", "/"), ("+", "+"), ("&", "'&'")):
            split = {cell: {*map(str.strip, cell.split(mark))} for cell in cells}
            counts = Counter(part for parts in split.values() for part in parts)
            for cell, parts in split.items():
                if len(parts) > 1 and all(counts[part] > 1 for part in parts):
                    raise InputError(
                        f"{name!r} holds {cell!r}, which may be one label or several. Set "
                        f"multilabel.separator={setting} for several, or =comma for one."
                    )

    def _read_flags(
        self, columns: Sequence[str], labels: Sequence[str], *, is_truth: bool
    ) -> tuple[pd.Series, Bools | None]:
        """Merge 0/1 columns. Where none holds a zero, an empty cell is one.

        If any cell was read so, the rows that are empty throughout are returned too.
        """
        flags, is_withheld = {}, np.zeros(len(self.table.frame), dtype=bool)
        for name in columns:
            cells = read_as_text(self.table, name)
            withheld = cells.isin(self.config.data.unlabelled if is_truth else [])
            is_withheld |= withheld.to_numpy()
            words = cells.str.normalize("NFKC").str.lower()
            numbers = pd.to_numeric(words, errors="coerce").astype(float)
            flags[name] = words.map(_FLAGS).astype(float).fillna(numbers[numbers.isin((0, 1))])
            if (unread := np.flatnonzero(flags[name].isna() & cells.notna() & ~withheld)).size:
                value = cells.iloc[unread[0]]
                remedy = f"If it means unknown, set {format_override('data.unlabelled', value)}."
                raise InputError(
                    f"{self.table.where(unread[0])}: {name!r} is {value!r}, but a label's column "
                    f"holds 0 or 1. {remedy if is_truth else 'Name scores in data.score.'}"
                )
        table = pd.DataFrame(flags)
        has_zeros = bool((table == 0).any(axis=None)) or not (table == 1).any(axis=None)
        gaps, empty = table.isna().to_numpy() & ~is_withheld[:, None], None
        if self._empty_means_none(is_written_out=has_zeros) if is_truth else not has_zeros:
            empty = np.asarray(gaps.all(axis=1)) if gaps.any() else None
            table = table.fillna(0)
        sets = pd.Series(from_mask(table.to_numpy() == 1, labels), table.index, dtype="str")
        return sets.mask(table.isna().any(axis=1) | is_withheld), empty

    def group_predictions(self, labels: Sequence[str]) -> dict[str, list[str]]:
        """Return each system's columns: one of lists, or a 0/1 column for each label in order."""
        systems, flags = {}, []
        for entry in self.config.data.prediction:
            others = (str(name) for name in self.table.frame if name not in self.targets)
            prefixed = [name for name in others if name.startswith(entry)]
            if entry not in self.table.frame and len(prefixed) > 1:
                systems[entry.strip(" _.-") or "prediction"] = self._pair(prefixed, labels, entry)
                continue
            name = self.table.find(entry, "data.prediction")
            is_flag = _are_flags(read_as_text(self.table, name).dropna().str.lower().unique())
            if is_flag and (len(self.targets) > 1 or len(self.config.data.prediction) > 1):
                flags.append(name)
            else:
                systems[name] = [name]
        if len(flags) % max(len(labels), 1):
            raise InputError(
                f"data.prediction names {len(flags)} columns of 0 and 1, but there are "
                f"{len(labels)} labels. Name one for each, in the order of data.target."
            )
        for start in range(0, len(flags), max(len(labels), 1)):
            columns = flags[start : start + len(labels)]
            prefix = os.path.commonprefix(columns)  # noqa: RUF071
            name = prefix.strip(" _.-") or "prediction"
            systems[name + f" {len(systems) + 1}" * (name in systems)] = self._pair(columns, labels)
        return systems

    def _pair(
        self, columns: list[str], labels: Sequence[str], prefix: str | None = None
    ) -> list[str]:
        """Put columns into the order of the labels that they name. A list may go by position."""
        start = len(os.path.commonprefix(columns) if prefix is None else prefix)  # noqa: RUF071
        for strip in (lambda c: c[start:], lambda c: re.sub(r"^[^_]*_", "", c), _without_suffix):
            codes = match_labels(map(strip, columns), labels)
            by_code = {codes[strip(column)]: column for column in columns}
            if all(code in by_code for code in range(len(labels))):
                return [by_code[code] for code in range(len(labels))]
        if prefix is not None:
            raise InputError(
                f"data.prediction={prefix} needs a column for each label, such as "
                f"{prefix + labels[0]!r}, and finds {quote_names(columns)}."
            )
        self.table.notes.append(
            f"{quote_names(columns)} are taken for the labels {quote_names(labels)}, in that order."
        )
        return columns

    def read_prediction(self, columns: list[str], labels: Sequence[str]) -> pd.Series:
        """Return one system's sets, with its labels spelt as the target's are."""
        if len(columns) > 1:
            return self._read_flags(columns, labels, is_truth=False)[0]
        cells = read_as_text(self.table, columns[0])
        names = self._names or (labels if len(self.targets) > 1 else [])
        lists = self._parse_lists(columns[0], cells, names)
        codes = match_labels((label for each in lists.values() for label in each), labels)
        spelt = {label: label if code < 0 else labels[code] for label, code in codes.items()}
        if labels and codes and max(codes.values()) < 0:
            raise InputError(
                f"{columns[0]!r} predicts {quote_names(codes, limit=3)}, but the labels are "
                f"{quote_names(labels, limit=3)}. Spell them alike, or set multilabel.names."
            )
        sets = cells.map({c: encode_set(spelt[x] for x in each) for c, each in lists.items()})
        # Where lists are written out, an empty cell is a prediction that is missing.
        if not any(map(_BRACKETED.fullmatch, lists)):
            sets = sets.astype(object).fillna(encode_set([]))
        return sets.astype("str")

    def name_score_columns(
        self, frame: pd.DataFrame, labels: Sequence[str]
    ) -> tuple[dict[str, str], list[str]]:
        """Return new names for score columns that have no prefix, and each system's prefix."""
        stated = self.config.data.score
        if stated == [""]:
            codes = match_labels(frame.columns, [*labels, *self._names])
            bare = [name for name in frame.columns if codes[name] >= 0]
        elif len(stated) > 1 and all(name in frame for name in stated):
            bare = stated
        else:
            return {}, stated
        if len(self.targets) > 1 and len(bare) == len(labels):
            return {
                c: f"score_{x}" for c, x in zip(self._pair(bare, labels), labels, strict=True)
            }, ["score_"]
        return {name: f"score_{name}" for name in bare}, ["score_"]


def _are_flags(items: Iterable[str]) -> bool:
    return all(item in _FLAGS and item != "x" for item in items)


def _without_suffix(column: str) -> str:
    return column.rpartition("_")[0]


def encode_cells(cells: pd.Series) -> pd.Series:
    """Convert stored or served lists of labels, or their texts, to those of `encode_set`."""
    texts = to_text(cells)
    separator = next(
        (m for m in _INFERRED_SEPARATORS if texts.str.contains(m, regex=False).any()), None
    )
    distinct = texts.dropna().unique()
    return texts.map({cell: encode_set(parse_cell(cell, separator)) for cell in distinct})
