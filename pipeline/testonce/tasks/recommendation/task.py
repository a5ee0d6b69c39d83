"""Define the recommendation task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.rules import refuse_unused_keys, with_settings
from testonce.config.schema import Config
from testonce.config.tasks import RankingSettings
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.problem import Problem
from testonce.core.section import Section
from testonce.core.types import Floats, Ints
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.ranking.predictions import RankingRules
from testonce.metrics.ranking.recommendation import (
    RecommendationPredictions,
    recommendation_metrics,
)
from testonce.metrics.ranking.relevance import USER, ranking_metrics
from testonce.runtime.history import History
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, Predictor, TaskTraits
from testonce.tasks.lists.analyses import analyse_by_query
from testonce.tasks.lists.base import ListProblem, ListTask
from testonce.tasks.lists.io import Pairs, read_folds, read_pairs
from testonce.tasks.recommendation import io
from testonce.tasks.recommendation.analyses import analyse_beyond_accuracy, analyse_cold_start
from testonce.tasks.recommendation.external import read_history, recommend_by_score
from testonce.tasks.recommendation.learner import RecommendationLearner
from testonce.tasks.recommendation.monitoring import RecommendationMonitoring
from testonce.training.learner import Learner

_NO_FEATURES = "A recommender has no features but the ids of users and items."
_DISTINCT_PAIRS = "Each row is a user-item pair of its own."
_INAPPLICABLE_KEYS = {
    "preprocess": "users and items are taken as they are",
    "resample": "a resample would make users forget what they have seen",
    "diagnostics.validation_curve": "it scores training rows, and a seen item is never recommended",
    "analyses.robustness.custom": "there are no features to change",
}
_NO_TIME_WARNING = (
    "No data.time is declared, so interactions are split at random, and the model may be fitted "
    "on the future."
)
_SKIPPED_CHECKS = {
    **dict.fromkeys(("duplicate_overlap", "conflicting_labels"), _DISTINCT_PAIRS),
    **dict.fromkeys(("target_proxy", "identifier_feature"), _NO_FEATURES),
    **dict.fromkeys(("prescaled_features", "feature_shift"), _NO_FEATURES),
    "undeclared_group": "Users return on purpose; new ones are reported apart.",
}


class RecommendationProblem(ListProblem):
    """The columns of users and items, and how the lists came about."""

    fitted_here: bool = False
    """Whether testonce fits the recommender. False for lists from elsewhere."""
    split_at_random: bool = False
    """Whether the interactions are split at random, for want of a time."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Find the columns, and note how the rows are split."""
        fitted_here = external is None
        at_random = fitted_here and rows.times is None and rows.given is None
        problem = super().from_rows(rows, config, external)
        return problem.model_copy(update={"fitted_here": fitted_here, "split_at_random": at_random})


def _list_metric_families() -> MetricFamilies:
    rules = RankingRules((10,), RankingSettings())
    shared: dict[str, Metric[RecommendationPredictions]] = ranking_metrics(rules)
    metrics = recommendation_metrics(rules, has_history=True)
    return {"Recommendation only": [each for name, each in metrics.items() if name not in shared]}


