"""Describe each registered version in MLflow: its score, its data, the decision and the reasons."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from testonce.core.format import format_estimate
from testonce.core.record import Gate, PromotionDecision, Record
from testonce.splitting.base import PARTITIONS, TEST
from testonce.tracking import registry
from testonce.tracking.store import Store

_PREFIX = "testonce."
_UNCOMPARED = f"{_PREFIX}uncompared"


def describe_champion(
    store: Store, decision: PromotionDecision, gates: Sequence[Gate] = (), *, is_compared: bool
) -> None:
    """Tag and describe the version that a decision has made the champion.

    `is_compared` is False if it replaced a champion that could not score the rows.
    """
    name, version = decision.name, decision.champion
    assert version is not None
    record = registry.fetch_source_run(store, name, version).record()
    reasons = " ".join([*decision.reasons, *(gate.message for gate in gates)])
    tags = {**_describe_run(record), "decision": decision.decision, "reasons": reasons}
    tags = {_PREFIX + key: value for key, value in tags.items() if value}
    instead = "" if decision.previous is None else f", in place of version {decision.previous}"
    paragraphs = [
        _summarise_run(record),
        f"{decision.decision.capitalize()} on {_today()}{instead}. {reasons}".rstrip(),
    ]
    if not is_compared:
        tags[_UNCOMPARED] = "true"
    for paragraph, own_tags in zip(paragraphs, [{}, tags], strict=True):
        registry.describe_version(store, name, version, own_tags, _escape(paragraph))


def describe_rollback(store: Store, name: str, version: str, restored: str) -> None:
    """Note on a version that it was rolled back."""
    text = f"Rolled back to version {restored} on {_today()}."
    tags = {f"{_PREFIX}decision": "rolled_back", f"{_PREFIX}reasons": text}
    registry.describe_version(store, name, version, tags, text)


def find_default_reference(store: Store, name: str) -> str:
    """Return the first version, or the last that followed one which could no longer score."""
    versions = registry.list_versions(store, name)
    return next((v for v in reversed(versions) if _UNCOMPARED in v.tags), versions[0]).number


def _describe_run(record: Record) -> dict[str, str]:
    score = record.evidence[TEST].metrics[str(record.primary)].of_deployed()
    return {
        "metric": str(record.primary),
        "score": "" if score.value is None else f"{score.value:.6g}",
        "interval": "" if score.ci is None else "{:.6g} to {:.6g}".format(*score.ci),
        "data": record.data.source,
        "dataset": record.data.fingerprints.get("dataset", ""),
        "rows": _describe_rows(record),
        "split": record.data.split or "",
    }


def _summarise_run(record: Record) -> str:
    score = record.evidence[TEST].metrics[str(record.primary)].of_deployed()
    model = "" if record.system is None else f"Model: {record.system.model}. "
    return (
        f"Test {record.primary}: {format_estimate(score)}. {model}Data: {record.data.source}, "
        f"split {record.data.split} ({_describe_rows(record)})."
    )


def _describe_rows(record: Record) -> str:
    return ", ".join(f"{record.data.rows.get(name, 0):,} {name}" for name in PARTITIONS)


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


def _escape(text: str) -> str:
    """Escape Markdown, as which MLflow shows a description. A `_` inside a word is no markup."""
    return re.sub(r"([\\`*\[\]<>~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
