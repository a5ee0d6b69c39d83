"""Record what the stages return, in the run's folder and in MLflow alike."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import (
    GateError,
    InputError,
    LeakageError,
    SpentTestSetError,
    UnloggedError,
)
from testonce.core.finding import Finding
from testonce.core.outputs import Outputs
from testonce.core.problem import Problem
from testonce.core.record import (
    DataFacts,
    Evaluation,
    Gate,
    Goal,
    PromotionDecision,
    Record,
    SealFacts,
    Stage,
    SystemFacts,
)
from testonce.core.section import Section
from testonce.metrics.row_columns import list_row_columns
from testonce.recording import private_rows
from testonce.recording.environment import describe_environment, list_libraries_in_use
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
    CheckedSplit,
    EvaluatedRows,
    FrozenCandidate,
    GateSummary,
    LoadedSystems,
    RunRequest,
    ScoredPredictions,
    ValidatedCandidate,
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
from testonce.splitting.base import TEST, VALIDATION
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


class _Changes(TypedDict, total=False):
    """The fields of a `Record` that change after the run has begun."""

    name: str
    stage: Stage
    stopped: str | None
    context: dict[str, str]
    checks: dict[str, Finding]
    system: SystemFacts
    test_set: SealFacts | None
    development: dict[str, Section]
    evidence: dict[str, Evaluation]
    gates: list[Gate]
    ruling: PromotionDecision
    warnings: list[str]
    environment: dict[str, str]


@dataclass
class RunRecorder:
    """The record of a run that is under way, and the tables that are stored with it.

    The `record_*` methods change the record in memory. `save` writes it to the folder and then to
    MLflow, and `recording` does that when a block ends.
    """

    run: Run
    folder: Path
    config: Config
    record: Record
    logged: LoggedContent
    """What the store may get of the data."""
    seeds: list[int] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The run's Parquet files, by name."""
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
        return cls(run, folder, config, record, private_rows.resolve_logging_policy(run, config))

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
        return cls(
            run,
            folder,
            config,
            record,
            private_rows.resolve_logging_policy(run, config),
            tables=tables,
        )

    def record_checks(self, checked: CheckedSplit) -> None:
        """Record the split and the findings of its leakage checks."""
        self.tables[SPLITS] = checked.assignment
        self.warn(*checked.warnings)
        self._update(checks=checked.findings, test_set=checked.seal)

    def record_freeze(self, frozen: FrozenCandidate) -> None:
        """Record the frozen system, and add its model to the run's name."""
        self.warn(*frozen.warnings)
        self._finish_saving = frozen.finish_saving
        self._update(
            name=f"{self.record.name} {frozen.facts.model.split(',')[0]}",
            stage="freeze",
            system=frozen.facts,
            checks=frozen.findings,
            development=frozen.sections,
        )

    def record_validation(self, validated: ValidatedCandidate) -> None:
        """Record the evaluation on the validation rows, and that of nested cross-validation."""
        for each in filter(None, (validated.validation, validated.nested)):
            self._add_evaluation(each.predicted.outputs, each.evaluation)
        self._update(checks=validated.findings)
        self.tables[SPLITS] = validated.assignment

    def record_load(self, loaded: LoadedSystems) -> None:
        """Record the library versions that differ from those at the freeze."""
        self.warn(*loaded.warnings)
        versions = {f"{name} at the test": now for name, now in loaded.changed_libraries.items()}
        self._update(environment=self.record.environment | versions)

    def record_system(self, system: SystemFacts) -> None:
        """Record the system as it is tested, with any predictions that were supplied late."""
        self._update(system=system)

    def record_seal(self, seal: SealFacts | None) -> None:
        """Record what the ledger says of the test set, such as the looks at it."""
        self._update(test_set=seal)

    def record_test(self, tested: EvaluatedRows) -> None:
        """Record the evaluation on the test rows, in place of any earlier one."""
        self._add_evaluation(tested.predicted.outputs, tested.evaluation)
        self._update(stage="test")

    def record_scoring(self, scored: ScoredPredictions) -> None:
        """Record predictions that were scored with no split, and name the run after them."""
        self.record_test(scored.test)
        self.warn(*scored.warnings)
        name = f"{self.record.name} {scored.test.predicted.outputs.name}"
        self._update(name=name, context=scored.context)

    def record_gates(self, summary: GateSummary) -> None:
        """Record the gates, with their section as the first of the rows that they judged."""
        self._update(gates=summary.gates)
        partition = TEST if TEST in self.record.evidence else VALIDATION  # it has the analyses
        if summary.section is not None and (judged := self.record.evidence.get(partition)):
            others = {key: each for key, each in judged.sections.items() if key != "gates"}
            sections = {"gates": summary.section, **others}
            self.record_evaluation(partition, judged.model_copy(update={"sections": sections}))

    def record_evaluation(self, partition: str, evaluation: Evaluation) -> None:
        """Set a partition's evaluation, and leave its predictions as they are."""
        self._update(evidence=self.record.evidence | {partition: evaluation})

    def record_promotion(self, decision: PromotionDecision) -> None:
        """Record what a retraining did to the registered model."""
        self._update(ruling=decision)

    def record_stop(self, reason: str | None) -> None:
        """Record why the run went no further. None says that nothing stopped it."""
        self._update(stopped=reason)

    def warn(self, *warnings: str) -> None:
        """Add the warnings that the record does not have yet."""
        self._update(warnings=list(dict.fromkeys([*self.record.warnings, *warnings])))

    def _update(self, **changes: Unpack[_Changes]) -> None:
        self.record = self.record.model_copy(update=changes)

    def _add_evaluation(self, outputs: Outputs[Any], evaluation: Evaluation) -> None:
        if not self.record.evidence:
            self._update(environment=self.record.environment | list_libraries_in_use())
        self.record_evaluation(outputs.partition, evaluation)
        self.seeds = list(outputs.systems[outputs.name])
        tables = [_predictions_table(outputs)]
        if (earlier := self.tables.get(PREDICTIONS)) is not None:
            tables.insert(0, earlier[earlier["partition"] != outputs.partition])
        self.tables[PREDICTIONS] = pd.concat(tables, ignore_index=True)

    def renumber(self, assignment: pd.DataFrame) -> None:
        """Renumber the stored rows to follow a file that holds them in another order."""
        earlier = self.tables[SPLITS].dropna(subset="order").set_index("order")
        now = assignment.dropna(subset="order").set_index("order")["row"]
        self.tables[SPLITS] = assignment.assign(
            fold=assignment["order"].map(earlier["fold"]).astype("Int64")
        )
        if (predictions := self.tables.get(PREDICTIONS)) is not None:
            predictions["row"] = predictions["row"].map(now[earlier.index].set_axis(earlier["row"]))
            if "id" in predictions and "id" in assignment:  # the store may hold only their hashes
                predictions["id"] = predictions["row"].map(assignment.set_index("row")["id"])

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
            return RunRecorder(run, folder, from_yaml(run.read(CONFIG)), run.record(), logged)
    tables = {
        n: pd.read_parquet(folder / n) for n in (SPLITS, PREDICTIONS) if (folder / n).exists()
    }
    recorder = RunRecorder(run, folder, config, record, logged, marker.seeds, tables)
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


def _predictions_table(outputs: Outputs[Any]) -> pd.DataFrame:
    """Build the rows of predictions.parquet for every system and seed of a partition."""
    sample = outputs.sample
    shared: dict[str, Any] = {"row": sample.rows}
    if outputs.ids is not None:
        shared["id"] = outputs.ids
    shared |= {"unit": sample.units, "partition": outputs.partition}
    optional = {"weight": sample.weights, "fold": sample.folds}
    extras = {name: values for name, values in optional.items() if values is not None}
    return pd.concat(
        pd.DataFrame(
            {**shared, "system": name, "seed": np.int64(seed), **payload.columns(), **extras}
            | list_row_columns(payload)
        )
        for name, seeds in outputs.systems.items()
        for seed, payload in seeds.items()
    )
