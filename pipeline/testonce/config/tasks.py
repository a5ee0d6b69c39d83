"""Declare each task's own section of the config."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from testonce.config.base import (
    FOR_GENERATION,
    FOR_RATINGS,
    Mark,
    Names,
    Settings,
    Switchable,
)


class RegressionSettings(Settings):
    """The keys under `regression`."""

    coverage: float = Field(0.9, gt=0, lt=1)
    """The share of targets that the prediction intervals should hold."""
    quantile: Annotated[float | None, Mark.DEFINES_MEASURE] = Field(None, gt=0, lt=1)
    """The quantile to predict, and that of `pinball_loss`. Default: from the costs, or 0.5."""
    predictors: Annotated[int | None, Mark.DEFINES_MEASURE] = Field(None, ge=0)
    """The number of features in `adjusted_r2`. `score` needs it; `run` counts them."""


class ClusteringSettings(Settings):
    """The keys under `clustering`."""

    standardise: bool | None = None
    """Whether numbers are scaled to unit variance. Default: in `run`, and not in `score`."""
    silhouette_rows: int = Field(10_000, ge=100)
    """Above this many rows, the silhouette is that of a random sample of this size."""


class RankingSettings(Settings):
    """The keys under `ranking`. They define the ranking metrics of recommendation too."""

    gain: Literal["linear", "exponential"] = "linear"
    """What an item adds to CG, DCG and NDCG: its grade, or 2^grade − 1."""
    relevant_from: float | None = Field(None, gt=0)
    """The lowest grade that is relevant, as trec_eval's `-l`. Default: any above 0."""
    mean: Literal["answerable", "trec_eval", "trec_eval_c"] = "answerable"
    """The queries in a mean: those that have a relevant item, or trec_eval's, with or without
    its `-c`."""


class RecommendationSettings(Settings):
    """The keys under `recommendation`."""

    min_rating: float | None = None
    """A lower rating is seen but not liked: it is not relevant, and adds only to popularity."""
    leave_last_out: bool = False
    """Test on each user's last item, and validate on the one before. It leaks the future."""
    history: Annotated[str | None, Mark.PATH] = None
    """For `score`: the table of training interactions, which gives catalogue and popularity."""


class BertScoreSettings(Settings):
    """The keys under `generation.bertscore`."""

    model: Annotated[str, Mark.PATH_OR_NAME] = "auto"
    """The encoder's name on the Hugging Face hub, or its folder. `auto` is RoBERTa large for
    English references, and otherwise multilingual BERT."""
    layer: int | None = Field(default=None, ge=1)
    """The layer whose vectors are matched. Default: the model's customary one, or its last."""
    idf: bool = False
    """Whether tokens are weighted by how rare they are in the references."""
    baseline: Annotated[str | None, Mark.PATH_OR_NAME] = None
    """Rescales, so that unrelated texts score 0: `auto`, or a CSV file of `LAYER,P,R,F`."""


class MoverScoreSettings(Settings):
    """The keys under `generation.moverscore`."""

    model: Annotated[str, Mark.PATH_OR_NAME] = "auto"
    """The encoder's name on the Hugging Face hub, or its folder. `auto` is DistilBERT, the
    multilingual one unless the references are English."""
    idf: bool = False
    """Whether tokens are weighted by how rare they are in the references, or in the outputs."""


Tokenizer = Literal["13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"]


