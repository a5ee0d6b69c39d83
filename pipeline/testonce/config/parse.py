"""Parse settings from the command line, a YAML file or Python into layers.

A layer is a nested dict of the keys that one source states. Hydra's own parsers would turn the
labels `no`, `007` and `1.10` into other values, so these ask the schema what is text.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from testonce.config.base import Switchable
from testonce.config.custom_metrics import describe_function, name_function, refer_to
from testonce.config.keys import all_keys, takes_text, types_at
from testonce.config.model import PreprocessSettings
from testonce.config.paths import relocate_with_folder
from testonce.config.rules import drop_keys_of_other_tasks
from testonce.core import limits
from testonce.core.errors import InputError

Layer = dict[str, Any]
KeyPath = tuple[str, ...]

GROUPS = ("model", "split", "validation", "compute")
"""The groups whose built-in options set the section's `kind`."""
PLAIN_VALUE_KEY = dict.fromkeys(GROUPS, "kind") | {"calibration": "method"}
"""The key that holds a plain value given for one of these sections."""
OPTION_KEY = "_option_"
"""The key that holds the option of any other section, if its layer sets keys there too."""

_METRIC_KEYS = (("metric",), ("decision", "metric"))
_CUSTOM_METRICS = ("metrics", "custom")
_STORED_IN = "# Stored in "
_SWEEPER_PARAMS = ("hydra", "sweeper", "params")
_HEADER = re.compile(r"\ufeff?(?:[ \t]*(?:#[^\n]*)?\r?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")


class Option(str):
    """A plain value given for a section, as in `model=forest`. It may name a config file."""

    __slots__ = ()


class Arguments(Layer):
    """The layer that `key=value` words state."""

    def __init__(self, values: Layer, words: Sequence[str], deletions: Sequence[str]) -> None:
        super().__init__(values)
        self.words = words
        self.deletions = deletions
        """The `~key` words, which remove what earlier layers state."""


class ConfigFile(Layer):
    """The layer that a YAML file states."""

    def __init__(self, values: Layer, path: Path, defaults: list[Any], *, is_stored: bool) -> None:
        super().__init__(values)
        self.path, self.defaults = path, defaults
        self.is_stored = is_stored
        """Whether a run stored it. It then holds all that its experiment and preset stated."""


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> Layer:
    """Merge two layers recursively. `override` wins, and an empty dict in it clears a section."""
    merged = dict(base)
    for key, value in override.items():
        old = merged.get(key)
        if isinstance(old, list) and is_indexed(value):
            if (last := max(map(int, value))) >= len(old):
                raise InputError(f"{key} has no item {last}. It has {len(old)}, counted from 0.")
            value = list(merge({str(n): item for n, item in enumerate(old)}, value).values())
        elif isinstance(value, dict) and isinstance(old, dict) and value:
            value = merge(old, value)
        merged[key] = value
    return merged


def add_settings(layer: Layer, later: Layer) -> Layer:
    """Merge settings of one source. `data=churn` and `data.target=y` both count, in any order."""
    layer, later = dict(layer), dict(later)
    for key in layer.keys() & later.keys() - PLAIN_VALUE_KEY.keys():
        old, new = layer[key], later[key]
        plain = [value for value in (old, new) if not isinstance(value, dict)]
        may_be_option = len(plain) == 1 and not isinstance(plain[0], bool) and not is_indexed(new)
        if may_be_option and new != {} and key not in dict(all_keys()):
            (later if isinstance(old, dict) else layer)[key] = {OPTION_KEY: plain[0]}
    return merge(layer, later)


def is_indexed(value: object) -> bool:
    """Return whether `value` sets items of a list, as `steps.0.k=3` does under `steps`."""
    return (
        isinstance(value, dict)
        and bool(value)
        and all(re.fullmatch(r"0|[1-9][0-9]{0,8}", str(key)) for key in value)
    )


def delete(values: Layer, word: str) -> bool:
    """Remove what a `~key` or `~key=value` word names, and return whether it was there."""
    key, equals, text = word[1:].partition("=")
    node: Any = values
    for name in key.split("."):
        parent, index = node, int(name) if isinstance(node, list) and name.isdecimal() else name
        known = range(len(node)) if isinstance(node, list) else node
        if not isinstance(known, range | dict) or index not in known:
            return False
        node = parent[index]
    if equals and node != _parse_value(tuple(key.split(".")), text):
        raise InputError(f"{key} has another value than {text!r}. Write ~{key} to remove it.")
    del parent[index]
    return True


