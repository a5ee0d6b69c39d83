"""Run a sweep over a grid or by adaptive search, and test its winners."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testonce.config.compose import compose
from testonce.config.model import Range
from testonce.config.parse import Layer
from testonce.config.schema import Config
from testonce.core.errors import GateError, InputError, LeakageError, TestonceError
from testonce.core.types import Progress
from testonce.operations.sweep import files
from testonce.operations.sweep.jobs import Job, JobPlanner, JobProtocol
from testonce.operations.sweep.launcher import Launcher
from testonce.operations.sweep.ranking import find_differing_evaluation_key, identify_table, rank
from testonce.operations.sweep.record import JobOutcome, SweepRecord
from testonce.operations.sweep.runner import JobResult, JobRunner
from testonce.operations.sweep.space import Point, SweepSpace
from testonce.operations.sweep.winners import WinnerTester, require_winner
from testonce.operations.test import recount_systems_tried, require_unfrozen
from testonce.recording.folder import find_folder, name_new_folder
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import list_input_paths, load_config
from testonce.splitting.base import VALIDATION
from testonce.stages.gates import enforce_gates
from testonce.tracking.runs import Run
from testonce.tracking.series import collect_tuning_series
from testonce.tracking.store import Store
from testonce.tracking.sweeps import SweepRun
from testonce.training.tuning import silence_optuna

# Jobs are proposed a fixed number at a time, so the launcher cannot change the search.
_SEARCH_BATCH_SIZE = 4


@silence_optuna()
def search(
    space: SweepSpace, trials: int, run: Callable[[Sequence[Point]], list[JobResult]]
) -> list[JobResult]:
    """Run up to `trials` jobs, which Optuna proposes from the validation scores so far.

    The sampler is seeded, so a second search retraces the first and can reuse its jobs.
    """
    import optuna

    sampler = optuna.samplers.TPESampler(
        seed=0, n_startup_trials=max(_SEARCH_BATCH_SIZE, trials // 4), constant_liar=True
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)

    def suggest(trial: optuna.Trial, key: str, values: list[str] | Range) -> str:
        if isinstance(values, list):
            return str(trial.suggest_categorical(key, values))
        if isinstance(values.low, int) and isinstance(values.high, int):
            return str(trial.suggest_int(key, values.low, values.high, log=values.log))
        value = trial.suggest_float(key, values.low, values.high, log=values.log)
        return str(min(max(float(f"{value:.4g}"), values.low), values.high))

    results: dict[str, JobResult] = {}
    for done in range(0, trials, _SEARCH_BATCH_SIZE):
        asked = [study.ask() for _ in range(min(_SEARCH_BATCH_SIZE, trials - done))]
        points = [{k: suggest(trial, k, v) for k, v in space.axes.items()} for trial in asked]
        new = {name: point for point in points if (name := json.dumps(point)) not in results}
        results.update(zip(new, run(list(new.values())), strict=True))
        for trial, point in zip(asked, points, strict=True):
            score = results[json.dumps(point)].signed_score
            study.tell(trial, score, optuna.trial.TrialState.FAIL if score is None else None)
    return list(results.values())


@dataclass(frozen=True)
class SweepResult:
    """A sweep's record, and any error that ended it."""

    record: SweepRecord
    error: TestonceError | None
    """The error that the command raises once it has shown the leaderboard."""
    configs: dict[int, Config] = field(default_factory=dict)
    """Each job's config by its number, if the jobs have just run and none was tested."""


