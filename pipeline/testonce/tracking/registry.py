"""Register models, and keep track of which version of each is the champion."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.tracking import internals
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

CHAMPION = "champion"
_APPLIED_PROMOTION, _CHALLENGES = "testonce.ruling", "testonce.challenges"
_DECISION, _PRUNED = "testonce.decision", "testonce.pruned"
_MAX_TEXT_LENGTH = 5000  # of a description in MLflow's database


@dataclass(frozen=True)
class Champion:
    """The version of a registered model that has the alias `champion`."""

    version: str
    run: Run
    """The run that froze and tested it."""


def find_champion(store: Store, name: str) -> Champion | None:
    """Return the champion of the registered model `name`, or None if it has none."""
    version = find_champion_version(store, name)
    return None if version is None else Champion(version, fetch_source_run(store, name, version))


def find_champion_version(store: Store, name: str) -> str | None:
    """Return the champion's version number, or None if there is no champion."""
    return find_aliased_version(store, name, CHAMPION)


def find_aliased_version(store: Store, name: str, alias: str) -> str | None:
    """Return the number of the version that has this alias, or None if none has."""
    model = _registered_model(store, name)
    aliases = {} if model is None else model.aliases
    return str(aliases[alias]) if alias in aliases else None


def fetch_source_run(store: Store, name: str, version: str) -> Run:
    """Return the run that a version comes from, or raise InputError if it names none."""
    if (run_id := find_source_run_id(store, name, version)) is None:
        raise InputError(f"Version {version} of {name!r} does not come from a testonce run.")
    return Run.find(store, run_id)


def find_source_run_id(store: Store, name: str, version: str) -> str | None:
    """Return the id of the run that a version comes from, if it names one."""
    from mlflow.exceptions import MlflowException

    try:
        return store.client.get_model_version(name, version).run_id or None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise InputError(f"The registered model {name!r} has no version {version}.") from error


def resolve_model_location(store: Store, uri: str) -> str:
    """Resolve a `models:/` or `runs:/` URI to the location of the model's files.

    MLflow would look that up in the process's default store, and not in this one.
    """
    client = store.client
    if uri.startswith("models:/"):
        found = internals.parse_model_uri(client, uri)
        if len(found) == 1:
            return str(client.get_logged_model(*found).artifact_location)
        return resolve_model_location(store, client.get_model_version_download_uri(*found))
    if in_run := re.fullmatch(r"runs:/+(\w+)/([^/]+)/?", uri):
        outputs = client.get_run(in_run[1]).outputs
        for output in reversed(outputs.model_outputs if outputs else ()):
            if (logged := client.get_logged_model(output.model_id)).name == in_run[2]:
                return str(logged.artifact_location)
    return uri


def register(store: Store, name: str, record: Record) -> str:
    """Make a run's model a version of `name`, unless it is one already. Return the version."""
    from mlflow.exceptions import MlflowException

    if record.system is None or record.system.model_uri is None:
        raise InputError(f"Run {record.run_id} stored no model, so there is none to register.")
    if _PRUNED in store.client.get_run(record.run_id).data.tags:
        raise InputError(f"The model of run {record.run_id} was pruned. Choose another run.")
    try:
        store.client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for known in store.client.search_model_versions(f"run_id = '{record.run_id}'"):
        if known.name == name:
            return str(known.version)
    model_id = record.system.model_uri.removeprefix("models:/")
    source = resolve_model_location(store, record.system.model_uri)
    created = store.client.create_model_version(name, source, record.run_id, model_id=model_id)
    return str(created.version)


def set_champion(store: Store, name: str, version: str) -> None:
    """Move the alias `champion` to this version."""
    store.client.set_registered_model_alias(name, CHAMPION, version)


def list_champion_versions(store: Store) -> dict[str, str]:
    """Return the champion's version for each registered model that has one."""
    found: dict[str, str | None] = {}
    token = None
    while True:
        page = store.client.search_registered_models(page_token=token)
        found |= {m.name: find_champion_version(store, m.name) for m in page}
        if not (token := page.token):
            return {name: version for name, version in found.items() if version is not None}


