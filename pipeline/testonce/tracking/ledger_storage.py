"""The ledger's entries, kept as the parameters of one MLflow run.

A parameter can be written once and never changed, which makes claiming a number atomic on SQLite,
on PostgreSQL and through a server alike.
"""

import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from testonce.core.errors import InputError
from testonce.tracking import runs
from testonce.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Run

_HOME = "testonce ledger"
_POINTER = "testonce ledger pointer"
_RUN_TAG = "testonce.ledger"
_NOTE = "Every look at a test set is recorded here. Read it with `testonce status`."


class MlflowLedger:
    def __init__(self, store: Store) -> None:
        self._store, self._client = store, store.client
        self._blobs: dict[str, bytes] = {}
        self._known_run: str | None = None

    def entries(self) -> list[str]:
        run_id = self._find_run()
        params = {} if run_id is None else self._params(run_id)
        return [params[key].split(" ", 1)[1] for key in sorted(params)]

    def claim(self, number: int, entry: str) -> bool:
        from mlflow.exceptions import MlflowException

        # The token tells our entry from an equal one, and makes a retried request safe.
        key, value = f"{number:08d}", f"{uuid.uuid4().hex} {entry}"
        run_id = self._writable_run()
        try:
            self._client.log_param(run_id, key, value)
        except MlflowException:
            if key not in self._params(run_id):
                raise
        return self._params(run_id)[key] == value

    def put(self, name: str, data: bytes) -> None:
        self._blobs[name] = data
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / Path(name).name).write_bytes(data)
            self._client.log_artifacts(self._writable_run(), folder, Path(name).parent.as_posix())

    def get(self, name: str) -> bytes:
        from mlflow.exceptions import MlflowException

        if name not in self._blobs:
            try:
                self._blobs[name] = self._store.read_artifact(self._find_run() or "", name)
            except (MlflowException, OSError) as error:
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
            return self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise InputError(
                f"The ledger's run {run_id} was erased, as `mlflow gc` does to deleted runs, so "
                "earlier looks are unknown. Restore the store from a backup, or use a new one."
            ) from error

    def _find_run(self) -> str | None:
        """By a tag and among deleted experiments too, since the UI can rename and delete."""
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
        """Experiment names are unique, so of several first runs exactly one is published."""
        self._store.experiment(_HOME, {"mlflow.note.content": _NOTE})
        created = runs.Run.start(self._store, _HOME, "ledger")
        created.end("FINISHED")
        mine = created.id
        self._store.experiment(_POINTER, {_RUN_TAG: mine, "mlflow.note.content": _NOTE})
        published = self._find_run()
        assert published is not None
        if published != mine:
            self._client.delete_run(mine)
        return published
