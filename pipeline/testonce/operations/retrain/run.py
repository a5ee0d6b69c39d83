"""Run a retraining: finish an interrupted one, or else fit and test a new challenger."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from testonce import protocol
from testonce.config.data import ReadSettings
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import IncomparableError, InputError, SpentTestSetError
from testonce.core.record import Gate, PromotionDecision, Record
from testonce.core.types import Progress
from testonce.operations.retrain import promotion, versions
from testonce.operations.retrain.challenger import (
    ChallengerJobs,
    ChallengerSplitter,
    read_retraining_data,
    start_challenger,
)
from testonce.operations.retrain.comparison import Verdict, compare_challenger
from testonce.operations.retrain.outcome import RetrainingResult, describe_decision
from testonce.operations.retrain.reference_models import (
    CHAMPION,
    ReferenceModel,
    find_reference_models,
)
from testonce.operations.retrain.settings import require_described_model
from testonce.operations.retrain.waiting import TooFewRowsError, Wait
from testonce.recording.folder import SPLITS
from testonce.recording.metric_code import load_metric_code
from testonce.recording.persistence import FOLDER
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import load_config
from testonce.recording.values import RunRequest
from testonce.sealing.entries import LedgerStorage, LookEntry
from testonce.sealing.ledger import Ledger, Pin
from testonce.sealing.promotions import PromotionHistory
from testonce.splitting.base import PARTITIONS, TRAIN, Split, choose_method
from testonce.splitting.codes import hash_groups
from testonce.splitting.temporal import flag_returning_rows
from testonce.stages.gates import summarise_gates
from testonce.stages.read import LoadedData, fetch_logged_model, read_data
from testonce.stages.split import SplitData, seal_split
from testonce.stages.test import require_same_data
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

_CURRENT_CONFIG_KEYS = ("out", "test", "tracking", "compute")
_CURRENT_DATA_KEYS = (*ReadSettings.model_fields, "name", "subgroups")
"""What a resumed look takes from the current config. Its gates stay as they were before it."""
_CHAMPION_CHANGED = Gate(
    name="challenger", passed=False, message="The champion changed while this run was under way."
)


def retrain(request: RunRequest) -> RetrainingResult:
    """Appoint the champion that the config names, or else test a challenger against it.

    A look that an earlier retraining left unfinished is finished in place of a new challenger.
    """
    config, name = request.config, request.config.registry.name
    assert name is not None
    if (requested := config.retrain.champion) is not None:
        store = Store.open(config.tracking, create=False)
        decision = promotion.appoint_champion(
            store, promotion.reconcile_history(store, name), requested
        )
        return RetrainingResult.without_run(config, decision, {})

    retrainer = Retrainer.start(request)
    result = retrainer.finish_interrupted() or retrainer.run_challenger()
    retrainer.prune()
    return result


@dataclass(frozen=True)
class Retrainer:
    """The steps of one retraining, with the data and the store that they share."""

    request: RunRequest
    loaded: LoadedData
    store: Store
    history: PromotionHistory
    """Read before the champion is, so that any later change of champion shows."""

    @classmethod
    def start(cls, request: RunRequest) -> Self:
        """Read the data, and the history of the registered model."""
        config = request.config
        if request.frame is not None and config.retrain.source is not None:
            request = replace(request, config=with_settings(config, "data", path=None, loader=None))
        request, loaded = read_retraining_data(request)
        store = Store.open(config.tracking)
        if request.model is None:
            require_described_model(store, config)
        history = promotion.reconcile_history(store, str(config.registry.name))
        return cls(request, loaded, store, history)

    def reread_history(self) -> PromotionHistory:
        """Read the history as it now stands."""
        return PromotionHistory.read(self.history.storage, self.history.name)

    def finish_interrupted(self) -> RetrainingResult | None:
        """Finish a look that an earlier retraining left without a decision, if there is one."""
        return next(filter(None, map(self._resume, self.history.unfinished)), None)

    def wait_for_rows(self) -> RetrainingResult | None:
        """Return the decision to wait if a sweep would have too few test rows, and else None."""
        champion = self._find_references(self.request.config).get(CHAMPION)
        splitter = ChallengerSplitter(self.store, self.history, champion, in_sweep=True)
        try:
            splitter.split(replace(self.request, progress=Progress()), self.loaded)
        except TooFewRowsError as shortage:
            return self._report_shortage(shortage, champion)
        return None

    def run_challenger(self) -> RetrainingResult:
        """Fit a challenger, compare it on fresh rows, and promote it if every gate passes."""
        request = fetch_logged_model(self.request, self.store)
        references = self._find_references(request.config)
        champion = references.get(CHAMPION)
        try:
            data = ChallengerSplitter(self.store, self.history, champion).split(
                request, self.loaded
            )
        except TooFewRowsError as shortage:
            return self._report_shortage(shortage, champion)
        request = replace(request, config=data.config)
        recorder = start_challenger(request, self.store, data)
        with recorder.recording():
            protocol.develop(request, data, recorder)
            recorder.save(with_report=False)  # after a crash, the next run takes it from here
            is_ours = self._challenge(request, data, recorder, references, unpickle=True)
        return RetrainingResult.from_run(recorder) if is_ours else self._report_overtaken(recorder)

    def challenge_with(self, run: Run, config: Config, *, unpickle: bool) -> RetrainingResult:
        """Compare a job that the retraining's sweep froze, and promote it if every gate passes."""
        request, record = replace(self.request, config=config), run.record()
        references = self._find_references(config)
        try:
            data = ChallengerJobs().split(replace(request, progress=Progress()), self.store)[1]
        except TooFewRowsError as shortage:
            return self._report_shortage(shortage, references.get(CHAMPION))
        request = replace(request, config=data.config)
        require_same_data(data, record)
        recorder = RunRecorder.resume(run, record, data.config, new_out=True)
        with recorder.recording():
            is_ours = self._challenge(request, data, recorder, references, unpickle=unpickle)
        return RetrainingResult.from_run(recorder) if is_ours else self._report_overtaken(recorder)

    def prune(self) -> None:
        """Under `retrain.prune`, delete the models of challengers that were never promoted."""
        if self.request.config.retrain.prune:
            unfinished = {entry.look.run_id for entry in self.reread_history().unfinished}
            pruned = registry.prune(self.store, self.history.name, FOLDER, spare=unfinished)
            text = f"models deleted that were never promoted: {pruned}"
            self.request.progress.stage("prune", text)

    def _find_references(self, config: Config) -> dict[str, ReferenceModel]:
        return find_reference_models(self.store, self.history.name, config)

    def _challenge(
        self,
        request: RunRequest,
        data: SplitData,
        recorder: RunRecorder,
        references: dict[str, ReferenceModel],
        *,
        unpickle: bool,
    ) -> bool:
        """Take the look and decide. Return False if another run finished this look first."""
        config, champion = request.config, references.get(CHAMPION)
        must_win = config.gates.challenger == "better" or bool(
            champion
            and promotion.find_withdrawn_version(self.store, self.history, champion.version, config)
        )
        try:
            verdict = compare_challenger(
                request, data, recorder, references, unpickle=unpickle, must_win=must_win
            )
        except SpentTestSetError:
            reason = "Another run opened these rows first."
            recorder.record_stop(reason)
            recorder.record_promotion(self._build_idle_decision(reason))
            return True
        return self._decide(recorder, verdict, champion)

    def _resume(self, entry: LookEntry) -> RetrainingResult | None:
        """Finish an interrupted look from its stored system. Return None if that is impossible."""
        run_id, current = entry.look.run_id, self.request.config
        self.request.progress.stage("resume", f"run {run_id} opened its test rows, then stopped")
        try:
            run = Run.find(self.store, run_id)
        except InputError:
            self._abandon(run_id, "it was deleted")
            return None
        record = run.record()
        stored = load_config(run)
        config = stored.model_copy(
            update={key: getattr(current, key) for key in _CURRENT_CONFIG_KEYS}
        )
        reading = {key: getattr(current.data, key) for key in _CURRENT_DATA_KEYS}
        config = with_settings(config, "data", **reading)
        request = replace(self.request, config=config, stored_config=stored)
        try:
            loaded = self.loaded
            if config.data != current.data or config.split.kind != current.split.kind:
                loaded = read_data(replace(request, progress=Progress()))
            data = _restore_split(request, loaded, self.history.storage, entry, record)
        except InputError:  # the table lacks a column that the run's settings name
            data = None
        if data is None:
            self._abandon(run_id, "its rows have changed")
            return None
        load_metric_code(run, config, unpickle=config.test.unpickle)
        references = self._find_references(config)
        recorder = RunRecorder.resume(run, record, config, new_out=config.out is not None)
        _renumber_rows(recorder, data)
        unpickle = config.test.unpickle
        try:
            with recorder.recording():
                is_ours = self._challenge(request, data, recorder, references, unpickle=unpickle)
        except IncomparableError:  # its metric is frozen, so every later run would end here too
            self._abandon(run_id, f"its {record.primary} does not compare with the champion's")
            return None
        return RetrainingResult.from_run(recorder) if is_ours else self._report_overtaken(recorder)

    def _decide(
        self, recorder: RunRecorder, verdict: Verdict, champion: ReferenceModel | None
    ) -> bool:
        """Promote or keep, and record it. Return False if another run finished this look first."""
        history, previous = self.history, champion.version if champion else None
        recorder.save(with_report=False)  # a champion's test evidence must be in the store
        version, gates = None, verdict.gates
        if all(gate.passed for gate in gates):
            version = promotion.promote(self.store, history, recorder.record, previous)
            if version is None and self.reread_history().find_decision(recorder.run.id) is None:
                gates = [*gates, _CHAMPION_CHANGED]
        current_version = registry.find_champion_version(self.store, history.name)
        is_ours = version is not None or promotion.keep_champion(
            history, recorder.run.id, current_version
        )
        decision = self.reread_history().find_decision(recorder.run.id)
        assert decision is not None
        reasons = [
            *(gate.message for gate in gates if not gate.passed),
            *verdict.uncompared.values(),
        ]
        decision = decision.model_copy(update={"reasons": reasons})
        if version is not None:
            is_compared = CHAMPION not in verdict.uncompared
            versions.describe_champion(self.store, decision, gates, is_compared=is_compared)
        recorder.record_promotion(decision)
        recorder.record_gates(summarise_gates(gates, describe_decision(decision)))
        registry.mark_decision(recorder.run, decision.decision)
        return is_ours

    def _abandon(self, run_id: str, reason: str) -> None:
        """Close an interrupted look that cannot be finished, and keep the champion."""
        name = self.history.name
        promotion.keep_champion(
            self.history, run_id, registry.find_champion_version(self.store, name)
        )
        self.request.progress.note(f"It is given up, since {reason}. Its test rows stay spent.")

    def _report_overtaken(self, recorder: RunRecorder) -> RetrainingResult:
        return self._report_nothing_new(
            f"Another run finished the look of run {recorder.run.id} first."
        )

    def _report_shortage(
        self, shortage: TooFewRowsError, champion: ReferenceModel | None
    ) -> RetrainingResult:
        hint = "" if champion else " To start from a tested run, set retrain.champion=RUN_ID."
        return self._report_nothing_new(f"{shortage} {shortage.wait}{hint}", shortage.wait)

    def _report_nothing_new(self, reason: str, wait: Wait | None = None) -> RetrainingResult:
        decision, rows = self._build_idle_decision(reason), self.loaded.facts.rows
        return RetrainingResult.without_run(self.request.config, decision, rows, wait)

    def _build_idle_decision(self, reason: str) -> PromotionDecision:
        name = self.history.name
        version = registry.find_champion_version(self.store, name)
        return PromotionDecision(
            decision="nothing_new", name=name, champion=version, previous=version, reasons=[reason]
        )


