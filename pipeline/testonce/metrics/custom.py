"""Declare a metric from the user's own function, which is called again on resampled rows."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Generic

import numpy as np

from testonce.config.custom_metrics import CustomMetricSettings, Function
from testonce.core.errors import InputError, quote_names
from testonce.core.outputs import P
from testonce.core.types import Array, Floats, Ints
from testonce.metrics.base import About, HalfSampling, Metric, UndefinedError, row_weights
from testonce.metrics.functions import (
    FunctionError,
    FunctionInputs,
    ResolvedFunction,
    choose_direction,
    map_columns,
    resolve_function,
)
from testonce.metrics.tallies import Draws, Sums, Tally, mean

_TOTAL_REMARK = "a total over the rows, so it grows with their number"


@dataclass(frozen=True)
class _Call:
    """A function with its arguments for some rows."""

    function: Function
    arrays: tuple[Array, Array]
    columns: Mapping[str, Array]
    constants: Mapping[str, Any]

    def __call__(self, rows: Ints) -> Floats:
        """Return the function's number for these rows, or its number for each of them."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        try:
            result = self.function(*(x[rows] for x in self.arrays), **columns, **self.constants)
        except Exception as error:  # it is the user's code
            text = " ".join(str(error).split()).rstrip(".")
            raise FunctionError(f"it raised {type(error).__name__}: {text}") from error
        if result is None or isinstance(result, float | Real):
            return np.asarray(math.nan if result is None else float(result))
        try:
            values = np.asarray(result, dtype=np.float64)
        except (TypeError, ValueError):
            values = None
        if values is None or values.shape not in ((), (len(rows),)):
            found = type(result).__name__ if values is None else f"array of shape {values.shape}"
            raise FunctionError(f"it returned no number, and not one for each row, but: {found}")
        return values

    def try_on(self, rows: Ints) -> float:
        """Return the function's number for rows that testonce chose, or NaN if it has none."""
        return self.try_on_each([rows])[0]

    def try_on_each(self, row_sets: Iterable[Ints]) -> list[float]:
        """Do as `try_on` for several sets of rows."""
        values = []
        with warnings.catch_warnings(action="ignore"):  # they say nothing of the user's own rows
            for rows in row_sets:
                try:
                    found = self(rows) if len(rows) else np.asarray(math.nan)
                except FunctionError:
                    found = np.asarray(math.nan)
                values.append(float(found.mean() if found.ndim else found))
        return values


@dataclass(frozen=True)
class _ResampledCalls:
    """The tally of a function of all rows at once. Totals are 1, the value, and `is_total`."""

    call: _Call
    rows: Ints
    value: float
    may_repeat_rows: bool
    is_total: bool
    _known: dict[int, Floats] = field(default_factory=dict)

    def totals(self, draws: Draws) -> Floats:
        """Call the function on each resample, for totals of shape (3, resamples)."""
        key = hash((draws.units.tobytes(), draws.counts.tobytes()))
        if key not in self._known:
            values = np.array([self.value]) if (draws.counts == 1).all() else self._resample(draws)
            self._known[key] = np.vstack(np.broadcast_arrays(1.0, values, self.is_total))
        return self._known[key]

    def _resample(self, draws: Draws) -> Floats:
        counts = draws.counts if self.may_repeat_rows else np.minimum(draws.counts, 1)
        units, weights = draws.units[self.rows], draws.weights[self.rows]
        row_sets = (self.rows.repeat(drawn[units]) for drawn in counts.T)
        values = np.array(self.call.try_on_each(row_sets))
        if self.is_total:  # it is taken to the size of the sample, which is fixed
            sizes = Sums.of_columns(np.ones((len(units), 1))).totals(Draws(weights, units, counts))
            values *= weights.sum() / np.where(sizes[0] > 0, sizes[0], np.nan)
        return values


