"""Define the ranking task."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.config.tasks import RankingSettings
from testonce.core.errors import InputError
from testonce.core.section import Section
from testonce.core.types import Array, Floats
from testonce.data.column_types import read_as_text
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.inspection.context import Analysis
from testonce.metrics.base import Metric
from testonce.metrics.ranking.predictions import RankingPredictions, RankingRules, rank_by_score
from testonce.metrics.ranking.relevance import QUERY, ranking_metrics
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, TaskTraits
from testonce.tasks.lists.analyses import analyse_by_query
from testonce.tasks.lists.base import ListTask
from testonce.tasks.lists.io import Pairs, read_folds, read_pairs
from testonce.tasks.ranking.analyses import (
    analyse_feature_importance,
    analyse_ranker_robustness,
)
from testonce.tasks.ranking.learner import RankingLearner
from testonce.tasks.ranking.monitoring import RankingMonitoring
from testonce.training.learner import Learner
from testonce.training.pipeline_spec import find_prefit_predictor

_DISTINCT_PAIRS = "Each row is a query-item pair of its own; group_overlap checks the queries."


def _list_metric_families() -> MetricFamilies:
    rules = RankingRules((10,), RankingSettings())
    metrics: dict[str, Metric[RankingPredictions]] = ranking_metrics(rules)
    return {"Ranking and recommendation, at each k of `metrics.k`": metrics.values()}


class Ranking(ListTask[RankingPredictions]):
    """The task of ordering each query's items by relevance."""

    owner = QUERY
    traits = TaskTraits(
        structure_search="measured",
        skipped_checks=dict.fromkeys(("duplicate_overlap", "conflicting_labels"), _DISTINCT_PAIRS),
        metric_families=_list_metric_families,
    )
    analyses: dict[str, Analysis[RankingPredictions]] = {
        "performance": partial(analyse_by_query, owner=QUERY),
        "calibration": lambda _: Section.not_applicable(
            "Calibration", "Only the order of a ranker's scores matters."
        ),
        "robustness": analyse_ranker_robustness,
        "explanations": analyse_feature_importance,
    }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read a table or TREC files, and keep each query's rows in one partition."""
        source, pairs = read_pairs(config.data, frame, QUERY, scoring=scoring)
        table, settings = source.table, source.settings
        if settings.time is not None:
            times = read_as_text(table, table.find(settings.time, "data.time")).to_numpy()
            pairs.require_constant(table, times, f"{settings.time!r} (data.time)", QUERY)
        elif config.split.kind in ("time", "group_time"):
            raise InputError("A split by time needs each query's time. Name it in data.time.")
        if source.given is not None:
            pairs.require_constant(table, source.given, "the partition", QUERY)
        group = table.find(settings.group or pairs.names[0], "data.group")
        keep = [table.find(name, "data.keep") for name in settings.keep]
        no_features = [name for name in pairs.names if name not in (group, *keep)]
        return source.with_settings(group=group, drop=[*settings.drop, *no_features])

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[RankingPredictions]]:
        """The ranking metrics at each cut-off."""
        return ranking_metrics(self.rules)

    @classmethod
    def needs_train_rows(cls, config: Config, user_model: Any) -> bool:
        """Return whether the model is still to be fitted."""
        return find_prefit_predictor(config.model, user_model) is None

    def learner(self, table: MaskedTable) -> Learner[RankingPredictions]:
        """Return the learner that fits rankers to the features of each pair."""
        return RankingLearner(self, table)

    def monitoring_adapter(self) -> RankingMonitoring:
        """Return the adapter that keeps each list whole."""
        return RankingMonitoring(self)

    def payload_from_scores(
        self, pairs: Pairs, grades: Floats, scores: Floats, rounds: Array | None = None
    ) -> RankingPredictions:
        """Rank each list by its scores. `rounds` tells apart a query's lists in several folds."""
        return rank_by_score(pairs.query, pairs.item, grades, scores, rounds, self.rules)

    def restore(self, stored: pd.DataFrame) -> RankingPredictions:
        """Rebuild a payload from the stored ranks."""
        grades = stored["target"].to_numpy(np.float64)
        # The ranks settle ties, which the items cannot where a store holds only their hashes.
        scores = np.where(stored["rank"] > 0, -stored["rank"].to_numpy(np.float64), np.nan)
        pairs = Pairs(stored["query"], stored["item"])
        return self.payload_from_scores(pairs, grades, scores, read_folds(stored))

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> RankingPredictions:
        """Rank the rows by a served model's scores."""
        pairs = Pairs.of(table, self.config.data, QUERY).take(rows.positions)
        return self.payload_from_scores(
            pairs, self.get_grades(rows.frame), output["score"].to_numpy()
        )
