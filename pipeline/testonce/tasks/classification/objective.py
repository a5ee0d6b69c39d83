"""Derive the costs, the primary metric and the decision policy from the user's objective."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from testonce.config.evaluation import CostSettings, DecisionSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Floats
from testonce.data.labels import find_label
from testonce.metrics.base import Metric
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.metrics.custom import CustomFunction
from testonce.tasks.classification.thresholds import DecisionPolicy

RARE_SHARE = 0.1
_MAX_BALANCED_RATIO = 1.5
_ONE_SIDED_METRICS = ("recall", "precision", "specificity", "npv", "fpr", "fnr")

MetricFinder = Callable[[str, str], Metric[ClassificationPredictions]]


def build_cost_matrix(config: Config, classes: Sequence[str]) -> Floats | None:
    """Return the costs by true and predicted class, or None if none are stated."""
    if config.costs.stated and config.objective.costs.stated:
        raise InputError("Give the costs once: under costs, or under objective.costs.")
    costs: CostSettings = config.costs if config.costs.stated else config.objective.costs
    if not costs.stated:
        return None
    if costs.for_regression:
        raise InputError("The costs of over- and under-prediction are for task=regression.")
    matrix = 1 - np.eye(len(classes))
    if costs.matrix is None and len(classes) > 2:
        raise InputError("With more than two classes, give costs.matrix={LABEL: COST}.")
    if costs.true_positive_gain is not None:
        matrix[1] = 0.0, -costs.true_positive_gain
    for cell, cost in (((0, 1), costs.false_positive), ((1, 0), costs.false_negative)):
        if cost is not None:
            matrix[cell] = cost
    for label, row in (costs.matrix or {}).items():
        true = find_label(label, classes, "costs.matrix")
        if isinstance(row, dict):
            for predicted, cost in row.items():
                matrix[true, find_label(predicted, classes, "costs.matrix")] = cost
        else:
            matrix[true] *= row
    if (matrix < np.minimum(matrix.diagonal(), 0)[:, None]).any():
        raise InputError("Under costs.matrix, an error gains more than the right answer. Check it.")
    if not matrix.any():
        raise InputError("Every cost is 0, so any decision would do. Give errors a cost.")
    return matrix


def choose_primary_metric(
    config: Config, shares: Floats, has_costs: bool, has_scores: bool
) -> tuple[str, str]:
    """Choose the primary metric from the objective and the class shares, and say why."""
    name, reason = _metric_for_role(config.objective.role, shares, has_costs, has_scores)
    objective = config.objective
    stated = [
        f"{label}: {text.rstrip('.')}."
        for label, text in (("Goal", objective.goal), ("KPI", objective.kpi))
        if text
    ]
    return name, " ".join([*stated, reason])


def _metric_for_role(
    role: str | None, shares: Floats, has_costs: bool, has_scores: bool
) -> tuple[str, str]:
    if role == "estimate":
        return "log_loss", "The model's probabilities are used as such, and log loss judges them."
    if has_costs and role != "rank":
        return "expected_cost", "The errors have stated costs, so their expected cost is the goal."
    if len(shares) > 2 and role == "screen":
        return "recall_macro", "The model screens cases, so misses count, in every class alike."
    if len(shares) > 2 and role != "rank":
        if shares.max() <= _MAX_BALANCED_RATIO * shares[shares > 0].min():
            return "accuracy", "The classes are about equally common, so accuracy is fair to each."
        return "f1_macro", "The classes differ in size, and macro F1 counts each of them equally."
    if role == "screen":
        return "fbeta", "The model screens cases for people, so a miss counts more than an alarm."
    if (role == "decide" or not has_scores) and choose_decision_metric(shares) != "f1":
        return "balanced_accuracy", (
            f"{shares[1]:.1%} of rows are positive, so flagging them all would score an F1 of "
            "nearly 1. Balanced accuracy counts both classes alike."
        )
    if role == "decide" or not has_scores:
        return "f1", "The decisions themselves are judged, and F1 weighs misses against alarms."
    if shares.min() < RARE_SHARE and len(shares) == 2 and shares[1] < shares[0]:
        return "average_precision", (
            f"Only {shares[1]:.1%} of rows are positive. Average precision judges the ranking by "
            "them, where ROC-AUC and accuracy would be dominated by the negatives."
        )
    return "roc_auc", "It judges the ranking at every threshold, whatever the share of positives."


def choose_decision_metric(shares: Floats) -> str:
    """Name the metric for two classes' decisions. F1 would reward flagging a common positive."""
    return "balanced_accuracy" if shares[1] > 1 - RARE_SHARE else "f1"


def warn_if_metric_misleads(primary: str, shares: Floats) -> str | None:
    """Return a warning if the primary metric says little at these class shares."""
    binary = len(shares) == 2
    if primary in ("accuracy", "f1_micro", "f1_weighted") and shares.max() > 1 - RARE_SHARE:
        better = "average_precision" if binary else "f1_macro"
        return (
            f"{primary} misleads here: always predicting the commonest class is right "
            f"{shares.max():.1%} of the time. Use metric={better}, or give costs."
        )
    if primary == "roc_auc" and binary and shares[1] < RARE_SHARE / 5:
        return (
            f"With {shares[1]:.1%} positives, ROC-AUC can be high while most alarms are false. "
            "Read average_precision beside it."
        )
    if primary == "f1" and binary and shares[1] > 1 - RARE_SHARE:
        return "F1 misleads here: flagging every row scores nearly 1. Check data.positive."
    return None


