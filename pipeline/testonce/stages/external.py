"""Take predictions that were made elsewhere in place of a fitted model."""

from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from testonce.core.outputs import Payload
from testonce.core.record import DataFacts, SealFacts, SystemFacts
from testonce.core.types import Array, Ints
from testonce.data.hashing import digest, hash_cells, hash_rows, mix
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.source import NO_TARGET
from testonce.recording.fingerprint import fingerprint_system, select_decision_settings
from testonce.recording.folder import PREDICTIONS
from testonce.recording.persistence import Systems
from testonce.recording.predictions import Predictors, gather_outputs, predict_all
from testonce.recording.values import (
    Candidate,
    EvaluatedRows,
    PredictedRows,
    RunRequest,
    ScoredPredictions,
)
from testonce.runtime.columns import BLANKED_BY_PANDAS, to_text
from testonce.runtime.system import System
from testonce.sealing.entries import LedgerStorage
from testonce.sealing.seal import record_scoring
from testonce.splitting.base import TEST, VALIDATION
from testonce.stages.evaluate import evaluate
from testonce.stages.gates import check_gate_settings
from testonce.stages.read import LoadedData
from testonce.stages.split import SplitData
from testonce.tasks.base import Predictor, Task
from testonce.tasks.protocols import (
    Postprocessable,
    PostprocessedSystem,
    describe_default_rule,
)
from testonce.tracking.runs import Run

PREDICTED_ELSEWHERE = ", predicted elsewhere"
HELD_BACK = (
    "The test rows have no predictions yet. Supply them at the look: testonce test RUN_ID "
    "data.path=FILLED_FILE, or in Python open_test(predictions=...) or open_test(data=...)."
)


@dataclass(frozen=True)
class UnsplitPredictions:
    """External predictions for rows that come with no split, checked and ready to measure."""

    task: Task[Any]
    rows: Rows
    payloads: dict[str, dict[int, Any]]
    """By system and seed."""
    facts: DataFacts
    rule: str | None
    """How decisions come about, in words."""
    warnings: list[str]


@dataclass(frozen=True)
class IncidentalLook:
    """A look at a test set that came about by scoring some of its rows."""

    seal: SealFacts
    warning: str


def read_external_predictors(
    task: Task[Any], external: PredictionTable, positions: Ints, frozen: Systems
) -> Predictors:
    """Check the predictions at `positions`, and return a predictor for each system and seed.

    A calibration or decision rule that was `frozen` for a system is applied to it.
    """
    predictors: dict[str, dict[int, Predictor[Any]]] = {}
    for system in external.systems:
        for seed, repeat in external.seeds.items():
            read = task.read_predictions(external, system, repeat[positions])
            if system.name in frozen and isinstance(task, Postprocessable):
                task.check_score_kind(frozen[system.name][seed], external, repeat[positions])
                read = partial(_postprocess, task, frozen[system.name][seed], read)
            predictors.setdefault(system.name, {})[seed] = read
    return predictors


def from_predictions(request: RunRequest, split: SplitData) -> Candidate:
    """Make a candidate of external predictions.

    Where they are scores, a calibration and a decision rule are fitted on the validation rows.
    """
    task, external = split.task, split.external
    assert external is not None
    held_back = is_held_back(split)
    if not held_back and _find_empty_test_cells(split).any():
        # Only a whole set can be supplied later, so cells that the look would refuse fail here.
        read_external_predictors(task, external, split.sealed.positions, {})
    positions = np.flatnonzero(split.partition == VALIDATION)
    rows, components = split.development.take(positions), split.components[positions]
    payloads = (
        predict_all(read_external_predictors(task, external, rows.positions, {}), rows)
        if len(rows)
        else {}
    )
    decided: dict[str, dict[int, PostprocessedSystem[Any]]] = {}
    for system in external.systems if payloads else ():
        seeds = payloads[system.name]
        if isinstance(task, Postprocessable) and (
            fitted := task.fit_postprocessor(system, list(seeds.values()), rows, components)
        ):
            decided[system.name] = dict(zip(seeds, fitted, strict=True))
            seeds |= {seed: each.fitted_head.payload for seed, each in decided[system.name].items()}

    validation, sections = None, {}
    if payloads:
        outputs = gather_outputs(task, VALIDATION, rows, payloads, reference=split.development)
        validation = PredictedRows(outputs, rows)
    first = next((d.fitted_head for seeds in decided.values() for d in seeds.values()), None)
    if first is not None and first.section is not None and validation is not None:
        sections["decision_rule"] = first.section(validation.outputs.sample)
    measured = [payload for seeds in payloads.values() for payload in seeds.values()]
    facts = SystemFacts(
        fingerprint=_fingerprint(request, split, measured, blank=held_back),
        validation_predictions=_digest_validation_predictions(split),
        model=external.systems[0].name + PREDICTED_ELSEWHERE,
        seeds=list(external.seeds),
        validation=f"{len(rows):,} given validation rows",
        systems_tried=len(external.systems),
        calibration=first.calibration if first else None,
        decision=first.decision if first else describe_default_rule(task),
        threshold=first.threshold if first else None,
        review_below=first.review_below if first else None,
        reject_below=first.reject_below if first else request.config.decision.reject_below,
    )
    systems = {
        name: {seed: d.system for seed, d in seeds.items()} for name, seeds in decided.items()
    }
    if held_back:
        request.progress.note(HELD_BACK)
    warnings = []
    if len(external.systems) > 1:
        warnings.append(
            f"{len(external.systems)} systems share one look. {external.systems[0].name!r} is the "
            "one under test; choosing another by its test score would flatter it."
        )
    return Candidate(
        systems,
        facts,
        validation,
        make_placeholder_scores(external),
        sections=sections,
        warnings=warnings,
    )


