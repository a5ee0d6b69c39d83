"""Lay a result's estimates, comparisons and checks out as tidy DataFrames.

They are built from the plain values of a record or a summary, so that comparisons and monitoring,
which have no record, give the same columns as runs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

Plain = Mapping[str, Any]

_ESTIMATE = {
    **dict.fromkeys(["value", "ci_low", "ci_high", "sd"], "float64"),
    **dict.fromkeys(["deployed", "deployed_ci_low", "deployed_ci_high"], "float64"),
    "n": "Int64",
    "method": "str",
    "reason": "str",
}
_COMPARISON = {
    **dict.fromkeys(["partition", "a", "b", "metric"], "str"),
    **dict.fromkeys(["difference", "ci_low", "ci_high", "p", "p_adjusted"], "float64"),
    **dict.fromkeys(["verdict", "method", "reason"], "str"),
}
_CHECK = {"check": "str", "status": "str", "message": "str", "columns": "object", "remedy": "str"}


def tabulate_metrics(evaluations: Mapping[str, Plain], by: str) -> pd.DataFrame:
    """Return a row for each evaluation and metric. The column `by` names the evaluation."""
    found = (
        ((name, metric), estimate)
        for name, evaluation in evaluations.items()
        for metric, estimate in evaluation.get("metrics", {}).items()
    )
    return _tabulate_estimates([by, "metric"], found)


def tabulate_subgroups(evaluations: Mapping[str, Plain], by: str) -> pd.DataFrame:
    """Return a row for each evaluation, audited column, group and metric."""
    found = (
        ((name, column, group, metric), estimate)
        for name, evaluation in evaluations.items()
        for column, groups in evaluation.get("subgroups", {}).items()
        for group, estimates in groups.items()
        for metric, estimate in estimates.items()
    )
    return _tabulate_estimates([by, "column", "group", "metric"], found)


def tabulate_systems(evaluations: Mapping[str, Plain], by: str) -> pd.DataFrame:
    """Return a row for each evaluation, baseline or compared system, and metric."""
    found = (
        ((name, system, metric), estimate)
        for name, evaluation in evaluations.items()
        for system, estimates in evaluation.get("systems", {}).items()
        for metric, estimate in estimates.items()
    )
    return _tabulate_estimates([by, "system", "metric"], found)


def tabulate_comparisons(evaluations: Mapping[str, Plain]) -> pd.DataFrame:
    """Return a row for each paired test."""
    rows = [
        {"partition": name, **each, **_split_interval(each)}
        for name, evaluation in evaluations.items()
        for each in evaluation.get("comparisons", [])
    ]
    return _build_table(rows, _COMPARISON)


def tabulate_checks(findings: Mapping[str, Plain]) -> pd.DataFrame:
    """Return a row for each leakage check."""
    return _build_table([{"check": name, **each} for name, each in findings.items()], _CHECK)


def _tabulate_estimates(
    keys: Sequence[str], found: Iterable[tuple[tuple[str, ...], Plain]]
) -> pd.DataFrame:
    rows = []
    for names, estimate in found:
        deployed = estimate.get("deployed") or {}
        rows.append(
            {**dict(zip(keys, names, strict=True)), **estimate, **_split_interval(estimate)}
            | {"deployed": deployed.get("value"), **_split_interval(deployed, "deployed_")}
        )
    return _build_table(rows, dict.fromkeys(keys, "str") | _ESTIMATE)


def _split_interval(measured: Plain, prefix: str = "") -> dict[str, float | None]:
    low, high = measured.get("ci") or (None, None)
    return {f"{prefix}ci_low": low, f"{prefix}ci_high": high}


def _build_table(rows: Sequence[Plain], dtypes: Mapping[str, str]) -> pd.DataFrame:
    """Return these columns with these types, also where there is no row."""
    return pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=dtype)
            for name, dtype in dtypes.items()
        }
    )
