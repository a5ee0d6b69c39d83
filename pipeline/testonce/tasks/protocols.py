"""Define what a task may do beyond measuring predictions.

A task inherits from the classes that apply to it, in place of `Task`:

- `Comparable` gives it paired tests and `testonce compare`.
- `Fittable` adds `testonce run`, and with it `test`, sweeps, `retrain` and `monitor`.
- `Postprocessable` lets `testonce score` fit a calibration, threshold or interval to given scores.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.estimate import Comparison
from testonce.core.outputs import Outputs, P
from testonce.core.types import Ints
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.runtime.system import Model, System
from testonce.sealing.table import MaskedTable
from testonce.stats.paired import compare_all
from testonce.tasks.adapter import Adapt, ModelAdapter
from testonce.tasks.base import Task
from testonce.tasks.monitoring import MonitoredTask, MonitoringAdapter
from testonce.training.learner import FittedHead, Learner


class Comparable(Task[P]):
    """A task whose systems can be paired row by row, within a run and across stored runs.

    A subclass must define `restore`, besides what `Task` requires. It then has paired tests in its
    reports, and `testonce compare`.

    Parameters
    ----------
    config : Config
        The settings, after `resolve_config`.
    problem : Problem
        As for `Task`.

    Examples
    --------
    Regression is comparable. Restore two systems' stored predictions, and test the difference:

    >>> from testonce.core.outputs import Sample
    >>> from testonce.core.problem import Problem
    >>> from testonce.tasks.registry import get_task_class
    >>> config = Config(task="regression", metric="mae")
    >>> task = get_task_class("regression")(config, Problem(target="price"))
    >>> stored = pd.DataFrame({"target": [10.0, 20, 30, 40]})
    >>> new = task.restore(stored.assign(prediction=[11.0, 20, 29, 40]))
    >>> old = task.restore(stored.assign(prediction=[15.0, 26, 24, 45]))
    >>> outputs = Outputs("validation", Sample.of_rows(4), {"new": {0: new}, "old": {0: old}})
    >>> [comparison] = task.compare(outputs, every_pair=False)
    >>> comparison.difference, comparison.verdict
    (-5.0, 'better')
    """

    keys_fixed_by_run: ClassVar[tuple[str, ...]] = ()
    """The keys or sections that define the measure, and whose effect is stored with a run's
    predictions. `testonce compare` cannot measure those predictions under another value."""

    @abstractmethod
    def restore(self, stored: pd.DataFrame) -> P:
        """Rebuild a payload from its columns in predictions.parquet.

        Parameters
        ----------
        stored : DataFrame
            The rows of one system and seed, with the columns of the payload's `columns`.

        Returns
        -------
        P
            The payload, with the rows in the same order.
        """

    def compare(self, outputs: Outputs[P], *, every_pair: bool) -> list[Comparison]:
        """Run paired tests of the primary metric, with Holm's correction.

        Parameters
        ----------
        outputs : Outputs
            Every system's payloads, on the same rows.
        every_pair : bool
            Whether to test all pairs of systems, or only the first system with each other one.

        Returns
        -------
        list of Comparison
            One for each pair that is tested.
        """
        metric = self.metrics[self.primary.name]
        return compare_all(metric, outputs, self.config.metrics, every_pair=every_pair)

    def incomparable_metrics(self, payloads: Sequence[P]) -> dict[str, str]:
        """Return the metrics on which these systems cannot be compared.

        Parameters
        ----------
        payloads : sequence of P
            The systems' restored payloads.

        Returns
        -------
        dict of str to str
            The reason for each such metric, by its name. By default there are none.
        """
        return {}

    def incomparable_configs(self, configs: Sequence[Config]) -> dict[str, str]:
        """Return the metrics that these runs' configs define differently.

        Parameters
        ----------
        configs : sequence of Config
            The settings of each run.

        Returns
        -------
        dict of str to str
            The reason for each such metric, by its name. By default there are none.
        """
        return {}

    def align_runs(self, runs: Sequence[Sequence[pd.DataFrame]]) -> list[list[pd.DataFrame]] | None:
        """Line up the stored predictions of runs whose rows may differ.

        Parameters
        ----------
        runs : sequence of sequence of DataFrame
            The stored predictions, by run and then by seed.

        Returns
        -------
        list of list of DataFrame or None
            The predictions in the same nesting, with rows that line up. None leaves it to the
            default, which requires the same rows in every run.
        """
        return None


class Fittable(Comparable[P], MonitoredTask[P]):
    """A task for which testonce can fit a model, and compare it with baselines.

    A subclass must define `learner`, besides what `Comparable` requires. It then has
    `testonce run`, `test`, sweeps, `retrain` and `monitor`. See
    `testonce.tasks.learner.BaseLearner` for how to write a learner.

    Parameters
    ----------
    config : Config
        The settings, after `resolve_config`.
    problem : Problem
        As for `Task`.

    Examples
    --------
    Regression is fittable. Get its learner, and measure what a system predicts from raw cells:

    >>> import numpy as np
    >>> from testonce.core.problem import Problem
    >>> from testonce.data.rows import Roles
    >>> from testonce.runtime.columns import Column
    >>> from testonce.runtime.regression import IntervalHead, PredictionColumn
    >>> from testonce.sealing.table import SealedTable
    >>> from testonce.tasks.registry import get_task_class
    >>> task = get_task_class("regression")(Config(task="regression"), Problem(target="price"))
    >>> frame = pd.DataFrame({"quote": [12.0, 18], "price": [10.0, 20]})
    >>> columns, table = (Column("quote", "number"),), Table(frame, "houses")
    >>> rows = Rows(frame, Roles("price", columns), np.arange(2, dtype="u8"))
    >>> learner = task.learner(SealedTable(table, "price").with_labels_of(rows))
    >>> system = System(columns, PredictionColumn("quote"), IntervalHead(None))
    >>> payload = task.payload_from_output(task.predict_raw(system, frame), rows, table)
    >>> learner.primary_metric.name, learner.primary_metric.value(payload)
    ('rmse', 2.0)
    """

    @abstractmethod
    def learner(self, table: MaskedTable) -> Learner[P]:
        """Return the object that builds, wraps and scores this task's models.

        Parameters
        ----------
        table : MaskedTable
            The data as it was read. The labels of rows that are still sealed are empty.

        Returns
        -------
        Learner
            Usually an instance of a subclass of `BaseLearner`.
        """

    @classmethod
    def adapt(cls, model: Model) -> ModelAdapter:
        """Return the object through which one of this task's models is checked and timed.

        Parameters
        ----------
        model : Model
            A fitted model of this task.

        Returns
        -------
        ModelAdapter
        """
        return ModelAdapter(model)

    @classmethod
    def check_target(cls, rows: Rows) -> None:
        """Check that a model can be learnt from the target. By default, any target passes.

        Parameters
        ----------
        rows : Rows
            The labelled rows.

        Raises
        ------
        InputError
            If no model can be learnt from their target.
        """

    @classmethod
    def uses_calendar(cls, config: Config, user_model: Any) -> bool:
        """Return whether the model gets the time column's calendar parts as features.

        Parameters
        ----------
        config : Config
            The resolved settings.
        user_model : estimator, callable or None
            A model given in Python, in place of the config's.

        Returns
        -------
        bool
            False by default.
        """
        return False

    @classmethod
    def needs_train_rows(cls, config: Config, user_model: Any) -> bool:
        """Return whether the split must keep rows for training.

        Parameters
        ----------
        config : Config
            The resolved settings.
        user_model : estimator, callable or None
            A model given in Python, in place of the config's.

        Returns
        -------
        bool
            True by default, since even a fitted model may need them, as a recommender does.
        """
        return True

    @property
    def fits_one_at_a_time(self) -> bool:
        """Whether a fit needs the whole machine, as a neural model's does."""
        return False

    def predict_raw(self, system: System, cells: pd.DataFrame) -> pd.DataFrame:
        """Predict rows from their raw cells, as a served model does.

        Parameters
        ----------
        system : System
            The frozen system.
        cells : DataFrame
            The rows as they were read, before their columns were typed.

        Returns
        -------
        DataFrame
            The head's output, with a row for each row of `cells`.
        """
        return system.predict(cells)

    def predict_in_table(self, system: System, table: Table, positions: Ints) -> pd.DataFrame:
        """Predict some rows of a table, for a task that may need the rows before them.

        Parameters
        ----------
        system : System
            The frozen system.
        table : Table
            The cells as they were read, with only the labels that the caller may see.
        positions : ndarray of int, shape (n_rows,)
            The rows to predict.

        Returns
        -------
        DataFrame
            As for `predict_raw`, which by default gets those rows alone.
        """
        return self.predict_raw(system, table.frame.loc[positions])

    def payload_from_output(self, output: pd.DataFrame, rows: Rows, table: Table) -> P:
        """Join what `predict_raw` returned for these rows to their truth.

        Parameters
        ----------
        output : DataFrame
            The result of `predict_raw`.
        rows : Rows
            The same rows, typed and with their target.
        table : Table
            The table that they were read from.

        Returns
        -------
        P
            The payload. By default, `restore` builds it from the output and the target.
        """
        return self.restore(output.assign(target=rows.target))

    def monitoring_adapter(self) -> MonitoringAdapter[P]:
        """Return the object through which monitoring reads this task's labels and predictions.

        Returns
        -------
        MonitoringAdapter
            By default, one that uses `read_source`, `predict_raw` and `payload_from_output`.
        """
        return MonitoringAdapter(self)


