"""A table as a task reads it, with the settings that name its columns."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from testonce.config.data import DataSettings
from testonce.core.arrays import Array
from testonce.data.given import read_with_split
from testonce.data.table import Table

NO_TARGET = "(no target)"


@dataclass(frozen=True)
class Source:
    table: Table
    settings: DataSettings
    """As the user gave them, and naming any columns that the task made of its field's files."""
    given: Array | None = None
    """Each row's partition, where the split is not drawn."""

    @classmethod
    def of_table(cls, settings: DataSettings, frame: pd.DataFrame | None) -> Self:
        table, given = read_with_split(settings, frame)
        return cls(table, settings, given)

    def naming(self, **keys: Any) -> Self:
        return replace(self, settings=self.settings.model_copy(update=keys))

    def with_column(self, name: str, values: Any) -> Self:
        frame = self.table.frame.assign(**{name: values})
        return replace(self, table=replace(self.table, frame=frame))

    def without_target(self) -> Self:
        """A constant stands in for the target, so that rows are split and hashed as ever."""
        return self.with_column(NO_TARGET, 1).naming(target=NO_TARGET)
