"""Define `Result`, which holds a call's scores, tables, figures and model."""

import html
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from testonce.api import tables
from testonce.api.progress import report_progress
from testonce.api.sources import TableLike, fill_in_test_predictions
from testonce.config.schema import Config, TrackingSettings
from testonce.core.errors import InputError, suggest_name
from testonce.core.record import Record
from testonce.core.section import Chart
from testonce.data.readers.frames import to_pandas
from testonce.operations.test import open_test_set
from testonce.recording.folder import PREDICTIONS, SPLITS
from testonce.recording.persistence import load_deployed
from testonce.recording.recorder import RunRecorder
from testonce.report import outline
from testonce.report.files import REPORT
from testonce.report.privacy import redact
from testonce.report.summary import summarise
from testonce.runtime.system import System
from testonce.tracking.isolation import isolated
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class RunContents:
    """What a result keeps of its run. It is in memory, since a later run may take the folder."""

    record: Record
    config: Config
    tables: Mapping[str, pd.DataFrame]
    """The run's Parquet files, by name."""
    store_uri: str
    unpickle: bool
    """Whether a frozen system that is stored as a pickle may be loaded."""
    frame: pd.DataFrame | None = None
    """The rows of a run that read a DataFrame, since no path leads to them."""


@dataclass(frozen=True)
class DeployedModel:
    """The model to deploy, as it was frozen: the first seed's, with its decision rule."""

    _system: System = field(repr=False)
    description: str
    threshold: float | None
    """The score from which a row is positive, where there are two classes."""

    @property
    def features(self) -> list[str]:
        """The columns that `predict` reads."""
        return list(dict.fromkeys(column.source for column in self._system.columns))

    @property
    def pipeline(self) -> Any:
        """The fitted scikit-learn Pipeline, or the estimator, module or function that came fitted.

        It has no calibration or threshold. It is None where the scores were made elsewhere.
        """
        model = self._system.model
        names = ("pipeline", "predictor", "estimator")
        found: Any = next((getattr(model, name) for name in names if hasattr(model, name)), None)
        return found.unwrap() if hasattr(found, "unwrap") else found

    def predict(self, rows: TableLike) -> pd.DataFrame:
        """Predict raw rows, as the logged MLflow model does.

        Parameters
        ----------
        rows : DataFrame, or a Polars or Arrow table
            It needs the columns in `features`, and may have others.

        Returns
        -------
        DataFrame
            `prediction`, with the task's scores or interval beside it, under the index of `rows`.

        Raises
        ------
        InputError
            If a column is missing, or holds a value that cannot be read.
        """
        if (frame := to_pandas(rows)) is None:
            raise InputError(
                f"predict takes a table with named columns, not {type(rows).__name__}."
            )
        try:
            return self._system.predict(frame)
        except ValueError as error:
            raise InputError(str(error)) from error


class Figures(Mapping[str, "Figure"]):
    """A report's charts by name. Each is drawn when it is first asked for."""

    def __init__(self, charts: Mapping[str, Chart]) -> None:
        self._charts, self._drawn = charts, dict[str, "Figure"]()

    def __getitem__(self, name: str) -> "Figure":
        from testonce.report.images import to_figure

        if name not in self._charts:
            raise KeyError(f"There is no figure {name!r}. {suggest_name(str(name), self._charts)}")
        if name not in self._drawn:
            self._drawn[name] = to_figure(self._charts[name])
        return self._drawn[name]

    def __contains__(self, name: object) -> bool:
        return name in self._charts

    def __iter__(self) -> Iterator[str]:
        return iter(self._charts)

    def __len__(self) -> int:
        return len(self._charts)

    def __repr__(self) -> str:
        return f"Figures({list(self)})"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