@dataclass(frozen=True)
class PostprocessedSystem(Generic[P]):
    """A system that applies a fitted head to scores that were computed elsewhere."""

    system: System
    fitted_head: FittedHead[P]


class Postprocessable(Task[P]):
    """A task that fits a calibration, decision rule or interval to scores from elsewhere.

    A subclass must define `fit_postprocessor` and `apply_postprocessor`, besides what `Task`
    requires. `testonce score` fits on the validation rows, and applies the result to the test rows.

    Parameters
    ----------
    config : Config
        The settings, after `resolve_config`.
    problem : Problem
        As for `Task`.

    Examples
    --------
    Regression fits conformal intervals. Fit them to predictions that all miss by 2, and apply them:

    >>> import numpy as np
    >>> from testonce.core.problem import Problem
    >>> from testonce.data.rows import Roles
    >>> from testonce.tasks.registry import get_task_class
    >>> task = get_task_class("regression")(Config(task="regression"), Problem(target="target"))
    >>> frame = pd.DataFrame({"target": np.arange(20.0), "prediction": np.arange(20.0) + 2})
    >>> rows = Rows(frame, Roles("target", ()), np.arange(20, dtype="u8"))
    >>> system = SystemColumns("model", prediction="prediction")
    >>> [fitted] = task.fit_postprocessor(system, [task.restore(frame)], rows, np.arange(20))
    >>> further = task.restore(pd.DataFrame({"target": [49.0], "prediction": [50.0]}))
    >>> payload = task.apply_postprocessor(fitted.system, further)
    >>> payload.lower.tolist(), payload.upper.tolist()
    ([48.0], [52.0])
    """

    @abstractmethod
    def fit_postprocessor(
        self, system: SystemColumns, payloads: Sequence[P], rows: Rows, components: Ints
    ) -> list[PostprocessedSystem[P]]:
        """Fit a head to each seed's payload of validation rows.

        Parameters
        ----------
        system : SystemColumns
            The columns that hold the system's predictions and scores.
        payloads : sequence of P
            One for each seed, all on `rows`.
        rows : Rows
            The validation rows.
        components : ndarray of int, shape (n_rows,)
            Rows with the same code are linked, and cross-fitting must keep them together.

        Returns
        -------
        list of PostprocessedSystem
            One for each seed, or none if there is nothing to fit.
        """

    @abstractmethod
    def apply_postprocessor(self, system: System, payload: P) -> P:
        """Apply what `fit_postprocessor` fitted to further scores.

        Parameters
        ----------
        system : System
            The `system` of one result of `fit_postprocessor`.
        payload : P
            The same seed's scores for other rows.

        Returns
        -------
        P
            Those rows' payload, with the head applied.
        """

    def check_score_kind(self, system: System, external: PredictionTable, positions: Ints) -> None:
        """Check that further scores are of the kind that the head was fitted to.

        Parameters
        ----------
        system : System
            The `system` of one result of `fit_postprocessor`.
        external : PredictionTable
            The table that holds the scores.
        positions : ndarray of int, shape (n_rows,)
            The rows of the table to check.

        Raises
        ------
        InputError
            If their scores are of another kind than the validation rows'. By default, any pass.
        """

    def describe_default_rule(self) -> str | None:
        """Say how decisions are made where nothing is fitted. None if the task makes none."""
        return None


