"""CSV, TSV and their kin."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from testonce.config.reading import ReadSettings
from testonce.core.arrays import Ints
from testonce.core.errors import InputError
from testonce.data.readers.layout import HEAD_ROWS, Layout, Record, find_layout, finish, usual_width
from testonce.data.table import Origin, Table

_SEPARATORS = "\t;|,"  # the rarest in running text first, which settles a tie
_LONGEST_FIELD = 2**31 - 1


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True
    """Whether quotation marks enclose fields. Otherwise they are ordinary characters."""
    backslashes: bool = False
    """Whether a quotation mark inside a field is escaped with a backslash, as Spark does."""
    strict: bool = False


def read_delimited(text: str, name: str, settings: ReadSettings, *, tabs: bool) -> Table:
    """Read text whose lines end in LF. `tabs` says that its name promises a TSV."""
    limit = csv.field_size_limit(_LONGEST_FIELD)
    try:
        return _read(text.rstrip("\n\x1a") + "\n", name, settings, tabs)
    finally:
        csv.field_size_limit(limit)


def _read(text: str, name: str, settings: ReadSettings, tabs: bool) -> Table:
    separator = settings.separator
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        separator, text = separator or hint[1], text[hint.end() :]
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    dialect = _with_quoting(text, separator or _find_separator(text, tabs))
    head = list(islice(_filled(_records(text, dialect, name)), HEAD_ROWS + (settings.header or 0)))
    layout = find_layout(head, name, "line", settings)
    start = next((line for line, _ in head if line >= layout.first_line), 0)
    quick = _read_regular(text, dialect, layout, start) if start else None
    above = takewhile(lambda record: record[0] < start, _records(text, dialect, name))
    empty = [line for line, _ in above if line >= layout.first_line] if quick else []
    cells, lines = quick or _read_records(text, dialect, layout, name)
    frame = cells.to_pandas() if cells.num_columns else pd.DataFrame()
    table = finish(frame, Origin(name, lines, "line", dialect.separator), layout, empty)
    if not dialect.quoted and dialect.separator != "\t":
        table.notes.append(f"{name}: quotation marks do not pair up, so they are kept as text.")
    return table


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\n]*\n", text))


def _records(text: str, dialect: _Dialect, name: str = "") -> Iterator[Record]:
    reader = csv.reader(
        _lines(text),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        escapechar="\\" if dialect.backslashes else None,
        skipinitialspace=dialect.quoted,
        strict=dialect.strict,
    )
    line = 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {line}: a quotation mark opens a field and does not close it. "
            'Enclose the whole field in quotes, and write each mark inside it as "".'
        ) from None


def _filled(records: Iterator[Record]) -> Iterator[Record]:
    return ((line, fields) for line, fields in records if any(map(str.strip, fields)))


def _find_separator(text: str, tabs: bool) -> str:
    """The separator that cuts the first rows most evenly."""
    head = "".join(islice(_lines(text), 10 * HEAD_ROWS))

    def evenness(dialect: _Dialect) -> tuple[float, int]:
        if dialect.separator not in head:
            return 0, 0
        rows = [fields for _, fields in islice(_filled(_records(head, dialect)), HEAD_ROWS)]
        width = usual_width(rows)
        even = [len(row) == width for row in rows]
        if width < 2 or (sum(even) == 1 and not even[0]):
            return 0, 0
        share = sum(even) / (len(rows) - even.index(True))
        return (sum(even) * share, even[0]) if share > 0.5 or even[0] else (0, 0)

    dialects = [_Dialect("\t", quoted=False), *map(_Dialect, _SEPARATORS)]
    scores = {dialect: evenness(dialect) for dialect in dialects}
    best = max(scores, key=scores.__getitem__)
    if scores[best][0]:
        return best.separator
    first = head.lstrip("\n").partition("\n")[0]
    if tabs or first.startswith('"'):
        return "\t" if tabs else ","
    # One column: its commas are text, unless quotation marks show a CSV writer's hand.
    return next((mark for mark in _SEPARATORS if mark in first), "," if '\n"' in head else "\t")


def _with_quoting(text: str, separator: str) -> _Dialect:
    """Decide what quotation marks mean. Taken wrongly, a stray one swallows rows unnoticed."""
    standard, literal = _Dialect(separator), _Dialect(separator, quoted=False)
    if '"' not in text:
        return standard
    if separator == "\t":
        if _is_well_quoted(text, separator, r'[^"\n]|""', bare_marks=False):
            return standard if _was_quoted_by_a_writer(text) else literal
        if _unpaired_only_in_whole_rows(text):
            return literal
    if _is_well_quoted(text, separator, r'[^"]|""', bare_marks=separator != "\t"):
        return standard
    if '\\"' in text and _is_well_quoted(text, separator, r'[^"\\]|\\.', bare_marks=True):
        return replace(standard, backslashes=True)
    if _is_even(text, literal):
        return literal
    if separator == "\t" and not _is_well_quoted(text, separator, r'[^"]|""', bare_marks=True):
        return literal
    return replace(standard, strict=True)


def _is_well_quoted(text: str, separator: str, inside: str, *, bare_marks: bool) -> bool:
    ends = rf"\x{{{ord(separator):x}}}\n"
    bare = rf'[^" {ends}][^{ends}]*' if bare_marks else rf'[^"{ends}]*'
    pattern = rf'(?s)\A(?: *(?:"(?:{inside})*" *|{bare})?[{ends}])*\z'
    return _contains(text, pattern)


def _contains(text: str, pattern: str) -> bool:
    """Arrow's regular expressions take linear time, which a whole file calls for."""
    return bool(pc.match_substring_regex(pa.scalar(text, pa.large_string()), pattern).as_py())


