"""Define `Record`, which holds everything that is known about a run.

The summary, the report, the model card and MLflow's keys are all rendered from it. It is stored as
record.json, so the names of all fields here are part of the stored format.
"""

from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from testonce.core.estimate import Comparison, Correction, Estimate, PowerForecast
from testonce.core.finding import Finding
from testonce.core.migration import add_named_values
from testonce.core.problem import Problem, Usage
from testonce.core.section import Section
from testonce.core.types import Value

Stage = Literal["split", "freeze", "test"]


class MetricFacts(Value):
    """What a reader of the record needs to know of a metric: title, direction and range."""

    title: str
    higher_is_better: bool | None
    """None where neither direction is better, as for a calibration slope."""
    bounds: tuple[float | None, float | None] = (0.0, 1.0)
    """None at an open end. A record without bounds is taken to hold rates."""


class ListCount(Value):
    """The number of ranked lists in some rows, with the task's noun for a list's owner.

    Only the tasks that rank use it. It lies here because it is a stored field of `Evaluation`.
    """

    count: int
    one: str
    """The singular, such as `query`."""
    many: str
    """The plural."""


class Evaluation(Value):
    """The metrics, comparisons and analyses of one partition."""

    n: int
    unit: Literal["row", "group", "item", "block"] = "row"
    """What the intervals resample."""
    lists: ListCount | None = None
    metrics: dict[str, Estimate]
    """Names with a slash, such as recall/LABEL, are per class."""
    subgroups: dict[str, dict[str, dict[str, Estimate]]] = {}
    """By column, group and metric."""
    systems: dict[str, dict[str, Estimate]] = {}
    """The baselines, or every system that was scored."""
    comparisons: list[Comparison] = []
    sections: dict[str, Section] = {}
    warnings: list[str] = []
    correction: Correction | None = None
    """On validation: the primary metric, corrected for selection."""
    forecast: PowerForecast | None = None
    """On validation: what to expect of the test rows."""

    @field_validator("sections")
    @classmethod
    def _migrate(cls, sections: dict[str, Section], info: ValidationInfo) -> dict[str, Section]:
        """Upgrade sections that are read from a file. An analysis must name its own values."""
        return add_named_values(sections) if info.mode == "json" else sections


class SplitRule(Value):
    """The rule that divided the rows, and for which rows the scores therefore hold."""

    kind: str
    group: str | None = None
    time: str | list[str] | None = None
    """Several columns where the time is spread over them, and None for the row order."""
    inferred: bool = False
    """Whether testonce found the group or the time by itself."""
    population: str
    """Such as `later dates`. It follows "The score holds for"."""
    remarks: list[str] = []
    """Sentences to show beside the headline, such as the score on unseen values of a column."""


class DataFacts(Value):
    """What was read, and how it was split."""

    source: str
    target: str
    rows: dict[str, int]
    """`read`, each partition, and each reason for which rows were set aside."""
    columns: dict[str, str]
    """Each column's kind if it is a feature, or else its role."""
    last_years: dict[str, int] = {}
    """By column, the latest year that two digits stand for, where it is not 2068."""
    empty_targets: int | None = Field(default=None, exclude_if=lambda count: count is None)
    """If empty cells were read as labels, such as "no answer": how many rows had no other."""
    notes: list[str] = []
    """What was inferred while reading and splitting."""
    split: str | None = None
    """The split in words. None where predictions were scored without one."""
    rule: SplitRule | None = None
    """None without a split, and in records that do not say."""
    fingerprints: dict[str, str] = {}
    """Digests by name: `dataset` and `development`, or without a split `table` and `inputs`."""

    def group_columns(self) -> dict[str, list[str]]:
        """Return the names of the columns by their role or kind, as a reader is told them."""
        roles: dict[str, list[str]] = {}
        for column, role in self.columns.items():
            # A task also drops the columns that it reads in its own way, such as a system's tags.
            roles.setdefault("not a feature" if role == "dropped" else role, []).append(column)
        return roles

    def has_other_inputs(self, other: "DataFacts") -> bool:
        """Return whether the fingerprints show that `other` scored different rows.

        Only outputs that were scored with no split and no truth have such fingerprints.
        """
        own = [name for name in ("inputs", "table") if name in self.fingerprints]
        return bool(own) and all(self.fingerprints[n] != other.fingerprints.get(n) for n in own)


