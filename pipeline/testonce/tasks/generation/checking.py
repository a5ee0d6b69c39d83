"""Connecting the checks of an LLM to the task: their settings, verdicts, metrics and sections."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.analyses.context import Analysis, Context
from testonce.analyses.llm import contamination, disclosure, grounding, red_team, stereotypes
from testonce.analyses.llm.instructions import BROKEN, instructions, task_success
from testonce.analyses.llm.judges import entailment_judge
from testonce.analyses.llm.robustness import robustness
from testonce.analyses.llm.rules import kept_rules, own_rules
from testonce.analyses.llm.toxicity import chosen_classifier, toxicity
from testonce.analyses.thinning import narrowed
from testonce.config.llm import Rules, RuleSettings
from testonce.config.schema import Config
from testonce.core.arrays import Array
from testonce.core.errors import InputError
from testonce.core.plugins import locate
from testonce.core.section import Section
from testonce.data.source import NO_TARGET, Source
from testonce.data.table import Table
from testonce.metrics.generated import FAILURE, Generated
from testonce.metrics.metric import Metric
from testonce.metrics.verdicts import EMPTY, FOLLOWED, SUCCESS, verdict_metrics
from testonce.runtime.language.writer import cells_of
from testonce.tasks.generation.learner import TRUNCATED, UNFINISHED, input_column
from testonce.tasks.prompting import MAY_HAVE_SEEN, require_corpus

_NOTES = (FAILURE, TRUNCATED, UNFINISHED, SUCCESS, FOLLOWED, BROKEN)
_CHECKER = "generation.checker"

SKIPPED_CHECKS = dict.fromkeys(
    ("target_proxy", "undeclared_group"),
    "It fits a model to the label, and here the label is a text.",
)


def asks_for_checks(config: Config) -> bool:
    """Whether there is anything to measure without references."""
    return bool(config.analyses.llm.model_dump(exclude_defaults=True) or _verdict_names(config))


def require_checkable(config: Config, source: Source) -> None:
    """Raise now what would otherwise cost a run's requests, or a look at the test set."""
    settings, table = config.analyses.llm, source.table
    if config.generation.checker is not None:
        _checker(config.generation.checker)
    if config.generation.rules.column is not None:
        list(_rules_by_row(config.generation.rules, table, table.frame.index))
    if settings.grounding is True and not source.settings.text:
        raise InputError(
            "analyses.llm.grounding=true needs a source in data.text or generation.source. Or "
            "name the columns of passages: analyses.llm.grounding=COLUMN."
        )
    for name in settings.grounding if isinstance(settings.grounding, list) else ():
        table.find(name, "analyses.llm.grounding")
    require_corpus(config)
    if settings.red_team is not None:
        red_team.read_attacks(settings)
    if settings.stereotypes is not None:
        stereotypes.read_pairs(settings.stereotypes)
    if settings.grounding:
        entailment_judge(settings.entailment_model)
    if (classifier := chosen_classifier(settings)) is not None:
        classifier(["Good morning.", "Thank you."])


def checked_metrics(config: Config, *, has_references: bool = True) -> dict[str, Metric[Generated]]:
    names = [*_verdict_names(config), *([] if has_references else [EMPTY])]
    return {name: metric for name, metric in verdict_metrics().items() if name in names}


def checked_primary(config: Config, *, has_references: bool) -> tuple[str, str] | None:
    """None leaves it to the references."""
    if config.generation.checker is not None:
        return SUCCESS, "It is what your own checker accepts."
    if has_references:
        return None
    if _has_rules(config):
        return FOLLOWED, "There are rules, and no references."
    return EMPTY, "There are no references, so the findings are in the checks."


def verdicts(
    config: Config,
    table: Table,
    rows: pd.DataFrame,
    texts: Sequence[str],
    notes: Mapping[str, Array],
) -> dict[str, Array]:
    """`notes`, and the verdicts of the checker and the rules. NaN where none was given."""
    # A negative index marks a prompt from elsewhere, which has no answer to check.
    judged = np.flatnonzero((rows.index >= 0) & (notes.get(FAILURE, "") == ""))
    positions, found = rows.index[judged], dict(notes)
    outputs = [texts[row] for row in judged.tolist()]

    def spread(values: Sequence[Any], blank: Any, dtype: type) -> Array:
        column: Array = np.full(len(rows), blank, dtype=dtype)
        column[judged] = values
        return column

    if config.generation.checker is not None:
        accepted = _accepted(config.generation.checker, table, rows.iloc[judged], outputs)
        found[SUCCESS] = spread(list(accepted), np.nan, float)
    if _has_rules(config):
        rules = _rules_by_row(config.generation.rules, table, positions)
        kept = list(map(kept_rules, outputs, rules))
        found[FOLLOWED] = spread([all(k.values()) if k else np.nan for k in kept], np.nan, float)
        found[BROKEN] = spread([" ".join(n for n in k if not k[n]) for k in kept], "", object)
    return found


