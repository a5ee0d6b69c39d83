"""Tell a label that has not arrived from an empty target cell that is itself a label.

The second kind exists only in a task with `TaskTraits.empty_target`, where a row may have no label
or a question no answer.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from testonce.config.keys import get_value
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.types import Bools
from testonce.data.source import Source
from testonce.operations.monitor.champion import MonitoredModel
from testonce.splitting.temporal import Timeline


class EmptyTargets(NamedTuple):
    """Flags for the new rows whose label was read from an empty cell."""

    own: Bools
    """Rows whose cell is in their own table."""
    late: Bools
    """Rows whose cell is in the table of late labels."""
    listed: Bools | None
    """The rows that the table of late labels lists, if there is one."""


def read_like_champion(
    config: Config, reading: Config, frame: pd.DataFrame | None, champion: MonitoredModel
) -> Source:
    """Read a table under the settings `reading`, and its empty targets as the champion's run did.

    `config` is the command's own, which may state their meaning.
    """
    if (rule := champion.task.traits.empty_target) is None:
        return champion.adapter.read_source(reading, frame)
    stated, trained = _find_stated_meaning(config, champion), champion.record.data.empty_targets
    section, _, name = rule.key.partition(".")
    meaning = stated or ("unlabelled" if trained is None else "auto")
    source = champion.adapter.read_source(with_settings(reading, section, **{name: meaning}), frame)
    empty, target = source.empty_targets, source.settings.target
    if empty is None or ((stated or trained) and not empty.all()):
        return source
    # The champion's table had no such row, or this one has no label at all.
    blanked = source.with_column(str(target), source.table.frame[target].mask(empty))
    return replace(blanked, empty_targets=None)


def flag_awaited_labels(
    config: Config,
    champion: MonitoredModel,
    empty: EmptyTargets,
    used: Bools,
    labelled: Bools,
    times: pd.Series | None,
) -> tuple[Bools, list[str]]:
    """Flag the rows whose labels have not arrived, though they were read. Return warnings too.

    `used` flags the rows that are to be measured. Raises InputError if their empty cells may be
    labels or not, and nothing says which.
    """
    rule, is_empty = champion.task.traits.empty_target, empty.own | empty.late
    if rule is None or not (is_empty & used).any():
        return np.zeros_like(used), []
    if not (labelled & used & ~is_empty).any():
        return is_empty, []
    if (immature := _flag_immature(config, champion, times)) is not None:
        # Young rows that have a label are those with something to report, and no fair sample.
        count = int(np.sum(immature & used))
        warning = (
            f"The labels of {format_count(count, 'row')} are not used, since they are younger than "
            "split.label_delay. If the labels were collected after the newest row, say when in "
            "split.as_of."
        )
        return immature, [warning] if count else []
    # A table of late labels that leaves rows out says in that way which have not arrived.
    omits_rows = empty.listed is not None and bool((used & ~empty.listed).any())
    doubtful = used & (empty.own if omits_rows else is_empty)
    if _find_stated_meaning(config, champion) or not doubtful.any():
        return np.zeros_like(used), []
    raise InputError(
        f"The target is empty in {format_count(int(doubtful.sum()), 'new row')}. The champion's "
        f"run took an empty {champion.record.data.target!r} for {rule.meaning}, but here the label "
        f"may not have arrived yet. If every label is in, set {rule.key}={rule.value}. If labels "
        "take time, give data.time and a delay, as in split.label_delay=7d. "
        f"{rule.key}=unlabelled leaves these rows out of the metrics."
    )


def _find_stated_meaning(config: Config, champion: MonitoredModel) -> str | None:
    """Return what this command, or else the champion's run, states that an empty cell means."""
    rule = champion.task.traits.empty_target
    values = [get_value(each, rule.key) for each in (config, champion.config)] if rule else []
    return next((str(value) for value in values if value != "auto"), None)


def _flag_immature(
    config: Config, champion: MonitoredModel, times: pd.Series | None
) -> Bools | None:
    """Flag the rows that are younger than the label delay. Return None if that cannot be told."""
    own, trained = config.split, champion.config.split
    delay = trained.label_delay if own.label_delay is None else own.label_delay
    if delay is None or times is None:
        return None
    # The champion's date, which a shared file of settings repeats, is that of its own table.
    as_of = None if own.as_of == trained.as_of else own.as_of
    dated, immature = times.notna().to_numpy(), np.zeros(len(times), dtype=bool)
    settings = trained.model_copy(update={"label_delay": delay})
    immature[dated] = Timeline.of_times(times.to_numpy()[dated], settings).immature(as_of)
    return immature
