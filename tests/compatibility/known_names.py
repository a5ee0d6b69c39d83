"""List the names that stored data and users' programs depend on.

    python -m tests.compatibility.known_names

That adds the installed testonce's names to `known_names.json`, and never removes one.
"""

import ast
import dataclasses
import inspect
import json
import pkgutil
import re
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

import testonce
from testonce.config.schema import Config
from testonce.core.record import Record
from testonce.leakage.structure.candidates import InferredStructure
from testonce.operations.sweep.record import SweepRecord
from testonce.recording.drift_reference import DriftReference
from testonce.recording.folder import FolderManifest
from testonce.recording.metric_code import MetricCode
from testonce.recording.pending import PendingMarker
from testonce.recording.persistence import SystemManifest
from testonce.sealing.entries import LedgerEntry
from testonce.sealing.snapshot import Profile
from testonce.tasks.text.rating_sheet import KeyMetadata

FILE = Path(__file__).with_suffix(".json")
KNOWN = json.loads(FILE.read_text("utf-8"))
PACKAGE = Path(testonce.__file__).parent
FORMATS = {
    "config": Config,
    "record": Record,
    "ledger entry": LedgerEntry,
    "ledger profile": Profile,
    "pinned structure": InferredStructure,
    "frozen manifest": SystemManifest,
    "folder manifest": FolderManifest,
    "pending upload": PendingMarker,
    "drift reference": DriftReference,
    "rating sheet": KeyMetadata,
    "sweep": SweepRecord,
    "custom metrics": MetricCode,
}


def runtime_definitions():
    """Yield each public class and function of the runtime, with its import path."""
    for found in pkgutil.walk_packages([str(PACKAGE / "runtime")], "testonce.runtime."):
        for name, value in vars(import_module(found.name)).items():
            is_definition = inspect.isclass(value) or inspect.isfunction(value)
            if is_definition and value.__module__ == found.name and not name.startswith("_"):
                yield f"{found.name}.{name}", value


def runtime_names():
    """Return the runtime's classes, with the fields that an instance stores.

    Functions count only where an archive names them, which `test_runs.py` covers.
    """
    classes = {path: value for path, value in runtime_definitions() if inspect.isclass(value)}
    return {*classes, *(f"{path}:{name}" for path in classes for name in _fields(classes[path]))}


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls)}
    return {
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(cls)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if isinstance(node.value, ast.Name) and node.value.id == "self"
        if not node.attr.startswith("_")
    }


def schema_names(kind):
    """Return the dotted path of every field, and `path=value` for each of its fixed choices.

    No class name is among them, since none is stored.
    """
    schema = TypeAdapter(kind).json_schema()

    def walk(node, path, inside):
        if (name := node.get("$ref")) and name not in inside:
            yield from walk(schema["$defs"][name.rpartition("/")[2]], path, {*inside, name})
        for key, inner in node.get("properties", {}).items():
            yield (longer := f"{path}.{key}".lstrip("."))
            yield from walk(inner, longer, inside)
        for value in [node["const"]] if "const" in node else node.get("enum", []):
            yield f"{path}={value}"
        nested = [node.get("items"), node.get("additionalProperties")]
        for inner in nested + [
            n for k in ("anyOf", "oneOf", "prefixItems") for n in node.get(k, [])
        ]:
            if isinstance(inner, dict):
                yield from walk(inner, path, inside)

    return set(walk(schema, "", set()))


def tag_names():
    """Return the MLflow tags that the source spells out."""
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    modules = {f"testonce.{module.name}" for module in pkgutil.iter_modules([str(PACKAGE)])}
    return set(re.findall(r'"(testonce\.[a-z_]+\.?)"', source)) - modules


def current_names():
    """Return the installed testonce's names, by the key that they have in `KNOWN`."""
    formats = {name: schema_names(kind) for name, kind in FORMATS.items()}
    return formats | {"runtime": runtime_names(), "tags": tag_names(), "api": {*testonce.__all__}}


if __name__ == "__main__":
    merged = {key: sorted({*KNOWN.get(key, []), *names}) for key, names in current_names().items()}
    FILE.write_text(json.dumps(KNOWN | merged, indent=1) + "\n", "utf-8")
