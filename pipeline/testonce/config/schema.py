"""Declare `Config`, the schema of all settings.

A new task adds its section here, with `OnlyFor` and any other marks from `config.base`.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator

from testonce.config.analyses import AnalysesSettings
from testonce.config.answers import AnsweringSettings, JudgedSettings
from testonce.config.base import (
    FOR_CLASSES_AND_NUMBERS,
    FOR_LISTS,
    FOR_PROMPTED_MODELS,
    FOR_THRESHOLDS,
    FOR_WRITTEN_TEXTS,
    Mark,
    OnlyFor,
    Settings,
)
from testonce.config.data import DataSettings, LeakageSettings, SplitSettings, ValidationSettings
from testonce.config.evaluation import (
    CalibrationSettings,
    CostSettings,
    DecisionSettings,
    MetricSettings,
    ObjectiveSettings,
)
from testonce.config.forecast import ForecastSettings
from testonce.config.labels import MultilabelSettings, TaggingSettings
from testonce.config.model import (
    BaselineSettings,
    DiagnosticSettings,
    EndpointSettings,
    InferenceSettings,
    ModelSettings,
    PreprocessSettings,
    TuneSettings,
)
from testonce.config.operations import (
    CardSettings,
    ComputeSettings,
    GateSettings,
    MonitorSettings,
    RegistrySettings,
    ReportSettings,
    RetrainSettings,
    SweepSettings,
)
from testonce.config.tasks import (
    ClusteringSettings,
    GenerationSettings,
    LanguageModelSettings,
    MultipleChoiceSettings,
    RankingSettings,
    RatingsSettings,
    RecommendationSettings,
    RegressionSettings,
    TranscriptionSettings,
)

_FOR_REQUESTS = OnlyFor(*FOR_PROMPTED_MODELS.tasks, "classification", "judged")


class LookSettings(Settings):
    """The keys under `test`, which concern opening the test set."""

    reopen: str | None = Field(None, pattern=r"\S")
    """The reason for another look at a spent test set. The card shows it."""
    unpickle: bool = False
    """Whether to load a frozen system that could only be stored as a pickle."""


class TrackingSettings(Settings):
    """The keys under `tracking`, which say where runs are logged."""

    uri: str | None = None
    """The MLflow store. Default: `MLFLOW_TRACKING_URI`, or the project's `outputs/mlflow.db`."""
    experiment: str = Field("testonce", min_length=1)
    """The MLflow experiment that holds the runs."""
    ledger: str = Field("testonce ledger", min_length=1)
    """The MLflow experiment in which the ledger is created, if the store has none yet."""
    rows: bool | None = None
    """Whether the store gets quoted rows and raw ids. Default: only the project's own store."""


def _expand_seed_count(seeds: object) -> object:
    return list(range(seeds)) if type(seeds) is int else seeds


