"""Declare the settings of the metrics, the error costs and the decision rule."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from testonce.config.base import (
    FOR_CLASSES,
    FOR_CLASSES_AND_NUMBERS,
    FOR_CLASSIFICATION,
    FOR_GENERATION,
    FOR_LISTS,
    Mark,
    OnlyFor,
    Settings,
)
from testonce.config.custom_metrics import CustomMetrics
from testonce.config.tasks import Tokenizer


def _wrap_number(value: object) -> object:
    return [value] if isinstance(value, int) else value


def _write_label(value: object) -> object:
    return str(value) if isinstance(value, int) else value


class MetricSettings(Settings):
    """The keys under `metrics`, which set the parameters of metrics and intervals."""

    resamples: int = Field(1000, ge=100, le=10_000)
    """The number of bootstrap resamples behind intervals, bands and paired tests."""
    beta: Annotated[float, FOR_CLASSIFICATION] = Field(2.0, gt=0)
    """How many times more recall counts than precision in `fbeta`."""
    top_k: Annotated[int, FOR_CLASSIFICATION] = Field(3, ge=2)
    """The k of `top_k_accuracy`, which is measured where there are more than k classes."""
    top_share: Annotated[float, FOR_CLASSIFICATION] = Field(0.1, gt=0, lt=1)
    """The share of highest-scored rows in `precision_in_top` and `lift_in_top`."""
    bins: Annotated[int, OnlyFor("classification", "multiple_choice")] = Field(10, ge=2, le=200)
    """The number of equal-width bins in `ece` and the reliability curve."""
    prevalence: Annotated[float | None, FOR_CLASSES, Mark.SHAPES_DECISIONS] = Field(
        None, gt=0, lt=1
    )
    """The share of positives in deployment, if the data was downsampled. Rows are reweighted."""
    tokenize: Annotated[Literal["auto", Tokenizer], FOR_GENERATION] = "auto"
    """The sacreBLEU tokenizer of `bleu`. `auto` follows the references' script: `zh` for Chinese,
    `char` for Japanese, Thai and the like, and otherwise `13a`."""
    stem: Annotated[bool, FOR_GENERATION] = False
    """Whether ROUGE stems English words."""
    k: Annotated[list[PositiveInt], BeforeValidator(_wrap_number), FOR_LISTS] = Field(
        [5, 10], min_length=1
    )
    """The cut-offs of ranking and recommendation metrics."""
    custom: CustomMetrics = {}
    """Your own metrics, by name. Each has a `function`, and may have `higher_is_better`, `input`,
    `columns`, `params` and `score_of`."""


Share = Annotated[float, Field(ge=0, le=1)]


class CostSettings(Settings):
    """The costs of errors, either for classification or for regression."""

    false_positive: NonNegativeFloat | None = None
    """The cost of flagging a negative row; 1 if only the other cost is given."""
    false_negative: NonNegativeFloat | None = None
    """The cost of missing a positive row; 1 if only the other cost is given."""
    true_positive_gain: PositiveFloat | None = None
    """What flagging a positive row earns. With it, a miss costs 0 unless that is given too."""
    matrix: dict[str, NonNegativeFloat | dict[str, float]] | None = None
    """For each true label, the cost of any error, or of each predicted label. Other errors cost 1.
    A right answer may have a negative cost, which is its gain."""
    over_prediction: PositiveFloat | None = None
    """For regression, the cost of each unit too high; 1 if only the other cost is given."""
    under_prediction: PositiveFloat | None = None
    """For regression, the cost of each unit too low; 1 if only the other cost is given."""

    @property
    def stated(self) -> bool:
        """Whether any cost is given."""
        return self != CostSettings()

    @property
    def for_regression(self) -> bool:
        """Whether the costs are those of over- and under-prediction."""
        return (self.over_prediction, self.under_prediction) != (None, None)

    @model_validator(mode="after")
    def _check_single_form(self) -> Self:
        if self.true_positive_gain is not None and self.false_positive is None:
            raise ValueError("true_positive_gain needs false_positive, the cost of a false alarm")
        if self.matrix is not None and (self.false_positive, self.false_negative) != (None, None):
            raise ValueError("give either the matrix or the two error costs, not both")
        for_classes = (self.matrix, self.false_positive, self.false_negative) != (None, None, None)
        if for_classes and self.for_regression:
            raise ValueError("give the costs of either classes or numbers, not both")
        return self


class DecisionSettings(Settings):
    """The keys under `decision`, which turn a classifier's scores into labels."""

    metric: str | None = None
    """The metric that a binary threshold optimises. Default: costs, the primary metric, or F1.
    With `decision.reject_label`, the one that the cut-off optimises."""
    threshold: float | dict[str, Share] | None = None
    """A fixed threshold; for many classes, one for each label that needs it."""
    min_recall: Share | dict[str, Share] | None = None
    """The recall to reach on validation; for many classes, by label."""
    min_precision: Share | None = None
    """The precision to reach on validation."""
    capacity: int | None = Field(None, gt=0)
    """The most cases that can be flagged out of `decision.volume`, such as 500 calls a week."""
    volume: int | None = Field(None, gt=0)
    """The cases that arrive in the period of `decision.capacity`."""
    review: float | None = Field(None, gt=0, lt=1)
    """The share of least confident cases to send to human review."""
    reject_label: Annotated[str | None, BeforeValidator(_write_label)] = Field(None, pattern=r"\S")
    """The label of rows that belong to no class. The training rows need not have it."""
    reject_below: float | None = None
    """A row is rejected if no class has this score. Default: chosen on validation."""
    max_rejected: float | None = Field(None, ge=0, lt=1)
    """The largest share of in-scope rows that the cut-off may reject. Default: no limit, or 0.05
    where validation has too few out-of-scope rows to tune it."""

    @property
    def constrained(self) -> bool:
        """Whether the threshold must meet a recall, a precision or a capacity."""
        return (self.min_recall, self.min_precision, self.capacity) != (None, None, None)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.capacity is None) != (self.volume is None):
            raise ValueError("capacity and volume go together")
        if isinstance(self.threshold, float) and (self.constrained or self.metric is not None):
            raise ValueError(
                "a fixed threshold leaves nothing for a metric or constraint to choose"
            )
        if self.reject_label is None and (self.reject_below, self.max_rejected) != (None, None):
            raise ValueError("reject_below and max_rejected need reject_label")
        if self.reject_below is not None and (self.max_rejected, self.metric) != (None, None):
            raise ValueError("a fixed reject_below leaves nothing for max_rejected or metric")
        return self


class CalibrationSettings(Settings):
    """The keys under `calibration`, which turn scores into probabilities."""

    method: Literal["auto", "none", "sigmoid", "isotonic", "temperature"] = "auto"
    """`auto` calibrates only where that clearly lowers the cross-fitted log loss."""


class ObjectiveSettings(Settings):
    """The keys under `objective`, from which the primary metric is chosen."""

    goal: str | None = None
    """What the model is for, in your words."""
    kpi: str | None = None
    """The business figure that it should move."""
    role: Annotated[Literal["decide", "screen", "rank", "estimate"] | None, FOR_CLASSIFICATION] = (
        None
    )
    """Whether it acts alone, filters cases for people, orders a queue, or gives probabilities."""
    costs: Annotated[
        CostSettings, FOR_CLASSES_AND_NUMBERS, Mark.SHAPES_DECISIONS, Mark.DEFINES_MEASURE
    ] = CostSettings()
    """The error costs, as under `costs`."""