class SystemFacts(Value):
    """What is recorded of a frozen system."""

    fingerprint: str
    """The digest by which the ledger tells this system from others."""
    model: str
    """The model in words, with the reason if it was picked automatically."""
    params: dict[str, bool | int | float | str | None] = {}
    seeds: list[int]
    deterministic: bool = False
    """Whether all seeds give the same predictions."""
    validation: str
    """The validation scheme in words."""
    systems_tried: int = 1
    """The candidates of this run, and of other runs on the same development rows."""
    calibration: str | None = None
    decision: str | None = None
    """The decision rule and how it was chosen, in words."""
    threshold: float | None = None
    review_below: float | None = None
    """Rows with less confidence go to human review: the highest score, or with two classes the
    distance from the threshold."""
    reject_below: float | None = None
    """Rows for which no class has this score are rejected as out of scope."""
    model_uri: str | None = None
    validation_predictions: str | None = None
    """A digest of external validation predictions as they were read, in records that hold it."""
    latency_ms: dict[str, float] = {}
    """`single` for a batch of one row, `batched` per row of a large batch."""
    usage: Usage | None = None
    """For a model that makes requests: those of the model to deploy for the validation rows."""
    baselines: dict[str, str] = {}
    """Each baseline in words, by name, in records that hold them."""


class Goal(Value):
    """What the user said that the model has to achieve."""

    text: str | None = None
    min_recall: float | dict[str, float] | None = None
    """For the positive class, or by label."""
    min_precision: float | None = None
    has_costs: bool = False
    costly: list[str] = []
    """The labels whose errors have a cost of their own."""


class Look(Value):
    """One opening of a test set."""

    run_id: str
    system: str
    who: str
    when: str
    reason: str | None = None


class PriorDevelopment(Value):
    """Another split, under which a system was developed on some of the test rows."""

    run_id: str | None
    """The first run on that split, if the ledger knows it."""
    rows: int


class SealFacts(Value):
    """What the ledger knows of a test set."""

    fingerprint: str
    looks: list[Look] = []
    """Every look at this dataset so far, this run's included."""
    developed: list[PriorDevelopment] = []


class Gate(Value):
    """The result of one condition that the model to deploy has to meet."""

    name: str
    """Its key under `gates`."""
    passed: bool
    message: str
    partition: str | None = None
    """The rows that it judged. None for the test rows, in records that do not say."""


class PromotionDecision(Value):
    """What a retraining did to a registered model."""

    decision: Literal["promoted", "kept", "nothing_new", "appointed"]
    name: str
    champion: str | None
    """The champion's version afterwards."""
    previous: str | None
    reasons: list[str] = []
    """Why the champion did not change."""


class Record(Value):
    """Everything that is known about a run, as of its last finished stage."""

    format: Literal[1] = 1
    run_id: str
    name: str
    command: Literal["run", "score"] = "run"
    task: str
    created: str
    stage: Stage
    """The last stage that finished."""
    stopped: str | None = None
    """Why the run went no further: a failed check, or a spent test set."""
    problem: Problem = Problem()
    """What the task needs to measure these predictions again, such as the classes."""
    goal: Goal | None = Field(default=None, exclude_if=lambda goal: goal is None)
    primary: str | None = None
    primary_reason: str | None = None
    context: dict[str, str] = {}
    """What a reader needs to interpret the metrics, such as the positive class."""
    metrics: dict[str, MetricFacts] = {}
    data: DataFacts
    checks: dict[str, Finding] = {}
    system: SystemFacts | None = None
    test_set: SealFacts | None = None
    development: dict[str, Section] = {}
    """The sections of the fit stage, such as tuning, nested and learning_curve."""
    evidence: dict[str, Evaluation] = {}
    """By partition: validation, nested, test."""
    gates: list[Gate] = []
    challenges: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The registered model that it was fitted to challenge. Only a retraining tests such a run."""
    ruling: PromotionDecision | None = None
    """What a retraining decided, if this run is one."""
    warnings: list[str] = []
    environment: dict[str, str] = {}
    """Git commit, hardware and library versions."""

    @property
    def partition(self) -> str | None:
        """The partition with the most trustworthy evidence so far."""
        return next((p for p in ("test", "nested", "validation") if p in self.evidence), None)
