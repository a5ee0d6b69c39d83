"""Thinning repeated templates out of train."""

import numpy as np

from testonce.core.arrays import Bools
from testonce.data.rows import Rows
from testonce.splitting.clusters import Links
from testonce.splitting.graph import rank_within
from testonce.splitting.identity import Classes, row_keys


def surplus_rows(
    rows: Rows, classes: Classes, links: Links, train: Bools, pinned: Bools, most: int
) -> Bools:
    """The training rows beyond `most` of one template and label. Pinned ones count, and stay."""
    templates = links.without_groups().without(~train).clusters()
    order = np.lexsort([row_keys(rows), ~pinned])
    ranks = rank_within(templates * len(classes.names) + classes.codes, order)
    return (ranks >= most) & ~pinned
