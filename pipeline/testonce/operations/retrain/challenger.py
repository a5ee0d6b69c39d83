"""Read and split the data for a challenger, and develop it up to the freeze."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from testonce import protocol
from testonce.config.keys import get_value
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.data.table import normalise_name
from testonce.operations.retrain import fresh_rows
from testonce.operations.retrain.promotion import find_withdrawn_version
from testonce.operations.retrain.reference_models import (
    CHAMPION,
    ReferenceModel,
    find_reference_models,
)
from testonce.operations.retrain.waiting import TooFewRowsError, count_rows_needed
from testonce.operations.sweep.jobs import JobProtocol
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import load_config
from testonce.recording.values import RunRequest
from testonce.sealing.ledger import Ledger, Pin, RowHistory
from testonce.sealing.promotions import PromotionHistory
from testonce.splitting.base import Split
from testonce.splitting.draw import draw_split
from testonce.stages.read import LoadedData, fetch_logged_model, read_data
from testonce.stages.split import SplitData, infer_structure, pin_split, seal_split
from testonce.stages.test import upgrade_tested_pins
from testonce.tasks.backtested import Backtested
from testonce.tasks.base import PrimaryMetric
from testonce.tasks.registry import get_task_class
from testonce.tracking import registry
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store

_COLUMN_LISTS = ("drop", "keep", "text", "categorical", "numeric")
_OBJECTIVE: dict[str, Any] = {
    "costs": True,
    "objective": {"role", "costs"},
    "regression": {"quantile"},
}
"""The keys by which a user asks for another primary metric without naming it."""


def read_retraining_data(request: RunRequest) -> tuple[RunRequest, LoadedData]:
    """Read the data as it now stands. Return it with the request that fits it."""
    try:
        loaded = read_data(request)
    except InputError:
        if (config := _without_removed_columns(request)) is None:
            raise
        request = replace(request, config=config)
        loaded = read_data(request)
    return _count_delay_from_newest_row(request, loaded), loaded


def _without_removed_columns(request: RunRequest) -> Config | None:
    """Return the config without the columns that a version's table had and this one lacks.

    Returns None if it names no such column. A name that no version knows is a mistake.
    """
    config, known = request.config, set()
    if not (named := {name for key in _COLUMN_LISTS for name in getattr(config.data, key)}):
        return None
    with suppress(InputError):
        store = Store.open(config.tracking, create=False)
        for version in registry.list_versions(store, str(config.registry.name)):
            with suppress(InputError):
                run = registry.fetch_source_run(store, str(config.registry.name), version.number)
                known |= {*map(normalise_name, run.record().data.columns)}
    if not known:
        return None
    source = get_task_class(config.task).read_source(config, request.frame, scoring=False)
    known -= {*map(normalise_name, source.table.frame.columns)}
    if not (gone := {name for name in named if normalise_name(name) in known}):
        return None
    request.progress.note(f"The table no longer has {quote_names(sorted(gone))}.")
    lists = {key: [n for n in getattr(config.data, key) if n not in gone] for key in _COLUMN_LISTS}
    return with_settings(config, "data", **lists)


def _count_delay_from_newest_row(request: RunRequest, loaded: LoadedData) -> RunRequest:
    """Set `split.as_of` to the time of the newest row, if that row has no label yet.

    Counted from the newest labelled row, the delay would be waited for twice.
    """
    split, times = request.config.split, loaded.dataset.rows.times
    waiting = loaded.dataset.unlabelled_times
    if split.label_delay is None or split.as_of is not None or times is None or waiting is None:
        return request
    if times.dtype.kind == "M":  # a row that is planned for later says nothing of today
        waiting = waiting[waiting <= np.datetime64(datetime.now(UTC).replace(tzinfo=None))]
    if not (waiting := waiting[waiting > times.max()]).size:
        return request
    newest = waiting.max()
    as_of = str(newest.astype("datetime64[us]")) if times.dtype.kind == "M" else float(newest)
    return replace(request, config=with_settings(request.config, "split", as_of=as_of))


def _require_known_empty_targets(
    config: Config, loaded: LoadedData, champion: ReferenceModel
) -> None:
    """Raise if empty targets were read as labels, though the champion's table had none such.

    They may be labels that have not arrived, and would then spoil the fresh test rows.
    """
    rule, facts = loaded.task_type.traits.empty_target, loaded.facts
    if rule is None or not facts.empty_targets or champion.record.data.empty_targets:
        return
    if get_value(config, rule.key) == "auto" and config.split.label_delay is None:
        raise InputError(
            f"{facts.target!r} is empty in {format_count(facts.empty_targets, 'row')} of "
            f"{facts.source}, and the champion's run read no such row as labelled. If their labels "
            f"have not arrived, set {rule.key}=unlabelled. If each is {rule.meaning}, set "
            f"{rule.key}={rule.value}."
        )


@dataclass(frozen=True)
class ChallengerSplitter:
    """The splitter of one retraining's data."""

    store: Store
    history: PromotionHistory
    champion: ReferenceModel | None
    in_sweep: bool = False
    """Whether the settings are still to be chosen, and so may be ones that were rolled back."""

    def split(self, request: RunRequest, loaded: LoadedData) -> SplitData:
        """Split and seal the data, with test rows that no look has used.

        Raises TooFewRowsError if there are not enough of those.
        """
        if self.champion is not None:
            _require_known_empty_targets(request.config, loaded, self.champion)
        upgrade_tested_pins(self.store)
        ledger, dataset = self._open_ledger(request, loaded), loaded.dataset
        request, loaded = infer_structure(request, loaded, ledger)
        if loaded.dataset is not dataset:
            ledger = self._open_ledger(request, loaded)
        data = seal_split(request, loaded, self._pin(request, loaded, ledger), ledger)
        return data if self.champion is None else _keep_metric(request, data, self.champion)

    def _open_ledger(self, request: RunRequest, loaded: LoadedData) -> Ledger:
        name = request.config.data.name
        return Ledger(self.history.storage, loaded.dataset, name, self.history.name)

    def _pin(self, request: RunRequest, loaded: LoadedData, ledger: Ledger) -> Pin:
        config, rows = request.config, loaded.dataset.rows
        strata = loaded.task_type.traits.strata(rows)
        fresh_rows.check_split_settings(rows, strata, config)
        past = ledger.history()
        is_backtested = issubclass(loaded.task_type, Backtested)
        if self.champion is not None or (past.seen | past.unknown).any() or is_backtested:
            split = self._draw_fresh_split(config, loaded, ledger, past)
        else:
            with fresh_rows.waiting_while_young(rows, config):
                if config.retrain.window is None:
                    return pin_split(request, loaded, ledger)
                split = draw_split(rows, config.split, strata)
        if not is_backtested:
            split = fresh_rows.limit_to_window(rows, strata, split, config)
        structure = None if loaded.structure is None else loaded.structure.model_dump(mode="json")
        return replace(ledger.pin(lambda _: split, "fresh rows", structure), inherited=0)

    def _draw_fresh_split(
        self, config: Config, loaded: LoadedData, ledger: Ledger, past: RowHistory
    ) -> Split:
        rows, champion = loaded.dataset.rows, self.champion
        used, remarks = past.seen | past.unknown, []
        if past.unknown.any():
            remarks.append(fresh_rows.explain_unknown_rows(past))
            if not past.is_covered:
                ledger.pin_unsplit()
        if champion is not None and self.history.list_withdrawn(champion.version):
            name, promotions = self.history.name, len(self.history.promotions)
            earlier = ledger.flag_rows_as_of(name_rollback_pin(name, promotions, champion.version))
            recipe = None if self.in_sweep else config
            if version := find_withdrawn_version(
                self.store, self.history, champion.version, recipe
            ):
                used |= earlier
                remarks.append(
                    f"Version {version} was rolled back, so its settings are tested only on rows "
                    "that come after that."
                )
        # A champion that can no longer score is not compared with, and should be replaced soon.
        is_compared = champion is not None and champion.can_read(loaded, config)
        needed = count_rows_needed(config, champion.record if champion and is_compared else None)
        since = self.history.last_look or (champion.record.created if champion else None)
        strata = loaded.task_type.traits.strata(rows)
        try:
            if issubclass(loaded.task_type, Backtested):
                return fresh_rows.draw_fresh_backtest(loaded.task_type, rows, used, config, since)
            return fresh_rows.draw_fresh_split(rows, strata, used, config, needed, since)
        except TooFewRowsError as shortage:
            if champion is not None and not is_compared:
                remarks.append(f"The table has changed, and {champion} cannot score it.")
            if past.seen.sum() > (champion.record.data.rows["read"] if champion else 0):
                remarks.append(
                    f"Earlier looks at this table, by any model, have used {past.seen.sum():,} of "
                    "its rows."
                )
            raise TooFewRowsError(" ".join([str(shortage), *remarks]), shortage.wait) from None


