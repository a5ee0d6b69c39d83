"""What `score` hands to a task's metrics and analyses, without a store."""

from testonce.analyses.context import Context
from testonce.config.compose import compose
from testonce.stages.adopting import readers
from testonce.stages.predicting import gather, predict
from testonce.stages.reading import read
from testonce.stages.request import Request


def read_for_score(table, *layers):
    """The task and an analysis's context. `table` is a DataFrame, or None for `data.path`."""
    return read_with(compose([{"metrics": {"resamples": 100}}, *layers]), table)


def read_with(config, table=None):
    found = read(Request("score", config, table))
    rows, made = found.dataset.rows, found.made
    task = found.task_type(config, found.task_type.describe(rows, config, made))
    payloads = predict(readers(task, made, rows.positions, {}), rows)
    outputs = gather(task, "test", rows, payloads, reference=rows)
    return task, Context(outputs, rows, task.metrics, task.primary[0])


def values_of(task, context):
    return {name: metric.value(context.outputs.seeds[0]) for name, metric in task.metrics.items()}
