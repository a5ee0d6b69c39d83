"""Build the payloads of a user's function, a classifier or a regressor straight from arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from testonce.config.custom_metrics import CustomMetricSettings, Function, name_function
from testonce.config.evaluation import MetricSettings
from testonce.core.errors import InputError, quote_names
from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Floats, Ints
from testonce.measuring.arrays import (
    GivenArrays,
    SystemArrays,
    encode,
    require_complete,
    require_flat,
    to_numbers,
)
from testonce.metrics.base import Metric
from testonce.metrics.classification.catalog import classification_metrics
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.custom import CustomFunction
from testonce.metrics.functions import FunctionInputs
from testonce.metrics.regression import RegressionPredictions, regression_metrics

Prepared = tuple[Metric[Any], list[Any]]
"""A metric, with a payload for each system."""


@dataclass(frozen=True)
class ArrayPredictions(Payload):
    """A target and one system's output, as the user gave them."""

    target: Array
    output: Array

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the two arrays by name."""
        return {"target": self.target, "prediction": self.output}

    def function_inputs(self) -> FunctionInputs:
        """Return the output as both of the inputs that a function may ask for."""
        return FunctionInputs(self.target, self.output, self.output)


def prepare_function(
    function: Function, given: GivenArrays, positive: object, higher_is_better: bool | None
) -> Prepared:
    """Declare a user's function as a metric. It gets the arrays as given, but for `positive`."""
    name = name_function(function)
    stated = CustomMetricSettings(
        function=name, higher_is_better=higher_is_better, columns=list(given.columns)
    )
    groups = np.asarray(given.groups)
    units = [k for k, values in given.columns.items() if np.array_equal(values, groups)]
    custom = CustomFunction[ArrayPredictions](
        name, stated, ArrayPredictions.function_inputs, frozenset(units), function
    )
    reads_score = custom.resolved.settings.input == "score"
    kinds = [(k, values.dtype, values.shape[1:]) for k, values in given.columns.items()]
    records = np.rec.fromarrays(list(given.columns.values()), kinds) if kinds else None
    target, systems = given.target, given.systems
    if positive is not None:
        _require_one_of_two(positive, _encode_labels(target, [] if reads_score else systems)[0])
        target = 1 * (target == positive)
        systems = [_flag_positives(each, positive, reads_score) for each in systems]
    payloads = [
        ArrayPredictions(target, _choose_output(system, reads_score), row_columns=records)
        for system in systems
    ]
    return custom.declare(name), payloads


def _flag_positives(system: SystemArrays, positive: object, reads_score: bool) -> SystemArrays:
    """Write predicted labels as 0 and 1, unless they are scores that were given in that place."""
    if system.prediction is None or reads_score:
        return system
    return SystemArrays(1 * (system.prediction == positive), system.score)


def _require_one_of_two(positive: object, labels: list[Any]) -> None:
    if positive not in labels:
        raise InputError(f"positive={positive!r}, but the labels are {quote_names(labels)}.")
    if len(labels) > 2:
        raise InputError(f"positive is for two classes, but there are {len(labels)}.")


def _choose_output(system: SystemArrays, reads_score: bool) -> Array:
    outputs = (system.score, system.prediction)[:: 1 if reads_score else -1]
    if (output := next((each for each in outputs if each is not None), None)) is None:
        raise InputError("Give the predictions to measure, as prediction or as score.")
    return output


def prepare_regression(name: str, given: GivenArrays) -> Prepared | None:
    """Prepare a metric of regression, or return None if it is none."""
    if (metric := regression_metrics().get(name)) is None:
        return None
    target = require_flat(to_numbers(given.target, "target"), "target")
    outputs = (to_numbers(_choose_output(each, False), "prediction") for each in given.systems)
    return metric, [RegressionPredictions(target, require_flat(x, "prediction")) for x in outputs]


def list_classification_metrics() -> dict[str, Metric[ClassificationPredictions]]:
    """Return the metrics of two and of many classes that need no settings, by name."""
    settings = MetricSettings()
    many = classification_metrics([*"abcd"], None, settings)
    return classification_metrics("ab", 1, settings) | {
        n: m for n, m in many.items() if "/" not in n
    }


