"""Gather the jobs of the caller's own Hydra multirun into one sweep.

Hydra tells a job neither of the others nor whether it is the last. So each job joins the sweep by
the multirun's folder, and as it ends, ranks all that have ended.
"""

import hashlib
import itertools
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

from testonce import protocol
from testonce.config.compose import apply_overrides
from testonce.config.schema import Config
from testonce.core.errors import GateError, InputError, SpentTestSetError
from testonce.operations.sweep import files, leaderboard
from testonce.operations.sweep.jobs import Job, PinnedSplit, describe_failure
from testonce.operations.sweep.ranking import rank
from testonce.operations.sweep.record import JobOutcome, LeaderboardEntry, SweepRecord
from testonce.operations.sweep.run import correct_winners
from testonce.operations.sweep.runner import JobResult
from testonce.recording.folder import SWEEP, name_new_folder
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import load_config, name_dataset, scrub_secrets
from testonce.recording.values import RunRequest
from testonce.tracking.keys import sanitise_key
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.tracking.sweeps import SweepRun

_LOCK = ".testonce/multirun.lock"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MultirunJob:
    """The job of a Hydra multirun in which testonce was called."""

    application: str
    number: int
    overrides: dict[str, str]
    """The overrides that the multirun varies, without credentials."""
    folder: Path
    """The multirun's `hydra.sweep.dir`."""
    multirun: str
    """A digest that is equal for the jobs of one multirun."""

    @classmethod
    def find(cls) -> Self | None:
        """Return the job that is under way, or None outside a multirun."""
        if not HydraConfig.initialized() or (hydra := HydraConfig.get()).mode != RunMode.MULTIRUN:
            return None
        folder = Path(hydra.runtime.cwd, str(hydra.sweep.dir)).resolve()
        parser, started, fixed = OverridesParser.create(), None, set()
        # Hydra writes this file as a multirun starts, which tells two in one folder apart.
        if (master := folder / "multirun.yaml").exists():
            started = master.stat().st_mtime_ns
            typed = OmegaConf.to_container(OmegaConf.load(master).hydra.overrides.task)
            assert isinstance(typed, list)
            fixed = {
                each.key_or_group
                for each in parser.parse_overrides(typed)
                if not each.is_sweep_override()
            }
        own = OmegaConf.to_container(OmegaConf.create(hydra.overrides.task))
        assert isinstance(own, list)
        overrides = {
            key: str(scrub_secrets(key, each.value(), is_argument=True))
            for each in parser.parse_overrides(own)
            if (key := each.key_or_group) not in fixed
        }
        multirun = hashlib.sha256(repr((folder, started)).encode()).hexdigest()[:16]
        return cls(hydra.job.name, hydra.job.num, overrides, folder, multirun)

    def lock(self) -> FileLock:
        """Return the lock under which the multirun's jobs change their sweep."""
        return FileLock(self.folder / _LOCK)


def run_in_multirun(request: RunRequest, job: MultirunJob) -> tuple[RunRecorder, str]:
    """Run up to the freeze as a job of the multirun's sweep. Return the run and the sweep's id."""
    config = request.config
    store = Store.open(config.tracking)
    with job.lock():
        sweep = SweepRun.join(store, config.tracking.experiment, _name_sweep(job), job.multirun)
    if config.stop_after == "test":
        _logger.warning(
            "A multirun's jobs stop at the freeze, whatever stop_after says. When all have ended, "
            "test the winner: testonce test %s",
            sweep.run.id,
        )
        request = replace(
            request,
            config=apply_overrides(config, {"stop_after": "freeze"}),
            needs_unspent_test_set=config.test.reopen is None,
            enforces_gates=False,
        )
    entry = LeaderboardEntry(number=job.number, overrides=job.overrides, outcome=JobOutcome())
    request = replace(
        request,
        tags=sweep.job_tags(job.number, entry.label or job.application),
        params={sanitise_key(f"multirun.{key}"): text for key, text in job.overrides.items()},
    )
    try:
        recorder = protocol.run(request)
    except Exception as error:
        # A refused system was still frozen and validated, so it is ranked.
        is_ranked = isinstance(error, SpentTestSetError | GateError)
        outcome = JobOutcome() if is_ranked else describe_failure(error)
        with suppress(Exception):  # the store may be what failed, and the job's error comes first
            outcome = outcome.model_copy(update={"run_id": sweep.close_job(job.number)})
            _add_to_sweep(sweep, job, config, outcome)
        raise
    _add_to_sweep(sweep, job, config, JobOutcome(run_id=recorder.run.id))
    return recorder, sweep.run.id


