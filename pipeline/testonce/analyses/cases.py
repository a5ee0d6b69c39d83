"""The deployed model's decisions, row by row, in the form in which a person looks at them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.grouping import ordered_values, written
from testonce.analyses.label_suspects import Suspects, label_suspects
from testonce.analyses.masking import excerpt
from testonce.analyses.text_tags import read_texts
from testonce.core.arrays import Bools, Floats, Ints
from testonce.core.outputs import MISSING
from testonce.core.section import Cell
from testonce.metrics.classified import Classified

Columns = dict[str, list[Cell]]

_SUMMARY_FEATURES = 20
_SUMMARY_CHARACTERS = 300


@dataclass(frozen=True)
class Cases:
    context: Context[Classified]

    @property
    def deployed(self) -> Classified:
        return self.context.outputs.seeds[0]

    @cached_property
    def wrong(self) -> Bools:
        return np.not_equal(self.deployed.prediction, self.deployed.target)

    @cached_property
    def confidence(self) -> Floats | None:
        """The predicted class's probability or, for scores that only rank, its lead."""
        if self.deployed.scores is None:
            return None
        others = self.deployed.scores.copy()
        chosen = np.arange(len(others)), self.deployed.prediction
        own: Floats = others[chosen]
        if not self.deployed.probabilistic:
            others[chosen] = -np.inf
            own -= others.max(axis=1)
        return own

    @cached_property
    def suspects(self) -> Suspects | None:
        return label_suspects(self.context.outputs.seeds)

    @cached_property
    def model_errors(self) -> Bools:
        """Errors other than the likely label errors."""
        own = self.wrong.copy()
        if self.suspects is not None:
            own[self.suspects.positions] = False
        return own

    @cached_property
    def tags(self) -> dict[str, Bools]:
        """Properties that rules can see, by their description."""
        tags: dict[str, Bools] = {}
        for column, texts in read_texts(self.context).items():
            tags |= {f"{column} contains {tag}": rows for tag, rows in texts.tags.items()}
            short, long = np.quantile(texts.lengths, [0.1, 0.9], method="nearest")
            tags[f"{column} is short (under {short:.0f} words)"] = texts.lengths < short
            tags[f"{column} is long (over {long:.0f} words)"] = texts.lengths > long
        tags["a feature is missing"] = self.context.rows.features.isna().any(axis=1).to_numpy()
        return {name: rows for name, rows in tags.items() if rows.any()}

    def by_confidence(self, among: Bools) -> Ints:
        """The most confident first. Empty without scores."""
        if self.confidence is None:
            return np.empty(0, dtype=np.intp)
        positions = np.flatnonzero(among)
        return positions[np.argsort(-self.confidence[positions], kind="stable")]

    def decisions(self, positions: Ints) -> Columns:
        """Which rows they are, and what the model made of them."""
        outputs, deployed = self.context.outputs, self.deployed
        columns: Columns = {"row": [str(row) for row in outputs.sample.rows[positions]]}
        if outputs.ids is not None:
            columns["id"] = [str(name) for name in outputs.ids[positions]]
        columns["label"] = [deployed.classes[i] for i in deployed.target[positions]]
        columns["prediction"] = [deployed.classes[i] for i in deployed.prediction[positions]]
        if self.confidence is not None:
            name = "confidence" if deployed.probabilistic else "margin"
            columns[name] = self.confidence[positions].round(4).tolist()
        return columns

    def values(self, column: str, positions: Ints) -> list[Cell]:
        cells = self.context.rows.frame[column].iloc[positions]
        ordered = ordered_values(cells)
        if ordered is None:
            return [None if pd.isna(cell) else str(cell) for cell in cells]
        return [None if pd.isna(cell) else written(cell) for cell in ordered]

    def summaries(self, positions: Ints) -> Columns:
        """The features in one narrow column, texts first."""
        roles = self.context.rows.roles
        names = list(dict.fromkeys([*roles.named("text"), *roles.named()]))
        if not names:
            return {}
        shown = {name: self.values(name, positions) for name in names[:_SUMMARY_FEATURES]}
        prefixes = [f"{name}: " if len(names) > 1 else "" for name in shown]
        more = ["…"] if len(shown) < len(names) else []
        return {
            "input": [
                "; ".join([*map(_briefly, prefixes, row), *more])
                for row in zip(*shown.values(), strict=True)
            ]
        }


def _briefly(prefix: str, cell: Cell) -> str:
    return prefix + (MISSING if cell is None else excerpt(str(cell), _SUMMARY_CHARACTERS))


def as_rows(columns: Columns) -> list[list[Cell]]:
    return [list(row) for row in zip(*columns.values(), strict=True)]
