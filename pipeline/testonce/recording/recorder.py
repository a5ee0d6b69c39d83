"""Begin and resume runs, and save their records to the run's folder and to MLflow."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import (
    GateError,
    InputError,
    LeakageError,
    SpentTestSetError,
    UnloggedError,
)
from testonce.core.problem import Problem
from testonce.core.record import (
    DataFacts,
    Goal,
    Record,
)
from testonce.recording import private_rows
from testonce.recording.builder import RecordBuilder
from testonce.recording.environment import describe_environment
from testonce.recording.folder import (
    PREDICTIONS,
    RESULTS,
    SPLITS,
    SUMMARY,
    build_folder_tag,
    find_folder,
    is_tested,
    is_unlogged,
    log_command,
    name_new_folder,
    read_owner_id,
    require_writable,
    write_results,
)
from testonce.recording.metric_code import store_metric_code
from testonce.recording.pending import PendingUpload
from testonce.recording.stored_config import (
    CONFIG,
    describe_overrides,
    dump_config,
    from_yaml,
    list_input_paths,
    name_dataset,
    read_folder_config,
    to_yaml,
)
from testonce.recording.values import (
    FrozenCandidate,
    RunRequest,
)
from testonce.report.files import (
    adapt_for_mlflow,
    collect_csv_tables,
    collect_figures,
    render_documents,
    render_figures,
)
from testonce.report.html import draw_charts_ahead
from testonce.report.privacy import LoggedContent, redact, without_quoted_rows
from testonce.report.summary import summarise
from testonce.tasks.base import Task
from testonce.tracking.keys import DATA, collect_config_params
from testonce.tracking.models import log_model
from testonce.tracking.relocation import locate_model_folder
from testonce.tracking.runs import RECORD, Run
from testonce.tracking.store import Store
from testonce.utils.processes import start_call

_logger = logging.getLogger(__name__)

_Rendering = Callable[[], dict[str, bytes]]
"""A function that returns files by path, which a worker process may have begun to render."""


@dataclass
class RunRecorder(RecordBuilder):
    """A run that is under way, with the folder and the MLflow run in which it is stored.

    The `record_*` methods change the record in memory. `save` writes it to the folder and then to
    MLflow, and `recording` does that when a block ends.
    """

    run: Run
    folder: Path
    config: Config
    logged: LoggedContent
    """What the store may get of the data."""
    _finish_saving: Callable[[], list[str]] | None = field(default=None, init=False)

    @classmethod
    def start(cls, request: RunRequest, store: Store, task: Task[Any], data: DataFacts) -> Self:
        """Begin a new run: claim its folder, and create its MLflow run and its record."""
        config, (primary, reason) = request.config, task.primary
        name = name_dataset(config, data.source)
        if config.out is not None:
            claim_folder(Path(config.out), store, list_input_paths(config))
        tags = {**request.tags, **private_rows.build_initial_tag(config, store)}
        run = Run.start(store, config.tracking.experiment, name, tags)
        run.add(params=request.params, tags={DATA: name})
        record = Record(
            run_id=run.id,
            name=name,
            command=request.command,
            task=config.task,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            stage="split",
            problem=Problem.convert(task.problem),
            goal=_read_goal(config),
            primary=primary,
            primary_reason=reason,
            context=task.context,
            metrics={name: metric.facts for name, metric in task.metrics.items()},
            data=data,
            environment=describe_environment(),
            warnings=store_metric_code(run, config),
        )
        folder = Path(config.out or name_new_folder(run.id))
        logged = private_rows.resolve_logging_policy(run, config)
        return cls(run, folder, config, logged, record=record)

    @classmethod
    def resume(cls, run: Run, record: Record, config: Config, *, new_out: bool) -> Self:
        """Continue a stored run, in its own folder unless that is gone or another run has taken it.

        With `new_out`, it continues in the folder that `config.out` names.
        """
        stated = config.out if new_out else None
        folder = Path(stated or find_folder(run) or name_new_folder(run.id))
        if read_owner_id(folder) == run.id:
            require_writable(folder, list_input_paths(config), run_id=run.id)
        elif stated:
            claim_folder(folder, run.store, list_input_paths(config))
        record, tables = private_rows.read_back(run, record)
        record = record.model_copy(update={"stopped": None, "goal": _read_goal(config)})
        logged = private_rows.resolve_logging_policy(run, config)
        return cls(run, folder, config, logged, record=record, tables=tables)

    def record_freeze(self, frozen: FrozenCandidate) -> None:
        """Record the frozen system, whose files the next `save` finishes and uploads."""
        super().record_freeze(frozen)
        self._finish_saving = frozen.finish_saving

    @property
    def pending(self) -> PendingUpload:
        """The run's files that wait to be uploaded."""
        return PendingUpload(self.folder, self.run.id)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Save when the block ends or a check, the seal or a gate stops it, and end the MLflow run.

        If the store fails, the results stay in the folder and an `UnloggedError` says how to log
        them.
        """
        try:
            self.run.mark_running()
            try:
                yield
            except (LeakageError, SpentTestSetError, GateError) as error:
                self.record_stop(str(error))
                self.save()
                raise
            self.save()
            self.run.end("FINISHED")
        except BaseException as error:
            store_responds = self._end_after(error)
            if not store_responds and self._has_unsaved_results(error):
                self._complete_pending()
                self._write(self._start_figures())
                raise self._unlogged_error(error) from None
            if self.pending.marker is None:
                self.pending.discard()
            raise

    def save(self, *, with_report: bool = True) -> None:
        """Write the folder, then log it. If the store fails, the folder holds all that is new.

        Another run's test results give way only to a run that ends without being stopped.
        """
        figures = self._start_figures() if with_report else None  # a worker draws them meanwhile
        self._complete_pending()
        try:
            self._log_system()
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            self._write(figures or self._start_figures())
            raise self._unlogged_error(error) from None
        holds_other_test = read_owner_id(self.folder) != self.run.id and is_tested(self.folder)
        if holds_other_test and self.record.stopped is not None and self.record.stage != "test":
            self._change_folder()
        is_early = holds_other_test and not with_report and self.record.stage != "test"
        params = collect_config_params(
            dump_config(self.config), dump_config(self.config, stated_only=True)
        )
        record, files = self._for_store() if is_early else self._write(figures)
        try:
            self.run.add(
                tags=build_folder_tag(self.folder) | private_rows.build_updated_tag(self.logged)
            )
            self.run.write(adapt_for_mlflow(files))
            self.run.log(record, params, self.seeds, describe_overrides(self.config))
        except Exception as error:
            if is_early:
                self._write(self._start_figures())
            raise self._unlogged_error(error) from None
        self.pending.discard()

    def _change_folder(self) -> None:
        self.pending.discard()
        kept, self.folder = self.folder, name_new_folder(self.run.id)
        _logger.warning("%s keeps its test results. This run's are in %s.", kept, self.folder)

    def _complete_pending(self) -> None:
        """Finish saving a system that was just frozen. Until that works, nothing is written."""
        if self._finish_saving is not None:
            self.warn(*self._finish_saving())
            self._finish_saving = None

    def _log_system(self) -> None:
        """Upload a system that was just frozen. The record then names its model."""
        if (system := self.record.system) is None or not self.pending.artifacts.exists():
            return
        files = self.pending.artifacts.rglob("*")
        self.run.upload(self.pending.artifacts, (path for path in files if path.is_file()))
        if system.model_uri is None:
            development = self.record.data.fingerprints["development"]
            tried = self.run.systems_tried(development, system.fingerprint, system.systems_tried)
            uri = log_model(self.run, self.pending.model) if self.pending.model.exists() else None
            if uri is not None:
                self.run.store.sync(locate_model_folder(uri))
            self._update(
                system=system.model_copy(update={"model_uri": uri, "systems_tried": tried})
            )

    def _start_figures(self) -> _Rendering:
        """Have a worker, if there is one, draw the figures and then the report's charts."""
        record = redact(self.record, self.config.report)
        figures = start_call(partial(render_figures, record))
        start_call(partial(draw_charts_ahead, record))
        return figures

    def _write(self, drawing: _Rendering | None) -> tuple[Record, dict[str, bytes]]:
        """Write the folder. Return the record and the files as the store is to get them.

        Without a `drawing` of the figures, the report and the card are left out too.
        """
        record, with_report = redact(self.record, self.config.report), drawing is not None
        self.pending.write_marker(self.seeds)
        documents = self._files(record, self.tables, with_report)
        figures = drawing() if drawing else {}
        files = figures | documents
        sheets = [path for path, table in collect_csv_tables(record).items() if table.sheet]
        inputs, is_ours = list_input_paths(self.config), read_owner_id(self.folder) == self.run.id
        write_results(self.folder, files, inputs, adding=is_ours, sheets=sheets)
        if self.logged.rows:
            return record, files
        record, files = self._for_store(with_report=with_report)
        shown = collect_figures(record)
        return record, {path: png for path, png in figures.items() if path in shown} | files

    def _for_store(self, *, with_report: bool = False) -> tuple[Record, dict[str, bytes]]:
        """Return the record and the files, except the figures, as the store is to get them."""
        record, tables = redact(self.record, self.config.report), self.tables
        if not self.logged.rows:
            record, texts = without_quoted_rows(record), self.logged.texts
            tables = {n: private_rows.anonymise(table, texts=texts) for n, table in tables.items()}
        return record, self._files(record, tables, with_report)

    def _files(
        self, record: Record, tables: dict[str, pd.DataFrame], with_report: bool
    ) -> dict[str, bytes]:
        render = partial(render_documents, record, self.config.card, self.logged)
        rendering = start_call(render) if with_report else dict[str, bytes]
        files = {name: table.to_parquet(index=False) for name, table in tables.items()}
        summary = json.dumps(summarise(record), indent=2, ensure_ascii=False) + "\n"
        config = to_yaml(self.config, self.folder)
        texts = {CONFIG: config, RECORD: record.model_dump_json(), SUMMARY: summary}
        return rendering() | files | {name: text.encode() for name, text in texts.items()}

    def _end_after(self, error: BaseException) -> bool:
        """End the MLflow run after an error. Return False if the store does not respond."""
        status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        is_verdict = isinstance(error, SpentTestSetError | GateError)
        try:
            self.run.end("FINISHED" if is_verdict else status)
        except Exception:
            return False
        return True

    def _has_unsaved_results(self, error: BaseException) -> bool:
        """Return whether there are results that the error has kept from the folder."""
        is_new = isinstance(error, Exception) and not isinstance(error, UnloggedError)
        return is_new and bool(self.record.evidence)

    def _unlogged_error(self, error: BaseException) -> UnloggedError:
        return UnloggedError(
            f"The MLflow store failed: {self.run.store.explain(error)}. The results of run "
            f"{self.run.id} are in {self.folder}. When it works again: {log_command(self.folder)}"
        )