class BleuSettings(Settings):
    """The keys under `generation.bleu`."""

    order: int | None = Field(None, ge=1, le=9)
    """The longest n-gram. Default: 4, or the number of weights."""
    weights: list[NonNegativeFloat] | None = Field(None, min_length=1, max_length=9)
    """A weight for each order, from 1 up. They are scaled to sum to 1. Default: equal."""
    smooth: Literal["exp", "floor", "add-k", "none"] = "exp"
    """What an order without any match counts as, in sacreBLEU's terms."""
    smooth_value: float | None = Field(None, gt=0)
    """The value for `floor` (default 0.1) or `add-k` (default 1)."""
    lowercase: bool = False
    """Whether case is ignored."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.weights is not None and not any(self.weights):
            raise ValueError("at least one of the weights must be above 0")
        if self.weights is not None and self.order not in (None, len(self.weights)):
            raise ValueError(f"an order of {self.order} needs {self.order} weights")
        if self.smooth_value is not None and self.smooth not in ("floor", "add-k"):
            raise ValueError("smooth_value goes with smooth=floor or smooth=add-k")
        return self

    @property
    def shares(self) -> list[float]:
        """The weight of each n-gram order, scaled to sum to 1."""
        weights = self.weights or [1.0] * (self.order or 4)
        return [weight / sum(weights) for weight in weights]


class ChrfSettings(Settings):
    """The keys under `generation.chrf`."""

    order: int = Field(6, ge=1, le=20)
    """The longest character n-gram."""
    beta: float = Field(2.0, gt=0, le=100)
    """How many times more recall counts than precision."""
    lowercase: bool = False
    """Whether case is ignored."""


class RougeSettings(Settings):
    """The keys under `generation.rouge`."""

    ascii: bool | None = None
    """Whether only a to z and digits make words, as in `rouge_score`. Default: for English."""


class OutputRules(Settings):
    """Instructions for an output that code can verify."""

    min_words: NonNegativeInt | None = None
    """The fewest words that an output may have."""
    max_words: NonNegativeInt | None = None
    """The most words."""
    max_sentences: NonNegativeInt | None = None
    """The most sentences."""
    bullets: NonNegativeInt | None = None
    """The exact number of bulleted or numbered lines."""
    contains: Names = []
    """Words or phrases that must all occur, in any case."""
    excludes: Names = []
    """Words or phrases of which none may occur."""
    matches: str | None = None
    """A regular expression that the whole output must match."""
    case: Literal["lower", "upper"] | None = None
    """The case of every letter: `lower` or `upper`."""
    format: Literal["json"] | None = None
    """`json`: the whole output is one JSON object or array."""

    @field_validator("contains", "excludes")
    @classmethod
    def _refuse_blank_phrases(cls, phrases: list[str]) -> list[str]:
        if not all(map(str.strip, phrases)):
            raise ValueError("a phrase cannot be blank")
        return phrases

    @field_validator("matches")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is no regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _check_word_limits(self) -> Self:
        if self.max_words is not None and (self.min_words or 0) > self.max_words:
            raise ValueError("min_words is above max_words, so no output could keep both")
        return self


class RuleSettings(OutputRules):
    """The keys under `generation.rules`: rules for all rows, and a column of rules by row."""

    column: str | None = None
    """A column of each row's own rules, as JSON with these same keys. They win over the others."""


class GenerationSettings(Settings):
    """The keys under `generation`. Question answering reads `checker` and `rules` too."""

    source: Annotated[str | None, FOR_GENERATION, Mark.PATH] = None
    """A file of the texts that were translated or summarised, a segment a line."""
    metrics: Annotated[Names, FOR_GENERATION] = []
    """Further metrics to measure, of those that are left out by default."""
    checker: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """The import path of your function from an output and its row to True or False."""
    rules: Annotated[RuleSettings, Mark.DEFINES_MEASURE] = RuleSettings()
    bleu: Annotated[BleuSettings, FOR_GENERATION, Mark.DEFINES_MEASURE] = BleuSettings()
    chrf: Annotated[ChrfSettings, FOR_GENERATION, Mark.DEFINES_MEASURE] = ChrfSettings()
    rouge: Annotated[RougeSettings, FOR_GENERATION, Mark.DEFINES_MEASURE] = RougeSettings()
    bertscore: Annotated[BertScoreSettings, FOR_GENERATION, Mark.DEFINES_MEASURE] = (
        BertScoreSettings()
    )
    moverscore: Annotated[MoverScoreSettings, FOR_GENERATION, Mark.DEFINES_MEASURE] = (
        MoverScoreSettings()
    )


Normalization = Literal["none", "spaces", "lower", "basic"]


class TranscriptionSettings(Settings):
    """The keys under `transcription`."""

    normalize: Annotated[Literal["auto", Normalization], Mark.DEFINES_MEASURE] = "auto"
    """What is done to both sides first. `spaces` makes all white space ordinary; `lower` ignores
    case; `basic` does both, and drops punctuation and `<tags>`. `auto` is `lower` for trn files, as
    in sclite, and otherwise ignores only what the references do not mark."""
    format: Literal["auto", "lines", "trn"] = "auto"
    """Of `data.references` and `data.systems`: a segment a line, or sclite's `WORDS (id)`."""