def _restore_split(
    request: RunRequest,
    loaded: LoadedData,
    storage: LedgerStorage,
    entry: LookEntry,
    record: Record,
) -> SplitData | None:
    """Rebuild the split of an interrupted look, in data that may have grown since.

    Returns None unless all of its test rows are there, unchanged.
    """
    config, rows = request.config, loaded.dataset.rows
    ledger = Ledger(storage, loaded.dataset, config.data.name)
    partition = ledger.partition_at(entry)
    if not (partition == TRAIN).any():
        return None
    groups, returning = hash_groups(rows), None
    if groups is not None and config.split.keep_returning_groups:
        returning = flag_returning_rows(groups, [partition == name for name in PARTITIONS])
    split = Split(
        kind=choose_method(rows, config.split, has_classes=loaded.task_type.traits.has_classes),
        partition=np.where(partition == "", "not_in_that_look", partition),
        components=np.arange(len(rows)),
        near_pairs=None,
        description=f"as in run {record.run_id}",
        returning=returning,
    )
    pin = Pin(entry.pin, record.data.fingerprints["dataset"], split, inherited=0)
    data = seal_split(request, loaded, pin, ledger)
    if data.sealed.fingerprint != entry.test_set:
        return None
    return replace(data, task=loaded.task_type(config, record.problem))


def _renumber_rows(recorder: RunRecorder, data: SplitData) -> None:
    """Number the run's rows as the current file does."""
    if data.has_same_development(recorder.record):
        recorder.renumber(data.assignment)
    else:
        recorder.tables = {SPLITS: data.assignment}
        recorder.warn("Development rows changed after the look, so only test predictions are kept.")
