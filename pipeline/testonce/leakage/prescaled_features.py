"""Features that were scaled over the whole file, held-out rows included.

Test rows are out of sight. But if a whole file has mean 0 and variance 1 exactly, its
development rows are closer to those than a sample from a standard distribution would be.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from testonce.core.arrays import Floats
from testonce.core.errors import listing
from testonce.leakage.sample import is_whole
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import (
    NO_FEATURES,
    Outcome,
    Suspicion,
    allow,
    not_applicable,
    passed,
)
from testonce.splitting.split import TEST, TRAIN

FEWEST_ROWS = 50
ROUNDING = 1e-4
STANDARD_ERRORS = 3.5
LOG_ODDS = 3.0
NOT_NORMAL = 30.0
"""A Jarque-Bera statistic that normal samples all but never reach."""


@dataclass(frozen=True)
class _Moments:
    mean_error: float
    """The mean's distance from 0, in standard errors."""
    square_error: float
    """The mean square's distance from 1, in standard errors."""
    is_normal: bool

    @classmethod
    def of(cls, values: Floats) -> Self:
        size, squares = len(values), values * values
        scaled = (values - values.mean()) / values.std()
        cubes = scaled * scaled * scaled
        skew, kurtosis = cubes.mean(), (cubes * scaled).mean()
        jarque_bera = size / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        # Either n or n - 1 may have divided the variance.
        excess = max(abs(squares.mean() - 1) - 1 / size, 0)
        return cls(
            mean_error=abs(values.mean()) * np.sqrt(size),
            square_error=excess * np.sqrt(size / max(min(kurtosis, 50) - 1, 0.1)),
            is_normal=jarque_bera < NOT_NORMAL and not _is_on_shifted_grid(values),
        )


def prescaled_features(subject: Subject) -> Outcome:
    if not len(subject.development) or not subject.roles.features:
        return NO_FEATURES
    columns = _fractional_columns(subject)
    if not columns:
        return not_applicable(f"No feature has fractions in {FEWEST_ROWS} development rows.")
    # Columns centred on exactly these rows were scaled without the test rows.
    is_train, has_test = subject.partition == TRAIN, subject.outline.within(TEST).any()
    columns = {
        name: _known(values)
        for name, values in columns.items()
        if not (has_test and (_is_centred(values) or _is_centred(values[is_train])))
    }
    if scaled := _standardised(subject, columns):
        how = "mean 0 and standard deviation 1"
    elif len(scaled := [name for name in columns if _spans_unit(columns[name])]) > 1:
        how = "run from exactly 0 to exactly 1"
    else:
        return passed("No feature looks scaled over the whole file.")
    evidence = (
        f"{listing(scaled, most=4)} {'seems' if len(scaled) == 1 else 'seem'} to have been scaled "
        f"to {how} over the whole file, held-out rows included."
    )
    return [Suspicion("warning", scaled, evidence, _remedy)]


def _fractional_columns(subject: Subject) -> dict[str, Floats]:
    """The columns that scaling could have made."""
    numbers = subject.sample.numbers
    names = [name for name in subject.roles.named("number") if not is_whole(numbers[name])]
    table = subject.development.frame[names].to_numpy(dtype=np.float64).T
    return {
        name: values
        for name, values in zip(names, table, strict=True)
        if len(known := _known(values)) >= FEWEST_ROWS and known.min() < known.max()
    }


def _known(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _is_centred(values: Floats) -> bool:
    known = _known(values)
    return len(known) > 0 and abs(known.mean()) < ROUNDING / np.sqrt(len(known))


def _standardised(subject: Subject, columns: dict[str, Floats]) -> list[str]:
    unseen = 1 - len(subject.development) / len(subject.outline.partition)
    shrink = np.sqrt(max(unseen, ROUNDING))
    close = {
        name: moments
        for name, values in columns.items()
        if abs(values.mean()) < 0.5 and 0.5 < values.std() < 1.5
        for moments in [_Moments.of(values)]
    }
    # Unless rows were held out at random, the development rows may differ from the whole.
    at_random = subject.kind in ("random", "stratified")
    errors = {name: np.array([m.mean_error, m.square_error]) for name, m in close.items()}
    fitting = [
        name
        for name in close
        if errors[name].max()
        <= max(STANDARD_ERRORS * shrink, 0 if at_random else 0.05 * np.sqrt(len(columns[name])))
    ]
    # A column that is not even normal has no natural reason to be standard.
    odd = [name for name in fitting if not close[name].is_normal]
    # For the others, weigh errors that shrank against errors of the usual size.
    log_odds = sum(
        np.sum(-np.log(shrink) - each**2 * (1 / shrink**2 - 1) / 2) for each in errors.values()
    )
    return fitting if log_odds > LOG_ODDS or len(odd) > len(close) / 4 else []


def _is_on_shifted_grid(values: Floats) -> bool:
    """Rounded readings stay evenly spaced when they are scaled, but 0 leaves their grid."""
    levels = np.unique(values)
    if len(levels) > 0.9 * len(values):
        return False
    step = np.diff(levels).min()
    steps, offset = np.diff(levels) / step, np.abs(levels).min() / step
    blur = np.abs(steps - steps.round()).max()
    return bool(blur < 0.05 and abs(offset - offset.round()) > 3 * blur + 1e-3)


def _spans_unit(values: Floats) -> bool:
    """Shares also run from 0 to 1, but many of them sit at those ends."""
    at_ends = min(np.count_nonzero(values == 0), np.count_nonzero(values == 1))
    return bool(values.min() == 0 and abs(values.max() - 1) < 1e-12 and at_ends <= 2)


def _remedy(columns: list[str]) -> str:
    return (
        "Supply the raw values: testonce scales them on training rows only. If the scale came "
        f"from other data: {allow(['prescaled_features'])}."
    )
