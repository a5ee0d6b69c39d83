"""Store and load the summaries of the development rows that monitoring compares new rows with.

They are stored at the freeze, since the rows themselves may not last.
"""

import gzip
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from testonce.core.binning import (
    MAX_UNBINNED_VALUES,
    assign_groups,
    find_round_edges,
    to_ordered_array,
)
from testonce.core.errors import InputError
from testonce.core.outputs import MISSING
from testonce.core.types import Array, Floats, Hashes, Value
from testonce.data.hashing import hash_cells, hash_rows
from testonce.data.rows import Rows
from testonce.recording.column_pairs import Codebook, ColumnPairs
from testonce.recording.distributions import (
    MAX_LEVELS,
    LevelSummary,
    NumberSummary,
    TextSummary,
    WordIndex,
    count_levels,
    subsample,
)
from testonce.runtime.columns import CALENDAR_PARTS, Column
from testonce.stats.two_sample import WeightedUnits
from testonce.tracking.runs import Run
from testonce.utils.files import write_atomically

SUMMARIES, HASHES = "reference/columns.json.gz", "reference/rows.npz"
PAIRS = "reference/pairs.npz"
_MAX_CELLS, _MIN_ROWS = 10_000_000, 2000


class FeatureSummary(Value):
    """The distribution of one feature."""

    column: Column
    missing: float
    """The share of rows that have no value."""
    values: NumberSummary | LevelSummary | TextSummary | None
    """None for a date or a part of one, since it moves on, and for a category of endless levels."""


class SubgroupBins(Value):
    """The bins of a subgroup column of numbers or dates."""

    edges: list[float]
    names: list[str]

    def assign(self, cells: pd.Series) -> Array:
        """Return the name of each cell's bin."""
        values = to_ordered_array(cells)
        if values is None:
            return np.full(len(cells), MISSING, dtype=object)
        names = np.array(self.names, dtype=object)
        found = names[np.searchsorted(self.edges, values.astype(np.float64), side="right")]
        return np.where(cells.isna(), MISSING, found)


class DriftReference(Value):
    """The summaries of all features and subgroup columns of the development rows."""

    format: Literal[1] = 1
    rows: int
    n: float
    """The effective number of the rows that were summarised."""
    row_worth: float
    """How much of an independent row each is worth, given its group."""
    features: list[FeatureSummary]
    subgroups: dict[str, SubgroupBins | None]

    @classmethod
    def from_rows(cls, rows: Rows, weights: Floats | None = None) -> Self:
        """Summarise rows. `weights` bring them to the mix that is expected in deployment."""
        codes = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
        max_rows = max(_MAX_CELLS // max(len(rows.roles.features), 1), _MIN_ROWS)
        sample = subsample(len(rows), max_rows)
        units, frame = WeightedUnits.of(codes, weights).take(sample), rows.frame.iloc[sample]
        return cls(
            rows=len(rows),
            n=units.effective_size,
            row_worth=WeightedUnits.of(codes).effective_size / len(rows),
            # Levels are counted on every row, or a rare one would later pass for new.
            features=[
                summarise_feature(column, rows.frame[column.name], WeightedUnits.of(codes, weights))
                if column.kind == "category" and len(sample) < len(rows)
                else summarise_feature(column, frame[column.name], units)
                for column in rows.roles.features
            ],
            subgroups={name: _subgroup_bins(rows.frame[name]) for name in rows.roles.subgroups},
        )


def hash_features_and_roles(
    frame: pd.DataFrame, features: Iterable[str] | None, **roles: str | None
) -> dict[str, Hashes]:
    """Return each row's hash of its features, and of its cell for each role that has a column."""
    hashes = {role: hash_cells(frame[name]) for role, name in roles.items() if name is not None}
    return hashes if features is None else hashes | {"features": hash_rows(frame, features)}


def store_reference(folder: Path, rows: Rows, weights: Floats | None, *, with_names: bool) -> None:
    """Write the summaries, the hashes and the counts by pair of columns into `folder`.

    Unless `with_names`, common categories and words are stored as hashes too.
    """
    roles = rows.roles
    if weights is not None and rows.weights is not None:
        weights = weights / rows.weights  # later rows are counted without data.weight too
    hashes = hash_features_and_roles(
        rows.frame, roles.named() or None, id=roles.id, time=roles.time, group=roles.group
    )
    reference = DriftReference.from_rows(rows, weights)
    groups = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
    pairs = ColumnPairs.count(
        build_codebook(reference.features), rows.frame, WeightedUnits.of(groups, weights)
    )
    write_atomically(folder / PAIRS, pairs.to_bytes())
    if not with_names:
        reference = reference.model_copy(
            update={"features": [*map(drop_names, reference.features)]}
        )
    summaries = reference.model_dump_json().encode()
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **hashes)
    write_atomically(folder / HASHES, packed.getvalue())
    write_atomically(folder / SUMMARIES, gzip.compress(summaries, compresslevel=1))


