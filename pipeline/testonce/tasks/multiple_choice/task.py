"""Define the multiple-choice task."""

from functools import cached_property, partial
from string import ascii_uppercase as LETTERS

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.evaluation import MetricSettings
from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.types import Floats, Ints
from testonce.data.dataset import find_target
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.inspection.decision_reader import DecisionReader
from testonce.metrics.base import Metric
from testonce.metrics.llm import MultipleChoicePredictions, multiple_choice_metrics
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, Predictor, TaskTraits, prediction_column
from testonce.tasks.llm.base import (
    PRETRAINING_WARNING,
    SKIPPED_CHECKS,
    PromptedTask,
    describe_request_problems,
    read_failures,
    require_corpus,
    resolve_prompted_config,
    restrict_features,
    select_corpus_analyses,
)
from testonce.tasks.multiple_choice import io
from testonce.tasks.multiple_choice.analyses import (
    analyse_answer_calibration,
    analyse_letter_bias,
    analyse_sensitivity,
)
from testonce.tasks.multiple_choice.learner import MultipleChoiceLearner, check_prompt
from testonce.tasks.multiple_choice.problem import MultipleChoiceProblem, letters_to_positions
from testonce.training.learner import Learner


def _list_metric_families() -> MetricFamilies:
    metrics = multiple_choice_metrics(MetricSettings().bins, has_subjects=True)
    return {"Multiple choice": metrics.values()}


class MultipleChoice(PromptedTask[MultipleChoicePredictions]):
    """The task of choosing the right one of a question's lettered options."""

    traits = TaskTraits(
        skipped_checks=SKIPPED_CHECKS,
        decision_reader=DecisionReader(),
        metric_families=_list_metric_families,
    )
    problem_type = MultipleChoiceProblem
    problem: MultipleChoiceProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.layout = self.problem.question_layout()
        wordings = config.multiple_choice.wordings
        self.analyses = {
            "calibration": analyse_answer_calibration,
            "letters": analyse_letter_bias,
            "robustness": partial(analyse_sensitivity, layout=self.layout, wordings=wordings),
            **select_corpus_analyses(config),
        }

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Validate by folds on MMLU's small dev set, and apply the defaults of prompted models."""
        partitions = set(io.find_benchmark_files(config.data).values())
        if config.validation.kind == "auto" and partitions == {"train", "test"}:
            # MMLU has five rows a subject to develop on, and the frozen prompts need them all.
            config = with_settings(config, "validation", kind="kfold")
        return resolve_prompted_config(config)

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read MMLU's files or a table, and check the questions before any request is sent."""
        require_corpus(config)
        files = {} if frame is not None else io.find_benchmark_files(config.data)
        if files:
            source = io.read_benchmark(files, config.data)
        else:
            source = super().read_source(config, frame, scoring=scoring)
        table = source.table
        subject = [name for name in [io.find_subject(table, config)] if name is not None]
        source = source.with_settings(
            target=config.data.target or "answer", subgroups=[*subject, *config.data.subgroups]
        )
        if scoring:
            return restrict_features(source, texts=[], categories=subject)
        layout = io.find_layout(table, config)
        io.check_questions(table, layout, find_target(table, source.settings))
        for wording in config.multiple_choice.wordings:
            check_prompt(wording, layout, "multiple_choice.wordings")
        return restrict_features(
            source, texts=[layout.question, *layout.options], categories=subject
        )

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read the right answers as letters."""
        return Target(io.read_letters(table, name))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[MultipleChoicePredictions]]:
        """Accuracy, calibration and, where there are subjects, their mean accuracy."""
        has_subjects = self.problem.subject is not None
        return multiple_choice_metrics(self.config.metrics.bins, has_subjects=has_subjects)

    def default_primary(self) -> tuple[str, str]:
        """Choose accuracy."""
        return "accuracy", "Every question counts the same."

    @property
    def subgroup_metrics(self) -> list[str]:
        """Accuracy alone."""
        return ["accuracy"]

    def warnings(self, payload: MultipleChoicePredictions, sample: Sample) -> list[str]:
        """Warn of failed requests, and that a pretrained model may have seen the questions."""
        warnings = describe_request_problems(payload.failure, payload.truncated)
        if unreadable := int(payload.unreadable.sum()):
            warnings.append(
                f"{unreadable:,} of {len(payload):,} answers name no single option, and count as "
                "wrong."
            )
        return warnings if self.layout is None else [*warnings, PRETRAINING_WARNING]

    def learner(self, table: MaskedTable) -> Learner[MultipleChoicePredictions]:
        """Return the learner that builds few-shot prompts."""
        assert self.layout is not None
        width = io.check_questions(table, self.layout, self.problem.target)
        return MultipleChoiceLearner(self, self.problem, self.layout, width)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[MultipleChoicePredictions]:
        """Read a system's letters or written answers. It has no scores."""
        if system.prediction is None:
            raise InputError(
                "task=multiple_choice scores letters, in data.prediction. For probabilities, use "
                "task=classification."
            )
        letters = io.read_answers(external.table, prediction_column(system), positions, self.config)
        prediction = letters_to_positions(letters)
        return partial(self.problem.payload, prediction, np.empty((len(letters), 0)))

    def restore(self, stored: pd.DataFrame) -> MultipleChoicePredictions:
        """Rebuild a payload from stored letters and scores."""
        return MultipleChoicePredictions(
            letters_to_positions(stored["target"]),
            letters_to_positions(stored["prediction"]),
            _read_scores(stored),
            stored["subject"].to_numpy(object),
            read_failures(stored),
            stored["truncated"].to_numpy(bool),
        )

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> MultipleChoicePredictions:
        """Join a served model's letters and scores to the right answers."""
        return self.problem.payload(
            letters_to_positions(output["prediction"]), _read_scores(output), rows.frame
        )


def _read_scores(table: pd.DataFrame) -> Floats:
    names = [name for letter in LETTERS if (name := f"score_{letter}") in table]
    return table[names].to_numpy(np.float64)
