"""Build the prompts of multiple choice, with examples from the training rows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from string import ascii_uppercase as LETTERS

import numpy as np
import pandas as pd

from testonce.config.tasks import QuestionParams
from testonce.core.errors import InputError
from testonce.core.types import Array
from testonce.data.rows import Rows
from testonce.metrics.llm import NO_ANSWER, UNREADABLE, MultipleChoicePredictions
from testonce.runtime.decisions import ClassHead
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.language.prompted import Prompted
from testonce.runtime.language.questions import (
    Answerer,
    Example,
    Layout,
    LetterHead,
    WritingAnswerer,
    WrittenLetterHead,
    chances,
)
from testonce.runtime.system import Constant, Head
from testonce.tasks.llm.learner import PromptedLearner, require_placeholders
from testonce.tasks.multiple_choice.problem import MultipleChoiceProblem, letters_to_positions
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel

_NO_OPTION = "no option was among"  # how an endpoint's failure begins
# MMLU's own wording, on which published scores rest.
_INSTRUCTION = "The following are multiple choice questions (with answers){}."


def check_prompt(template: str, layout: Layout, key: str) -> None:
    """Raise unless a template holds the question and options, and no unknown placeholder."""
    known = ["question", "options", *(["subject"] if layout.subject else [])]
    if not {"question", "options"} <= {*require_placeholders(template, known, key)}:
        raise InputError(f"{key} must hold both {{question}} and {{options}}.")


@dataclass(frozen=True)
class MultipleChoiceLearner(PromptedLearner[MultipleChoicePredictions, QuestionParams]):
    """The learner that builds an `Answerer` with few-shot examples for each subject."""

    problem: MultipleChoiceProblem
    layout: Layout
    width: int
    """The largest number of options of any question."""
    settings = QuestionParams

    def build(
        self,
        model: LanguageModel,
        settings: QuestionParams,
        rows: pd.DataFrame,
        target: Array,
        seed: int,
    ) -> Prompted:
        """Check the instruction and the prompt, and choose the examples."""
        layout, shots, instruction = self.layout, settings.shots, settings.instruction
        if instruction is None:
            instruction = _INSTRUCTION.format(" about {subject}" if layout.subject else "")
        if layout.subject is None and "{subject}" in instruction:
            raise InputError("model.params.instruction: {subject} needs multiple_choice.subject.")
        require_placeholders(instruction, ["subject"], "model.params.instruction")
        check_prompt(settings.prompt, layout, "model.params.prompt")
        order = np.random.default_rng(seed).permutation(len(rows))
        if settings.examples == "first":
            order = np.argsort(rows.index)
        pool = list(zip(layout.questions(rows.iloc[order]), target[order], strict=True))
        asked = self.task.config.multiple_choice
        answerer = (
            Answerer if asked.scores else partial(WritingAnswerer, max_tokens=asked.max_tokens)
        )
        return answerer(
            model,
            layout,
            instruction,
            settings.prompt,
            _choose_examples_by_subject(pool, shots),
            (*pool[:shots],),
        )

    def validate_params(self, settings: QuestionParams, train: Rows) -> None:
        """Raise if there are more shots than training rows."""
        if settings.shots > len(train):
            raise InputError(
                f"model.params.shots is {settings.shots}, but only {len(train)} training rows can "
                "serve as examples. Lower it."
            )

    def head(self) -> Head:
        """Return the head that gives the chosen letter and each letter's probability."""
        return (
            LetterHead(self.width)
            if self.task.config.multiple_choice.scores
            else WrittenLetterHead()
        )

    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> MultipleChoicePredictions:
        """Choose each row's likeliest option, and join it to the right answer."""
        if response.dtype != object:  # the baseline's
            return self.problem.payload(response.argmax(axis=1), response, rows)
        is_written = isinstance(head, WrittenLetterHead)
        scores = np.empty((len(response), 0)) if is_written else chances(response, self.width)
        chosen = letters_to_positions(head(response)["prediction"])
        # A chat model whose first token is no letter has answered, only not as it was asked to.
        chosen[[(reply.failure or "").startswith(_NO_OPTION) for reply in response]] = UNREADABLE
        return self.problem.payload(
            chosen,
            scores,
            rows,
            failure=[
                r.failure if c == NO_ANSWER else None for r, c in zip(response, chosen, strict=True)
            ],
            truncated=[reply.truncated for reply in response],
        )

    def baselines(self, train: Rows) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the baseline that always answers the commonest letter."""
        counts = np.bincount(
            self.problem.true_options(train.frame), self.weights(train), self.width
        )
        head = ClassHead(tuple(LETTERS[: self.width]), "probabilities")
        return {
            "majority": PrefitModel("the commonest letter", Constant(counts / counts.sum()), head)
        }


def _choose_examples_by_subject(pool: list[Example], shots: int) -> dict[str, tuple[Example, ...]]:
    """Choose each subject's examples. One with too few borrows the rest, which come first."""
    by_subject: defaultdict[str, list[Example]] = defaultdict(list)
    for example in pool:
        by_subject[example[0].subject].append(example)
    chosen = {}
    for subject, examples in by_subject.items() if shots else ():
        others = (example for example in pool if example[0].subject != subject)
        borrowed = islice(others, max(shots - len(examples), 0))
        chosen[subject] = tuple(chain(borrowed, examples[:shots]))
    return chosen