def prepare_classification(name: str, given: GivenArrays, positive: object) -> Prepared | None:
    """Prepare a metric of classification, or return None if it is none."""
    if (declared := list_classification_metrics().get(name.partition("/")[0])) is None:
        return None
    systems = given.systems
    if "decisions" not in declared.needs:
        systems = [SystemArrays(None, _choose_output(each, True)) for each in systems]
    labels, codes = _encode_labels(given.target, systems)
    if positive is not None:
        _require_one_of_two(positive, labels)

    def prepare(order: list[int]) -> Prepared:
        classes, place = tuple(str(labels[code]) for code in order), np.argsort(order)
        second = 1 if len(classes) == 2 else None
        metrics = classification_metrics(classes, second, MetricSettings())
        if name not in metrics:
            instead = [each for each in metrics if each.startswith(name.split("_")[0])]
            raise InputError(
                f"{name} is not measured for {len(classes)} classes. "
                f"Choose from {quote_names(instead or metrics, limit=12)}."
            )
        payloads = []
        for system, predicted in zip(systems, codes[1:], strict=True):
            decisions = None if predicted is None else place[predicted]
            payloads.append(_join(classes, place[codes[0]], decisions, system.score, order))
        return metrics[name], payloads

    if len(labels) > 2:
        return prepare(list(range(len(labels))))
    if (code := _find_positive(labels, positive)) is not None:
        return prepare([1 - code, code])
    first, second = prepare([0, 1]), prepare([1, 0])
    for one, other in zip(first[1], second[1], strict=True):
        if one.scores is not None or first[0].value(one) != second[0].value(other):
            raise InputError(
                f"Say which of {quote_names(labels)} is the positive class: positive={labels[1]!r}."
            )
    return first


def _encode_labels(target: Array, systems: Sequence[SystemArrays]) -> tuple[list[Any], list[Any]]:
    """Return the sorted labels, and the codes of the target and of each system's prediction."""
    arrays = [target, *(each.prediction for each in systems if each.prediction is not None)]
    for values, name in zip(arrays, ["target", "prediction", "prediction"], strict=False):
        require_complete(require_flat(values, name), name)
        if values.dtype.kind == "f" and (values % 1).any() and not np.isin(values, target).all():
            raise InputError(f"{name} holds fractions, not labels. Give probabilities as score=.")
    if len({isinstance(values[0], str) for values in arrays}) > 1:
        raise InputError("One of target and prediction holds texts, and the other numbers.")
    found, joined = encode(np.concatenate(arrays))
    if found.dtype.kind == "f" and not (found % 1).any():
        found = found.astype(np.int64)
    labels = found.tolist()
    if len(labels) > max(len(target) // 2, 1000):
        raise InputError(f"There are {len(labels):,} different labels. For a quantity, try mae.")
    if labels in ([0], [1]):
        labels, joined = [0, 1], joined + labels[0]
    elif len(labels) < 2:
        raise InputError(f"Every label is {labels[0]!r}. Write two classes as 0 and 1.")
    parts = iter(np.split(joined, len(arrays)))
    return labels, [next(parts), *(None if s.prediction is None else next(parts) for s in systems)]


def _find_positive(labels: list[Any], stated: object) -> int | None:
    """Return the position of the positive one of two labels, or None if they do not tell."""
    if stated is not None:
        return labels.index(stated)
    if labels in ([0, 1], [-1, 1]):
        return 1
    from testonce.data.labels import find_evident_positive

    texts = [str(label) for label in labels]
    return None if (found := find_evident_positive(texts)) is None else texts.index(found)


def _join(
    classes: tuple[str, ...],
    target: Ints,
    decisions: Ints | None,
    score: Array | None,
    order: list[int],
) -> ClassificationPredictions:
    """Build a payload. `order` gives each class's column in a `score` of two dimensions."""
    payload = ClassificationPredictions(
        classes, target, target, positive=1 if len(classes) == 2 else None
    )
    if score is None:
        if decisions is None:
            raise InputError("Give the predictions to measure, as prediction or as score.")
        return replace(payload, prediction=decisions)
    scores: Floats = to_numbers(score, "score")
    probabilistic = bool(scores.min() >= -1e-6 and scores.max() <= 1 + 1e-6)
    if scores.ndim == 1 and len(classes) == 2:
        scores = np.column_stack([1 - scores if probabilistic else -scores, scores])
    elif scores.shape[1:] == (len(classes),):
        scores = scores[:, order]
    else:
        raise InputError(
            f"score has the shape {scores.shape}, but there are {len(classes)} classes. Give it a "
            "column for each, in the sorted order of the labels."
        )
    if decisions is None:
        decisions = (
            scores.argmax(axis=1) if len(classes) > 2 else 1 * (scores[:, 1] >= scores[:, 0])
        )
    return replace(payload, prediction=decisions, scores=scores, probabilistic=probabilistic)
