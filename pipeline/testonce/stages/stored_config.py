"""The config as a run stores it: usable from any folder, and without credentials."""

import re
from pathlib import Path
from typing import Any

import yaml

from testonce.config.compose import validate
from testonce.config.schema import Config
from testonce.core.secrets import HIDDEN, names_a_secret, without_secrets
from testonce.data.readers import without_credentials
from testonce.runtime.paths import expanded

CONFIG = "config.yaml"


def storable(config: Config, *, stated_only: bool = False) -> dict[str, Any]:
    values = config.model_dump(mode="json", by_alias=True, exclude_defaults=stated_only)
    return dict(scrubbed("", values))


def to_yaml(config: Config, folder: Path) -> str:
    values = storable(config)
    values["out"] = str(folder.resolve())
    for key in ("path", "test_path"):
        if (path := values["data"][key]) and config.data.loader is None:
            values["data"][key] = _absolute(path)
    for key in ("references", "systems"):
        values["data"][key] = [_absolute(path) for path in values["data"][key]]
    for section, key in (("generation", "source"), ("recommendation", "history")):
        if path := values[section][key]:
            values[section][key] = _absolute(path)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _absolute(path: str) -> str:
    return path if "://" in path else str(expanded(path).absolute())


def from_yaml(text: bytes) -> Config:
    # A reason to look again, and leave to unpickle, are for the caller to give each time.
    return validate(yaml.safe_load(text) | {"test": {}})


def scrubbed(key: str, value: Any, *, is_argument: bool = False) -> Any:
    """Any argument to the user's code may be a secret. Our own keys name columns and files."""
    if isinstance(value, dict):
        is_argument |= "_target_" in value
        return {
            name: scrubbed(
                key if is_argument and names_a_secret(key) else str(name),
                inner,
                is_argument=is_argument,
            )
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [scrubbed(key, item, is_argument=is_argument) for item in value]
    if not isinstance(value, str) or key == "_target_":
        return value
    if names_a_secret(key):
        return HIDDEN
    if re.fullmatch(r"[\w+.-]+://\S+", value):
        return without_credentials(value)
    return without_secrets(value) if is_argument else value
