"""The rows of each cluster, under the names that the report gives them."""

import numpy as np
import pandas as pd

from testonce.core.arrays import Ints
from testonce.data.labels import sorted_labels
from testonce.metrics.clustered import Clustered

NOISE = "(noise)"


def members(payload: Clustered, most: int) -> dict[str, Ints]:
    """The `most` largest clusters in reading order, and then any noise."""
    names = pd.Series(payload.prediction).astype(str)[~payload.noise]
    sizes = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    found = {n: names.index[names == n].to_numpy() for n in sorted_labels(sizes.index[:most])}
    return found | ({NOISE: np.flatnonzero(payload.noise)} if payload.noise.any() else {})


def cluster_count(payload: Clustered) -> int:
    return len(pd.unique(payload.prediction[~payload.noise]))


def only_largest(payload: Clustered, most: int) -> str | None:
    count = cluster_count(payload)
    return f"These are the {most} largest of {count:,} clusters." if count > most else None


def title(name: str) -> str:
    return "Noise" if name == NOISE else f"Cluster {name}"
