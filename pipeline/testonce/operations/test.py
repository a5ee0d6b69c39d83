"""Evaluate a run that was frozen earlier on its test set."""

from collections.abc import Iterator

import pandas as pd

from testonce import protocol
from testonce.config.base import Mark
from testonce.config.compose import apply_overrides, compose
from testonce.config.keys import has_mark, keys_marked
from testonce.config.parse import Layer
from testonce.core.errors import GateError, InputError
from testonce.core.record import Record
from testonce.core.types import Progress
from testonce.operations.sweep.files import add_test_scores
from testonce.recording.metric_code import load_metric_code
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import load_config
from testonce.recording.values import RunRequest
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def open_test_set(
    run_id: str,
    changes: Layer,
    progress: Progress,
    frame: pd.DataFrame | None = None,
    *,
    by_sweep: str | None = None,
) -> RunRecorder:
    """Load a frozen run, evaluate it on its test set, and return its recorder.

    `frame` holds the rows of a run that read a DataFrame, since no path leads to them. The sweeps
    that ranked the run get its scores, but for `by_sweep`, which records them itself.
    """
    store = Store.open(compose([changes]).tracking, create=False)
    require_unfrozen(changes)
    stored = Run.find(store, run_id)
    record = recount_systems_tried(stored, stored.record())
    if (name := registry.find_challenged_model(stored)) and record.stage != "test":
        raise InputError(
            f"Run {run_id} was fitted to challenge {name!r}, and only a retraining tests that. "
            f"To challenge with its settings: testonce retrain retrain.from={run_id}"
        )
    frozen = load_config(stored)
    config = apply_overrides(frozen, changes)
    if frame is None and config.data.path is None and config.data.loader is None:
        raise InputError(f"Run {run_id} read a DataFrame. Give the same rows in data.path.")
    load_metric_code(stored, config, unpickle=config.test.unpickle)
    request = RunRequest(record.command, config, frame, progress=progress, stored_config=frozen)
    try:
        recorder = protocol.test(request, stored, record, new_out="out" in changes)
    except GateError as error:
        add_test_scores(stored, stopped=str(error), skip=by_sweep)
        raise
    add_test_scores(stored, skip=by_sweep)
    return recorder


def require_unfrozen(changes: Layer) -> None:
    """Raise InputError if `changes` sets a key that was frozen with the run."""
    if frozen := [
        key for key in _list_changed_keys(changes) if not has_mark(key, Mark.OPEN_AFTER_FREEZE)
    ]:
        allowed = ", ".join(keys_marked(Mark.OPEN_AFTER_FREEZE))
        raise InputError(f"{frozen[0]} was frozen with the run. Only these can change: {allowed}.")


def recount_systems_tried(stored: Run, record: Record) -> Record:
    """Count the systems tried since the freeze too, as they had a part in choosing this one."""
    if (system := record.system) is None or "development" not in record.data.fingerprints:
        return record
    tried = stored.systems_tried(record.data.fingerprints["development"], system.fingerprint)
    system = system.model_copy(update={"systems_tried": max(tried, system.systems_tried)})
    return record.model_copy(update={"system": system})


def _list_changed_keys(changes: Layer, prefix: str = "") -> Iterator[str]:
    """Yield the changed sections, or a section's keys where only some of them may change."""
    allowed = keys_marked(Mark.OPEN_AFTER_FREEZE)
    for name, value in changes.items():
        if isinstance(value, dict) and any(key.startswith(f"{prefix}{name}.") for key in allowed):
            yield from _list_changed_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name
