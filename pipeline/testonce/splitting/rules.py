"""Which rule divides the rows."""

from typing import Literal

from testonce.config.split import SplitSettings
from testonce.core.errors import InputError
from testonce.data.rows import Rows
from testonce.splitting.split import SplitKind

Rule = Literal["random", "stratified", "group", "time", "group_time"]

BY_TIME = ("time", "group_time")
BY_GROUP = ("group", "group_time")


def choose_rule(rows: Rows, settings: SplitSettings, *, has_classes: bool) -> Rule:
    """The rule that the settings name, or else the one that the declared columns imply."""
    grouped, timed = rows.roles.group is not None, rows.times is not None
    rule: Rule
    if settings.kind != "auto":
        rule = settings.kind
    elif timed:
        rule = "group_time" if grouped else "time"
    elif grouped:
        rule = "group"
    else:
        rule = "stratified" if has_classes else "random"

    if rule in BY_GROUP and not grouped:
        raise InputError(f"split={rule} needs groups. Name their column with data.group.")
    if rule in BY_TIME and not timed:
        raise InputError(f"split={rule} needs times. Name their column with data.time.")
    if rule == "stratified" and not has_classes:
        raise InputError(
            "split=stratified needs classes, and this task has none. Use split=random."
        )
    return rule


def rule_of(kind: SplitKind, rows: Rows, settings: SplitSettings, *, has_classes: bool) -> Rule:
    """The rule for further cuts in a split of this kind."""
    return choose_rule(rows, settings, has_classes=has_classes) if kind == "given" else kind


def refuse_idle_keys(rows: Rows, settings: SplitSettings, rule: Rule) -> None:
    """A key that would silently do nothing leaves the user believing in a guard that is off."""
    if rule not in BY_TIME:
        for key in ("validation_from", "test_from", "gap"):
            if getattr(settings, key) is not None:
                raise InputError(
                    f"split.{key} needs a split by time, and this one is {rule!r}. "
                    "Set data.time or split=time, or remove the key."
                )
    if settings.label_delay is not None and rows.times is None:
        raise InputError("split.label_delay needs times. Name their column with data.time.")
    if settings.keep_returning_groups and rule != "group_time":
        raise InputError(
            f"split.keep_returning_groups needs split=group_time, and this one is {rule!r}. "
            "Set data.group and data.time, or remove the key."
        )
    if rows.given is not None:
        for part, start in (("validation", settings.validation_from), ("test", settings.test_from)):
            if start is not None and (part == "test" or (rows.given == part).any()):
                raise InputError(f"split.{part}_from cannot move the given {part} rows. Remove it.")
