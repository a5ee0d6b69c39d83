"""The tasks, by name."""

from typing import Any

from testonce.core.errors import InputError, did_you_mean
from testonce.tasks.classification.task import Classification
from testonce.tasks.generation import Generation
from testonce.tasks.regression import Regression
from testonce.tasks.task import Task

TASKS: dict[str, type[Task[Any]]] = {
    "classification": Classification,
    "regression": Regression,
    "generation": Generation,
}


def task_named(name: str) -> type[Task[Any]]:
    if name not in TASKS:
        raise InputError(f"There is no task={name}. {did_you_mean(name, TASKS)}")
    return TASKS[name]
