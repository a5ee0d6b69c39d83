"""Generate the JSON Schema by which editors complete and check YAML configs.

pydantic's schema describes a validated config. This one describes what a file may state: some of
the keys, in their short forms too, with dotted keys, interpolations and Hydra's own keys.
"""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from testonce.config.schema import Config
from testonce.config.tree import CONF
from testonce.tasks.registry import TASKS
from tools.key_descriptions import describe_keys

Schema = dict[str, Any]

_INTERPOLATION: Schema = {"$ref": "#/definitions/interpolation"}
_TEXT: Schema = {"type": ["string", "number", "boolean"]}  # `no` and `007` stay as typed
_OTHER_FORMS: dict[str, Schema] = {
    "seeds": {"type": "integer", "minimum": 1},
    "data.decimal": {"enum": ["point", "comma"]},
    "data.loader": {"type": "string"},
    "metrics.k": {"type": "integer", "minimum": 1},
}
"""What a key's validator takes beside the key's own type."""

_HYDRAS_KEYS: dict[str, Schema] = {
    "defaults": {
        "description": "Hydra's defaults list, such as `- override /model: forest`.",
        "type": "array",
        "items": {"type": ["string", "object"]},
    },
    "hydra": {
        "description": "Hydra's own settings, such as `run.dir`, `launcher` and `sweeper.params`.",
        "type": "object",
    },
    "vars": {"description": "Your own helper values, for `${vars.NAME}`.", "type": "object"},
}


class _Builder:
    """The converter of pydantic's schema. Each key gets a definition under its dotted name."""

    def __init__(self) -> None:
        self._source = Config.model_json_schema()
        self.definitions: dict[str, Schema] = {
            "interpolation": {"type": "string", "pattern": r"\$\{|^\?\?\?$"}
        }
        self.open_keys: list[str] = []
        """The keys whose own keys or items the user chooses, such as `model.params`."""

    def build_root(self) -> Schema:
        """Return the schema of a whole file."""
        root = self._convert_section("", self._source)
        dotted = {key: _refer_to(key) for key in self.definitions if "." in key}
        below = "|".join(map(re.escape, ["hydra", "vars", *self.open_keys]))
        return root | {
            "properties": _HYDRAS_KEYS | root["properties"] | dotted,
            "patternProperties": {rf"^({below})\.": {}},
        }

    def _convert_section(self, prefix: str, section: Schema) -> Schema:
        for name, field in section["properties"].items():
            self._define(prefix + name, field)
        keys = {name: _refer_to(prefix + name) for name in section["properties"]}
        if prefix.count(".") == 1:  # a config group's file is checked as its section
            keys["defaults"] = _HYDRAS_KEYS["defaults"]
        if "_target_" not in keys:
            return {"type": "object", "properties": keys, "additionalProperties": False}
        return {  # an estimator's arguments may stand beside its `_target_`
            "type": "object",
            "properties": keys,
            "if": {"required": ["_target_"]},
            "else": {"propertyNames": {"enum": list(keys)}},
        }

    def _define(self, key: str, field: Schema) -> None:
        definition = self.definitions[key] = {}
        if "$ref" in field:
            section = self._follow(field)
            forms = [self._convert_section(f"{key}.", section), *_short_forms(key, section)]
            about: Schema = {"description": describe_keys().get(key, section["description"])}
        else:
            forms = [{"enum": list(TASKS)}] if key == "task" else list(self._list_forms(field))
            forms += [_OTHER_FORMS[key]] if key in _OTHER_FORMS else []
            about = {"description": describe_keys()[key]}
            about |= {"default": field["default"]} if "default" in field else {}
            if options := _list_options(key.removesuffix(".kind")):
                about["examples"] = options
            if any(form.get("type") in ("object", "array") for form in forms):
                self.open_keys.append(key)
        about["description"] = " ".join(about["description"].split())
        definition |= about | _any_of(forms)

    def _list_forms(self, value: Schema) -> Iterator[Schema]:
        """Yield each form in which a value of this type may be written."""
        value = self._follow(value)
        kept = {k: v for k, v in value.items() if k not in ("title", "description", "default")}
        if "anyOf" in value:
            for member in value["anyOf"]:
                yield from self._list_forms(member)
        elif value.get("type") == "array":
            items = list(self._list_forms(value.get("items", {})))
            yield kept | {"items": _any_of(items)}
            if items == [_TEXT]:  # a single name needs no brackets
                yield _TEXT
        elif "properties" in value:
            keys = {k: _any_of(list(self._list_forms(v))) for k, v in value["properties"].items()}
            yield {"type": "object", "properties": keys, "additionalProperties": False}
        elif isinstance(inner := value.get("additionalProperties"), dict):
            yield kept | {"additionalProperties": _any_of(list(self._list_forms(inner)))}
        elif value.get("type") == "string" and not {"enum", "const"} & value.keys():
            yield kept | _TEXT
        else:
            yield kept

    def _follow(self, value: Schema) -> Schema:
        name = value.get("$ref", "").rpartition("/")[2]
        return dict(self._source["$defs"][name]) if name else value


def _short_forms(key: str, section: Schema) -> Iterator[Schema]:
    """Yield the plain values that may stand for a section, as in `model: forest`."""
    if key == "calibration":
        yield _refer_to("calibration.method")
    elif "." not in key:  # any section may be a config group, with options of the user's own
        yield {"type": "string", "examples": _list_options(key)}
    if "enabled" in section["properties"]:
        yield _refer_to(f"{key}.enabled")


def _list_options(group: str) -> list[str]:
    return sorted({file.stem for file in (CONF / group).rglob("*.yaml")})


def _any_of(forms: list[Schema]) -> Schema:
    if {} in forms:
        return {}
    return {"anyOf": forms if _TEXT in forms else [*forms, _INTERPOLATION]}


def _refer_to(key: str) -> Schema:
    return {"$ref": f"#/definitions/{key}"}


def render_schema() -> str:
    """Return the schema as JSON, with a line for each key so that its changes are easy to read."""
    builder = _Builder()
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",  # the draft that editors know best
        "title": "testonce config",
        **builder.build_root(),
        "definitions": builder.definitions,
    }
    return _format_lines(schema, depth=0) + "\n"


def _format_lines(value: object, depth: int) -> str:
    if not isinstance(value, dict) or depth == 2:
        return json.dumps(value)
    indent = "  " * depth
    lines = [f"{indent}  {json.dumps(k)}: {_format_lines(v, depth + 1)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_schema().encode())
