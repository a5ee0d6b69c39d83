"""Store a run's config, load it again, and name the run after it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from testonce.config.compose import compose, validate
from testonce.config.parse import flatten, folder_comment, relocate_stored_paths
from testonce.config.paths import expand_glob, map_paths, relocate_paths
from testonce.config.schema import Config
from testonce.config.tree import CONF, NAMED_GROUPS
from testonce.data.readers import without_credentials
from testonce.runtime.paths import expanded
from testonce.tracking.keys import shapes_results
from testonce.tracking.runs import Run
from testonce.tracking.store import build_default_uri, resolve_store_uri
from testonce.utils.secrets import HIDDEN, is_secret_key, without_secrets

CONFIG = "config.yaml"


def dump_config(config: Config, *, stated_only: bool = False) -> dict[str, Any]:
    """Return the config as plain values without credentials, or only what is not a default."""
    values = config.model_dump(mode="json", by_alias=True, exclude_defaults=stated_only)
    return dict(scrub_secrets("", values))


def to_yaml(config: Config, folder: Path) -> str:
    """Return the text of config.yaml, with absolute paths so that it works from any folder.

    It has no `out`, so that a run that is started from it gets a folder of its own.
    """
    values = dump_config(config)
    values["out"] = None
    if (
        resolve_store_uri(config.tracking) == build_default_uri()
        and "MLFLOW_TRACKING_URI" not in os.environ
    ):
        values["tracking"]["uri"] = None  # it is found again, wherever the project goes
    map_paths(values, _absolute)
    return folder_comment(folder) + yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def from_yaml(text: bytes) -> Config:
    """Parse a stored config.yaml."""
    # A reason to look again, and leave to unpickle, are for the caller to give each time.
    return validate(yaml.safe_load(text) | {"test": {}})


def read_folder_config(folder: Path) -> Config:
    """Read the config in a run's folder, with each path leading to where its file is today."""
    values = from_yaml((folder / CONFIG).read_bytes()).model_dump(by_alias=True)
    relocate_stored_paths(values, folder / CONFIG)
    return validate(values)


def load_config(run: Run) -> Config:
    """Read a run's config from the store, with each path leading to where its file is today."""
    config, moves = from_yaml(run.read(CONFIG)), run.moves()

    def follow(path: Path) -> Path:
        moved = (move.apply(path) for move in moves if move.covers(path))
        return next(filter(expand_glob, moved), path)

    values = config.model_dump(by_alias=True)
    relocate_paths(values, follow)
    return validate(values)


def list_input_paths(config: Config) -> list[Path]:
    """Return the files and folders that the config names, with globs and links resolved."""
    found: list[Path] = []

    def note(text: str, _: bool) -> str:
        found.extend(Path(path).resolve() for path in expand_glob(expanded(text)))
        return text

    map_paths(config.model_dump(by_alias=True), note)
    return found


def _absolute(text: str, may_be_name: bool) -> str:
    path = expanded(text)
    return text if may_be_name and not expand_glob(path) else str(path.absolute())


def scrub_secrets(key: str, value: Any, *, is_argument: bool = False) -> Any:
    """Return a config value with its credentials hidden.

    Any argument to the user's code may be a secret, while testonce's own keys name columns and
    files.
    """
    if isinstance(value, dict):
        is_argument |= "_target_" in value
        return {
            name: scrub_secrets(
                key if is_argument and is_secret_key(key) else str(name),
                inner,
                is_argument=is_argument,
            )
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [scrub_secrets(key, item, is_argument=is_argument) for item in value]
    if not isinstance(value, str) or key == "_target_":
        return value
    if is_secret_key(key):
        return HIDDEN
    if re.fullmatch(r"[\w+.-]+://\S+", value):
        return without_credentials(value)
    return without_secrets(value) if is_argument else value


_MAX_SETTINGS_IN_NAME = 3
_MAX_VALUE_LENGTH = 24
_ALREADY_NAMED = ("data.path", "data.loader", "data.name", "data.target", "model._target_")


def name_dataset(config: Config, source: str) -> str:
    """Return the dataset's name: `data.name`, or else the start of its file's name.

    A pattern such as `sales/*.csv` or `sales/part-*.csv` gives the last name that has no wildcard.
    """
    if config.data.name:
        return config.data.name
    for part in reversed(Path(source).parts):
        stem = part.lstrip(".").split(".")[0]
        if stem.strip("/") and not re.search(r"[*?]|\[.+\]", stem):
            return stem
    return re.sub(r"[*?]|\[.+\]", "", Path(source).name.split(".")[0]).strip("-_ ") or "data"


def abbreviate_setting(key: str, value: object) -> str:
    """Shorten a setting for a run's name, of which MLflow's table shows few letters.

    It gives `forest` for model=forest, and `C=1` for model.params.C=1.
    """
    text = str(value).replace("'", "")
    if len(text) > _MAX_VALUE_LENGTH:
        text = f"…{text[1 - _MAX_VALUE_LENGTH :]}"
    if key == "model":
        return text
    return f"{key.removeprefix('model.params.').removesuffix('.kind')}={text}"


def describe_overrides(config: Config, beside: Sequence[Config] = ()) -> str:
    """Say briefly how the config differs from the defaults of its model, preset and experiment.

    What it has in common with all the configs `beside` it is left out.
    """
    choices: dict[str, Any] = config.model_dump(include={"task", *NAMED_GROUPS})
    for group in NAMED_GROUPS:  # the user's own options are not at hand
        if not (CONF / group / f"{choices[group]}.yaml").is_file():
            del choices[group]
    usual = dict(flatten(dump_config(compose([choices | {"model": {"kind": config.model.kind}}]))))
    own = {
        key: value
        for key, value in flatten(dump_config(config))
        if shapes_results(key) and not key.startswith(_ALREADY_NAMED) and usual.get(key) != value
    }
    if others := [dict(flatten(dump_config(each))) for each in beside]:
        own = {key: value for key, value in own.items() if any(o.get(key) != value for o in others)}
    # What is said of the data is mostly the same from run to run, so it comes last.
    keys = sorted(own, key=lambda key: (not key.startswith("model."), key.startswith("data.")))
    words = [abbreviate_setting(key, own[key]) for key in keys[:_MAX_SETTINGS_IN_NAME]]
    if rest := keys[_MAX_SETTINGS_IN_NAME:]:
        words.append(f"+{len(rest)}")
    return " ".join(words)
