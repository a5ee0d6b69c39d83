"""Check the limits that the model to deploy has to keep on the last rows that were measured."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from testonce.core.errors import GateError, InputError
from testonce.core.outputs import Outputs
from testonce.core.record import Gate
from testonce.core.section import Highlight, Section
from testonce.data.rows import Roles
from testonce.inspection.context import Context
from testonce.inspection.probing import ProbedModel
from testonce.inspection.robustness.analysis import count_rows_to_perturb, select_perturbations
from testonce.inspection.robustness.custom import build_custom_trials
from testonce.inspection.robustness.paired_test import PairedTrial, TrialFailure, run_trials
from testonce.metrics.base import Metric
from testonce.recording.values import GateSummary, PredictedRows
from testonce.report.gates import tabulate_gates
from testonce.stages.evaluate import has_slow_model
from testonce.stats.estimates import rows_by_group
from testonce.tasks.base import Task

_MIN_PERTURBED_ROWS = 500


def check_gate_settings(task: Task[Any], roles: Roles, *, has_model: bool) -> None:
    """Raise InputError for a gate that cannot be judged, before it costs a fit or a look."""
    gates = task.config.gates
    for key, limits in (("metrics", gates.metrics), ("subgroups", gates.subgroups)):
        for name, limit in limits.items():
            low, high = task.directed_metric(name, f"gates.{key}").bounds
            if not low <= limit <= high:
                raise InputError(
                    f"gates.{key}.{name} is {limit:g}, but the metric runs from {low:g} to "
                    f"{high:g}. Choose a value in that range."
                )
    if gates.subgroups and not roles.subgroups:
        raise InputError("gates.subgroups needs columns to audit. Name them in data.subgroups.")
    if gates.robustness is not None and not has_model:
        raise InputError("gates.robustness needs a model, and here are only its predictions.")
    if gates.robustness is not None and task.traits.decision_reader is None:
        raise InputError(
            f"gates.robustness counts changed decisions, and task={task.config.task} makes none. "
            "Remove the key."
        )


def check_gates(
    task: Task[Any], predicted: PredictedRows, probed: PredictedRows | None = None
) -> list[Gate]:
    """Judge each floor on the predictions of the model to deploy.

    `probed` are the rows to perturb, where `predicted` come from models that were not kept.
    """
    config, outputs = task.config, predicted.outputs
    gates = [
        _metric_gate(task.directed_metric(name, "gates.metrics"), limit, outputs)
        for name, limit in config.gates.metrics.items()
    ]
    small = config.analyses.subgroups.small
    gates += [
        _subgroup_gate(task.directed_metric(name, "gates.subgroups"), limit, outputs, small)
        for name, limit in config.gates.subgroups.items()
    ]
    if config.gates.robustness is not None:
        gates.append(_robustness_gate(task, config.gates.robustness, probed or predicted))
    return gates


def summarise_gates(gates: Sequence[Gate], conclusion: str | None = None) -> GateSummary:
    """Build the report's section on the gates. A `conclusion` replaces the count of passes."""
    if not gates and conclusion is None:
        return GateSummary([], None)
    failed = [gate for gate in gates if not gate.passed]
    table = tabulate_gates(gates, "Gates judge the model to deploy, which is the first seed's.")
    section = Section(
        title="Gates",
        text=[conclusion or f"{len(gates) - len(failed)} of {len(gates)} passed."],
        highlights=[
            *(Highlight(text=f"A gate failed: {gate.message}") for gate in failed),
            *([] if conclusion is None else [Highlight(text=conclusion, level="note")]),
        ],
        tables=[table] if gates else [],
    )
    return GateSummary(list(gates), section)


def enforce_gates(gates: Sequence[Gate]) -> None:
    """Raise a `GateError` that names each failed gate, if there is one."""
    if failed := [f"gates.{gate.name}: {gate.message}" for gate in gates if not gate.passed]:
        raise GateError(" ".join(failed))


def _metric_gate(metric: Metric[Any], limit: float, outputs: Outputs[Any]) -> Gate:
    name = f"metrics.{metric.name}"
    value = metric.value(
        outputs.seeds[0], outputs.sample.weights, for_rows=outputs.sample.row_count
    )
    if value is None:
        message = f"{metric.name} is undefined on the {_name_rows(outputs)}."
        return Gate(name=name, passed=False, message=message, partition=outputs.partition)
    return _compare_with_limit(name, metric, value, limit, outputs)


