"""Select and validate the LLM checks that a config asks for."""

from collections.abc import Callable
from functools import partial

import numpy as np

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.section import Section
from testonce.data.source import Source
from testonce.inspection.context import Analysis, Context, take_context
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.llm import contamination
from testonce.tasks.llm.base import PRETRAINING_WARNING, require_corpus
from testonce.tasks.llm.checks import disclosure, grounding, red_team, stereotypes
from testonce.tasks.llm.checks.instructions import (
    check_instructions,
    check_task_success,
)
from testonce.tasks.llm.checks.judges import load_entailment_judge
from testonce.tasks.llm.checks.robustness import check_robustness
from testonce.tasks.llm.checks.toxicity import check_toxicity, load_classifier
from testonce.tasks.llm.checks.verdicts import (
    has_rules,
    list_verdict_metrics,
    validate_verdict_settings,
)
from testonce.tasks.llm.functions import FUNCTION_WARNING, uses_function
from testonce.tasks.llm.writing import find_input_column

SKIPPED_CHECKS = dict.fromkeys(
    ("target_proxy", "undeclared_group"),
    "It fits a model to the label, and here the label is a text.",
)


def has_model(config: Config) -> bool:
    """Return whether the config names a language model or a function to ask."""
    return config.model.name is not None or uses_function(config)


def has_checks(config: Config) -> bool:
    """Return whether the config asks for anything that can be measured without references."""
    return bool(
        config.analyses.llm.model_dump(exclude_defaults=True) or list_verdict_metrics(config)
    )


def validate_check_settings(config: Config, source: Source) -> None:
    """Raise if a check cannot run with its settings.

    This happens while the data is read, since a later failure would waste a run's requests or a
    look at the test set.
    """
    settings, table = config.analyses.llm, source.table
    validate_verdict_settings(config, table)
    if settings.grounding is True and not (source.settings.text or uses_function(config)):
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
        stereotypes.read_prompt_pairs(settings.stereotypes)
    if settings.grounding:
        load_entailment_judge(settings.entailment_model)
    if (classifier := load_classifier(settings)) is not None:
        classifier(["Good morning.", "Thank you."])


def describe_check_settings(config: Config) -> dict[str, str]:
    """Return the settings that a reader needs to interpret the metrics, by title."""
    rules = config.generation.rules.model_dump(exclude_defaults=True)
    descriptions = {
        "Checker": config.generation.checker,
        "Rules": ", ".join(f"{name}={value}" for name, value in rules.items()),
        "Pretraining": config.model.name and PRETRAINING_WARNING,
        "Own system": FUNCTION_WARNING if uses_function(config) else None,
    }
    return {title: text for title, text in descriptions.items() if text}


def select_checks(config: Config) -> dict[str, Analysis[GenerationPredictions]]:
    """Return the checks that the config asks for, by section key.

    The search for personal data always runs.
    """
    settings = config.analyses.llm
    checks: dict[str, tuple[object, Analysis[GenerationPredictions]]] = {
        "task_success": (config.generation.checker, check_task_success),
        "instructions": (has_rules(config), check_instructions),
        "grounding": (settings.grounding, grounding.check_grounding),
        "disclosure": (True, disclosure.check_disclosure),
        "toxicity": (settings.toxicity_model or settings.toxicity_function, check_toxicity),
        "stereotypes": (
            settings.stereotypes,
            partial(_run_with_input_column, stereotypes.check_stereotypes, config),
        ),
        "red_team": (
            settings.red_team,
            partial(_run_with_input_column, red_team.run_red_team, config),
        ),
        "robustness": (
            has_model(config),
            partial(_run_with_input_column, check_robustness, config),
        ),
        "contamination": (settings.corpus, contamination.check_contamination),
    }
    return {key: analysis for key, (requested, analysis) in checks.items() if requested}


def run_on_answered_rows(
    analysis: Analysis[GenerationPredictions], context: Context[GenerationPredictions]
) -> Section:
    """Run an analysis on the rows at which no seed's request failed."""
    answered = np.all([seed.answered for seed in context.outputs.seeds], axis=0)
    if not answered.any():
        raise InputError("No request was answered.")
    return analysis(context if answered.all() else take_context(context, np.flatnonzero(answered)))


def _run_with_input_column(
    check: Callable[[str, Context[GenerationPredictions]], Section],
    config: Config,
    context: Context[GenerationPredictions],
) -> Section:
    """Run a check that sends its own prompts, telling it which column they replace."""
    column = find_input_column(config, context.rows.roles)
    if column is None and context.probe is not None:
        raise InputError("No column of text is in every prompt. Name the user's in data.text.")
    return check(column or "", context)
