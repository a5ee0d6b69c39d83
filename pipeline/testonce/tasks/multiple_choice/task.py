"""The multiple-choice task."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np
import pandas as pd

from testonce.analyses.answers import answer_calibration, answer_letters
from testonce.analyses.sensitivity import sensitivity
from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.arrays import Floats, Ints
from testonce.core.errors import InputError
from testonce.core.outputs import MISSING, Sample
from testonce.data.dataset import find_target
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.metric import Metric
from testonce.metrics.multiple_choice import NO_ANSWER, Answered, multiple_choice_metrics
from testonce.runtime.language.questions import Layout
from testonce.tasks.multiple_choice import reading
from testonce.tasks.multiple_choice.learner import QuestionLearner, check_prompt
from testonce.tasks.prompting import (
    MAY_HAVE_SEEN,
    corpus_analyses,
    only_features,
    request_warnings,
    require_corpus,
    settle_prompted,
    stored_failures,
)
from testonce.tasks.requesting import RequestingTask
from testonce.tasks.settling import amended
from testonce.tasks.task import Predictor, only_prediction
from testonce.training.learner import Learner


class MultipleChoice(RequestingTask[Answered]):
    def __init__(self, config: Config, problem: dict[str, Any]) -> None:
        super().__init__(config, problem)
        self.subject: str | None = problem["subject"]
        self.layout = None
        if (stored := problem["layout"]) is not None:
            self.layout = Layout(**stored | {"options": tuple(stored["options"])})
        wordings = config.multiple_choice.wordings
        self.analyses = {
            "calibration": answer_calibration,
            "letters": answer_letters,
            "robustness": partial(sensitivity, layout=self.layout, wordings=wordings),
            **corpus_analyses(config),
        }

    @classmethod
    def settle(cls, config: Config) -> Config:
        partitions = set(reading.benchmark_files(config.data).values())
        if config.validation.kind == "auto" and partitions == {"train", "test"}:
            # MMLU has five rows a subject to develop on, and the frozen prompts need them all.
            config = amended(config, "validation", kind="kfold")
        return settle_prompted(config)

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        require_corpus(config)
        files = {} if frame is not None else reading.benchmark_files(config.data)
        if files:
            source = reading.benchmark_source(files, config.data)
        else:
            source = super().read_source(config, frame, scoring=scoring)
        table = source.table
        subject = [name for name in [reading.find_subject(table, config)] if name is not None]
        source = source.naming(
            target=config.data.target or "answer", subgroups=[*subject, *config.data.subgroups]
        )
        if scoring:
            return only_features(source, texts=[], categories=subject)
        layout = reading.find_layout(table, config)
        reading.check_questions(table, layout, find_target(table, source.settings))
        for wording in config.multiple_choice.wordings:
            check_prompt(wording, layout, "multiple_choice.wordings")
        return only_features(source, texts=[layout.question, *layout.options], categories=subject)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        return Target(reading.read_letters(table, name))

    @classmethod
    def describe(cls, rows: Rows, config: Config, made: Predictions | None) -> dict[str, Any]:
        table, layout = Table(rows.frame.drop(columns=rows.roles.target), "The table"), None
        if made is None:
            found = reading.find_layout(table, config)
            layout = asdict(found) | {"options": list(found.options)}
        own = {"subject": reading.find_subject(table, config), "layout": layout}
        return super().describe(rows, config, made) | own

    @cached_property
    def metrics(self) -> dict[str, Metric[Answered]]:
        has_subjects = self.subject is not None
        return multiple_choice_metrics(self.config.metrics.bins, has_subjects=has_subjects)

    def default_primary(self) -> tuple[str, str]:
        return "accuracy", "Every question counts the same."

    @property
    def subgroup_metrics(self) -> list[str]:
        return ["accuracy"]

    def warnings(self, payload: Answered, sample: Sample) -> list[str]:
        found = request_warnings(payload.failure, payload.truncated)
        return found if self.layout is None else [*found, MAY_HAVE_SEEN]

    def learner(self, table: Table) -> Learner[Answered]:
        assert self.layout is not None
        width = reading.check_questions(table, self.layout, self.problem["target"])
        return QuestionLearner(self, self.layout, width)

    def read(self, made: Predictions, system: Submission, positions: Ints) -> Predictor[Answered]:
        if system.prediction is None:
            raise InputError(
                "task=multiple_choice scores letters, in data.prediction. For probabilities, use "
                "task=classification."
            )
        letters = reading.read_letters(made.table, only_prediction(system)).iloc[positions]
        prediction = _positions(letters)
        return partial(self.marked, prediction, np.empty((len(letters), 0)))

    def restore(self, stored: pd.DataFrame) -> Answered:
        return Answered(
            _positions(stored["target"]),
            _positions(stored["prediction"]),
            _scores(stored),
            stored["subject"].to_numpy(object),
            stored_failures(stored),
            stored["truncated"].to_numpy(bool),
        )

    def answered(self, answers: pd.DataFrame, rows: Rows, table: Table) -> Answered:
        return self.marked(_positions(answers["prediction"]), _scores(answers), rows.frame)

    def truth(self, rows: pd.DataFrame) -> Ints:
        return _positions(rows[self.problem["target"]])

    def marked(
        self,
        prediction: Ints,
        scores: Floats,
        rows: pd.DataFrame,
        failure: Sequence[str | None] | None = None,
        truncated: Sequence[bool] | None = None,
    ) -> Answered:
        subjects = pd.Series(index=rows.index) if self.subject is None else rows[self.subject]
        unexplained = ["no answer" if each == NO_ANSWER else None for each in prediction]
        return Answered(
            self.truth(rows),
            prediction,
            scores,
            subjects.to_numpy(object, na_value=MISSING),
            np.array(failure or unexplained, dtype=object),
            np.array(truncated or [False] * len(rows), dtype=bool),
        )


def _scores(table: pd.DataFrame) -> Floats:
    names = [name for letter in LETTERS if (name := f"score_{letter}") in table]
    return table[names].to_numpy(np.float64)


def _positions(letters: pd.Series) -> Ints:
    return pd.Index(list(LETTERS), dtype=object).get_indexer(pd.Index(letters, dtype=object))
