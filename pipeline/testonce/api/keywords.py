"""Type the settings as keyword arguments, so that editors complete them.

`make docs` generates this file from the config's schema, which also validates the values.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

SectionValue = Mapping[str, Any] | str | bool | None
"""What else a section takes: dotted keys, the name of a choice, or a switch."""


class DataKeys(TypedDict, total=False):
    """The keys under `data`."""

    path: object
    separator: str | None
    encoding: str | None
    header: int | None
    columns: Sequence[Any] | str
    decimal: Literal[".", ","] | None
    date_format: str | None
    missing: Sequence[Any] | str
    sheet: str | None
    file_column: str | None
    checksum: Sequence[Any] | str
    sql: str | None
    loader: Mapping[Any, Any] | None
    target: str | Sequence[Any] | None
    name: str | None
    positive: str | None
    id: str | None
    group: str | None
    time: str | None
    series: str | None
    weight: str | None
    weight_for: Literal["both", "fitting", "metrics"]
    subgroups: Sequence[Any] | str
    drop: Sequence[Any] | str
    keep: Sequence[Any] | str
    text: Sequence[Any] | str
    categorical: Sequence[Any] | str
    numeric: Sequence[Any] | str
    partition: str | None
    test_path: object
    unlabelled: Sequence[Any] | str
    merge_labels: bool
    single_label: bool
    rare: Literal["keep", "merge", "drop"]
    min_class_rows: int
    prediction: Sequence[Any] | str
    score: Sequence[Any] | str
    seed: str | None
    references: Sequence[Any] | str
    systems: Sequence[Any] | str
    query: str | None
    item: str | None
    rater: str | None
    scale: Literal["nominal", "ordinal", "interval"] | None


class SplitKeys(TypedDict, total=False):
    """The keys under `split`."""

    kind: Literal["auto", "random", "stratified", "group", "time", "group_time"]
    group_in: str | None
    group_parts: Sequence[Any] | int
    time_in: Sequence[Any] | str
    seed: int
    validation: float
    test: float
    keep_train: bool | None
    validation_from: float | str | None
    test_from: float | str | None
    gap: float | str | None
    label_delay: float | str | None
    as_of: float | str | None
    keep_returning_groups: bool
    near_duplicate_threshold: float | None
    thin_templates: int | None


class ValidationKeys(TypedDict, total=False):
    """The keys under `validation`."""

    kind: Literal["auto", "holdout", "kfold", "loo", "nested"]
    folds: int
    repeats: int | None
    inner_folds: int
    refit: bool


class LeakageKeys(TypedDict, total=False):
    """The keys under `leakage`."""

    allow: Sequence[Any] | str
    checks: Mapping[Any, Any]


class PreprocessKeys(TypedDict, total=False):
    """The keys under `preprocess`."""

    enabled: bool | None
    steps: Sequence[Any] | Mapping[Any, Any]
    select: int | Mapping[Any, Any] | None
    word_ngrams: int
    char_ngrams: int


class ModelKeys(TypedDict, total=False):
    """The keys under `model`."""

    kind: str
    name: str | None
    _target_: str | None
    params: Mapping[Any, Any]
    search: Mapping[Any, Any]
    class_weight: Literal["balanced"] | Mapping[Any, Any] | None
    uri: str | None
    function: str | None


class InferenceKeys(TypedDict, total=False):
    """The keys under `inference`."""

    batch_size: int
    cache: str
    chat: bool | None
    chat_options: Mapping[Any, Any]
    revision: str | None


class EndpointKeys(TypedDict, total=False):
    """The keys under `endpoint`."""

    url: str | None
    key_variable: str
    revision: str | None
    timeout: float
    retries: int
    concurrency: int
    requests_per_minute: float | None


class TuneKeys(TypedDict, total=False):
    """The keys under `tune`."""

    trials: int
    timeout: float | None
    sampler: Literal["tpe", "random", "grid"]


class ObjectiveCostsKeys(TypedDict, total=False):
    """The keys under `objective.costs`."""

    false_positive: float | None
    false_negative: float | None
    true_positive_gain: float | None
    matrix: Mapping[Any, Any] | None
    over_prediction: float | None
    under_prediction: float | None


class ObjectiveKeys(TypedDict, total=False):
    """The keys under `objective`."""

    goal: str | None
    kpi: str | None
    role: Literal["decide", "screen", "rank", "estimate"] | None
    costs: ObjectiveCostsKeys | SectionValue


class CostsKeys(TypedDict, total=False):
    """The keys under `costs`."""

    false_positive: float | None
    false_negative: float | None
    true_positive_gain: float | None
    matrix: Mapping[Any, Any] | None
    over_prediction: float | None
    under_prediction: float | None


class DecisionKeys(TypedDict, total=False):
    """The keys under `decision`."""

    metric: str | None
    threshold: float | Mapping[Any, Any] | None
    min_recall: float | Mapping[Any, Any] | None
    min_precision: float | None
    capacity: int | None
    volume: int | None
    review: float | None
    reject_label: str | None
    reject_below: float | None
    max_rejected: float | None


class CalibrationKeys(TypedDict, total=False):
    """The keys under `calibration`."""

    method: Literal["auto", "none", "sigmoid", "isotonic", "temperature"]


class BaselinesKeys(TypedDict, total=False):
    """The keys under `baselines`."""

    small_model: bool
    keywords: bool | Mapping[Any, Any]


class DiagnosticsKeys(TypedDict, total=False):
    """The keys under `diagnostics`."""

    learning_curve: bool
    validation_curve: str | None
    bias_variance: bool
    price_of_leakage: bool


class MetricsKeys(TypedDict, total=False):
    """The keys under `metrics`."""

    resamples: int
    beta: float
    top_k: int
    top_share: float
    bins: int
    prevalence: float | None
    tokenize: Literal["auto", "13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"]
    stem: bool
    k: Sequence[Any] | int
    custom: Mapping[Any, Any]


class RegressionKeys(TypedDict, total=False):
    """The keys under `regression`."""

    coverage: float
    quantile: float | None
    predictors: int | None


class ForecastKeys(TypedDict, total=False):
    """The keys under `forecast`."""

    horizon: int | None
    season: int | None
    origins: int | None
    stride: int | None
    test_horizons: int
    calendar: Literal["auto", "shared", "separate"]
    hour: str | None
    known: Sequence[Any] | str
    coverage: float
    cutoff: str | None
    history: str | None


class ClusteringKeys(TypedDict, total=False):
    """The keys under `clustering`."""

    standardise: bool | None
    silhouette_rows: int


class RankingKeys(TypedDict, total=False):
    """The keys under `ranking`."""

    gain: Literal["linear", "exponential"]
    relevant_from: float | None
    mean: Literal["answerable", "trec_eval", "trec_eval_c"]


class RecommendationKeys(TypedDict, total=False):
    """The keys under `recommendation`."""

    min_rating: float | None
    leave_last_out: bool
    history: str | None


class GenerationRulesKeys(TypedDict, total=False):
    """The keys under `generation.rules`."""

    min_words: int | None
    max_words: int | None
    max_sentences: int | None
    bullets: int | None
    contains: Sequence[Any] | str
    excludes: Sequence[Any] | str
    matches: str | None
    case: Literal["lower", "upper"] | None
    format: Literal["json"] | None
    column: str | None


class GenerationBleuKeys(TypedDict, total=False):
    """The keys under `generation.bleu`."""

    order: int | None
    weights: Sequence[Any] | float | None
    smooth: Literal["exp", "floor", "add-k", "none"]
    smooth_value: float | None
    lowercase: bool


class GenerationChrfKeys(TypedDict, total=False):
    """The keys under `generation.chrf`."""

    order: int
    beta: float
    lowercase: bool


class GenerationRougeKeys(TypedDict, total=False):
    """The keys under `generation.rouge`."""

    ascii: bool | None


class GenerationBertscoreKeys(TypedDict, total=False):
    """The keys under `generation.bertscore`."""

    model: str
    layer: int | None
    idf: bool
    baseline: str | None


class GenerationMoverscoreKeys(TypedDict, total=False):
    """The keys under `generation.moverscore`."""

    model: str
    idf: bool


class GenerationKeys(TypedDict, total=False):
    """The keys under `generation`."""

    source: str | None
    metrics: Sequence[Any] | str
    checker: str | None
    rules: GenerationRulesKeys | SectionValue
    bleu: GenerationBleuKeys | SectionValue
    chrf: GenerationChrfKeys | SectionValue
    rouge: GenerationRougeKeys | SectionValue
    bertscore: GenerationBertscoreKeys | SectionValue
    moverscore: GenerationMoverscoreKeys | SectionValue


class QuestionAnsweringKeys(TypedDict, total=False):
    """The keys under `question_answering`."""

    normalize: Literal["auto", "squad", "unicode"]
    no_answer: Sequence[Any] | str
    empty: Literal["auto", "unanswerable", "unlabelled"]


class JudgedKeys(TypedDict, total=False):
    """The keys under `judged`."""

    levels: Sequence[Any] | str
    higher_is_better: bool
    output: Sequence[Any] | str
    pair: Sequence[Any] | str
    swapped: Sequence[Any] | str
    rubric: str | None
    method: Literal["auto", "likelihood", "text"]
    max_tokens: int
    sheet_rows: int
    sheets: Sequence[Any] | str


class TranscriptionKeys(TypedDict, total=False):
    """The keys under `transcription`."""

    normalize: Literal["auto", "none", "spaces", "lower", "basic"]
    format: Literal["auto", "lines", "trn"]


class LanguageModelKeys(TypedDict, total=False):
    """The keys under `language_model`."""

    tokens: Sequence[Any] | str


class MultipleChoiceKeys(TypedDict, total=False):
    """The keys under `multiple_choice`."""

    options: Sequence[Any] | str
    subject: str | None
    wordings: Sequence[Any] | str
    scores: bool
    max_tokens: int


class RatingsSheetKeys(TypedDict, total=False):
    """The keys under `ratings.sheet`."""

    enabled: bool
    items: int
    practice: int
    rubric: Mapping[Any, Any] | None


class RatingsKeys(TypedDict, total=False):
    """The keys under `ratings`."""

    system: str | None
    criterion: str | None
    counts: bool | None
    levels: Sequence[Any] | str
    key: str | None
    sheet: RatingsSheetKeys | SectionValue


class MultilabelKeys(TypedDict, total=False):
    """The keys under `multilabel`."""

    separator: str | None
    empty: Literal["auto", "none", "unlabelled"]
    names: str | None


class TaggingKeys(TypedDict, total=False):
    """The keys under `tagging`."""

    strict: bool
    resample: Literal["auto", "sentence", "document"]
    names: Sequence[Any] | str
    rename: Mapping[Any, Any]
    train: Sequence[Any] | str


class AnalysesSubgroupsKeys(TypedDict, total=False):
    """The keys under `analyses.subgroups`."""

    enabled: bool
    small: int
    max_rows: int


class AnalysesSlicesKeys(TypedDict, total=False):
    """The keys under `analyses.slices`."""

    enabled: bool
    min_rows: int
    max_rows: int


class AnalysesErrorsKeys(TypedDict, total=False):
    """The keys under `analyses.errors`."""

    enabled: bool
    sample: int
    categories: Sequence[Any] | str
    reviewed: Sequence[Any] | str
    suspect_labels: bool | None
    max_rows: int


class AnalysesRobustnessKeys(TypedDict, total=False):
    """The keys under `analyses.robustness`."""

    enabled: bool
    rows: int | None
    skip: Sequence[Any] | str
    pairs: str | None
    paraphraser: str | None
    paraphrase_judge: str
    custom: Mapping[Any, Any]


class AnalysesShiftKeys(TypedDict, total=False):
    """The keys under `analyses.shift`."""

    enabled: bool
    rows: int
    sets: Mapping[Any, Any]


class AnalysesExplanationsKeys(TypedDict, total=False):
    """The keys under `analyses.explanations`."""

    enabled: bool
    rows: int | None
    fixed: Sequence[Any] | str | None
    shap: bool


class AnalysesLlmKeys(TypedDict, total=False):
    """The keys under `analyses.llm`."""

    grounding: bool | Sequence[Any] | str
    entailment_model: str
    canaries: Sequence[Any] | str
    toxicity_model: str | None
    toxicity_label: str
    toxicity_function: str | None
    stereotypes: str | None
    red_team: str | None
    corpus: Sequence[Any] | str
    rows: int


class AnalysesKeys(TypedDict, total=False):
    """The keys under `analyses`."""

    subgroups: AnalysesSubgroupsKeys | SectionValue
    slices: AnalysesSlicesKeys | SectionValue
    errors: AnalysesErrorsKeys | SectionValue
    robustness: AnalysesRobustnessKeys | SectionValue
    shift: AnalysesShiftKeys | SectionValue
    explanations: AnalysesExplanationsKeys | SectionValue
    llm: AnalysesLlmKeys | SectionValue


class ReportKeys(TypedDict, total=False):
    """The keys under `report`."""

    examples: bool


class CardKeys(TypedDict, total=False):
    """The keys under `card`."""

    intended_use: str | None
    population: str | None
    out_of_scope: str | None
    sensitive_basis: str | None
    limits: Sequence[Any] | str
    owner: str | None
    license: str | None


class TestKeys(TypedDict, total=False):
    """The keys under `test`."""

    reopen: str | None
    unpickle: bool


class GatesKeys(TypedDict, total=False):
    """The keys under `gates`."""

    metrics: Mapping[Any, Any]
    subgroups: Mapping[Any, Any]
    robustness: float | None
    baseline: str | None
    challenger: Literal["better", "non_inferior"]
    margin: float | None
    reference: int | None


class SweepKeys(TypedDict, total=False):
    """The keys under `sweep`."""

    trials: int | None
    reuse: bool
    test: Literal["winner", "all"]


class RegistryKeys(TypedDict, total=False):
    """The keys under `registry`."""

    name: str | None


class RetrainKeys(TypedDict, total=False):
    """The keys under `retrain`."""

    share: float
    fail_if_kept: bool
    prune: bool
    champion: str | None
    window: float | str | None
    max_wait: float | str | None


class MonitorKeys(TypedDict, total=False):
    """The keys under `monitor`."""

    period: Literal["day", "week", "month", "quarter", "year"] | int | None
    since: str | None
    labels: str | None
    latency: str | None
    kpi: str | None
    ignore: Sequence[Any] | str
    fail_on: Literal["drift", "harm", "never"]
    reference: Literal["champion", "previous"]
    alpha: float
    min_shift: float
    min_drop: float


class TrackingKeys(TypedDict, total=False):
    """The keys under `tracking`."""

    uri: str | None
    experiment: str
    ledger: str
    rows: bool | None


class ComputeKeys(TypedDict, total=False):
    """The keys under `compute`."""

    kind: Literal["local", "dask"]
    jobs: int | None
    share_own_code: bool
    address: str | None
    timeout: float


class ConfigKeys(TypedDict, total=False):
    """The keys at the top level."""

    task: str
    experiment: str | None
    preset: str | None
    metric: object
    seeds: Sequence[Any] | int
    resample: bool
    stop_after: Literal["split", "freeze", "test"]
    out: object
    data: DataKeys | object
    split: SplitKeys | SectionValue
    validation: ValidationKeys | SectionValue
    leakage: LeakageKeys | SectionValue
    preprocess: PreprocessKeys | SectionValue
    model: ModelKeys | object
    inference: InferenceKeys | SectionValue
    endpoint: EndpointKeys | SectionValue
    tune: TuneKeys | SectionValue
    objective: ObjectiveKeys | SectionValue
    costs: CostsKeys | SectionValue
    decision: DecisionKeys | SectionValue
    calibration: CalibrationKeys | SectionValue
    baselines: BaselinesKeys | SectionValue
    diagnostics: DiagnosticsKeys | SectionValue
    metrics: MetricsKeys | SectionValue
    regression: RegressionKeys | SectionValue
    forecast: ForecastKeys | SectionValue
    clustering: ClusteringKeys | SectionValue
    ranking: RankingKeys | SectionValue
    recommendation: RecommendationKeys | SectionValue
    generation: GenerationKeys | SectionValue
    question_answering: QuestionAnsweringKeys | SectionValue
    judged: JudgedKeys | SectionValue
    transcription: TranscriptionKeys | SectionValue
    language_model: LanguageModelKeys | SectionValue
    multiple_choice: MultipleChoiceKeys | SectionValue
    ratings: RatingsKeys | SectionValue
    multilabel: MultilabelKeys | SectionValue
    tagging: TaggingKeys | SectionValue
    analyses: AnalysesKeys | SectionValue
    report: ReportKeys | SectionValue
    card: CardKeys | SectionValue
    test: TestKeys | SectionValue
    gates: GatesKeys | SectionValue
    sweep: SweepKeys | SectionValue
    registry: RegistryKeys | SectionValue
    retrain: RetrainKeys | SectionValue
    monitor: MonitorKeys | SectionValue
    tracking: TrackingKeys | SectionValue
    compute: ComputeKeys | SectionValue
    config_dir: Any
    config_name: Any
    hydra: Any
    vars: Any