def apply_promotion(store: Store, name: str, version: str, decision_id: str) -> None:
    """Make a version the champion, and note which decision of the ledger that carried out.

    The note ensures that an alias which is later moved by hand is left alone.
    """
    set_champion(store, name, version)
    store.client.set_registered_model_tag(name, _APPLIED_PROMOTION, decision_id)


def is_promotion_pending(store: Store, name: str, decision_id: str) -> bool:
    """Return whether a decision has yet to be carried out. For a deleted model it has not."""
    model = _registered_model(store, name)
    return model is not None and model.tags.get(_APPLIED_PROMOTION) != decision_id


def delete_version(store: Store, name: str, version: str) -> None:
    """Delete a version of a registered model."""
    store.client.delete_model_version(name, version)


def mark_challenger(run: Run, name: str) -> None:
    """Tag a run as a challenger of the registered model `name`, so that `prune` finds it."""
    run.store.client.set_tag(run.id, _CHALLENGES, name)


def find_challenged_model(run: Run) -> str | None:
    """Return the registered model that a run was fitted to challenge, if there is one."""
    return run.tags().get(_CHALLENGES)


def describe_version(
    store: Store, name: str, version: str, tags: Mapping[str, str], paragraph: str
) -> None:
    """Set tags on a version, and add a paragraph to its description, which keeps what it has."""
    client = store.client
    for key, value in tags.items():
        client.set_model_version_tag(name, version, key, value[:_MAX_TEXT_LENGTH])
    earlier = client.get_model_version(name, version).description or ""
    room = _MAX_TEXT_LENGTH - len(earlier) - 2
    if paragraph not in earlier and room > 0:
        client.update_model_version(name, version, f"{earlier}\n\n{paragraph[:room]}".lstrip())


@dataclass(frozen=True)
class Version:
    """A version of a registered model."""

    number: str
    run_id: str | None
    tags: dict[str, str]


def list_versions(store: Store, name: str) -> list[Version]:
    """Return the versions of a registered model, oldest first."""
    if _registered_model(store, name) is None:
        return []
    # A filter cannot quote every name, and `_` matches any one character.
    pattern, found, token = re.sub(r"[^\w -]", "_", name), [], None
    while True:
        page = store.client.search_model_versions(f"name LIKE '{pattern}'", page_token=token)
        found += [Version(str(v.version), v.run_id or None, v.tags) for v in page if v.name == name]
        if not (token := page.token):
            return sorted(found, key=lambda version: int(version.number))


def mark_decision(run: Run, decision: str) -> None:
    """Tag a challenger's run with the decision on it."""
    run.store.client.set_tag(run.id, _DECISION, decision)


def prune(store: Store, name: str, folder: str, spare: Collection[str]) -> int:
    """Delete the models of ended challengers that no registered model holds. Return how many.

    `folder` holds a run's stored systems. The run, its report and the ledger stay.
    """
    client, count = store.client, 0
    for run in _challengers(store, name):
        run_id = run.info.run_id
        if run.info.status == "RUNNING" or run_id in spare or _PRUNED in run.data.tags:
            continue
        if client.search_model_versions(f"run_id = '{run_id}'"):
            continue
        outputs = client.get_run(run_id).outputs
        for output in outputs.model_outputs if outputs else ():
            location = client.get_logged_model(output.model_id).artifact_location
            internals.open_artifact_repository(location, store.uri).delete_artifacts()
            client.delete_logged_model(output.model_id)
            count += 1
        files = internals.open_artifact_repository(run.info.artifact_uri, store.uri)
        if files.list_artifacts(folder):
            files.delete_artifacts(folder)
        client.set_tag(run_id, _PRUNED, "true")
    return count


def _challengers(store: Store, name: str) -> list[Any]:
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    runs = store.search_runs(experiments, f"tags.`{_CHALLENGES}` LIKE '%'")
    return [run for run in runs if run.data.tags[_CHALLENGES] == name]


def _registered_model(store: Store, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return store.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
