"""What a user asked for."""

from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from testonce.config.schema import Config
from testonce.core.progress import Progress


@dataclass(frozen=True)
class Request:
    command: Literal["run", "score"]
    config: Config
    frame: pd.DataFrame | None = None
    """From Python, in place of `data.path`."""
    model: Any = None
    """From Python: an estimator or a predict function."""
    progress: Progress = field(default_factory=Progress)
