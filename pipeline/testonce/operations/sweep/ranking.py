"""Rank a sweep's jobs on validation, dataset by dataset."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from testonce.config.base import Mark
from testonce.config.keys import select_marked
from testonce.config.parse import flatten
from testonce.config.schema import Config
from testonce.core.errors import IncomparableError, InputError
from testonce.core.estimate import Comparison, Correction
from testonce.core.outputs import Outputs
from testonce.core.record import Record
from testonce.operations.sweep.record import Leaderboard
from testonce.operations.sweep.runner import JobResult
from testonce.recording.paired import load_paired_outputs
from testonce.recording.predictions import require_comparable
from testonce.splitting.base import VALIDATION
from testonce.stats.selection import SelectionBootstrap, correct_choice
from testonce.tasks.base import Task
from testonce.tasks.protocols import as_comparable
from testonce.tasks.registry import get_task_class
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def find_differing_evaluation_key(configs: Sequence[Config]) -> str | None:
    """Return the first key by which these jobs would be judged differently."""
    selection = select_marked(Mark.DEFINES_MEASURE)
    values = [dict(flatten(c.model_dump(mode="json", include=selection))) for c in configs]
    keys = dict.fromkeys(key for each in values for key in each)
    return next((k for k in keys if any(each.get(k) != values[0].get(k) for each in values)), None)


def identify_table(config: Config) -> str:
    """Return a text that is equal for configs that name the same table and target."""
    return config.model_dump_json(include=select_marked(Mark.IDENTIFIES_TABLE))


def rank(store: Store, results: Sequence[JobResult]) -> list[Leaderboard]:
    """Group the jobs by dataset, and build a leaderboard for each."""
    # A job that could not be split joins those that name the same table.
    known = {identify_table(e.job.config): e.job.pinned.dataset for e in results if e.job.pinned}
    groups: dict[str, list[JobResult]] = defaultdict(list)
    for each in results:
        table, pinned = identify_table(each.job.config), each.job.pinned
        groups[pinned.dataset if pinned else known.get(table, table)].append(each)
    return [_build_leaderboard(store, group) for group in groups.values()]


def compare_with_first(
    store: Store, config: Config, records: Sequence[Record], partition: str
) -> list[Comparison]:
    """Test the first run against each other one, paired and with Holm's correction."""
    task, outputs = _load_paired_outputs(store, config, records, partition)
    return as_comparable(task).compare(outputs, every_pair=False)


def _load_paired_outputs(
    store: Store, config: Config, records: Sequence[Record], partition: str
) -> tuple[Task[Any], Outputs[Any]]:
    task = get_task_class(config.task)(config, records[0].problem)
    runs = [Run.find(store, record.run_id) for record in records]
    outputs = load_paired_outputs(task, runs, records, partition)
    require_comparable(task, outputs.systems)
    return task, outputs


def _correct_for_selection(
    task: Task[Any], outputs: Outputs[Any], records: Sequence[Record]
) -> Correction:
    """Correct the first run's score for the choice among these runs, and for their searches."""
    metric = task.metrics[task.primary.name]
    corrections, winners_rows = [], records[0].data.fingerprints.get("development")
    for record in records:
        evidence = record.evidence[VALIDATION]
        correction = evidence.correction or Correction(
            estimate=evidence.metrics[metric.name], candidates=1
        )
        if record.data.fingerprints.get("development") != winners_rows:
            # Its rows may have been in another order, so its resamples are not the winner's.
            correction = Correction(estimate=correction.estimate, candidates=correction.candidates)
        corrections.append(correction)
    systems = [list(seeds.values()) for seeds in outputs.systems.values()][: len(records)]
    return correct_choice(SelectionBootstrap(metric, outputs.sample), systems, corrections)


def _build_leaderboard(store: Store, group: Sequence[JobResult]) -> Leaderboard:
    first = group[0].job
    name = next((e.job.pinned.name for e in group if e.job.pinned), "unread data")
    title = name if (target := first.config.data.target) is None else f"{name} ({target})"
    board = Leaderboard(dataset=title, entries=[e.entry for e in group])
    scored = [each for each in group if each.signed_score is not None]
    scored.sort(key=lambda each: (_leaves_out_too_many(each), -(each.signed_score or 0.0)))
    records = [each.record for each in scored if each.record is not None]
    reason = _explain_no_winner(group, records)
    if reason is None:
        try:
            task, outputs = _load_paired_outputs(store, scored[0].job.config, records, VALIDATION)
        except IncomparableError as error:
            reason = str(error)
        except InputError:
            reason = "The jobs were validated on different rows, so their scores do not compare."
    if reason is not None:
        return board.model_copy(update={"no_winner": reason})
    # A job that leaves out too many rows could only have won if every job did.
    demoted = [_leaves_out_too_many(each) for each in scored]
    contenders = demoted.count(demoted[0])
    unscored = [each for each in group if each.signed_score is None]
    return Leaderboard(
        dataset=board.dataset,
        entries=[each.entry for each in [*scored, *unscored]],
        comparisons={VALIDATION: as_comparable(task).compare(outputs, every_pair=False)},
        has_test_set=records[0].test_set is not None,
        correction=_correct_for_selection(task, outputs, records[:contenders]),
    )


def _leaves_out_too_many(result: JobResult) -> bool:
    """Return whether a job left so many rows unscored that its score is too good.

    Rows go unscored as a clustering's noise, or when their requests fail.
    """
    config, record = result.job.config, result.record
    assert record is not None
    estimates = record.evidence[VALIDATION].metrics
    return any(
        (estimates[name].value or 0) > metric.max_left_out
        for name, metric in get_task_class(config.task)(config, record.problem).metrics.items()
        if metric.max_left_out is not None
    )


def _explain_no_winner(group: Sequence[JobResult], records: Sequence[Record]) -> str | None:
    if key := find_differing_evaluation_key([each.job.config for each in group]):
        return f"The jobs differ in {key.removesuffix('.kind')}, which is never chosen by score."
    if not records:
        return "No job has a validation score."
    if len({record.primary for record in records}) > 1:
        return "The jobs differ in their primary metric. Set one with metric=NAME."
    if any(r.problem.classes != records[0].problem.classes for r in records):
        return "The jobs differ in their classes, so their scores do not compare."
    return None
