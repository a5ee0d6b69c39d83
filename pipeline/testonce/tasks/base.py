"""Define `Task`, the interface through which shared code measures any kind of prediction.

Shared code asks the task, and never tests which task it has. What only some tasks can do, such as
fitting a model, is in `testonce.tasks.protocols`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self

import pandas as pd
from pydantic import ConfigDict

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, suggest_name
from testonce.core.outputs import Outputs, P, Sample
from testonce.core.problem import Problem
from testonce.core.record import Evaluation
from testonce.core.types import Array, Floats, Ints
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.inspection.context import Analysis
from testonce.inspection.decision_reader import DecisionReader
from testonce.leakage.base import Check
from testonce.metrics.aliases import canonical_name
from testonce.metrics.base import Metric
from testonce.metrics.custom import CustomFunction
from testonce.metrics.functions import FunctionInputs
from testonce.metrics.multilabel import list_labels, to_mask

_CONLL_FILE = re.compile(r"\.(conll\w*|iob2?|bio|bioes)(\.gz)?$", flags=re.IGNORECASE)

Predictor = Callable[[pd.DataFrame], P]
"""A function from typed rows, with their target, to a payload."""

MetricFamilies = dict[str, Iterable[Metric[Any]]]
"""Metrics by the heading under which the reference lists them."""


class EmptyTarget(NamedTuple):
    """The setting by which an empty target cell is a label, in a task where it can be one."""

    key: str
    """A key that takes `auto`, `unlabelled` and `value`."""
    value: str
    meaning: str
    """What the cell then stands for, in words for a message."""


@dataclass(frozen=True, kw_only=True)
class TaskTraits:
    """The plain facts about a task that shared code acts on."""

    has_classes: bool = False
    """Whether the target holds class labels, by which splits and folds are stratified."""
    has_label_sets: bool = False
    """Whether a row may have several of those classes."""
    predicts_texts: bool = False
    """Whether the stored target and prediction are texts, and so quote the rows."""
    empty_target: EmptyTarget | None = None
    """Set if an empty target cell can be a label. `read_source` then fills in `empty_targets`."""
    structure_search: Literal["measured", "timestamp"] | None = None
    """How `split=auto` looks for undeclared groups or time: with a quick model, or by a date."""
    skipped_checks: Mapping[str, str] = field(default_factory=dict)
    """The leakage checks that make no sense for the task, each with the reason."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """The task's own leakage checks by name. One with the name of a shared check replaces it."""
    model_specific_metrics: Collection[str] = ()
    """The metrics whose unit can differ between models, as perplexity's does by tokenizer."""
    trivial_baselines: Collection[str] = ()
    """The baselines that a model must beat to be promoted. Default: the learner's first."""
    decision_reader: DecisionReader | None = None
    """Tells whether a prediction has changed. A task without one refuses `gates.robustness`."""
    metric_families: Callable[[], MetricFamilies] = dict
    """Lists every metric that the task can measure, for the reference in the docs."""
    analysis_switches: Mapping[str, str] = field(default_factory=dict)
    """For an analysis without a key under `analyses`, the key that switches it off too."""
    compare_advice: str = ""
    """What to do instead of `testonce compare`, for a task that is not `Comparable`."""

    def strata(self, rows: Rows) -> Array | None:
        """Return what a split should balance, if anything.

        That is a class for each row, or a mask of its labels, of shape (rows, labels).
        """
        if self.has_label_sets:
            return to_mask(rows.target, sorted(list_labels(rows.target)))
        return rows.target if self.has_classes else None


class TaskProblem(Problem):
    """The base of each task's typed problem. On its own, it holds the name of the target."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Describe the problem from labelled rows, which are never those of a sealed test set.

        `external` holds the predictions that `testonce score` reads, and is None in a run.
        """
        return cls(target=rows.roles.target)


class PrimaryMetric(NamedTuple):
    """The name of the metric that selects and gates models, and why it was chosen."""

    name: str
    reason: str