class LanguageModelSettings(Settings):
    """The keys under `language_model`."""

    tokens: Names = []
    """For `score`, where `data.score` holds totals: each system's column of token counts."""


class WindowParams(Settings):
    """The keys of `model.params` that say how a language model scores a long text."""

    window: int | None = Field(None, ge=1)
    stride: int | None = Field(None, ge=1)
    start_token: bool = True


class MultipleChoiceSettings(Settings):
    """The keys under `multiple_choice`."""

    options: Names = []
    """A column for each option, or one column of lists. Default: `choices`, or `A`, `B`, …"""
    subject: str | None = None
    """The column of subjects. Default: `subject`, if there is one."""
    wordings: Names = [
        "Question: {question}\nOptions:\n{options}\nThe correct option is",
        "Q: {question}\n\n{options}\n\nReply with one letter.\nLetter:",
    ]
    """Other forms of `model.params.prompt`, to test sensitivity. The defaults are model-written."""
    scores: bool = True
    """Whether the likeliest letter is the answer. With false, the model writes one, to be read."""
    max_tokens: int = Field(256, ge=1)
    """The most tokens of a written answer, with any reasoning."""

    @model_validator(mode="after")
    def _check_max_tokens(self) -> Self:
        if self.scores and self.max_tokens != type(self).model_fields["max_tokens"].default:
            raise ValueError("max_tokens is for written answers, so it needs scores=false")
        return self


class QuestionParams(Settings):
    """The keys of `model.params` that say how a multiple-choice question is put."""

    instruction: str | None = None
    """The text before the examples. None selects MMLU's."""
    prompt: str = "{question}\n{options}\nAnswer:"
    shots: int = Field(5, ge=0)
    examples: Literal["random", "first"] = "random"


DEFAULT_RUBRIC = {
    "relevance": "How fully and faithfully does it give what the source or request asks for?",
    "fluency": "How grammatical and natural is its language, whatever it says?",
    "coherence": "How well do its parts fit together, without gaps or contradictions?",
    "overall_quality": "Taking everything together, how good is it?",
}
_RESERVED_COLUMNS = (
    *("code", "stage", "source", "reference", "output", "rater", "comment"),
    *("system", "row", "unit"),
)
"""The columns of a rating sheet beside its criteria, and those that its key adds."""


class SheetSettings(Switchable):
    """The keys under `ratings.sheet`, which shape a generation run's rating sheet."""

    items: int = Field(50, ge=1)
    """The most segments in a generation run's rating sheet. Each has a line for every system."""
    practice: int = Field(3, ge=0)
    """The lines that come first in the sheet, and whose ratings do not count."""
    rubric: dict[str, str] | None = Field(None, min_length=1)
    """Each criterion with its question. Default: relevance, fluency, coherence, overall quality."""

    @field_validator("rubric")
    @classmethod
    def _check_criterion_names(cls, rubric: dict[str, str] | None) -> dict[str, str] | None:
        names = [*_RESERVED_COLUMNS, "", *(name.strip().casefold() for name in rubric or ())]
        if len(set(names)) < len(names):
            raise ValueError(
                f"criteria need distinct names, other than {', '.join(_RESERVED_COLUMNS)}"
            )
        return rubric


class RatingsSettings(Settings):
    """The keys under `ratings`. Generation reads `levels` and `sheet` for its rating sheet."""

    system: Annotated[str | None, FOR_RATINGS] = None
    """The column that says whose output was rated."""
    criterion: Annotated[str | None, FOR_RATINGS] = None
    """The column that says what was rated, such as fluency."""
    counts: Annotated[bool | None, FOR_RATINGS] = None
    """Whether each column of `data.target` counts the votes for one rating, and is no rater.
    Default: where every row has the same total."""
    levels: list[str] = []
    """The allowed ratings, lowest first. Default: any; in a rating sheet, 1 to 5."""
    key: Annotated[str | None, FOR_RATINGS, Mark.PATH] = None
    """The key that was written with a rating sheet. `data.path` then names the filled sheets."""
    sheet: SheetSettings = SheetSettings()

    @field_validator("levels", mode="before")
    @classmethod
    def _normalise_levels(cls, levels: object) -> object:
        if not isinstance(levels, list):
            return levels
        names = [str(level).strip() for level in levels]
        if len(names) == 1 or len({name.casefold() for name in names}) < len(names):
            raise ValueError("list two or more different ratings")
        return names
