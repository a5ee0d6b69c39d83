"""Define the question-answering task, which scores short answers by SQuAD's rules."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.format import format_count
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.inspection.context import Analysis
from testonce.metrics.base import Metric
from testonce.metrics.llm import failure_rate
from testonce.metrics.text.answers import (
    NO_ANSWER,
    NO_PREDICTION,
    AnswerScore,
    AnswerScorer,
    answer_metrics,
)
from testonce.metrics.text.characters import has_english_letters
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.runtime.language.writer import Repeater
from testonce.sealing.table import MaskedTable
from testonce.stats.estimates import MIN_UNITS
from testonce.tasks.base import EmptyTarget, MetricFamilies, Sampling, TaskProblem, TaskTraits
from testonce.tasks.llm.base import SKIPPED_CHECKS
from testonce.tasks.llm.checks import registry, verdicts
from testonce.tasks.llm.functions import uses_function
from testonce.tasks.llm.writing import GenerationLearner, describe_generation_problems
from testonce.tasks.llm.writing_task import WritingTask
from testonce.tasks.question_answering.analyses import (
    analyse_answer_errors,
    analyse_retrieval,
    compare_answering_systems,
)
from testonce.tasks.question_answering.io import (
    PASSAGE_NAMES,
    QUESTION_NAMES,
    find_named,
    read_answers,
)
from testonce.tasks.question_answering.monitoring import AnswerMonitoring
from testonce.tasks.text.segments import parse_references, require_references_and_systems
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel

_SKIPPED_CHECKS = SKIPPED_CHECKS | {
    "conflicting_labels": "A question can have several right answers.",
    "feature_shift": "Questions on one passage stay together, so the partitions differ by design.",
}


class AnsweringProblem(TaskProblem):
    """What the gold answers say of how to match them, and which questions belong together."""

    english: bool = True
    """Whether the gold answers use English letters."""
    has_unanswerable: bool = False
    passage: str | None = None
    """The column of passages, if questions share them and no group is declared."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Inspect the gold answers and the passages."""
        passage = find_named(list(rows.frame.columns), PASSAGE_NAMES)
        is_free = passage is not None and rows.groups is None and rows.times is None
        is_shared = is_free and MIN_UNITS <= rows.frame[passage].nunique() < len(rows)
        scorer = AnswerScorer(no_answer=tuple(config.question_answering.no_answer))
        refusals = {scorer.tokenize(phrase) for phrase in (NO_ANSWER, *scorer.no_answer)}
        return cls(
            target=rows.roles.target,
            english=has_english_letters(gold for gold in rows.target if gold != NO_ANSWER),
            has_unanswerable=not refusals.isdisjoint(map(scorer.tokenize, rows.target)),
            passage=passage if is_shared else None,
        )


@dataclass(frozen=True)
class AnsweringLearner(GenerationLearner):
    """The learner of a model that answers questions, with a prompt and a baseline to suit them."""

    may_abstain: bool

    def choose_default_prompt(self, features: list[str]) -> str:
        """Ask for a short answer to the question, after its passage if it has one."""
        question, passage = (find_named(features, n) for n in (QUESTION_NAMES, PASSAGE_NAMES))
        if question is None or "prompt" in self.task.config.model.search:
            return super().choose_default_prompt(features)
        request = "Answer the question in as few words as possible."
        if self.may_abstain:
            request += ' If it cannot be answered, write "no answer".'
        shown = [f"Passage: {{{passage}}}"] * (passage is not None)
        return "\n\n".join([request, *shown, f"Question: {{{question}}}\nAnswer:"])

    def baselines(self, train: Rows) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the baseline that always gives the training rows' commonest answer."""
        golds = parse_references(self.table.frame[train.roles.target].iloc[train.positions])
        [(commonest, count)] = Counter(gold for row in golds for gold in row).most_common(1)
        # An answer that few rows share would only put one of them into the stored model.
        model = Repeater(commonest if count > 2 else "")
        return {"majority": PrefitModel("the commonest answer", model, self.head())}


def _list_metric_families() -> MetricFamilies:
    return {"Question answering": answer_metrics(AnswerScorer()).values()}


