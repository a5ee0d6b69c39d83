"""List the tasks, and import each one when it is asked for.

This module imports no task, so that the command line can list them without waiting.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from testonce.core.errors import InputError, suggest_name

if TYPE_CHECKING:  # it would load pandas and scikit-learn
    from testonce.tasks.base import Task


@dataclass(frozen=True)
class TaskEntry:
    """What is known of a task before it is imported."""

    class_name: str
    """The name of its class in `tasks/NAME/task.py`."""
    can_fit: bool
    """Whether the class is `Fittable`, and so serves `testonce run` as well as `score`."""


TASKS = {
    "classification": TaskEntry("Classification", can_fit=True),
    "multilabel": TaskEntry("Multilabel", can_fit=True),
    "tagging": TaskEntry("Tagging", can_fit=True),
    "regression": TaskEntry("Regression", can_fit=True),
    "forecasting": TaskEntry("Forecasting", can_fit=True),
    "clustering": TaskEntry("Clustering", can_fit=True),
    "ranking": TaskEntry("Ranking", can_fit=True),
    "recommendation": TaskEntry("Recommendation", can_fit=True),
    "generation": TaskEntry("Generation", can_fit=True),
    "transcription": TaskEntry("Transcription", can_fit=False),
    "language_model": TaskEntry("LanguageModelling", can_fit=True),
    "multiple_choice": TaskEntry("MultipleChoice", can_fit=True),
    "ratings": TaskEntry("Ratings", can_fit=False),
    "question_answering": TaskEntry("QuestionAnswering", can_fit=True),
    "judged": TaskEntry("Judged", can_fit=False),
}
"""The tasks, by the value of the key `task`, which is also the name of their folder."""


def get_task_class(name: str) -> "type[Task[Any]]":
    """Import the class of a task.

    Parameters
    ----------
    name : str
        A value of the key `task`.

    Returns
    -------
    type[Task]
        The class, which takes a config and a problem.

    Raises
    ------
    InputError
        If there is no such task.

    Examples
    --------
    >>> get_task_class("classification").traits.has_classes
    True
    """
    if name not in TASKS:
        raise InputError(f"There is no task={name}. {suggest_name(name, TASKS)}")
    module = import_module(f"testonce.tasks.{name}.task")
    task_class: type[Task[Any]] = getattr(module, TASKS[name].class_name)
    return task_class
