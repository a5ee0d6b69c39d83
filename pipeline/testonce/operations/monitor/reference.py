"""Hold what a period is tested for drift from: the champion's rows, or an earlier period."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd

from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.predictions import PredictionMonitor
from testonce.operations.monitor.signals import Signal
from testonce.recording.column_pairs import ColumnPairs
from testonce.recording.distributions import LevelSummary
from testonce.recording.drift_reference import (
    FeatureSummary,
    build_codebook,
    drop_names,
    load_column_pairs,
    summarise_feature,
)
from testonce.stats.relations import compare_relations
from testonce.stats.two_sample import WeightedUnits

_RELATIONS = "Relations between columns"


@dataclass(frozen=True)
class Reference:
    """The summaries of the earlier features, of their relations and of their predictions."""

    name: str
    features: list[FeatureSummary]
    n: float
    """The effective number of rows."""
    pairs: ColumnPairs | None
    predictions: PredictionMonitor | None

    @classmethod
    def of_champion(cls, champion: MonitoredModel, predictions: PredictionMonitor) -> Self:
        """Take the champion's development rows, and its held-out predictions."""
        stored = champion.reference
        return cls(
            "champion", stored.features, stored.n, load_column_pairs(champion.run), predictions
        )

    def for_period(
        self,
        name: str,
        cells: pd.DataFrame,
        units: WeightedUnits,
        predictions: PredictionMonitor | None,
    ) -> Self:
        """Summarise a period's cells, in those of the champion's features that it has."""
        features = [
            _with_names_of(old, summarise_feature(old.column, cells[old.column.name], units))
            for old in self.features
            if old.column.name in cells
        ]
        pairs = ColumnPairs.count(build_codebook(features), cells, units)
        return type(self)(name, features, units.effective_size, pairs, predictions)

    def compare_relations(
        self, cells: pd.DataFrame, units: WeightedUnits, skipped: Collection[str], min_shift: float
    ) -> Iterator[Signal]:
        """Yield the signal for how the columns relate, unless there are not two to relate."""
        codebook = build_codebook(self.features)
        names = [name for name in codebook if name in cells and name not in skipped]
        if self.pairs is None:
            reason = "the champion stored no counts by pair of columns; the next one will"
            yield from [Signal(_RELATIONS, "relation", reason=reason)] if names[1:] else []
            return
        if len(names := [name for name in names if name in self.pairs.names]) < 2:
            return
        new = ColumnPairs.count({name: codebook[name] for name in names}, cells, units)
        if (change := compare_relations(self.pairs.select(names), new.pairs)) is None:
            yield Signal(_RELATIONS, "relation", reason="one side has too few rows")
            return
        one, other = (names[at] for at in change.pair)
        detail = f"{one!r} and {other!r} go together differently in {change.effect:.0%} of rows"
        yield Signal(_RELATIONS, "relation", change.effect, min_shift, change.p, detail=detail)


def _with_names_of(stored: FeatureSummary, summary: FeatureSummary) -> FeatureSummary:
    """Name only the values that the store holds already, since a summary's names may go there."""
    summary = drop_names(summary)
    if isinstance(stored.values, LevelSummary) and isinstance(summary.values, LevelSummary):
        present = {*summary.values.hashes}
        names = {key: name for key, name in stored.values.names.items() if key in present}
        return summary.model_copy(
            update={"values": summary.values.model_copy(update={"names": names})}
        )
    return summary
