"""Describe a tagging problem by its entity types and its scheme of tags."""

from collections.abc import Iterable
from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.tagging import TaggingPredictions, read_entities
from testonce.runtime.entities import parse_tag, split_items
from testonce.tasks.base import TaskProblem
from testonce.tasks.tagging.io import TaggedTable


class TaggingProblem(TaskProblem):
    """What the references say of the entities and their tags."""

    types: list[str]
    scheme: str
    """IOB2, IOE2 or IOBES: the well-formed tags of strict mode, and those that are written."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Inspect the references. Refuse strict mode if it would drop most of their entities."""
        entities = [entity for tags in rows.target for entity in read_entities(tags)]
        if not entities:
            raise InputError(f"{rows.roles.target!r} marks no entity. Check the true tags.")
        scheme = infer_scheme(rows.target)
        if config.tagging.strict and 2 * count_malformed(rows.target, scheme) > len(entities):
            raise InputError(
                f"Most true entities are not well formed in {scheme}, as where I- opens them, so "
                "tagging.strict would leave them out. Remove it, or convert the tags to IOB2."
            )
        types = sorted({entity.type for entity in entities})
        return cls(target=rows.roles.target, types=types, scheme=scheme, metrics_by="type")

    def payload(
        self, config: Config, target: pd.Series, prediction: pd.Series, table: Table | None = None
    ) -> TaggingPredictions:
        """Join true and predicted tags, each a text of `join_items`."""
        return TaggingPredictions(
            tuple(self.types),
            target.fillna("").to_numpy(dtype=object),
            prediction.to_numpy(dtype=object),
            self.scheme if config.tagging.strict else None,
            table.training_entities if isinstance(table, TaggedTable) else None,
        )


def infer_scheme(sentences: Iterable[str]) -> str:
    """Name the scheme by the positions that the tags use."""
    positions = {parse_tag(tag)[0] for tags in set(sentences) for tag in split_items(tags)}
    if "S" in positions or {"B", "E"} <= positions:
        return "IOBES"
    return "IOE2" if "E" in positions else "IOB2"


def count_malformed(sentences: Iterable[str], scheme: str) -> int:
    """Count the entities that conlleval reads, and that are not well formed in `scheme`."""
    return sum(len(read_entities(tags)) - len(read_entities(tags, scheme)) for tags in sentences)
