"""Define the generation task, which scores texts against references and checks an LLM's outputs."""

from collections import Counter
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.rules import with_settings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.types import Array
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.source import NO_TARGET, Source
from testonce.inspection.context import Analysis
from testonce.metrics.base import Metric
from testonce.metrics.llm import failure_rate
from testonce.metrics.text.characters import detect_script, has_english_letters
from testonce.metrics.text.embedding import bertscore_metrics, moverscore_metrics
from testonce.metrics.text.generation import generation_metrics, pass_rate_metrics
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.metrics.text.tokens import is_plain_latin
from testonce.tasks.base import (
    MetricFamilies,
    TaskProblem,
    TaskTraits,
)
from testonce.tasks.generation.analyses.errors import analyse_generation_errors
from testonce.tasks.generation.analyses.scores import (
    analyse_bleu,
    analyse_segment_scores,
    compare_generation_systems,
)
from testonce.tasks.generation.metric_families import choose_bleu_tokenizer, select_families
from testonce.tasks.generation.semantic import with_default_encoders
from testonce.tasks.llm.checks import registry, verdicts
from testonce.tasks.llm.text_matching import extract_words
from testonce.tasks.llm.writing import describe_generation_problems
from testonce.tasks.llm.writing_task import WritingTask
from testonce.tasks.text.rating_sheet import build_rating_sheet
from testonce.tasks.text.segments import (
    parse_references,
    read_segments,
    require_references_and_systems,
)
from testonce.tasks.text.text_diff import count_words

_BLEU_ORDER = 4
_MIN_ROWS_TO_TELL = 3
_MAX_ROWS_READ = 500
_MIN_ROWS_FOR_HEADLINES, _MAX_HEADLINE_WORDS, _MIN_UNPUNCTUATED_SHARE = 100, 15, 0.9
_SHORT_ANSWERS_WARNING = (
    "Most references have under four words, so BLEU is low even where every output is right. For "
    "short answers, task=question_answering gives exact match and token F1."
)


class GenerationProblem(TaskProblem):
    """What the references say of how their texts should be tokenized and encoded."""

    plain_latin: bool = False
    """Whether ROUGE's ASCII tokenizer suits the references."""
    english: bool = True
    """Whether the references use English letters, which picks the default encoders."""
    script: str | None = None
    """The script of the references, where it needs a tokenizer of its own."""
    references: str | None = None
    """The number of references a segment, or "var", for the signatures of given outputs."""
    short_answers: bool = False
    """Whether most references are too short to hold one of BLEU's 4-grams."""
    summaries: bool = False
    """Whether the references are summaries of their sources, or headlines."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Inspect the references, if there are any."""
        target = rows.roles.target
        if target == NO_TARGET:
            return cls(target=target)
        fields: dict[str, Any] = {
            "plain_latin": is_plain_latin(rows.target),
            "english": has_english_letters(rows.target),
        }
        if script := detect_script(rows.target):
            fields["script"] = script
        if _are_short(rows.target):
            fields["short_answers"] = True
        elif _are_summaries(rows):
            fields["summaries"] = True
        if external is not None:
            cells = external.table.frame[target].iloc[rows.positions]
            count, *others = set(map(len, parse_references(cells)))
            fields["references"] = "var" if others else str(count)
        return cls(target=target, **fields)


def _are_short(targets: Array) -> bool:
    """Return whether, in over half of the rows, the shortest reference is under four words."""
    # Several references come as the text of a JSON list.
    shortest = [min(map(count_words, cell.split('", "'))) for cell in targets]
    return len(shortest) >= _MIN_ROWS_TO_TELL and bool(np.median(shortest) < _BLEU_ORDER)


def _are_summaries(rows: Rows) -> bool:
    """Return whether the references shorten sources of their own language, or are headlines."""
    sampled = np.argsort(rows.content, kind="stable")[:_MAX_ROWS_READ]
    references = [cell.split('", "')[0] for cell in rows.target[sampled]]
    words = [extract_words(text) for text in references]
    if not (columns := list(rows.roles.named("text"))):
        return _are_headlines(references, words)
    # One column at a time, since further references or outputs together would pass for a source.
    cells = rows.frame[columns].iloc[sampled].fillna("").astype(str)
    return any(_shorten(words, [*map(extract_words, cells[name])]) for name in columns)


def _shorten(references: list[list[str]], sources: list[list[str]]) -> bool:
    """Return whether most references are far shorter than their sources, and share their words."""
    shortened = [
        # A translation shares few words with its source, however their lengths compare.
        len(source) >= 2 * len(own) and len({*own} & {*source}) >= len({*own}) / 4
        for own, source in zip(references, sources, strict=True)
    ]
    return bool(np.mean(shortened) > 0.5)


