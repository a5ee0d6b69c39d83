"""Find the logged runs that a command names, and write the result of reading them."""

import itertools
import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from testonce.core.errors import InputError
from testonce.operations.sweep import files
from testonce.recording.folder import SUMMARY, read_owner_id, require_writable, write_results
from testonce.report.files import REPORT
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.tracking.sweeps import SweepRun
from testonce.utils.files import find_outputs_folder


def find_runs(store: Store, run_ids: Sequence[str]) -> list[Run]:
    """Return each named run once, in the order given. A sweep stands for its winners."""
    runs = (Run.find(store, each) for named in run_ids for each in _expand_sweep(store, named))
    return list({run.id: run for run in runs}.values())


def choose_folder(out: str | None, kind: str) -> Path:
    """Return the folder for a result: `out`, or a new one."""
    return Path(out) if out else _find_unused_folder(kind)


def write_result(
    out: str | None, kind: str, summary: dict[str, Any], report: str, runs: Sequence[Run]
) -> Path:
    """Write a summary and a report to `out` or a new folder, and return that folder.

    The folders of `runs` are inputs, and are never written to.
    """
    folder = choose_folder(out, kind)
    texts = {REPORT: report, SUMMARY: json.dumps(summary, indent=2) + "\n"}
    is_input = read_owner_id(folder) in {run.id for run in runs}
    require_writable(folder, [folder.resolve()] if is_input else [], [*texts])
    write_results(folder, {name: text.encode() for name, text in texts.items()})
    return folder


def _expand_sweep(store: Store, run_id: str) -> list[str]:
    """Return the ids of a sweep's winners, or the id itself if it is that of a run."""
    if (sweep := SweepRun.find(store, run_id)) is None:
        return [run_id]
    record = files.load(sweep)
    if not record.winning_runs:
        raise InputError(
            f"Sweep {run_id} has no winner. {record.boards[0].no_winner} Name its jobs by their "
            "run_id, which its summary.json lists."
        )
    return record.winning_runs


def _find_unused_folder(kind: str) -> Path:
    """Return a new folder, numbered if need be: Python can give several results in a second."""
    name = f"{datetime.now():%Y-%m-%d_%H%M%S}_{kind}"
    numbered = (
        find_outputs_folder() / (name if n == 1 else f"{name}_{n}") for n in itertools.count(1)
    )
    return next(folder for folder in numbered if not folder.exists())
