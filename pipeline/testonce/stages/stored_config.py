"""The config as a run stores it: usable from any folder, and without credentials."""

import re
from pathlib import Path
from typing import Any

import yaml

from testonce.config.compose import validate
from testonce.config.schema import Config
from testonce.data.readers import without_credentials

CONFIG = "config.yaml"
_SECRET = re.compile(r"passw|secret|credential|(^|_)(token|api_?key)$", re.IGNORECASE)


def storable(config: Config, *, stated_only: bool = False) -> dict[str, Any]:
    values = config.model_dump(mode="json", by_alias=True, exclude_defaults=stated_only)
    return dict(_scrubbed("", values))


def to_yaml(config: Config, folder: Path) -> str:
    values = storable(config)
    values["out"] = str(folder.resolve())
    for key in ("path", "test_path"):
        if (path := values["data"][key]) and "://" not in path and config.data.loader is None:
            values["data"][key] = str(Path(path).expanduser().absolute())
    for key in ("references", "systems"):
        values["data"][key] = [_absolute(path) for path in values["data"][key]]
    if path := values["generation"]["source"]:
        values["generation"]["source"] = _absolute(path)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _absolute(path: str) -> str:
    return path if "://" in path else str(Path(path).expanduser().absolute())


def from_yaml(text: bytes) -> Config:
    # A reason to look again, and leave to unpickle, are for the caller to give each time.
    return validate(yaml.safe_load(text) | {"test": {}})


def _scrubbed(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _scrubbed(name, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_scrubbed(key, item) for item in value]
    if isinstance(value, str) and _SECRET.search(key):
        return "***"
    if isinstance(value, str) and re.fullmatch(r"[\w+.-]+://\S+", value):
        return without_credentials(value)
    return value
