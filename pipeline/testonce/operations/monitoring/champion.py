"""What the store knows of the champion."""

import io
from dataclasses import dataclass
from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.arrays import Hashes
from testonce.core.errors import InputError
from testonce.core.record import Evidence, Record
from testonce.metrics.classification import prevalence_weights
from testonce.metrics.classified import Classified
from testonce.stages.journal import PREDICTIONS
from testonce.stages.reference import Reference, load_reference
from testonce.stages.stored_config import CONFIG, from_yaml
from testonce.stats.two_sample import Units
from testonce.tasks.registry import task_named
from testonce.tasks.task import Task
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


@dataclass(frozen=True)
class Watched:
    name: str
    version: str
    run: Run
    record: Record
    config: Config
    task: Task[Classified]
    reference: Reference
    hashes: dict[str, Hashes]
    """Of its development rows."""
    partition: str
    """The rows that its predictions and metrics are compared with: the test set, if opened."""

    @classmethod
    def find(cls, store: Store, name: str) -> Self:
        if (champion := registry.champion(store, name)) is None:
            raise InputError(
                f"registry.name={name} has no champion in this store. testonce status lists "
                "those there are, and testonce retrain promotes the first."
            )
        run = champion.run
        record, config = run.record(), from_yaml(run.read(CONFIG))
        task = task_named(record.task)(config, record.problem)
        if not task.has_classes or record.partition is None:
            raise InputError(f"The champion of {name} is no measured classifier. Retrain it.")
        version = str(champion.version)
        return cls(name, version, run, record, config, task, *load_reference(run), record.partition)

    @property
    def evidence(self) -> Evidence:
        return self.record.evidence[self.partition]

    def column(self, role: str) -> str | None:
        """The name that a role, such as the id, had in its data."""
        return next((name for name, its in self.record.data.columns.items() if its == role), None)

    def predictions(self) -> tuple[Classified, Units]:
        """The deployed model's, on rows that it was not fitted to."""
        table = pd.read_parquet(io.BytesIO(self.run.read(PREDICTIONS)))
        table = table[table["partition"] == self.partition]
        table = table[(table[["system", "seed"]] == table[["system", "seed"]].iloc[0]).all(axis=1)]
        payload, weights = self.task.restore(table), None
        if (prevalence := self.config.metrics.prevalence) is not None:
            weights = prevalence_weights(payload.target, 1, prevalence)
        codes = table["unit" if self.evidence.unit == "group" else "row"].to_numpy()
        return payload, Units.of(codes, weights)
