"""Synthetic tables with and without a group or a time, and the search for those."""

import numpy as np
import pandas as pd

from testonce.api import read_sources
from testonce.config.compose import compose
from testonce.leakage.structure.search import find_structure
from testonce.recording.values import RunRequest
from testonce.splitting.draw import draw_split
from testonce.stages.read import read_data


def search(frame, target="y", task="regression", allowed=()):
    """Return the readings of a table's development rows, without a store."""
    data = {"path": frame.reset_index(drop=True), "target": target}
    layers, frame, _ = read_sources([], {"data": data, "task": task})
    request = RunRequest("run", compose(layers), frame)
    found = read_data(request)
    rows = found.dataset.rows
    drawn = draw_split(rows, request.config.split, found.task_type.traits.strata(rows))
    development = np.flatnonzero(drawn.partition != "test")
    return find_structure(
        rows.take(development),
        drawn.components[development],
        has_classes=task == "classification",
        allowed=allowed,
    )


def shuffled(frame, seed=0):
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def visits(people=40, each=10, seed=0):
    """Each person has a signature in the features, and a label that no feature explains."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), each)
    features = rng.normal(size=(people, 4))[person] + 0.2 * rng.normal(size=(len(person), 4))
    frame = pd.DataFrame(features.round(3), columns=list("abcd"))
    label = frame["a"] + 2 * rng.normal(size=people)[person] + 0.5 * rng.normal(size=len(person))
    names = rng.permutation(900)[:people] + 100
    return frame.assign(who=[f"P{name}" for name in names[person]], y=label.round(3))


def readings(rows=500, seed=0):
    """One row a day, with a level that wanders and a sensor whose drift gives the date away."""
    rng = np.random.default_rng(seed)
    step = np.arange(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)).round(3), columns=["a", "b"])
    level = 2 * np.sin(step * 14 / rows + rng.uniform(0, 6)) + 3 * step / rows
    return frame.assign(
        wear=(step / rows + 0.01 * rng.normal(size=rows)).round(4),
        when=pd.Timestamp("2021-01-01") + pd.to_timedelta(step, unit="D"),
        y=(frame["a"] + level + 0.3 * rng.normal(size=rows)).round(3),
    )


def independent(seed):
    """Return independent rows among columns that only look like structure, and their task.

    The size, the task, the noise, the decoys and the file's order all vary with the seed.
    """
    rng = np.random.default_rng(seed)
    rows = int(np.exp(rng.uniform(np.log(100), np.log(2000))))
    frame = pd.DataFrame(rng.normal(size=(rows, 4)).round(3), columns=list("abcd"))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1200, rows), unit="D")
    keys = rng.integers(0, rows // rng.integers(2, 10), rows)
    level = rng.integers(0, levels := rng.integers(10, 40), rows)
    decoys = [
        {"patient_id": keys},
        {"sample": [f"{key}_{row}" for row, key in enumerate(rng.permutation(keys))]},
        {"date": dates},
        {"year": dates.year, "month": dates.month, "day": dates.day},
        {"variety": [f"v{each}" for each in level]},
        {"age": (age := rng.integers(18, 80, rows))},
    ]
    for columns in decoys:
        if rng.random() < 0.5:
            frame = frame.assign(**columns)
    signal = frame["a"] + frame["b"] * frame["c"]
    signal += rng.normal(size=levels)[level] * ("variety" in frame) + age / 20 * ("age" in frame)
    signal += rng.choice([0.2, 1, 3]) * rng.normal(size=rows)
    task = str(rng.choice(["regression", "classification"]))
    if task == "classification":
        cuts = [[0.5], [0.85], [0.3, 0.7]][rng.integers(3)]
        signal = np.digitize(signal, signal.quantile(cuts))
    frame = frame.assign(y=signal)
    if rng.random() < 0.5:
        frame = frame.sort_values(rng.choice(["y", *frame.columns]), kind="stable")
    return frame, task
