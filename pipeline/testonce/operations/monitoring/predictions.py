"""The predictions for new rows: as they were served, or from the champion."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.core.arrays import Ints
from testonce.core.errors import InputError
from testonce.data.predictions import Predictions
from testonce.metrics.classified import Classified
from testonce.operations.monitoring.arrivals import Arrivals
from testonce.operations.monitoring.champion import Watched
from testonce.runtime.decisions import ClassHead
from testonce.runtime.system import System
from testonce.stages.freezing import thaw_deployed
from testonce.training.heads import classify

_BATCH = 20_000


def served(
    arrivals: Arrivals, watched: Watched, rows: Ints, truth: Ints, *, unpickle: bool
) -> tuple[Classified, list[str]]:
    """The logged predictions, and their columns."""
    target = watched.record.data.target
    made = Predictions.find(arrivals.table, arrivals.settings, arrivals.roles.get("target", target))
    if len(made.systems) > 1 or arrivals.settings.seed is not None:
        raise InputError("monitor reads one system: give one data.prediction or data.score.")
    blank = pd.DataFrame({target: [None] * len(rows)})
    payload = replace(watched.task.read(made, made.systems[0], rows)(blank), target=truth)
    if made.systems[0].prediction is None and payload.scores is not None:
        rule = _head(
            thaw_deployed(watched.run, unpickle=unpickle)
        ).rule  # served scores are calibrated
        payload = replace(payload, prediction=rule.decide(payload.scores))
    return payload, made.columns


def scored(
    arrivals: Arrivals, watched: Watched, rows: Ints, truth: Ints, *, unpickle: bool
) -> Classified | None:
    """None if a column that the champion needs is gone."""
    system = thaw_deployed(watched.run, unpickle=unpickle)
    arrivals.add(system.columns)
    if any(column.name in arrivals.absent for column in system.columns):
        return None
    frame = pd.DataFrame(arrivals.cells)
    batches = np.array_split(rows, len(rows) // _BATCH + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            response = np.concatenate([system.model.respond(frame.iloc[b]) for b in batches])
    except Exception as error:  # it runs the user's code
        raise InputError(
            f"The champion cannot score {arrivals.table.source}: {type(error).__name__}: {error}. "
            "Correct the rows, or give what was served in data.prediction."
        ) from error
    return classify(_head(system), response, truth)


def _head(system: System) -> ClassHead:
    assert isinstance(system.head, ClassHead)
    return system.head
