"""Choose how the development rows validate a model: by a holdout or by cross-validation."""

from dataclasses import dataclass

import numpy as np

from testonce.config.data import ValidationSettings
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.core.types import Array
from testonce.splitting.base import BY_TIME, TRAIN, VALIDATION, Fold
from testonce.training.trainer import Trainer

_MAX_LOO_FOLDS = 2000


@dataclass(frozen=True)
class ValidationScheme:
    """The folds on which a model is validated, and whether it is refitted afterwards."""

    description: str
    folds: list[Fold]
    refit: bool
    """Whether the system is fitted on all development rows in the end."""
    inner_folds: int | None = None
    """Set for nested cross-validation, whose outer folds are `folds`."""
    is_backtest: bool = False
    """Whether each fold forecasts from one origin. The task then says what is resampled, and the
    allowances for cross-validation do not apply."""

    @property
    def is_holdout(self) -> bool:
        """Whether there is a single fold."""
        return len(self.folds) == 1

    @property
    def first_repeat(self) -> list[Fold]:
        """The folds of the first repeat, which hold each row out at most once."""
        return [fold for fold in self.folds if fold.repeat == 0]


def build_holdout_scheme(partition: Array, *, refit: bool = False) -> ValidationScheme:
    """Return the scheme that fits on the train partition and scores the validation partition."""
    fold = Fold(np.flatnonzero(partition == TRAIN), np.flatnonzero(partition == VALIDATION))
    then = ", then refitted on train and validation" if refit else ""
    return ValidationScheme(f"a holdout of {len(fold.held):,} rows{then}", [fold], refit)


def choose_scheme(
    trainer: Trainer[P],
    partition: Array,
    settings: ValidationSettings,
    *,
    keep_holdout: bool,
    small: bool,
    has_test: bool,
) -> ValidationScheme:
    """Return the scheme that `validation` asks for, or for `auto` the one that suits the data.

    `auto` nests where there is no test set, cross-validates small data, and otherwise holds out.
    `partition` is that of each development row. `keep_holdout` is for a given validation set.
    """
    kind, repeats = settings.kind, settings.repeats or 1
    if kind == "auto" and not has_test:
        kind = "nested"
    elif kind == "auto" and small and not keep_holdout:
        in_time = trainer.kind in BY_TIME
        repeats = settings.repeats or (1 if in_time else 3)
        for count in range(settings.folds, 1, -1):
            try:
                return _kfold_scheme(trainer, count, repeats)
            except InputError:  # a class or the groups are too few for this many folds
                continue
    if kind in ("auto", "holdout"):
        return build_holdout_scheme(partition, refit=settings.refit)
    if kind == "loo":
        if len(np.unique(trainer.components)) > _MAX_LOO_FOLDS:
            raise InputError(
                f"validation=loo would take over {_MAX_LOO_FOLDS:,} fits for each candidate. "
                "Use validation=kfold."
            )
        folds = trainer.folds(None)
        return ValidationScheme(
            f"leave-one-out, {len(folds):,} folds, then refitted", folds, refit=True
        )
    inner = settings.inner_folds if kind == "nested" else None
    return _kfold_scheme(trainer, settings.folds, repeats, inner)


def _kfold_scheme(
    trainer: Trainer[P], count: int, repeats: int, inner: int | None = None
) -> ValidationScheme:
    folds = trainer.folds(count, repeats)
    times = folds[-1].repeat + 1
    description = (
        f"{count}-fold cross-validation"
        + (" forward in time" if trainer.kind in BY_TIME else "")
        + (f", {times} times" if times > 1 else "")
        + (f", nested around {inner} inner folds" if inner else "")
        + f", then refitted on all {len(trainer.rows):,} development rows"
    )
    return ValidationScheme(description, folds, refit=True, inner_folds=inner)
