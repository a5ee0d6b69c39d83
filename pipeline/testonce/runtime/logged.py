"""Someone's MLflow model, carried inside a frozen system."""

import io
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass
class LoggedModel:
    archive: NDArray[np.uint8]
    """The model's folder, zipped."""

    def __getstate__(self) -> dict[str, Any]:
        return {"archive": self.archive}

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory()
        zipfile.ZipFile(io.BytesIO(self.archive.tobytes())).extractall(folder.name)
        return folder

    @cached_property
    def _pyfunc(self) -> Any:
        import mlflow.pyfunc

        return mlflow.pyfunc.load_model(self._folder.name)

    @cached_property
    def predictor(self) -> Any:
        """The classifier itself where there is one, since pyfunc gives only its labels."""
        flavours = self._pyfunc.metadata.flavors
        raw = None if flavours.keys() <= {"python_function"} else self._pyfunc.get_raw_model()
        return raw if hasattr(raw, "classes_") else self._pyfunc.predict

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The columns that its signature asks for, in its types."""
        schema = self._pyfunc.metadata.get_input_schema()
        if schema is None or schema.is_tensor_spec() or not schema.has_input_names():
            return rows
        columns = {}
        for spec in schema.inputs:
            cells, kind = rows[spec.name], getattr(spec.type, "name", "any")
            if kind == "string":
                cells = cells.astype("str").astype(object)
            elif kind != "any" and cells.notna().all():
                cells = cells.astype(spec.type.to_pandas())
            columns[spec.name] = cells
        return pd.DataFrame(columns)
