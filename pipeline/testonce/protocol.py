"""Run the stages in order, and record what each of them returns.

    read → split → check → fit → freeze → validate ║ open the test set → evaluate → gates

`run`, `score` and `test` are the three commands. `develop` is the part between the split and the
look, and `look_at_test_set` the part after it. Retraining puts the two together in its own way.
"""

from dataclasses import replace

from testonce.core.errors import SpentTestSetError
from testonce.core.record import Gate, Record
from testonce.recording.recorder import RunRecorder
from testonce.recording.values import (
    CheckedSplit,
    LoadedSystems,
    PredictedRows,
    RunRequest,
    ValidatedCandidate,
)
from testonce.stages.baseline import Baseline
from testonce.stages.check import check_split, require_no_leakage
from testonce.stages.external import (
    evaluate_unsplit,
    from_predictions,
    prepare_unsplit,
    register_look,
)
from testonce.stages.fit import fit_candidate
from testonce.stages.freeze import freeze_candidate
from testonce.stages.gates import check_gates, enforce_gates, summarise_gates
from testonce.stages.own_models import require_handed_out_rows
from testonce.stages.read import LoadedData, fetch_logged_model, read_data
from testonce.stages.split import SplitData, split_data
from testonce.stages.test import (
    confirm_system,
    evaluate_on_test,
    load_frozen,
    open_test_rows,
    require_frozen,
    require_same_data,
)
from testonce.stages.validate import validate_candidate
from testonce.tasks.base import PrimaryMetric
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def run(request: RunRequest) -> RunRecorder:
    """Fit, freeze and validate a system, and test it if `stop_after` says so.

    A request whose command is `score` is passed on to `score`.
    """
    if request.command == "score":
        return score(request)
    loaded = read_data(request)
    return _run_on_split(request, loaded, Store.open(request.config.tracking))


def score(request: RunRequest) -> RunRecorder:
    """Evaluate predictions that were made elsewhere.

    If the rows come with a split, the predictions go through the same stages as a fitted model.
    Otherwise all rows are measured at once, as test rows.
    """
    loaded = read_data(request)
    store = Store.open(request.config.tracking)
    if loaded.dataset.rows.given is not None:
        return _run_on_split(request, loaded, store)

    unsplit = prepare_unsplit(request, loaded)
    baseline = Baseline.find(store, unsplit.task, None)
    recorder = RunRecorder.start(request, store, unsplit.task, unsplit.facts)
    with recorder.recording():
        if found := register_look(loaded, MlflowLedger(store), recorder.run.id):
            recorder.record_seal(found.seal)
            recorder.warn(found.warning)
        result = evaluate_unsplit(request, unsplit)
        recorder.record_scoring(result)
        gates = [baseline.judge(unsplit.task, None, recorder)] if baseline else []
        _conclude(request, recorder, [*gates, *check_gates(unsplit.task, result.test.predicted)])
    return recorder


def split(request: RunRequest) -> tuple[SplitData, CheckedSplit]:
    """Split the rows and check them, for a model that the user fits. No run is recorded."""
    loaded = read_data(request)
    data = split_data(request, loaded, MlflowLedger(Store.open(request.config.tracking)))
    checks = check_split(replace(request, config=data.config), data)
    require_no_leakage(checks)
    return data, checks


def test(request: RunRequest, stored: Run, record: Record, *, new_out: bool) -> RunRecorder:
    """Evaluate the frozen system of a stored run on its test set.

    With `new_out`, the results go to the request's `out` in place of the run's own folder.
    """
    require_frozen(record)
    loaded = read_data(request, record.data)
    split = split_data(request, loaded, MlflowLedger(stored.store), search=False)
    require_same_data(split, record)
    if record.primary in split.task.metrics:  # it was frozen for that metric, whatever the default
        split.task.primary = PrimaryMetric(str(record.primary), record.primary_reason or "")
    baseline = Baseline.find(stored.store, split.task, split)
    recorder = RunRecorder.resume(stored, record, request.config, new_out=new_out)
    recorder.renumber(split.assignment)
    systems = load_frozen_systems(split, recorder, unpickle=request.config.test.unpickle)
    recorder.record_system(confirm_system(request, split, stored, record, systems))
    with recorder.recording():
        tested = look_at_test_set(request, split, systems, recorder)
        _apply_gates(request, split, baseline, recorder, tested)
    return recorder


