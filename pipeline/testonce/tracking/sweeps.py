"""Track a sweep as a parent run, with a child run for each job."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from testonce.core.errors import InputError
from testonce.tracking.keys import COMMAND, MOVED_TO, NAME, PARENT, SWEEP, format_metric_key
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

WINNER = "testonce.winner"
"""On a job, whether it won. On a sweep, the name of the job that did."""
_JOB, _INPUTS = "testonce.job", "testonce.inputs"
_MULTIRUN = "testonce.multirun"
_DESCRIPTION = "mlflow.note.content"
_SELECTION_SCORES = ("validation/", "corrected/")
_MAX_TAG_LENGTH = 5000


@dataclass(frozen=True)
class SweepRun:
    """The MLflow run of a sweep."""

    run: Run

    @classmethod
    def start(cls, store: Store, experiment: str, name: str) -> Self:
        """Create the run of a new sweep."""
        return cls(Run.start(store, experiment, name, {COMMAND: "sweep"}))

    @classmethod
    def join(cls, store: Store, experiment: str, name: str, multirun: str) -> Self:
        """Return the sweep of a caller's own multirun, and create it for the first job.

        The caller holds a lock, since MLflow has no unique tags.
        """
        if (known := store.client.get_experiment_by_name(experiment)) is not None:
            for run in store.search_runs(
                [known.experiment_id], f"tags.`{_MULTIRUN}` = '{multirun}'"
            ):
                return cls(Run(store, run.info.run_id, known.experiment_id))
        created = Run.start(store, experiment, name, {COMMAND: "sweep", _MULTIRUN: multirun})
        created.end("FINISHED")  # no one process lasts as long as the multirun
        return cls(created)

    @classmethod
    def find(cls, store: Store, run_id: str) -> Self | None:
        """Return the sweep with this id, or None if the run is no sweep."""
        run = Run.find(store, run_id)
        return cls(run) if store.client.get_run(run.id).data.tags.get(COMMAND) == "sweep" else None

    @classmethod
    def list_holding(cls, job: Run) -> list[Self]:
        """Return the sweep that a run is a job of, and the earlier ones that it was reused from."""
        if (current := job.tags().get(SWEEP)) is None:
            return []
        links = job.store.search_runs([job.experiment], f"tags.`{MOVED_TO}` = '{job.id}'")
        sweeps = []
        for run_id in dict.fromkeys([current, *(link.data.tags[PARENT] for link in links)]):
            with suppress(InputError):  # it was deleted
                sweeps.append(cls(Run.find(job.store, run_id)))
        return sweeps

    def leave_link(self, job: Run) -> None:
        """Before this sweep takes over a job, leave a run in its place in the earlier sweep.

        MLflow gives a run one parent. The link has the job's name, parameters and scores.
        """
        client = self.run.store.client
        data = client.get_run(job.id).data
        if data.tags.get(PARENT) in (None, self.run.id):
            return
        tags = {key: data.tags[key] for key in (PARENT, NAME, _JOB) if key in data.tags}
        tags[MOVED_TO] = job.id
        outcome = "won" if data.tags.get(WINNER) == "true" else "ran in"
        tags[_DESCRIPTION] = (
            f"This job {outcome} this sweep, and sweep {self.run.id} reused it. Its files are in "
            f"[run {job.id}](#/experiments/{job.experiment}/runs/{job.id})."
        )
        link = Run(
            job.store, client.create_run(job.experiment, tags=tags).info.run_id, job.experiment
        )
        scores = {
            key: value for key, value in data.metrics.items() if key.startswith("validation/")
        }
        link.add(metrics=scores, params=data.params)
        client.set_terminated(link.id)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Show the sweep as under way for a block, and end it with the block's outcome."""
        try:
            self.run.mark_running()
            yield
        except BaseException as error:
            with suppress(Exception):  # the store may be what failed
                self.run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
        self.run.end("FINISHED")

    def holds(self, name: str) -> bool:
        """Return whether the sweep's run has a file of this name."""
        return any(each.path == name for each in self.run.store.client.list_artifacts(self.run.id))

    def job_tags(self, number: int, name: str, inputs: str | None = None) -> dict[str, str]:
        """Return the tags that make a run a job of this sweep.

        `inputs` is the job's cache key, without which it is never reused.
        """
        tags = {PARENT: self.run.id, SWEEP: self.run.id, NAME: name, _JOB: str(number)}
        return tags if inputs is None else tags | {_INPUTS: inputs}

    def finished_jobs(self, inputs: str) -> list[Run]:
        """Return the finished jobs with this cache key in the experiment, the latest first."""
        found = self._search(f"tags.`{_INPUTS}` = '{inputs}' and attributes.status = 'FINISHED'")
        return [Run(self.run.store, each.info.run_id, self.run.experiment) for each in found]

    def close_job(self, number: int) -> str | None:
        """Fail the attempts whose process died. Return the latest attempt's id, if any began."""
        attempts = self._search(f"tags.`{SWEEP}` = '{self.run.id}' and tags.`{_JOB}` = '{number}'")
        for attempt in attempts:
            if attempt.info.status == "RUNNING":
                self.run.store.client.set_terminated(attempt.info.run_id, "FAILED")
        return str(attempts[0].info.run_id) if attempts else None

    def mark_winners(self, run_ids: Sequence[str]) -> None:
        """Tag each job with whether it is among `run_ids`, and show the winners on the sweep."""
        for job in self._search(f"tags.`{SWEEP}` = '{self.run.id}'"):
            won = job.info.run_id in run_ids
            self.run.store.client.set_tag(job.info.run_id, WINNER, str(won).lower())
        # A later sweep may have taken a winner over, so each is fetched by its id.
        winners = [self.run.store.client.get_run(run_id) for run_id in run_ids]
        names = "; ".join(winner.info.run_name for winner in winners) or "none"
        scores = _select_primary_scores(winners[0].data) if len(winners) == 1 else {}
        # MLflow cannot delete a score, and a multirun's later job may leave no single winner.
        logged = self.run.store.client.get_run(self.run.id).data.metrics
        stale = {key: math.nan for key in logged if key.startswith(_SELECTION_SCORES)}
        self.run.add(metrics=stale | scores, tags={WINNER: names[:_MAX_TAG_LENGTH]})

    def _search(self, condition: str) -> list[Any]:
        return self.run.store.search_runs([self.run.experiment], condition)


def _select_primary_scores(job: Any) -> dict[str, float]:
    """Return a job's primary validation score, with its sd, interval and correction.

    The test score is left out, so that a search for test scores finds each look once.
    """
    metric = format_metric_key(job.params["metric"])
    keys = [f"validation/{metric}{end}" for end in ("", "_sd", "_ci_low", "_ci_high")]
    return {key: job.metrics[key] for key in (*keys, f"corrected/{metric}") if key in job.metrics}
