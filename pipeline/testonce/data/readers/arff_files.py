"""Read ARFF, the format of Weka and OpenML."""

import re

import pandas as pd

from testonce.core.errors import InputError
from testonce.data.readers.frames import from_frame, narrow_dtype
from testonce.data.table import Table

_START = re.compile(r"(?:\s|%[^\n]*+)*+@relation\s", re.IGNORECASE)
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute[ \t]+({_QUOTED}|[^\s{{]+)[ \t]*(\w*)(.*)$")
_DATE_PARTS = {"yyyy": "%Y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
_DATE_PARTS |= {"d": "%d", "HH": "%H", "H": "%H", "mm": "%M", "ss": "%S", "SSS": "%f"}


def is_arff(text: str) -> bool:
    """Return whether the text starts with an ARFF header."""
    return _START.match(text) is not None


def read_arff(text: str, name: str) -> Table:
    """Read an ARFF file. Nominal attributes become categoricals, and `?` is missing."""
    import arff  # it compiles large patterns, which other formats need not wait for

    try:
        relation = arff.loads(_normalise_syntax(text))
    except (arff.ArffException, ValueError, IndexError) as error:
        line = getattr(error, "line", -1)
        place = f"{name}, line {line}" if line > 0 else name
        kind = re.sub("(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        raise InputError(f"{place} is not valid ARFF ({kind}). Repair it.") from None
    attributes, columns = relation["attributes"], {}
    cells = pd.DataFrame(relation["data"], columns=range(len(attributes)), dtype=object)
    dates = {a[1].strip("'\""): a[3] for a in _ATTRIBUTE.finditer(text) if a[2].lower() == "date"}
    for i, (title, kind) in enumerate(attributes):
        column = (
            _parse_dates(narrow_dtype(cells[i]), dates[title])
            if title in dates
            else narrow_dtype(cells[i])
        )
        columns[title] = column.astype("category") if isinstance(kind, list) else column
    return from_frame(pd.DataFrame(columns), name)


def _normalise_syntax(text: str) -> str:
    """Rewrite the text to the part of ARFF that the library reads correctly.

    The library lacks dates and ranges, cuts an integer's fraction, and takes no tabs.
    """

    def attribute(match: re.Match[str]) -> str:
        kinds = {"": match[3], "date": "string"} | dict.fromkeys(["integer", "real"], "numeric")
        return f"@attribute {match[1]} {kinds.get(match[2].lower(), match[2])}"

    text = re.sub(r"(?im)^[ \t]*@relation\s.*", "@relation r", _ATTRIBUTE.sub(attribute, text))
    kept = rf"({_QUOTED}|^ *[@%{{].*)"
    text = re.sub(rf"(?m){kept}|^[ \t]+|[ \t,]+$", r"\1", text)
    return re.sub(rf"(?m){kept}| *,?[ \t]*\t[ \t]*,?", lambda match: match[1] or ",", text)


def _parse_dates(cells: pd.Series, java_format: str) -> pd.Series:
    """Parse dates by the stated format. If that fails, leave them to the usual type inference."""
    date_format = re.sub(
        r"'(\w+)'|([A-Za-z])\2*",
        lambda part: part[1] or _DATE_PARTS.get(part[0], part[0]),
        re.sub(r"""^(['"])(.*)\1$""", r"\2", java_format.strip()),
    )
    try:
        return pd.to_datetime(cells, format=date_format) if "%Y" in date_format else cells
    except (ValueError, re.error):
        return cells
