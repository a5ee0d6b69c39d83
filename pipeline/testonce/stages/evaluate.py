"""Evaluate outputs: measure them, compare the systems, and run the analyses."""

import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.estimate import Comparison, Estimate
from testonce.core.outputs import Outputs
from testonce.core.record import Evaluation
from testonce.core.section import Highlight, ResultTable, Section
from testonce.core.types import Ints
from testonce.inspection.context import Context
from testonce.inspection.subgroups import analyse_subgroups, estimate_subgroups
from testonce.recording.values import PredictedRows
from testonce.stats.estimates import estimate, sample_warnings
from testonce.tasks.base import Task
from testonce.tasks.protocols import Comparable, Fittable
from testonce.training.workers import leave_core_to_worker
from testonce.utils.processes import start_in_worker

Analyses = dict[str, Callable[[], Section]]
"""Functions that each return a section, by its key."""

_LEADING_SECTIONS = ("performance", "decisions", "calibration", "overlap", "subgroups")
_SLOWEST = "explanations"
"""The analysis that takes about as long as all others, and so runs beside them in a worker."""
_UNDEFINED_STATISTIC = (
    "Mean of empty slice|All-NaN slice|Degrees of freedom <= 0"
    "|(divide by zero|invalid value) encountered"
)
_STATISTICS_MODULES = r"(testonce|numpy|scipy|pandas)\."


def measure(task: Task[Any], outputs: Outputs[Any], *, as_equals: bool = False) -> Evaluation:
    """Estimate the metrics, and run paired tests of the first system against each other one.

    With `as_equals`, every pair of systems is tested.
    """
    settings, sample, primary = task.config.metrics, outputs.sample, task.primary.name
    metrics = estimate(task.metrics, outputs.seeds, sample, settings)
    if metrics[primary].value is None and task.config.metric is not None:
        undefined = [f"The primary metric is undefined here: {metrics[primary].reason}."]
    else:
        undefined = []
    overall = {n: m for n, m in task.metrics.items() if "/" not in n or n == primary}
    systems = {outputs.name: {name: metrics[name] for name in overall}} if as_equals else {}
    for name, seeds in list(outputs.systems.items())[1:]:
        systems[name] = estimate(overall, list(seeds.values()), sample, settings)
    evaluation = Evaluation(
        n=len(np.unique(sample.rows)),
        unit=sample.unit_kind,
        metrics=metrics,
        systems=systems,
        comparisons=_compare(task, outputs, every_pair=as_equals),
        warnings=[*undefined, *task.warnings(outputs.seeds[0], sample), *sample_warnings(sample)],
    )
    return task.extend_evaluation(evaluation, outputs)


def _compare(task: Task[Any], outputs: Outputs[Any], *, every_pair: bool) -> list[Comparison]:
    if not isinstance(task, Comparable):
        return []
    means = task.compare(outputs, every_pair=every_pair)
    if all(len(seeds) == 1 for seeds in outputs.systems.values()):
        return means
    firsts = task.compare(outputs.first_seeds(), every_pair=every_pair)
    return [
        mean.model_copy(update={"deployed": first})
        for mean, first in zip(means, firsts, strict=True)
    ]


