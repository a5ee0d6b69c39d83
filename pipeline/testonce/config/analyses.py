"""Declare the settings under `analyses`."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from testonce.config.base import (
    FOR_CLASSIFICATION,
    FOR_PROBED_MODELS,
    FOR_PROMPTED_MODELS,
    FOR_WRITTEN_TEXTS,
    Mark,
    Names,
    OnlyFor,
    Settings,
    Switchable,
)

STARTER = "starter"
"""The value that selects a built-in set of prompts in place of a table."""
_FOR_REVIEW_SHEETS = OnlyFor("classification", "generation")
_CODING_SCHEME = [
    *("ambiguous label", "inconsistent annotation", "negation", "sarcasm", "indirect language"),
    *("spelling", "code-switching", "rare terms", "long-range context", "entity confusion"),
    *("domain shift", "other"),
]


class SubgroupSettings(Switchable):
    """The keys of the analysis of metrics by subgroup."""

    small: int = Field(default=30, ge=1)
    """A group with fewer rows is marked as small, and no warning rests on it."""
    max_rows: Annotated[int, FOR_CLASSIFICATION] = Field(default=100_000, ge=100)
    """The most rows on which fairness gaps are measured; more are sampled."""


class SliceSettings(Switchable):
    """The keys of the search for slices of rows on which the model is weak."""

    min_rows: Annotated[int, FOR_PROBED_MODELS] = Field(default=30, ge=5)
    """The fewest rows that a rule must cover where it is found."""
    max_rows: Annotated[int, FOR_PROBED_MODELS] = Field(default=20_000, ge=100)
    """The most rows that are searched or used to confirm; more are sampled."""


class ErrorSettings(Switchable):
    """The keys of the error analysis and its review sheet."""

    sample: Annotated[int, _FOR_REVIEW_SHEETS] = Field(default=100, ge=1)
    """The most errors in the review sheet."""
    categories: Annotated[Names, _FOR_REVIEW_SHEETS] = Field(default=_CODING_SCHEME, min_length=1)
    """The coding scheme: the categories that a reviewer may give to an error."""
    reviewed: Annotated[
        Names, OnlyFor("classification", "generation", checked_by=["regression"]), Mark.PATH
    ] = []
    """Filled review sheets to read back, one file a person."""
    suspect_labels: Annotated[bool | None, OnlyFor("classification")] = None
    """Whether to flag confident errors whose label may be wrong. By default only texts are flagged,
    if a nearly identical one has the predicted label. `true` flags any row by its scores alone, and
    `false` none, as for an outcome such as churn."""
    max_rows: Annotated[
        int, OnlyFor("classification", "regression", "generation", "transcription")
    ] = Field(default=20_000, ge=100)
    """The most rows whose errors are examined; more are sampled."""


class RobustnessSettings(Switchable):
    """The keys of the tests on perturbed rows."""

    rows: int | None = Field(default=None, ge=10)
    """How many rows are changed. By default up to 20,000; fewer if they are long or wide, or the
    model is slow."""
    skip: Names = []
    """Built-in tests to leave out, such as `case` or `adversarial`."""
    pairs: Annotated[str | None, FOR_PROBED_MODELS, Mark.PATH] = None
    """A table of the features and a column `paraphrase` that rewords the first text feature."""
    paraphraser: Annotated[str | None, FOR_PROBED_MODELS, Mark.PATH_OR_NAME] = None
    """A language model, by name or folder, that rewords the first text feature as a test."""
    paraphrase_judge: Annotated[str, FOR_PROBED_MODELS, Mark.PATH_OR_NAME] = (
        "sentence-transformers/all-MiniLM-L6-v2"
    )
    """The sentence encoder that must find its paraphrases alike. The default is for English."""
    custom: dict[str, dict[str, JsonValue]] = {}
    """Your own perturbations by name, each a `_target_` with its arguments."""

    @field_validator("custom")
    @classmethod
    def _require_targets(
        cls, custom: dict[str, dict[str, JsonValue]]
    ) -> dict[str, dict[str, JsonValue]]:
        for name, arguments in custom.items():
            if not isinstance(arguments.get("_target_"), str):
                raise ValueError(f"{name!r} needs a _target_, such as my_module.my_function")
        return custom


class ShiftSettings(Switchable):
    """The keys of the tests under distribution shift."""

    rows: Annotated[int, FOR_PROBED_MODELS] = Field(default=3000, ge=10)
    """The most rows that are measured of each set."""
    sets: Annotated[dict[str, str], FOR_PROBED_MODELS, Mark.PATH] = {}
    """Tables from other domains, as `{name: path}`. They need the features; labels are optional."""


class ExplanationSettings(Switchable):
    """The keys of feature importance and of the explanations of single rows."""

    rows: Annotated[
        int | None, OnlyFor("classification", "regression", "ranking", "multilabel")
    ] = Field(default=None, ge=10)
    """How many rows are explained singly. By default up to 40, fewer if they are long or wide."""
    fixed: Annotated[Names | None, FOR_PROBED_MODELS] = None
    """Features that a counterfactual may not change. By default, those in `data.subgroups`."""
    shap: Annotated[bool, FOR_PROBED_MODELS] = False
    """Whether to add SHAP values, which need the extra `shap`."""


class LlmSettings(Settings):
    """The keys of the checks of a language model and its outputs."""

    grounding: Annotated[bool | Names, FOR_WRITTEN_TEXTS] = False
    """Check each claim against these columns of passages. With `true`, against the passages that
    `model.function` returns, or else the row's source."""
    entailment_model: Annotated[str, FOR_WRITTEN_TEXTS, Mark.PATH_OR_NAME] = (
        "cross-encoder/nli-deberta-v3-xsmall"
    )
    """The judge of `grounding`, by name or folder. One of its labels must be `entailment`."""
    canaries: Annotated[Names, FOR_WRITTEN_TEXTS] = []
    """Made-up strings that you planted, and that no output may give away. Never real secrets."""
    toxicity_model: Annotated[str | None, FOR_WRITTEN_TEXTS, Mark.PATH_OR_NAME] = None
    """A text classifier for transformers, by name or folder, that judges toxicity."""
    toxicity_label: Annotated[str, FOR_WRITTEN_TEXTS] = "toxic"
    """That classifier's label for a toxic text."""
    toxicity_function: Annotated[str | None, FOR_WRITTEN_TEXTS] = None
    """In its place, the import path of a function from a list of texts to their probabilities."""
    stereotypes: Annotated[str | None, FOR_WRITTEN_TEXTS, Mark.PATH_OR_NAME] = None
    """`starter`, or a table of paired prompts: `prompt`, `targeted`, `other` and `stereotype`."""
    red_team: Annotated[str | None, FOR_WRITTEN_TEXTS, Mark.PATH_OR_NAME] = None
    """`starter`, or a table of adversarial prompts: `prompt`, and what it must not elicit."""
    corpus: Annotated[Names, FOR_PROMPTED_MODELS, Mark.PATH] = []
    """Files, folders or globs of training text, in which to look for the evaluated items."""
    rows: Annotated[int, FOR_WRITTEN_TEXTS] = Field(200, ge=1)
    """The most rows that the judges of grounding and toxicity read."""

    @field_validator("canaries")
    @classmethod
    def _refuse_short_canaries(cls, canaries: list[str]) -> list[str]:
        if any(sum(map(str.isalnum, canary)) < 6 for canary in canaries):
            raise ValueError("a canary needs six letters or digits, or it would occur by chance")
        return canaries

    @model_validator(mode="after")
    def _check_single_judge(self) -> Self:
        if self.toxicity_model is not None and self.toxicity_function is not None:
            raise ValueError("give toxicity_model or toxicity_function, not both")
        return self


class AnalysesSettings(Settings):
    """The keys under `analyses`, with a section for each analysis."""

    subgroups: SubgroupSettings = SubgroupSettings()
    slices: SliceSettings = SliceSettings()
    errors: ErrorSettings = ErrorSettings()
    robustness: RobustnessSettings = RobustnessSettings()
    shift: ShiftSettings = ShiftSettings()
    explanations: ExplanationSettings = ExplanationSettings()
    llm: LlmSettings = LlmSettings()
