"""A predictor that shows its model, for the analyses that look inside one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import pandas as pd

from testonce.core.arrays import Floats
from testonce.core.outputs import P
from testonce.runtime.system import Model


@dataclass(frozen=True)
class ModelPredictor(Generic[P]):
    model: Model
    payload: Callable[[Floats, pd.DataFrame], P]
    """From the model's raw scores and their rows."""

    def __call__(self, rows: pd.DataFrame) -> P:
        return self.payload(self.model.respond(rows), rows)
