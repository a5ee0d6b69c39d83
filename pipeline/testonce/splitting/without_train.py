"""Divide all rows between validation and test, for a model that comes fitted."""

from dataclasses import replace

import numpy as np

from testonce.config.data import SplitSettings
from testonce.core.types import Array
from testonce.data.rows import Rows
from testonce.splitting.base import TEST, TRAIN, VALIDATION, Split, choose_method
from testonce.splitting.describe import describe_set_aside, describe_split
from testonce.splitting.draw import draw_split

_NOTE = (
    "The model comes fitted, so no row is kept for training. split.keep_train=true keeps them out."
)


def draw_without_train(
    rows: Rows, settings: SplitSettings, strata: Array | None, pinned: Array | None
) -> Split:
    """Split the rows in two, in the proportion of `split.validation` to `split.test`.

    Unless it is by time, the validation and test rows of the ordinary split keep their partitions.
    A model that is later fitted on this table is then tested on rows that are still sealed.
    """
    if settings.test == 0:
        drawn = draw_split(rows, settings, strata)
        partition = _rename(drawn.partition, {TRAIN: VALIDATION})
    else:
        if pinned is None:
            pinned = _rename(draw_split(rows, settings, strata).partition, {TRAIN: ""})
        # Two parts are drawn as a train and a validation set, and then renamed.
        shares = {"validation": settings.test / (settings.validation + settings.test), "test": 0}
        cuts = {"validation_from": settings.test_from, "test_from": None}
        fixed = _rename(pinned, {VALIDATION: TRAIN, TEST: VALIDATION})
        drawn = draw_split(rows, settings.model_copy(update=shares | cuts), strata, fixed)
        partition = _rename(drawn.partition, {TRAIN: VALIDATION, VALIDATION: TEST})
    method = choose_method(rows, settings, has_classes=strata is not None)
    return replace(
        drawn,
        partition=partition,
        description=describe_split(rows, settings, method, partition),
        notes=[*describe_set_aside(partition), _NOTE],
    )


def _rename(partition: Array, names: dict[str, str]) -> Array:
    renamed = np.array(partition, dtype=object)
    for old, new in names.items():
        renamed[partition == old] = new
    return renamed