def run_sweep(
    space: SweepSpace,
    launcher: Launcher,
    progress: Progress,
    job_protocol: JobProtocol | None = None,
) -> SweepResult:
    """Run and rank the jobs of `space`, and under `stop_after=test` test the winners."""
    shared = space.compose_config(next(space.representative_points()))
    trials = shared.sweep.trials
    adaptive = trials is not None and trials < space.size
    points = list(space.representative_points()) if adaptive else space.grid()
    configs = [space.compose_config(point) for point in points]  # fail before any fit
    if adaptive:
        _require_comparable_jobs(configs)
    store = Store.open(shared.tracking)
    planner = JobPlanner(store, progress, job_protocol or JobProtocol())
    jobs = [planner.plan(n, *each) for n, each in enumerate(zip(points, configs, strict=True))]
    if error := _common_error([job.failure or JobOutcome() for job in jobs]):
        raise error

    inputs = [path for config in configs for path in list_input_paths(config)]
    if shared.out is not None:
        files.prepare(Path(shared.out), store, inputs)
    name = _name_sweep(jobs, space)
    sweep = SweepRun.start(store, shared.tracking.experiment, name)
    with sweep.running():
        folder = out = Path(shared.out or name_new_folder(sweep.run.id))
        if shared.stop_after == "test" and files.holds_test_results(out):
            folder = name_new_folder(sweep.run.id)  # the look may be refused
        runner = JobRunner(sweep, folder, launcher, progress, planner.job_protocol)
        if trials is not None and adaptive:
            results = _run_search(space, trials, planner, runner)
        else:
            results = runner.run(jobs)
        record = SweepRecord(
            run_id=sweep.run.id,
            name=name,
            folder=str(folder.resolve()),
            boards=rank(store, results),
            test=shared.sweep.test,
        )
        correct_winners(store, record, results)
        _save(sweep, record, inputs)
        error = _common_error([each.entry.outcome for each in results])
        if error is None and shared.stop_after == "test":
            changes = {each.job.number: _test_overrides(each) for each in results}
            tested = _test_winners(sweep, record, WinnerTester(sweep, changes, progress))
            if folder == out:
                return tested
            if tested.error is None or isinstance(tested.error, GateError):
                return SweepResult(files.move(sweep, tested.record, out, inputs), tested.error)
            progress.note(f"{out} keeps its test results. This sweep's are in {folder}.")
            return tested
    if error is not None:
        sweep.run.end("FAILED")
    ran = {each.job.number: each.job.config for each in results}
    return SweepResult(record, error or _find_failed_gates(record, results), ran)


def _find_failed_gates(record: SweepRecord, results: Sequence[JobResult]) -> GateError | None:
    """Return the error for the gates that a winner failed on validation, if it failed any."""
    records = (each.record for each in results if each.record)
    try:
        enforce_gates([g for r in records if r.run_id in record.winning_runs for g in r.gates])
    except GateError as error:
        return error
    return None


def evaluate_sweep_on_test(sweep: SweepRun, changes: Layer, progress: Progress) -> SweepResult:
    """Test the winners of a sweep that ran earlier."""
    sweep_changes = changes.get("sweep", {})
    changes = {key: value for key, value in changes.items() if key != "sweep"}
    require_unfrozen(changes)
    settings = compose([{"sweep": sweep_changes}]).sweep
    if frozen := sweep_changes.keys() - {"test"}:
        raise InputError(f"sweep.{min(frozen)} has no use once the sweep has run.")
    record = files.load(sweep)
    require_winner(record)
    out = compose([changes]).out
    folder = Path(out or find_folder(sweep.run, record.folder) or name_new_folder(sweep.run.id))
    if out is not None:
        files.prepare(folder, sweep.run.store)
    test = settings.test if sweep_changes else record.test
    record = record.model_copy(update={"folder": str(folder.resolve()), "test": test})
    changes_by_job = {entry.number: changes for entry in record.entries}
    with sweep.running():
        return _test_winners(sweep, record, WinnerTester(sweep, changes_by_job, progress))


