"""Read the sources whose cells already have types: tables in memory, Parquet and a loader."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from testonce.core import limits
from testonce.core.errors import InputError, quote_names
from testonce.core.plugins import locate
from testonce.data.table import Origin, Table
from testonce.runtime.requests import distinct_names, tidy_name

_NARROWER_DTYPES = {
    "string": "str",
    "empty": "str",
    "integer": "Int64",
    "floating": "float64",
    "boolean": "boolean",
}


def clean_column_names(header: Iterable[object], source: str, notes: list[str]) -> list[str]:
    """Return stripped, distinct names. Blank and repeated ones get those that pandas would give."""
    header = list(header)
    names = distinct_names(header)
    written = {tidy_name(cell) or f"Unnamed: {i}" for i, cell in enumerate(header)}
    if renamed := [name for name in names if name not in written]:
        notes.append(f"{source}: columns that repeat a name are called {quote_names(renamed)}.")
    return names


def narrow_dtype(cells: Sequence[object] | pd.Series) -> pd.Series:
    """Convert Python objects to the dtype that they share, if any. Integers keep every digit."""
    series = pd.Series(cells, dtype=object)
    if dtype := _NARROWER_DTYPES.get(types.infer_dtype(series)):
        # What does not fit, such as a huge integer or half an emoji, stays an object.
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            return series.astype(types.pandas_dtype(dtype))
    return series


def to_pandas(source: Any) -> pd.DataFrame | None:
    """Return a pandas, Polars or Arrow table as a DataFrame, and None for anything else."""
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a lazy Polars query
        source = source.collect()
    # A single column offers the stream too, and has one dtype or type.
    if not hasattr(source, "__arrow_c_stream__") or _is_column(source):
        return None
    # Polars streams its texts as views, which pandas cannot take inside lists or categories.
    table = source.to_arrow() if hasattr(source, "to_arrow") else source
    return _from_arrow(pa.table(table))


def _is_column(source: Any) -> bool:
    return hasattr(type(source), "dtype") or isinstance(source, pa.ChunkedArray)


def _from_arrow(cells: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table, with a column for each field of a struct."""
    while any(pa.types.is_struct(kind) for kind in cells.schema.types):
        cells = cells.flatten()
    frame: pd.DataFrame = cells.to_pandas(integer_object_nulls=True)
    return frame


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    """Make a table of a DataFrame. A named index becomes a column, and any other is dropped."""
    limits.COLUMNS.require(frame.shape[1], source)
    notes: list[str] = []
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    index = frame.index.to_frame(index=False)[levels] if levels else None
    frame = frame.reset_index(drop=True)
    if index is not None:
        frame = pd.concat([index, frame], axis=1)
    frame = frame.set_axis(clean_column_names(frame.columns, source, notes), axis=1)
    stated = {str(name): str(dtype) for name, dtype in frame.dtypes.items()}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.SparseDtype):
            frame[name] = frame[name].to_numpy()
        elif isinstance(dtype, pd.ArrowDtype) and dtype.kind == "O":  # lists and dictionaries
            frame[name] = pa.array(frame[name]).to_pandas()
        elif types.is_object_dtype(dtype):
            frame[name] = narrow_dtype(frame[name])
    return Table(
        frame, source, notes, [Origin(source, np.arange(1, len(frame) + 1), dtypes=stated)]
    )


def read_parquet(content: bytes, name: str) -> Table:
    """Read a Parquet file, with a column for each field of a struct."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        limits.CELLS.require(file.metadata.num_rows * file.metadata.num_columns, name)
        frame = _from_arrow(file.read())
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{name} is not a whole Parquet file ({cause}). Copy it again.") from None
    return from_frame(frame, name)


def from_loader(loader: dict[str, Any], path: str | None) -> Table:
    """Call the user's function, with the path first if there is one."""
    arguments = dict(loader)
    target = arguments.pop("_target_")
    function = locate(target, "data.loader")
    try:
        frame = function(**arguments) if path is None else function(path, **arguments)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"data.loader: {target} failed with {cause}") from error
    if (converted := to_pandas(frame)) is None:
        raise InputError(
            f"data.loader: {target} returned a {type(frame).__name__}, not a pandas DataFrame or "
            "a Polars or Arrow table."
        )
    return from_frame(converted, target)
