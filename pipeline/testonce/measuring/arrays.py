"""Check the arrays that `measure` is given, and hold them with their groups and weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.types import Array, Floats


@dataclass(frozen=True)
class SystemArrays:
    """One system's outputs. At least one of the two is there, unless the target is all there is."""

    prediction: Array | None
    score: Array | None


@dataclass(frozen=True)
class GivenArrays:
    """The truth and the outputs of one or two systems. Every array runs along the rows."""

    target: Array
    systems: list[SystemArrays]
    groups: Array | None
    weights: Floats | None
    columns: dict[str, Array]
    target_names: tuple[Any, ...] = ()
    """The names of the target's columns, if it is a table."""

    @classmethod
    def check(
        cls,
        target: Any,
        systems: Mapping[str, tuple[Any, Any]],
        groups: Any,
        weights: Any,
        columns: Mapping[str, Any] | None,
    ) -> Self:
        """Convert array-likes, or raise InputError. `systems` holds predictions and scores."""
        truth = to_array(target, "target")
        if not len(truth):
            raise InputError("target has no rows.")
        names = tuple(getattr(target, "columns", ()))

        def convert(values: Any, name: str) -> Array | None:
            if values is None:
                return None
            if names and {*getattr(values, "columns", ())} == {*names}:
                values = values[list(names)]
            if len(array := to_array(values, name)) != len(truth):
                raise InputError(f"{name} has {len(array):,} rows, but target has {len(truth):,}.")
            _require_same_order(values, target, name)
            return array

        outputs = [
            SystemArrays(convert(prediction, name or "prediction"), convert(score, name or "score"))
            for name, (prediction, score) in systems.items()
        ]
        if (units := convert(groups, "groups")) is not None:
            require_complete(require_flat(units, "groups"), "groups")
        if (amounts := convert(weights, "weights")) is not None:
            amounts = require_flat(to_numbers(amounts, "weights"), "weights")
            if (amounts < 0).any() or not amounts.any():
                raise InputError("No weight may be negative, and some have to be above 0.")
        named = {
            name: convert(each, f"columns[{name!r}]") for name, each in (columns or {}).items()
        }
        further = {name: each for name, each in named.items() if each is not None}
        return cls(truth, outputs, units, amounts, further, names)

    @property
    def sample(self) -> Sample:
        """The rows with their weights and their units of resampling."""
        rows = np.arange(len(self.target))
        if self.groups is None:
            return Sample(rows, rows, "row", self.weights)
        return Sample(rows, encode(self.groups)[1], "group", self.weights)


def to_array(values: Any, name: str) -> Array:
    """Convert a list, a column, a table or a tensor. Rows of unequal length stay lists."""
    if hasattr(values, "detach"):  # a PyTorch tensor
        values = values.detach().cpu()
    elif hasattr(values, "toarray"):  # a sparse matrix
        values = values.toarray()
    is_listed = isinstance(values, list | tuple)
    try:
        # A list of texts would get the width of the longest, and turn numbers among them to text.
        has_texts = is_listed and any(isinstance(each, str) for each in values)
        array = np.asarray(values, dtype=object if has_texts else None)
    except ValueError:
        array = np.fromiter(values, dtype=object, count=len(values))
    if array.ndim == 0:
        raise InputError(f"{name} takes a value for each row, but got a {type(values).__name__}.")
    is_column = array.shape[1:] == (1,) and array.dtype.kind in "biuf"
    return array[:, 0] if is_column else array


def to_numbers(values: Array, name: str) -> Floats:
    """Return the values as floats, or raise InputError unless all are finite numbers."""
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} has to hold numbers: {error}.") from error
    if len(rows := np.nonzero(~np.isfinite(numbers))[0]):
        raise InputError(f"{name} is NaN or infinite at position {rows[0]}. Leave such rows out.")
    return numbers


def require_flat(values: Array, name: str) -> Array:
    """Return the values, or raise InputError if a row has several."""
    if values.ndim > 1:
        raise InputError(f"{name} takes one value a row, but has the shape {values.shape}.")
    return values


def require_complete(values: Array, name: str) -> None:
    """Raise InputError if one of the values, shape (rows,), is missing."""
    if values.dtype == object:
        import pandas as pd

        is_missing = pd.isna(values)
    else:
        is_missing = values != values
    if is_missing.any():
        raise InputError(
            f"{name} is missing at position {is_missing.argmax()}. Leave such rows out."
        )


def encode(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and each row's position among them."""
    try:
        return np.unique(values, return_inverse=True)
    except TypeError:  # texts among numbers have no order
        return np.unique(values.astype(str), return_inverse=True)


def _require_same_order(values: Any, target: Any, name: str) -> None:
    """Raise if two pandas objects hold the same rows in different orders."""
    ours, theirs = (getattr(each, "index", None) for each in (values, target))
    if ours is None or theirs is None or callable(ours) or callable(theirs) or ours.equals(theirs):
        return
    # A default index says only that the rows were numbered anew.
    is_numbered = any(type(index).__name__ == "RangeIndex" for index in (ours, theirs))
    if not is_numbered and ours.isin(theirs).all():
        raise InputError(
            f"{name} has the rows of target in another order, by their index. Give "
            f"{name}.loc[target.index], or plain arrays to match them by position."
        )
