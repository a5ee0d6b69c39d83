"""Declare the settings of reports, gates, sweeps, retraining, monitoring and compute."""

from datetime import date
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from testonce.config.base import (
    Mark,
    Names,
    Settings,
)
from testonce.config.data import Duration


class ReportSettings(Settings):
    """The keys under `report`."""

    examples: bool = True
    """Quote rows, with e-mail addresses, phone and card numbers masked. `false` quotes none."""


class CardSettings(Settings):
    """The facts for the model card that only a person can state.

    The card marks whatever is missing as not stated.
    """

    intended_use: str | None = None
    """The decisions that the model is meant for, and who makes them."""
    population: str | None = None
    """Who or what it will see once deployed, and how that differs from the data."""
    out_of_scope: str | None = None
    """Uses that it is not meant for."""
    sensitive_basis: str | None = None
    """The legal or ethical basis for using or auditing sensitive attributes."""
    limits: Names = []
    """Known limits that no measurement shows: one sentence or a list of them."""
    owner: str | None = None
    """Who answers for the model, and how to reach them."""
    license: str | None = None
    """The model's licence, such as `apache-2.0`."""


class RegistrySettings(Settings):
    """The keys under `registry`."""

    name: str | None = Field(None, max_length=200)
    """The registered model that `retrain` and `monitor` work on."""

    @field_validator("name")
    @classmethod
    def _check_name_fits_uri(cls, name: str | None) -> str | None:
        if name is not None and (not name.strip() or {*name} & {*"/:@"}):
            raise ValueError("it must not be blank or hold /, : or @")
        return name


class RetrainSettings(Settings):
    """The keys under `retrain`."""

    share: float = Field(0.5, gt=0, lt=1)
    """The share of the fresh rows on which challenger and champion are tested."""
    fail_if_kept: bool = False
    """Whether a challenger that fails a gate ends the command with exit 5."""
    prune: bool = False
    """Whether to delete the stored models of challengers that were never promoted."""
    champion: str | None = None
    """Fit nothing, and make this the champion: `previous`, a version, or a tested run's id."""
    source: str | None = Field(None, alias="from")
    """A run, or a sweep for its winner, whose settings the challenger takes."""
    window: Duration | None = None
    """How far the development rows reach back from their newest, such as `365d`. A number counts
    days, or the time's units. Default: all rows."""
    max_wait: Duration | None = "90d"
    """Once the fresh rows span this long, 100 test rows are enough for a comparison. It holds for
    dated rows, and not under `gates.challenger=non_inferior`. null waits for full power."""


class GateSettings(Settings):
    """The keys under `gates`, which set conditions for the last rows that a run measures."""

    metrics: dict[str, float] = {}
    """The worst acceptable value by metric, as in `{recall: 0.8, ece: 0.05}`."""
    subgroups: dict[str, float] = {}
    """The same for the worst group of `data.subgroups`. Small groups are not judged."""
    robustness: float | None = Field(None, gt=0, le=1)
    """The least share of decisions that each harmless perturbation must leave as they were."""
    baseline: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """A run's id or `models:/NAME@ALIAS` that the model must not trail. It spends no look."""
    challenger: Literal["better", "non_inferior"] = "better"
    """What a paired test on the primary metric must show of a challenger against the champion."""
    margin: float | None = Field(None, gt=0)
    """The difference in the primary metric that matters. `gates.baseline` must then rule out such
    a loss. Default in a retraining: 0.05, or a tenth of a loss."""
    reference: int | None = Field(None, ge=1)
    """A version that no challenger may trail by the margin. Under `non_inferior`, 1 by default."""

    @property
    def judges_runs(self) -> bool:
        """Whether any gate is set that a run has to pass outside a retraining too."""
        return bool(self.metrics or self.subgroups or self.robustness or self.baseline)

    @model_validator(mode="after")
    def _require_margin(self) -> Self:
        if self.challenger == "non_inferior" and self.margin is None:
            raise ValueError("non_inferior needs gates.margin, the loss that you would accept")
        return self


class SweepSettings(Settings):
    """The keys under `sweep`."""

    trials: int | None = Field(None, ge=1)
    """With `-m`, search adaptively with at most this many jobs. Default: every combination."""
    reuse: bool = True
    """Whether a finished job with the same data, config and code is used again."""
    test: Literal["winner", "all"] = "winner"
    """Which jobs the test set is opened for. With `all`, each is a look in the ledger."""


Span = Literal["day", "week", "month", "quarter", "year"]
_SPANS = get_args(Span)


class MonitorSettings(Settings):
    """The keys under `monitor`."""

    period: Span | int | None = None
    """`day`, `week`, `month`, `quarter`, `year` or a number of rows. Default: by month if dated."""
    since: str | None = None
    """The first day to monitor, such as `2025-01-31`."""
    labels: Annotated[str | None, Mark.PATH] = None
    """A table of labels that arrived later, joined by `data.id`."""
    latency: str | None = None
    """A column of response times, to track beside the metric."""
    kpi: str | None = None
    """A column of a business figure, whose mean is tracked beside the metric."""
    ignore: Names = []
    """Columns that never alert, such as an interest rate that is known to move."""
    fail_on: Literal["drift", "harm", "never"] = "drift"
    """What exits 5: any alert, only a worse metric or rows that cannot be scored, or nothing."""
    reference: Literal["champion", "previous"] = "champion"
    """What a period is tested for drift from: the champion's rows, or the period before it."""
    alpha: float = Field(0.01, gt=0, lt=1)
    """The most that chance may alert in one period, over all its signals."""
    min_shift: float = Field(0.1, ge=0, le=1)
    """The share of rows that must have moved for drift to alert."""
    min_drop: float = Field(0.05, ge=0)
    """How much worse a metric must be to alert. For an unbounded loss, a share of its value."""

    @field_validator("period", mode="before")
    @classmethod
    def _parse_period(cls, value: object) -> object:
        value = int(value) if isinstance(value, str) and value.isdecimal() else value
        if value is None or value in _SPANS or (type(value) is int and value > 0):
            return value
        raise ValueError(f"give {', '.join(_SPANS)} or a number of rows")

    @field_validator("since", mode="before")
    @classmethod
    def _parse_day(cls, value: object) -> str | None:
        try:
            return None if value is None else date.fromisoformat(str(value)).isoformat()
        except ValueError:
            raise ValueError("write the day as 2025-01-31") from None


class ComputeSettings(Settings):
    """The keys under `compute`, which say where the fits run."""

    kind: Annotated[Literal["local", "dask"], Mark.NOT_IN_CACHE_KEY] = "local"
    """Where the fits run: `local`, or on a `dask` cluster."""
    jobs: Annotated[int | None, Mark.NOT_IN_CACHE_KEY] = Field(None, ge=1)
    """The most fits to run at once on this machine. Default: one a core."""
    share_own_code: bool = False
    """Whether other processes may fit your own classes. They import your modules afresh."""
    address: Annotated[str | None, Mark.NOT_IN_CACHE_KEY] = Field(None, min_length=1)
    """The Dask scheduler, as in `tcp://HOST:8786`. Default: `DASK_SCHEDULER_ADDRESS`."""
    timeout: Annotated[float, Mark.NOT_IN_CACHE_KEY] = Field(30, gt=0)
    """How many seconds to wait while the Dask cluster has no workers."""
