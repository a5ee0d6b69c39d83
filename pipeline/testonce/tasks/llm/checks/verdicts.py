"""Judge each output by the user's checker and rules, and declare the resulting pass rates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.config.tasks import OutputRules, RuleSettings
from testonce.core.errors import InputError
from testonce.core.plugins import locate
from testonce.core.types import Array
from testonce.data.source import NO_TARGET
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.text.generation import EMPTY, FOLLOWED, SUCCESS, pass_rate_metrics
from testonce.metrics.text.predictions import (
    FAILURE,
    PASSAGES,
    TRUNCATED,
    UNFINISHED,
    GenerationPredictions,
    find_raised,
)
from testonce.runtime.language.writer import cells_of
from testonce.tasks.llm.checks.instructions import (
    BROKEN_RULES,
)
from testonce.tasks.llm.checks.rules import merge_row_rules, verify_rules

_NOTE_COLUMNS = (FAILURE, TRUNCATED, UNFINISHED, PASSAGES, SUCCESS, FOLLOWED, BROKEN_RULES)
_CHECKER_KEY = "generation.checker"


def validate_verdict_settings(config: Config, table: Table) -> None:
    """Raise if the checker cannot be imported, or if any row's rules are invalid."""
    if config.generation.checker is not None:
        _load_checker(config.generation.checker)
    if config.generation.rules.column is not None:
        list(_read_row_rules(config.generation.rules, table, table.frame.index))


def select_verdict_metrics(
    config: Config, *, has_references: bool = True
) -> dict[str, Metric[GenerationPredictions]]:
    """Return the pass rates of the checker and the rules that the config sets.

    Without references, the share of empty outputs is added, so that there is always a metric.
    """
    names = [*list_verdict_metrics(config), *([] if has_references else [EMPTY])]
    return {name: metric for name, metric in pass_rate_metrics().items() if name in names}


def choose_verdict_primary(config: Config, *, has_references: bool) -> tuple[str, str] | None:
    """Return a pass rate as the primary metric, with the reason for it.

    Return None where a metric against the references should be primary.
    """
    if config.generation.checker is not None:
        return SUCCESS, "It is what your own checker accepts."
    if has_references:
        return None
    if has_rules(config):
        return FOLLOWED, "There are rules, and no references."
    return EMPTY, "There are no references, so the findings are in the checks."


def compute_verdicts(
    config: Config,
    table: Table,
    rows: pd.DataFrame,
    texts: Sequence[str],
    notes: Mapping[str, Array],
) -> dict[str, Array]:
    """Run the checker and the rules on each output.

    Return `notes` with a column for each kind of verdict, which is NaN at rows that got none.
    """
    # A negative index marks a prompt from elsewhere, which has no answer to check.
    is_own = np.asarray(rows.index >= 0)
    judged = np.flatnonzero(is_own & (notes.get(FAILURE, "") == ""))
    raised = is_own & find_raised(notes.get(FAILURE), len(rows))
    positions, columns = rows.index[judged], dict(notes)
    outputs = [texts[row] for row in judged.tolist()]

    def expand(values: Sequence[Any], blank: Any, dtype: type) -> Array:
        column: Array = np.full(len(rows), blank, dtype=dtype)
        column[judged] = values
        return column

    if config.generation.checker is not None:
        accepted = _run_checker(config.generation.checker, table, rows.iloc[judged], outputs)
        columns[SUCCESS] = expand(list(accepted), np.nan, float)
        columns[SUCCESS][raised] = 0
    if has_rules(config):
        rules = _read_row_rules(config.generation.rules, table, positions)
        results = list(map(verify_rules, outputs, rules))
        columns[FOLLOWED] = expand(
            [all(result.values()) if result else np.nan for result in results], np.nan, float
        )
        unmet = _read_row_rules(config.generation.rules, table, rows.index[raised])
        columns[FOLLOWED][raised] = [0 if verify_rules("", each) else np.nan for each in unmet]
        columns[BROKEN_RULES] = expand(
            [" ".join(name for name in result if not result[name]) for result in results],
            "",
            object,
        )
    return columns


def find_incomparable_verdicts(configs: Sequence[Config]) -> dict[str, str]:
    """Return the pass rates that these runs judged differently, each with the reason.

    Verdicts are stored as they were given, while all other metrics are measured anew.
    """
    judges: dict[str, tuple[str, list[object]]] = {
        SUCCESS: ("checker", [c.generation.checker for c in configs if c.generation.checker]),
        FOLLOWED: ("rules", [c.generation.rules for c in configs if has_rules(c)]),
    }
    return {
        metric: f"the runs differ in generation.{key}"
        for metric, (key, settings) in judges.items()
        if metric in list_verdict_metrics(configs[0])
        and any(each != settings[0] for each in settings)
    }


def read_notes(stored: pd.DataFrame) -> dict[str, Array]:
    """Read a payload's notes from their columns in predictions.parquet."""
    return {name: stored[name].to_numpy() for name in _NOTE_COLUMNS if name in stored}


def has_rules(config: Config) -> bool:
    """Return whether `generation.rules` sets any rule, or a column of rules."""
    return config.generation.rules != RuleSettings()


def list_verdict_metrics(config: Config) -> list[str]:
    """List the names of the pass rates that the config gives rise to."""
    return [SUCCESS] * (config.generation.checker is not None) + [FOLLOWED] * has_rules(config)


def _read_row_rules(
    settings: RuleSettings, table: Table, positions: pd.Index
) -> Iterator[OutputRules]:
    """Return the rules of each row: the shared ones, overridden by the row's own."""
    if settings.column is None:
        return iter([settings] * len(positions))
    # The reader of JSON gives each key of an object a column.
    frame, prefix = table.frame.iloc[positions], f"{settings.column}."
    if keys := {
        name: name.removeprefix(prefix) for name in frame.columns if name.startswith(prefix)
    }:
        cells = cells_of(frame[list(keys)].rename(columns=keys))
    else:
        cells = frame[table.find(settings.column, "generation.rules.column")].tolist()
    return (
        merge_row_rules(cell, settings, table.where(row))
        for row, cell in zip(positions, cells, strict=True)
    )


def _load_checker(path: str) -> Callable[[str, dict[str, Any]], object]:
    checker: Callable[[str, dict[str, Any]], object] = locate(path, _CHECKER_KEY)
    if not callable(checker):
        raise InputError(f"{_CHECKER_KEY}: {path} is no function. Write MODULE.FUNCTION.")
    return checker


def _run_checker(path: str, table: Table, rows: pd.DataFrame, outputs: list[str]) -> Iterator[bool]:
    """Yield whether the user's checker accepts each output."""
    checker = _load_checker(path)
    # The table's own cells, but for predictions and the partition, which `rows` leave out too.
    names = [name for name in table.frame if name in rows and name != NO_TARGET]
    cells = cells_of(table.frame.iloc[rows.index][names]) if names else [{}] * len(rows)
    for position, output, row in zip(rows.index, outputs, cells, strict=True):
        try:
            verdict = checker(output, row)
        except Exception as error:  # it is the user's code
            raise InputError(
                f"{_CHECKER_KEY} failed on {table.where(position)}. {type(error).__name__}: "
                f"{error}. It gets the output and the row, and should return False for an output "
                "that it cannot read."
            ) from error
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(
                f"{_CHECKER_KEY} returned {type(verdict).__name__} for {table.where(position)}. It "
                "must return True or False."
            )
        yield bool(verdict)
