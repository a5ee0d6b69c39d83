"""Read the config's JSON Schema, which `make docs` generates."""

import json
from pathlib import Path

SCHEMA_FILE = Path(__file__).with_name("schema.json")


def read_schema() -> str:
    """Return the schema's text."""
    return SCHEMA_FILE.read_text(encoding="utf-8")


def read_descriptions() -> dict[str, str]:
    """Return the description of each key and section, by its dotted name."""
    definitions = json.loads(read_schema())["definitions"]
    return {key: each["description"] for key, each in definitions.items() if "description" in each}
