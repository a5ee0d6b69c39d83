import zipfile

import numpy as np
import pandas as pd

from testonce.runtime import storage


def test_pandas_state_and_vocabularies_come_back_without_pickle(tmp_path):
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": ["x", None]}, index=["p", "q"])
    state = {
        "frame": frame,
        "means": frame.groupby("b")["a"].mean(),
        "columns": frame.columns,
        "dtype": pd.CategoricalDtype(["lo", "hi"], ordered=True),
        "since": pd.Timestamp("2024-02-29 12:00"),
        "vocabulary": {f"wört {i}": i for i in range(1000)},
    }
    storage.save(state, tmp_path / "state.skops")
    loaded = storage.load(tmp_path / "state.skops")
    assert zipfile.is_zipfile(tmp_path / "state.skops")
    for name in ("frame", "means", "columns"):
        assert loaded[name].equals(state[name])
    for name in ("dtype", "since", "vocabulary"):
        assert loaded[name] == state[name]
