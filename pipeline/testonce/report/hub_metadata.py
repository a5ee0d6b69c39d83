"""Write the card's metadata, in the form that the Hugging Face Hub reads."""

import re
import textwrap
from pathlib import PurePath
from typing import Any

import yaml

from testonce.config.operations import CardSettings
from testonce.core.record import Record
from testonce.report import tables, wording

# The Hub refuses a licence that it does not know, so any other is filed under `other`.
_KNOWN_LICENCE = re.compile(
    r"apache-2\.0|mit|isc|bsd-[23]-clause|mpl-2\.0|gpl-[23]\.0|[al]gpl-3\.0|unlicense|openrail"
    r"|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|other|unknown"
)
_EXTENSION = re.compile(r"(?i)\.(csv|tsv|txt|data|jsonl?|parquet|feather|xlsx|gz|bz2|xz|zip)\b")


def render_front_matter(record: Record, card: CardSettings) -> str:
    """Render the licence, the tags and the measured metrics as YAML front matter."""
    metadata: dict[str, Any] = _build_licence_metadata(card.license)
    metadata["tags"] = ["testonce", record.task]
    if (result := _build_hub_result(record)) is not None:
        metadata["metrics"] = [metric["type"] for metric in result["metrics"]]
        metadata["model-index"] = [{"name": record.name, "results": [result]}]
    lines = yaml.safe_dump(
        metadata, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1000
    )
    return f"---\n{lines}---"


def move_metadata_to_end(card: str) -> str:
    """Return the card with its front matter as a closing block of code."""
    metadata, _, body = card.partition("\n---\n\n")
    return (
        f"{body}\n## Metadata for Hugging Face\n\n"
        "The Hub reads these lines at the top of a README.md. The card in the run's folder has "
        f"them there.\n\n{textwrap.indent(metadata, '    ')}\n    ---\n"
    )


def _build_licence_metadata(stated: str | None) -> dict[str, Any]:
    if not stated or not stated.strip():
        return {}
    name = _slugify(stated)
    if _KNOWN_LICENCE.fullmatch(name):
        return {"license": name}
    return {"license": "other", "license_name": name}


def _build_hub_result(record: Record) -> dict[str, Any] | None:
    if record.partition is None:
        return None
    measured = record.evidence[record.partition].metrics
    caveat = " (used for selection)" if record.partition == "validation" else ""
    metrics = [
        {
            "type": name,
            "name": wording.get_metric_title(record, name) + caveat,
            "value": float(f"{value:.6g}"),
        }
        for name in tables.select_overall_metrics(record, measured)
        if (value := measured[name].value) is not None
        and (name == record.primary or not tables.equals_accuracy(name, measured))
    ]
    source = " ".join(PurePath(record.data.source).name.split())
    dataset = {"type": _slugify(_EXTENSION.sub("", source)), "name": source}
    if not wording.is_unsplit(record):
        dataset["split"] = record.partition
    return (
        {"task": {"type": record.task}, "dataset": dataset, "metrics": metrics} if metrics else None
    )


def _slugify(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.") or "unnamed"