def is_setting(word: str) -> bool:
    """Return whether a word is `key=value` or `~key`, rather than a file or an id."""
    return "=" in word or re.fullmatch(r"~\w[\w./@-]*(?<!\.yaml)(?<!\.yml)", word) is not None


def parse_arguments(arguments: Iterable[str]) -> Arguments:
    """Parse `key=value` and `~key` words, in Hydra's grammar. `+` and `++` change nothing.

    >>> parse_arguments(["data.positive=007", "seeds=[1,2]", "model=forest"])
    {'data': {'positive': '007'}, 'seeds': [1, 2], 'model': {'kind': 'forest'}}
    """
    layer: Layer = {}
    words, deletions = list(arguments), []
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        if word.startswith("~") and len(key) > 1:
            was_stated = delete(layer, word)
            # An item of a list that these words state is gone for good, since lists never merge.
            if not (was_stated and key.rpartition(".")[2].isdecimal()):
                deletions.append(word)
            if was_stated:
                drop_emptied(layer, key[1:].split(".")[:-1])
            continue
        if not key or not equals:
            raise InputError(f"Expected key=value, but got {word!r}. See testonce --help.")
        path = _split_key(key)
        limits.NESTING.require(len(path), f"The key {key[:40]}")
        is_sweep = path[:3] == _SWEEPER_PARAMS and len(path) > 3
        layer = add_settings(layer, _nest(path, text if is_sweep else _parse_value(path, text)))
    return Arguments(layer, words, deletions)


def drop_emptied(values: Layer, path: Sequence[str]) -> None:
    """Remove the empty sections along `path`, since each would clear what earlier layers state."""
    if path and isinstance(section := values.get(path[0]), dict):
        drop_emptied(section, path[1:])
        if not section:
            del values[path[0]]


def normalise(layer: Layer, path: KeyPath = ()) -> Layer:
    """Return a copy of `layer` in the schema's form: a plain `false` becomes `enabled: false`."""
    copy = {}
    for key, value in layer.items():
        if not path:
            value = _nest((key,), value)[key]
        types = [type_ for type_ in types_at((*path, key)) if isinstance(type_, type)]
        if (*path, key) == _SWEEPER_PARAMS and value is not None:
            value = _flatten_params(value)
        elif isinstance(value, dict):
            value = normalise(value, (*path, key))
        elif any(issubclass(type_, Switchable | PreprocessSettings) for type_ in types):
            value = {"enabled": value}
        else:
            value = _to_plain((*path, key), value)
        copy[key] = str(value) if isinstance(value, Option) else value
    return copy


def _flatten_params(params: object) -> Layer:
    """Return a sweep's space as Hydra takes it, with a text under each dotted key."""
    if not isinstance(params, dict):
        raise InputError("hydra.sweeper.params takes keys and values, such as `model: a,b`.")
    flat = {key: "null" if value is None else value for key, value in flatten(params)}
    if lists := [key for key, value in flat.items() if isinstance(value, list)]:
        raise InputError(
            f"hydra.sweeper.params: write {lists[0]} as on the command line: a,b for two jobs, or "
            "'[a,b]' in quotes for one list."
        )
    return {key: str(value) for key, value in flat.items()}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted key."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def require_other_folder(files: Iterable[Path], layers: Sequence[Layer]) -> None:
    """Refuse an `out` in which the results would replace the stored config that is being read."""
    out = next((layer["out"] for layer in reversed(layers) if "out" in layer), None)
    for file in filter(_is_stored_config, files):
        if isinstance(out, str) and Path(out).resolve() == file.resolve().parent:
            raise InputError(
                f"{file} is an input, and the results would replace it. Set out to another folder."
            )


def folder_comment(folder: Path) -> str:
    """Return the first line of a stored config, which shows later whether it has moved."""
    return _STORED_IN + quote(os.fsencode(folder.resolve())) + "\n"


def relocate_stored_paths(values: Layer, path: Path) -> None:
    """Point the paths of a stored config at the files that were moved or copied with it."""
    first, old = path.read_bytes().splitlines()[:1], values.get("out")
    if first and first[0].startswith(_STORED_IN.encode()):
        old = os.fsdecode(unquote_to_bytes(first[0][len(_STORED_IN) :]))
    if isinstance(old, str) and Path(old).is_absolute():
        relocate_with_folder(values, Path(old), path.resolve().parent)