@dataclass(frozen=True)
class Result:
    """The outcome of a call to testonce. A notebook displays it as its report.

    Attributes
    ----------
    summary : dict
        The content of `summary.json`.
    folder : Path
        The folder that holds the report and the other output files.
    run_id : str or None
        The id of the MLflow run, or None if the call logged no run.
    sweep_id : str or None
        In a job of the caller's own Hydra multirun, the id of the sweep that its jobs form.
    """

    summary: dict[str, Any] = field(repr=False)
    folder: Path
    run_id: str | None = None
    _run: RunContents | None = field(default=None, repr=False, compare=False)
    sweep_id: str | None = None

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each partition and metric; for monitoring, for each period and metric.

        `value` is the mean over seeds, and `deployed` that of the model to deploy. An undefined
        value is NaN, with its `reason`. A comparison has no metrics of its own: see `systems`.
        """
        return tables.tabulate_metrics(*self._evaluations)

    @property
    def subgroups(self) -> pd.DataFrame:
        """A row for each partition, column of `data.subgroups`, group and metric."""
        return tables.tabulate_subgroups(*self._evaluations)

    @property
    def systems(self) -> pd.DataFrame:
        """A row for each partition, baseline or compared system, and metric."""
        return tables.tabulate_systems(*self._evaluations)

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row for each paired test. `difference` is system `a` minus system `b`."""
        return tables.tabulate_comparisons(self._evaluations[0])

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each leakage check, with its status, message and remedy."""
        return tables.tabulate_checks(self.summary.get("checks", {}))

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each measured row, system and seed. Test rows come only with the look.

        `row` is the position in the table that was read, counted from 0.
        """
        return self._get_table(PREDICTIONS, "predictions", ["row", "partition", "system", "seed"])

    @property
    def splits(self) -> pd.DataFrame:
        """Each row's partition, or the reason why it was set aside. Empty without a split."""
        return self._get_table(SPLITS, "splits", ["row", "partition"])

    @cached_property
    def figures(self) -> Figures:
        """The charts as matplotlib figures, under names such as `validation_performance_roc`."""
        record = outline.as_deployed(self._require_run("figures").record)
        sections = [
            *outline.list_score_sections(record),
            *outline.list_development_sections(record),
        ]
        for partition in record.evidence:
            sections += outline.list_analysis_sections(record, partition)
        return Figures(
            {
                each.file_stem(chart.name): chart
                for each in sections
                for chart in each.section.charts
            }
        )

    @cached_property
    def model(self) -> DeployedModel:
        """The model to deploy, loaded from the store. It has `predict` and `pipeline`."""
        run = self._require_run("model")
        if (facts := run.record.system) is None or facts.model_uri is None:
            raise InputError(f"Run {self.run_id} froze no model.")
        with isolated():
            store = Store.open(TrackingSettings(uri=run.store_uri), create=False)
            system = load_deployed(Run.find(store, run.record.run_id), unpickle=run.unpickle)
        return DeployedModel(system, facts.model, facts.threshold)

    def open_test(
        self,
        reopen: str | None = None,
        *,
        data: TableLike | str | os.PathLike[str] | None = None,
        predictions: Any = None,
        progress: bool | None = None,
    ) -> "Result":
        """Evaluate the frozen system on the test set. This cannot be undone.

        Parameters
        ----------
        reopen : str, optional
            The reason for another look, if another system was already tested on these rows.
        data : DataFrame or path, optional
            The run's table again: with test predictions that were held back at the freeze, or for
            a loaded run that read a DataFrame.
        predictions : array, Series or DataFrame, optional
            In place of `data`, the held-back predictions alone, for a run of `score` on a
            DataFrame. They follow the order of the test rows, or are matched by their index.
        progress : bool, optional
            Whether to show progress. By default, only a notebook does.

        Returns
        -------
        Result
            The same run, with its test scores in `summary["metrics"]["test"]`.

        Raises
        ------
        InputError
            If this result did not come from a run, or has no test rows. Also in a job of a
            Hydra multirun, whose look belongs to the winner, unless `reopen` gives a reason.
        SpentTestSetError
            If another system was tested on these rows, and `reopen` gives no reason.
        GateError
            If a test score misses one of the `gates`.

        Examples
        --------
        >>> import testonce
        >>> frozen = testonce.run(
        ...     "data.loader.rows=400", experiment="deliveries", model="linear", preset="quick"
        ... )
        >>> "test" in frozen.summary["metrics"]
        False
        >>> "test" in frozen.open_test().summary["metrics"]
        True
        """
        run = self._require_run("test set to open")
        if run.record.ruling is not None:
            raise InputError("This result has no test set to open: its retraining took the look.")
        if self.sweep_id is not None and reopen is None:
            raise InputError(
                "This run is one job of a multirun, and would spend the winner's look. When all "
                f"jobs have ended: testonce test {self.sweep_id}. To test this one anyway, give "
                'open_test(reopen="REASON").'
            )
        changes: dict[str, Any] = {
            "tracking": {"uri": run.store_uri},
            "test": {"reopen": reopen, "unpickle": run.unpickle},
        }
        frame = run.frame
        if isinstance(data, str | os.PathLike):
            frame, changes["data"] = None, {"path": os.fspath(data)}
        elif data is not None and (frame := to_pandas(data)) is None:
            raise InputError(f"data must be a table or a path, not {type(data).__name__}.")
        if predictions is not None:
            frame = fill_in_test_predictions(frame, predictions, run.config.data)
        with isolated(), report_progress(progress) as listener:
            recorder = open_test_set(run.record.run_id, changes, listener, frame)
            return build_result(recorder, frame, unpickle=run.unpickle)

    @cached_property
    def _evaluations(self) -> tuple[dict[str, tables.Plain], str]:
        """The evaluations as plain values by name, and what their names stand for."""
        if self._run is not None:
            found = {
                partition: each.model_dump(mode="json", exclude={"sections"})
                for partition, each in self._run.record.evidence.items()
            }
            return {**found}, "partition"
        if "periods" in self.summary:
            return {each["name"]: each for each in self.summary["periods"]}, "period"
        partition = self.summary.get("partition")
        return ({} if partition is None else {partition: self.summary}), "partition"

    def _get_table(self, file: str, name: str, columns: list[str]) -> pd.DataFrame:
        table = self._require_run(name).tables.get(file)
        return pd.DataFrame(columns=columns) if table is None else table.copy()

    def _require_run(self, what: str) -> RunContents:
        if self._run is None:
            raise InputError(
                f"This result has no {what}. Only one that fitted, froze or scored a system does."
            )
        return self._run

    def _repr_html_(self) -> str:
        page = html.escape((self.folder / REPORT).read_text(encoding="utf-8"))
        frame = 'sandbox="allow-scripts" style="width:100%;height:720px;border:0"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'


def build_result(
    recorder: RunRecorder, frame: pd.DataFrame | None, *, unpickle: bool = True
) -> Result:
    """Return the result of a run that has just ended. A pickle that it stored is the caller's."""
    config, run = recorder.config, recorder.run
    record = redact(recorder.record, config.report)
    contents = RunContents(record, config, recorder.tables, run.store.uri, unpickle, frame)
    return Result(summarise(recorder.record), recorder.folder.resolve(), run.id, contents)
