"""What a user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from testonce.config.schema import Config
from testonce.core.progress import Progress
from testonce.tasks.registry import task_named
from testonce.tasks.settling import refuse_keys_of_other_tasks


@dataclass(frozen=True)
class Request:
    command: Literal["run", "score"]
    config: Config
    frame: pd.DataFrame | None = None
    """From Python, in place of `data.path`."""
    model: Any = None
    """From Python: an estimator or a predict function."""
    progress: Progress = field(default_factory=Progress)
    tags: Mapping[str, str] = field(default_factory=dict)
    """For its MLflow run, beside the usual ones."""
    params: Mapping[str, str] = field(default_factory=dict)
    """Likewise. A sweep logs what it varies, even where a job has the default."""

    def __post_init__(self) -> None:
        task_type = task_named(self.config.task)
        refuse_keys_of_other_tasks(self.config)
        object.__setattr__(self, "config", task_type.settle(self.config))
