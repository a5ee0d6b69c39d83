"""Write a sweep's folder: its record, summary and report, and a numbered folder for each job."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from testonce.core.errors import InputError, LeakageError
from testonce.operations.sweep import leaderboard
from testonce.operations.sweep.record import Leaderboard, LeaderboardEntry, SweepRecord
from testonce.recording.folder import (
    SUMMARY,
    SWEEP,
    build_folder_tag,
    find_folder,
    find_own_files,
    is_tested,
    read_owner_id,
    read_summary,
    write_results,
)
from testonce.recording.private_rows import sends_rows
from testonce.recording.recorder import claim_folder
from testonce.report.files import REPORT
from testonce.report.html import render_rankings
from testonce.report.ranking import build_link, format_store_argument
from testonce.report.summary import FORMAT, summarise
from testonce.splitting.base import TEST, VALIDATION
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.tracking.sweeps import SweepRun
from testonce.utils.pii import remove_quoted_values

_RESULTS = (SWEEP, SUMMARY, REPORT)


def prepare(folder: Path, store: Store, inputs: Sequence[Path] = ()) -> None:
    """Raise unless the sweep may write to `folder`, and to any earlier job's folder in it."""
    claim_folder(folder, store, inputs, _RESULTS)
    for job in _job_folders(folder):
        claim_folder(job, store, inputs)


def holds_test_results(folder: Path) -> bool:
    """Return whether `folder`, or a job's folder in it, holds results on a test set."""
    return any(map(is_tested, [folder, *_job_folders(folder)]))


def move(sweep: SweepRun, record: SweepRecord, folder: Path, inputs: Sequence[Path]) -> SweepRecord:
    """Move the results from the sweep's temporary folder to `folder`, and remove the former."""
    for job in _job_folders(Path(record.folder)):
        paths = [*job.glob("*.*"), *job.glob("[!.]*/**/*")]
        files = {p.relative_to(job).as_posix(): p.read_bytes() for p in paths if p.is_file()}
        write_results(folder / job.name, files, inputs, sheets=files.keys() - find_own_files(job))
        Run.find(sweep.run.store, str(read_owner_id(job))).add(
            tags=build_folder_tag(folder / job.name)
        )
    moved = record.model_copy(update={"folder": str(folder.resolve())})
    save(sweep, moved, inputs)
    shutil.rmtree(record.folder)
    return moved


def load(sweep: SweepRun) -> SweepRecord:
    """Read a sweep's record from the store."""
    try:
        return SweepRecord.model_validate_json(sweep.run.read(SWEEP))
    except ValidationError as error:
        raise InputError(
            f"Sweep {sweep.run.id} was written by a newer testonce. Upgrade."
        ) from error


def save(sweep: SweepRun, record: SweepRecord, inputs: Sequence[Path] = ()) -> None:
    """Write the folder and log it. Earlier results are replaced only if some job has new ones."""
    folder = Path(record.folder)
    files = _render_files(sweep, record, folder)
    runs, jobs = {str(e.number): e.outcome.run_id for e in record.entries}, _job_folders(folder)
    earlier = [job for job in jobs if read_owner_id(job) != runs.get(job.name)]
    is_ours = read_owner_id(folder) == record.run_id
    if is_ours or len(earlier) < len(jobs) or not (jobs or read_summary(folder)):
        for job in earlier:
            write_results(job, {}, inputs)
        write_results(folder, files, inputs, adding=is_ours)
    _log(sweep, record)


def add_test_scores(job: Run, *, stopped: str | None = None, skip: str | None = None) -> None:
    """Show a tested job's scores in each sweep that ranked it, but for the one with the id `skip`.

    `stopped` says why a gate failed.
    """
    for sweep in SweepRun.list_holding(job):
        if sweep.run.id == skip or not sweep.holds(SWEEP):
            continue
        record = load(sweep).with_scores(job.record())
        if job.id in record.winning_runs:
            record = record.model_copy(update={"stopped": stopped})
        if (folder := find_folder(sweep.run, record.folder)) is not None:
            write_results(folder, _render_files(sweep, record, folder), adding=True)
        _log(sweep, record)