def match_frozen_predictions(
    request: RunRequest, split: SplitData, run: Run, facts: SystemFacts, frozen: Systems
) -> SystemFacts | None:
    """Return the system's facts for the look, or None if its predictions have changed.

    Test predictions that were held back at the freeze join the fingerprint here, so that the
    ledger takes other ones for another system.
    """
    if facts.validation_predictions not in (None, _digest_validation_predictions(split)):
        return None
    payloads = _restore_validation_payloads(split, run, frozen)
    fingerprint = _fingerprint(request, split, payloads)
    if facts.fingerprint not in (fingerprint, _fingerprint(request, split, payloads, blank=True)):
        return None
    return facts.model_copy(update={"fingerprint": fingerprint})


def is_held_back(split: SplitData) -> bool:
    """Return whether the split has test rows, and not one of them has a prediction."""
    is_empty = _find_empty_test_cells(split)
    return bool(is_empty.size and is_empty.all())


def _restore_validation_payloads(split: SplitData, run: Run, frozen: Systems) -> list[Any]:
    """Return the validation payloads that went into the run's fingerprint.

    What cross-fitted rules made of the scores is taken from the run, since another version may
    fit other rules to the same scores.
    """
    task, external = split.task, split.external
    assert external is not None
    rows = split.development.take(np.flatnonzero(split.partition == VALIDATION))
    if not len(rows):
        return []
    given = predict_all(read_external_predictors(task, external, rows.positions, {}), rows)
    payloads = []
    stored = pd.read_parquet(BytesIO(run.read(PREDICTIONS))) if frozen else pd.DataFrame()
    for name, seeds in given.items():
        for seed, payload in seeds.items():
            if name not in frozen or not isinstance(task, Postprocessable):
                payloads.append(payload)
                continue
            is_own = (stored["system"] == name) & (stored["seed"] == seed)
            decided = task.apply_postprocessor(frozen[name][seed], payload)
            own = stored[is_own & (stored["partition"] == VALIDATION)]
            payloads.append(_StoredColumns(own, decided, payload))
    return payloads


@dataclass(frozen=True)
class _StoredColumns:
    """The stored values of the columns that a frozen rule gives."""

    rows: pd.DataFrame
    decided: Payload
    given: Payload
    """The payload before the rule. Scores that the rule leaves alone are read from here."""

    derived_columns: ClassVar[tuple[str, ...]] = ()

    def columns(self) -> dict[str, Array]:
        given, found = self.given.columns(), {}
        for name, values in self.decided.columns().items():
            if name not in self.rows or name in self.decided.derived_columns:
                continue
            is_unchanged = values.dtype.kind == "f" and np.array_equal(values, given.get(name, ()))
            # The rows of a system that lacks a column have changed its type in the stored table.
            found[name] = values if is_unchanged else self.rows[name].to_numpy(dtype=values.dtype)
        return found


def make_placeholder_scores(external: PredictionTable) -> pd.DataFrame:
    """Return a row of scores, on which a reloaded calibration and decision rule are checked."""
    return pd.DataFrame(0.5, index=[0], columns=external.columns)


def prepare_unsplit(request: RunRequest, loaded: LoadedData) -> UnsplitPredictions:
    """Check the settings and the predictions of rows that come with no split."""
    config, rows, external = request.config, loaded.dataset.rows, loaded.external
    assert external is not None
    task = loaded.task_type(config, loaded.task_type.problem_type.from_rows(rows, config, external))
    check_gate_settings(task, rows.roles, has_model=False)
    rule = describe_default_rule(task)
    payloads = predict_all(read_external_predictors(task, external, rows.positions, {}), rows)
    counts = loaded.facts.rows | {TEST: len(rows)}
    fingerprints = _fingerprint_inputs(request, loaded)
    facts = loaded.facts.model_copy(update={"rows": counts, "fingerprints": fingerprints})
    return UnsplitPredictions(task, rows, payloads, facts, rule, loaded.dataset.warnings)


