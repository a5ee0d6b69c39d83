"""The entry point of a logged model. MLflow copies this file, and runs it without testonce."""

import sys
from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class FrozenSystem(PythonModel):
    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["system"])
        sys.path.insert(0, str(folder / "code"))
        # Last, so that the bundled runtime never hides an installed testonce.
        sys.path.append(str(folder / "runtime"))
        from testonce.runtime.storage import load

        self.system = load(next(folder.glob("system.*")))

    # No annotations, since MLflow would validate the input against them.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self.system.predict(model_input)


set_model(FrozenSystem())
