"""Declare the settings of forecasting."""

from typing import Annotated, Literal

from pydantic import Field

from testonce.config.base import Mark, Names, Settings


class ForecastSettings(Settings):
    """The keys under `forecast`."""

    horizon: Annotated[int | None, Mark.DEFINES_MEASURE, Mark.SHAPES_FIT] = Field(None, ge=1)
    """How many steps ahead to forecast. The last horizon is the test set."""
    season: Annotated[int | None, Mark.DEFINES_MEASURE, Mark.SHAPES_FIT] = Field(None, ge=1)
    """The steps in one season, for MASE and `seasonal_naive`. Inferred for dates, and else 1."""
    origins: Annotated[int | None, Mark.DEFINES_MEASURE] = Field(None, ge=1)
    """The number of origins in the backtest. Default: from 3 for many series to 20 for one."""
    stride: Annotated[int | None, Mark.DEFINES_MEASURE] = Field(None, ge=1)
    """The steps from one origin to the next. Default: a horizon, or less for short series."""
    test_horizons: Annotated[int, Mark.DEFINES_MEASURE] = Field(1, ge=1)
    """How many horizons to seal. A single series needs several for an interval on the test set."""
    calendar: Annotated[Literal["auto", "shared", "separate"], Mark.DEFINES_MEASURE] = "auto"
    """Whether all series are cut at one moment, or each before its own last horizon. `auto` is
    `separate` only for whole-number steps that count from each series' own start."""
    hour: str | None = None
    """The column that holds the hour, where `data.time` holds only the date. Inferred by name."""
    known: Annotated[Names, Mark.SHAPES_FIT] = []
    """The columns that are known in advance, such as a planned price. Any other column is used
    only up to the origin."""
    coverage: Annotated[float, Mark.DEFINES_MEASURE, Mark.SHAPES_FIT] = Field(0.9, gt=0, lt=1)
    """The share of values that a prediction interval should hold."""
    cutoff: str | None = None
    """For `score`: the column with the last time that each forecast knew. Default: `cutoff`."""
    history: Annotated[str | None, Mark.PATH, Mark.DEFINES_MEASURE] = None
    """For `score`: a table of the series' earlier values, which scale MASE and give baselines."""
