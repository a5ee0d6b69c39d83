"""What the store knows of the champion."""

import hashlib
import io
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.arrays import Hashes
from testonce.core.errors import InputError
from testonce.core.record import Evidence, Record
from testonce.metrics.classification import prevalence_weights
from testonce.metrics.classified import Classified
from testonce.runtime import storage
from testonce.runtime.system import System
from testonce.stages.freezing import FOLDER, MANIFEST, Manifest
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

    def system(self, *, unpickle: bool) -> System:
        manifest = Manifest.model_validate_json(self.run.read(f"{FOLDER}/{MANIFEST}"))
        deployed = manifest.systems[0]
        if manifest.pickled and not unpickle:
            raise InputError(
                f"The champion of {self.name} is stored as a pickle, which can run any code. If "
                "you trust the store, add test.unpickle=true."
            )
        with tempfile.TemporaryDirectory() as scratch:
            folder = self.run.download(FOLDER, Path(scratch))
            path = folder / deployed.file
            content = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(content).hexdigest() != deployed.sha256:
                raise InputError(f"The champion of {self.name} is damaged in the store. Retrain.")
            sys.path.insert(0, code := str(folder / "code"))
            try:
                with warnings.catch_warnings(action="ignore"):
                    system: System = storage.load(path)
            except Exception as error:  # it imports the user's code
                raise InputError(
                    f"The champion of {self.name} does not load here: {type(error).__name__}: "
                    f"{error}. Install the libraries that its report lists."
                ) from error
            finally:
                sys.path.remove(code)
        return system
