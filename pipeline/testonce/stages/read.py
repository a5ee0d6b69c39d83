"""Read the data, give its columns their types and roles, and say what was found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow

from testonce.core.errors import InputError, quote_names
from testonce.core.record import DataFacts
from testonce.core.types import Progress
from testonce.data.dataset import Dataset, build_dataset, find_target
from testonce.data.features import AS_WRITTEN, find_raw_text_columns
from testonce.data.metric_columns import add_metric_columns
from testonce.data.predictions import PredictionTable
from testonce.data.roles import describe_roles
from testonce.data.table import Table
from testonce.inspection.preflight import check_analysis_settings
from testonce.leakage.structure.candidates import InferredStructure
from testonce.recording.values import RunRequest
from testonce.runtime.columns import Column
from testonce.splitting.base import BY_TIME, Split
from testonce.splitting.derived import derive_columns
from testonce.tasks.base import Task
from testonce.tasks.learner import user_code_reads_features
from testonce.tasks.protocols import Fittable, require_fittable
from testonce.tasks.registry import get_task_class
from testonce.tracking.models import fetch_model
from testonce.tracking.store import Store


@dataclass(frozen=True)
class LoadedData:
    """The result of the read stage: all rows, before they are split."""

    task_type: type[Task[Any]]
    dataset: Dataset
    external: PredictionTable | None
    """The predictions that `score` reads. None in a run."""
    facts: DataFacts
    raw_text_columns: Sequence[Column] = ()
    """The columns that the model, being the user's own code, gets as text."""
    structure: InferredStructure | None = None
    """What the search for an undeclared group or time concluded, if it measured anything."""
    provisional_split: Split | None = None
    """The split that was drawn for that search, if it can be kept."""


def read_data(request: RunRequest, frozen: DataFacts | None = None) -> LoadedData:
    """Read the data that the request names.

    `frozen` is what a run that is to be tested recorded, so that its columns are read as they were.
    """
    config, progress = request.config, request.progress
    task_type = get_task_class(config.task)
    source = task_type.read_source(config, request.frame, scoring=request.command == "score")
    table, settings = source.table, source.settings
    external = None
    if request.command == "score":
        if settings.weight_for != "both":
            raise InputError("score fits no model, so data.weight_for has no effect. Remove it.")
        external = PredictionTable.from_source(source, find_target(table, settings))
    elif settings.prediction or settings.score or settings.seed is not None:
        raise InputError("data.prediction, data.score and data.seed belong to testonce score.")
    pyarrow.default_memory_pool().release_unused()  # Arrow would keep what parsing took
    if frozen:
        table.last_years |= dict.fromkeys(table.frame.columns, 0) | frozen.last_years
    dataset = build_dataset(
        table,
        source.given,
        settings,
        task_type.read_target,
        outputs=external.columns if external else (),
        repeats=external.repeats if external else None,
        in_row_order=config.split.kind in BY_TIME and not (settings.time or config.split.time_in),
        # Asking builds the user's estimator, so it is done only where the answer matters.
        calendar=bool(settings.time)
        and not external
        and issubclass(task_type, Fittable)
        and task_type.uses_calendar(config, request.model),
        frozen_kinds=frozen.columns if frozen else None,
    )
    roles = dataset.rows.roles
    dataset = derive_columns(dataset, config.split)
    # A bad setting should cost neither a fit nor a look.
    dataset = add_metric_columns(dataset, source, config.metrics.custom)
    check_analysis_settings(config.analyses, settings, roles)
    if external is None:
        require_fittable(task_type, config).check_target(dataset.rows)
    elif "no_label" in dataset.set_aside:
        raise InputError(
            f"{table.where(dataset.set_aside['no_label'][0])}: {roles.target!r} is empty. Every "
            "prediction needs its truth: fill it in, or remove the row."
        )

    counts = {"read": len(table.frame)} | {k: len(v) for k, v in dataset.set_aside.items()}
    if external is not None and external.repeats.any():
        counts["further_seeds"] = int(external.repeats.sum())
    raw_text_columns = find_raw_text_columns(table, roles, settings) if external is None else []
    if raw_text_columns and not (
        AS_WRITTEN in frozen.columns.values()
        if frozen
        else user_code_reads_features(config, request.model)
    ):
        raw_text_columns = []
    written = {column.name: AS_WRITTEN for column in raw_text_columns}
    others = replace(roles, features=tuple(c for c in roles.features if c.source not in written))
    facts = DataFacts(
        source=table.source,
        target=roles.target,
        rows=counts,
        columns=describe_roles(others) | written,
        last_years={name: year for name, year in table.last_years.items() if year},
        empty_targets=None if source.empty_targets is None else int(source.empty_targets.sum()),
        notes=dataset.notes,
    )
    _show_columns(progress, table, facts)
    return LoadedData(task_type, dataset, external, facts, raw_text_columns)


def fetch_logged_model(request: RunRequest, store: Store) -> RunRequest:
    """Return the request with the MLflow model that `model.uri` names, if it names one."""
    uri = request.config.model.uri
    return request if uri is None else replace(request, model=fetch_model(store, uri))


def _show_columns(progress: Progress, table: Table, facts: DataFacts) -> None:
    progress.stage("read", f"{len(table.frame):,} rows from {table.source}{table.dialect}")
    for role, names in facts.group_columns().items():
        progress.note(f"{role}: {quote_names(names)}")
    for note in table.notes:
        progress.note(note)
