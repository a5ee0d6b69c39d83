"""Start, read and write MLflow runs."""

import re
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import ValidationError

from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.tracking import keys, liveness
from testonce.tracking.client import needs_permission
from testonce.tracking.relocation import Move, list_moves_since
from testonce.tracking.series import Series, collect_record_series, collect_training_series
from testonce.tracking.store import Store

RECORD = "record.json"
_MAX_PARAM_LENGTH = 5000
_MAX_NAME_LENGTH = 200  # a database server refuses a run's name of over 250 characters


@dataclass(frozen=True)
class Run:
    """A parent run in an MLflow store. Each seed has a child run under it."""

    store: Store
    id: str
    experiment: str
    """The experiment's id."""

    @classmethod
    def start(
        cls, store: Store, experiment: str, name: str, tags: Mapping[str, str] | None = None
    ) -> Self:
        """Create a run in the experiment of this name, and show it as under way."""
        tags = {
            "mlflow.source.name": "testonce",
            keys.NAME: name,
            **(tags or {}),
        }
        tags[keys.NAME] = tags[keys.NAME][:_MAX_NAME_LENGTH]
        remedy = ", or set tracking.experiment to a new name"
        with needs_permission(f"EDIT on the experiment {experiment!r}", remedy):
            experiment_id = store.ensure_experiment(experiment)
            run = store.client.create_run(experiment_id, tags=tags)
        liveness.mark_running(store.client, run.info.run_id)
        return cls(store, run.info.run_id, experiment_id)

    @classmethod
    def find(cls, store: Store, run_id: str) -> Self:
        """Return the run with this id, or raise InputError. A seed's id gives its parent."""
        from mlflow.exceptions import MlflowException

        try:
            run = store.client.get_run(run_id) if re.fullmatch(r"[\w-]+", run_id) else None
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise  # the store failed, and the run may well be there
            run = None
        if run is None:
            raise InputError(
                f"There is no run {run_id!r} in this MLflow store. Check the id, and tracking.uri."
            )
        if run.info.lifecycle_stage == "deleted":
            raise InputError(f"Run {run_id} was deleted. Restore it in MLflow's UI first.")
        if keys.MOVED_TO in run.data.tags:
            return cls.find(store, run.data.tags[keys.MOVED_TO])
        is_seed = "seed" in run.data.params and keys.PARENT in run.data.tags
        return cls(store, run.data.tags[keys.PARENT] if is_seed else run_id, run.info.experiment_id)

    def mark_running(self) -> None:
        """Show the run as under way again, if it has ended."""
        liveness.mark_running(self.store.client, self.id)

    def end(self, status: str) -> None:
        """End the run with an MLflow status, such as `FINISHED`."""
        liveness.end(self.store.client, self.id, self.experiment, status)

    def read(self, path: str) -> bytes:
        """Return the content of one of the run's files, or raise InputError if it has none such."""
        try:
            return self.store.read_artifact(self.id, path)
        except OSError as error:
            raise InputError(
                f"Run {self.id} has no {path}: it stopped before that, or is not a testonce run. "
                f"The store says: {error}."
            ) from error

    def download(self, path: str, folder: Path) -> Path:
        """Download one of the run's files or folders into `folder`, and return its path there."""
        return self.store.download(self.id, path, folder)

    def files(self, *, without: Collection[str]) -> dict[str, bytes]:
        """Return the run's files by path, except folders in `without`, or none if they are gone."""
        from mlflow.exceptions import MlflowException

        with tempfile.TemporaryDirectory() as scratch:
            try:
                for entry in self.store.client.list_artifacts(self.id):
                    if entry.path not in without:
                        self.download(entry.path, Path(scratch))
            except (MlflowException, OSError):
                return {}
            paths = filter(Path.is_file, Path(scratch).rglob("*"))
            return {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}

    def record(self) -> Record:
        """Read the run's stored record."""
        try:
            return Record.model_validate_json(self.read(RECORD))
        except ValidationError as error:
            raise InputError(f"Run {self.id} was written by a newer testonce. Upgrade.") from error

    def upload(self, folder: Path, files: Iterable[Path]) -> None:
        """Log local files under their paths relative to `folder`."""
        for file in files:
            self.store.upload(self.id, file, PurePosixPath(file.relative_to(folder).as_posix()))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Log files from their contents, by path."""
        for path, data in files.items():
            self.store.write_artifact(self.id, path, data)

    def moves(self) -> list[Move]:
        """Return how a local store was moved or copied since the run began."""
        if self.store.folder is None:
            return []
        start = self.store.client.get_run(self.id).info.start_time
        tags = self.store.client.get_experiment(self.experiment).tags
        return list_moves_since(start, tags, self.store.folder)

    def log(
        self, record: Record, params: Mapping[str, str], seeds: Sequence[int], settings: str = ""
    ) -> None:
        """Log the record's metrics, parameters and tags, with a child run for each seed.

        Only what is not there yet is logged, so that a later stage only adds. `settings` ends the
        name.
        """
        metrics: dict[str, float] = {}
        for partition, evaluation in record.evidence.items():
            n_classes = len(record.problem.classes or ())
            metrics |= keys.collect_parent_metrics(partition, evaluation, record.primary, n_classes)
        tags = keys.collect_record_tags(record)
        if keys.SWEEP not in self.tags():  # a job is named by what its sweep varies
            tags[keys.NAME] = f"{record.name} {settings}".strip()[:_MAX_NAME_LENGTH]
        params = {**params, **keys.collect_record_params(record)}
        self.add(metrics=metrics, series=collect_record_series(record), params=params, tags=tags)
        self._name_dataset(record)
        children = {
            child.data.params.get("seed"): child.info.run_id
            for child in self.store.search_runs(
                [self.experiment], f"tags.{keys.PARENT} = '{self.id}'"
            )
        }
        for position, seed in enumerate(seeds if record.evidence else ()):
            child = children.get(str(seed)) or self._start_child(seed)
            metrics = {}
            for partition, evaluation in record.evidence.items():
                metrics |= keys.collect_seed_metrics(partition, evaluation, position)
            series = collect_training_series(record, seed)
            replace(self, id=child).add(metrics=metrics, series=series, params={"seed": str(seed)})
            self.store.client.set_terminated(child)

    def add(
        self,
        *,
        metrics: Mapping[str, float] | None = None,
        series: Series | None = None,
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Log a batch. Parameters and series are written once, and metrics and tags can change."""
        from mlflow.entities import Metric, Param, RunTag

        logged, now = self.store.client.get_run(self.id).data, int(time.time() * 1000)
        steps = {k: {0: v} for k, v in (metrics or {}).items() if logged.metrics.get(k) != v}
        steps |= {k: points for k, points in (series or {}).items() if k not in logged.metrics}
        new = {key: value for key, value in (params or {}).items() if key not in logged.params}
        self.store.client.log_batch(
            self.id,
            [Metric(k, v, now, step) for k, points in steps.items() for step, v in points.items()],
            [Param(key, value[:_MAX_PARAM_LENGTH]) for key, value in new.items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
        )

    def systems_tried(self, development: str, system: str, candidates: int | None = None) -> int:
        """Count this run's candidates with those of other systems on the same development rows."""
        if candidates is None:
            candidates = int(self.tags().get("testonce.candidates", 1))
        self.add(tags={"testonce.candidates": str(candidates)})
        runs = self.store.search_runs(
            [self.experiment], f"tags.`testonce.development` = '{development}'"
        )
        by_system = {
            tags["testonce.system"]: int(tags["testonce.candidates"])
            for tags in (run.data.tags for run in runs)
            if {"testonce.system", "testonce.candidates"} <= tags.keys()
        }
        return sum((by_system | {system: candidates}).values())

    def _start_child(self, seed: int) -> str:
        tags = {keys.PARENT: self.id, "mlflow.source.name": "testonce"}
        run = self.store.client.create_run(self.experiment, tags=tags, run_name=f"seed {seed}")
        return str(run.info.run_id)

    def _name_dataset(self, record: Record) -> None:
        """Log the dataset as an input, for the Dataset column of MLflow's table and its filter."""
        from mlflow.entities import Dataset, DatasetInput

        name, digest = self.tags().get(keys.DATA), record.data.fingerprints.get("dataset")
        if name and digest:
            dataset = Dataset(name[:200], digest, source_type="code", source='{"tags": {}}')
            self.store.client.log_inputs(self.id, [DatasetInput(dataset)])

    def tags(self) -> dict[str, str]:
        """Fetch the run's current tags."""
        return dict(self.store.client.get_run(self.id).data.tags)


def start_monitoring(store: Store, experiment: str, model: str, version: str) -> Run:
    """Start a run for one call of `monitor`.

    It gets an experiment of its own, so that its keys do not crowd the table of developed runs.
    """
    run = Run.start(store, f"{experiment} monitoring", f"{model} version {version}")
    tags = {"command": "monitor", "model": model, "version": version}
    for key, value in tags.items():
        store.client.set_tag(run.id, f"testonce.{key}", value)
    return run


def list_monitoring_runs(store: Store, model: str) -> list[tuple[Run, str, str]]:
    """Return a model's finished monitoring runs, latest first, each with version and time."""
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    condition = "tags.`testonce.command` = 'monitor' AND attributes.status = 'FINISHED'"
    return [
        (
            Run(store, run.info.run_id, run.info.experiment_id),
            run.data.tags["testonce.version"],
            datetime.fromtimestamp(run.info.start_time // 1000, UTC).isoformat(),
        )
        for run in store.search_runs(experiments, condition)
        if run.data.tags.get("testonce.model") == model
    ]


def log_series(
    run: Run, steps: Sequence[Mapping[str, float]], milliseconds: Sequence[int], alerts: int
) -> None:
    """Log a monitoring run's metrics, with a step and a time for each period."""
    from mlflow.entities import Metric, RunTag

    metrics = [
        Metric(key, value, when, step)
        for step, (values, when) in enumerate(zip(steps, milliseconds, strict=True), start=1)
        for key, value in values.items()
    ]
    run.store.client.log_batch(run.id, metrics, tags=[RunTag("testonce.alerts", str(alerts))])
