"""Load the stored predictions of runs, and line them up row by row for paired tests."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError, quote_names
from testonce.core.outputs import Outputs, Sample
from testonce.core.record import Evaluation, Record
from testonce.data.hashing import hash_rows
from testonce.metrics.row_columns import attach_columns, restore_row_columns
from testonce.recording import private_rows
from testonce.recording.folder import PREDICTIONS
from testonce.tasks.base import Task
from testonce.tasks.protocols import as_comparable
from testonce.tracking.runs import Run


def load_paired_outputs(
    task: Task[Any], runs: Sequence[Run], records: Sequence[Record], partition: str
) -> Outputs[Any]:
    """Load the runs' stored predictions on the same rows, by run id and in the order given."""
    stored = [load_predictions(task, *each, partition) for each in zip(runs, records, strict=True)]
    return pair_predictions(task, stored, records, partition)


def pair_predictions(
    task: Task[Any], stored: Sequence[pd.DataFrame], records: Sequence[Record], partition: str
) -> Outputs[Any]:
    """Line up the runs' tables of predictions, or raise InputError if they hold other rows."""
    first = records[0]
    if any(map(private_rows.has_hashed_ids, stored)):
        stored = [private_rows.with_hashed_ids(table) for table in stored]
    tables = [split_by_seed(table) for table in stored]
    tables = as_comparable(task).align_runs(tables) or [
        _align_rows(seeds, record, tables[0][0], first, partition)
        for record, seeds in zip(records, tables, strict=True)
    ]
    base = tables[0][0]
    columns = _gather_row_columns(task, [seeds[0] for seeds in tables])
    systems = {
        record.run_id: {
            int(table["seed"].iloc[0]): attach_columns(
                as_comparable(task).restore(table), task.metrics.values(), columns
            )
            for table in seeds
        }
        for record, seeds in zip(records, tables, strict=True)
    }
    for record, seeds in zip(records, tables, strict=True):
        weights = _get_complete_column(seeds[0], "weight", np.float64)
        if not np.array_equal(weights, _get_complete_column(base, "weight", np.float64)):
            raise InputError(
                f"Runs {first.run_id} and {record.run_id} weigh their rows differently. Give both "
                "the same data.weight and metrics.prevalence."
            )
    sample = restore_sample(base, first.evidence[partition])
    return Outputs(partition, sample, systems)


def _gather_row_columns(task: Task[Any], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the columns that any of the runs stored for its metrics. Their rows line up."""
    found = pd.concat([restore_row_columns(t).reset_index(drop=True) for t in tables], axis=1)
    primary = task.metrics[task.primary.name]
    if absent := [name for name in primary.columns if name not in found]:
        raise InputError(
            f"{primary.name} reads {quote_names(absent)}, which none of these runs has stored "
            "here. Run one of them with this metric, and compare where its folder is."
        )
    return found.loc[:, ~found.columns.duplicated()]


def restore_sample(stored: pd.DataFrame, evaluation: Evaluation) -> Sample:
    """Rebuild the units, weights and folds of one system's stored predictions."""
    return Sample(
        stored["row"].to_numpy(),
        stored["unit"].to_numpy(),
        evaluation.unit,
        _get_complete_column(stored, "weight", np.float64),
        _get_complete_column(stored, "fold", np.intp),
    )


def load_predictions(task: Task[Any], run: Run, record: Record, partition: str) -> pd.DataFrame:
    """Load a run's predictions from the store, or from its folder if the store got too little."""
    query = [("partition", "==", partition)]
    table = pd.read_parquet(io.BytesIO(run.read(PREDICTIONS)), filters=query)
    lacks_texts = task.traits.predicts_texts and table["target"].isna().all()
    if not lacks_texts and not any(metric.columns for metric in task.metrics.values()):
        return table
    if (folder := private_rows.find_local_copy(run, record)) is not None:
        table = pd.read_parquet(folder / PREDICTIONS, filters=query)
    if lacks_texts and table["target"].isna().all():
        raise InputError(
            f"The texts of run {run.id} are not in the store, and its folder is not here. Compare "
            "where the run was made, or run it again, with tracking.rows=true to share its texts."
        )
    return table


def split_by_seed(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the evaluated system's rows, as one table for each seed."""
    evaluated = table[table["system"] == table["system"].iloc[0]]
    return [rows for _, rows in evaluated.groupby("seed", sort=False)]


def _align_rows(
    seeds: list[pd.DataFrame], record: Record, base: pd.DataFrame, first: Record, partition: str
) -> list[pd.DataFrame]:
    """Put a run's tables in the order of `base`, or raise if they hold other rows.

    All seeds of a run share one order.
    """
    if record.data.has_other_inputs(first.data):
        raise InputError(
            f"Nothing shows that runs {first.run_id} and {record.run_id} scored the same rows: "
            f"{first.data.source} and {record.data.source} have no target, and their cells differ. "
            "If the rows are the same, name what they share in data.id or data.text."
        )
    table, fingerprints, first_fingerprints = (
        seeds[0],
        record.data.fingerprints,
        first.data.fingerprints,
    )
    if len(table) == len(base) and fingerprints.get("dataset") == first_fingerprints.get("dataset"):
        same_rows = (
            "development" in fingerprints
            and fingerprints["development"] == first_fingerprints["development"]
        )
        if same_rows and (
            partition != "test" or _get_test_fingerprint(record) == _get_test_fingerprint(first)
        ):
            order = np.arange(len(base))  # both are in the order of their hashes
        else:
            key = "id" if "id" in table and "id" in base else "row"
            order = _hash_keys(table, key).get_indexer(_hash_keys(base, key))
        if (order >= 0).all():
            table = table.iloc[order]
            folds, base_folds = (
                _get_complete_column(each, "fold", np.intp) for each in (table, base)
            )
            if _list_targets(table) == _list_targets(base) and np.array_equal(folds, base_folds):
                return [each.iloc[order] for each in seeds]
    raise InputError(
        f"Runs {first.run_id} and {record.run_id} were measured on different {partition} rows "
        f"({first.evidence[partition].n:,} of {first.data.source} and "
        f"{record.evidence[partition].n:,} of {record.data.source}), so a paired test would mean "
        "nothing. Run both on one table with the same split and validation settings."
    )


def _hash_keys(table: pd.DataFrame, column: str) -> pd.Index:
    """Hash a column together with each value's repeat number, so that every key is unique."""
    numbered = table[[column]].assign(repeat=table.groupby(column).cumcount())
    return pd.Index(hash_rows(numbered, numbered.columns))


def _list_targets(table: pd.DataFrame) -> list[str]:
    return [str(value) for value in table["target"]]


def _get_test_fingerprint(record: Record) -> str | None:
    return record.test_set.fingerprint if record.test_set else None


def _get_complete_column(table: pd.DataFrame, column: str, dtype: type) -> Any:
    """Return a column as an array, or None if it is absent or has gaps."""
    return (
        table[column].to_numpy(dtype) if column in table and table[column].notna().all() else None
    )