def load_reference(run: Run) -> tuple[DriftReference, dict[str, Hashes]]:
    """Return a run's summaries, and the hashes of its development rows."""
    try:
        summaries, hashes = run.read(SUMMARIES), run.read(HASHES)
    except InputError as error:
        raise InputError(
            f"Run {run.id} stored no reference to compare new rows with. Retrain to get one."
        ) from error
    try:
        reference = DriftReference.model_validate_json(gzip.decompress(summaries))
    except ValidationError as error:
        raise InputError(f"Run {run.id} was written by a newer testonce. Upgrade.") from error
    with np.load(io.BytesIO(hashes), allow_pickle=False) as arrays:
        return reference, dict(arrays)


def load_column_pairs(run: Run) -> ColumnPairs | None:
    """Return the counts by pair of a run's development columns, or None if it stored none."""
    try:
        data = run.read(PAIRS)
    except InputError:
        return None
    return ColumnPairs.from_bytes(data)


def build_codebook(features: Iterable[FeatureSummary]) -> Codebook:
    """Return the summaries of those features that hold numbers or categories."""
    return {
        each.column.name: each.values
        for each in features
        if isinstance(each.values, NumberSummary | LevelSummary) and each.values.n
    }


def summarise_feature(column: Column, cells: pd.Series, units: WeightedUnits) -> FeatureSummary:
    """Summarise one feature's typed cells."""
    gaps = np.asarray(pd.isna(cells.array))
    missing = units.share(gaps)
    if missing:
        cells, units = cells[~gaps], units.take(~gaps)
    values: NumberSummary | LevelSummary | TextSummary | None = None
    if column.part in CALENDAR_PARTS:
        return FeatureSummary(column=column, missing=missing, values=None)
    if column.kind in ("number", "boolean"):
        values = NumberSummary.from_values(cells.to_numpy(dtype=np.float64), units)
    elif column.kind == "text" and len(cells):
        values = WordIndex(cells, units).summary()
    elif column.kind == "category" and 0 < cells.nunique() <= MAX_LEVELS:
        values = count_levels(cells, units)
    return FeatureSummary(column=column, missing=missing, values=values)


def drop_names(feature: FeatureSummary) -> FeatureSummary:
    """Return the summary without the text of any category or word."""
    values = feature.values
    if isinstance(values, LevelSummary):
        values = values.model_copy(update={"names": {}})
    elif isinstance(values, TextSummary):
        values = values.model_copy(update={"words": values.words.model_copy(update={"names": {}})})
    return feature.model_copy(update={"values": values})


def _subgroup_bins(cells: pd.Series) -> SubgroupBins | None:
    values = to_ordered_array(cells.dropna())
    if values is None or len(np.unique(values)) <= MAX_UNBINNED_VALUES:
        return None
    edges = find_round_edges(values, (0.25, 0.5, 0.75))
    names = assign_groups(pd.Series(np.concatenate([[values.min()], edges])), cells)
    return SubgroupBins(edges=edges.astype(np.float64).tolist(), names=names.tolist())