def _is_stored_config(path: Path) -> bool:
    return path.name == "config.yaml" and path.with_name("record.json").exists()


def parse_mapping(settings: Mapping[str, Any]) -> Layer:
    """Convert nested dicts, dotted keys or both into a layer of plain values."""
    layer: Layer = {}
    for key, value in settings.items():
        path = _split_key(key)
        if path == ("decision",) and isinstance(value, dict) and callable(value.get("metric")):
            layer = add_settings(layer, parse_mapping({"decision.metric": value["metric"]}))
            value = value | {"metric": name_function(value["metric"])}
        if path in _METRIC_KEYS and callable(value):
            name = name_function(value)
            layer = add_settings(layer, parse_mapping({f"metrics.custom.{name}": value}))
            value = name
        layer = add_settings(layer, _nest(path, _to_plain(path, value)))
    return layer


def parse_file(path: Path, package: str | None = None) -> ConfigFile:
    """Read a YAML file into a layer. A run's stored config is adjusted for reuse.

    Its values go under `package`, or else under the one that its header names.
    """
    if package is None:
        package = re.sub(r"^_global_\.?", "", read_package(path) or "")
    place = tuple(package.split(".")) if package else ()
    try:
        content = path.read_bytes()
        root = yaml.compose(content, Loader=yaml.SafeLoader)
        defaults = [] if root is None else _pop_defaults(_check_size(root, str(path)), path)
        values = {} if root is None else _parse_node(place, root, is_root=True)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise InputError(f"{path} refers to itself, or is nested too deeply.") from error
    if not isinstance(values, dict) and not (place and isinstance(values, list)):
        raise InputError(f"{path} must hold keys and values, such as `data: {{path: a.csv}}`.")
    if isinstance(values, list):
        return ConfigFile(_nest(place, values), path, defaults, is_stored=False)
    _require_one_value_each(values, path)
    if _is_stored_config(path):
        relocate_stored_paths(values, path)
        values.pop("out", None)  # that folder belongs to the run that stored it
        drop_keys_of_other_tasks(values, path)
    layer = parse_mapping({".".join((*place, key)): value for key, value in values.items()})
    is_stored = _is_stored_config(path) or content.startswith(_STORED_IN.encode())
    return ConfigFile(layer, path, defaults, is_stored=is_stored)


