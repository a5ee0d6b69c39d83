"""Find columns that were made from values of the target that are not known at the origin.

A column that merely goes with the target, as a promotion does, is no finding. Only one that the
target's own values reproduce is: as a lag or a rolling statistic, or as any weighted sum of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import lstsq

from testonce.core.format import format_count
from testonce.core.types import Floats
from testonce.data.rows import Rows
from testonce.leakage.base import (
    CheckInput,
    CheckResult,
    Issue,
    Severity,
    format_allow,
    format_override,
    not_applicable,
    passed,
)
from testonce.leakage.target_proxy import target_proxy
from testonce.tasks.forecasting.problem import ForecastProblem

_MAX_ROWS = 3000
_MAX_LAGS, _MAX_LEADS = 200, 30
_MIN_ROWS = 8
_ROWS_A_LAG = 3
_WINDOWS = (2, 3, 4, 5, 6, 7, 12, 14, 24, 28, 30)
_STATISTICS = ("mean", "max", "min", "median", "std")
_SAME_SHARE = 0.9
_MAX_MISSES = 0.02
_EXACT, _NEARLY_EXACT = 1e-3, 1e-2
"""The share of a column's remaining variance that the forbidden values may leave unexplained."""
_MIN_LEVELS = 5


@dataclass(frozen=True)
class _Derivation:
    """The latest value of the target that a column is made from."""

    lag: int
    """In rows of the series. A negative one is a later value."""
    words: str
    is_certain: bool = True


def look_ahead(problem: ForecastProblem, season: int, subject: CheckInput) -> CheckResult:
    """Check the numeric columns for later values of the target, and for lags within the horizon."""
    rows = subject.development
    names = [name for name in rows.roles.named("number", "boolean") if name not in problem.static]
    if not names:
        return not_applicable("No other column holds numbers that change over time.")
    search = _LagSearch.sample(rows, problem, season, names)
    issues = []
    for name in names:
        if (source := search.find_source(name)) is not None and source.lag < problem.horizon:
            issues.append(_describe(name, source, problem))
    checked = format_count(len(names), "column")
    return issues or passed(f"Of {checked}, none is made from values that come after the origin.")


def known_proxy(problem: ForecastProblem, subject: CheckInput) -> CheckResult:
    """Run `target_proxy` on the columns known in advance, the only ones that reach a forecast."""
    if not problem.known:
        return not_applicable("No column is known in advance, so none is used past the origin.")
    rows = subject.development
    features = tuple(column for column in rows.roles.features if column.name in problem.known)
    roles = replace(rows.roles, features=features)
    return target_proxy(replace(subject, development=replace(rows, roles=roles)))


def _describe(name: str, source: _Derivation, problem: ForecastProblem) -> Issue:
    evidence = f"{name!r} {source.words}"
    status: Severity = "failed" if source.is_certain else "warning"
    if source.lag < 0:
        return Issue(status, [name], f"{evidence}, so it holds later values.", _advise_dropping)
    if name in problem.known:
        reason = f"which is not known {format_count(problem.horizon, 'step')} in advance"
        return Issue(status, [name], f"{evidence}, {reason}.", _advise_unknown)
    text = f"{evidence}, within the horizon. It does no harm, as it is used only up to the origin."
    return Issue("note", [name], text, _advise_nothing)


def _advise_dropping(columns: list[str]) -> str:
    return (
        f"Remove it with {format_override('data.drop', columns)}. If it really is known at its "
        f"own time: {format_allow(columns)}."
    )


def _advise_unknown(columns: list[str]) -> str:
    return (
        "Take it out of forecast.known; the built-in model makes its own lags. If it really is "
        f"known in advance: {format_allow(columns)}."
    )


def _advise_nothing(columns: list[str]) -> str:
    return "Keep it out of forecast.known."


def _describe_lag(lag: int) -> str:
    if lag == 0:
        return "at the same step"
    return f"{format_count(abs(lag), 'step')} {'earlier' if lag > 0 else 'later'}"


