"""Compare logged runs, with paired tests on the rows that they share."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testonce.config.base import Mark
from testonce.config.compose import apply_overrides, compose
from testonce.config.keys import all_keys, get_value, has_mark
from testonce.config.parse import Layer, flatten
from testonce.config.rules import refuse_keys_of_other_tasks, with_settings
from testonce.config.schema import Config
from testonce.core.errors import IncomparableError, InputError
from testonce.core.record import Evaluation, Record
from testonce.core.section import IntervalChart, ResultTable, Section
from testonce.metrics.custom import check_functions
from testonce.operations.logged import choose_folder, find_runs, write_result
from testonce.operations.ranked_runs import name_runs, rank_runs
from testonce.recording.metric_code import load_metric_code
from testonce.recording.paired import load_paired_outputs
from testonce.recording.predictions import require_comparable
from testonce.recording.stored_config import CONFIG, from_yaml
from testonce.report.html import render_comparison, render_rankings
from testonce.report.summary import FORMAT
from testonce.stages.evaluate import measure
from testonce.stats.paired import describe_comparison
from testonce.tasks.base import Task
from testonce.tasks.protocols import as_comparable
from testonce.tasks.registry import get_task_class
from testonce.tracking.store import Store

_ALLOWED_KEYS = ("metric", "metrics", "costs", "out", "tracking", "test")
_KEYS_CHECKED_OTHERWISE = ("task", "metric", "metrics.custom", "data", "split", "validation")
"""The rows themselves are matched, whatever chose them, and the primary metric is shown by name."""
_OTHER_MEASURE_KEYS = ("data.group", "data.time")
"""The columns that give the units of resampling."""


@dataclass(frozen=True)
class ComparisonResult:
    """The metrics and paired tests of a comparison, and the folder of its report."""

    folder: Path
    summary: dict[str, Any]
    names: dict[str, str]
    """Each run's name, by its id."""
    evaluation: Evaluation
    verdicts: list[str]
    warnings: list[str]
    """A sentence for each setting of the measure in which the runs differ."""


def compare_runs(run_ids: Sequence[str], changes: Layer) -> ComparisonResult:
    """Measure the runs' stored predictions again, test each pair, and write a report.

    No model is loaded and no test set is opened. `changes` may set the metric and the costs.
    """
    current = compose([changes])
    if other := [key for key in changes if key not in _ALLOWED_KEYS]:
        raise InputError(f"compare has no use for {other[0]}. It takes {', '.join(_ALLOWED_KEYS)}.")
    store = Store.open(current.tracking, create=False)
    runs = find_runs(store, run_ids)
    if len(runs) < 2:
        raise InputError(
            "Name two or more different runs: testonce compare RUN_ID RUN_ID. A sweep stands for "
            "its winner."
        )
    records = [run.record() for run in runs]
    partition, first = _find_shared_partition(records), records[0]
    stored = [from_yaml(run.read(CONFIG)) for run in runs]
    for run, each in zip(runs, stored, strict=True):
        load_metric_code(run, each, unpickle=current.test.unpickle)
    # Every run's own metrics are measured, but one that is given here replaces its namesake whole.
    custom = {name: one for each in reversed(stored) for name, one in each.metrics.custom.items()}
    shared = with_settings(stored[0], "metrics", custom=custom | current.metrics.custom)
    config = apply_overrides(shared, {"metric": first.primary} | changes)
    if config.metrics.prevalence != stored[0].metrics.prevalence:
        raise InputError(
            "compare keeps the weights under which the rows were measured. Set metrics.prevalence "
            "in the runs themselves."
        )
    refuse_keys_of_other_tasks(config, stored[0])
    task = get_task_class(first.task)(config, first.problem)
    left_out = as_comparable(task).incomparable_configs(stored)
    if (primary := task.primary.name) in left_out:
        raise IncomparableError(
            f"{primary} does not compare: {left_out[primary]}. Set another metric."
        )

    outputs = load_paired_outputs(task, runs, records, partition)
    check_functions([task.metrics[primary]], outputs.seeds[0], outputs.sample.weights)
    left_out |= require_comparable(task, outputs.systems)
    evaluation = _drop_metrics(measure(task, outputs, as_equals=True), left_out)
    names = name_runs(records, stored)
    verdicts = [
        describe_comparison(c.model_copy(update={"a": names[c.a], "b": names[c.b]}), evaluation.n)
        for c in evaluation.comparisons
    ]
    for reason in dict.fromkeys(left_out.values()):
        metrics = ", ".join(name for name in left_out if left_out[name] == reason)
        verdicts.append(f"Left out: {metrics}, as {reason}.")
    configs = dict(zip(names.values(), stored, strict=True))
    warnings = _describe_differing_settings(task, configs, changes)
    dumped = evaluation.model_dump(mode="json")
    summary = {
        "format": FORMAT,
        "run_id": None,
        "task": first.task,
        "primary": primary,
        "partition": partition,
        "systems": dumped["systems"],
        "comparisons": dumped["comparisons"],
        **({"warnings": warnings} if warnings else {}),
    }
    section = _build_section(task, evaluation, names, [*verdicts, *warnings], partition)
    folder = choose_folder(current.out, "compare")
    ranking = rank_runs(runs, records, names, evaluation, task.metrics[primary], partition, folder)
    if ranking is not None:
        details = section.model_copy(update={"title": "Every pair and metric", "charts": []})
        report = render_rankings("Comparison of runs", [ranking], [details], eyebrow="Comparison")
    else:
        report = render_comparison("Comparison of runs", {"runs": section})
    folder = write_result(str(folder), "compare", summary, report, runs)
    return ComparisonResult(folder, summary, names, evaluation, verdicts, warnings)


