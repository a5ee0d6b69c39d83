"""Describe the prediction problem of a run, in the form that its record stores."""

from typing import Any, Self

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from testonce.core.format import format_number
from testonce.core.types import Value


class Usage(Value):
    """What a model's answered requests cost, one for each row.

    A reply from the cache counts as it did when it was computed.
    """

    requests: int
    prompt_tokens: int | None
    """The total, or None where the back end does not say."""
    completion_tokens: int | None
    latency_ms: dict[str, float]
    """The `mean`, `median` and `p95` of a request. In a batch, each takes an equal share."""

    def describe(self) -> str:
        """Put the tokens and the time into words."""
        counts = {"prompt": self.prompt_tokens, "completion": self.completion_tokens}
        tokens = [f"{n:,} {kind} tokens" for kind, n in counts.items() if n is not None]
        median, slow = (f"{format_number(self.latency_ms[key])} ms" for key in ("median", "p95"))
        times = f"{median} at the median and {slow} at the 95th percentile"
        return ", ".join([f"{self.requests:,} requests", *tokens, times])


class Problem(Value):
    """What a task learnt from the data, and needs to measure the same predictions again.

    The fields here are those that the report and the operations read for any task. Each task
    declares its own in a subclass. A record holds those as extra keys, so that it loads without
    importing the task.

    Only the fields that were given are stored. A field that is added later therefore needs a
    default, which is what earlier records get.

    Examples
    --------
    >>> problem = Problem.model_validate({"target": "price", "has_intervals": True})
    >>> problem.target, problem.classes
    ('price', None)
    >>> problem.model_dump()
    {'target': 'price', 'has_intervals': True}
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    target: str = ""
    """The name of the target column."""
    classes: tuple[str, ...] | None = None
    """The class labels, if the target has classes. Of two, the second is the positive one."""
    has_model: bool = True
    """False where a run measures something other than a model, such as raters' agreement."""
    metrics_by: str = "class"
    """What PART stands for in the metrics that are named `METRIC/PART`."""
    usage: Usage | None = None
    """The cost of a model that was asked in order to measure, such as a judge."""

    @classmethod
    def convert(cls, problem: "Problem") -> Self:
        """Return the same problem as this class: a task's typed one, or a record's general one."""
        return cls.model_validate(problem.model_dump())

    @model_serializer(mode="wrap")
    def _drop_unset_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = self.model_fields_set
        return {name: value for name, value in serialize(self).items() if name in given}