def _was_quoted_by_a_writer(text: str) -> bool:
    """Writers quote all text or the fields that need it; people quote the odd sentence."""
    needed = re.search(r'(?:^|[\t\n])"(?:[^"\n]*[,\t]|[^"\n]*"")', text) is not None
    return needed or text.count('"') >= 2 * (text.count("\n") - 1) or '"' in text.split("\n", 1)[0]


def _unpaired_only_in_whole_rows(text: str) -> bool:
    """A field that really spans lines leaves those lines short of tabs."""
    usual = usual_width(line.split("\t") for line in islice(_lines(text), HEAD_ROWS)) - 1
    unpaired = [line.count("\t") for line in _lines(text) if line.count('"') % 2]
    return usual > 0 and set(unpaired) == {usual}


def _is_even(text: str, dialect: _Dialect) -> bool:
    """Whether all lines have the same number of fields, after any titles."""
    counts = [line.count(dialect.separator) for line in _lines(text) if not line.isspace()]
    top = counts.index(counts[-1])
    titles_only = top < len(counts) / 2 and all(count < counts[-1] for count in counts[:top])
    return titles_only and len(set(counts[top:])) == 1 and (counts[-1] > 0 or '""' not in text)


def _read_regular(
    text: str, dialect: _Dialect, layout: Layout, start: int
) -> tuple[pa.Table, Ints] | None:
    """Arrow reads a file of one row a line many times faster. None for any other file."""
    special = dialect.strict or dialect.backslashes or dialect.separator == " "
    if special or not dialect.separator.isascii():
        return None
    body = text.split("\n", start - 1)[-1].encode()
    padded_quote = rf'[\n\x{{{ord(dialect.separator):x}}}] +"'
    if dialect.quoted and _contains(text, padded_quote):
        return None
    names = [str(i) for i in range(len(layout.header))]
    try:
        cells = pyarrow.csv.read_csv(
            io.BytesIO(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 23),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if cells.num_rows != body.count(b"\n"):
        return None
    return cells, np.arange(start, start + cells.num_rows)


def _read_records(text: str, dialect: _Dialect, layout: Layout, name: str) -> tuple[pa.Table, Ints]:
    width = len(layout.header)
    named = max(i + 1 for i, column in enumerate(layout.header) if column)
    lines, cells = [], []
    for line, fields in _records(text, dialect, name):
        if line < layout.first_line:
            continue
        if len(fields) != width:
            # Blank cells may be surplus, and a blank row may have any number of them.
            if any(map(str.strip, fields if len(fields) < named else fields[width:])):
                raise InputError(
                    f"{name}, line {line} has {len(fields)} field{'s' * (len(fields) > 1)} where "
                    f"the table has {width}, separated by {dialect.separator!r}. Repair the line, "
                    "or set data.separator or data.header."
                )
            fields = (fields + [""] * width)[:width]
        lines.append(line)
        cells += fields
    columns = (pa.array(cells[i::width], pa.large_string()) for i in range(width))
    table = {str(i): pc.if_else(pc.equal(c, ""), None, c) for i, c in enumerate(columns)}
    return pa.table(table), np.array(lines, dtype=np.intp)
