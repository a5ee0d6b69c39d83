"""A run's record as it grows, kept alike in its folder and in MLflow."""

import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import GateError, InputError, LeakageError, SpentTestSetError
from testonce.core.files import write_atomically
from testonce.core.outputs import Outputs
from testonce.core.record import DataFacts, Evidence, MetricFacts, Record
from testonce.report.files import write_report
from testonce.report.privacy import redact
from testonce.report.summary import summarise
from testonce.stages.environment import describe_environment
from testonce.stages.naming import data_name, own_settings
from testonce.stages.request import Request
from testonce.stages.stored_config import CONFIG, storable, to_yaml
from testonce.tasks.task import Task
from testonce.tracking.keys import DATA, config_params
from testonce.tracking.runs import RECORD, Run
from testonce.tracking.store import Store

SUMMARY, SPLITS, PREDICTIONS = "summary.json", "splits.parquet", "predictions.parquet"


@dataclass
class Journal:
    run: Run
    folder: Path
    config: Config
    record: Record
    seeds: list[int] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def start(cls, request: Request, store: Store, task: Task[Any], data: DataFacts) -> Self:
        config, (primary, reason) = request.config, task.primary
        name = data_name(config, data.source)
        if config.out is not None:
            make_room(Path(config.out))
        run = Run.start(store, config.tracking.experiment, name, request.tags)
        run.add(params=request.params, tags={DATA: name})
        record = Record(
            run_id=run.id,
            name=name,
            command=request.command,
            task=config.task,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            stage="split",
            problem=task.problem,
            primary=primary,
            primary_reason=reason,
            context=task.context,
            metrics={
                name: MetricFacts(title=metric.title, higher_is_better=metric.higher_is_better)
                for name, metric in task.metrics.items()
            },
            data=data,
            environment=describe_environment(),
        )
        return cls(run, Path(config.out or new_folder(run.id)), config, record)

    @classmethod
    def resume(cls, run: Run, record: Record, config: Config, *, new_out: bool) -> Self:
        """Continue in the run's own folder, unless that is gone or another run has taken it."""
        folder = Path(config.out or new_folder(run.id))
        if owner(folder) != run.id:
            if new_out:
                make_room(folder)
            else:
                folder = new_folder(run.id)
        tables = {
            name: pd.read_parquet(io.BytesIO(run.read(name)))
            for name in (SPLITS, *([PREDICTIONS] if record.evidence else []))
        }
        return cls(run, folder, config, record.model_copy(update={"stopped": None}), tables=tables)

    def update(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)

    def warn(self, *warnings: str) -> None:
        self.update(warnings=list(dict.fromkeys([*self.record.warnings, *warnings])))

    def add_evidence(self, outputs: Outputs[Any], evidence: Evidence) -> None:
        self.update(evidence=self.record.evidence | {outputs.partition: evidence})
        self.seeds = list(outputs.systems[outputs.name])
        tables = [_predictions(outputs)]
        if (earlier := self.tables.get(PREDICTIONS)) is not None:
            tables.insert(0, earlier[earlier["partition"] != outputs.partition])
        self.tables[PREDICTIONS] = pd.concat(tables, ignore_index=True)

    def renumber(self, assignment: pd.DataFrame) -> None:
        """Follow a file that holds the same rows in another order."""
        earlier = self.tables[SPLITS].dropna(subset="order").set_index("order")
        now = assignment.dropna(subset="order").set_index("order")["row"]
        self.tables[SPLITS] = assignment.assign(
            fold=assignment["order"].map(earlier["fold"]).astype("Int64")
        )
        if (predictions := self.tables.get(PREDICTIONS)) is not None:
            predictions["row"] = predictions["row"].map(now[earlier.index].set_axis(earlier["row"]))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Save at the end, also where the protocol stops the run, and leave its status true."""
        try:
            try:
                yield
            except (LeakageError, SpentTestSetError, GateError) as error:
                self.update(stopped=str(error))
                self.save()
                raise
            self.save()
        except BaseException as error:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            is_verdict = isinstance(error, SpentTestSetError | GateError)
            with suppress(Exception):  # the store may be what failed
                self.run.end("FINISHED" if is_verdict else status)
            raise
        self.run.end("FINISHED")

    def save(self, *, with_report: bool = True) -> None:
        record, folder = redact(self.record, self.config.report), self.folder
        contents: dict[str, str | bytes] = {
            name: table.to_parquet(index=False) for name, table in self.tables.items()
        }
        contents[CONFIG] = to_yaml(self.config, folder)
        contents[RECORD] = record.model_dump_json()
        contents[SUMMARY] = json.dumps(summarise(record), indent=2, ensure_ascii=False) + "\n"
        files = [write_atomically(folder / name, data) for name, data in contents.items()]
        if with_report:
            files += write_report(record, self.config.card, folder)
        self.run.upload(folder, files)
        params = config_params(storable(self.config), storable(self.config, stated_only=True))
        self.run.log(record, params, self.seeds, own_settings(self.config))


def new_folder(run_id: str) -> Path:
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H%M%S}_{run_id[:8]}")


def owner(folder: Path, field: str = "run_id") -> str | None:
    """The id of the run that wrote this folder."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / SUMMARY).read_bytes())[field])
    return None


def make_room(folder: Path) -> None:
    """Clear an earlier run's results, which MLflow still holds. Replace no other file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"out={folder} cannot be created: {error.strerror}.") from error
    if owner(folder) is not None:
        shutil.rmtree(folder / "figures", ignore_errors=True)
        (folder / PREDICTIONS).unlink(missing_ok=True)
    elif taken := [
        name for name in (CONFIG, SUMMARY, PREDICTIONS, SPLITS) if (folder / name).exists()
    ]:
        raise InputError(
            f"out={folder} holds a {taken[0]} that no run wrote. Choose another folder."
        )


def clear(folder: Path) -> None:
    """Remove the files that make this folder a run's, so that none is taken for a new result."""
    if owner(folder) is not None:
        make_room(folder)
        for name in (CONFIG, RECORD, SPLITS, "report.html", "model_card.md", SUMMARY):
            (folder / name).unlink(missing_ok=True)


def _predictions(outputs: Outputs[Any]) -> pd.DataFrame:
    sample = outputs.sample
    shared: dict[str, Any] = {"row": sample.rows}
    if outputs.ids is not None:
        shared["id"] = outputs.ids
    shared |= {"unit": sample.units, "partition": outputs.partition}
    optional = {"weight": sample.weights, "fold": sample.folds}
    extras = {name: values for name, values in optional.items() if values is not None}
    return pd.concat(
        pd.DataFrame(
            {**shared, "system": name, "seed": np.int64(seed), **payload.columns(), **extras}
        )
        for name, seeds in outputs.systems.items()
        for seed, payload in seeds.items()
    )