def develop(
    request: RunRequest, split: SplitData, recorder: RunRecorder
) -> ValidatedCandidate | None:
    """Run the stages between the split and the look: check, fit, freeze and validate.

    Return what was validated, or None if the run stops before that or has no rows for it.
    """
    checks = check_split(request, split)
    recorder.record_checks(checks)
    require_no_leakage(checks)
    if request.config.stop_after == "split":
        return None

    split.sealed.record_development(recorder.run.id)
    candidate = (from_predictions if split.external else fit_candidate)(request, split)
    if any(finding.status == "failed" for finding in candidate.checks.values()):
        checks = replace(checks, findings=checks.findings | candidate.checks)
        recorder.record_checks(checks)
        require_no_leakage(checks)
    frozen = freeze_candidate(
        request, split, candidate, checks, recorder.pending, with_names=recorder.logged.rows
    )
    recorder.record_freeze(frozen)
    if validated := validate_candidate(request, split, candidate, frozen):
        recorder.record_validation(validated)
    return validated


def load_frozen_systems(
    split: SplitData, recorder: RunRecorder, *, unpickle: bool
) -> LoadedSystems:
    """Load the run's frozen systems from the store, so that the look is at what was stored."""
    systems = load_frozen(split, recorder.run, recorder.record, unpickle=unpickle)
    recorder.record_load(systems)
    return systems


def look_at_test_set(
    request: RunRequest, split: SplitData, systems: LoadedSystems, recorder: RunRecorder
) -> PredictedRows:
    """Open the test set, evaluate the loaded systems on it, and return their predictions."""
    try:
        rows = open_test_rows(request, split, recorder.run, recorder.record)
    finally:  # a refusal is recorded with the looks that caused it
        recorder.record_seal(split.seal_facts())
    tested = evaluate_on_test(request, split, systems, rows, recorder.record)
    recorder.record_test(tested)
    return tested.predicted


def _run_on_split(request: RunRequest, loaded: LoadedData, store: Store) -> RunRecorder:
    request = fetch_logged_model(request, store)
    split = split_data(request, loaded, MlflowLedger(store), may_skip_train=True)
    require_handed_out_rows(request.model, split)
    request = replace(request, config=split.config)
    baseline = Baseline.find(store, split.task, split)
    recorder = RunRecorder.start(request, store, split.task, split.facts)
    with recorder.recording():
        validated = develop(request, split, recorder)
        if request.config.stop_after == "test":
            recorder.save(with_report=False)  # after a crash, `test` can take it from here
            systems = load_frozen_systems(split, recorder, unpickle=True)
            tested = look_at_test_set(request, split, systems, recorder)
            _apply_gates(request, split, baseline, recorder, tested)
            return recorder
        if (system := recorder.record.system) and (
            refusal := split.sealed.refusal(system.fingerprint)
        ):
            if request.needs_unspent_test_set:
                raise SpentTestSetError(refusal)
            recorder.warn(refusal)
        if validated is not None:
            last, probed = validated.nested or validated.validation, validated.validation.predicted
            _apply_gates(request, split, baseline, recorder, last.predicted, probed)
        elif request.config.gates.judges_runs:
            _leave_unjudged(request, recorder)
    return recorder


def _apply_gates(
    request: RunRequest,
    split: SplitData,
    baseline: Baseline | None,
    recorder: RunRecorder,
    predicted: PredictedRows,
    probed: PredictedRows | None = None,
) -> None:
    gates = [baseline.judge(split.task, split, recorder)] if baseline else []
    _conclude(request, recorder, [*gates, *check_gates(split.task, predicted, probed)])


def _leave_unjudged(request: RunRequest, recorder: RunRecorder) -> None:
    """Say that the gates had no rows to judge. Unless the user asked for that, they fail."""
    if request.config.stop_after == "split":
        recorder.warn("No gate was judged, since stop_after=split measures nothing.")
        return
    message = "There are no validation rows to judge. Add some, or set stop_after=test."
    _conclude(request, recorder, [Gate(name="rows", passed=False, message=message)])


def _conclude(request: RunRequest, recorder: RunRecorder, gates: list[Gate]) -> None:
    recorder.record_gates(summarise_gates(gates))
    if request.enforces_gates:
        enforce_gates(gates)
