"""Keep the ledger's entries as the parameters of one MLflow run.

A parameter can be written once and never changed, which makes claiming a number atomic on SQLite,
on PostgreSQL and through a server alike.
"""

import json
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from testonce.core.errors import InputError
from testonce.tracking import runs
from testonce.tracking.client import needs_permission
from testonce.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Run

MAX_ENTRY_LENGTH = 6000  # MLflow cuts a longer parameter short without a word
_RUN_TAG = "testonce.ledger"
_NOTE = "Every look at a test set is recorded here. Read it with `testonce status`."


class MlflowLedger:
    """The `LedgerStorage` in an MLflow store. Its run is created at the first write."""

    def __init__(self, store: Store) -> None:
        self._store, self._client = store, store.client
        self._blobs: dict[str, bytes] = {}
        self._known_run: str | None = None

    def entries(self) -> list[str]:
        """Return all complete entries, in order."""
        run_id = self._find_run()
        params = {} if run_id is None else self._params(run_id)
        return [params[key].split(" ", 1)[1] for key in sorted(params) if _is_complete(params[key])]

    def claim(self, number: int, entry: str) -> bool:
        """Write `entry` under `number`. Return False if another writer was first."""
        from mlflow.exceptions import MlflowException

        # The token tells our entry from an equal one, and makes a retried request safe.
        value = f"{uuid.uuid4().hex} {entry}"
        if (excess := len(value.encode()) - MAX_ENTRY_LENGTH) > 0:
            raise InputError(
                f"The ledger cannot hold this entry, which is {excess:,} characters too long. "
                "Shorten data.name, test.reopen or the target's name. Nothing was recorded."
            )
        with self._requiring_edit():
            run_id = self._writable_run()
            key = _key(number, self._params(run_id))
            try:
                self._client.log_param(run_id, key, value, synchronous=True)
            except MlflowException:
                if key not in self._params(run_id):
                    raise
            return self._params(run_id)[key] == value

    def put(self, name: str, data: bytes) -> None:
        """Store a file that entries refer to."""
        self._blobs[name] = data
        with self._requiring_edit():
            self._store.write_artifact(self._writable_run(), name, data)

    def get(self, name: str) -> bytes:
        """Return a file that `put` stored."""
        if name not in self._blobs:
            try:
                self._blobs[name] = self._store.read_artifact(self._find_run() or "", name)
            except OSError as error:
                raise InputError(
                    f"The ledger's file {name} cannot be read, so earlier looks are unknown. "
                    "Restore the store's artifacts to where they were."
                ) from error
        return self._blobs[name]

    def _params(self, run_id: str) -> dict[str, str]:
        return dict(self._run(run_id).data.params)

    def _run(self, run_id: str) -> "Run":
        from mlflow.exceptions import MlflowException

        try:
            with self._requiring_edit():
                return self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise InputError(
                f"The ledger's run {run_id} was erased, as `mlflow gc` does to deleted runs, so "
                "earlier looks are unknown. Restore the store from a backup, or use a new one."
            ) from error

    def _find_run(self) -> str | None:
        """Find the ledger's run by a tag, as the UI can rename and delete its experiment."""
        from mlflow.entities import ViewType

        if self._known_run is None:
            pointers = self._client.search_experiments(
                ViewType.ALL, 1, f"tags.`{_RUN_TAG}` LIKE '%'", ["creation_time ASC"]
            )
            self._known_run = pointers[0].tags[_RUN_TAG] if pointers else None
        return self._known_run

    def _writable_run(self) -> str:
        run = self._run(self._find_run() or self._create_run()).info
        if run.lifecycle_stage == "deleted":
            self._store.restore_experiment(run.experiment_id)
            self._client.restore_run(run.run_id)
        return str(run.run_id)

    def _create_run(self) -> str:
        """Create the ledger's run, and publish its id in an experiment's tag.

        Experiment names are unique, so of several first runs exactly one is published.
        """
        experiment, note = self._store.settings.ledger, {"mlflow.note.content": _NOTE}
        self._store.ensure_experiment(experiment, note, "tracking.ledger")
        created = runs.Run.start(self._store, experiment, "ledger")
        created.end("FINISHED")
        created_id = created.id
        self._store.ensure_experiment(
            f"{experiment} pointer", {_RUN_TAG: created_id} | note, "tracking.ledger"
        )
        published = self._find_run()
        assert published is not None
        if published != created_id:
            self._client.delete_run(created_id)
        return published

    def _requiring_edit(self) -> AbstractContextManager[None]:
        experiment = self._store.settings.ledger
        return needs_permission(
            f"EDIT on the experiment {experiment!r}, which holds the ledger, and READ on "
            f"{experiment + ' pointer'!r}"
        )


def _is_complete(value: str) -> bool:
    """Return False for an entry that MLflow cut short, which was never granted to its writer."""
    if len(value) < MAX_ENTRY_LENGTH:
        return True
    try:
        json.loads(value.split(" ", 1)[1])
    except ValueError:
        return False
    return True


def _key(number: int, params: Mapping[str, str]) -> str:
    """Return the parameter's name for entry `number`, passing over those that were cut short."""
    for key in sorted(params):
        if int(key) <= number and not _is_complete(params[key]):
            number += 1
    return f"{number:08d}"
