"""Lifting findings that the user vouches for."""

from testonce.config.leakage import LeakageSettings
from testonce.core.errors import listing
from testonce.core.finding import Finding
from testonce.leakage.suspicion import Suspicion

MOST_SENTENCES = 2


def apply_allow(name: str, finding: Finding, settings: LeakageSettings) -> Finding:
    """Allow the finding of the check `name`, or narrow it to the columns not vouched for."""
    if finding.status not in ("failed", "warning"):
        return finding
    if _is_allowed(name, finding.columns, settings):
        return finding.model_copy(update={"status": "allowed", "remedy": None})
    standing = [column for column in finding.columns if column not in settings.allow]
    return finding.model_copy(update={"columns": standing})


def conclude(name: str, suspicions: list[Suspicion], settings: LeakageSettings) -> Finding:
    """One finding from the suspicions that stand, or an allowed one if none does."""
    standing = [each for each in suspicions if not _is_allowed(name, each.columns, settings)]
    ranked = sorted(standing or suspicions, key=lambda each: each.status != "failed")
    worst, told = ranked[0], ranked[:MOST_SENTENCES]
    message = " ".join(each.evidence for each in told)
    if untold := [column for column in _columns(ranked) if column not in _columns(told)]:
        message += f" Also suspect: {listing(untold)}."
    remedy = worst.remedy(_columns([each for each in ranked if each.status == worst.status]))
    finding = Finding(status=worst.status, message=message, columns=_columns(ranked), remedy=remedy)
    return apply_allow(name, finding, settings)


def _is_allowed(name: str, columns: list[str], settings: LeakageSettings) -> bool:
    return name in settings.allow or (bool(columns) and set(columns) <= set(settings.allow))


def _columns(suspicions: list[Suspicion]) -> list[str]:
    return list(dict.fromkeys(column for each in suspicions for column in each.columns))
