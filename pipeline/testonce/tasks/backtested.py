"""Define `Backtested`, for a task that predicts each row from the rows before it."""

from abc import abstractmethod
from typing import NamedTuple

from testonce.config.schema import Config
from testonce.core.outputs import P
from testonce.core.types import Bools
from testonce.data.rows import Rows
from testonce.splitting.base import Split
from testonce.tasks.protocols import Fittable
from testonce.training.validation import ValidationScheme


class Shortage(NamedTuple):
    """Why too few rows are fresh for a test, and how many more it takes."""

    reason: str
    rows: int


class Backtested(Fittable[P]):
    """A task that cuts its own test set and folds, since a share of the rows would not suit it.

    A subclass must define `draw_split`, `draw_fresh_split` and `plan_backtest`, besides what
    `Fittable` requires. Its learner gives a frozen model the earlier rows in `with_history`.

    Parameters
    ----------
    config : Config
        The settings, after `resolve_config`.
    problem : Problem
        As for `Task`.

    Examples
    --------
    Forecasting is backtested. It seals the last horizon:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from testonce.data.rows import Roles
    >>> from testonce.tasks.registry import get_task_class
    >>> frame = pd.DataFrame({"shop": "a", "day": np.arange(8.0), "sold": np.arange(8.0)})
    >>> roles = Roles("sold", (), id="shop", time="day")
    >>> rows = Rows(frame, roles, np.arange(8, dtype="u8"), frame["day"].to_numpy())
    >>> config = Config(task="forecasting", forecast={"horizon": 2, "origins": 1})
    >>> get_task_class("forecasting").draw_split(rows, config).partition.tolist()[3:]
    ['train', 'validation', 'validation', 'test', 'test']
    """

    @classmethod
    @abstractmethod
    def draw_split(cls, rows: Rows, config: Config) -> Split:
        """Divide all rows, by their times and never by their labels."""

    @classmethod
    @abstractmethod
    def draw_fresh_split(cls, rows: Rows, config: Config, seen: Bools) -> Split | Shortage:
        """Divide all rows for a retraining: within its window, and with no `seen` test row."""

    @abstractmethod
    def plan_backtest(self, development: Rows) -> ValidationScheme:
        """Return the folds of the development rows, one for each origin."""
