"""Describe a forecasting problem: its calendar, its columns, and how sparse its values are."""

from typing import Self

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, suggest_name
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Rows
from testonce.data.table import normalise_name
from testonce.runtime.forecasting.history import is_intermittent
from testonce.runtime.forecasting.times import TimeGrid
from testonce.tasks.base import TaskProblem
from testonce.tasks.forecasting.external import BacktestTable
from testonce.tasks.forecasting.grid import infer_season


class ForecastProblem(TaskProblem):
    """The calendar of the series, and what is known of their other columns."""

    series: str = ""
    time: str = ""
    grid: TimeGrid = TimeGrid("number", 1, 0)
    """For a run, the split finds it, since the test rows have to lie on it too."""
    shared: bool = True
    """Whether the series share a calendar."""
    horizon: int = 1
    count: int = 1
    """The number of series."""
    known: list[str] = []
    static: list[str] = []
    past: list[str] = []
    """The features that are known in advance, never change in a series, and are known later."""
    intermittent: bool = False
    """Whether most values are 0."""
    has_history: bool = True
    has_intervals: bool = True
    """Forecasts from elsewhere may lack either."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Sort the other columns by when they are known, or take a scored backtest's facts."""
        roles = rows.roles
        assert roles.id is not None and roles.time is not None
        codes, names = pd.factorize(rows.frame[roles.id])
        problem = cls(
            target=roles.target,
            series=roles.id,
            time=roles.time,
            count=len(names),
            intermittent=is_intermittent(rows.target),
        )
        if external is not None:
            assert isinstance(external.table, BacktestTable) and external.table.backtest
            return problem.model_copy(update=external.table.backtest.describe())
        known = find_known_columns(rows, config.forecast.known)
        others = [name for name in roles.named() if name not in known]
        levels = rows.frame[others].groupby(codes).nunique(dropna=False).max()
        columns = {
            "known": known,
            "static": [name for name in others if levels[name] == 1],
            "past": [name for name in others if levels[name] > 1],
        }
        return problem.model_copy(update={"horizon": config.forecast.horizon, **columns})

    def season(self, config: Config) -> int:
        """Return the stated season, or else the frequency's."""
        return config.forecast.season or infer_season(self.grid)


def find_known_columns(rows: Rows, stated: list[str]) -> list[str]:
    """Return the features that `forecast.known` names."""
    features = rows.roles.features
    sources = {normalise_name(column.source): column.source for column in features}
    for name in stated:
        if normalise_name(name) not in sources:
            hint = suggest_name(name, sources.values()) if sources else "There are no features."
            raise InputError(
                f"forecast.known names {name!r}, which is no feature. The calendar is always "
                f"known, and data.keep makes an identifier a feature. {hint}"
            )
    wanted = set(map(normalise_name, stated))
    return [column.name for column in features if normalise_name(column.source) in wanted]
