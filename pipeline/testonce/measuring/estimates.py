"""Provide `measure` and `measure_difference`."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from testonce.config.custom_metrics import Function
from testonce.config.evaluation import MetricSettings
from testonce.core.errors import InputError
from testonce.core.estimate import Comparison, Estimate
from testonce.core.outputs import Outputs
from testonce.measuring import direct
from testonce.measuring.arrays import GivenArrays
from testonce.metrics.aliases import canonical_name
from testonce.metrics.base import Metric
from testonce.metrics.custom import check_functions
from testonce.stats.estimates import estimate
from testonce.stats.paired import compare_all

Values = ArrayLike | list[Any]
"""A value for each row: a list, an array, a tensor, or a column or table of any library."""


def measure(
    metric: str | Function,
    target: Values,
    prediction: Values | None = None,
    *,
    score: Values | None = None,
    groups: Values | None = None,
    weights: Values | None = None,
    columns: Mapping[str, Values] | None = None,
    positive: object = None,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Estimate:
    """Estimate one metric with its 95% interval. It writes nothing, and needs no store.

    Parameters
    ----------
    metric : str or callable
        A built-in metric's name, a function `f(target, prediction, **columns)`, or a scikit-learn
        scorer.
    target : array-like
        The true labels, numbers or texts. A row may have a list, such as its references or tags.
    prediction : array-like, optional
        What the system predicted for each row.
    score : array-like, optional
        The positive class's score, or a column for each class in the sorted order of the labels.
    groups : array-like, optional
        Rows with one value are resampled together. For ranking it is the query, and for
        forecasting the series, whose rows are in the order of time.
    weights : array-like, optional
        Each row's weight.
    columns : dict of str to array-like, optional
        Further arrays for a function, by its argument; or the features of a clustering.
    positive : optional
        The positive one of two labels, where they do not tell. A function then gets 0 and 1.
    task : str, optional
        The task whose metric is meant. Default: found from the name and the target.
    settings : dict, optional
        Config keys that define a built-in metric, such as `{"metrics.beta": 0.5}`.

    Returns
    -------
    Estimate
        It has `value` and `ci`. Where either is None, `reason` says why.

    Raises
    ------
    InputError
        If there is no such metric, the arrays do not suit it, or the function fails.

    Examples
    --------
    >>> import testonce
    >>> found = testonce.measure("accuracy", [0, 1, 1, 0] * 25, [0, 1, 0, 0] * 25)
    >>> found.value, [round(limit, 2) for limit in found.ci]
    (0.75, [0.66, 0.82])
    """
    given = GivenArrays.check(target, {"": (prediction, score)}, groups, weights, columns)
    # One estimate has no direction to get wrong, so that of a function is not checked.
    higher = True if callable(metric) else None
    declared, outputs, resampling = _prepare(metric, given, positive, task, settings, higher)
    return estimate({"": declared}, outputs.seeds, outputs.sample, resampling)[""]


def measure_difference(
    metric: str | Function,
    target: Values,
    first: Values,
    second: Values,
    *,
    input: Literal["prediction", "score"] = "prediction",
    groups: Values | None = None,
    weights: Values | None = None,
    columns: Mapping[str, Values] | None = None,
    positive: object = None,
    higher_is_better: bool | None = None,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Comparison:
    """Test whether two systems differ on the same rows. It writes nothing, and needs no store.

    Parameters
    ----------
    metric, target, groups, weights, columns, positive, task, settings
        As for `measure`.
    first, second : array-like
        The two systems' outputs.
    input : {"prediction", "score"}, default "prediction"
        What the outputs are. A metric that reads only scores takes them as such.
    higher_is_better : bool, optional
        The direction of a function. Default: true, unless its name says that it is a loss.

    Returns
    -------
    Comparison
        It has `difference`, which is first minus second, with its `ci` and `p`. `verdict` says
        whether the first is `better`, `worse` or `not distinguishable`.

    Raises
    ------
    InputError
        As for `measure`, and if a function's direction is in doubt.

    Examples
    --------
    >>> import testonce
    >>> truth = [0, 1, 1, 0] * 25
    >>> found = testonce.measure_difference("accuracy", truth, truth, [0, 1, 0, 0] * 25)
    >>> found.difference, found.verdict, found.method
    (0.25, 'better', 'McNemar, exact')
    """
    if input not in ("prediction", "score"):
        raise InputError(f"input is 'prediction' or 'score', not {input!r}.")
    if higher_is_better is not None and not callable(metric):
        raise InputError(f"{metric} has its own direction. Remove higher_is_better.")
    systems = {
        name: (None, output) if input == "score" else (output, None)
        for name, output in (("first", first), ("second", second))
    }
    given = GivenArrays.check(target, systems, groups, weights, columns)
    declared, outputs, resampling = _prepare(
        metric, given, positive, task, settings, higher_is_better
    )
    if len(outputs.systems) != 2:
        raise InputError(f"{declared.name} does not compare two systems.")
    [found] = compare_all(declared, outputs, resampling, every_pair=False)
    return found.model_copy(update={"a": "first", "b": "second"})


def _prepare(
    metric: str | Function,
    given: GivenArrays,
    positive: object,
    task: str | None,
    settings: Mapping[str, Any] | None,
    higher_is_better: bool | None,
) -> tuple[Metric[Any], Outputs[Any], MetricSettings]:
    """Return the metric, the systems' payloads, and the settings of resampling."""
    if callable(metric):
        if task or settings:
            raise InputError(
                "task and settings are for built-in metrics. Give a function its "
                "constants with functools.partial."
            )
        prepared = direct.prepare_function(metric, given, positive, higher_is_better)
    elif not isinstance(metric, str):
        raise InputError('Give the metric first, as in measure("accuracy", target, prediction).')
    else:
        name, prepared = canonical_name(metric), None
        is_plain = given.target.ndim == 1 and not isinstance(given.target[0], list | tuple | set)
        if is_plain and not (settings or given.columns):
            if task in (None, "classification"):
                prepared = direct.prepare_classification(name, given, positive)
            if prepared is None and task in (None, "regression") and positive is None:
                prepared = direct.prepare_regression(name, given)
        if prepared is None:
            from testonce.measuring.through_tasks import prepare_task

            stated = {
                **(settings or {}),
                **({} if positive is None else {"data.positive": positive}),
            }
            found, outputs = prepare_task(name, task, given, stated)
            declared = found.metrics.get(name) or found.directed_metric(name, "metric")
            return declared, outputs, found.config.metrics
    assert prepared is not None
    declared, payloads = prepared
    for payload in payloads:
        check_functions([declared], payload, given.weights)
    systems = {str(number): {0: payload} for number, payload in enumerate(payloads)}
    return declared, Outputs("", given.sample, systems), MetricSettings()