def upload_pending(folder: Path, store: Store) -> RunRecorder:
    """Log the results that a run had to leave in its folder."""
    record = Record.model_validate_json((folder / RECORD).read_bytes())
    run, pending = Run.find(store, record.run_id), PendingUpload(folder, record.run_id)
    marker = pending.marker
    assert marker is not None
    config = read_folder_config(folder)
    logged = private_rows.resolve_logging_policy(run, config)
    with suppress(InputError):  # the store may have no record of it at all
        if record.stage != "test" and run.record().stage == "test":
            pending.discard()
            config = from_yaml(run.read(CONFIG))
            return RunRecorder(run, folder, config, logged, record=run.record())
    tables = {
        n: pd.read_parquet(folder / n) for n in (SPLITS, PREDICTIONS) if (folder / n).exists()
    }
    recorder = RunRecorder(
        run, folder, config, logged, record=record, seeds=marker.seeds, tables=tables
    )
    recorder.save()
    was_blocked = any(check.status == "failed" for check in record.checks.values())
    run.end("FAILED" if was_blocked and record.system is None else "FINISHED")
    return recorder


def claim_folder(
    folder: Path, store: Store, inputs: Sequence[Path] = (), names: Sequence[str] = RESULTS
) -> None:
    """Make a folder ready for new results, after logging any that an earlier run had to leave."""
    if is_unlogged(folder):
        with suppress(InputError):  # it belongs to another store, and `require_writable` refuses
            upload_pending(folder, store)
    require_writable(folder, inputs, names)


def _read_goal(config: Config) -> Goal | None:
    """Return what the config says that the model has to achieve, or None if it says nothing."""
    costs = config.costs if config.costs.stated else config.objective.costs
    goal = Goal(
        text=config.objective.goal,
        min_recall=config.decision.min_recall,
        min_precision=config.decision.min_precision,
        has_costs=bool(costs.stated),
        costly=list(costs.matrix or ()),
    )
    return None if goal == Goal() else goal
