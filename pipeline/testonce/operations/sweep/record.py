"""Define the record of a sweep, which is stored with its run for a later `testonce test`."""

from typing import Literal, Self

from testonce.core.errors import LeakageError
from testonce.core.estimate import Comparison, Correction, Estimate
from testonce.core.record import Record
from testonce.core.types import Value
from testonce.splitting.base import TEST, VALIDATION


class JobOutcome(Value):
    """The way in which a job ended."""

    run_id: str | None = None
    exit_code: int = 0
    error: str | None = None
    reused: bool = False

    @property
    def status(self) -> Literal["finished", "blocked", "failed"]:
        """Whether the job finished, was blocked by a leakage check, or failed."""
        if self.exit_code == 0:
            return "finished"
        return "blocked" if self.exit_code == LeakageError.exit_code else "failed"


class LeaderboardEntry(Value):
    """A job's line on the leaderboard."""

    number: int
    overrides: dict[str, str]
    outcome: JobOutcome
    primary: str | None = None
    validation: Estimate | None = None
    test: Estimate | None = None

    @property
    def label(self) -> str:
        """The job's own settings, as they would be typed."""
        return " ".join(f"{key}={value}" for key, value in self.overrides.items())

    def with_scores(self, record: Record) -> Self:
        """Return a copy with the primary metric's values from the job's record."""
        scores = {
            partition: evidence.metrics[record.primary]
            for partition, evidence in record.evidence.items()
            if partition in (VALIDATION, TEST) and record.primary is not None
        }
        return self.model_copy(update={"primary": record.primary, **scores})


class Leaderboard(Value):
    """The ranked jobs on one dataset."""

    dataset: str
    entries: list[LeaderboardEntry]
    """The jobs, with the best first if there is a winner."""
    no_winner: str | None = None
    """The reason why there is no winner."""
    comparisons: dict[str, list[Comparison]] = {}
    """By partition: the winner against each other job, by run id, with Holm's correction."""
    has_test_set: bool = False
    correction: Correction | None = None
    """The winner's validation score, corrected for the choice among all jobs' candidates."""

    @property
    def winner(self) -> LeaderboardEntry | None:
        """The best job's entry, or None if the jobs cannot be ranked."""
        return self.entries[0] if self.no_winner is None else None

    def find_comparison(self, entry: LeaderboardEntry, partition: str) -> Comparison | None:
        """Return the paired test of the winner against `entry`, if there is one."""
        compared = self.comparisons.get(partition, [])
        return next((each for each in compared if each.b == entry.outcome.run_id), None)


class SweepRecord(Value):
    """All that is stored of a sweep, with a leaderboard for each dataset."""

    format: Literal[1] = 1
    run_id: str
    name: str
    folder: str
    boards: list[Leaderboard]
    test: Literal["winner", "all"] = "winner"
    stopped: str | None = None
    """Why a test set stayed shut, or a gate failed."""

    @property
    def entries(self) -> list[LeaderboardEntry]:
        """The jobs of all leaderboards, by number."""
        return sorted((e for board in self.boards for e in board.entries), key=lambda e: e.number)

    @property
    def winning_runs(self) -> list[str]:
        """The run id of each leaderboard's winner."""
        return [str(board.winner.outcome.run_id) for board in self.boards if board.winner]

    def with_scores(self, job: Record) -> Self:
        """Return a copy in which this job's entry has the scores of its record."""

        def update(board: Leaderboard) -> Leaderboard:
            entries = [
                entry.with_scores(job) if entry.outcome.run_id == job.run_id else entry
                for entry in board.entries
            ]
            return board.model_copy(update={"entries": entries})

        return self.model_copy(update={"boards": [update(board) for board in self.boards]})
