"""Open the test set for a sweep's winners."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from testonce.config.parse import Layer, merge
from testonce.core.errors import GateError, InputError, TestonceError
from testonce.core.record import Record
from testonce.core.types import Progress
from testonce.operations.sweep.ranking import compare_with_first
from testonce.operations.sweep.record import Leaderboard, LeaderboardEntry, SweepRecord
from testonce.operations.test import open_test_set
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import CONFIG, from_yaml, load_config
from testonce.splitting.base import TEST
from testonce.tracking.runs import Run
from testonce.tracking.sweeps import SweepRun


class WinnerTester:
    """The tester of each leaderboard's winner, or under `sweep.test=all` of every job.

    `changes` holds the settings of `testonce test`, by job number. A refusal or a failed gate on
    one dataset is kept in `errors`, and the other datasets are still tested.
    """

    def __init__(self, sweep: SweepRun, changes: Mapping[int, Layer], progress: Progress) -> None:
        self._store, self._sweep_id = sweep.run.store, sweep.run.id
        self._changes, self._progress = changes, progress
        self.errors: list[TestonceError] = []

    def test(self, record: SweepRecord) -> SweepRecord:
        """Test the winners, and return the sweep's record with their test scores."""
        boards = [
            self._test_board(board, record) if board.winner and board.has_test_set else board
            for board in record.boards
        ]
        stopped = " ".join(map(str, self.errors)) or None
        return record.model_copy(update={"boards": boards, "stopped": stopped})

    def _test_board(self, board: Leaderboard, sweep: SweepRecord) -> Leaderboard:
        ranked = [entry for entry in board.entries if entry.validation is not None]
        # The winner's look needs no reason, so that a spent test set still refuses the sweep.
        if (first := self._test_job(ranked[0], sweep, reason=None)) is None:
            return board
        records, comparisons = [first], board.comparisons
        if sweep.test == "all" and len(ranked) > 1:
            reason = f"sweep.test=all: one of {len(ranked)} jobs of sweep {sweep.run_id}"
            records += [r for entry in ranked[1:] if (r := self._test_job(entry, sweep, reason))]
            self._record_every_look(records)
            config = from_yaml(self._find_run(first.run_id).read(CONFIG))
            comparisons = comparisons | {
                TEST: compare_with_first(self._store, config, records, TEST)
            }
        tested = {record.run_id: record for record in records}
        entries = [
            entry.with_scores(tested[entry.outcome.run_id])
            if entry.outcome.run_id in tested
            else entry
            for entry in board.entries
        ]
        return board.model_copy(update={"entries": entries, "comparisons": comparisons})

    def _test_job(
        self, entry: LeaderboardEntry, sweep: SweepRecord, reason: str | None
    ) -> Record | None:
        run_id = str(entry.outcome.run_id)
        changes = self._changes[entry.number] | {"out": str(Path(sweep.folder, str(entry.number)))}
        if reason is not None:
            changes = merge(changes, {"test": {"reopen": reason}})
        self._progress.stage(f"job {entry.number}", f"testing {entry.label}".strip())
        try:
            return open_test_set(run_id, changes, self._progress, by_sweep=self._sweep_id).record
        except TestonceError as error:
            self.errors.append(error)
            return self._find_run(run_id).record() if isinstance(error, GateError) else None

    def _record_every_look(self, records: Sequence[Record]) -> None:
        """Record all looks in each run, since an earlier card would count too few."""
        looks = max((r.test_set.looks for r in records if r.test_set), key=len)
        for record in records:
            if record.test_set is not None and record.test_set.looks != looks:
                run = self._find_run(record.run_id)
                recorder = RunRecorder.resume(run, record, load_config(run), new_out=False)
                seal = record.test_set.model_copy(update={"looks": looks})
                recorder.record_seal(seal)
                recorder.record_stop(record.stopped)
                recorder.save()

    def _find_run(self, run_id: str) -> Run:
        return Run.find(self._store, run_id)


def require_winner(record: SweepRecord) -> None:
    """Raise unless the sweep has a winner with a test set."""
    if not record.winning_runs:
        raise InputError(
            f"Sweep {record.run_id} has no winner to test. {record.boards[0].no_winner}"
        )
    if not any(board.winner and board.has_test_set for board in record.boards):
        raise InputError(f"Sweep {record.run_id} has no test set: its split kept no rows back.")
