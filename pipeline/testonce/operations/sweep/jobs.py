"""Plan a sweep's jobs in this process, and run each wherever the launcher puts it."""

import os
import sys
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from threadpoolctl import threadpool_limits

from testonce import protocol
from testonce.config.compose import apply_overrides
from testonce.config.parse import flatten, parse_arguments
from testonce.config.schema import Config
from testonce.core.errors import TestonceError
from testonce.core.types import Progress
from testonce.operations.sweep.cache_key import data_digest, inputs_digest
from testonce.operations.sweep.record import JobOutcome
from testonce.operations.sweep.space import Point
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import dump_config, name_dataset
from testonce.recording.values import RunRequest
from testonce.stages.baseline import identify_baseline
from testonce.stages.read import LoadedData, read_data
from testonce.stages.split import SplitData, split_data
from testonce.tracking.isolation import isolated
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store
from testonce.utils.files import write_atomically
from testonce.utils.secrets import without_secrets


@dataclass(frozen=True)
class PinnedSplit:
    """A table whose split is recorded in the ledger."""

    dataset: str
    """The dataset's fingerprint."""
    name: str
    digest: str
    """The `data_digest` of the cells and the split."""


@dataclass(frozen=True)
class Job:
    """One planned run of a sweep."""

    number: int
    config: Config
    """Its config, which never asks for the test set."""
    overrides: dict[str, str]
    """The settings that set it apart from the other jobs, without credentials."""
    params: dict[str, str]
    """The same settings, under the keys of MLflow's parameters."""
    pinned: PinnedSplit | None = None
    inputs: str | None = None
    """The `inputs_digest`, by which a finished job is found for reuse."""
    failure: JobOutcome | None = None
    """The outcome, if its config was refused or its data could not be read or split."""


class JobProtocol:
    """The way in which a sweep's jobs are split and run: here, as by `testonce run`."""

    def split(self, request: RunRequest, store: Store) -> tuple[LoadedData, SplitData]:
        """Read a job's data, and pin its split in the ledger."""
        loaded = read_data(request)
        return loaded, split_data(request, loaded, MlflowLedger(store))

    def run(self, request: RunRequest) -> RunRecorder:
        """Run a job up to the freeze."""
        return protocol.run(request)


@dataclass
class JobPlanner:
    """A planner that pins each split before any job starts, so that all share one draw."""

    store: Store
    progress: Progress
    job_protocol: JobProtocol = field(default_factory=JobProtocol)
    _pinned: dict[str, PinnedSplit] = field(default_factory=dict)

    def plan(self, number: int, point: Point, config: Config) -> Job:
        """Plan the job at `point`. An error becomes the job's `failure`, and is not raised."""
        overrides, params = _describe_point(point, config)
        job_config = (
            apply_overrides(config, {"stop_after": "freeze"})
            if config.stop_after == "test"
            else config
        )
        try:
            pinned = self._pin(config)
            baseline = identify_baseline(self.store, config.gates.baseline)
        except Exception as error:  # a loader is the user's code
            return Job(number, job_config, overrides, params, failure=describe_failure(error))
        inputs = inputs_digest(job_config, pinned.digest + baseline)
        return Job(number, job_config, overrides, params, pinned, inputs)

    def _pin(self, config: Config) -> PinnedSplit:
        # Each job builds a request, which refuses the keys that its task does not read.
        request = RunRequest("run", config, progress=Progress() if self._pinned else self.progress)
        key = config.model_dump_json(include={"task", "data", "split", "retrain"})
        if key not in self._pinned:
            loaded, split = self.job_protocol.split(request, self.store)
            self._pinned[key] = PinnedSplit(
                split.facts.fingerprints["dataset"],
                name_dataset(config, split.facts.source),
                data_digest(loaded.dataset, split),
            )
        return self._pinned[key]


@dataclass(frozen=True)
class LaunchableJob:
    """A job as the launcher gets it. It writes its outcome to a file, and raises nothing."""

    request: RunRequest
    outcome_file: Path
    job_protocol: JobProtocol = field(default_factory=JobProtocol)
    directory: Path = field(default_factory=Path.cwd)
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def __call__(self) -> None:
        os.chdir(self.directory)
        sys.path[:] = dict.fromkeys([*self.import_path, *sys.path])
        # A job that is launched again waits here for its first attempt, if that still runs.
        with FileLock(self.outcome_file.with_suffix(".lock")):
            if not self.outcome_file.exists():
                write_atomically(self.outcome_file, self._run().model_dump_json())

    def read_outcome(self) -> JobOutcome | None:
        """Return the job's outcome, or None if its process wrote none."""
        exists = self.outcome_file.exists()
        return JobOutcome.model_validate_json(self.outcome_file.read_bytes()) if exists else None

    def _run(self) -> JobOutcome:
        try:
            with isolated(), threadpool_limits(self.request.config.compute.jobs):
                request = replace(self.request, enforces_gates=False)
                return JobOutcome(run_id=self.job_protocol.run(request).run.id)
        except (Exception, SystemExit) as error:
            return describe_failure(error)


def describe_failure(error: BaseException) -> JobOutcome:
    """Convert an exception to a job's outcome, without secrets."""
    if isinstance(error, TestonceError):
        return JobOutcome(exit_code=error.exit_code, error=without_secrets(str(error)))
    if os.environ.get("TESTONCE_DEBUG"):
        traceback.print_exception(error)
    cause = without_secrets(f"{type(error).__name__}: {error}")
    return JobOutcome(exit_code=1, error=" ".join(cause.split())[:500])


def _describe_point(point: Point, config: Config) -> tuple[dict[str, str], dict[str, str]]:
    """Return a job's `overrides` and `params`, with secrets masked as when stored."""
    stored: dict[str, Any] = dict(flatten(dump_config(config)))
    overrides: dict[str, str] = {}
    params: dict[str, str] = {}
    for key, text in point.items():
        typed = dict(flatten(parse_arguments([f"{key}={text}"])))
        shown = {
            name: stored.get(name, stored.get(f"{name}.enabled", typed[name])) for name in typed
        }
        masked = any(isinstance(v, str) and "***" in v for v in shown.values()) or "://" in text
        overrides[key] = ",".join(map(str, shown.values())) if masked else text
        params |= {name: str(value) for name, value in shown.items()}
    return overrides, params
