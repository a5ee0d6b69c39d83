"""Describe a split in words, for summaries and reports."""

import numpy as np

from testonce.config.data import SplitSettings
from testonce.core.errors import quote_names
from testonce.core.format import format_count
from testonce.core.types import Array
from testonce.data.rows import Rows
from testonce.splitting import base
from testonce.splitting.base import BY_TIME, SplitMethod
from testonce.splitting.derived import derive_group_column
from testonce.splitting.temporal import Timeline

_REASONS = {
    base.IMMATURE: "too recent for the label to be known",
    base.GAP: "in the gap before a cut",
    base.RETURNING_GROUP: "of groups that an earlier partition has; "
    "split.keep_returning_groups=true keeps them",
    base.HELD_OUT_GROUP: "the past of groups that were held out because hardly any group is new",
    base.BRIDGING: "new, and tied by group or as duplicates to rows pinned in two partitions",
    base.THINNED: "repeats of a template in train",
    base.TOO_OLD: "older than retrain.window",
}


def describe_split(
    rows: Rows, settings: SplitSettings, method: SplitMethod, partition: Array
) -> str:
    """Return a phrase that follows the word "split", such as "by group ('patient')"."""
    group, columns = _describe_group(rows, settings), list_time_columns(rows, settings)
    time = f"time ({quote_names(columns)})" if columns else "row order"
    later = "returning" if settings.keep_returning_groups else "only unseen"
    phrase = {
        "random": "at random",
        "stratified": "at random, with each label in proportion"
        if rows.roles.target_holds_sets
        else "at random within each class",
        "group": f"by group ({group})",
        "time": f"by {time}",
        "group_time": f"by {time}, with {later} groups ({group}) later",
    }[method]
    if method in BY_TIME:
        timeline = Timeline.of(rows, settings)
        for name in (base.VALIDATION, base.TEST):
            if (times := timeline.times[partition == name]).size:
                phrase += f", {name} from {timeline.format_time(times.min())}"
        if timeline.gap:
            phrase += f", after a gap of {timeline.format_gap()}"
    if rows.given is None:
        return phrase
    if (rows.given == base.VALIDATION).any():
        return "as given"
    return f"as given, with validation taken from train {phrase}"


def describe_population(rows: Rows, settings: SplitSettings, kind: base.SplitKind) -> str:
    """Say for which rows a score on this split holds."""
    later = "later dates" if list_time_columns(rows, settings) else "later rows"
    groups = f"new groups ({_describe_group(rows, settings)})"
    return {
        "group": groups,
        "time": later,
        "group_time": later if settings.keep_returning_groups else f"{groups} on {later}",
        "given": "rows like those that the given split holds out",
    }.get(kind, "rows like these")


def list_time_columns(rows: Rows, settings: SplitSettings) -> list[str]:
    """Return the columns that give the rows their time."""
    return settings.time_in if rows.roles.time is None else [rows.roles.time]


def _describe_group(rows: Rows, settings: SplitSettings) -> str:
    return f"{'within ' * bool(settings.group_parts)}{derive_group_column(rows)!r}"


def describe_set_aside(partition: Array) -> list[str]:
    """Say how many rows were set aside, for each reason."""
    counts = {reason: int(np.count_nonzero(partition == reason)) for reason in _REASONS}
    return [
        f"{format_count(count, 'row')} set aside: {_REASONS[reason]}."
        for reason, count in counts.items()
        if count
    ]


def describe_missed_shares(partition: Array, settings: SplitSettings) -> list[str]:
    """Say where whole groups, duplicates or equal times put a partition far from its share."""
    notes = []
    for name, share, start in (
        (base.VALIDATION, settings.validation, settings.validation_from),
        (base.TEST, settings.test, settings.test_from),
    ):
        rows, wanted = np.count_nonzero(partition == name), share * len(partition)
        if start is None and abs(rows - wanted) > max(1, wanted / 3):
            got = rows / len(partition)
            notes.append(
                f"{name.capitalize()} has {got:.1%} of the rows, where split.{name} is {share:g}."
            )
    return notes
