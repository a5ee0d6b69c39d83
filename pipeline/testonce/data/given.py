"""Reading the table together with a split that was made elsewhere."""

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.arrays import Array
from testonce.core.errors import InputError
from testonce.data.kinds import as_written
from testonce.data.readers import read_table, read_tables
from testonce.data.table import Table

SET_ASIDE = "set_aside"

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    # As splits.parquet calls the rows that are in no partition.
    **dict.fromkeys(("no_label", "no_time", "rare_class", "gap", "immature", "thinned"), SET_ASIDE),
    **dict.fromkeys(("returning_group", "held_out_group", "bridging", SET_ASIDE), SET_ASIDE),
}


def read_with_split(
    settings: DataSettings, frame: pd.DataFrame | None
) -> tuple[Table, Array | None]:
    """The table, and each row's partition if the split is given."""
    if frame is None and settings.path is None and settings.loader is None:
        raise InputError("Name the data: testonce data.path=table.csv data.target=COLUMN.")
    if settings.test_path is not None:
        if settings.partition is not None or frame is not None or settings.path is None:
            raise InputError(
                "data.test_path goes with a file in data.path, and without data.partition."
            )
        table, counts = read_tables(settings, [settings.path, settings.test_path])
        return table, np.repeat(np.array(["train", "test"], dtype=object), counts)
    table = read_table(settings, frame)
    if settings.partition is None:
        return table, None
    column = table.find(settings.partition, "data.partition")
    written = as_written(table, column).fillna("")
    partition = written.str.casefold().map(_SPELLINGS)
    if (unknown := np.flatnonzero(partition.isna())).size:
        raise InputError(
            f"{table.where(unknown[0])}: {column!r} is {written.iloc[unknown[0]]!r}, but must be "
            "train, validation or test."
        )
    return table, partition.to_numpy(dtype=object)
