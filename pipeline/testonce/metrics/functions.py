"""Find a user's metric function, and choose its arguments from its settings and its signature."""

import inspect
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from testonce.config.custom_metrics import CustomMetricSettings, Function, find_function, unwrap
from testonce.core.errors import InputError
from testonce.core.outputs import Payload
from testonce.core.types import Array, Bools
from testonce.metrics.base import UndefinedError

LISTED_TARGET = "(listed target)"
"""The name of a column that is there if the file's target cells are lists."""
_LOSS_NAME = re.compile(
    r"(?i)(loss|errors?|costs?|deviance|regret|(^|_)(r?mse|mae|[sw]?mape))(_|$)"
)
_SCORE_NAME = re.compile(r"(y_)?(scores?|proba?s?|probabilit(y|ies))")


class FunctionError(UndefinedError):
    """Raised where the user's function fails. The message is the reason."""


@dataclass(frozen=True)
class FunctionInputs:
    """What a payload offers to a user's function. Arrays run along the rows."""

    target: Array
    prediction: Array | None
    score: Array | None = None
    """One score a row, or one for each of `labels`."""
    labels: Array | None = None
    """The classes, as `target` has them. Of two, the positive one comes last."""
    failed: Bools | None = None
    """Whether each row's request failed, which leaves the row out."""
    matrices: "FunctionInputs | None" = None
    """Where rows hold lists of labels: the same with a 0/1 column for each label."""

    @classmethod
    def from_columns(cls, payload: Payload) -> Self:
        """Take the inputs from the columns that a payload stores.

        A text task keeps a list of references for each row. They are single texts again here,
        unless the file had lists.
        """
        columns, records = payload.columns(), payload.row_columns
        target, prediction = columns["target"], columns.get("prediction")
        had_lists = records is not None and LISTED_TARGET in (records.dtype.names or ())
        is_text = prediction is not None and isinstance(prediction[0], str)
        if is_text and not had_lists and all(isinstance(x, list) and len(x) == 1 for x in target):
            target = np.array([only for (only,) in target], dtype=object)
        scores = [values for name, values in columns.items() if name.startswith("score_")]
        return cls(
            target,
            prediction,
            columns.get("score", np.column_stack(scores) if scores else None),
            failed=getattr(payload, "left_out", None),
        )


@dataclass(frozen=True)
class ResolvedFunction:
    """A function with its settings, completed from its signature."""

    function: Function
    settings: CustomMetricSettings
    parameters: frozenset[str]

    @property
    def columns(self) -> dict[str, str]:
        """The other columns that it reads, by its argument."""
        return map_columns(self.settings)

    def choose_form(self, inputs: FunctionInputs) -> FunctionInputs:
        """Return matrices in place of lists for scikit-learn's functions, and beside scores."""
        is_sklearn = str(getattr(self.function, "__module__", "")).startswith("sklearn.")
        takes_matrices = is_sklearn or self.settings.input == "score"
        return inputs.matrices if inputs.matrices is not None and takes_matrices else inputs

    def select(self, inputs: FunctionInputs) -> tuple[Array, dict[str, Any]]:
        """Return the function's second argument, and its constants."""
        settings, labels = self.settings, inputs.labels
        constants = dict(settings.params)
        is_averaged = settings.input != "score" and constants.get("average", "binary") != "binary"
        takes_label = "pos_label" in self.parameters and not is_averaged
        if labels is not None and len(labels) == 2 and takes_label:
            constants.setdefault("pos_label", labels.tolist()[1])
        if settings.input != "score" and inputs.prediction is not None:
            return inputs.prediction, constants
        if inputs.score is None:
            if settings.input == "score" and labels is not None:
                raise UndefinedError("the system gives no scores")
            raise FunctionError(f"this task gives it no {settings.input or 'prediction'}")
        if labels is None:
            return inputs.score, constants
        order = np.argsort(labels)
        if len(labels) > 2:
            return inputs.score[:, order], constants
        if constants.get("pos_label") is not None:
            return inputs.score[:, int(labels[1] == constants["pos_label"])], constants
        return inputs.score[:, order[1] if settings.score_of == "greater_label" else 1], constants


def resolve_function(
    name: str, stated: CustomMetricSettings, given: Function | None = None
) -> ResolvedFunction:
    """Find a metric's function and fill in its settings, or raise InputError if they do not fit.

    `given` is the function, for a metric that is in no config.
    """
    key = f"metrics.custom.{name}" if given is None else name
    function, implied = unwrap(given or find_function(stated.function, f"{key}.function"))
    params = implied.get("params", {}) | stated.params
    values = implied | stated.model_dump(exclude_none=True) | {"params": params}
    if str(getattr(function, "__module__", "")).startswith("sklearn."):
        values.setdefault("score_of", "greater_label")
    try:
        signature = inspect.signature(function)
    except ValueError:  # as for some compiled functions
        return ResolvedFunction(function, CustomMetricSettings(**values), frozenset())
    names = list(signature.parameters)
    if names[:1] in (["estimator"], ["model"], ["clf"]):
        raise InputError(
            f"{key} takes an estimator, but a metric gets only arrays. Write it as "
            "f(target, prediction), or wrap such a function in sklearn.metrics.make_scorer."
        )
    if len(names) > 1 and _SCORE_NAME.fullmatch(names[1]):
        values.setdefault("input", "score")
    required = [
        each.name
        for each in list(signature.parameters.values())[2:]
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    values.setdefault("columns", [each for each in required if each not in params])
    settings = CustomMetricSettings(**values)
    try:
        signature.bind(None, None, **dict.fromkeys([*map_columns(settings), *params]))
    except TypeError as error:
        raise InputError(
            f"{key} cannot be called as f(target, prediction, **columns): {error}. Check its "
            "columns and params."
        ) from error
    return ResolvedFunction(function, settings, frozenset(names))


def map_columns(settings: CustomMetricSettings) -> dict[str, str]:
    """Return the columns that a function reads, by its argument."""
    columns = settings.columns or []
    return columns if isinstance(columns, dict) else {name: name for name in columns}


def choose_direction(name: str, settings: CustomMetricSettings) -> bool:
    """Return whether higher is better: as stated, or else as the metric's name suggests."""
    stated = settings.higher_is_better
    return not _LOSS_NAME.search(name) if stated is None else stated
