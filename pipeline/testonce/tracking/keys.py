"""Decide what a run logs under which MLflow key."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from testonce.config.base import Mark
from testonce.config.keys import has_mark
from testonce.config.parse import flatten
from testonce.core.record import Evaluation, Record

PARENT, NAME = "mlflow.parentRunId", "mlflow.runName"
COMMAND, DATA, SWEEP = "testonce.command", "testonce.data", "testonce.sweep"
MOVED_TO = "testonce.moved_to"
"""On the link that a reused job leaves in its earlier sweep: the job's run."""

_MAX_GROUPS = 20  # longer tables are in summary.json and the report
_MAX_PART_LENGTH = 60
_ALWAYS_LOGGED = (
    "task",
    "data.target",
    "split.kind",
    "split.seed",
    "validation.kind",
    "model.class_weight",
    "calibration.method",
    "tune.trials",
    "seeds",
)


def sanitise_part(text: str) -> str:
    """Turn the user's text into one valid part of a key. Different texts give different parts."""
    plain = re.sub(r"[^A-Za-z0-9_ -]", "_", text).strip()[:_MAX_PART_LENGTH]
    if plain == text and text:
        return text
    return f"{plain}.{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}".lstrip(".")


def sanitise_key(dotted: str) -> str:
    """Make each part of a dotted config key valid in MLflow."""
    return ".".join(map(sanitise_part, dotted.split(".")))


def shapes_results(key: str) -> bool:
    """Return whether a config key can change a run's system or its scores."""
    return not has_mark(key, Mark.INCIDENTAL)


def collect_parent_metrics(
    partition: str, evaluation: Evaluation, primary: str | None, n_classes: int = 0
) -> dict[str, float]:
    """Return a partition's metrics for the parent run, with intervals and subgroups."""
    values: dict[str, float | None] = {}
    for key, name in _metric_keys(partition, evaluation):
        if "/" in name and name != primary and n_classes > _MAX_GROUPS:
            continue
        estimate = evaluation.metrics[name]
        values[key] = estimate.value
        if "/" not in name or name == primary:
            low, high = estimate.ci or (None, None)
            values |= {f"{key}_sd": estimate.sd, f"{key}_ci_low": low, f"{key}_ci_high": high}
            if len(estimate.per_seed) > 1 and estimate.deployed is not None:
                values[f"{key}_deployed"] = estimate.deployed.value
    if (correction := evaluation.correction) is not None and primary is not None:
        corrected = (correction.in_sweep or correction).estimate
        values[f"corrected/{format_metric_key(primary)}"] = corrected.value
    for column, groups in evaluation.subgroups.items():
        if len(groups) <= _MAX_GROUPS and " × " not in column:
            section = f"{partition}_subgroups/{sanitise_part(column)}"
            values |= {
                f"{section}/{sanitise_part(group)}/{format_metric_key(name)}": estimate.value
                for group, estimates in groups.items()
                for name, estimate in estimates.items()
            }
    return {key: value for key, value in values.items() if value is not None}


def collect_seed_metrics(partition: str, evaluation: Evaluation, position: int) -> dict[str, float]:
    """Return a partition's overall metrics for the child run of the seed at `position`."""
    return {
        key: value
        for key, name in _metric_keys(partition, evaluation)
        if "/" not in name
        for value in evaluation.metrics[name].per_seed[position : position + 1]
        if value is not None
    }


def collect_config_params(values: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, str]:
    """Return the config keys to log: those in `stated`, and a few that every run should have."""
    everything, chosen = dict(flatten(values)), dict(flatten(stated))
    # The record knows the model that was fitted, and its parameters.
    hidden: tuple[str, ...] = ("model.kind", "model.params", "model.search")
    if everything["model.kind"] != "custom":
        hidden += ("model._target_",)
    own = [key for key in chosen if shapes_results(key) and not key.startswith(hidden)]
    keys = [key for key in (*_ALWAYS_LOGGED, *own) if key in everything]
    return {sanitise_key(key): str(everything[key]) for key in keys}


def collect_record_params(record: Record) -> dict[str, str]:
    """Return the parameters that come from the record: the primary metric and the model."""
    params = {} if record.primary is None else {"metric": record.primary}
    if record.system is not None:
        params["model"] = record.system.model.split(",")[0]
        params |= {
            f"model.params.{sanitise_key(k)}": str(v) for k, v in record.system.params.items()
        }
    return params


def collect_record_tags(record: Record) -> dict[str, str]:
    """Return the tags that come from the record: its stage, fingerprints, looks and commit."""
    tags: dict[str, str] = {"testonce.stage": record.stage, COMMAND: record.command}
    tags |= {f"testonce.{name}": value for name, value in record.data.fingerprints.items()}
    if record.system is not None:
        tags["testonce.system"] = record.system.fingerprint
    if record.test_set is not None:
        tags["testonce.looks"] = str(len(record.test_set.looks))
    if "git commit" in record.environment:
        tags["mlflow.source.git.commit"] = record.environment["git commit"].split()[0]
    return tags


def format_metric_key(name: str) -> str:
    """Return a metric's name as part of a key, with the label of a per-class metric made valid."""
    metric, slash, label = name.partition("/")
    return metric + slash + (sanitise_part(label) if slash else "")


def _metric_keys(partition: str, evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return each metric's key and name."""
    return [(f"{partition}/{format_metric_key(name)}", name) for name in evaluation.metrics]