def _name_sweep(job: MultirunJob) -> str:
    keys = ", ".join(job.overrides)
    return f"{job.application} sweep over {keys}" if keys else f"{job.application} sweep"


def _add_to_sweep(sweep: SweepRun, job: MultirunJob, config: Config, outcome: JobOutcome) -> None:
    """Add a job that has ended to the sweep's record, and choose the winner again."""
    store = sweep.run.store
    with job.lock():
        with sweep.running():
            if sweep.holds(SWEEP):
                record = files.load(sweep)
            else:
                folder = str(name_new_folder(sweep.run.id).resolve())
                record = SweepRecord(
                    run_id=sweep.run.id, name=_name_sweep(job), folder=folder, boards=[]
                )
            entries = sorted(
                [*record.entries, _build_entry(job, outcome, record)], key=lambda e: e.number
            )
            results = _load_results(store, entries, config)
            changes = {"boards": rank(store, results), "test": config.sweep.test}
            record = record.model_copy(update=changes)
            correct_winners(store, record, results)
            files.save(sweep, record)
            sweep.mark_winners(record.winning_runs)
        if all(entry.outcome.exit_code for entry in entries):
            sweep.run.end("FAILED")
    _logger.info(
        "Sweep %s, after %d of its jobs: %s Report: %s",
        sweep.run.id,
        len(entries),
        " ".join(map(leaderboard.describe_winner, record.boards)),
        Path(record.folder, "report.html"),
    )


def _build_entry(job: MultirunJob, outcome: JobOutcome, record: SweepRecord) -> LeaderboardEntry:
    """Build a job's entry. One that calls testonce again takes the next free number."""
    taken = {entry.number for entry in record.entries}
    number = next(n for n in itertools.count(job.number) if n not in taken)
    if any(entry.outcome.run_id == outcome.run_id for entry in record.entries):
        outcome = outcome.model_copy(update={"run_id": None})  # it failed before its run began
    return LeaderboardEntry(number=number, overrides=job.overrides, outcome=outcome)


def _load_results(store: Store, entries: list[LeaderboardEntry], config: Config) -> list[JobResult]:
    """Read the jobs' runs. A job that stored none is listed with the first one that did."""
    stored = {e.number: result for e in entries if (result := _load_result(store, e))}
    config = next((each.job.config for each in stored.values()), config)
    return [
        stored.get(entry.number)
        or JobResult(Job(entry.number, config, entry.overrides, {}), _without_scores(entry), None)
        for entry in entries
    ]


def _load_result(store: Store, entry: LeaderboardEntry) -> JobResult | None:
    """Read a job's run, or return None if it stored no record or was deleted since."""
    if entry.outcome.run_id is None:
        return None
    try:
        run = Run.find(store, entry.outcome.run_id)
        record, config = run.record(), load_config(run)
    except InputError:
        return None
    name = name_dataset(config, record.data.source)
    pinned = PinnedSplit(record.data.fingerprints["dataset"], name, digest="")
    job = Job(entry.number, config, entry.overrides, {}, pinned)
    if entry.outcome.status != "finished":
        return JobResult(job, entry, None)
    return JobResult(job, entry.with_scores(record), record)


def _without_scores(entry: LeaderboardEntry) -> LeaderboardEntry:
    return entry.model_copy(update={"validation": None, "test": None})
