"""Find the registered models that a challenger is compared with, and predict with them."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.record import Record
from testonce.core.types import Ints
from testonce.operations.retrain.versions import find_default_reference
from testonce.recording.persistence import load_deployed
from testonce.sealing.table import MaskedTable
from testonce.splitting.base import TEST
from testonce.stages.read import LoadedData
from testonce.stages.split import SplitData
from testonce.tasks.protocols import as_fittable
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.utils.pii import remove_quoted_values

CHAMPION, REFERENCE = "champion", "reference"
_REMEDY = (
    "Check registry.name. To serve a model of another kind under that name, test it with testonce "
    "run, and set retrain.champion to its id."
)
_PROBE_ROWS = 20


class CannotScoreError(Exception):
    """A registered model cannot score the table, as its columns or labels have changed."""


@dataclass(frozen=True)
class ReferenceModel:
    """A registered version that a challenger has to match or beat."""

    role: str
    """`champion`, or `reference` for a fixed version that stops small losses from adding up."""
    version: str
    run: Run
    record: Record

    @classmethod
    def find(cls, store: Store, name: str, role: str, version: str) -> Self:
        """Look up a version, and raise InputError if it was never tested."""
        run = registry.fetch_source_run(store, name, version)
        return cls(role, version, run, require_tested(run.record()))

    def __str__(self) -> str:
        return f"the {self.role} (version {self.version})"

    def predict(
        self, data: SplitData, positions: Ints, table: MaskedTable | None = None
    ) -> pd.DataFrame:
        """Predict these rows as in service: from their raw cells, and without their labels.

        `table` may show more labels than the development rows'. Raises CannotScoreError if the
        table has changed too much.
        """
        problem = data.task.problem
        old_problem = self.record.problem
        if problem.target.casefold() != old_problem.target.casefold():
            raise InputError(
                f"The target is {problem.target!r}, but {self} predicts {old_problem.target!r}. "
                + _REMEDY
            )
        if missing := [c for c in old_problem.classes or () if c not in (problem.classes or ())]:
            raise CannotScoreError(f"The data lacks {quote_names(missing)}, which it predicts.")
        system = load_deployed(self.run, unpickle=data.task.config.test.unpickle)
        try:
            return as_fittable(data.task).predict_in_table(
                system, table or data.development_table, positions
            )
        except ValueError as error:
            # The reason is stored, perhaps in a shared store.
            columns = {*data.development_table.frame.columns, *self.record.data.columns}
            raise CannotScoreError(remove_quoted_values(str(error), columns)[:500]) from error

    def can_read(self, loaded: LoadedData, config: Config) -> bool:
        """Return whether it can predict the newest rows, trying only if the columns differ."""
        if self.record.data.columns.items() <= loaded.facts.columns.items():
            return True
        rows = loaded.dataset.rows
        cells = loaded.dataset.table.frame.loc[rows.positions[-_PROBE_ROWS:]]
        system = load_deployed(self.run, unpickle=config.test.unpickle)
        try:
            system.predict(cells.assign(**{rows.roles.target: None}))
        except ValueError:
            return False
        return True


def find_reference_models(store: Store, name: str, config: Config) -> dict[str, ReferenceModel]:
    """Return the models to compare with, by role. There is none before the first promotion."""
    if (champion := registry.find_champion_version(store, name)) is None:
        return {}
    versions = {CHAMPION: champion}
    gates = config.gates
    if gates.reference is not None or gates.challenger == "non_inferior":
        versions[REFERENCE] = str(gates.reference or find_default_reference(store, name))
    references = {
        role: ReferenceModel.find(store, name, role, version) for role, version in versions.items()
    }
    for reference in references.values():
        if reference.record.task != config.task:
            raise InputError(
                f"This is task={config.task}, but {reference} is for task={reference.record.task}. "
                + _REMEDY
            )
    return references


def require_tested(record: Record) -> Record:
    """Return the record, or raise InputError if its run was never tested.

    Only a look tells the ledger which rows a model has seen.
    """
    if TEST not in record.evidence or record.test_set is None:
        raise InputError(
            f"Run {record.run_id} was never tested, so it cannot be a champion. Test it first: "
            f"testonce test {record.run_id}"
        )
    return record