def name_rollback_pin(name: str, promotions: int, version: str) -> str:
    """Return the settings under which the ledger stores the rows that a rollback found."""
    digest = hashlib.sha256(repr([name, promotions, version]).encode()).hexdigest()[:16]
    return f"no split, rollback {digest}"


def _keep_metric(request: RunRequest, data: SplitData, champion: ReferenceModel) -> SplitData:
    """Keep the champion's primary metric, unless the settings ask for another."""
    config, name = data.config, champion.record.primary
    if config.metric is not None or name is None or name == data.task.primary.name:
        return data
    goals = (each.model_dump(include=_OBJECTIVE) for each in (config, load_config(champion.run)))
    if next(goals) != next(goals) or name not in data.task.metrics:
        request.progress.note(f"The primary metric changes from {name}: {data.task.primary.reason}")
        return data
    config = config.model_copy(update={"metric": name})
    task = type(data.task)(config, data.task.problem)
    task.primary = PrimaryMetric(name, "It is the champion's, which the registered model keeps.")
    return replace(data, config=config, task=task)


def start_challenger(request: RunRequest, store: Store, data: SplitData) -> RunRecorder:
    """Begin the run of a challenger."""
    recorder = RunRecorder.start(request, store, data.task, data.facts)
    name = str(request.config.registry.name)
    registry.mark_challenger(recorder.run, name)
    recorder.record = recorder.record.model_copy(update={"challenges": name})
    return recorder


class ChallengerJobs(JobProtocol):
    """The jobs of a retraining's sweep, which share the retraining's split."""

    def split(self, request: RunRequest, store: Store) -> tuple[LoadedData, SplitData]:
        """Read a job's data, and pin a split with fresh test rows."""
        name = str(request.config.registry.name)
        request, loaded = read_retraining_data(request)
        history = PromotionHistory.read(MlflowLedger(store), name)
        champion = find_reference_models(store, name, request.config).get(CHAMPION)
        splitter = ChallengerSplitter(store, history, champion, in_sweep=True)
        return loaded, splitter.split(request, loaded)

    def run(self, request: RunRequest) -> RunRecorder:
        """Develop a job up to the freeze."""
        store = Store.open(request.config.tracking)
        request = fetch_logged_model(request, store)
        data = self.split(request, store)[1]
        request = replace(request, config=data.config)
        recorder = start_challenger(request, store, data)
        with recorder.recording():
            protocol.develop(request, data, recorder)
        return recorder