def build_decision_policy(
    settings: DecisionSettings,
    classes: Sequence[str],
    costs: Floats | None,
    primary: Metric[ClassificationPredictions],
    find: MetricFinder,
    default: str = "f1",
) -> DecisionPolicy:
    """Turn the `decision` settings into the policy by which a rule is chosen.

    `find` looks up a metric by name. `default` names the metric that a binary threshold optimises
    where neither the settings, the costs nor the primary metric name one.
    """
    fixed = read_values_by_class(settings.threshold, classes, "decision.threshold")
    min_recall = read_values_by_class(settings.min_recall, classes, "decision.min_recall")
    if len(classes) > 2:
        policy = _multiclass_policy(
            settings, classes, DecisionPolicy("", None, costs, fixed, min_recall)
        )
    elif fixed:
        policy = DecisionPolicy("fixed by decision.threshold", fixed=fixed)
    else:
        policy = _binary_policy(settings, costs is not None, primary, find, min_recall, default)
    if settings.review is None:
        return policy
    review = (
        f"; a cut-off that was set for {100 * settings.review:g}% of the validation rows sends "
        "cases to human review"
    )
    return replace(policy, review=settings.review, description=policy.description + review)


def _binary_policy(
    settings: DecisionSettings,
    has_costs: bool,
    primary: Metric[ClassificationPredictions],
    find: MetricFinder,
    min_recall: dict[int, float],
    default: str,
) -> DecisionPolicy:
    name, fallback = settings.metric, None
    is_own = isinstance(primary.tally, CustomFunction) and "decisions" in primary.needs
    if name is None and has_costs and not is_own:
        name = "expected_cost"
    elif name is None and "decisions" in primary.needs:
        name = primary.name
    elif name is None and settings.constrained:
        name = "precision" if min_recall else "recall"
    elif name is None:
        name, fallback = default, find("balanced_accuracy", "decision.metric")
    metric = find(name, "decision.metric")
    if "decisions" not in metric.needs:
        raise InputError(f"decision.metric={name} does not depend on the threshold. Try f1.")
    if metric.name in _ONE_SIDED_METRICS and not settings.constrained:
        raise InputError(
            f"{metric.name} alone is best when everyone or no one is flagged. Add costs "
            "(costs.false_negative=5) or a constraint (decision.min_recall, "
            "decision.min_precision or decision.capacity)."
        )
    limits = [f"recall of at least {value:g}" for value in min_recall.values()]
    if settings.min_precision is not None:
        limits.append(f"precision of at least {settings.min_precision:g}")
    max_flagged = None
    if settings.capacity is not None and settings.volume is not None:
        max_flagged = settings.capacity / settings.volume
        limits.append(f"at most {settings.capacity:,} of {settings.volume:,} cases flagged")
    description = f"chosen on validation for the best {metric.name}"
    return DecisionPolicy(
        description + (f", with {' and '.join(limits)}" if limits else ""),
        metric,
        min_recall=min_recall,
        min_precision=settings.min_precision,
        max_flagged=max_flagged,
        fallback=fallback,
    )


def _multiclass_policy(
    settings: DecisionSettings, classes: Sequence[str], policy: DecisionPolicy
) -> DecisionPolicy:
    for key in ("metric", "min_precision", "capacity"):
        if getattr(settings, key) is not None:
            raise InputError(
                f"decision.{key} is for two classes. Use costs.matrix, or "
                "decision.min_recall={LABEL: 0.9}."
            )
    parts = ["the likeliest class" if policy.costs is None else "the class of least expected cost"]
    parts += [
        f"{classes[code]!r} has its threshold from validation, for recall of at least {value:g}"
        for code, value in policy.min_recall.items()
    ]
    return replace(policy, description="; ".join(parts))


def require_probability(threshold: float | Mapping[str, float] | None, why: str) -> None:
    """Raise if a binary threshold lies where no probability does."""
    if isinstance(threshold, float) and not 0 <= threshold <= 1:
        share = f": for {threshold:g}%, write {threshold / 100:g}" if 1 < threshold <= 100 else ""
        raise InputError(
            f"decision.threshold={threshold:g} would give every row one answer, since {why}. "
            f"Give a threshold between 0 and 1{share}."
        )


def read_values_by_class(
    value: float | Mapping[str, float] | None, classes: Sequence[str], key: str
) -> dict[int, float]:
    """Read a setting that is one number for two classes, or one for each label, by position."""
    if value is None:
        return {}
    if isinstance(value, Mapping) != (len(classes) > 2):
        form = "{LABEL: NUMBER}" if len(classes) > 2 else "one number, for the positive class"
        raise InputError(f"With {len(classes)} classes, {key} takes {form}.")
    if isinstance(value, Mapping):
        return {find_label(label, classes, key): number for label, number in value.items()}
    return {1: value}
