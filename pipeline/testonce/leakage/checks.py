"""Register the leakage checks, run them, and apply `leakage.allow` to their findings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

from testonce.config.data import LeakageSettings
from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.estimate import Estimate
from testonce.core.finding import Finding, is_near_perfect
from testonce.core.plugins import instantiate
from testonce.data.table import normalise_name
from testonce.leakage.base import (
    Check,
    CheckInput,
    CheckResult,
    Issue,
    Severity,
    crashed,
    not_applicable,
)
from testonce.leakage.features import feature_shift, identifier_feature, prescaled_features
from testonce.leakage.overlap import (
    conflicting_labels,
    duplicate_overlap,
    group_overlap,
    near_duplicate_overlap,
    time_order,
)
from testonce.leakage.proxies.stamps import format_token_name, has_token
from testonce.leakage.target_proxy import find_unreported_proxies, target_proxy
from testonce.leakage.undeclared import undeclared_group, undeclared_time

_MAX_SENTENCES = 2
_MAX_LISTED_COLUMNS = 20
_LIST_OPENINGS = {"failed": "Likewise", "warning": "Also suspect", "note": "Only noted"}

CHECKS: dict[str, Check] = {
    "duplicate_overlap": duplicate_overlap,
    "near_duplicate_overlap": near_duplicate_overlap,
    "group_overlap": group_overlap,
    "time_order": time_order,
    "target_proxy": target_proxy,
    "identifier_feature": identifier_feature,
    "undeclared_group": undeclared_group,
    "undeclared_time": undeclared_time,
    "conflicting_labels": conflicting_labels,
    "prescaled_features": prescaled_features,
    "feature_shift": feature_shift,
}
AFTER_FIT = ("batch_dependence", "fitted_elsewhere")
"""The checks that need the fitted model, and so are not run from here."""


def run_checks(
    subject: CheckInput,
    settings: LeakageSettings,
    skipped: Mapping[str, str] = {},
    of_task: Mapping[str, Check] = {},
) -> dict[str, Finding]:
    """Run the built-in checks and then the user's own, and apply `leakage.allow`.

    Parameters
    ----------
    subject : CheckInput
        What every check gets.
    settings : LeakageSettings
        The user's own checks, and the checks, columns and tokens that are allowed.
    skipped : mapping of str to str
        The checks that do not apply to the task, each with the reason.
    of_task : mapping of str to Check
        The task's own checks.

    Returns
    -------
    dict of str to Finding
        A finding for every check, by its name. A check that raises gives the status "error".

    Raises
    ------
    InputError
        If an own check cannot be loaded, or `leakage.allow` names something unknown.
    """
    custom = {name: _load_custom_check(name, node) for name, node in settings.checks.items()}
    checks = {**CHECKS, **of_task, **custom}
    settings = _resolve_allow(settings, subject, of_task)
    return {
        name: not_applicable(skipped[name])
        if name in skipped
        else _run_check(name, check, subject, settings)
        for name, check in checks.items()
    }


def explain_score(
    subject: CheckInput,
    settings: LeakageSettings,
    findings: dict[str, Finding],
    metrics: Mapping[str, Estimate],
) -> dict[str, Finding]:
    """Add to `target_proxy` the columns behind a near-perfect score, if it has not named them.

    The run's model can learn a rule that the check's quick ones missed.
    """
    name = "target_proxy"
    found = findings.get(name)
    if found is None or found.status in ("not_applicable", "error") or not is_near_perfect(metrics):
        return findings
    settings = _resolve_allow(settings, subject)

    def check(subject: CheckInput) -> CheckResult:
        if not (further := find_unreported_proxies(subject, {*found.columns, *settings.allow})):
            return found
        earlier = target_proxy(subject)
        return further if isinstance(earlier, Finding) else [*further, *earlier]

    return findings | {name: _run_check(name, check, subject, settings)}


def apply_allow(name: str, finding: Finding, settings: LeakageSettings) -> Finding:
    """Mark the finding of check `name` as allowed, or narrow it to the columns that are not."""
    if finding.status not in ("failed", "warning"):
        return finding
    if _is_allowed(name, finding.columns, settings):
        return finding.model_copy(update={"status": "allowed", "remedy": None})
    remaining = [column for column in finding.columns if column not in settings.allow]
    return finding.model_copy(update={"columns": remaining})


def merge_issues(name: str, issues: list[Issue], settings: LeakageSettings) -> Finding:
    """Merge the issues that are not allowed into one finding, or give an allowed one if none."""
    ranked = sorted(issues, key=lambda each: get_args(Severity).index(each.status))
    remaining = [
        each
        for each in ranked
        if not _is_allowed(name, each.columns, settings) and not {*each.aliases} & {*settings.allow}
    ]
    # A note is no reservation, so it does not outrank a warning that was allowed.
    if ranked[0].status != "note" and all(each.status == "note" for each in remaining):
        allowed = [each for each in ranked if each not in remaining]
        return Finding(
            status="allowed", message=_format_message(allowed), columns=_collect_columns(allowed)
        )
    if not remaining:
        # Nor does allowing a note's columns make it one.
        return Finding(status="note", message=_format_message(ranked))
    worst = [each for each in remaining if each.status == remaining[0].status]
    remedies = [
        remedy(_collect_columns([each for each in worst if each.remedy is remedy]))
        for remedy in dict.fromkeys(each.remedy for each in worst)
    ]
    suspects = [each for each in remaining if each.status != "note"] or remaining
    return Finding(
        status=worst[0].status,
        message=_format_message(remaining),
        columns=[column for column in _collect_columns(suspects) if column not in settings.allow],
        remedy=" ".join(remedies[:_MAX_SENTENCES]),
    )


def _run_check(name: str, check: Check, subject: CheckInput, settings: LeakageSettings) -> Finding:
    try:
        result = check(subject)
        if isinstance(result, Finding):
            return apply_allow(name, result, settings)
        if name in settings.checks:
            raise TypeError(f"it returned {type(result).__name__}, not a Finding")
        issues = [replace(each, columns=subject.sources(each.columns)) for each in result]
        return merge_issues(name, issues, settings)
    except Exception as error:  # one broken check must not hide what the others find
        return crashed(error)


def _load_custom_check(name: str, node: dict[str, Any]) -> Check:
    key = f"leakage.checks.{name}"
    if name in CHECKS or name in AFTER_FIT:
        raise InputError(f"{key} has the name of a built-in check. Give it another.")
    hint = "Its _target_ must be a class of callables, or a function with _partial_: true."
    try:
        check: Check = instantiate(node, key)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. {hint}") from error
    if not callable(check):
        raise InputError(f"{key} is not callable. {hint}")
    return check


def _resolve_allow(
    settings: LeakageSettings, subject: CheckInput, further: Iterable[str] = ()
) -> LeakageSettings:
    columns = [*subject.development.frame.columns, *subject.sources(subject.roles.named())]
    known = [
        *dict.fromkeys([*CHECKS, *further]),
        *settings.checks,
        *AFTER_FIT,
        *dict.fromkeys(columns),
    ]
    allowed = [
        found for name in settings.allow for found in _resolve_allow_entry(name, known, subject)
    ]
    return settings.model_copy(update={"allow": subject.sources(allowed)})


def _resolve_allow_entry(name: str, known: list[str], subject: CheckInput) -> list[str]:
    """Resolve an entry of `leakage.allow` to a check, a column, or a token of the texts.

    Like every key that names a column, it forgives case and padding.
    """
    alike = [each for each in known if normalise_name(each) == normalise_name(name)]
    if name in known or len(alike) == 1:
        return [name if name in known else alike[0]]
    tokens = []
    for column in subject.roles.texts:
        token = name.casefold().removeprefix(f"{column.casefold()}:").strip()
        if has_token(subject.development.frame[column], token):
            tokens.append(format_token_name(column, token))
    if tokens:
        return tokens
    raise InputError(
        f"leakage.allow names {name!r}, which is neither a check nor a column"
        + (", and no text holds it. " if subject.roles.texts else ". ")
        + suggest_name(name, known)
    )


def _format_message(ranked: list[Issue]) -> str:
    quoted = ranked[:_MAX_SENTENCES]
    message = " ".join(each.evidence for each in quoted)
    named = _collect_columns(quoted)
    for status, default_opening in _LIST_OPENINGS.items():
        peers = [each for each in ranked if each.status == status]
        if unnamed := [column for column in _collect_columns(peers) if column not in named]:
            opening = "Likewise" if status == quoted[-1].status else default_opening
            message += f" {opening}: {quote_names(unnamed, limit=_MAX_LISTED_COLUMNS)}."
            named += unnamed
    return message


def _is_allowed(name: str, columns: list[str], settings: LeakageSettings) -> bool:
    return name in settings.allow or (bool(columns) and set(columns) <= set(settings.allow))


def _collect_columns(issues: list[Issue]) -> list[str]:
    return list(dict.fromkeys(column for each in issues for column in each.columns))