_TALLIES: dict[int, dict[object, tuple[Floats, Tally]]] = {}
"""By the id of a living payload, each function's last tally with its weights."""


@dataclass(frozen=True, eq=False)
class CustomFunction(Generic[P]):
    """A user's function with its settings. It is the `tally` of its metric.

    `unit_columns` are the columns that name the units of resampling, such as the query. `given` is
    the function, for a metric that is in no config.
    """

    name: str
    stated: CustomMetricSettings
    read_inputs: Callable[[P], FunctionInputs]
    unit_columns: frozenset[str] = frozenset()
    given: Function | None = None

    @cached_property
    def resolved(self) -> ResolvedFunction:
        """The function with all its settings. It raises InputError if they cannot be had."""
        return resolve_function(self.name, self.stated, self.given)

    def declare(self, name: str) -> Metric[P]:
        """Return the metric. If the function is not at hand, that is undefined, and says why."""
        try:
            settings = self.resolved.settings
        except InputError:
            settings = self.stated
        return Metric(
            name=name,
            title=name,
            higher_is_better=choose_direction(self.name, settings),
            bounds=(-math.inf, math.inf),
            needs=frozenset({"probabilities" if settings.input == "score" else "decisions"}),
            columns=tuple(map_columns(settings).values()),
            tally=self,
            formula=mean,
            is_total=lambda totals: totals[2],
            remark=lambda totals: _TOTAL_REMARK if totals[2, 0] else None,
            interval=HalfSampling(),
            about=About(f"The value of {settings.function}.", "", ""),
        )

    def __call__(self, payload: P, weights: Floats) -> Tally:
        """Tally a payload, for totals of shape (3, resamples) whose `mean` is the value."""
        if id(payload) not in _TALLIES:
            weakref.finalize(payload, _TALLIES.pop, id(payload), None)
        known = _TALLIES.setdefault(id(payload), {})
        if self not in known or not np.array_equal(known[self][0], weights):
            known[self] = weights, self._tally(payload, weights)
        return known[self][1]

    def evaluate(self, payload: P, weights: Floats) -> float:
        """Return the value for decisions that testonce is trying out, or NaN if there is none."""
        try:
            call, rows = self._prepare(payload, weights)
            if not np.ptp(weights):
                return call.try_on(rows)
            with warnings.catch_warnings(action="ignore"):
                return float(mean(self(payload, weights).totals(Draws.once(weights)))[0])
        except UndefinedError:
            return math.nan

    def check(self, payload: P, weights: Floats | None) -> None:
        """Raise InputError if the function fails on these rows, or its direction is in doubt."""
        key = f"metrics.custom.{self.name}" if self.given is None else self.name
        resolved, weights = self.resolved, row_weights(len(payload), weights)
        try:
            self(payload, weights)
        except FunctionError as error:
            raise InputError(f"{key} cannot be measured: {error}.") from error
        except UndefinedError:
            return
        if resolved.settings.higher_is_better is None:
            higher = choose_direction(self.name, resolved.settings)
            if self._prefers_errors(payload, weights, 1 if higher else -1):
                raise InputError(
                    f"{key} is {'lower' if higher else 'higher'} for perfect predictions than for "
                    f"these, so say which way is better: set its higher_is_better to {not higher}."
                )

    def _prefers_errors(self, payload: P, weights: Floats, sign: int) -> bool:
        """Tell whether the truth itself scores worse than both the payload and a shuffled truth."""
        call, rows = self._prepare(payload, weights)
        inputs = self.resolved.choose_form(self.read_inputs(payload))
        perfect = inputs.target
        if inputs.labels is not None:
            one_hot = (perfect[:, None] == inputs.labels).astype(np.float64)
            perfect = self.resolved.select(replace(inputs, prediction=perfect, score=one_hot))[0]
        elif isinstance(perfect[0], list) and isinstance(call.arrays[1][0], str):
            perfect = np.array([next(iter(each), "") for each in perfect], dtype=object)
        rows = rows[:: len(rows) // 1000 + 1]
        best, *others = (
            sign * replace(call, arrays=(inputs.target, each)).try_on(rows)
            for each in (perfect, call.arrays[1], np.random.default_rng(0).permutation(perfect))
        )
        return all(best < other for other in others)

    def _prepare(self, payload: P, weights: Floats) -> tuple[_Call, Ints]:
        """Return the call for a payload, and the rows that count."""
        try:
            resolved = self.resolved
        except InputError as error:
            raise UndefinedError(str(error).rstrip(".")) from error
        inputs = self.resolved.choose_form(self.read_inputs(payload))
        second, constants = resolved.select(inputs)
        wanted, records = resolved.columns, payload.row_columns
        present = () if records is None else records.dtype.names or ()
        if absent := [column for column in wanted.values() if column not in present]:
            raise UndefinedError(f"it reads {quote_names(absent)}, which these rows lack")
        columns = {} if records is None else {k: records[name] for k, name in wanted.items()}
        if "sample_weight" in resolved.parameters and (weights != 1).any():
            columns.setdefault("sample_weight", weights)
        counts = weights > 0 if inputs.failed is None else (weights > 0) & ~inputs.failed
        if not counts.any():
            raise UndefinedError("every request failed")
        call = _Call(resolved.function, (inputs.target, second), columns, constants)
        return call, np.flatnonzero(counts)

    def _tally(self, payload: P, weights: Floats) -> Tally:
        call, rows = self._prepare(payload, weights)
        result = call(rows)
        if not np.isfinite(result).all():
            if gaps := [name for name, values in call.columns.items() if _has_gaps(values[rows])]:
                raise FunctionError(
                    f"it returned no finite number, and {quote_names(gaps)} has empty cells. Fill "
                    "them in, or handle them in the function"
                )
            raise UndefinedError("the function returned no finite number")
        if result.ndim:
            return _tally_row_values(result, rows, weights, is_total=False)
        value, doubled = float(result), call.try_on(np.repeat(rows, 2))
        is_total = value != 0 and math.isclose(doubled, 2 * value, rel_tol=1e-6)
        if np.ptp(weights[rows]) and "sample_weight" not in call.columns:
            return _tally_row_values(
                _split_by_row(call, rows, value if is_total else value * len(rows)),
                rows,
                weights,
                is_total=is_total,
            )
        # A function that groups the rows by their unit would merge two copies of one.
        reads_units = bool(self.unit_columns & {*self.resolved.columns.values()})
        return _ResampledCalls(call, rows, value, not reads_units, is_total)


def _has_gaps(values: Array) -> bool:
    return any(value is None or value != value for value in values.tolist())


def _split_by_row(call: _Call, rows: Ints, total: float) -> Floats:
    """Return the function's value for each row alone, or raise unless they add up to `total`."""
    values = np.array(call.try_on_each(rows[:, None]))
    if abs(values.sum() - total) <= 1e-6 * np.abs(values).sum():
        return values
    raise FunctionError(
        "the rows have weights, and the function is no mean or sum over rows. Give it the "
        "argument sample_weight=None"
    )


def _tally_row_values(values: Floats, rows: Ints, weights: Floats, *, is_total: bool) -> Sums:
    """Tally the weighted mean or sum of `values`, shape (counted rows,)."""
    amounts = np.zeros((len(weights), 3))
    amounts[rows] = 1.0, 0.0, is_total
    amounts[rows, 1] = values * (weights[rows].sum() if is_total else 1)
    return Sums.of_columns(amounts)


def check_functions(metrics: Iterable[Metric[P]], payload: P, weights: Floats | None) -> None:
    """Raise InputError if one of the user's functions among `metrics` fails on this payload."""
    for metric in metrics:
        if isinstance(metric.tally, CustomFunction):
            metric.tally.check(payload, weights)