def _are_headlines(references: list[str], words: list[list[str]]) -> bool:
    """Return whether the texts are short, unpunctuated English that leaves out its articles."""
    unpunctuated = np.mean([text.rstrip('"] ')[-1:].isalnum() for text in references])
    counts = Counter(word for text in words for word in text)
    articles = sum(counts[word] for word in ("the", "a", "an"))
    prepositions = sum(counts[word] for word in ("to", "of", "for", "on"))
    return bool(
        len(words) >= _MIN_ROWS_FOR_HEADLINES
        and unpunctuated > _MIN_UNPUNCTUATED_SHARE
        and np.median(list(map(len, words))) <= _MAX_HEADLINE_WORDS
        and prepositions > max(3 * articles, counts.total() / 30)
    )


def _list_metric_families() -> MetricFamilies:
    return {
        "Generation": generation_metrics().values(),
        "Generation, by a pretrained encoder": [
            metric
            for declare in (bertscore_metrics, moverscore_metrics)
            for metric in declare(np.zeros_like).values()  # nothing is counted here
        ],
        "Generation, without references": pass_rate_metrics().values(),
    }


class Generation(WritingTask):
    """The task of writing a text for each row, such as a translation, a summary or an answer."""

    traits = TaskTraits(
        predicts_texts=True,
        skipped_checks=registry.SKIPPED_CHECKS,
        metric_families=_list_metric_families,
    )
    problem_type = GenerationProblem
    problem: GenerationProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        problem = GenerationProblem.convert(problem)
        config = with_default_encoders(config, english=problem.english)
        super().__init__(_resolve_tokenizers(config, problem), problem)
        self.has_references = problem.target != NO_TARGET
        self.families = select_families(self.config) if self.has_references else []
        reference_analyses: dict[str, Analysis[GenerationPredictions]] = {
            "by_system": compare_generation_systems,
            "bleu": partial(
                analyse_bleu,
                config.generation.bleu,
                choose_bleu_tokenizer(self.config),
                translations=not (problem.summaries or problem.short_answers),
            ),
            "errors": analyse_generation_errors,
            "segments": analyse_segment_scores,
        }
        analyses = (reference_analyses if self.has_references else {}) | registry.select_checks(
            config
        )
        if self.has_references or self._source_columns:
            analyses["human"] = partial(build_rating_sheet, config.ratings)
        self.analyses = {
            key: partial(registry.run_on_answered_rows, analysis)
            for key, analysis in analyses.items()
        }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the segments. References are optional where a check or a rule is configured."""
        source = read_segments(config.data, frame, config.generation.source)
        registry.validate_check_settings(config, source)
        if not source.settings.target and registry.has_checks(config):
            if config.generation.metrics:
                raise InputError("generation.metrics needs data.references or data.target.")
            return source.without_target()
        return require_references_and_systems(source, scoring=scoring)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[GenerationPredictions]]:
        """The pass rates, the metrics against the references, and a model's failure rate."""
        declared = {n: m for f in self.families for n, m in f.declare(self.config).items()}
        if registry.has_model(self.config):
            declared["failure_rate"] = failure_rate()
        return (
            verdicts.select_verdict_metrics(self.config, has_references=self.has_references)
            | declared
        )

    @property
    def subgroup_metrics(self) -> list[str]:
        """All metrics but the precision and recall behind an F-score."""
        return [name for name in self.metrics if not name.endswith(("_precision", "_recall"))]

    def default_primary(self) -> tuple[str, str]:
        """Choose the checker's pass rate, else ROUGE for summaries and BLEU for translations."""
        checked = verdicts.choose_verdict_primary(self.config, has_references=self.has_references)
        if checked is None and self.problem.short_answers:
            return "rouge1", "The references are too short for BLEU."
        if checked is None and self.problem.summaries:
            return "rougeL", "The references look like summaries or headlines, not translations."
        return checked or ("bleu", "It is the customary measure of translations.")

    @property
    def context(self) -> dict[str, str]:
        """Each metric family's signature, and the settings of the checks."""
        signatures = {k: v for f in self.families for k, v in f.signature(self.config).items()}
        if (count := self.problem.references) is not None:
            signatures |= {
                key: f"nrefs:{count}|{signatures[key]}" for key in ("BLEU", "chrF", "ROUGE")
            }
        if self.has_references and (script := self.problem.script):
            signatures["Script"] = f"{script}, which sets the default of metrics.tokenize"
        return signatures | registry.describe_check_settings(self.config)

    def warnings(self, payload: GenerationPredictions, sample: Sample) -> list[str]:
        """Warn of failed or truncated requests, and of settings that do not suit the references."""
        warnings = [
            text for family in self.families for text in family.warnings(self.config, payload)
        ]
        pointer = [_SHORT_ANSWERS_WARNING] * self.problem.short_answers
        return pointer + describe_generation_problems(payload) + warnings


def _resolve_tokenizers(config: Config, problem: GenerationProblem) -> Config:
    """Choose from the references how BLEU and ROUGE cut words, unless the config says so.

    English gets `rouge_score`'s words, which the published figures rest on.
    """
    config = with_settings(
        config, "metrics", tokenize=choose_bleu_tokenizer(config, problem.script)
    )
    if config.generation.rouge.ascii is not None:
        return config
    rouge = config.generation.rouge.model_copy(update={"ascii": problem.plain_latin})
    return with_settings(config, "generation", rouge=rouge)
