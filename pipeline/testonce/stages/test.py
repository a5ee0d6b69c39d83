"""Load the frozen system, open the test set, and evaluate on it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from testonce.core.errors import InputError, TestonceError
from testonce.core.record import Record, SystemFacts
from testonce.data.rows import Rows
from testonce.data.table import normalise_name
from testonce.inspection.context import Probe
from testonce.recording.persistence import (
    REFERENCE_ROWS,
    Systems,
    load_systems,
    read_library_versions,
)
from testonce.recording.predictions import (
    Predictors,
    gather_outputs,
    make_deployed_predictor,
    make_predictor,
    predict_all,
)
from testonce.recording.stored_config import load_config
from testonce.recording.values import EvaluatedRows, LoadedSystems, PredictedRows, RunRequest
from testonce.sealing.entries import LookEntry, find_pins_without_views, read_entries
from testonce.sealing.ledger import Ledger
from testonce.sealing.table import MaskedTable
from testonce.splitting.base import TEST, TRAIN, VALIDATION
from testonce.stages.check import find_overlap
from testonce.stages.evaluate import evaluate, has_slow_model
from testonce.stages.external import (
    HELD_BACK,
    PREDICTED_ELSEWHERE,
    is_held_back,
    make_placeholder_scores,
    match_frozen_predictions,
    read_external_predictors,
)
from testonce.stages.read import read_data
from testonce.stages.split import SplitData
from testonce.tasks.base import Task
from testonce.tasks.protocols import as_fittable
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def require_frozen(record: Record) -> None:
    """Raise InputError unless the run froze a system and has a test set."""
    if record.system is None:
        raise InputError(f"Run {record.run_id} froze no system, so there is nothing to test.")
    if record.test_set is None:
        raise InputError(f"Run {record.run_id} has no test set: its split kept no rows back.")


def require_same_data(split: SplitData, record: Record) -> None:
    """Raise InputError unless the rows are as at the freeze."""
    assert record.test_set is not None
    is_same_test = split.sealed.fingerprint == record.test_set.fingerprint
    if not (split.has_same_development(record) and is_same_test):
        raise _describe_change(split, record)


def confirm_system(
    request: RunRequest, split: SplitData, run: Run, record: Record, loaded: LoadedSystems
) -> SystemFacts:
    """Return the facts of the system to test. Raise InputError if external predictions changed."""
    assert record.system is not None
    if split.external is None:
        return record.system
    if facts := match_frozen_predictions(request, split, run, record.system, loaded.systems):
        return facts
    raise InputError(
        f"{_describe_change(split, record)} Its rows are the same, but not its predictions. "
        "Saving it again can respell or round them: in pandas, read it with dtype=str."
    )


def _describe_change(split: SplitData, record: Record) -> InputError:
    return InputError(
        f"{split.facts.source} has changed since run {record.run_id} was frozen. Point "
        "data.path at the data as it was, or run again on the data as it is."
    )


def load_frozen(split: SplitData, run: Run, record: Record, *, unpickle: bool) -> LoadedSystems:
    """Load a run's frozen systems, and make sure that they can predict the test rows.

    Whatever can fail for want of code or predictions fails here, before the look is spent.
    """
    assert record.system is not None
    if (external := split.external) is not None:
        if is_held_back(split):
            raise InputError(HELD_BACK.replace("RUN_ID", run.id))
        systems: Systems = {}
        if record.system.model_uri:
            _require_same_spelling(external.systems[0].name, record.system)
            systems = load_systems(run, make_placeholder_scores(external), unpickle=unpickle)
        positions = split.sealed.positions
        return LoadedSystems(
            systems, read_external_predictors(split.task, external, positions, systems)
        )

    has_rows = split.has_same_development(record)
    reference_rows = split.development.frame.iloc[:REFERENCE_ROWS] if has_rows else None
    systems = load_systems(
        run, reference_rows, unpickle=unpickle, in_worker=not has_slow_model(split.task)
    )
    predictors = _make_predictors(split.task, systems, split.development_table)
    # A costly model's replies would be paid for and kept, though the look may be refused.
    adapt = as_fittable(split.task).adapt
    if not any(adapt(s.model).is_costly for seeds in systems.values() for s in seeds.values()):
        _require_predictable(split, predictors)
    versions = read_library_versions(run)
    warnings = versions.warnings("The model", checked=has_rows)
    return LoadedSystems(systems, predictors, warnings, versions.changed)


def _require_same_spelling(name: str, facts: SystemFacts) -> None:
    """Raise InputError if a column was found in another case than its frozen rule reads."""
    frozen = facts.model.removesuffix(PREDICTED_ELSEWHERE)
    if frozen != name and normalise_name(frozen) == normalise_name(name):
        raise InputError(f"The column {name!r} was {frozen!r} at the freeze. Rename it.")


def open_test_rows(request: RunRequest, split: SplitData, run: Run, record: Record) -> Rows:
    """Record the look in the ledger, and return the test rows.

    Raises `SpentTestSetError` if another system was tested on them.
    """
    assert record.system is not None
    upgrade_tested_pins(run.store)
    rows = split.sealed.open(record.system.fingerprint, run.id, request.config.test.reopen)
    request.progress.stage("test", f"{len(rows):,} rows opened")
    return rows


def evaluate_on_test(
    request: RunRequest, split: SplitData, loaded: LoadedSystems, rows: Rows, record: Record
) -> EvaluatedRows:
    """Predict the opened test `rows` with every system and seed, and evaluate the predictions."""
    assert record.system is not None
    task, development = split.task, split.development
    # A payload may take its truth from the table, as generation takes its references.
    table = split.table.with_labels_of(development, rows)
    probe: Probe[Any] | None = None
    if split.external is not None:
        external = replace(split.external, table=table)
        predictors = read_external_predictors(task, external, rows.positions, loaded.systems)
    else:
        predictors = _make_predictors(task, loaded.systems, table)
        seeds = list(next(iter(predictors.values())).items())
        train = development.take(np.flatnonzero(split.partition == TRAIN))
        train = train if len(train) else development  # a model that came fitted leaves none
        probe = Probe(dict(seeds[:1] if record.system.deterministic else seeds), train)
    payloads = predict_all(predictors, rows)
    outputs = gather_outputs(
        task, TEST, rows, payloads, reference=development, returning=split.returning
    )
    predicted = PredictedRows(outputs, rows, probe)
    evaluation = evaluate(
        task,
        request.config,
        predicted,
        as_equals=split.external is not None,
        validation=record.evidence.get(VALIDATION),
        overlapping=find_overlap(split, TEST),
    )
    return EvaluatedRows(predicted, evaluation)


def upgrade_tested_pins(store: Store) -> None:
    """Add to the ledger what it lacks to recognise tables that an earlier release tested.

    Such a table is read again as its run read it, if the file is still there and has the same rows.
    """
    storage = MlflowLedger(store)
    entries = read_entries(storage)
    runs = {entry.pin: entry.look.run_id for entry in entries if isinstance(entry, LookEntry)}
    tried = set()
    for number in sorted(find_pins_without_views(entries) & runs.keys(), reverse=True):
        # Where the run or its file is gone, the evidence that was stored has to do.
        with suppress(TestonceError, OSError):
            run = Run.find(store, runs[number])
            config = load_config(run)
            data = config.data
            # No loader is called and no server is asked on another run's behalf.
            if data.loader is not None or data.path is None or not Path(data.path).is_file():
                continue
            if (settings := data.model_dump_json()) not in tried:  # a file holds one version
                tried.add(settings)
                request = RunRequest(run.record().command, config, stored_config=config)
                dataset = read_data(request).dataset
                Ledger(storage, dataset, data.name).upgrade(number)


def _make_predictors(task: Task[Any], systems: Systems, table: MaskedTable) -> Predictors:
    learner = as_fittable(task).learner(table)
    return {
        name: {seed: make_predictor(learner, s.model, s.head) for seed, s in seeds.items()}
        for name, seeds in systems.items()
    }


def _require_predictable(split: SplitData, predictors: Predictors) -> None:
    """Run the model to deploy on the test rows without their labels, and discard the result."""
    try:
        split.sealed.dry_run(make_deployed_predictor(predictors), split.development.target[0])
    except Exception as error:  # it is the user's model, and may raise anything
        raise InputError(
            f"The model cannot score the test rows, which stay sealed. {type(error).__name__}: "
            f"{error}. Mend the model, and run again."
        ) from error
