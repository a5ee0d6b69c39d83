"""Generate pipeline/testonce/api/keywords.py, by which editors complete the settings."""

import json
from keyword import iskeyword
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from testonce.config.base import Settings
from testonce.config.schema import Config

_HEADER = '''\
"""Type the settings as keyword arguments, so that editors complete them.

`make docs` generates this file from the config's schema, which also validates the values.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

SectionValue = Mapping[str, Any] | str | bool | None
"""What else a section takes: dotted keys, the name of a choice, or a switch."""
'''
_TARGET = Path(__file__).parents[1] / "pipeline/testonce/api/keywords.py"
_LINE_LENGTH = 100
_TAKES_OBJECTS = ("data", "data.path", "data.test_path", "model", "metric", "out")
_NO_CONFIG_KEYS = ("config_dir", "config_name", "hydra", "vars")


def render_module() -> str:
    """Return the module's source, with a TypedDict for each section."""
    classes: dict[str, list[str]] = {}
    _declare(Config, "", classes)
    classes["ConfigKeys"] += [f"{name}: Any" for name in _NO_CONFIG_KEYS]
    blocks = [
        f"class {name}(TypedDict, total=False):\n"
        + "".join(f"    {line}".rstrip() + "\n" for line in lines)
        for name, lines in classes.items()
    ]
    return "\n\n".join([_HEADER, *blocks])


def _declare(section: type[Settings], key: str, classes: dict[str, list[str]]) -> str:
    """Add the section's class after those that it needs, and return its name."""
    name = (key.title().replace(".", "").replace("_", "") or "Config") + "Keys"
    lines = [f'"""The keys under `{key}`."""' if key else '"""The keys at the top level."""', ""]
    for attribute, field in section.model_fields.items():
        own = field.alias or attribute
        if iskeyword(own):  # it can only be written in a plain dict
            continue
        full, kind = f"{key}.{own}".lstrip("."), field.annotation
        other = "object" if full in _TAKES_OBJECTS else None
        if isinstance(kind, type) and issubclass(kind, Settings):
            written = f"{_declare(kind, full, classes)} | {other or 'SectionValue'}"
        else:
            written = other or " | ".join(dict.fromkeys(_list_types(kind)))
        line = f"{own}: {written}"
        lines.append(line if len(line) + 4 <= _LINE_LENGTH else f"{own}: Any")
    classes[name] = lines
    return name


def _list_types(kind: Any) -> list[str]:
    """Return the types that a key takes. A list's single item needs no brackets."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _list_types(arguments[0])
    if origin in (Union, UnionType):
        return [each for argument in arguments for each in _list_types(argument)]
    if origin is Literal:
        return [f"Literal[{', '.join(map(_quote, arguments))}]"]
    if origin in (list, tuple):
        return ["Sequence[Any]", *_list_types(arguments[0])]
    if origin is dict:
        return ["Mapping[Any, Any]"]
    if kind is NoneType:
        return ["None"]
    return [kind.__name__ if kind in (bool, int, float, str) else "Any"]


def _quote(value: object) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


if __name__ == "__main__":
    _TARGET.write_text(render_module(), encoding="utf-8")