def correct_winners(store: Store, record: SweepRecord, results: Sequence[JobResult]) -> None:
    """Put the correction and the count of systems over all jobs in each winner's own report.

    A reused job that won an earlier sweep, but not this one, loses that sweep's.
    """
    corrections = {
        board.winner.outcome.run_id: board.correction for board in record.boards if board.winner
    }
    for job in (
        each.record for each in results if each.record and VALIDATION in each.record.evidence
    ):
        validation, in_sweep = job.evidence[VALIDATION], corrections.get(job.run_id)
        run = Run.find(store, job.run_id)
        counted = recount_systems_tried(run, job) if job.run_id in corrections else job
        correction = validation.correction and validation.correction.model_copy(
            update={"in_sweep": in_sweep}
        )
        if correction == validation.correction and counted.system == job.system:
            continue
        recorder = RunRecorder.resume(run, counted, load_config(run), new_out=False)
        if counted.system is not None:
            recorder.record = recorder.record.model_copy(update={"system": counted.system})
        evidence = recorder.record.evidence  # it may quote rows, which the store's does not
        corrected = evidence[VALIDATION].model_copy(update={"correction": correction})
        recorder.record_evaluation(VALIDATION, corrected)
        recorder.record_stop(job.stopped)
        recorder.save()


def _test_overrides(result: JobResult) -> Layer:
    """Return the settings that testing takes from the job's config in memory.

    The stored config has no credentials.
    """
    config = result.job.config
    changes = config.model_dump(include={"tracking", "test"})
    changes["test"]["unpickle"] |= not result.entry.outcome.reused  # this sweep has just stored it
    return changes | {"data": config.data.model_dump(include={"path", "test_path", "loader"})}


def _test_winners(sweep: SweepRun, record: SweepRecord, tester: WinnerTester) -> SweepResult:
    record = tester.test(record)
    _save(sweep, record)
    return SweepResult(record, tester.errors[0] if tester.errors else None)


def _save(sweep: SweepRun, record: SweepRecord, inputs: Sequence[Path] = ()) -> None:
    files.save(sweep, record, inputs)
    sweep.mark_winners(record.winning_runs)


def _run_search(
    space: SweepSpace, trials: int, planner: JobPlanner, runner: JobRunner
) -> list[JobResult]:
    """Run an adaptive search, and log its scores as a series of the sweep's run."""
    numbers = itertools.count()

    def run(points: Sequence[Point]) -> list[JobResult]:
        return runner.run([planner.plan(next(numbers), p, space.compose_config(p)) for p in points])

    results = search(space, trials, run)
    scored = [each for each in results if each.signed_score is not None]
    if scored:
        sign = 1 if scored[0].higher_is_better else -1
        scores = [each.signed_score or 0.0 for each in scored]
        history = collect_tuning_series(
            str(scored[0].entry.primary),
            [each.job.number + 1 for each in scored],
            [sign * score for score in scores],
            [sign * score for score in itertools.accumulate(scores, max)],
        )
        runner.sweep.run.add(series=history)
    return results


def _require_comparable_jobs(configs: Sequence[Config]) -> None:
    key = find_differing_evaluation_key(configs)
    if key is not None or len({identify_table(config) for config in configs}) > 1:
        raise InputError(
            f"An adaptive search chooses by score, and {key or 'the dataset'} is never chosen "
            "so. Give it one value, or leave out sweep.trials."
        )


def _common_error(outcomes: Sequence[JobOutcome]) -> TestonceError | None:
    """Return the first job's error if every job failed. Only then does a sweep fail."""
    if any(outcome.exit_code == 0 for outcome in outcomes):
        return None
    kinds = {kind.exit_code: kind for kind in (InputError, LeakageError)}
    first = outcomes[0]
    same = all(outcome.error == first.error for outcome in outcomes)
    return kinds.get(first.exit_code, TestonceError)(
        first.error if same else f"No job finished. The first said: {first.error}"
    )


def _name_sweep(jobs: Sequence[Job], space: SweepSpace) -> str:
    tables = {job.pinned.name for job in jobs if job.pinned}
    start = f"{tables.pop()} sweep" if len(tables) == 1 else "sweep"
    return f"{start} over {', '.join(space.axes)}" if space.axes else start