class Sampling(NamedTuple):
    """How some rows are weighted and resampled when they are measured."""

    weights: Floats | None
    units: Array | None
    """Rows with one value are resampled together. None leaves it to the times, or to rows."""
    unit_kind: Literal["group", "item", "block"] = "group"
    """What the report calls one of the units. Blocks are stretches of time, in their order."""


class Task(ABC, Generic[P]):
    """A kind of prediction, bound to one config and one problem.

    `P` is the task's payload: one system's predictions beside the truth, which its metrics and
    analyses take. A subclass must define `read_target`, `built_in_metrics`, `default_primary` and
    `read_predictions`. That is enough for `testonce score`; the classes in
    `testonce.tasks.protocols` add the other commands.

    Parameters
    ----------
    config : Config
        The settings, after `resolve_config`.
    problem : Problem
        What `problem_type.from_rows` returned, or what a record stored of that.

    Attributes
    ----------
    traits : TaskTraits
        The facts that shared code acts on.
    problem_type : type[TaskProblem]
        The class of `problem`.
    analyses : Mapping[str, Analysis]
        The functions that each make a section of the report, by the section's key.

    Examples
    --------
    >>> from testonce.metrics.regression import RegressionPredictions, regression_metrics
    >>> class Counts(Task[RegressionPredictions]):
    ...     @staticmethod
    ...     def read_target(table, name, settings, non_test):
    ...         return Target(pd.to_numeric(table.frame[name]))
    ...
    ...     @cached_property
    ...     def built_in_metrics(self):
    ...         return regression_metrics()
    ...
    ...     def default_primary(self):
    ...         return "mae", "It is in the unit of the counts."
    ...
    ...     def read_predictions(self, external, system, positions):
    ...         predicted = external.numbers(prediction_column(system), positions)
    ...         target = self.problem.target
    ...         return lambda rows: RegressionPredictions(rows[target].to_numpy(float), predicted)
    >>> task = Counts(Config(), Problem(target="sold"))
    >>> task.primary.name
    'mae'
    >>> import numpy as np
    >>> task.metrics["mae"].value(RegressionPredictions(np.array([3.0, 5]), np.array([2.0, 5])))
    0.5
    """

    traits: TaskTraits = TaskTraits()
    problem_type: ClassVar[type[TaskProblem]] = TaskProblem
    analyses: Mapping[str, Analysis[P]] = {}

    def __init__(self, config: Config, problem: Problem) -> None:
        self.config = config
        self.problem = self.problem_type.convert(problem)

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Return the config with the settings that this task implies.

        A config that is resolved already must come back unchanged, since stored ones are.
        """
        return config

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the data. A task with file formats of its own turns them into one table here.

        Parameters
        ----------
        config : Config
            The resolved settings.
        frame : DataFrame or None
            Data given in Python, in place of `data.path`.
        scoring : bool
            True for `testonce score`, and False for `testonce run`.

        Returns
        -------
        Source
            The table, with the settings that name the roles of its columns.
        """
        files = [*config.data.references, *config.data.systems, config.data.path or ""]
        if not config.data.columns and any(map(_CONLL_FILE.search, files)):
            raise InputError(
                f"task={config.task} reads no CoNLL files. For tagged entities, set task=tagging."
            )
        if config.data.references or config.data.systems:
            raise InputError(
                f"task={config.task} reads a table from data.path, and no data.references or "
                "data.systems. Set task=tagging for files of tags, task=generation or "
                "task=transcription for texts, or task=ranking for TREC files."
            )
        return Source.read(config.data, frame)

    @staticmethod
    @abstractmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Parse the target column.

        Parameters
        ----------
        table : Table
            All rows, as they were read.
        name : str
            The name of the target column.
        settings : DataSettings
            The `data` section of the config.
        non_test : ndarray of int
            The rows on which choices such as the merging of rare labels may rest.

        Returns
        -------
        Target
            A value for every row of the table. A row whose value is missing is set aside.
        """

    @abstractmethod
    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[P]:
        """Parse and check predictions that were made elsewhere.

        The truth is joined in a second step, so that bad cells are refused before a test set is
        opened.

        Parameters
        ----------
        external : PredictionTable
            The table that holds the predictions.
        system : SystemColumns
            The columns of one system.
        positions : ndarray of int
            The rows of the table to read.

        Returns
        -------
        callable
            A function that takes those rows, typed and with their target, and returns a payload.
        """

    @cached_property
    @abstractmethod
    def built_in_metrics(self) -> dict[str, Metric[P]]:
        """The task's own metrics that suit this problem, by name."""

    @cached_property
    def metrics(self) -> dict[str, Metric[P]]:
        """The metrics that are measured for this problem, by name: the task's, and the user's."""
        return self.built_in_metrics | self.custom_metrics

    @cached_property
    def custom_metrics(self) -> dict[str, Metric[P]]:
        """The user's own metrics, by name."""
        data = self.config.data
        units = frozenset(filter(None, (data.group, data.query, data.series)))
        custom = (
            CustomFunction(name, settings, self.function_inputs, units).declare(
                self._name_custom_metric(name)
            )
            for name, settings in self.config.metrics.custom.items()
        )
        return {metric.name: metric for metric in custom}

    def function_inputs(self, payload: P) -> FunctionInputs:
        """Return what the user's metric functions get of a payload. By default, its columns."""
        return FunctionInputs.from_columns(payload)

    def _name_custom_metric(self, name: str) -> str:
        """Return the name under which a user's metric is measured. Built-in ones keep theirs."""
        return f"custom_{name}" if name in self.built_in_metrics else name

    @abstractmethod
    def default_primary(self) -> tuple[str, str]:
        """Return the primary metric's name where `metric` is unset, and why it suits."""

    @cached_property
    def primary(self) -> PrimaryMetric:
        """The primary metric: the one that the config names, or else the default."""
        if self.config.metric is None:
            return PrimaryMetric(*self.default_primary())
        metric = self.directed_metric(self.config.metric, "metric")
        return PrimaryMetric(metric.name, "It was set by the key metric.")

    def directed_metric(self, name: str, key: str) -> Metric[P]:
        """Look up a metric that can be optimised, by its name or an alias.

        Parameters
        ----------
        name : str
            The name as the user wrote it.
        key : str
            The config key that holds the name, for the error message.

        Returns
        -------
        Metric
            One of `metrics`.

        Raises
        ------
        InputError
            If the metric is not measured, or is better neither high nor low.
        """
        own = self._name_custom_metric(name) if name in self.config.metrics.custom else name
        metric = self.metrics.get(own) or self.metrics.get(canonical_name(name))
        if metric is None:
            hint = suggest_name(canonical_name(name), self.metrics)
            raise InputError(f"{key}={name} is not measured for this problem. {hint}")
        if metric.higher_is_better is None:
            raise InputError(f"{key}={name} is neither better high nor low. Choose another.")
        return metric

    @property
    def subgroup_metrics(self) -> list[str]:
        """The names of the metrics that are also measured in each subgroup."""
        return list(self.metrics)

    def sampling(self, rows: Rows) -> Sampling:
        """Return the weights of these rows, and the units in which intervals resample them."""
        return Sampling(rows.weights, rows.groups)

    @property
    def context(self) -> dict[str, str]:
        """What a reader needs to interpret the metrics, such as the positive class, by label."""
        return {}

    def warnings(self, payload: P, sample: Sample) -> list[str]:
        """Return warnings about the predictions of the model to deploy, each a sentence or two."""
        return []

    def extend_evaluation(self, evaluation: Evaluation, outputs: Outputs[P]) -> Evaluation:
        """Return the evaluation with what only this task knows, such as the count of queries."""
        return evaluation


def prediction_column(system: SystemColumns) -> str:
    """Return a system's column of predictions, for a task that reads no scores."""
    if system.prediction is None or len(system.columns) > 1:
        raise InputError("This task reads data.prediction, and no data.score.")
    return system.prediction
