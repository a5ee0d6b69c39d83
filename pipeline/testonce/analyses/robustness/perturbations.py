"""The perturbations: each built-in one is a declaration here, and users add theirs by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from testonce.analyses.probing.asking import with_columns
from testonce.analyses.robustness import english, fields, texts
from testonce.data.rows import Roles
from testonce.runtime.columns import Kind


@dataclass(frozen=True)
class Perturbation:
    name: str
    """Its name in `analyses.robustness.skip`."""
    kinds: tuple[Kind, ...]
    """The features that it changes."""
    strengths: Mapping[str, fields.Change]
    """By label, the mildest first."""
    keeps_meaning: bool = True
    """False where it takes information away, so that even an ideal model would lose something."""

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")

    def apply(
        self, strength: str, frame: pd.DataFrame, roles: Roles, typical: pd.DataFrame
    ) -> pd.DataFrame:
        """The changed rows. The draws depend on the names alone, not on which other tests run."""
        columns = roles.named(*self.kinds)
        rng = np.random.default_rng(list(f"{self.name} {strength}".encode()))
        return with_columns(frame, self.strengths[strength](frame[columns], typical[columns], rng))


def _in_each_text(
    change: texts.TextChange, cells: pd.DataFrame, typical: pd.DataFrame, rng: Generator
) -> pd.DataFrame:
    return cells.map(lambda text: change(text, rng), na_action="ignore").astype(cells.dtypes)


def _of_text(name: str, strengths: Mapping[str, texts.TextChange]) -> Perturbation:
    changes = {label: partial(_in_each_text, change) for label, change in strengths.items()}
    return Perturbation(name, ("text",), changes)


_SHARES = (0.05, 0.15, 0.3)

IRRELEVANT_TEXT = _of_text(
    "irrelevant_text", {"1 sentence": texts.asides(1), "3 sentences": texts.asides(3)}
)
NOISE = Perturbation(
    "noise",
    ("number",),
    {f"{spreads} sd": fields.noise(spreads) for spreads in (0.1, 0.25, 0.5)},
    keeps_meaning=False,
)

BUILT_IN = (
    _of_text("typos", {f"{share:.0%} of words": texts.typos(share) for share in _SHARES}),
    _of_text(
        "punctuation",
        {"removed": texts.without_punctuation, "stray marks": texts.stray_punctuation(0.2)},
    ),
    _of_text("case", {"lower": texts.lower_case, "upper": texts.upper_case}),
    _of_text("contractions", {"switched": texts.swaps(english.CONTRACTIONS)}),
    _of_text(
        "dialect_spellings",
        {
            "British or American": texts.swaps(english.BRITISH_AND_AMERICAN),
            "informal": texts.swaps(english.INFORMAL),
        },
    ),
    _of_text(
        "synonyms",
        {
            "30% of listed words": texts.swaps(english.SYNONYMS, 0.3),
            "all listed words": texts.swaps(english.SYNONYMS),
        },
    ),
    IRRELEVANT_TEXT,
    NOISE,
    Perturbation(
        "missing_fields",
        ("number", "boolean", "date", "category"),
        {f"{share:.0%} of cells": fields.blanks(share) for share in _SHARES},
        keeps_meaning=False,
    ),
    Perturbation(
        "unseen_categories",
        ("category",),
        {f"{share:.0%} of cells": fields.unseen(share) for share in _SHARES},
        keeps_meaning=False,
    ),
)
