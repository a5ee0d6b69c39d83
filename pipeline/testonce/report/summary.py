"""summary.json: the part of a record that programs may rely on."""

from typing import Any

from testonce.core.record import DataFacts, Record, Ruling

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
        "gates": plain["gates"],
        **({} if record.ruling is None else _decision(record.ruling)),
    }


def summarise_alone(ruling: Ruling, task: str, rows: dict[str, int]) -> dict[str, Any]:
    """A retraining that fitted nothing: the same keys, left empty."""
    data = DataFacts(source="", target="", rows=rows, columns={})
    empty = Record(run_id="", name="", task=task, created="", stage="split", data=data)
    return summarise(empty) | {"run_id": None, "stage": None} | _decision(ruling)


def _decision(ruling: Ruling) -> dict[str, Any]:
    return {
        "decision": ruling.decision,
        "reasons": ruling.reasons,
        "registry": ruling.model_dump(include={"name", "champion", "previous"}),
    }