def _describe_differing_settings(
    task: Task[Any], configs: Mapping[str, Config], changes: Layer
) -> list[str]:
    """Say in which settings of the measure the runs differ, and which value was used.

    `configs` holds each run's by its name. Keys that `changes` sets need no warning.
    """
    stated, warnings = [key for key, _ in flatten(changes)], []
    for key in _list_measure_keys():
        (first, used), *others = ((name, get_value(each, key)) for name, each in configs.items())
        differing = [
            f"{name} had {_format_setting(value)}" for name, value in others if value != used
        ]
        if not differing or any(_is_under(each, [key]) for each in stated):
            continue
        if _is_under(key, as_comparable(task).keys_fixed_by_run):
            use = f"Each keeps its own: {first} had {_format_setting(used)}"
        else:
            use = f"All are measured with {_format_setting(used)}, as {first} was"
        warnings.append(f"The runs differ in {key}. {use}, while {' and '.join(differing)}.")
    for name, used in task.config.metrics.custom.items():
        key = f"metrics.custom.{name}"
        runs = [run for run, each in configs.items() if each.metrics.custom.get(name, used) != used]
        if runs and not any(_is_under(each, [key]) for each in stated):
            warnings.append(
                f"The runs differ in {key}. All are measured with the first definition, while "
                f"{' and '.join(runs)} had another."
            )
    return warnings


def _list_measure_keys() -> list[str]:
    """Return the keys that say how predictions for given rows are measured."""
    marked = [key for key, _ in all_keys() if has_mark(key, Mark.DEFINES_MEASURE)]
    kept = [key for key in marked if not _is_under(key, _KEYS_CHECKED_OTHERWISE)]
    return list(dict.fromkeys([*kept, *_OTHER_MEASURE_KEYS]))


def _is_under(key: str, sections: Iterable[str]) -> bool:
    """Return whether a dotted key is one of `sections`, or lies within one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _format_setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _drop_metrics(evaluation: Evaluation, metrics: Collection[str]) -> Evaluation:
    systems = {
        system: {name: value for name, value in values.items() if name not in metrics}
        for system, values in evaluation.systems.items()
    }
    return evaluation.model_copy(update={"systems": systems})


def _find_shared_partition(records: Sequence[Record]) -> str:
    """Return the most trustworthy partition on which all runs were measured."""
    first = records[0]
    for record in records:
        if not record.evidence:
            raise InputError(f"Run {record.run_id} stopped before it measured anything.")
        if (record.task, record.problem.classes) != (
            first.task,
            first.problem.classes,
        ):
            raise InputError(
                f"Runs {first.run_id} and {record.run_id} differ in their task, classes or "
                "positive label, so their scores do not compare."
            )
    for partition in ("test", "nested", "validation"):
        if all(partition in record.evidence for record in records):
            return partition
    raise InputError(
        "Some runs were measured on validation rows only and others on test rows only."
    )


def _build_section(
    task: Task[Any],
    evaluation: Evaluation,
    names: dict[str, str],
    text: list[str],
    partition: str,
) -> Section:
    primary = task.metrics[task.primary.name]
    systems = evaluation.systems.values()
    return Section(
        title=f"On {evaluation.n:,} {partition} rows",
        text=text,
        charts=[
            IntervalChart(
                name="primary",
                title=primary.title,
                x_label=primary.title,
                labels=list(names.values()),
                estimates=[system[primary.name] for system in systems],
            )
        ],
        tables=[
            ResultTable(
                name="metrics",
                title="Metrics",
                columns=["Metric", *names.values()],
                rows=[
                    [task.metrics[name].title, *(system[name] for system in systems)]
                    for name in next(iter(systems))
                ],
            )
        ],
    )
