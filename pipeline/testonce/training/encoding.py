"""Build the default preprocessing: imputation, scaling, category encoding and TF-IDF."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from pandas.api import types
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    StandardScaler,
)

from testonce.runtime import steps
from testonce.runtime.vocabulary import LevelCodes, OrdinalLevels, TermCounts, repeated_levels

MAX_LEVELS = 250  # histogram boosting takes 255
_MAX_NGRAMS = 100_000
_TEXT_COMPONENTS = 100


@dataclass(frozen=True)
class Encoding:
    """The settings by which typed columns become numbers."""

    style: Literal["scaled", "compact"]
    """`scaled` suits any estimator. `compact` is dense and narrow, for histogram boosting."""
    word_ngrams: int
    char_ngrams: int

    def encoder(self, frame: pd.DataFrame, texts: Collection[str]) -> ColumnTransformer:
        """Build an unfitted encoder for the columns of `frame`. Categories come out first."""
        dates = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
        numbers = [name for name, dtype in frame.dtypes.items() if types.is_numeric_dtype(dtype)]
        text_columns = [name for name in frame if name in texts and frame[name].dtype.kind == "O"]
        others = {*dates, *numbers, *text_columns}
        parts = [
            ("categories", self._categories(), [name for name in frame if name not in others]),
            ("numbers", self._numbers(steps.as_numbers), numbers),
            ("dates", self._numbers(steps.calendar_parts), dates),
            *(
                (f"text_{i}", self._text(frame[name]), [name])
                for i, name in enumerate(text_columns)
                if frame[name].notna().any()
            ),
        ]
        keep_sparse = self.style == "scaled" and bool(text_columns)
        return ColumnTransformer(
            [part for part in parts if part[2]], sparse_threshold=1.0 if keep_sparse else 0.0
        )

    def high_cardinality_columns(self, frame: pd.DataFrame, texts: Collection[str]) -> list[str]:
        """Return the categories with too many levels for `encoder`, which need target encoding."""
        return [
            str(name)
            for name, cells in frame.items()
            if cells.dtype.kind == "O" and name not in texts and has_many_levels(cells)
        ]

    def _categories(self) -> Any:
        if self.style == "scaled":
            return make_pipeline(LevelCodes(), OneHotEncoder(handle_unknown="ignore"))
        return OrdinalLevels()

    def _numbers(self, to_numbers: Any) -> Any:
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        return make_pipeline(FunctionTransformer(to_numbers), imputer, StandardScaler())

    def _text(self, texts: pd.Series) -> Any:
        spans = {"word": (1, self.word_ngrams)}
        if self.char_ngrams:
            spans["char_wb"] = (min(2, self.char_ngrams), self.char_ngrams)
        counters = [
            make_pipeline(TermCounts(unit, span, _MAX_NGRAMS), TfidfTransformer(sublinear_tf=True))
            for unit, span in spans.items()
        ]
        stages = [FunctionTransformer(steps.as_texts), make_union(*counters)]
        if self.style == "compact":
            words = len(TermCounts().fit(texts.dropna()[:2000].tolist()).terms_)
            components = max(1, min(_TEXT_COMPONENTS, words - 1, len(texts) - 1))
            stages.append(TruncatedSVD(components, random_state=0))
        return make_pipeline(*stages)


def has_many_levels(cells: pd.Series) -> bool:
    """Return whether more than `MAX_LEVELS` levels occur repeatedly in a column."""
    return cells.nunique() > MAX_LEVELS and len(repeated_levels(cells)) > MAX_LEVELS


def count_category_columns(encoder: ColumnTransformer) -> int:
    """Return how many of a fitted encoder's first output columns hold categories."""
    return int(encoder.output_indices_.get("categories", slice(0, 0)).stop)