class QuestionAnswering(WritingTask):
    """The task of giving a short answer to each question, or saying that it has none."""

    traits = TaskTraits(
        predicts_texts=True,
        empty_target=EmptyTarget(
            "question_answering.empty", "unanswerable", "a question without an answer"
        ),
        skipped_checks=_SKIPPED_CHECKS,
        metric_families=_list_metric_families,
    )
    problem_type = AnsweringProblem
    problem: AnsweringProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        settings = config.question_answering
        is_unicode = {"auto": not self.problem.english, "squad": False, "unicode": True}
        self.scorer = AnswerScorer(is_unicode[settings.normalize], tuple(settings.no_answer))
        analyses: dict[str, Analysis[GenerationPredictions]] = {
            "errors": partial(analyse_answer_errors, self.scorer),
            "by_system": compare_answering_systems,
        }
        if uses_function(config):
            analyses["retrieval"] = partial(analyse_retrieval, self.scorer)
        self.analyses = {
            key: partial(registry.run_on_answered_rows, analysis)
            for key, analysis in (analyses | registry.select_checks(config)).items()
        }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read a table or SQuAD's file, and join any files of answers to it."""
        source = read_answers(config, frame)
        registry.validate_check_settings(config, source)
        return require_references_and_systems(source, scoring=scoring)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[GenerationPredictions]]:
        """SQuAD's metrics, the pass rates of any checker and rules, and a model's failure rate."""
        declared = answer_metrics(self.scorer, has_unanswerable=self.problem.has_unanswerable)
        if registry.has_model(self.config):
            declared["failure_rate"] = failure_rate()
        return declared | verdicts.select_verdict_metrics(self.config)

    def default_primary(self) -> tuple[str, str]:
        """Choose the checker's pass rate, or else token F1."""
        checked = verdicts.choose_verdict_primary(self.config, has_references=True)
        return checked or (
            "token_f1",
            "It gives credit for an answer whose limits differ a little.",
        )

    def sampling(self, rows: Rows) -> Sampling:
        """Resample the questions on one passage together, unless a group is declared."""
        if self.problem.passage is None or self.problem.passage not in rows.frame:
            return super().sampling(rows)
        passages = rows.frame[self.problem.passage].astype(object)
        own = pd.Series(rows.positions, index=passages.index)
        return Sampling(rows.weights, passages.where(passages.notna(), own).to_numpy())

    @property
    def context(self) -> dict[str, str]:
        """How answers are matched and resampled, and the settings of the checks."""
        rules = "SQuAD's rules: no case, ASCII punctuation or articles"
        if self.scorer.unicode:
            rules = "no case or punctuation, and unspaced scripts by character"
        context = {"Matching": f"the closest gold answer, with {rules}"}
        if self.problem.has_unanswerable:
            phrases = ", ".join(f"“{each}”" for each in ("no answer", *self.scorer.no_answer))
            context["Abstaining"] = f"an empty answer, or {phrases}"
        if self.problem.passage is not None:
            context["Groups"] = (
                f"questions on one {self.problem.passage!r} are resampled together, unless "
                "data.group names other groups"
            )
        return context | registry.describe_check_settings(self.config)

    def warnings(self, payload: GenerationPredictions, sample: Sample) -> list[str]:
        """Warn of failed requests, of missing answers, and of a system that never abstains."""
        warnings, scores = describe_generation_problems(payload), payload.statistics(self.scorer)
        if missing := int((payload.hypotheses == NO_PREDICTION).sum()):
            warnings.append(
                f"The system's file lacks {format_count(missing, 'answer')}. Each counts as wrong."
            )
        scores = scores[payload.answered]
        unanswerable = int((scores[:, AnswerScore.ANSWERABLE] == 0).sum())
        if unanswerable and not scores[:, AnswerScore.ABSTAINED].any():
            warnings.append(
                f"The system never abstains, though no answer exists for "
                f"{format_count(unanswerable, 'question')}. If it has its own words for that, list "
                "them in question_answering.no_answer."
            )
        return warnings

    def monitoring_adapter(self) -> AnswerMonitoring:
        """Return the adapter that knows the passages."""
        return AnswerMonitoring(self, self.problem.passage)

    def learner(self, table: MaskedTable) -> AnsweringLearner:
        """Return the learner that prompts a model, or calls the user's function."""
        return AnsweringLearner(self, table, self.build_payload, self.problem.has_unanswerable)
