"""Predict rows with every system and seed, and gather the results into `Outputs`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.binning import assign_groups
from testonce.core.errors import IncomparableError
from testonce.core.outputs import Outputs, Sample
from testonce.core.types import Ints
from testonce.data.rows import Rows
from testonce.inspection.context import ModelPredictor
from testonce.metrics.custom import check_functions
from testonce.metrics.row_columns import attach_columns
from testonce.runtime.system import Head, Model
from testonce.splitting.base import TEST
from testonce.stats.resampling import time_blocks
from testonce.tasks.base import Predictor, Task
from testonce.tasks.protocols import Comparable
from testonce.training.learner import Learner

Predictors = Mapping[str, Mapping[int, Predictor[Any]]]
"""Predictors by system and seed."""

GROUP_HISTORY = "(group history)"
"""The subgroup column that tells returning groups from new ones."""


def make_predictor(learner: Learner[Any], model: Model, head: Head) -> Predictor[Any]:
    """Return the function from rows to a payload for this model and head."""
    return ModelPredictor(learner.with_history(model), partial(learner.payload, head))


def make_deployed_predictor(predictors: Predictors) -> Predictor[Any]:
    """Return the predictor of the model to deploy: the first system's first seed."""
    return next(iter(next(iter(predictors.values())).values()))


def predict_all(predictors: Predictors, rows: Rows) -> dict[str, dict[int, Any]]:
    """Return the payloads for these rows, by system and seed."""
    return {
        name: {seed: each(rows.frame) for seed, each in seeds.items()}
        for name, seeds in predictors.items()
    }


def gather_outputs(
    task: Task[Any],
    partition: str,
    rows: Rows,
    payloads: Mapping[str, Mapping[int, Any]],
    *,
    reference: Rows,
    returning: Ints | None = None,
    folds: Ints | None = None,
) -> Outputs[Any]:
    """Join payloads to their rows' resampling units and subgroups.

    `reference` gives the bins of numeric subgroups, so that all partitions share them.
    """
    require_comparable(task, payloads)
    subgroups = {
        name: assign_groups(rows.frame[name], reference.frame[name])
        for name in rows.roles.subgroups
    }
    if returning is not None:
        is_returning = np.isin(rows.positions, returning)
        subgroups[GROUP_HISTORY] = np.where(is_returning, "returning", "new").astype(object)
    metrics, sample = task.metrics.values(), make_sample(task, rows, folds)
    systems = {
        name: {seed: attach_columns(each, metrics, rows.frame) for seed, each in seeds.items()}
        for name, seeds in payloads.items()
    }
    outputs = Outputs(partition, sample, systems, subgroups, rows.ids)
    if partition != TEST or rows is reference:  # a look that is spent keeps its other metrics
        check_functions(metrics, outputs.seeds[0], sample.weights)
    return outputs


def require_comparable(
    task: Task[Any], payloads: Mapping[str, Mapping[int, Any]]
) -> dict[str, str]:
    """Raise if the primary metric cannot compare the systems. Return the others that cannot."""
    if not isinstance(task, Comparable):
        return {}
    reasons = task.incomparable_metrics(
        [each for seeds in payloads.values() for each in seeds.values()]
    )
    if (primary := task.primary.name) in reasons:
        raise IncomparableError(
            f"{task.metrics[primary].title} does not compare: {reasons[primary]}."
        )
    return reasons


def make_sample(task: Task[Any], rows: Rows, folds: Ints | None = None) -> Sample:
    """Return how these rows are resampled: by the task's units, in time blocks, or one by one."""
    weights, units, unit_kind = task.sampling(rows)
    if units is not None:
        return Sample(rows.positions, pd.factorize(units)[0], unit_kind, weights, folds)
    if rows.times is not None:
        return Sample(rows.positions, time_blocks(rows.times), "block", weights, folds)
    # Numbered as they come, so that the file's order cannot change a resample.
    return Sample(rows.positions, pd.factorize(rows.positions)[0], "row", weights, folds)