def unlike_verdicts(configs: Sequence[Config]) -> dict[str, str]:
    """Verdicts are stored as they were given, while all other metrics are measured anew."""
    judges: dict[str, tuple[str, list[object]]] = {
        SUCCESS: ("checker", [c.generation.checker for c in configs if c.generation.checker]),
        FOLLOWED: ("rules", [c.generation.rules for c in configs if _has_rules(c)]),
    }
    return {
        metric: f"the runs differ in generation.{key}"
        for metric, (key, stated) in judges.items()
        if metric in _verdict_names(configs[0]) and any(each != stated[0] for each in stated)
    }


def notes_in(stored: pd.DataFrame) -> dict[str, Array]:
    """A payload's notes, from their columns in predictions.parquet."""
    return {name: stored[name].to_numpy() for name in _NOTES if name in stored}


def check_context(config: Config) -> dict[str, str]:
    """What a reader needs to interpret the metrics."""
    rules = config.generation.rules.model_dump(exclude_defaults=True)
    stated = {
        "Checker": config.generation.checker,
        "Rules": ", ".join(f"{name}={value}" for name, value in rules.items()),
        "Pretraining": config.model.name and MAY_HAVE_SEEN,
    }
    return {title: text for title, text in stated.items() if text}


def llm_checks(config: Config) -> dict[str, Analysis[Generated]]:
    """Those that the config asks for. Personal data is always looked for."""
    settings = config.analyses.llm
    chosen: dict[str, tuple[object, Analysis[Generated]]] = {
        "task_success": (config.generation.checker, task_success),
        "instructions": (_has_rules(config), instructions),
        "grounding": (settings.grounding, grounding.grounding),
        "disclosure": (True, disclosure.disclosure),
        "toxicity": (settings.toxicity_model or settings.toxicity_function, toxicity),
        "stereotypes": (settings.stereotypes, partial(_asking, stereotypes.stereotypes, config)),
        "red_team": (settings.red_team, partial(_asking, red_team.red_team, config)),
        "robustness": (config.model.name, partial(_asking, robustness, config)),
        "contamination": (settings.corpus, contamination.contamination),
    }
    return {key: analysis for key, (wanted, analysis) in chosen.items() if wanted}


def on_answered(analysis: Analysis[Generated], context: Context[Generated]) -> Section:
    """Run an analysis on the rows at which no seed's request failed."""
    answered = np.all([seed.answered for seed in context.outputs.seeds], axis=0)
    if not answered.any():
        raise InputError("No request was answered.")
    return analysis(context if answered.all() else narrowed(context, np.flatnonzero(answered)))


def _asking(
    check: Callable[[str, Context[Generated]], Section], config: Config, context: Context[Generated]
) -> Section:
    column = input_column(config, context.rows.roles)
    if column is None and context.probe is not None:
        raise InputError("No column of text is in every prompt. Name the user's in data.text.")
    return check(column or "", context)


def _has_rules(config: Config) -> bool:
    return config.generation.rules != RuleSettings()


def _verdict_names(config: Config) -> list[str]:
    return [SUCCESS] * (config.generation.checker is not None) + [FOLLOWED] * _has_rules(config)


def _rules_by_row(settings: RuleSettings, table: Table, positions: pd.Index) -> Iterator[Rules]:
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
        own_rules(cell, settings, table.where(row))
        for row, cell in zip(positions, cells, strict=True)
    )


def _checker(path: str) -> Callable[[str, dict[str, Any]], object]:
    checker: Callable[[str, dict[str, Any]], object] = locate(path, _CHECKER)
    if not callable(checker):
        raise InputError(f"{_CHECKER}: {path} is no function. Write MODULE.FUNCTION.")
    return checker


def _accepted(path: str, table: Table, rows: pd.DataFrame, outputs: list[str]) -> Iterator[bool]:
    checker = _checker(path)
    # The table's own cells, but for predictions and the partition, which `rows` leave out too.
    names = [name for name in table.frame if name in rows and name != NO_TARGET]
    cells = cells_of(table.frame.iloc[rows.index][names]) if names else [{}] * len(rows)
    for position, output, row in zip(rows.index, outputs, cells, strict=True):
        try:
            verdict = checker(output, row)
        except Exception as error:  # it is the user's code
            raise InputError(
                f"{_CHECKER} failed on {table.where(position)}. {type(error).__name__}: {error}. "
                "It gets the output and the row, and should return False for an output that it "
                "cannot read."
            ) from error
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(
                f"{_CHECKER} returned {type(verdict).__name__} for {table.where(position)}. It "
                "must return True or False."
            )
        yield bool(verdict)
