"""summary.json: the part of a record that programs may rely on."""

from typing import Any

from testonce.core.record import Record

FORMAT = 1


def summarise(record: Record) -> dict[str, Any]:
    plain = record.model_dump(
        mode="json", exclude={"development": True, "evidence": {"__all__": {"sections"}}}
    )
    latest = plain["evidence"].get(record.partition, {})
    system, seal = record.system, record.test_set
    return {
        "format": FORMAT,
        "run_id": record.run_id,
        "task": record.task,
        "primary": record.primary,
        "stage": record.stage,
        "stopped": record.stopped,
        "context": record.context,
        "rows": record.data.rows,
        "checks": plain["checks"],
        "system": system and system.model_dump(include={"fingerprint", "model_uri", "threshold"}),
        "test_set": seal and {"fingerprint": seal.fingerprint, "looks": len(seal.looks)},
        "metrics": {name: evidence["metrics"] for name, evidence in plain["evidence"].items()},
        "partition": record.partition,
        "subgroups": latest.get("subgroups", {}),
        "systems": latest.get("systems", {}),
        "comparisons": latest.get("comparisons", []),
        "warnings": [*record.warnings, *latest.get("warnings", [])],
    }
