"""Build payloads from arrays as `testonce score` does, for any task, but without a run."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.compose import compose
from testonce.config.keys import task_restrictions
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.outputs import Outputs
from testonce.core.types import Array
from testonce.measuring.arrays import GivenArrays
from testonce.recording.predictions import gather_outputs
from testonce.recording.values import RunRequest
from testonce.splitting.base import TEST
from testonce.stages.external import prepare_unsplit
from testonce.stages.read import read_data
from testonce.tasks.base import Task
from testonce.tasks.registry import TASKS, get_task_class

_SYSTEMS = ("first", "second")


def prepare_task(
    name: str, stated: str | None, given: GivenArrays, settings: Mapping[str, Any]
) -> tuple[Task[Any], Outputs[Any]]:
    """Read the arrays as the task that is stated, or else as one that has a metric of this name.

    Lists in the target may be labels, tags or references, so each such task is tried on them.
    """
    target = given.target
    has_lists = target.ndim > 1 or isinstance(target[0], list | tuple | set | np.ndarray)
    tasks = [stated] if stated else islice(_find_tasks(name), None if has_lists else 1)
    read, refusals = {}, []
    for task in tasks:
        try:
            read[task] = _read_as_task(name, task, given, settings)
        except InputError as error:
            refusals.append(f"As task={task}: {error}")
    if len(read) > 1:
        raise InputError(f"{name} is a metric of {quote_names(read)}. Say which in task=.")
    if not read:
        raise InputError(" ".join(refusals))
    return next(iter(read.values()))


def _find_tasks(name: str) -> Iterator[str]:
    """Yield the tasks that have a metric of this name, or raise InputError if none has."""
    known = set[str]()
    for task in TASKS:
        families = get_task_class(task).traits.metric_families().values()
        known |= (names := {metric.name for family in families for metric in family})
        if _generalise(name) in map(_generalise, names):
            yield task
    if _generalise(name) not in map(_generalise, known):
        raise InputError(f"There is no metric {name!r}. {suggest_name(name, sorted(known))}")


def _generalise(name: str) -> str:
    """Drop a metric's label and cut-off, as in `recall/spam` and `ndcg_at_3`."""
    return re.sub(r"(?<=_at_)\w+$|(?<=^rouge)\d+|(?<=/).*", "k", name)


def _read_as_task(
    name: str, task_name: str, given: GivenArrays, settings: Mapping[str, Any]
) -> tuple[Task[Any], Outputs[Any]]:
    """Put the arrays in a table, and let the task read it as predictions from elsewhere."""
    frame, data = _tabulate(task_name, given)
    layers = [parse_mapping({"task": task_name, "metric": name, "data": data})]
    config = compose([*layers, parse_mapping(settings)])
    request = RunRequest("score", config, frame)
    unsplit = prepare_unsplit(request, read_data(request))
    task, rows = unsplit.task, unsplit.rows
    return task, gather_outputs(task, TEST, rows, unsplit.payloads, reference=rows)


def _tabulate(task: str, given: GivenArrays) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a table of the arrays, and the `data` settings that name its columns."""
    columns: dict[str, Any] = dict(given.columns)

    def add(name: str, values: Array) -> list[str]:
        """Add an array as one column or, if it is a matrix of numbers, as several."""
        if values.ndim == 1 or values.dtype.kind not in "biuf":
            cells = [list(x) if isinstance(x, set | tuple) else x for x in values.tolist()]
            columns[name] = values if values.dtype.kind in "biuf" else pd.Series(cells)
            return [name]
        names = [f"{name}{label}" for label in labels[: values.shape[1]]]
        columns.update(zip(names, values.T, strict=True))
        return names

    labels = _list_labels(given)
    targets = add("" if given.target.ndim > 1 and labels else "target", given.target)
    data: dict[str, Any] = {"target": targets if len(targets) > 1 else targets[0]}
    for name, system in zip(_SYSTEMS, given.systems, strict=False):
        if system.prediction is not None:
            data.setdefault("prediction", []).extend(add(f"{name}_", system.prediction))
        if system.score is not None:
            add(f"score_{name}_", system.score)
            data.setdefault("score", []).append(f"score_{name}_")
    if given.weights is not None:
        [data["weight"]] = add("(weight)", given.weights)
    marks = dict(task_restrictions())
    if marks["data.series"].allows(task):
        series = np.zeros(len(given.target)) if given.groups is None else given.groups
        [data["series"]] = add("(group)", series)
        [data["time"]] = add("(step)", pd.Series(series).groupby(series).cumcount().to_numpy())
    elif marks["data.query"].allows(task):
        if given.groups is None:
            raise InputError("A metric of lists needs each row's query. Give those as groups=.")
        [data["query"]] = add("(query)", given.groups)
        [data["item"]] = add("(item)", np.arange(len(given.target)))
        data["score"] = data.get("score") or data.pop("prediction", [])
    elif given.groups is not None:
        [data["group"]] = add("(group)", given.groups)
    return pd.DataFrame(columns), data


def _list_labels(given: GivenArrays) -> list[Any]:
    """Return what the columns of a matrix stand for: the target's columns, or its sorted labels."""
    target = given.target
    if target.ndim > 1:
        names = given.target_names or range(target.shape[1])
        return list(names) if target.dtype.kind in "biuf" else []
    if all(each.score is None or each.score.ndim == 1 for each in given.systems):
        return []
    cells = (x if isinstance(x, list | tuple | set) else [x] for x in target.tolist())
    return sorted({label for labels in cells for label in labels})