def _log(sweep: SweepRun, record: SweepRecord) -> None:
    store = sweep.run.store
    shared = record if sends_rows(store.settings, store) else _remove_quoted_values(record)
    sweep.run.write(_render_files(sweep, shared, folder=None))


def _render_files(sweep: SweepRun, record: SweepRecord, folder: Path | None) -> dict[str, bytes]:
    """Render the files for `folder`, or else for the store, where a page can link to no other."""
    command, links = f"testonce test {record.run_id}", {}
    if folder is not None:
        command += format_store_argument(sweep.run.store.settings.uri)
        links = {e.number: _link_report(sweep.run.store, e, folder) for e in record.entries}
    rankings = [
        leaderboard.build_ranking(board, links, None if record.stopped else command)
        for board in record.boards
    ]
    texts = {
        SWEEP: record.model_dump_json(),
        SUMMARY: json.dumps(_summarise_sweep(sweep, record), indent=2, ensure_ascii=False) + "\n",
        REPORT: render_rankings(record.name, rankings, eyebrow="Sweep", stopped=record.stopped),
    }
    return {name: text.encode() for name, text in texts.items()}


def _link_report(store: Store, entry: LeaderboardEntry, folder: Path) -> str | None:
    """Return the address of a job's report, which is in the sweep's folder or in one of its own."""
    if (run_id := entry.outcome.run_id) is None:
        return None
    if read_owner_id(inside := folder / str(entry.number)) == run_id:
        return build_link(inside / REPORT, folder)
    with suppress(InputError):  # the run stored nothing, or was deleted
        if (elsewhere := find_folder(Run.find(store, run_id))) is not None:
            return build_link(elsewhere / REPORT, folder)
    return None


def _remove_quoted_values(record: SweepRecord) -> SweepRecord:
    """Remove cell values from the jobs' errors, for a store that gets no rows."""
    values = record.model_dump()
    for outcome in (entry["outcome"] for board in values["boards"] for entry in board["entries"]):
        if outcome["exit_code"] == LeakageError.exit_code:  # its remedy may name a word
            outcome["error"] = "A check failed. The job's report says which."
        outcome["error"] = outcome["error"] and remove_quoted_values(outcome["error"])
    return SweepRecord.model_validate(values)


def _job_folders(folder: Path) -> list[Path]:
    return [
        job for job in folder.glob("*") if job.name.isdecimal() and read_owner_id(job) is not None
    ]


def _summarise_sweep(sweep: SweepRun, record: SweepRecord) -> dict[str, Any]:
    winners = [(board, board.winner) for board in record.boards if board.winner is not None]
    summary: dict[str, Any] = {"format": FORMAT, "run_id": record.run_id}
    if len(winners) == 1:
        summary |= summarise(Run.find(sweep.run.store, str(winners[0][1].outcome.run_id)).record())
    jobs = [_summarise_job(board, entry) for board in record.boards for entry in board.entries]
    return summary | {
        "stopped": record.stopped,
        "sweep_id": record.run_id,
        "winners": [
            _summarise_job(board, winner)
            | {"corrected": board.correction and board.correction.estimate.model_dump(mode="json")}
            for board, winner in winners
        ],
        "no_winner": [
            {"dataset": board.dataset, "reason": board.no_winner}
            for board in record.boards
            if board.winner is None
        ],
        "jobs": sorted(jobs, key=lambda job: job["job"]),
    }


def _summarise_job(board: Leaderboard, entry: LeaderboardEntry) -> dict[str, Any]:
    against = {p: board.find_comparison(entry, p) for p in (VALIDATION, TEST)}
    return {
        "job": entry.number,
        "dataset": board.dataset,
        "status": entry.outcome.status,
        **entry.outcome.model_dump(),
        **entry.model_dump(mode="json", exclude={"number", "outcome"}),
        "against_winner": {p: c.model_dump(mode="json") for p, c in against.items() if c},
    }