def read_package(path: Path) -> str | None:
    """Return the package that a `# @package` line among a file's first comments names."""
    try:
        header = _HEADER.match(path.read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    return header[1] if header else None


def _pop_defaults(root: yaml.Node, path: Path) -> list[Any]:
    """Take the `defaults` list out of a file. Its options are names, and so stay text."""
    if not isinstance(root, yaml.MappingNode):
        return []
    nodes = [inner for key, inner in root.value if key.value == "defaults"]
    root.value = [(key, inner) for key, inner in root.value if key.value != "defaults"]

    def convert(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {str(key.value): convert(inner) for key, inner in node.value}
        if isinstance(node, yaml.SequenceNode):
            return [convert(inner) for inner in node.value]
        return None if node.tag.endswith(":null") else node.value

    entries = (convert(nodes[0]) if nodes else None) or []
    if not isinstance(entries, list) or not all(
        entry and (isinstance(entry, str) or (isinstance(entry, dict) and all(entry)))
        for entry in entries
    ):
        raise InputError(f"{path}: `defaults` takes entries such as `- override model: forest`.")
    return entries


def _split_key(key: str) -> KeyPath:
    """Split a dotted key. A group with a package, such as `model@vars.other`, stays whole."""
    return (key,) if re.match(r"[\w/-]+@", key) else tuple(key.split("."))


def _nest(path: KeyPath, value: Any) -> Layer:
    """Wrap `value` in a dict for each part of `path`."""
    if len(path) == 1 and path[0] in PLAIN_VALUE_KEY and isinstance(value, str):
        value = {PLAIN_VALUE_KEY[path[0]]: Option(value)}
    for key in reversed(path):
        value = {key: value}
    return dict(value)


def _to_plain(path: KeyPath, value: Any) -> Any:
    """Convert a value from Python or OmegaConf to built-in types."""
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    if path[:2] == _CUSTOM_METRICS:
        value = _describe_functions(path[2:], value)
    if isinstance(value, Mapping):
        return {str(key): _to_plain((*path, str(key)), inner) for key, inner in value.items()}
    if hasattr(value, "tolist"):  # NumPy's and pandas' scalars and arrays
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_to_plain(path, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, int | float) and takes_text(path) else value


def _describe_functions(path: KeyPath, value: Any) -> Any:
    """Replace a function or a scorer, at `path` within `metrics.custom`, by plain settings."""
    if len(path) == 1 and callable(value):
        return describe_function(value)
    if len(path) == 1 and isinstance(value, Mapping) and callable(value.get("function")):
        implied = describe_function(value["function"])
        return merge(implied, {key: each for key, each in value.items() if key != "function"})
    return refer_to(value) if path[1:] == ("function",) and callable(value) else value


def _check_size(root: yaml.Node, source: str) -> yaml.Node:
    """Return `root`, or raise if it is too large or too deep, or repeats a key.

    An alias repeats what it names, so a few lines can stand for billions of values.
    """
    pending, count = [(root, 0)], 0
    while pending:
        (node, depth), count = pending.pop(), count + 1
        limits.CONFIG_VALUES.require(count, source)
        if depth > limits.NESTING.maximum:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            _require_distinct_keys(node, source)
            pending += [(inner, depth + 1) for pair in node.value for inner in pair]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(inner, depth + 1) for inner in node.value]
    return root


def _require_distinct_keys(node: yaml.MappingNode, source: str) -> None:
    """Raise if a mapping repeats a key, since PyYAML would keep only the last value."""
    lines: dict[str, int] = {}
    for key, _ in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines and not key.tag.endswith(":merge"):
            raise InputError(
                f"{source}, line {line}: duplicate key {name[:40]!r}, first given on line "
                f"{lines[name]}. Merge the two into one."
            )
        lines[name] = line


def _require_one_value_each(values: Layer, path: Path) -> None:
    """Raise if a key is given both dotted and nested."""
    counts = Counter(key for key, _ in flatten(values))
    if repeated := [key for key, count in counts.items() if count > 1]:
        raise InputError(f"{path}: duplicate key {repeated[0]!r}, dotted and nested. Keep one.")


def _parse_node(path: KeyPath, node: yaml.Node, *, is_root: bool = False) -> Any:
    """Convert a YAML node, leaving as text what the schema takes as text."""
    if isinstance(node, yaml.SequenceNode):
        return [_parse_node(path, item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        yaml.SafeLoader("").flatten_mapping(node)
        pairs = [(str(key.value), inner) for key, inner in node.value]
        return {
            key: _parse_node((*path, *(_split_key(key) if is_root else [key])), inner)
            for key, inner in pairs
        }
    quoted = isinstance(node, yaml.ScalarNode) and node.style is not None
    if node.tag.endswith(":null"):
        return None
    if quoted or takes_text(path) or path[:3] == _SWEEPER_PARAMS or node.tag.endswith(":timestamp"):
        return node.value
    if node.tag.endswith(":str"):
        return _parse_number_or_text(node.value)
    try:
        return yaml.SafeLoader("").construct_object(node)
    except LookupError:  # PyYAML trusts an explicit tag, such as !!bool, to fit its value
        raise ValueError(f"{node.value!r} is no {node.tag.rpartition(':')[2]}") from None


def _parse_number_or_text(text: str) -> float | str:
    # PyYAML reads 1e-3 as text; Hydra, and everyone who types it, as a number.
    try:
        return float(text) if text[:1].isdigit() else text
    except ValueError:
        return text


def _parse_value(path: KeyPath, text: str) -> Any:
    """Convert the text after `key=` to the type that the key takes."""
    is_container = text[:1] + text[-1:] in ("[]", "{}")
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if takes_text(path) and not is_container:
        return None if text == "null" else text[1:-1] if is_quoted else text
    if not takes_text(path):
        try:
            override = OverridesParser.create().parse_override(f"key={text}")
        except (HydraException, RecursionError):
            pass  # Hydra's grammar has no letters beyond ASCII, but YAML's has
        else:
            if override.is_sweep_override():
                raise InputError(
                    f"{'.'.join(path)} takes one value, but got {text!r}. Write a list as [a,b]."
                )
            value = _to_plain(path, override.value())
            is_option = len(path) == 1 and type(value) is int and str(value) != text
            return text if is_option else value  # as in data=007
    if not is_container:
        return text
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
        return None if node is None else _parse_node(path, _check_size(node, ".".join(path)))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read {'.'.join(path)}={text}. Quote each name: \"['a b','c']\"."
        ) from error
