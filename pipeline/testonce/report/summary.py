"""Build summary.json, the part of a record that programs may rely on."""

from typing import Any

from testonce.core.record import DataFacts, PromotionDecision, Record
from testonce.report.findings import find_leading_finding

FORMAT = 1
_SYSTEM_FIELDS = {"fingerprint", "model_uri", "threshold", "review_below", "reject_below"}


def summarise(record: Record) -> dict[str, Any]:
    """Return the content of a run's summary.json."""
    plain = record.model_dump(
        mode="json", exclude={"development": True, "evidence": {"__all__": {"sections"}}}
    )
    latest = plain["evidence"].get(record.partition, {})
    system, seal = record.system, record.test_set
    rule, first = record.data.rule, find_leading_finding(record)
    metrics = {name: evaluation["metrics"] for name, evaluation in plain["evidence"].items()}
    validation = plain["evidence"].get("validation", {})
    usage = system.usage if system and system.usage else record.problem.usage
    if correction := validation.get("correction"):
        metrics["corrected"] = {record.primary: (correction["in_sweep"] or correction)["estimate"]}
    return {
        "format": FORMAT,
        "run_id": record.run_id,
        "task": record.task,
        "primary": record.primary,
        "stage": record.stage,
        "stopped": record.stopped,
        "context": record.context,
        "rows": record.data.rows,
        "split": rule and rule.model_dump(include={"kind", "group", "time", "inferred"}),
        "checks": plain["checks"],
        "system": system and system.model_dump(include=_SYSTEM_FIELDS),
        "latency_ms": (system and system.latency_ms) or None,
        "usage": usage and usage.model_dump(),
        "test_set": seal and {"fingerprint": seal.fingerprint, "looks": len(seal.looks)},
        "metrics": metrics,
        "forecast": validation.get("forecast"),
        "partition": record.partition,
        "subgroups": latest.get("subgroups", {}),
        "systems": latest.get("systems", {}),
        "comparisons": latest.get("comparisons", []),
        "warnings": [
            *([first.text] if first else []),
            *record.warnings,
            *latest.get("warnings", []),
        ],
        "gates": plain["gates"],
        **({} if record.ruling is None else _summarise_decision(record.ruling)),
    }


def summarise_without_run(
    promotion: PromotionDecision, task: str, rows: dict[str, int]
) -> dict[str, Any]:
    """Return the summary of a retraining that fitted nothing: the same keys, left empty."""
    data = DataFacts(source="", target="", rows=rows, columns={})
    empty = Record(run_id="", name="", task=task, created="", stage="split", data=data)
    return summarise(empty) | {"run_id": None, "stage": None} | _summarise_decision(promotion)


def _summarise_decision(promotion: PromotionDecision) -> dict[str, Any]:
    return {
        "decision": promotion.decision,
        "reasons": promotion.reasons,
        "registry": promotion.model_dump(include={"name", "champion", "previous"}),
    }