class Recommendation(ListTask[RecommendationPredictions]):
    """The task of recommending to each user items that they have not seen."""

    owner = USER
    traits = TaskTraits(
        trivial_baselines=("random",),
        structure_search="timestamp",
        skipped_checks=_SKIPPED_CHECKS,
        metric_families=_list_metric_families,
    )
    keys_fixed_by_run = ("recommendation",)
    problem_type = RecommendationProblem
    problem: RecommendationProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self._history: History | None = None
        self.analyses = {
            "performance": partial(analyse_by_query, owner=USER),
            "beyond_accuracy": partial(analyse_beyond_accuracy, k=self.cutoff),
            "cold_start": partial(analyse_cold_start, rules=self.rules, k=self.cutoff),
            "calibration": lambda _: Section.not_applicable(
                "Calibration", "Only the order of the scores matters."
            ),
            "robustness": lambda _: Section.not_applicable(
                "Robustness", f"{_NO_FEATURES} See the cold users and items."
            ),
            "explanations": lambda _: Section.not_applicable("Explanations", _NO_FEATURES),
        }

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Refuse keys about features, skip the learning curve, and refit by default."""
        refuse_unused_keys(config, _INAPPLICABLE_KEYS)
        # A learning curve scores training rows, and a seen item is never recommended.
        config = with_settings(super().resolve_config(config), "diagnostics", learning_curve=False)
        if "refit" not in config.validation.model_fields_set:
            # What a user did before the test period is seen, whether in train or in validation.
            config = with_settings(config, "validation", refit=True)
        if config.recommendation.leave_last_out and "time_order" not in config.leakage.allow:
            config = with_settings(config, "leakage", allow=[*config.leakage.allow, "time_order"])
        return config

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the interactions. For a run, check their ids and drop the columns with no role."""
        options = config.recommendation
        if options.leave_last_out if scoring else options.history is not None:
            key, command = ("leave_last_out", "run") if scoring else ("history", "score")
            raise InputError(f"recommendation.{key} belongs to testonce {command}.")
        source, pairs = read_pairs(config.data, frame, USER, scoring=scoring)
        table, settings = source.table, source.settings
        if settings.group is not None and table.find(settings.group, "data.group") in pairs.names:
            raise InputError(
                "data.query names the users already, and intervals resample them. As data.group "
                "too, they would all be new in the test set. Remove data.group."
            )
        if scoring:
            return source
        io.require_servable_ids(source, pairs)
        if settings.target is None:
            if options.min_rating is not None:
                raise InputError("recommendation.min_rating needs the ratings, in data.target.")
            source = source.without_target()
        if options.leave_last_out:
            source = replace(source, given=io.leave_last_out(source, pairs))
        return source.with_settings(drop=io.find_unused_columns(source, pairs))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[RecommendationPredictions]]:
        """The ranking metrics and, where the history is known, those beyond accuracy."""
        has_history = self.problem.fitted_here or self.config.recommendation.history is not None
        return recommendation_metrics(self.rules, has_history=has_history)

    @property
    def context(self) -> dict[str, str]:
        """The conventions of the metrics, and which items were candidates."""
        context, options = super().context, self.config.recommendation
        if options.min_rating is not None:
            context["Ratings"] = f"one under {options.min_rating:g} has the grade 0"
        if options.leave_last_out:
            context["Held out"] = (
                "each user's last item for test, and the one before for validation"
            )
        if self.problem.fitted_here:
            if self.config.data.target is None:
                context["Relevant"], context["Gain"] = "every held-out interaction", "1"
            del context["Unjudged items"]
            context["Candidates"] = (
                "every item that the model was fitted on and the user had not seen"
            )
            context["Ties"] = "equal scores rank by popularity, and then by the lower item"
        return context

    def warnings(self, payload: RecommendationPredictions, sample: Sample) -> list[str]:
        """Warn of a split that leaks the future, and of lists that cannot be measured."""
        leaks = {
            io.LEAVE_LAST_OUT_WARNING: self.config.recommendation.leave_last_out,
            _NO_TIME_WARNING: self.problem.split_at_random,
        }
        return [
            *(text for text, holds in leaks.items() if holds),
            *super().warnings(payload, sample),
        ]

    def incomparable_metrics(self, payloads: Sequence[RecommendationPredictions]) -> dict[str, str]:
        """Return coverage and Gini, if lists from elsewhere were given different catalogues.

        A fitted model's catalogue is its own, so it may differ.
        """
        sizes = pd.Series([payload.by_list("catalogue").max() for payload in payloads])
        if self.problem.fitted_here or sizes.nunique() < 2:
            return {}
        names = (f"{family}_at_{k}" for family in ("coverage", "gini") for k in self.rules.cutoffs)
        return dict.fromkeys(names, "the runs' catalogues differ")

    def get_grades(self, rows: pd.DataFrame) -> Floats:
        """Return the grades, with 0 for a rating under `recommendation.min_rating`."""
        grades, threshold = super().get_grades(rows), self.config.recommendation.min_rating
        return (
            grades
            if threshold is None
            else np.where(grades >= threshold, grades, np.minimum(grades, 0))
        )

    def learner(self, table: MaskedTable) -> Learner[RecommendationPredictions]:
        """Return the learner that fits recommenders to the interactions."""
        return RecommendationLearner(self, self.join_output)

    def monitoring_adapter(self) -> RecommendationMonitoring:
        """Return the adapter that judges the lists by later interactions."""
        return RecommendationMonitoring(self)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[RecommendationPredictions]:
        """Read a system's scores, and the training interactions if they are given."""
        if self._history is None and (path := self.config.recommendation.history) is not None:
            listed = Pairs.of(external.table, external.settings, USER)
            self._history = read_history(path, external.settings, listed)
        return super().read_predictions(external, system, positions)

    def payload_from_scores(
        self, pairs: Pairs, grades: Floats, scores: Floats
    ) -> RecommendationPredictions:
        """Rank each user's items by their scores."""
        return recommend_by_score(pairs, grades, scores, self._history, self.rules)

    def join_output(self, output: pd.DataFrame, rows: pd.DataFrame) -> RecommendationPredictions:
        """Join a recommender's output to the rows that it was given."""
        pairs = {"query": rows[self.problem.query].array, "item": rows[self.problem.item].array}
        table = output.assign(**pairs, target=self.get_grades(rows))
        return RecommendationPredictions.of(table, table["history"].to_numpy(), self.rules)

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> RecommendationPredictions:
        """Join a served recommender's output to the rows' grades."""
        return self.join_output(output, rows.frame)

    def restore(self, stored: pd.DataFrame) -> RecommendationPredictions:
        """Rebuild a payload from the stored lists."""
        return RecommendationPredictions.of(stored, read_folds(stored), self.rules)
