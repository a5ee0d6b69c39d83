"""Check what every promotion needs: a gain over the trivial baseline, and useful decisions."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from testonce.core.estimate import Comparison
from testonce.core.format import format_percent
from testonce.core.outputs import Outputs
from testonce.core.record import Evaluation, Gate
from testonce.stats.paired import compare, describe_comparison
from testonce.tasks.base import Task

_BALANCED_ACCURACY = "balanced_accuracy"
_MIN_MINORITY_RATIO = 0.05
"""The least share of rows outside the commonest decision, as a ratio to their true share."""


def check_floors(task: Task[Any], outputs: Outputs[Any], evaluation: Evaluation) -> list[Gate]:
    """Return the gates `trivial` and `decisions` on the model to deploy, where they apply."""
    trivial = select_trivial_baselines(task.traits.trivial_baselines, evaluation)
    sign = 1 if task.metrics[task.primary.name].higher_is_better else -1
    gates = [
        check_baseline(evaluation, task.primary.name, trivial, sign),
        _check_decisions(task, outputs.first_seeds(), trivial),
    ]
    return [gate for gate in gates if gate is not None]


def select_trivial_baselines(named: Collection[str], evaluation: Evaluation) -> list[str]:
    """Return the baselines that the task names as trivial, or else the first one."""
    measured = [each.b for each in evaluation.comparisons if each.a == "model"]
    return [name for name in measured if name in named] or measured[:1]


def check_baseline(
    evaluation: Evaluation, primary: str, trivial: Collection[str], sign: int
) -> Gate | None:
    """Judge the report's own paired tests against the trivial baselines, the closest first.

    `sign` is 1 where higher is better, and else -1. Returns None if no such baseline has a value.
    """
    if evaluation.metrics[primary].of_deployed().value is None:
        return Gate(name="trivial", passed=False, message=f"{primary} is undefined on these rows.")
    found = [each.deployed or each for each in evaluation.comparisons if each.b in trivial]
    if not (found := [each for each in found if each.difference is not None]):
        return None

    def wins(each: Comparison) -> bool:
        # A metric without a paired test is judged by its value.
        return sign * (each.difference or 0) > 0 if each.p is None else each.verdict == "better"

    closest = min(found, key=lambda each: (wins(each), sign * (each.difference or 0)))
    named = closest.model_copy(update={"a": "challenger", "b": f"the baseline {closest.b}"})
    if closest.p is None:
        message = f"Its {primary} differs from that of {named.b} by {closest.difference:+.3g}."
    else:
        message = f"The {describe_comparison(named, evaluation.n)}"
    return Gate(name="trivial", passed=wins(closest), message=message)


def _check_decisions(task: Task[Any], outputs: Outputs[Any], trivial: list[str]) -> Gate | None:
    """Judge whether the decision rule tells rows apart, which a metric of scores does not show."""
    columns = outputs.seeds[0].columns()
    if task.traits.decision_reader is None or "prediction" not in columns:
        return None
    noun, decisions = task.traits.decision_reader.noun, pd.Series(list(columns["prediction"]))
    shares = decisions.astype(str).value_counts(normalize=True)
    if len(shares) == 1:
        return Gate(name="decisions", passed=False, message=f"Every test row gets the same {noun}.")
    if _BALANCED_ACCURACY not in task.metrics or not trivial:
        message = f"The test rows get {len(shares):,} different {noun}s."
        return Gate(name="decisions", passed=True, message=message)

    true_share = (pd.Series(columns["target"]).astype(str) == shares.index[0]).mean()
    is_one_sided = 1 - shares.iloc[0] < _MIN_MINORITY_RATIO * (1 - true_share)
    # A stated capacity or recall may well ask for nearly all rows on one side.
    if is_one_sided and not task.config.decision.constrained:
        message = (
            f"The decision rule gives {format_percent(shares.iloc[0])} of the test rows one class, "
            f"which {format_percent(true_share)} of them have."
        )
        return Gate(name="decisions", passed=False, message=message)
    found = compare(
        task.metrics[_BALANCED_ACCURACY],
        outputs.seeds,
        list(outputs.systems[trivial[0]].values()),
        outputs.sample,
        task.config.metrics,
        names=("decision rule", "a constant decision"),
    )
    message = f"The {describe_comparison(found, len(outputs.sample))}"
    return Gate(name="decisions", passed=found.verdict == "better", message=message)
