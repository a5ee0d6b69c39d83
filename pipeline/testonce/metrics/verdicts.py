"""The metrics of generated text that need no reference: shares of outputs that pass a test."""

from dataclasses import dataclass

import numpy as np

from testonce.core.arrays import Floats
from testonce.metrics.generated import Count, Generated, Pooled
from testonce.metrics.metric import About, Metric, UndefinedError, Wilson
from testonce.metrics.tallies import mean, total_weight

SUCCESS, FOLLOWED, EMPTY = "task_success", "instructions_followed", "empty_outputs"


@dataclass(frozen=True)
class _Verdicts:
    """Whether a row was judged, and whether it passed, from the payload's note of that name."""

    name: str

    def __call__(self, payload: Generated) -> Floats:
        if (passed := payload.noted(self.name)) is None:
            raise UndefinedError("these outputs were not put to that test")
        return np.column_stack([~np.isnan(passed), passed == 1])


def _empty(payload: Generated) -> Floats:
    return np.array([[1.0, not text.strip()] for text in payload.hypotheses])


def _share(count: Count, name: str, title: str, higher: bool, about: About) -> Metric[Generated]:
    return Metric(
        name=name,
        title=title,
        higher_is_better=higher,
        tally=Pooled(count),
        formula=mean,
        undefined="no output was judged",
        interval=Wilson(total_weight, binomial=True),
        about=about,
    )


def verdict_metrics() -> dict[str, Metric[Generated]]:
    success = About(
        "The share of outputs that the function in `generation.checker` accepts.",
        "Code can tell a right answer: a number, a label, a query that runs.",
        "It is as strict or as lax as the checker, and a search over prompts finds the lax spots.",
    )
    followed = About(
        "The share of outputs that keep all their `generation.rules`, of those that have any.",
        "The form matters: length, wording or JSON.",
        "An output can keep every rule and be wrong.",
    )
    empty = About(
        "The share of outputs that are blank. It is measured where there are no references.",
        "To make sure that a system did not pass the other checks by silence.",
        "It says nothing of what the other outputs hold.",
    )
    metrics = [
        _share(_Verdicts(SUCCESS), SUCCESS, "Task success", True, success),
        _share(_Verdicts(FOLLOWED), FOLLOWED, "Instructions followed", True, followed),
        _share(_empty, EMPTY, "Empty outputs", False, empty),
    ]
    return {metric.name: metric for metric in metrics}