def _subgroup_gate(metric: Metric[Any], limit: float, outputs: Outputs[Any], small: int) -> Gate:
    """Judge the worst of the subgroups that have at least `small` rows.

    A group's total is scaled to all the rows, or the smallest group would always be the worst.
    """
    name, values, unjudged = f"subgroups.{metric.name}", {}, 0
    outputs = outputs.take(outputs.first_repeat())
    count = len(outputs.sample)
    for column, groups in outputs.subgroups.items():
        for group, rows in rows_by_group(groups):
            weights = outputs.sample.take(rows).weights
            value = metric.value(outputs.seeds[0].take(rows), weights, for_rows=count)
            if value is None or len(rows) < small:
                unjudged += 1
            else:
                values[f" where {column} = {group} ({len(rows):,} rows)"] = value
    if not values:
        message = f"No group has {small} {_name_rows(outputs)} and a value of {metric.name}."
        return Gate(name=name, passed=False, message=message, partition=outputs.partition)
    where = (min if metric.higher_is_better else max)(values, key=values.__getitem__)
    gate = _compare_with_limit(name, metric, values[where], limit, outputs, where)
    rest = f" Groups too small or without a value: {unjudged}." if unjudged else ""
    if metric.grows_with_rows(outputs.seeds[0], outputs.sample.weights):
        rest += f" Each group's total is scaled to all {count:,} rows."
    return gate.model_copy(update={"message": gate.message + rest})


def _compare_with_limit(
    name: str,
    metric: Metric[Any],
    value: float,
    limit: float,
    outputs: Outputs[Any],
    where: str = "",
) -> Gate:
    passed = value >= limit if metric.higher_is_better else value <= limit
    bound = "at least" if metric.higher_is_better else "at most"
    message = (
        f"{metric.name} is {value:.4g}{where} on the {_name_rows(outputs)}, and must be {bound} "
        f"{limit:g}."
    )
    return Gate(name=name, passed=passed, message=message, partition=outputs.partition)


def _name_rows(outputs: Outputs[Any]) -> str:
    return "outer folds' rows" if outputs.partition == "nested" else f"{outputs.partition} rows"


def _robustness_gate(task: Task[Any], limit: float, predicted: PredictedRows) -> Gate:
    """Judge the share of decisions that stay under the most harmful perturbation."""
    config, probe, reader = task.config, predicted.probe, task.traits.decision_reader
    assert reader is not None
    once, outputs = predicted.outputs.first_repeat(), predicted.outputs
    gate = partial(Gate, name="robustness", partition=outputs.partition)
    if probe is None:
        message = "The models of so many folds are not kept to perturb rows. Use fewer folds."
        return gate(passed=False, message=message)
    context = Context(
        outputs.take(once),
        predicted.rows.take(once),
        task.metrics,
        task.primary.name,
        probe,
        settings=config.analyses,
        slow_model=has_slow_model(task),
    )
    trials = [
        trial for trial in _harmless_trials(ProbedModel(context, probe)) if len(trial.changed)
    ]
    kept = {}
    for result in run_trials(ProbedModel(context, probe), reader, trials):
        if isinstance(result, TrialFailure):
            message = f"The model raises {result.error} under {result.trial.label}."
            return gate(passed=False, message=message)
        kept[result.trial.label] = 1 - float(result.flipped.mean())
    if not kept:
        return gate(passed=False, message="No perturbation changes these rows.")
    worst, answers = min(kept, key=kept.__getitem__), predicted.outputs.seeds[0]
    found = (
        f"Under {worst}, {kept[worst]:.1%} of the {reader.noun}s stay on the "
        f"{_name_rows(outputs)}, and {limit:.1%} must."
    )
    message = " ".join(filter(None, (found, reader.describe_tolerance(answers))))
    return gate(passed=kept[worst] >= limit, message=message)


def _harmless_trials(model: ProbedModel[Any]) -> Iterator[PairedTrial]:
    """Yield the changes that keep a row's meaning, the mildest of the others, and the user's."""
    settings = model.context.settings.robustness
    frame, sample = model.sample_rows(
        settings.rows or max(count_rows_to_perturb(model), _MIN_PERTURBED_ROWS)
    )
    for perturbation in select_perturbations(settings.skip, model.roles):
        for strength in [*perturbation.strengths][: None if perturbation.keeps_meaning else 1]:
            changed = perturbation.apply(strength, frame, model.roles, model.background)
            yield PairedTrial(perturbation.title, strength, frame, changed, sample)
    yield from build_custom_trials(model, frame, sample)
