"""A parent run, with a child for each seed."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.tracking import keys
from testonce.tracking.store import Store

RECORD = "record.json"
_PARENT = "mlflow.parentRunId"
_LONGEST_PARAM = 5000


@dataclass(frozen=True)
class Run:
    store: Store
    id: str
    experiment: str

    @classmethod
    def start(cls, store: Store, experiment: str, name: str) -> Self:
        experiment_id = store.experiment(experiment)
        tags = {"mlflow.source.name": "testonce"}
        run = store.client.create_run(experiment_id, tags=tags, run_name=name)
        return cls(store, run.info.run_id, experiment_id)

    @classmethod
    def find(cls, store: Store, run_id: str) -> Self:
        """A seed's run stands for its parent."""
        from mlflow.exceptions import MlflowException

        try:
            run = store.client.get_run(run_id) if re.fullmatch(r"[\w-]+", run_id) else None
        except MlflowException:
            run = None
        if run is None:
            raise InputError(
                f"There is no run {run_id!r} in this MLflow store. Check the id, and tracking.uri."
            )
        if run.info.lifecycle_stage == "deleted":
            raise InputError(f"Run {run_id} was deleted. Restore it in MLflow's UI first.")
        is_seed = "seed" in run.data.params and _PARENT in run.data.tags
        return cls(store, run.data.tags[_PARENT] if is_seed else run_id, run.info.experiment_id)

    def end(self, status: str) -> None:
        self.store.client.set_terminated(self.id, status)

    def read(self, path: str) -> bytes:
        from mlflow.exceptions import MlflowException

        try:
            return self.store.read_artifact(self.id, path)
        except (MlflowException, OSError) as error:
            raise InputError(
                f"Run {self.id} has no {path}: it stopped before that, or is not a testonce run."
            ) from error

    def download(self, path: str, folder: Path) -> Path:
        return Path(self.store.client.download_artifacts(self.id, path, str(folder)))

    def record(self) -> Record:
        try:
            return Record.model_validate_json(self.read(RECORD))
        except ValidationError as error:
            raise InputError(f"Run {self.id} was written by a newer testonce. Upgrade.") from error

    def upload(self, folder: Path, files: Iterable[Path]) -> None:
        for file in files:
            inside = file.parent.relative_to(folder).as_posix()
            self.store.client.log_artifact(self.id, str(file), None if inside == "." else inside)

    def log(self, record: Record, params: Mapping[str, str], seeds: Sequence[int]) -> None:
        """Log what is not there yet, so that a later stage only adds."""
        metrics: dict[str, float] = {}
        for partition, evidence in record.evidence.items():
            metrics |= keys.parent_metrics(partition, evidence, record.primary)
        tags = keys.record_tags(record) | {"mlflow.runName": record.name}
        self._add(self.id, metrics, {**params, **keys.record_params(record)}, tags)
        children = {
            child.data.params.get("seed"): child.info.run_id
            for child in self.store.client.search_runs(
                [self.experiment], f"tags.{_PARENT} = '{self.id}'"
            )
        }
        for position, seed in enumerate(seeds if record.evidence else ()):
            child = children.get(str(seed)) or self._start_child(seed)
            metrics = {}
            for partition, evidence in record.evidence.items():
                metrics |= keys.seed_metrics(partition, evidence, position)
            self._add(child, metrics, {"seed": str(seed)}, {})
            self.store.client.set_terminated(child)

    def systems_tried(self, development: str, system: str, candidates: int) -> int:
        """Count this run's candidates with those of other systems on the same development rows."""
        self._add(self.id, {}, {}, {"testonce.candidates": str(candidates)})
        runs = self.store.client.search_runs(
            [self.experiment], f"tags.`testonce.development` = '{development}'"
        )
        by_system = {
            tags["testonce.system"]: int(tags["testonce.candidates"])
            for tags in (run.data.tags for run in runs)
            if {"testonce.system", "testonce.candidates"} <= tags.keys()
        }
        return sum((by_system | {system: candidates}).values())

    def _start_child(self, seed: int) -> str:
        tags = {_PARENT: self.id, "mlflow.source.name": "testonce"}
        run = self.store.client.create_run(self.experiment, tags=tags, run_name=f"seed {seed}")
        return str(run.info.run_id)

    def _add(
        self,
        run_id: str,
        metrics: Mapping[str, float],
        params: Mapping[str, str],
        tags: Mapping[str, str],
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        there, now = self.store.client.get_run(run_id).data, int(time.time() * 1000)
        self.store.client.log_batch(
            run_id,
            [Metric(k, v, now, 0) for k, v in metrics.items() if there.metrics.get(k) != v],
            [Param(k, v[:_LONGEST_PARAM]) for k, v in params.items() if k not in there.params],
            [RunTag(key, value) for key, value in tags.items()],
        )
