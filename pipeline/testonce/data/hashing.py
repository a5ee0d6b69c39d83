"""Compute stable 64-bit hashes of cells and rows.

Ledgers store these, so the values may never change: tests pin them.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api import types

from testonce.core.types import Array, Bools, Hashes, Ints

_HASHED = "hash:"
_NO_VALUE = np.uint64(0)


def mix(values: Hashes, salt: Hashes | int = 0) -> Hashes:
    """Scramble `values` with `salt`, by SplitMix64's finaliser."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    mixed = values + (np.atleast_1d(np.asarray(salt, dtype=np.uint64)) + np.uint64(1)) * golden
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)), dtype=np.uint64)


def hash_text(text: str) -> int:
    """Hash a text to 64 bits, by BLAKE2b."""
    digest = hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def hash_cells(column: "pd.Series | Array") -> Hashes:
    """Hash each cell by its value, whichever format the file stored it in."""
    if column.dtype == np.float64:  # the common case, without pandas' cost for each call
        numbers = np.asarray(column)
        return np.where(np.isnan(numbers), _NO_VALUE, mix(_without_last_digits(numbers)))
    cells = pd.Series(column)
    if types.is_datetime64_any_dtype(cells):
        hashes = mix(cells.dt.as_unit("us").to_numpy(dtype="datetime64[us]").view(np.uint64))
    elif types.is_numeric_dtype(cells):
        return hash_cells(cells.to_numpy(dtype=np.float64, na_value=np.nan))
    else:
        codes, values = pd.factorize(cells)
        known = [*(hash_text(str(value)) for value in values), 0]
        hashes = np.array(known, dtype=np.uint64)[codes]
    return np.where(cells.isna().to_numpy(), _NO_VALUE, hashes)


def hash_rows(frame: pd.DataFrame, columns: Iterable[str]) -> Hashes:
    """Hash each row over `columns`, in the order given. Their names play no part."""
    hashes = np.zeros(len(frame), dtype=np.uint64)
    for name in columns:
        hashes = mix(hashes, hash_cells(frame[name]))
    return hashes


def digest(hashes: Hashes) -> str:
    """Reduce many hashes to one fingerprint, whatever their order."""
    return hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).hexdigest()[:16]


def is_among(hashes: Hashes, known: Hashes) -> Bools:
    """Return which hashes are in `known`. Unlike `np.isin`, it sorts nothing."""
    return pd.Series(hashes, copy=False).isin(known).to_numpy()


def measure_repeated_share(hashes: Hashes) -> float:
    """Return the share of hashes that equal some other."""
    ordered = np.sort(hashes)
    same = ordered[1:] == ordered[:-1]
    return float((np.append(same, False) | np.append(False, same)).mean())


def count_earlier_copies(keys: Array) -> Ints:
    """Count for each key how many equal ones come before it."""
    return np.asarray(pd.Series(keys).groupby(keys, sort=False).cumcount(), dtype=np.intp)


def number_copies(hashes: Hashes) -> Hashes:
    """Make equal hashes differ, by the order in which they come."""
    return mix(hashes, count_earlier_copies(hashes).astype(np.uint64))


def _without_last_digits(numbers: Array) -> Hashes:
    # Saving as CSV or Excel can change a fraction's last digits; whole numbers survive.
    bits = (numbers + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    rounded = (bits + np.uint64(1 << 19)) >> np.uint64(20) << np.uint64(20)
    return np.where(numbers == np.floor(numbers), bits, rounded)


def anonymise_ids(cells: pd.Series) -> pd.Series:
    """Return the ids as a shared store has them. One that is a hash already stays as it is."""
    codes, values = pd.factorize(cells)
    hashed = [
        value if is_hashed(value) else f"{_HASHED}{digest:016x}"
        for value, digest in zip(values, hash_cells(pd.Series(values)).tolist(), strict=True)
    ]
    return pd.Series(np.array([*hashed, None], dtype=object)[codes], index=cells.index)


def is_hashed(cell: object) -> bool:
    """Return whether a cell is one that `anonymise_ids` made."""
    return isinstance(cell, str) and cell.startswith(_HASHED)
