"""Sweep on a retraining's development rows, and challenge the champion with the winner."""

from dataclasses import dataclass, replace
from pathlib import Path

from testonce.config.schema import Config
from testonce.core.errors import GateError, InputError
from testonce.core.types import Progress
from testonce.operations.retrain.challenger import ChallengerJobs
from testonce.operations.retrain.outcome import RetrainingResult
from testonce.operations.retrain.run import Retrainer
from testonce.operations.retrain.settings import compose_retraining
from testonce.operations.sweep import files
from testonce.operations.sweep.launcher import Launcher
from testonce.operations.sweep.ranking import find_differing_evaluation_key, identify_table
from testonce.operations.sweep.run import SweepResult, run_sweep
from testonce.operations.sweep.space import Point, SweepSpace
from testonce.recording.values import RunRequest
from testonce.tracking.runs import Run
from testonce.tracking.sweeps import SweepRun

_POLICY = ("registry", "retrain", "gates")


@dataclass(frozen=True)
class _ChallengerSpace(SweepSpace):
    """A sweep whose jobs have the settings of a retraining."""

    def compose_config(self, point: Point) -> Config:
        return compose_retraining(self.list_layers(point), as_job=True)


def retrain_with_sweep(
    space: SweepSpace, launcher: Launcher, progress: Progress
) -> tuple[SweepResult | None, RetrainingResult, Config]:
    """Run a retraining whose challenger is a sweep's winner.

    Returns the sweep, which is None if nothing was fitted, the decision, and the shared config.
    """
    space = _ChallengerSpace(space.files, space.fixed, space.axes)
    configs = [space.compose_config(point) for point in space.representative_points()]
    _require_one_winner(space, configs)
    retrainer = Retrainer.start(RunRequest("run", configs[0], progress=progress))
    sweep, result = None, retrainer.finish_interrupted() or retrainer.wait_for_rows()
    if result is None:
        sweep, result = _challenge_with_winner(
            retrainer, run_sweep(space, launcher, progress, ChallengerJobs())
        )
    retrainer.prune()
    return sweep, result, configs[0]


def _require_one_winner(space: SweepSpace, configs: list[Config]) -> None:
    key = next((key for key in space.axes if key.partition(".")[0] in _POLICY), None)
    key = key or find_differing_evaluation_key(configs)
    if key is not None or len({identify_table(config) for config in configs}) > 1:
        raise InputError(
            f"retrain challenges with the one best job, and {key or 'the dataset'} is never "
            "chosen by score. Give it one value."
        )


def _challenge_with_winner(
    retrainer: Retrainer, sweep: SweepResult
) -> tuple[SweepResult, RetrainingResult]:
    # The floors are judged on the test rows, whatever validation showed.
    if sweep.error is not None and not isinstance(sweep.error, GateError):
        raise sweep.error
    record, board = sweep.record, sweep.record.boards[0]
    if (winner := board.winner) is None:
        raise InputError(
            f"Sweep {record.run_id} has no winner to challenge with. {board.no_winner}"
        )
    config = sweep.configs[winner.number]
    folder = Path(record.folder, str(winner.number))
    run = Run.find(retrainer.store, str(winner.outcome.run_id))
    result = retrainer.challenge_with(
        run,
        config.model_copy(update={"out": str(folder)}),
        unpickle=config.test.unpickle or not winner.outcome.reused,
    )
    files.add_test_scores(run)
    stored = files.load(SweepRun(Run.find(retrainer.store, record.run_id)))
    return replace(sweep, record=stored, error=None), result