class Config(Settings):
    """All settings of one command, validated and immutable.

    A run stores a full dump, which is read back with unknown keys forbidden. So a key can be added,
    but not renamed or removed.
    """

    task: Annotated[str, Mark.DEFINES_MEASURE] = "classification"
    """What is predicted. `testonce --help` lists the tasks."""
    experiment: str | None = None
    """A ready example from `conf/experiment`."""
    preset: str | None = None
    """`quick`: one seed, no search and only the cheap analyses."""
    metric: Annotated[str | None, Mark.DEFINES_MEASURE] = None
    """The primary metric. Default: one that suits the objective and the class balance."""
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(_expand_seed_count), Mark.SHAPES_FIT] = (
        Field([0, 1, 2, 3, 4], min_length=1)
    )
    """A count or a list. The first seed's model is the one to deploy."""
    resample: Annotated[bool, Mark.SHAPES_FIT] = False
    """Whether each seed but the first also resamples the training rows."""
    stop_after: Annotated[Literal["split", "freeze", "test"], Mark.NEVER_SWEPT, Mark.INCIDENTAL] = (
        "freeze"
    )
    """The last stage. `test` opens the test set."""
    out: Annotated[
        str | None, Mark.OPEN_AFTER_FREEZE, Mark.NOT_IN_CACHE_KEY, Mark.NEVER_SWEPT, Mark.INCIDENTAL
    ] = None
    """The run's folder. Default: a new one under the project's `outputs/`."""
    data: DataSettings = DataSettings()
    split: Annotated[SplitSettings, Mark.DEFINES_MEASURE] = SplitSettings()
    validation: ValidationSettings = ValidationSettings()
    leakage: LeakageSettings = LeakageSettings()
    preprocess: Annotated[
        PreprocessSettings,
        OnlyFor("classification", "regression", "clustering", "ranking", "multilabel"),
        Mark.SHAPES_FIT,
    ] = PreprocessSettings()
    model: ModelSettings = ModelSettings()
    inference: Annotated[InferenceSettings, _FOR_REQUESTS] = InferenceSettings()
    endpoint: Annotated[EndpointSettings, _FOR_REQUESTS] = EndpointSettings()
    tune: TuneSettings = TuneSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    costs: Annotated[
        CostSettings, FOR_CLASSES_AND_NUMBERS, Mark.SHAPES_DECISIONS, Mark.DEFINES_MEASURE
    ] = CostSettings()
    decision: Annotated[DecisionSettings, FOR_THRESHOLDS, Mark.SHAPES_DECISIONS] = (
        DecisionSettings()
    )
    calibration: Annotated[CalibrationSettings, FOR_THRESHOLDS, Mark.SHAPES_DECISIONS] = (
        CalibrationSettings()
    )
    baselines: Annotated[BaselineSettings, Mark.INCIDENTAL] = BaselineSettings()
    diagnostics: Annotated[DiagnosticSettings, Mark.INCIDENTAL] = DiagnosticSettings()
    metrics: Annotated[MetricSettings, Mark.DEFINES_MEASURE] = MetricSettings()
    regression: Annotated[RegressionSettings, OnlyFor("regression"), Mark.SHAPES_DECISIONS] = (
        RegressionSettings()
    )
    forecast: Annotated[ForecastSettings, OnlyFor("forecasting")] = ForecastSettings()
    clustering: Annotated[ClusteringSettings, OnlyFor("clustering"), Mark.DEFINES_MEASURE] = (
        ClusteringSettings()
    )
    ranking: Annotated[RankingSettings, FOR_LISTS, Mark.DEFINES_MEASURE] = RankingSettings()
    recommendation: Annotated[
        RecommendationSettings, OnlyFor("recommendation"), Mark.DEFINES_MEASURE
    ] = RecommendationSettings()
    generation: Annotated[GenerationSettings, FOR_WRITTEN_TEXTS] = GenerationSettings()
    question_answering: Annotated[AnsweringSettings, OnlyFor("question_answering")] = (
        AnsweringSettings()
    )
    judged: Annotated[JudgedSettings, OnlyFor("judged")] = JudgedSettings()
    transcription: Annotated[TranscriptionSettings, OnlyFor("transcription")] = (
        TranscriptionSettings()
    )
    language_model: Annotated[LanguageModelSettings, OnlyFor("language_model")] = (
        LanguageModelSettings()
    )
    multiple_choice: Annotated[MultipleChoiceSettings, OnlyFor("multiple_choice")] = (
        MultipleChoiceSettings()
    )
    ratings: Annotated[RatingsSettings, OnlyFor("ratings", "generation")] = RatingsSettings()
    multilabel: Annotated[MultilabelSettings, OnlyFor("multilabel"), Mark.DEFINES_MEASURE] = (
        MultilabelSettings()
    )
    tagging: Annotated[TaggingSettings, OnlyFor("tagging")] = TaggingSettings()
    analyses: Annotated[AnalysesSettings, Mark.OPEN_AFTER_FREEZE, Mark.INCIDENTAL] = (
        AnalysesSettings()
    )
    report: Annotated[ReportSettings, Mark.OPEN_AFTER_FREEZE, Mark.INCIDENTAL] = ReportSettings()
    card: Annotated[CardSettings, Mark.OPEN_AFTER_FREEZE, Mark.NEVER_SWEPT, Mark.INCIDENTAL] = (
        CardSettings()
    )
    test: Annotated[
        LookSettings,
        Mark.OPEN_AFTER_FREEZE,
        Mark.NOT_IN_CACHE_KEY,
        Mark.NEVER_SWEPT,
        Mark.INCIDENTAL,
    ] = LookSettings()
    gates: Annotated[GateSettings, Mark.OPEN_AFTER_FREEZE, Mark.INCIDENTAL] = GateSettings()
    sweep: Annotated[SweepSettings, Mark.NOT_IN_CACHE_KEY, Mark.NEVER_SWEPT, Mark.INCIDENTAL] = (
        SweepSettings()
    )
    registry: Annotated[RegistrySettings, Mark.INCIDENTAL] = RegistrySettings()
    retrain: Annotated[RetrainSettings, Mark.INCIDENTAL] = RetrainSettings()
    monitor: Annotated[MonitorSettings, Mark.INCIDENTAL] = MonitorSettings()
    tracking: Annotated[
        TrackingSettings,
        Mark.OPEN_AFTER_FREEZE,
        Mark.NOT_IN_CACHE_KEY,
        Mark.NEVER_SWEPT,
        Mark.INCIDENTAL,
    ] = TrackingSettings()
    compute: Annotated[ComputeSettings, Mark.INCIDENTAL] = ComputeSettings()

    @field_validator("seeds")
    @classmethod
    def _check_seeds(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds) or max(seeds) >= 2**31:
            raise ValueError("seeds must differ from each other, and be below 2**31")
        return seeds
