"""What `score` hands to a task's metrics and analyses, without a store."""

from testonce.config.compose import compose
from testonce.inspection.context import Context
from testonce.recording.predictions import gather_outputs, predict_all
from testonce.recording.values import RunRequest
from testonce.stages.external import read_external_predictors
from testonce.stages.read import read_data


def read_for_score(table, *layers):
    """The task and an analysis's context. `table` is a DataFrame, or None for `data.path`."""
    return read_with(compose([{"metrics": {"resamples": 100}}, *layers]), table)


def read_with(config, table=None):
    found = read_data(RunRequest("score", config, table))
    rows, made = found.dataset.rows, found.external
    task = found.task_type(config, found.task_type.problem_type.from_rows(rows, config, made))
    payloads = predict_all(read_external_predictors(task, made, rows.positions, {}), rows)
    outputs = gather_outputs(task, "test", rows, payloads, reference=rows)
    return task, Context(outputs, rows, task.metrics, task.primary.name)


def values_of(task, context):
    return {name: metric.value(context.outputs.seeds[0]) for name, metric in task.metrics.items()}
