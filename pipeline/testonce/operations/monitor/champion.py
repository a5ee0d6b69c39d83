"""Load what monitoring needs to know of the champion from the store."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.core.record import Evaluation, Record
from testonce.core.types import Hashes
from testonce.metrics.row_columns import attach_columns, restore_row_columns
from testonce.recording.drift_reference import DriftReference, load_reference
from testonce.recording.folder import PREDICTIONS
from testonce.recording.paired import load_predictions, split_by_seed
from testonce.recording.stored_config import CONFIG, from_yaml
from testonce.splitting.base import VALIDATION
from testonce.stats.two_sample import WeightedUnits
from testonce.tasks.monitoring import MonitoringAdapter, Predictions, TimeBlocks
from testonce.tasks.protocols import Fittable, as_fittable
from testonce.tasks.registry import get_task_class
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


@dataclass(frozen=True)
class MonitoredModel:
    """The champion of a registered model, with the references that new rows are compared with."""

    name: str
    version: str
    run: Run
    record: Record
    config: Config
    task: Fittable[Any]
    reference: DriftReference
    hashes: dict[str, Hashes]
    """The hashes of its development rows, by the part of a row that was hashed."""
    partition: str
    """The rows that its predictions and metrics are compared with: the test set, if opened."""

    @classmethod
    def find(cls, store: Store, name: str) -> Self:
        """Load the champion of `name`, or raise InputError if there is none to monitor."""
        if (champion := registry.find_champion(store, name)) is None:
            raise InputError(
                f"registry.name={name} has no champion in this store. testonce status lists "
                "those there are, and testonce retrain promotes the first."
            )
        run = champion.run
        record, config = run.record(), from_yaml(run.read(CONFIG))
        if record.partition is None:
            raise InputError(f"The champion of {name} was never measured. Retrain it.")
        task = as_fittable(get_task_class(record.task)(config, record.problem))
        version = str(champion.version)
        return cls(name, version, run, record, config, task, *load_reference(run), record.partition)

    @cached_property
    def adapter(self) -> MonitoringAdapter[Any]:
        """The object that reads its task's labels and predictions."""
        return self.task.monitoring_adapter()

    @property
    def evaluation(self) -> Evaluation:
        """Its metrics on `partition`, or on validation if only those have an interval."""
        evidence, primary = self.record.evidence, self.task.primary.name
        for partition in (self.partition, VALIDATION):
            found = evidence[partition].metrics.get(primary) if partition in evidence else None
            if found is not None and found.ci is not None:
                return evidence[partition]
        return evidence[self.partition]

    def find_column(self, role: str) -> str | None:
        """Return the name of the column that had a role, such as the id, in its data."""
        return next(
            (name for name, column_role in self.record.data.columns.items() if column_role == role),
            None,
        )

    def match_backtest(self, payload: P) -> TimeBlocks[P] | None:
        """Cut its backtest and a period's payload into blocks of time."""
        return self.adapter.match_backtest(self._backtest, payload)

    @cached_property
    def _backtest(self) -> Any:
        """The payload of its validation rows, and of its test rows if they were opened."""
        partitions = dict.fromkeys([VALIDATION, self.partition])
        table = pd.concat(map(self._load_predictions, partitions), ignore_index=True)
        metrics = self.task.metrics.values()
        return attach_columns(self.task.restore(table), metrics, restore_row_columns(table))

    def load_held_out_predictions(self) -> tuple[Predictions, WeightedUnits]:
        """Load its predictions on `partition`, with the rows' units and weights."""
        table = self._load_predictions(self.partition)
        predictions = self.adapter.restore_held_out(table)
        codes = table["unit" if self.evaluation.unit == "group" else "row"].to_numpy()
        return predictions, WeightedUnits.of(codes, self.adapter.weigh_held_out(predictions))

    def _load_predictions(self, partition: str) -> pd.DataFrame:
        """Load the deployed model's rows of predictions.parquet."""
        try:
            table = load_predictions(self.task, self.run, self.record, partition)
        except InputError:  # a shared store has no texts, and all else can be compared without them
            table = pd.read_parquet(io.BytesIO(self.run.read(PREDICTIONS)))
            table = table[table["partition"] == partition]
        return split_by_seed(table)[0]
