import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd

from testonce.runtime import storage
from testonce.runtime.columns import Column


def test_pandas_state_and_vocabularies_come_back_without_pickle(tmp_path):
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": ["x", None]}, index=["p", "q"])
    state = {
        "frame": frame,
        "means": frame.groupby("b")["a"].mean(),
        "columns": frame.columns,
        "dtype": pd.CategoricalDtype(["lo", "hi"], ordered=True),
        "since": pd.Timestamp("2024-02-29 12:00"),
        "names": [f"x{i}" for i in range(1000)],
        "kinds": tuple(Column(f"x{i}", "date", date_formats=("%d/%m/%Y",)) for i in range(1000)),
        "vocabulary": {f"wört {i}": i for i in range(1000)},
    }
    storage.save(state, tmp_path / "state.skops")
    loaded = storage.load(tmp_path / "state.skops")
    assert zipfile.is_zipfile(tmp_path / "state.skops")
    for name in ("frame", "means", "columns"):
        assert loaded[name].equals(state[name])
    for name in ("dtype", "since", "names", "kinds", "vocabulary"):
        assert loaded[name] == state[name]


def test_storing_a_model_imports_no_pytorch(neural, tmp_path):
    script = (
        "import pathlib, sys; from testonce.runtime import storage; "
        "storage.save([1], pathlib.Path('a.skops')); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
