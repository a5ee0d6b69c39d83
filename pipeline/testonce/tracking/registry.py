"""Registered models, and which version of each is the champion."""

from dataclasses import dataclass

from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

CHAMPION = "champion"


@dataclass(frozen=True)
class Champion:
    version: str
    run: Run
    """The run that froze and tested it."""


def champion(store: Store, name: str) -> Champion | None:
    version = champion_version(store, name)
    return None if version is None else Champion(version, run_of(store, name, version))


def champion_version(store: Store, name: str) -> str | None:
    from mlflow.exceptions import MlflowException

    try:
        aliases = store.client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return str(aliases[CHAMPION]) if CHAMPION in aliases else None


def run_of(store: Store, name: str, version: str) -> Run:
    from mlflow.exceptions import MlflowException

    try:
        run_id = store.client.get_model_version(name, version).run_id
    except MlflowException as error:
        raise InputError(f"The registered model {name!r} has no version {version}.") from error
    if not run_id:
        raise InputError(f"Version {version} of {name!r} does not come from a testonce run.")
    return Run.find(store, run_id)


def register(store: Store, name: str, record: Record) -> str:
    """Make a run's model a version of `name`, unless it is one already. Return the version."""
    from mlflow.exceptions import MlflowException

    if record.system is None or record.system.model_uri is None:
        raise InputError(f"Run {record.run_id} stored no model, so there is none to register.")
    try:
        store.client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for known in store.client.search_model_versions(f"run_id = '{record.run_id}'"):
        if known.name == name:
            return str(known.version)
    model_id = record.system.model_uri.removeprefix("models:/")
    # MLflow would look a models:/ URI up in the process's default store, and not in ours.
    source = store.client.get_logged_model(model_id).artifact_location
    created = store.client.create_model_version(name, source, record.run_id, model_id=model_id)
    return str(created.version)


def set_champion(store: Store, name: str, version: str) -> None:
    store.client.set_registered_model_alias(name, CHAMPION, version)