def evaluate(
    task: Task[Any],
    config: Config,
    predicted: PredictedRows,
    *,
    as_equals: bool = False,
    validation: Evaluation | None = None,
    overlapping: Ints | None = None,
) -> Evaluation:
    """Measure the predictions for one partition, and run the task's analyses on them.

    On test rows, `validation` holds what the analyses chose on the validation rows. `overlapping`
    are the rows that have a duplicate in an earlier partition.
    """
    outputs, primary, is_slow = predicted.outputs, task.primary.name, has_slow_model(task)
    once = outputs.first_repeat()
    all_seeds = outputs if len(once) == len(outputs.sample) else outputs.take(once)

    def context(key: str) -> Context[Any]:
        return Context(
            outputs=all_seeds.first_seeds(),
            rows=predicted.rows.take(once),
            metrics=task.metrics,
            primary=primary,
            probe=predicted.probe,
            validation=None if validation is None else validation.sections.get(key),
            settings=config.analyses,
            metric_settings=config.metrics,
            read_settings=config.data,
            slow_model=is_slow,
            decision_settings=config.decision,
            decisions_given=bool(config.data.prediction),
            all_seeds=all_seeds,
        )

    def is_on(key: str) -> bool:
        switch = getattr(config.analyses, task.traits.analysis_switches.get(key, key), None)
        return switch is None or bool(switch.enabled)

    started: Analyses = {}
    if _SLOWEST in task.analyses and is_on(_SLOWEST) and predicted.probe and not is_slow:
        started = start_analysis(_SLOWEST, partial(task.analyses[_SLOWEST], context(_SLOWEST)))
    evaluation = measure(task, outputs, as_equals=as_equals)
    whole = evaluation.metrics[primary].of_deployed()
    by_group: dict[str, dict[str, dict[str, Estimate]]] = {}

    def measure_subgroups(context: Context[Any]) -> Section:
        names = dict.fromkeys([primary, *task.subgroup_metrics, *task.custom_metrics])
        by_group.update(
            estimate_subgroups(outputs, {n: task.metrics[n] for n in names}, config.metrics)
        )
        return analyse_subgroups(context, by_group, whole)

    analyses = dict(task.analyses)
    analyses["subgroups"] = measure_subgroups
    if overlapping is not None and len(overlapping):
        analyses["overlap"] = partial(_overlap_section, overlapping, whole)

    def run(key: str) -> Section:
        if is_on(key):
            return analyses[key](context(key))
        name = task.traits.analysis_switches.get(key, key)
        return Section.switched_off(_title(key), f"analyses.{name}=true")

    ordered = sorted(analyses, key=_section_rank)
    sections = run_analyses({key: partial(run, key) for key in ordered}, started)
    return evaluation.model_copy(update={"subgroups": by_group, "sections": sections})


def has_slow_model(task: Task[Any]) -> bool:
    """Return whether the model may be slow to predict: it is neural, or its code is unknown."""
    model = task.config.model
    is_neural = isinstance(task, Fittable) and task.fits_one_at_a_time
    return is_neural or model.function is not None or model.uri is not None


def start_analysis(key: str, analysis: Callable[[], Section]) -> Analyses:
    """Start an analysis in a worker. If one took it, return what waits for it, under its key."""
    finish = start_in_worker(partial(_ignoring_undefined, analysis), libraries_only=True)
    return {key: finish} if finish else {}


def run_analyses(analyses: Analyses, started: Analyses) -> dict[str, Section]:
    """Run each analysis under a guard, and then collect those that a worker has `started`."""
    with leave_core_to_worker() if started else nullcontext():
        sections = {
            key: run_guarded(key, run) for key, run in analyses.items() if key not in started
        }
    sections |= {key: run_guarded(key, finish) for key, finish in started.items()}
    return {key: sections[key] for key in analyses}


def run_guarded(key: str, analysis: Callable[[], Section]) -> Section:
    """Run an analysis. If it raises, return a failed section, so that the run is not lost."""
    try:
        return _ignoring_undefined(analysis)
    except Exception as error:
        if os.environ.get("TESTONCE_DEBUG"):
            raise
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return Section(title=_title(key), status="failed", text=[cause.splitlines()[0][:400]])


def _ignoring_undefined(analysis: Callable[[], Section]) -> Section:
    """Run an analysis without NumPy's warnings of undefined statistics, which it reports itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _UNDEFINED_STATISTIC, RuntimeWarning, _STATISTICS_MODULES)
        return analysis()


def _section_rank(key: str) -> int:
    return _LEADING_SECTIONS.index(key) if key in _LEADING_SECTIONS else len(_LEADING_SECTIONS)


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _overlap_section(overlapping: Ints, whole: Estimate, context: Context[Any]) -> Section:
    """Report the primary metric with and without the overlapping rows."""
    metric = context.metrics[context.primary]
    clean = context.outputs.take(np.flatnonzero(~np.isin(context.outputs.sample.rows, overlapping)))
    rest = estimate({"": metric}, clean.seeds, clean.sample, context.metric_settings)[""]
    text = f"{len(overlapping):,} rows have a duplicate or near duplicate in an earlier partition."
    if whole.value is not None and rest.value is not None:
        text += f" {metric.title} is {whole.value:.3f} with them and {rest.value:.3f} without."
    rows: list[list[Any]] = [["all", whole.n, whole], ["without overlap", rest.n, rest]]
    return Section(
        title="With and without overlapping rows",
        text=[text],
        highlights=[Highlight(text=text, level="note")],
        tables=[
            ResultTable(
                name="scores", title=metric.title, columns=["Rows", "n", metric.title], rows=rows
            )
        ],
    )
