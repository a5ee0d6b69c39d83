"""Define the clustering task."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.rules import refuse_unused_keys, with_settings
from testonce.config.schema import Config
from testonce.core.errors import IncomparableError, InputError
from testonce.core.format import format_count, format_percent
from testonce.core.outputs import MISSING, Sample
from testonce.core.types import Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target, read_labels
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import NO_TARGET, Source
from testonce.data.table import Table
from testonce.inspection.decision_reader import DecisionReader
from testonce.metrics.aliases import canonical_name
from testonce.metrics.base import Metric
from testonce.metrics.clustering.catalog import clustering_metrics
from testonce.metrics.clustering.predictions import (
    UNSUPERVISED_INDICES,
    ClusteringPredictions,
    DistanceSpace,
)
from testonce.runtime.clustering import NOISE
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import MetricFamilies, Predictor, TaskTraits, prediction_column
from testonce.tasks.clustering.analyses.agreement import analyse_stability, compare_with_labels
from testonce.tasks.clustering.analyses.clusters import analyse_clusters
from testonce.tasks.clustering.analyses.profiles import profile_clusters
from testonce.tasks.clustering.analyses.robustness import analyse_cluster_robustness
from testonce.tasks.clustering.learner import ClusteringLearner
from testonce.tasks.clustering.monitoring import ClusteringMonitoring
from testonce.tasks.clustering.problem import ClusteringProblem
from testonce.tasks.protocols import Fittable
from testonce.training.learner import Learner

_NO_DECISION = "a cluster is no decision that can be right or wrong"
_UNUSED_KEYS = {
    "costs": _NO_DECISION,
    "objective.costs": _NO_DECISION,
    "decision": _NO_DECISION,
    "analyses.errors.reviewed": _NO_DECISION,
    "calibration": "clusters come with no probabilities",
    "data.weight": "the metrics have no agreed form for weighted rows",
    "data.positive": "no label is singled out",
    "metrics.prevalence": "no label is singled out",
    "model.class_weight": "labels never reach the fit",
    "diagnostics.bias_variance": "there is no error to split; resample=true tests stability",
    "analyses.shift.sets": "distances are scaled to this table",
    "analyses.robustness.pairs": "only perturbations are tested",
}
_MAX_VARIANCE_SHARE = 0.9
_NOISE_NAMES = {"noise", "outlier", "outliers", "unassigned"}
_POSSIBLE_NOISE_NAMES = {"none", "na", "nan", "null"}
_SKIPPED_CHECKS = dict.fromkeys(
    (
        "target_proxy",
        "identifier_feature",
        "undeclared_group",
        "undeclared_time",
        "conflicting_labels",
    ),
    "It looks for ways to learn the label, and a clustering learns none.",
)


def _list_metric_families() -> MetricFamilies:
    return {"Clustering": clustering_metrics().values()}


class Clustering(Fittable[ClusteringPredictions]):
    """Assignment of rows to clusters. Labels are optional, and never reach the fit."""

    traits = TaskTraits(
        decision_reader=DecisionReader("assignment"),
        skipped_checks=_SKIPPED_CHECKS,
        metric_families=_list_metric_families,
    )
    keys_fixed_by_run = ("clustering",)
    problem_type = ClusteringProblem
    problem: ClusteringProblem
    analyses = {
        "clusters": analyse_clusters,
        "profiles": profile_clusters,
        "labels": compare_with_labels,
        "stability": analyse_stability,
        "robustness": analyse_cluster_robustness,
    }

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        _refuse_unused_settings(config)
        if canonical_name(config.metric or "") != "calinski_harabasz":
            return config
        # It grows with the rows, so the training rows' score says nothing about the others'.
        return with_settings(config, "diagnostics", learning_curve=False)

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        source = super().read_source(config, frame, scoring=scoring)
        return source.without_target() if config.data.target is None else source

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read any labels. A row without one is kept, and clustered like any other."""
        if name == NO_TARGET:
            return Target(table.frame[name])
        labels = read_labels(table, name, settings, non_test)
        return replace(labels, values=labels.values.fillna(MISSING))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[ClusteringPredictions]]:
        return clustering_metrics(labelled=self.problem.is_labelled)

    def directed_metric(self, name: str, key: str) -> Metric[ClusteringPredictions]:
        if canonical_name(name) in clustering_metrics().keys() - self.metrics.keys():
            raise InputError(f"{key}={name} needs labels. Name their column in data.target.")
        return super().directed_metric(name, key)

    def default_primary(self) -> tuple[str, str]:
        if self.problem.axes:
            return "silhouette", "It needs no labels, and has one scale for any number of rows."
        if self.problem.is_labelled:
            return "ari", "There are labels, and no features to measure distances in."
        raise InputError(
            "There is nothing to judge clusters by. Give feature columns (check data.drop and "
            "data.keep), or labels in data.target."
        )

    @property
    def context(self) -> dict[str, str]:
        context = {"Noise": "rows in cluster -1 count in the noise share, and in no other metric"}
        if axes := self.problem.axes:
            scaled = "standardised" if self.problem.standardised else "as given"
            context["Distances"] = (
                f"Euclidean on {format_count(len(axes), 'column')}, numbers {scaled}"
            )
        if self.problem.is_labelled and self.problem.fitted:
            context["Labels"] = f"{self.problem.target} never reaches the fit"
            if self.primary.name in ("ari", "nmi"):
                context["Labels"] += ", but as the primary metric it chooses among the fits"
        return context

    @property
    def subgroup_metrics(self) -> list[str]:
        return [name for name in self.metrics if name != "calinski_harabasz"]

    def warnings(self, payload: ClusteringPredictions, sample: Sample) -> list[str]:
        """Warn of cluster names that may mean noise, and of a column that dominates distances."""
        warnings = [
            f"{name!r} counts as a cluster. If it means noise, write it as -1."
            for name in sorted(map(str, pd.unique(payload.prediction)))
            if name.casefold() in _POSSIBLE_NOISE_NAMES
        ]
        axes = self.problem.axes
        spreads = {n: axis["spread"] / axis["scale"] for n, axis in axes.items() if "scale" in axis}
        if len(spreads) > 1 and spreads[widest := max(spreads, key=spreads.__getitem__)]:
            share = 1 / sum((spread / spreads[widest]) ** 2 for spread in spreads.values())
            if share > _MAX_VARIANCE_SHARE and not self.problem.standardised:
                warnings.append(
                    f"{widest!r} has {format_percent(share)} of the numbers' variance, so it "
                    "decides the distances. clustering.standardise=true weighs the columns alike."
                )
        return warnings

    def learner(self, table: MaskedTable) -> Learner[ClusteringPredictions]:
        return ClusteringLearner(self, self.problem, self._space, table)

    def monitoring_adapter(self) -> ClusteringMonitoring:
        """Return the adapter that needs no labels."""
        return ClusteringMonitoring(self)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[ClusteringPredictions]:
        column = prediction_column(system)
        written = read_as_text(external.table, column).iloc[positions]
        external.require(
            written.notna().to_numpy(), positions, f"{column!r} is empty (noise is -1)"
        )
        names = written.str.replace("−", "-").str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
        whole = ~names.str.fullmatch(r"(?i)[+-]?(\d*[.,]\d+|inf(inity)?)").to_numpy()
        external.require(whole, positions, f"{column!r} is a fraction or infinite, and no cluster")
        clusters = _normalise_noise(names).to_numpy(dtype=object)
        return lambda rows: self.problem.payload(clusters, rows, self._space)

    def payload_from_output(
        self, output: pd.DataFrame, rows: Rows, table: Table
    ) -> ClusteringPredictions:
        return self.problem.payload(output["prediction"].to_numpy(), rows.frame, self._space)

    def restore(self, stored: pd.DataFrame) -> ClusteringPredictions:
        """Rebuild a payload. Its stored distances count only if they are in this space."""
        comparable = (stored["space"] == self._space.space).all()
        if not comparable and self.primary.name in UNSUPERVISED_INDICES:
            raise IncomparableError(
                "The runs measured distances in other rows, columns or scales, so "
                f"{self.primary.name} does not compare. Give them the same features and "
                "clustering.standardise"
                + (", or set metric=ari." if self.problem.is_labelled else ".")
            )
        folds = stored["fold"].fillna(0) if "fold" in stored else np.zeros(len(stored))
        pseudo = stored[[f"pseudo_{name}" for name in UNSUPERVISED_INDICES]].to_numpy(
            dtype=np.float64
        )
        return ClusteringPredictions(
            stored["prediction"].to_numpy(),
            self.problem.labels(stored["target"]),
            np.asarray(folds),
            points=None,
            stored_pseudo_values=pseudo if comparable else None,
        )

    @cached_property
    def _space(self) -> DistanceSpace:
        return self.problem.distance_space(self.config.clustering.silhouette_rows)


def _normalise_noise(names: pd.Series) -> pd.Series:
    """Write the words for noise as -1. Among named clusters, `NA` may be a name."""
    folded = names.str.casefold()
    is_noise, may_be_noise = folded.isin(_NOISE_NAMES), folded.isin(_POSSIBLE_NOISE_NAMES)
    if names[~is_noise & ~may_be_noise].str.fullmatch(r"-?\d+").all():
        is_noise |= may_be_noise
    return names.mask(is_noise, str(NOISE))


def _refuse_unused_settings(config: Config) -> None:
    refuse_unused_keys(config, _UNUSED_KEYS)
    if config.validation.kind == "loo":
        raise InputError("A fold of one row has no clusters to measure. Use validation=kfold.")
    if isinstance(config.preprocess.select, int):
        raise InputError(
            "preprocess.select=N picks features by the labels, which never reach a clustering. "
            "Use data.drop, or a transformer's _target_."
        )
