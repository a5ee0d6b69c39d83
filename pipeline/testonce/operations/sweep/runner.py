"""Run a sweep's jobs: reuse those that are finished, launch the rest, and survive crashes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from testonce.config.compose import apply_overrides
from testonce.core.errors import InputError
from testonce.core.format import format_estimate
from testonce.core.record import Record
from testonce.core.types import Progress
from testonce.operations.sweep.jobs import Job, JobProtocol, LaunchableJob, describe_failure
from testonce.operations.sweep.launcher import Launcher
from testonce.operations.sweep.record import JobOutcome, LeaderboardEntry
from testonce.recording.drift_reference import HASHES
from testonce.recording.folder import build_folder_tag, find_own_files, read_owner_id, write_results
from testonce.recording.persistence import FOLDER as FROZEN
from testonce.recording.private_rows import find_local_copy, holds_rows
from testonce.recording.recorder import claim_folder
from testonce.recording.stored_config import CONFIG, abbreviate_setting, list_input_paths, to_yaml
from testonce.recording.values import RunRequest
from testonce.report.files import collect_csv_tables
from testonce.tasks.registry import get_task_class
from testonce.tracking.keys import sanitise_key
from testonce.tracking.runs import RECORD, Run
from testonce.tracking.sweeps import SweepRun


@dataclass(frozen=True)
class JobResult:
    """A job that has ended, with its line on the leaderboard."""

    job: Job
    entry: LeaderboardEntry
    record: Record | None
    """The run's record, if the job finished."""

    @property
    def signed_score(self) -> float | None:
        """The validation score, with the sign that makes higher better."""
        score = self.entry.validation
        if score is None or score.value is None:
            return None
        return score.value if self.higher_is_better else -score.value

    @property
    def higher_is_better(self) -> bool:
        """Whether higher values of the finished job's primary metric are better."""
        assert self.record is not None and self.record.primary is not None
        return bool(self.record.metrics[self.record.primary].higher_is_better)


@dataclass
class JobRunner:
    """The runner of one sweep's jobs, each of which gets a numbered folder in `folder`."""

    sweep: SweepRun
    folder: Path
    launcher: Launcher
    progress: Progress
    job_protocol: JobProtocol = field(default_factory=JobProtocol)
    _used_run_ids: set[str] = field(default_factory=set)

    def run(self, jobs: Sequence[Job]) -> list[JobResult]:
        """Reuse or launch each job, and return the results by job number."""
        results, waiting = [], {}
        for job in jobs:
            if outcome := job.failure or self._reuse(job):
                results.append(self._finish(job, outcome))
            else:
                waiting[job.number] = job
        for numbers in self.launcher.split_into_batches(list(waiting)):
            if len(numbers) > 1:
                self.progress.stage("launch", f"{len(numbers)} jobs by {self.launcher.name}")
            cores = self.launcher.cores_per_job(len(numbers))
            work = {number: self._make_launchable(waiting[number], cores) for number in numbers}
            results += (self._finish(waiting[n], outcome) for n, outcome in self._launch(work))
        return sorted(results, key=lambda each: each.job.number)

    @property
    def _scratch(self) -> Path:
        return self.folder.resolve() / ".launcher" / self.sweep.run.id

    def _launch(self, work: dict[int, LaunchableJob]) -> Iterator[tuple[int, JobOutcome]]:
        """Launch a batch, and launch again on its own each job whose process was lost."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        crash: Exception | None = None
        try:
            self.launcher.launch(work, self._scratch)
        except Exception as error:  # a process died, and each launcher says so in its own way
            crash = error
        for number, each in work.items():
            if outcome := each.read_outcome():
                yield number, outcome
            elif len(work) > 1:  # another job's crash may have ended it
                yield from self._launch({number: each})
            else:
                cause = describe_failure(crash).error if crash else "it left no result"
                yield number, JobOutcome(exit_code=1, error=f"Its process was lost. {cause}")
        for sent in self._scratch.rglob("*.pkl"):  # they hold the config, with any credentials
            sent.unlink(missing_ok=True)

    def _make_launchable(self, job: Job, cores: int | None) -> LaunchableJob:
        compute = {"jobs": job.config.compute.jobs or cores}
        request = RunRequest(
            "run",
            apply_overrides(
                job.config, {"out": str(self.folder / str(job.number)), "compute": compute}
            ),
            tags=self._build_tags(job),
            params=self._build_params(job),
        )
        return LaunchableJob(request, self._scratch / f"{job.number}.json", self.job_protocol)

    def _build_tags(self, job: Job) -> dict[str, str]:
        assert job.pinned is not None and job.inputs is not None
        name = " ".join(abbreviate_setting(key, text) for key, text in job.overrides.items())
        return self.sweep.job_tags(job.number, name or job.pinned.name, job.inputs)

    def _build_params(self, job: Job) -> dict[str, str]:
        return {
            sanitise_key(key): value for key, value in job.params.items() if key != "model.kind"
        }

    def _reuse(self, job: Job) -> JobOutcome | None:
        """Adopt a finished run that had the same inputs, if there is one."""
        # A model that is fetched by its URI may have been replaced.
        if not job.config.sweep.reuse or job.config.model.uri is not None or job.inputs is None:
            return None
        folder = self.folder / str(job.number)
        for run in self.sweep.finished_jobs(job.inputs):
            if run.id not in self._used_run_ids and _copy_results(run, job, folder):
                self.sweep.leave_link(run)
                run.add(
                    params=self._build_params(job),
                    tags=self._build_tags(job) | build_folder_tag(folder),
                )
                return JobOutcome(run_id=run.id, reused=True)
        return None

    def _finish(self, job: Job, outcome: JobOutcome) -> JobResult:
        """Close a job's run, read its scores, and report it."""
        attempt = self.sweep.close_job(job.number)
        outcome = outcome.model_copy(update={"run_id": outcome.run_id or attempt})
        entry = LeaderboardEntry(number=job.number, overrides=job.overrides, outcome=outcome)
        record, text = None, f"{outcome.status}: {outcome.error}"
        if outcome.run_id is not None and outcome.status == "finished":
            self._used_run_ids.add(outcome.run_id)
            record = Run(self.sweep.run.store, outcome.run_id, self.sweep.run.experiment).record()
            entry = entry.with_scores(record)
            text = "reused" if outcome.reused else "finished"
            if entry.validation is not None:
                text += f", {entry.primary} {format_estimate(entry.validation)}"
        self.progress.stage(f"job {job.number}", f"{entry.label}: {text}".removeprefix(": "))
        return JobResult(job, entry, record)


def _copy_results(run: Run, job: Job, folder: Path) -> bool:
    """Copy a finished run's results to a job's folder, and return whether that worked.

    It fails if the results are gone, or if the folder may not be written.
    """
    files = run.files(without=(FROZEN, PurePosixPath(HASHES).parts[0]))
    if RECORD not in files:
        return False
    record, inputs = Record.model_validate_json(files[RECORD]), list_input_paths(job.config)
    if (local := find_local_copy(run, record)) is not None:
        files |= {name: (local / name).read_bytes() for name in find_own_files(local)}
    elif get_task_class(record.task).traits.predicts_texts and not holds_rows(run):
        return False  # jobs are compared on their texts
    try:
        claim_folder(folder, run.store, inputs)
    except InputError:  # the job is run, and fails with this error
        return False
    config = {CONFIG: to_yaml(job.config, folder).encode()}
    sheets = [path for path, table in collect_csv_tables(record).items() if table.sheet]
    write_results(
        folder, files | config, inputs, adding=read_owner_id(folder) == run.id, sheets=sheets
    )
    run.write(config)
    return True
