"""Tell whether a model that the user fitted on a split has seen its validation or test rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from testonce.core.finding import Finding
from testonce.leakage.base import format_allow, not_applicable, passed

_CHECK = "fitted_elsewhere"
_MAX_PARTS = 200
_MAX_ITEMS = 20  # of a list, which may hold a thousand members of an ensemble
_MIN_REFERENCE_ERRORS = 20
# The share of the built-in models' errors under which a model seems to know the labels. On texts,
# a pretrained model may honestly be far better.
_MAX_ERROR_RATIO, _MAX_ERROR_RATIO_ON_TEXTS = 0.4, 0.1
_SELECTION = (
    "If the validation rows chose its epoch or hyperparameters, their score is a little optimistic."
)
_ROW_COUNTS: tuple[Callable[[Any], Any], ...] = (
    lambda part: np.max(part.n_samples_seen_),
    lambda part: part.n_samples_fit_,
    lambda part: part.n_samples_,
    lambda part: part.shape_fit_[0],
    lambda part: part.class_count_.sum(),
    lambda part: part.tree_.n_node_samples[0],
    lambda part: part._n_samples,
    lambda part: part.t_ / part.n_iter_ if not part.early_stopping else None,
    lambda part: _count_boosted_rows(part),
    lambda part: _count_histogram_rows(part),
    lambda part: _count_lightgbm_rows(getattr(part, "booster_", part)),
)
"""The ways in which fitted estimators tell on how many rows they were fitted."""
_SAMPLING_ENSEMBLES = {
    "BaseBagging",
    "BaseForest",
    "BaseGradientBoosting",
    "OneVsOneClassifier",
    "RANSACRegressor",
}


def check_row_counts(models: Mapping[int, Any], rows: Mapping[str, int]) -> Finding | None:
    """Compare the numbers of rows that the models record with those of the partitions.

    `rows` holds the split's counts. Returns None unless the numbers settle the question.
    """
    train, development = rows["train"], rows["train"] + rows["validation"]
    seen = {
        rows["read"]: "all rows of the table",
        development + rows["test"]: "the train, validation and test rows",
        development: "the train and validation rows together",
    }
    likely = [train, *seen]
    counts = {seed: list(count_training_rows(model, likely)) for seed, model in models.items()}
    for seed, found in counts.items():
        for part, count in found:
            # Early stopping and epochs leave the count known only to within a row.
            which = next((text for n, text in seen.items() if abs(count - n) <= 1), None)
            if which is not None and count > train + 1:
                return Finding(
                    status="failed",
                    message=f"The {part} of seed {seed} was fitted on {count:,} rows, as many as "
                    f"{which}, so the validation rows cannot judge it or set its threshold.",
                    remedy="Fit it on split.train alone. If it saw no other row: "
                    f"{format_allow([_CHECK])}.",
                )
    if any(map(_has_parts_fitted_apart, models.values())):
        return None
    if all(found and abs(max(n for _, n in found) - train) <= 1 for found in counts.values()):
        return passed(
            f"The model records {train:,} training rows, as split.train has. {_SELECTION}"
        )
    return None


def check_errors(
    train_rate: float,
    errors: int,
    rows: int,
    reference: Callable[[], int],
    *,
    has_texts: bool = False,
) -> Finding:
    """Warn of a model that knows the validation labels as well as the training labels.

    It makes `errors` on the validation `rows`. `reference` fits the built-in models and counts the
    fewest that they make, which shows how easy the task is.
    """
    ratio = _MAX_ERROR_RATIO_ON_TEXTS if has_texts else _MAX_ERROR_RATIO
    expected = train_rate * rows
    has_gap = errors > expected + 2 * np.sqrt(expected)
    if not has_gap and errors <= ratio * rows / 2:
        fewest = reference()
        if fewest >= _MIN_REFERENCE_ERRORS and errors <= ratio * fewest:
            return Finding(
                status="warning",
                message=f"The model seems to have been fitted on the validation rows. It misses "
                f"{errors:,} of the {rows:,}, no more than of its training rows, where the "
                f"built-in models miss at least {fewest:,}.",
                remedy="Fit it on split.train alone. If it saw no other row: "
                f"{format_allow([_CHECK])}.",
            )
    return not_applicable(
        f"The model was fitted in your own code, and does not show on which rows. {_SELECTION}"
    )


def count_training_rows(model: Any, likely: Sequence[int] = ()) -> Iterator[tuple[str, int]]:
    """Yield the class of each part of a fitted estimator that knows its rows, and their number.

    Where a part allows several numbers, it is the first of `likely` among them, or else its last.
    """
    for part in _list_parts(model):
        # A frozen estimator answers for the one that it holds, which is read in its turn.
        for read in () if isinstance(part, FrozenEstimator) else _ROW_COUNTS:
            with suppress(AttributeError, IndexError, KeyError, TypeError, ZeroDivisionError):
                counts = [round(float(count)) for count in np.ravel(read(part))]
                matches = (count for n in likely for count in counts if abs(count - n) <= 1)
                yield type(part).__name__, next(matches, counts[-1])


def _has_parts_fitted_apart(model: Any) -> bool:
    """Tell whether a frozen part lies within others, such as a calibrator, that saw other rows."""
    is_frozen = [isinstance(part, FrozenEstimator) for part in _list_parts(model)]
    return any(later and not earlier for earlier, later in pairwise(is_frozen))


def _list_parts(model: Any) -> Iterator[Any]:
    """Yield an estimator, and then the estimators within it."""
    waiting, visited = [model], 0
    while waiting and (visited := visited + 1) <= _MAX_PARTS:
        part = waiting.pop(0)
        if isinstance(part, np.ndarray):
            part = list(part.flat[:_MAX_ITEMS])
        if isinstance(part, list | tuple):
            waiting += [each for each in part[:_MAX_ITEMS] if _may_hold_estimator(each)]
            continue
        yield part
        if not _fits_members_on_samples(part):
            waiting += filter(_may_hold_estimator, getattr(part, "__dict__", {}).values())


def _fits_members_on_samples(model: Any) -> bool:
    """Tell whether the members see only some rows, so that their counts could match by chance."""
    has_folds = len(getattr(model, "calibrated_classifiers_", ())) > 1
    return has_folds or any(base.__name__ in _SAMPLING_ENSEMBLES for base in type(model).__mro__)


def _may_hold_estimator(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype == object)
    is_estimator = hasattr(value, "get_params") or hasattr(value, "estimator")
    return isinstance(value, list | tuple) or (is_estimator and not isinstance(value, type))


def _count_boosted_rows(model: Any) -> float:
    """Return the rows of gradient boosting, with those that its first tree was not given."""
    rows = model.estimators_[0, 0].tree_.n_node_samples[0]
    if model.subsample < 1:
        rows = (rows + 0.5) / model.subsample  # the size of the sample was rounded down
    return float(rows / (1 - model.validation_fraction) if model.n_iter_no_change else rows)


def _count_histogram_rows(model: Any) -> tuple[float, float]:
    """Return the rows of histogram boosting, without and with those for early stopping.

    It holds none out if it is given `X_val`, and does not record whether it was.
    """
    rows = model._predictors[0][0].nodes["count"][0]
    held_out = model.validation_fraction if model.do_early_stopping_ else None
    if isinstance(held_out, float):
        return rows, rows / (1 - held_out)
    return rows, rows + (held_out or 0)


def _count_lightgbm_rows(booster: Any) -> float | None:
    if "[bagging_freq: 0]" not in booster.model_to_string(num_iteration=1):
        return None  # each tree has a sample of random size
    root = booster.dump_model(num_iteration=1)["tree_info"][0]["tree_structure"]
    return float(root["internal_count"])
