"""Reject the rows that belong to no class, by a cut-off on the best score of a real class.

The highest probability as a detector of such rows is from Hendrycks and Gimpel (2017). In-scope
accuracy and out-of-scope recall are as in Larson et al. (2019).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Self

import numpy as np

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Floats, Ints
from testonce.data.labels import match_labels
from testonce.metrics.base import Metric
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import Rule
from testonce.tasks.base import Task

MIN_OUT_OF_SCOPE_ROWS = 10
"""With fewer, a tuned cut-off would follow noise."""
DEFAULT_MAX_REJECTED = 0.05
_CANDIDATES = 200


def find_reject_class(config: Config, classes: Sequence[str]) -> int | None:
    """Return the position of `decision.reject_label` among the classes, if it is one of them."""
    if (label := config.decision.reject_label) is None:
        return None
    code = match_labels([label], classes)[label]
    return None if code < 0 else code


def add_reject_class(config: Config, classes: Sequence[str]) -> list[str]:
    """Return the classes with `decision.reject_label`, which no row so far needs to have."""
    if (label := config.decision.reject_label) is None:
        return list(classes)
    completed = [*classes, *([label] if find_reject_class(config, classes) is None else [])]
    if len(completed) < 3:
        raise InputError(
            "decision.reject_label needs two other classes. With one, remove it: the threshold of "
            "two classes does the same."
        )
    return completed


def warn_of_scope(payload: ClassificationPredictions, reject: int | None) -> list[str]:
    """Warn if no row is out of scope, as when the label is misspelt."""
    if reject is None or (payload.target == reject).any():
        return []
    label, others = payload.classes[reject], np.delete(payload.classes, reject).tolist()
    is_word = any(map(str.isalpha, label))  # a code such as -1 is no misspelling of 1
    near = get_close_matches(label, others, n=1, cutoff=0.65) if is_word else []
    return [
        f"None of these rows is {label!r}, so they cannot show whether out-of-scope rows are "
        "rejected." + (f" If you meant {near[0]!r}, correct decision.reject_label." if near else "")
    ]


@dataclass(frozen=True)
class RejectionPolicy:
    """How the cut-off is chosen below which a row gets the reject class."""

    code: int
    fixed: float | None = None
    max_rejected: float | None = None
    """The largest share of in-scope rows that may fall below the cut-off."""
    metric: Metric[ClassificationPredictions] | None = None
    """What to optimise, in place of the mean of in-scope accuracy and out-of-scope recall."""
    is_tuned: bool = True

    @classmethod
    def for_task(cls, task: Task[ClassificationPredictions], classes: Sequence[str]) -> Self | None:
        """Read the policy from `decision`, the costs and the primary metric, if there is one."""
        if (code := find_reject_class(task.config, classes)) is None:
            return None
        settings, metric = task.config.decision, task.metrics.get("expected_cost")
        primary = task.metrics[task.primary.name]
        # A metric of one side is best when every row is rejected, or none.
        is_one_sided = (
            "scope" in primary.name or "/" in primary.name or primary.name.endswith("_rate")
        )
        if metric is None and "decisions" in primary.needs and not is_one_sided:
            metric = primary
        if settings.metric is not None:
            metric = task.directed_metric(settings.metric, "decision.metric")
            if "decisions" not in metric.needs:
                raise InputError(
                    f"decision.metric={metric.name} does not depend on the cut-off. Try accuracy."
                )
        return cls(code, settings.reject_below, settings.max_rejected, metric)

    def for_counts(self, class_counts: Ints) -> Self:
        """Return the policy for validation rows with this many of each class."""
        return replace(self, is_tuned=bool(class_counts[self.code] >= MIN_OUT_OF_SCOPE_ROWS))

    def fit(
        self, rule: Rule, scores: Floats, truth: ClassificationPredictions, weights: Floats
    ) -> Rule:
        """Return the rule with the reject class and its cut-off. `truth` holds the targets."""
        rule = replace(rule, reject=self.code)
        if self.fixed is not None:
            return replace(rule, reject_below=self.fixed)
        best, in_scope = rule.best_in_scope(scores), truth.target != self.code
        ceiling = float(best.max())
        if (limit := self._limit) is not None and weights[in_scope].any():
            ceiling = float(
                np.quantile(best[in_scope], limit, weights=weights[in_scope], method="inverted_cdf")
            )
        if not self.is_tuned or not weights[in_scope].any() or not weights[~in_scope].any():
            return replace(rule, reject_below=ceiling)
        levels = np.unique(np.quantile(best[best <= ceiling], np.linspace(0, 1, _CANDIDATES)))
        kept = replace(truth, prediction=rule.decide(scores))
        values = [
            self._evaluate(
                replace(kept, prediction=np.where(best < cut, self.code, kept.prediction)), weights
            )
            for cut in levels
        ]
        tied = np.flatnonzero(np.isclose(values, max(values), rtol=0, atol=1e-12))
        return replace(rule, reject_below=float(levels[tied[len(tied) // 2]]))

    def require_probability(self) -> None:
        """Raise if a fixed cut-off lies where no probability does."""
        if self.fixed is not None and not 0 <= self.fixed <= 1:
            raise InputError(
                f"decision.reject_below={self.fixed:g} is applied to probabilities. Give a number "
                "between 0 and 1."
            )

    def describe(self) -> str:
        """Say how the cut-off is chosen."""
        if self.fixed is not None:
            return "fixed by decision.reject_below"
        limit = self._limit
        share = f"at most {100 * (limit or 0):g}% of in-scope validation rows fall below it"
        if not self.is_tuned:
            return f"set so that {share}, since too few are out of scope to tune it"
        goal = "mean of in-scope accuracy and out-of-scope recall"
        chosen = f"chosen on validation for the best {self.metric.name if self.metric else goal}"
        return chosen if limit is None else f"{chosen}, while {share}"

    @property
    def _limit(self) -> float | None:
        if self.max_rejected is None and not self.is_tuned:
            return DEFAULT_MAX_REJECTED
        return self.max_rejected

    def _evaluate(self, payload: ClassificationPredictions, weights: Floats) -> float:
        if self.metric is not None:
            value = self.metric.value(payload, weights)
            return -np.inf if value is None else value if self.metric.higher_is_better else -value
        right, out = payload.prediction == payload.target, payload.target == self.code
        return float(sum(np.average(right[rows], weights=weights[rows]) for rows in (out, ~out)))
