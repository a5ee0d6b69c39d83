"""Define the values that the stages take and return, and that the recorder records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from testonce.config.rules import refuse_keys_of_other_tasks
from testonce.config.schema import Config
from testonce.core.finding import Finding
from testonce.core.outputs import Outputs
from testonce.core.record import Evaluation, Gate, SealFacts, SystemFacts
from testonce.core.section import Section
from testonce.core.types import Progress
from testonce.data.rows import Rows
from testonce.inspection.context import Probe
from testonce.recording.persistence import Systems
from testonce.recording.predictions import Predictors
from testonce.stats.selection import ResampledScores
from testonce.tasks.registry import get_task_class


@dataclass(frozen=True)
class RunRequest:
    """What a user asked for. Its config is checked and resolved for the task on creation."""

    command: Literal["run", "score"]
    config: Config
    frame: pd.DataFrame | None = None
    """Data given in Python, in place of `data.path`."""
    model: Any = None
    """An estimator or a predict function given in Python."""
    progress: Progress = field(default_factory=Progress)
    tags: Mapping[str, str] = field(default_factory=dict)
    """Further tags for its MLflow run."""
    params: Mapping[str, str] = field(default_factory=dict)
    """Further parameters. A sweep logs what it varies, even where a job has the default."""
    stored_config: Config | None = None
    """The stored config of the run that this continues. Its keys for other tasks are tolerated."""
    needs_unspent_test_set: bool = False
    """Whether a run that stops at the freeze fails if a later look would be refused."""
    enforces_gates: bool = True
    """Whether a failed gate raises. A sweep's job only records it, since the winner's counts."""

    def __post_init__(self) -> None:
        task_type = get_task_class(self.config.task)
        object.__setattr__(self, "config", task_type.resolve_config(self.config))
        # This comes second, since the task can often give a better reason for refusing a key.
        refuse_keys_of_other_tasks(self.config, self.stored_config)


@dataclass(frozen=True)
class PredictedRows:
    """The outputs of some systems, beside the rows that they are for."""

    outputs: Outputs[Any]
    rows: Rows
    probe: Probe[Any] | None = None
    """The way to predict further rows, where there is a model."""


@dataclass(frozen=True)
class EvaluatedRows:
    """The predictions for one partition, and what was measured on them."""

    predicted: PredictedRows
    evaluation: Evaluation


@dataclass(frozen=True)
class CheckedSplit:
    """The result of the check stage."""

    findings: dict[str, Finding]
    """By the name of the check."""
    assignment: pd.DataFrame
    """Each row's partition, as in splits.parquet."""
    seal: SealFacts | None
    """None if the split has no test rows."""
    warnings: list[str]


@dataclass(frozen=True)
class Candidate:
    """The result of the fit stage: systems ready to freeze, with their validation outputs."""

    systems: Systems
    facts: SystemFacts
    validation: PredictedRows | None
    """None for external predictions that have no validation rows."""
    reference_rows: pd.DataFrame
    """A few development rows, on which a reloaded system is checked."""
    nested: PredictedRows | None = None
    """The outputs of the outer folds of nested cross-validation."""
    sections: dict[str, Section] = field(default_factory=dict)
    checks: dict[str, Finding] = field(default_factory=dict)
    """The findings of the checks that need a fitted model."""
    warnings: list[str] = field(default_factory=list)
    search_scores: list[ResampledScores] = field(default_factory=list)
    """The resampled validation scores of the search's candidates, the winner's first."""


@dataclass(frozen=True)
class FrozenCandidate:
    """The result of the freeze stage."""

    facts: SystemFacts
    findings: dict[str, Finding]
    """Of the checks of the split and of the fitted model."""
    sections: dict[str, Section]
    warnings: list[str]
    finish_saving: Callable[[], list[str]] | None = None
    """Writes the rest of the systems' files, and returns further warnings."""


@dataclass(frozen=True)
class ValidatedCandidate:
    """The result of the validate stage."""

    validation: EvaluatedRows
    nested: EvaluatedRows | None
    findings: dict[str, Finding]
    """Of all checks, with the explanation of a score that is suspiciously high."""
    assignment: pd.DataFrame
    """Each row's partition, and under cross-validation its fold."""


@dataclass(frozen=True)
class LoadedSystems:
    """A run's frozen systems, loaded from the store and checked before the look."""

    systems: Systems
    predictors: Predictors
    """They have not been shown any test label."""
    warnings: list[str] = field(default_factory=list)
    changed_libraries: dict[str, str] = field(default_factory=dict)
    """The installed versions that differ from those at the freeze."""


@dataclass(frozen=True)
class ScoredPredictions:
    """The result of scoring external predictions that come with no split."""

    test: EvaluatedRows
    context: dict[str, str]
    """What a reader needs to interpret the metrics."""
    warnings: list[str]


@dataclass(frozen=True)
class GateSummary:
    """The result of the gates stage."""

    gates: list[Gate]
    section: Section | None
    """For the report. None if there is nothing to say."""
