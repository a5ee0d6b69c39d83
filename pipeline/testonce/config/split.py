"""The keys under `split` and `validation`."""

from typing import Literal

from pydantic import Field

from testonce.config.base import Settings


class SplitSettings(Settings):
    kind: Literal["auto", "random", "stratified", "group", "time", "group_time"] = "auto"
    """How rows are divided; `split=KIND` sets it. `auto` follows the declared columns."""
    seed: int = Field(0, ge=0)
    """The seed of the first draw."""
    validation: float = Field(0.15, gt=0, lt=1)
    """The share of rows for validation."""
    test: float = Field(0.15, ge=0, lt=1)
    """The share of rows for the test set. With 0, nested cross-validation gives the headline."""


class ValidationSettings(Settings):
    kind: Literal["auto", "holdout", "kfold", "loo", "nested"] = "auto"
    """`validation=KIND` sets it. `auto` is a holdout, or repeated k-fold under 1,000 rows."""
    folds: int = Field(5, ge=2)
    """The number of folds; under `nested`, of the outer ones."""
    repeats: int | None = Field(None, ge=1)
    """How often k-fold is repeated: 3 times where `auto` chose it, otherwise once."""
    inner_folds: int = Field(3, ge=2)
    """Under `nested`, the folds that tune inside each outer fold."""
    refit: bool = False
    """After a holdout, refit on train and validation together. Cross-validation always does."""
