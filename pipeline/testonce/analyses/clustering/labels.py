"""The clusters beside the labels, and which of ARI and NMI suits their sizes."""

import numpy as np
import pandas as pd

from testonce.analyses.clustering.members import cluster_count, members, only_largest, title
from testonce.analyses.context import Context
from testonce.analyses.phrases import note
from testonce.core.section import Cell, Section, Table
from testonce.metrics.clustered import Clustered

_TITLE = "Clusters and labels"
_MOST_CLUSTERS = 12
_MOST_LABELS = 30
_UNEVEN = 3
_ROWS_A_CELL = 5


def against_labels(context: Context[Clustered]) -> Section:
    payload = context.outputs.seeds[0]
    if not payload.labelled.any():
        reason = "No row has a label. To compare clusters with labels, name them in data.target."
        return Section(title=_TITLE, status="not_applicable", text=[reason])
    sizes = pd.Series(payload.target).value_counts().sort_index()
    listed, shown = sizes.nlargest(_MOST_LABELS).sort_index(), members(payload, _MOST_CLUSTERS)
    rows: list[list[Cell]] = [
        [str(label), size, *(int(np.sum(payload.target[own] == label)) for own in shown.values())]
        for label, size in listed.items()
    ]
    table = Table(
        name="contingency",
        title="Rows by label and cluster",
        columns=[context.rows.roles.target, "Rows", *map(title, shown)],
        rows=rows,
        note=note(
            only_largest(payload, _MOST_CLUSTERS),
            f"The labels are the {len(rows)} commonest." if len(rows) < len(sizes) else None,
        ),
    )
    return Section(title=_TITLE, text=[_advice(sizes, payload)], tables=[table])


def _advice(sizes: pd.Series, payload: Clustered) -> str:
    span = f"The labels' classes have {sizes.min():,} to {sizes.max():,} rows."
    measured_together = sizes.sum() / len(pd.unique(payload.fits))
    if measured_together < _ROWS_A_CELL * len(sizes) * cluster_count(payload):
        return (
            f"{span} Read the adjusted Rand index: with so few rows for each pair of label and "
            "cluster, chance alone raises normalised mutual information."
        )
    if sizes.max() > _UNEVEN * sizes.min():
        return (
            f"{span} With sizes so uneven, read normalised mutual information: the adjusted Rand "
            "index counts pairs, so it hardly sees the small classes."
        )
    return f"{span} With sizes so alike, read the adjusted Rand index, for which chance is 0."