def as_comparable(task: Task[P]) -> Comparable[P]:
    """Return the task as a `Comparable`, or raise InputError if it is none."""
    if not isinstance(task, Comparable):
        message = f"Runs of task={task.config.task} hold no predictions to pair."
        raise InputError(f"{message} {task.traits.compare_advice}".rstrip())
    return task


def as_fittable(task: Task[P]) -> Fittable[P]:
    """Return the task as a `Fittable`, or raise InputError if it is none."""
    if not isinstance(task, Fittable):
        raise _nothing_to_fit(task.config)
    return task


def require_fittable(task_class: type[Task[P]], config: Config) -> type[Fittable[P]]:
    """Return the class as that of a `Fittable`, or raise InputError if it is none."""
    if not issubclass(task_class, Fittable):
        raise _nothing_to_fit(config)
    return task_class


def get_adapt(task_class: type[Task[Any]]) -> Adapt:
    """Return the function that adapts the models of any task, fittable or not."""
    return task_class.adapt if issubclass(task_class, Fittable) else ModelAdapter


def describe_default_rule(task: Task[Any]) -> str | None:
    """Say how any task makes decisions where nothing is fitted. None if it makes none."""
    return task.describe_default_rule() if isinstance(task, Postprocessable) else None


def _nothing_to_fit(config: Config) -> InputError:
    return InputError(
        f"task={config.task} has nothing to fit. Measure predictions with testonce score."
    )