def register_look(loaded: LoadedData, storage: LedgerStorage, run_id: str) -> IncidentalLook | None:
    """Record a look in the ledger if the scored rows include test rows of a known split.

    Measuring such rows is a look at them, and has to be recorded before any result exists.
    """
    rows, external = loaded.dataset.rows, loaded.external
    assert external is not None
    if rows.roles.target == NO_TARGET:
        return None
    system = digest(mix(loaded.dataset.identity.rows, external.hash_predictions(rows.positions)))
    if (scored := record_scoring(storage, loaded.dataset, system, run_id)) is None:
        return None
    return IncidentalLook(
        scored.facts,
        f"{scored.rows:,} of these rows are test rows of {scored.source}, so this counts as a "
        "look at them. Score validation rows to keep a test set sealed.",
    )


def evaluate_unsplit(request: RunRequest, unsplit: UnsplitPredictions) -> ScoredPredictions:
    """Evaluate all rows as test rows, with the systems compared as equals."""
    task, rows = unsplit.task, unsplit.rows
    request.progress.stage("score", "measuring and analysing")
    for key, value in task.context.items():
        request.progress.note(f"{key.lower()}: {value}")
    outputs = gather_outputs(task, TEST, rows, unsplit.payloads, reference=rows)
    predicted = PredictedRows(outputs, rows)
    evaluation = evaluate(task, request.config, predicted, as_equals=True)
    context = task.context | ({} if unsplit.rule is None else {"Decisions": unsplit.rule})
    return ScoredPredictions(EvaluatedRows(predicted, evaluation), context, unsplit.warnings)


def _fingerprint(
    request: RunRequest, split: SplitData, validation_payloads: list[Any], *, blank: bool = False
) -> str:
    """Return the system's fingerprint; with `blank`, as if no test row had a prediction.

    The test rows' predictions are part of it, since other ones are another system's.
    """
    external = split.external
    assert external is not None
    if blank:
        empty = external.table.frame.assign(**dict.fromkeys(_list_output_columns(external)))
        external = replace(external, table=replace(external.table, frame=empty))
    tested = _digest_predictions(external, split.sealed.positions)
    rows = split.facts.fingerprints["development"] + tested
    return fingerprint_system(select_decision_settings(request.config), rows, validation_payloads)


def _digest_validation_predictions(split: SplitData) -> str:
    assert split.external is not None
    positions = split.development.positions[split.partition == VALIDATION]
    return _digest_predictions(split.external, positions)


def _digest_predictions(external: PredictionTable, positions: Ints) -> str:
    order = np.arange(len(positions), dtype=np.uint64)
    return "".join(
        digest(mix(external.hash_predictions(repeat[positions]), order))
        for repeat in external.seeds.values()
    )


def _list_output_columns(external: PredictionTable) -> list[str]:
    return [name for system in external.systems for name in system.columns]


def _find_empty_test_cells(split: SplitData) -> Array:
    """Tell which predictions are missing, for each test row and seed, and each column."""
    external = split.external
    assert external is not None
    positions = np.concatenate([each[split.sealed.positions] for each in external.seeds.values()])
    cells = external.table.frame[_list_output_columns(external)].iloc[positions]
    texts = (to_text(column) for _, column in cells.items())
    return np.array([text.isna() | text.isin(["", *BLANKED_BY_PANDAS]) for text in texts])


def _postprocess(
    task: Postprocessable[Any], system: System, read: Predictor[Any], rows: pd.DataFrame
) -> Any:
    return task.apply_postprocessor(system, read(rows))


def _fingerprint_inputs(request: RunRequest, loaded: LoadedData) -> dict[str, str]:
    """Return digests that show whether two runs scored the same rows, where no truth can."""
    rows, table = loaded.dataset.rows, loaded.dataset.table
    if rows.roles.target != NO_TARGET:
        return {}
    places = hash_cells(rows.positions if rows.ids is None else rows.ids)
    written = table.frame.iloc[rows.positions].sort_index(axis=1).astype(str)  # cells may be lists
    cells = pd.util.hash_pandas_object(written, index=False, categorize=False)
    fingerprints = {"table": digest(mix(places, np.asarray(cells, dtype=np.uint64)))}
    texts = sorted(table.find(name, "data.text") for name in request.config.data.text)
    inputs = texts or (sorted(rows.roles.named()) if rows.ids is None else [])
    if inputs or rows.ids is not None:
        fingerprints["inputs"] = digest(mix(places, hash_rows(rows.frame, inputs)))
    return fingerprints
