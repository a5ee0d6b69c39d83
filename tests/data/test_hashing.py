import numpy as np
import pandas as pd

from testonce.data.hashing import digest, hash_cells, hash_rows

TABLE = pd.DataFrame(
    {
        "number": [1.5, np.nan, -0.0],
        "text": ["größe", None, ""],
        "date": pd.to_datetime(["2024-02-29 12:00", None, "1970-01-01 00:00"]),
    }
)


def test_stored_ledgers_depend_on_these_values():
    assert digest(hash_rows(TABLE, TABLE.columns)) == "7a4da13bedd04248"


def test_a_number_hashes_alike_in_any_type_and_after_a_trip_through_text():
    assert (hash_cells(pd.Series([1, 0])) == hash_cells(pd.Series([1.0, -0.0]))).all()
    assert hash_cells(np.array([0.1 + 0.2])) == hash_cells(np.array([0.3]))


def test_large_whole_numbers_stay_apart():
    assert len(set(hash_cells(np.array([1e12, 1e12 + 1])))) == 2


def test_swapping_two_cells_changes_a_row():
    table = pd.DataFrame({"a": [1, 2], "b": [2, 1]})
    assert len(set(hash_rows(table, ["a", "b"]))) == 2