@dataclass(frozen=True)
class _LagSearch:
    """The last rows of the longest series, one after another, with the target at many lags."""

    frame: pd.DataFrame
    target: Floats
    codes: np.ndarray
    problem: ForecastProblem
    season: int

    @classmethod
    def sample(
        cls, rows: Rows, problem: ForecastProblem, season: int, names: list[str]
    ) -> "_LagSearch":
        """Take the series that vary most often, since a run of zeros fits any lag."""
        codes = pd.factorize(rows.frame[problem.series], sort=True)[0]
        order = np.argsort(codes, kind="stable")
        changes = np.bincount(codes[order][1:], np.diff(rows.target[order]) != 0, codes.max() + 1)
        order = order[np.argsort(changes[codes[order]], kind="stable")][-_MAX_ROWS:]
        target = rows.target[order].astype(np.float64)
        return cls(rows.frame[names].iloc[order], target, codes[order], problem, season)

    def find_source(self, name: str) -> _Derivation | None:
        """Return the most innocent way in which the target gives this column, if there is one."""
        cells = self.frame[name].to_numpy(np.float64)
        if len(np.unique(cells[~np.isnan(cells)])) < 2:
            return None
        copies = [source for source, values in self._recipes if _are_same(cells, values)]
        is_varied = len(np.unique(cells[~np.isnan(cells)])) >= _MIN_LEVELS
        if is_varied and not copies:
            order = np.argsort(cells)
            copies = [
                _Derivation(lag, f"is a rising function of the target {_describe_lag(lag)}")
                for lag, values in self._lags.items()
                if _rise_together(cells[order], values[order])
            ]
        if copies or not is_varied:
            return max(copies, key=lambda source: source.lag, default=None)
        least, targets = self.target.min(), [self.target]
        if least >= 0:
            targets.append(np.log(self.target + (least == 0)))
        found = filter(None, (self._regress(cells, target) for target in targets))
        return max(found, key=lambda source: source.is_certain, default=None)

    def _shift(self, values: Floats, lag: int) -> Floats:
        """Move values within their series."""
        places = np.arange(len(values)) - lag
        inside = places.clip(0, len(values) - 1)
        return np.where(
            (places == inside) & (self.codes[inside] == self.codes), values[inside], np.nan
        )

    @cached_property
    def _lags(self) -> dict[int, Floats]:
        horizon, season = self.problem.horizon, self.season
        reach = min(max(horizon, season), _MAX_LAGS)
        lags = {*range(-reach, min(horizon + season, 2 * _MAX_LAGS) + 1), horizon, season}
        return {lag: self._shift(self.target, lag) for lag in sorted(lags)}

    @cached_property
    def _recipes(self) -> list[tuple[_Derivation, Floats]]:
        """The target at each lag, and its usual rolling statistics."""
        recipes = [
            (_Derivation(lag, f"is the target {_describe_lag(lag)}"), values)
            for lag, values in self._lags.items()
        ]
        return [*recipes, *self._list_rolling_statistics()]

    def _list_rolling_statistics(self) -> Iterator[tuple[_Derivation, Floats]]:
        for width in {*_WINDOWS, self.season, self.problem.horizon} - {1}:
            is_whole = ~np.isnan(self._shift(self.target, width - 1))
            rolling = pd.Series(self.target).rolling(width)
            for statistic in _STATISTICS:
                values = np.where(is_whole, getattr(rolling, statistic)(), np.nan)
                for lag in {-((width - 1) // 2), 0, 1, self.problem.horizon}:
                    words = f"is the target's {statistic} over {width} steps"
                    source = _Derivation(lag, f"{words}, ending {_describe_lag(lag)}")
                    yield source, self._shift(values, lag)

    def _regress(self, cells: Floats, target: Floats) -> _Derivation | None:
        """Find the latest lag without which a linear function of the target misses the column.

        The column's own last value is a regressor too, which accounts for long windows.
        """
        horizon, length = self.problem.horizon, int(np.bincount(self.codes).max())
        budget = min(length // 2, len(cells) // (2 * _ROWS_A_LAG))
        leads = min(max(horizon, self.season), _MAX_LEADS, budget // 4)
        last = min(horizon + max(7 * self.season + 1, 32), _MAX_LAGS, budget - leads)
        lags = range(last, -leads - 1, -1)
        inputs = np.column_stack([self._shift(cells, 1), *(self._shift(target, k) for k in lags)])
        whole = ~np.isnan(inputs).any(axis=1) & ~np.isnan(cells)
        if whole.sum() < max(_MIN_ROWS, 2 * inputs.shape[1]):
            return None
        data = np.column_stack([inputs[whole], cells[whole]])
        data = (data - data.mean(axis=0)) / np.where(data.std(axis=0) > 0, data.std(axis=0), 1)
        products = data.T @ data

        def unexplained(latest: int) -> float:
            """Return the variance that the lags from `latest` back leave."""
            used = slice(max(last - latest + 2, 1))
            weights = lstsq(products[used, used], products[used, -1], cond=1e-13)[0]
            residuals = data[:, -1] - data[:, used] @ weights
            return float(residuals @ residuals / (len(data) - used.stop - 1)) + 1e-12

        least, allowed = unexplained(-leads), unexplained(horizon)
        if least > _NEARLY_EXACT * allowed or allowed < 1e-8:
            return None
        low, high = -leads, min(horizon, last + 1)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if unexplained(middle) < 3 * least else (low, middle)
        words = f"is a function of the target's values, of which the latest is {_describe_lag(low)}"
        return _Derivation(low, words, is_certain=least < _EXACT * allowed)


def _rise_together(ascending: Floats, values: Floats) -> bool:
    """Return whether `values` rise wherever `ascending` does, and nowhere else."""
    both = ~np.isnan(ascending + values)
    rises, changes = np.diff(ascending[both]) > 0, np.diff(values[both])
    misses = np.count_nonzero(np.sign(changes) != rises)
    return bool(rises.sum() >= _MIN_ROWS and misses <= _MAX_MISSES * rises.sum())


def _are_same(cells: Floats, values: Floats) -> bool:
    """Return whether two columns agree nearly everywhere, leaving aside where both are 0."""
    sizes = np.abs(cells) + np.abs(values)
    counted = sizes > 0
    same = np.abs(cells - values) <= 1e-7 * sizes
    count = np.count_nonzero(counted)
    return bool(count >= _MIN_ROWS and np.count_nonzero(same & counted) >= _SAME_SHARE * count)
