"""Define the base of the tasks whose rows are answered by requests to a language model.

Any request may fail, so comparisons and warnings have to allow for unanswered rows.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.estimate import Comparison
from testonce.core.format import format_count
from testonce.core.outputs import Outputs
from testonce.core.record import Evaluation
from testonce.core.types import Array, Bools
from testonce.data.source import Source
from testonce.inspection.context import Analysis
from testonce.metrics.llm import RequestT
from testonce.runtime.system import Model
from testonce.tasks.adapter import ModelAdapter
from testonce.tasks.llm import contamination
from testonce.tasks.llm.adapter import adapt_prompted
from testonce.tasks.llm.corpus import find_corpus_files
from testonce.tasks.protocols import Fittable

SKIPPED_CHECKS = dict.fromkeys(
    (
        "target_proxy",
        "identifier_feature",
        "prescaled_features",
        "undeclared_group",
        "undeclared_time",
    ),
    "It looks for what a fit could exploit, and a prompted model is not fitted.",
)

PRETRAINING_WARNING = (
    "The model was trained elsewhere. If these rows are public, it may have seen them, and no "
    "split can undo that."
)


class PromptedTask(Fittable[RequestT]):
    """A task whose model is prompted, and whose payload records the requests that failed."""

    @classmethod
    def adapt(cls, model: Model) -> ModelAdapter:
        """Return an adapter that makes as few requests as it can."""
        return adapt_prompted(model)

    @property
    def fits_one_at_a_time(self) -> bool:
        """Always true, since a language model takes the whole machine or the endpoint's quota."""
        return True

    def compare(self, outputs: Outputs[RequestT], *, every_pair: bool) -> list[Comparison]:
        """Run the paired tests on the rows that every system answered.

        A system would otherwise gain by failing the hard rows.
        """
        failed = _stack_failures(outputs)
        # One that answered nothing has no value to compare, and takes no rows from the others.
        shared = np.flatnonzero(~failed[~failed.all(axis=1)].any(axis=0))
        if len(shared) in (0, len(outputs.sample)):
            return super().compare(outputs, every_pair=every_pair)
        rows = f"on the {format_count(len(shared), 'row')} that every system answered"
        return [
            comparison.model_copy(
                update={"method": comparison.method and f"{comparison.method}, {rows}"}
            )
            for comparison in super().compare(outputs.take(shared), every_pair=every_pair)
        ]

    def extend_evaluation(self, evaluation: Evaluation, outputs: Outputs[RequestT]) -> Evaluation:
        """Warn of rows that failed only under other seeds or systems.

        The task's own warnings cover the first seed alone.
        """
        first, *others = _stack_failures(outputs)
        if not (n_more := int((np.any(others, axis=0) & ~first).sum())):
            return evaluation
        text = (
            "Under another seed or system, the request failed for "
            f"{format_count(n_more, 'more row')}."
        )
        return evaluation.model_copy(update={"warnings": [*evaluation.warnings, text]})


def _stack_failures(outputs: Outputs[RequestT]) -> Bools:
    """Return which requests failed and are left out, in shape (payloads, rows)."""
    return np.array(
        [payload.left_out for seeds in outputs.systems.values() for payload in seeds.values()]
    )


def restrict_features(
    source: Source, *, texts: list[str], categories: Sequence[str] = ()
) -> Source:
    """Make these columns the only features, with the `texts` exactly as they are written."""
    table, settings = source.table, source.settings
    used = [*texts, *categories]
    if dropped := [name for name in settings.drop if table.find(name, "data.drop") in texts]:
        raise InputError(f"The model reads {dropped[0]!r}, so it cannot be in data.drop.")
    return replace(source, table=replace(table, verbatim=frozenset(texts))).with_settings(
        text=texts,
        categorical=[*settings.categorical, *categories],
        drop=[name for name in table.frame.columns if name not in used],
    )


def select_corpus_analyses(config: Config) -> dict[str, Analysis[Any]]:
    """Return the contamination check by its section key, if a corpus is configured."""
    return (
        {"contamination": contamination.check_contamination} if config.analyses.llm.corpus else {}
    )


def require_corpus(config: Config) -> None:
    """Raise if a configured corpus does not exist, before any request is sent."""
    find_corpus_files(config.analyses.llm.corpus, contamination.CORPUS_KEY)


def resolve_prompted_config(config: Config) -> Config:
    """Turn off folds and learning curves unless they are set, since they multiply requests."""
    if config.validation.kind == "auto":
        config = with_settings(config, "validation", kind="holdout")
    unset = {"learning_curve", "price_of_leakage"} - config.diagnostics.model_fields_set
    return with_settings(config, "diagnostics", **dict.fromkeys(unset, False))


def read_failures(stored: pd.DataFrame) -> Array:
    """Read each row's cause of failure from predictions.parquet, with None for a success."""
    return np.array([None if pd.isna(cause) else cause for cause in stored["failure"]], object)


def describe_request_problems(
    failures: Iterable[str | None], truncated: Iterable[bool]
) -> list[str]:
    """Return warnings about requests that failed, and prompts that were truncated."""
    reasons = list(failures)
    failed, warnings = Counter(filter(None, reasons)), []
    if failed:
        causes = "; ".join(f"{count:,} × {cause}" for cause, count in failed.most_common(3))
        warnings.append(
            f"{failed.total():,} of {len(reasons):,} requests failed ({causes}). Their rows are "
            "not scored."
        )
    if n_truncated := sum(truncated):
        warnings.append(
            f"{n_truncated:,} of {len(reasons):,} prompts were longer than the model's context, "
            "and lost their beginning."
        )
    return warnings
