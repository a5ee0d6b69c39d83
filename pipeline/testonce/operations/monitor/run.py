"""Monitor a champion on new rows, and write the findings to a folder and to MLflow."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from testonce.config.rules import refuse_keys_of_other_tasks
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Progress
from testonce.metrics.functions import resolve_function
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.evaluate import evaluate_new_data
from testonce.operations.monitor.findings import MonitoringFindings
from testonce.operations.monitor.history import find_last_call, mark_new_alerts
from testonce.operations.monitor.sections import build_sections
from testonce.operations.monitor.summary import build_series, summarise_monitoring
from testonce.recording.folder import SUMMARY, name_new_folder, require_writable, write_results
from testonce.recording.metric_code import load_metric_code
from testonce.recording.private_rows import sends_rows
from testonce.recording.stored_config import list_input_paths
from testonce.report.files import REPORT
from testonce.report.html import render_comparison
from testonce.tracking.isolation import isolated
from testonce.tracking.runs import log_series, start_monitoring
from testonce.tracking.store import Store


@dataclass(frozen=True)
class MonitoringResult:
    """The findings of monitoring, their summary, and the folder of the report."""

    findings: MonitoringFindings
    summary: dict[str, Any]
    folder: Path


@isolated()
def run_monitoring(
    config: Config, frame: pd.DataFrame | None, progress: Progress
) -> MonitoringResult:
    """Evaluate new rows against the champion of `registry.name`, and log that as a run."""
    if config.registry.name is None:
        raise InputError("Name the model to monitor: testonce monitor registry.name=NAME.")
    store = Store.open(config.tracking, create=False)
    champion = MonitoredModel.find(store, config.registry.name)
    load_metric_code(champion.run, champion.config, unpickle=config.test.unpickle)
    for name, stated in champion.config.metrics.custom.items():
        resolve_function(name, stated)  # without its function, a metric could never alert
    task = {"task": champion.config.task}
    refuse_keys_of_other_tasks(config.model_copy(update=task), champion.config)
    inputs = list_input_paths(config)
    if config.out is not None:
        require_writable(Path(config.out), inputs, [SUMMARY, REPORT])
    findings = evaluate_new_data(config, frame, champion, progress)
    mark_new_alerts(findings, find_last_call(store, champion.name, champion.version))
    run = start_monitoring(store, config.tracking.experiment, champion.name, champion.version)
    folder = Path(config.out) if config.out else name_new_folder(run.id)
    try:
        write_results(folder, files := _render_files(config, findings, run.id), inputs)
        is_trusted = sends_rows(config.tracking, store)
        run.write(files if is_trusted else _render_files(config, findings.without_values(), run.id))
        log_series(
            run, build_series(findings), _list_period_timestamps(findings), len(findings.alerts)
        )
    except BaseException as error:
        with suppress(Exception):  # the store may be what failed
            run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    run.end("FINISHED")
    return MonitoringResult(findings, json.loads(files[SUMMARY]), folder)


def _render_files(config: Config, findings: MonitoringFindings, run_id: str) -> dict[str, bytes]:
    summary = summarise_monitoring(findings, run_id)
    summary["failed"] = findings.fails(config.monitor.fail_on)
    title = f"{findings.champion.name}, version {findings.champion.version}"
    parts = build_sections(findings, config.monitor.min_shift)
    texts = {
        SUMMARY: json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n",
        REPORT: render_comparison(title, parts, eyebrow="Monitoring"),
    }
    return {name: text.encode() for name, text in texts.items()}


def _list_period_timestamps(findings: MonitoringFindings) -> list[int]:
    """Return when each period began, so that MLflow can draw the series against dates."""
    starts = (each.start for each in findings.periods)
    return [max(int(1000 * (time.time() if s is None else s.timestamp())), 0) for s in starts]
